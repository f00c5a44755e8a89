package policy

import (
	"fmt"
	"io"
	"sync"
)

const redacted = "<redacted>"

// Secret holds a value that prints and encodes as <redacted>. Copies share the
// value, and the zero Secret is empty. It is safe for use by many goroutines.
type Secret struct {
	// A function, because fmt prints unexported fields by reflection, without
	// calling their methods, and follows pointers for some verbs.
	box func() *secretBox
}

type secretBox struct {
	sync.RWMutex
	value []byte
}

// NewSecret holds a copy of value.
func NewSecret(value string) Secret {
	box := &secretBox{value: []byte(value)}
	return Secret{func() *secretBox { return box }}
}

// Use calls f with the value, which is empty after [Secret.Wipe]. f must not
// keep or change it.
func (s Secret) Use(f func(value []byte)) {
	if s.box == nil {
		f(nil)
		return
	}
	box := s.box()
	box.RLock()
	defer box.RUnlock()
	f(box.value)
}

// Wipe overwrites the value. It cannot reach the string that the Secret was
// made from, or copies that callers of [Secret.Use] took.
func (s Secret) Wipe() {
	if s.box == nil {
		return
	}
	box := s.box()
	box.Lock()
	defer box.Unlock()
	clear(box.value)
	box.value = nil
}

// String returns <redacted>.
func (Secret) String() string { return redacted }

// Format prints <redacted> for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns <redacted>, which JSON and TOML encoders use too.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
