package main

import (
	"context"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/report"
)

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// inBackground reports whether stdin is a terminal that another job has. Reading it, or
// changing its mode, would stop this process.
func inBackground() bool {
	group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	return err == nil && int(group) != unix.Getpgrp()
}

// ownWindow returns the size of this process's terminal, or zeros if it has none.
func ownWindow() server.Window {
	for fd := range 3 {
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
			return server.Window{Rows: size.Row, Columns: size.Col}
		}
	}
	return server.Window{}
}

// lendTerminal leaves echo, line editing and keys such as Ctrl-C to a remote process's
// terminal, and keeps that at the size of ours, until restore is called. It does nothing
// if stdin is no terminal of ours. A signal that ends this process restores the mode first.
func lendTerminal(p server.RemoteProcess) (restore func()) {
	saved, err := unix.IoctlGetTermios(0, unix.TCGETS)
	if err != nil || inBackground() {
		return func() {}
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGWINCH, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	raw := *saved
	raw.Iflag, raw.Oflag, raw.Lflag = 0, 0, 0
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	_ = unix.IoctlSetTermios(0, unix.TCSETS, &raw) // it fails only after a hang-up
	restore = sync.OnceFunc(func() {
		_ = unix.IoctlSetTermios(0, unix.TCSETS, saved) // likewise
		signal.Stop(signals)
	})
	resized := make(chan struct{}, 1)
	resized <- struct{}{} // the size may have changed since the process started
	go func() {
		for range resized {
			_ = p.Resize(context.Background(), ownWindow()) // the process may have ended
		}
	}()
	go func() {
		for sig := range signals {
			if sig != unix.SIGWINCH {
				restore()
				os.Exit(report.ExitSignalBase + int(sig.(unix.Signal)))
			}
			select {
			case resized <- struct{}{}:
			default:
			}
		}
	}()
	return restore
}
