// Package secret holds values that must not be printed.
package secret

import (
	"fmt"
	"io"
	"sync"
)

const redacted = "<redacted>"

// Value is a secret that prints and encodes as <redacted>. Copies share the
// value, and the zero Value is empty. It is safe for use by many goroutines.
type Value struct {
	// A function, because fmt prints unexported fields by reflection, without
	// calling their methods, and follows pointers for some verbs.
	box func() *box
}

type box struct {
	sync.RWMutex
	value []byte
}

// New holds a copy of value.
func New(value string) Value {
	b := &box{value: []byte(value)}
	return Value{func() *box { return b }}
}

// Use calls f with the value, which is empty after [Value.Wipe]. f must not
// keep or change it.
func (s Value) Use(f func(value []byte)) {
	if s.box == nil {
		f(nil)
		return
	}
	b := s.box()
	b.RLock()
	defer b.RUnlock()
	f(b.value)
}

// Wipe overwrites the value. It cannot reach the string that the Value was
// made from, or copies that callers of [Value.Use] took.
func (s Value) Wipe() {
	if s.box == nil {
		return
	}
	b := s.box()
	b.Lock()
	defer b.Unlock()
	clear(b.value)
	b.value = nil
}

// String returns <redacted>.
func (Value) String() string { return redacted }

// Format prints <redacted> for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns <redacted>, which JSON and TOML encoders use too.
func (Value) MarshalText() ([]byte, error) { return []byte(redacted), nil }
