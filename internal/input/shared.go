package input

import (
	"io"
	"reflect"
	"runtime"
	"sync"
	"weak"
)

// identity tells one reader from another, without keeping either from being collected.
type identity struct {
	kind    reflect.Type
	address uintptr
}

// sources has a source for each reader that is in use, or from which something is left.
var sources struct {
	sync.Mutex
	byReader map[identity]*source
}

// registration is a source's entry in sources, whose mutex guards it.
type registration struct {
	id    identity
	users int
	// reader is set once the source has outlasted its users. When its value is gone, the
	// address may be another reader's.
	reader weak.Pointer[byte]
}

// pointerIn returns the pointer that r is, or that it wraps as [io.NopCloser] does. It returns
// nil for any other reader, which cannot be recognised again.
func pointerIn(r io.Reader) (*byte, identity) {
	v := reflect.ValueOf(r)
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Struct && v.NumField() == 1 {
		if v.Kind() == reflect.Struct {
			v = v.Field(0)
		} else {
			v = v.Elem()
		}
	}
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Type().Elem().Size() == 0 {
		return nil, identity{}
	}
	return (*byte)(v.UnsafePointer()), identity{reflect.TypeOf(r), v.Pointer()}
}

// sourceOf returns the source of r, and counts one more user of it.
func sourceOf(r io.Reader) *source {
	pointer, id := pointerIn(r)
	if pointer == nil {
		return new(source)
	}
	sources.Lock()
	defer sources.Unlock()
	s := sources.byReader[id]
	if s == nil || s.users == 0 && s.reader.Value() != pointer {
		s = &source{registration: registration{id: id}}
		if sources.byReader == nil {
			sources.byReader = map[identity]*source{}
		}
		sources.byReader[id] = s
	}
	s.users++
	return s
}

// release counts one user less. A source that still holds something, or may yet, is kept for
// as long as its reader r exists.
func (s *source) release(r io.Reader) {
	pointer, _ := pointerIn(r)
	if pointer == nil {
		return
	}
	sources.Lock()
	defer sources.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	switch {
	case s.users > 0:
	case len(s.unread) == 0 && s.arrived == nil:
		delete(sources.byReader, s.id)
	case s.reader.Value() == nil:
		s.reader = weak.Make(pointer)
		runtime.AddCleanup(pointer, forget, weak.Make(s))
	}
}

// forget drops the source of a reader that was collected.
func forget(dropped weak.Pointer[source]) {
	sources.Lock()
	defer sources.Unlock()
	if s := dropped.Value(); s != nil && sources.byReader[s.id] == s {
		delete(sources.byReader, s.id)
	}
}
