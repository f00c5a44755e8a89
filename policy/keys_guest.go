package policy

import (
	"fmt"
	"math"
	"time"

	"github.com/isolate/isolate/policy/internal/units"
)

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
	// ModuleSize is the size of the largest module in bytes, up to 256 MiB: 64 MiB by default.
	ModuleSize int64
	// TimeoutGiven and MemoryGiven tell a value that was asked for from the default.
	TimeoutGiven, MemoryGiven bool
}

// Wasm returns the [wasm] table.
func (p *Policy) Wasm() Wasm { return p.wasm }

func wasmKeys() []key {
	return []key{
		single("wasm.fuel", zeroShown(optional(largeCount[int64](math.MaxInt64))), func(p *Policy) *int64 { return &p.wasm.Fuel }, tighter),
		single("wasm.stack", atLeast(1, largeCount[int](1<<20)), func(p *Policy) *int { return &p.wasm.Stack }, atMost),
		noted(single("wasm.timeout", zeroShown(optional(duration())), func(p *Policy) *time.Duration { return &p.wasm.Timeout }, tighter),
			func(p *Policy) { p.wasm.TimeoutGiven = true }),
		noted(single("wasm.memory", sizeBetween(64<<10, 4<<30, "a guest can address 4GiB"), func(p *Policy) *int64 { return &p.wasm.Memory }, atMost),
			func(p *Policy) { p.wasm.MemoryGiven = true }),
		wasmDirsKey(),
		single("wasm.module_size", sizeBetween(1, 256<<20, "the most is 256MiB"), func(p *Policy) *int64 { return &p.wasm.ModuleSize }, atMost),
	}
}

// noted has note called whenever the key is set.
func noted(k key, note func(*Policy)) key {
	set := k.set
	k.set = func(p *Policy, text string, from origin) error {
		note(p)
		return set(p, text, from)
	}
	return k
}

// zeroShown prints a lifted limit, since leaving it out would mean the default.
func zeroShown[T number](c codec[T]) codec[T] {
	return codec[T]{c.shape, c.parse, func(v T) string {
		if v == 0 {
			return "unlimited"
		}
		return c.format(v)
	}}
}

// largeCount is count for a number that may be written as 1e9 or 500M.
func largeCount[T ~int | ~int64](most int64) codec[T] {
	c := count[T](most)
	c.parse = func(s string, _ origin) (T, error) {
		n, err := units.LargeCount(s, most)
		return T(n), err
	}
	return c
}

// sizeBetween refuses a size below least, and one above most with the reason.
func sizeBetween(least, most int64, reason string) codec[int64] {
	c := atLeast(least, size())
	return codec[int64]{c.shape, func(s string, from origin) (int64, error) {
		n, err := c.parse(s, from)
		if err == nil && n > most {
			err = fmt.Errorf("%q is too large: %s", s, reason)
		}
		return n, err
	}, c.format}
}
