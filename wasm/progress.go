package wasm

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// terminal returns the guest's stderr if that is a terminal on which this process is the
// foreground job, and otherwise nil.
func (r *run) terminal() io.Writer {
	f, isFile := r.guest.Stderr.(*os.File)
	if !isFile || !r.guest.Foreground {
		return nil
	}
	if group, err := unix.IoctlGetUint32(int(f.Fd()), unix.TIOCGPGRP); err != nil || int(group) != unix.Getpgrp() {
		return nil
	}
	return f
}

// showCompiling rewrites one line of a terminal at each tick, until stop is called. stop
// erases the line, and may be called again. The line gives times and no share of the work,
// since wazero tells nothing until it is done.
func showCompiling(terminal io.Writer, ticks <-chan time.Time, size int, allowed time.Duration) (stop func()) {
	began, stopped, erased := time.Now(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		width := 0
		for {
			select {
			case now := <-ticks:
				line := fmt.Sprintf("isolate: compiling %.1f MiB: %v of at most %v", float64(size)/(1<<20), now.Sub(began).Round(time.Second), allowed)
				width = max(width, len(line))
				fmt.Fprintf(terminal, "\r%-*s", width, line)
			case <-stopped:
				if width > 0 {
					fmt.Fprint(terminal, "\r"+strings.Repeat(" ", width)+"\r")
				}
				return
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(stopped)
		<-erased
	})
}
