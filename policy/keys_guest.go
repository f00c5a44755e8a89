package policy

import (
	"fmt"
	"math"
	"time"
)

func guestKeys() []key {
	return []key{
		single("wasm.fuel", zeroShown(optional(count[int64](math.MaxInt64))), func(p *Policy) *int64 { return &p.wasm.Fuel }, tighter),
		single("wasm.stack", atLeast(1, count[int](1<<20)), func(p *Policy) *int { return &p.wasm.Stack }, atMost),
		single("wasm.timeout", zeroShown(optional(duration())), func(p *Policy) *time.Duration { return &p.wasm.Timeout }, tighter),
		single("wasm.memory", guestMemory(), func(p *Policy) *int64 { return &p.wasm.Memory }, atMost),
	}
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

func guestMemory() codec[int64] {
	c := atLeast(64<<10, size())
	return codec[int64]{c.shape, func(s string, from origin) (int64, error) {
		n, err := c.parse(s, from)
		if err == nil && n > 4<<30 {
			err = fmt.Errorf("%q is too large: a guest can address 4GiB", s)
		}
		return n, err
	}, c.format}
}
