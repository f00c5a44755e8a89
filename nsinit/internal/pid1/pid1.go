// Package pid1 is the sandbox's first process. It builds the sandbox, and then has package
// serve run the commands. When it exits, which it does as soon as the launcher's socket
// closes, the kernel kills everything inside.
//
// It signals every process that it can see, which is safe only in a PID namespace of its
// own. So it exports nothing, and takes over only a process whose id is 1.
package pid1

import (
	"errors"
	"fmt"
	"os"
	"sync"
	_ "unsafe" // for linkname

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/rootfs"
	"github.com/isolate/isolate/nsinit/internal/serve"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// Packages are initialised as soon as their imports are, so taking over here
// spares PID 1 the set-up of most of the binary. Keep this package's imports few.
func init() { takeOver() }

// takeOver does not return in PID 1. The isolate command calls it even earlier; see
// cmd/isolate/internal/early.
//
//go:linkname takeOver
func takeOver() {
	if len(os.Args) != 1 || os.Args[0] != wire.InitName || os.Getpid() != 1 {
		return
	}
	// This goroutine is locked to its thread, so each wait would switch threads.
	go func() {
		// This much needs no spec, and overlaps with the launcher's planning.
		h := &host{prepared: prepare(), families: map[*family]bool{}, newest: map[uint64]int64{}}
		if err := serve.Run(h); err != nil {
			fmt.Fprintln(os.Stderr, "isolate: PID 1:", err)
			unix.Exit(1)
		}
		unix.Exit(0)
	}()
	select {}
}

// host is the [serve.Host] of a sandbox of namespaces.
type host struct {
	// prepared is the error of prepare.
	prepared error
	tree     rootfs.Builder

	mu       sync.Mutex
	families map[*family]bool
	started  int
	// newest says, for the number of each cgroup namespace, when a command last got it.
	newest map[uint64]int64
}

func (h *host) Occupied() bool { return !errors.Is(unix.Kill(-1, 0), unix.ESRCH) }

// AsCommand needs no other thread: this process has the commands' ids and their mounts.
func (h *host) AsCommand(work func()) { work() }
