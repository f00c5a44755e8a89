package policy

import "time"

// Wasm is the [wasm] table: the limits of one guest.
type Wasm struct {
	// Fuel is 10,000,000 by default. Zero lifts the limit.
	Fuel int64
	// Stack is the deepest nesting of calls: 1024 by default.
	Stack int
	// Timeout is 30 s by default. Zero lifts the limit.
	Timeout time.Duration
	// Memory is in bytes, from one page to 4 GiB: 64 MiB by default.
	Memory int64
}

// Wasm returns the [wasm] table.
func (p *Policy) Wasm() Wasm { return p.wasm }
