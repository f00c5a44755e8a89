package nsinit

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// Process is a command that was handed to PID 1. Once it has ended, requests to
// it do nothing, except as [Command.FollowLeftovers] says.
type Process struct {
	init  *Init
	id    uint64
	stops chan unix.Signal

	done  chan struct{}
	exit  Exit
	files []*os.File
	err   error
}

func (p *Process) finish(err error) {
	p.err = err
	close(p.done)
}

// Done is closed when [Process.Wait] no longer blocks.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the command's first process ended, or why it did not start.
func (p *Process) Wait() (Exit, error) {
	<-p.done
	return p.exit, p.err
}

// Stops delivers the signal each time that a command with a terminal stops.
func (p *Process) Stops() <-chan unix.Signal { return p.stops }

// Signal signals the command's process group.
func (p *Process) Signal(sig unix.Signal) { p.request(&wire.Message{Op: wire.Signal, Signal: sig}) }

// Terminate sends SIGTERM to all the command's processes. The command then ends when the
// last of them has, or at [Process.Kill].
func (p *Process) Terminate() { p.request(&wire.Message{Op: wire.Terminate}) }

// Kill kills all the command's processes.
func (p *Process) Kill() { p.request(&wire.Message{Op: wire.Kill}) }

// Suspend stops all the command's processes.
func (p *Process) Suspend() { p.request(&wire.Message{Op: wire.Suspend}) }

// Resume continues them, and with foreground also gives them their terminal.
func (p *Process) Resume(foreground bool) {
	p.request(&wire.Message{Op: wire.Resume, Foreground: foreground})
}

func (p *Process) request(m *wire.Message) {
	m.ID = p.id
	_ = p.init.conn.Send(m) // if PID 1 is gone, so is the command
}
