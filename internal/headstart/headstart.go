// Package headstart starts a sandbox's PID 1 before the program knows what it is
// for. Its start then overlaps with the rest of the program's own.
package headstart

import (
	"errors"
	"os"
	"sync/atomic"

	"github.com/isolate/isolate/nsinit"
)

var pending atomic.Pointer[chan *nsinit.Init]

// Begin starts one, and does not wait. If that fails, the launcher tries again and
// says why.
func Begin() {
	started := make(chan *nsinit.Init, 1)
	pending.Store(&started)
	go func() {
		pid1, _ := nsinit.Start(func() (*os.File, error) { return nil, errors.ErrUnsupported })
		started <- pid1
	}()
}

// Take returns the PID 1 that Begin started, once, and otherwise nil.
func Take() *nsinit.Init {
	if started := pending.Swap(nil); started != nil {
		return <-*started
	}
	return nil
}

// Discard ends a PID 1 that nothing took.
func Discard() {
	if pid1 := Take(); pid1 != nil {
		pid1.Close()
	}
}
