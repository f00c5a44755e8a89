package launcher

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/isolate/isolate/launcher/internal/stdio"
)

// ErrStdinClosed is returned by [Process.WriteStdin] when the process takes no more input:
// it has ended, either side has closed its stdin, or it reads from [Command.Stdin].
var ErrStdinClosed = errors.New("the stdin of the process is closed")

// processInput is our end of a process's stdin.
type processInput struct {
	// to is a pipe or a terminal's master, and nil if the command has a Stdin of its own.
	to  *os.File
	pty *stdio.Pty
	// writing holds a value during a write. Unlike a mutex, it can be waited for with a context.
	writing chan struct{}
	// midLine is set if the last byte that was written did not end a line.
	midLine bool
	ended   chan struct{}
}

func newProcessInput() *processInput {
	return &processInput{writing: make(chan struct{}, 1), ended: make(chan struct{})}
}

func (in *processInput) usePipe() (readEnd *os.File, err error) {
	readEnd, in.to, err = os.Pipe()
	return readEnd, err
}

func (in *processInput) useTerminal(pty *stdio.Pty) { in.to, in.pty = pty.Master, pty }

// end makes writes fail, also those that wait. A terminal stays open for the processes that are left.
func (in *processInput) end() {
	close(in.ended)
	if in.pty == nil {
		in.to.Close()
	} else {
		_ = in.to.SetWriteDeadline(time.Now()) // it fails only if the terminal is closed
	}
}

// WriteStdin writes data to the process's stdin, or types it on its terminal, and returns
// how much was written. It waits while the process does not read, until ctx ends. The data
// of two calls is never mixed.
func (p *Process) WriteStdin(ctx context.Context, data []byte) (int, error) {
	return p.stdin.write(ctx, func() ([]byte, error) { return data, nil })
}

// CloseStdin ends the process's input, and any write that is waiting. On a terminal it
// types the end-of-file key instead, for which it may wait until ctx ends, and more can be
// typed afterwards. It is no error if the input has ended already.
func (p *Process) CloseStdin(ctx context.Context) error {
	in := p.stdin
	if in.pty == nil {
		in.to.Close()
		return nil
	}
	_, err := in.write(ctx, func() ([]byte, error) { return in.pty.EndOfInput(in.midLine) })
	if errors.Is(err, ErrStdinClosed) {
		return nil
	}
	return err
}

// write waits for other writes to finish, and then writes what content returns.
func (in *processInput) write(ctx context.Context, content func() ([]byte, error)) (int, error) {
	select {
	case in.writing <- struct{}{}:
		defer func() { <-in.writing }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	data, err := content()
	if err != nil || in.to == nil || in.to.SetWriteDeadline(time.Time{}) != nil {
		return 0, ErrStdinClosed
	}
	select {
	case <-in.ended: // only now, since the line above may have undone its deadline
		return 0, ErrStdinClosed
	default:
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = in.to.SetWriteDeadline(time.Now()) // a closed file fails the write too
	})
	n, err := in.to.Write(data)
	if !stop() {
		<-interrupted // or it could end the next write
	}
	if n > 0 {
		const controlD = 4
		in.midLine = data[n-1] != '\n' && data[n-1] != '\r' && data[n-1] != controlD
	}
	switch {
	case err == nil:
		return n, nil
	case ctx.Err() != nil:
		return n, ctx.Err()
	}
	return n, ErrStdinClosed
}
