package nsinit

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The isolate command calls these two, the first before this package is initialised.
// See cmd/isolate/internal/early for what that asks of the code that they reach.

var _, _ = startEarly, discardEarly

// early is the child that the next [Start] or [StartSupervisor] takes.
var early atomic.Pointer[child]

// takeEarly returns the early child, if there is one of that kind. It ends one of another.
func takeEarly(kind childKind) *child {
	c := early.Swap(nil)
	if c != nil && c.childKind != kind {
		go (&Init{child: c}).Close()
		return nil
	}
	return c
}

//go:linkname startEarly
func startEarly(supervises, asRoot bool) {
	start := func() (*child, error) { return startByName(childKind{asRoot: asRoot && !callerIsRoot()}) }
	if supervises {
		start = startSupervisor
	}
	// After a failure, Start tries again and says why.
	if c, _ := start(); c != nil {
		c.moveAside()
		early.Store(c)
	}
}

// moveAside keeps the child off the caller's processor. In a virtual machine the
// scheduler takes an idle one for busy, and would have the two processes take turns.
func (c *child) moveAside() {
	var all unix.CPUSet
	var here uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&here)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &all) != nil {
		return
	}
	others := all
	others.Clear(int(here))
	if unix.SchedSetaffinity(int(c.pid), &others) == nil {
		c.cpus = unsafe.Slice((*byte)(unsafe.Pointer(&all)), unsafe.Sizeof(all))
	}
}

//go:linkname discardEarly
func discardEarly() {
	if c := early.Swap(nil); c != nil {
		(&Init{child: c}).Close()
	}
}
