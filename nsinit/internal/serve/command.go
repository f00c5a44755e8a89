package serve

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// command is a command's first process and all that descends from it.
type command struct {
	id   uint64
	spec *wire.Command
	// pid is stored by the kernel, before the process runs.
	pid int32
	// family is nil until the process is about to be made.
	family   Family
	requests chan *wire.Message
	exited   chan wire.Exit
}

// request queues m, or drops it when the launcher sends signals faster than they
// can be delivered. A kill never waits its turn.
func (c *command) request(m *wire.Message) {
	for {
		select {
		case c.requests <- m:
			return
		default:
		}
		if m.Op != wire.Kill {
			return
		}
		select {
		case <-c.requests:
		default:
		}
	}
}

func (s *server) register(m *wire.Message) *command {
	c := &command{id: m.ID, spec: m.Command, requests: make(chan *wire.Message, 64), exited: make(chan wire.Exit, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands[c.id] = c
	return c
}

// run starts a command and sees it to its end.
func (s *server) run(c *command, m *wire.Message) {
	begin := time.Now()
	err := s.spawn(c)
	select {
	case s.spawned <- struct{}{}:
	default:
	}

	answer := &wire.Message{Op: wire.Done, ID: c.id, Failure: wire.Fail(err)}
	if err == nil {
		// The reader of a pipe must see its end when the command closes it.
		for _, f := range c.spec.Files {
			f.Close()
		}
		exit := s.supervise(c)
		exit.Duration, exit.Alone = time.Since(begin), !s.host.Occupied()
		answer.Exit = &exit
	}
	follow := c.spec.FollowLeftovers && err == nil && !answer.Exit.Alone
	s.forget(c, follow)
	m.CloseFiles()
	s.send(answer)
	if follow {
		s.followLeftovers(c)
	}
}

// forget ends a command. With follow, requests still reach it, for [server.followLeftovers].
func (s *server) forget(c *command, follow bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if follow {
		s.ended[c.id] = c
	}
	if c.family != nil {
		c.family.Forget()
	}
	delete(s.commands, c.id)
	if s.terminal == c {
		_ = unix.IoctlSetInt(fdOf(c.spec.Terminal), unix.TIOCNOTTY, 0) // a hang-up has done the same
		s.terminal = nil
	}
}

// leftoverPoll is how long an ended command is remembered after the last of its processes.
const leftoverPoll = 5 * time.Second

// followLeftovers serves requests to end what a command has left running, until nothing is left.
func (s *server) followLeftovers(c *command) {
	for len(c.family.Signal(0)) > 0 {
		select {
		case <-time.After(leftoverPoll):
		case m := <-c.requests:
			switch m.Op {
			case wire.Kill:
				c.killAll()
			case wire.Terminate:
				c.family.Signal(unix.SIGTERM)
				c.family.Signal(unix.SIGCONT)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ended, c.id)
}

// supervise serves the launcher's requests and the timeout until the command's
// first process exits. The timeout is kept here, where it holds even while the
// launcher is suspended.
func (s *server) supervise(c *command) wire.Exit {
	var timeout, kill <-chan time.Time
	if c.spec.Timeout > 0 {
		timeout = time.After(c.spec.Timeout)
	}
	var timedOut, ending bool
	var signaled time.Time
	// A shell dies of a signal at once, while its children still clean up. They get
	// until KillAfter has passed.
	var exit wire.Exit
	var look <-chan time.Time
	var killed bool
	for {
		select {
		case exit = <-c.exited:
			exit.TimedOut, timeout = timedOut, nil
			if !ending && !asksToEnd(exit.Status.Signal()) && time.Since(signaled) > c.spec.KillAfter {
				return exit
			}
			if !ending {
				kill = time.After(c.spec.KillAfter)
			}
			look = time.After(0)
		case <-look:
			if killed {
				c.killAll()
				return exit
			}
			if ending && len(c.family.Signal(0)) == 0 || !ending && !c.family.SignalGroup(0) {
				return exit
			}
			look = time.After(5 * time.Millisecond)
		case <-timeout:
			timedOut, ending, kill = true, true, time.After(c.spec.KillAfter)
			c.family.Signal(unix.SIGTERM)
			c.family.Signal(unix.SIGCONT)
		case <-kill:
			if !ending {
				return exit
			}
			killed = true
			c.killAll()
		case m := <-c.requests:
			switch m.Op {
			case wire.Kill:
				ending, killed, timeout = true, true, nil
				c.killAll()
			case wire.Terminate:
				if !ending {
					ending, kill = true, nil
					c.family.Signal(unix.SIGTERM)
					c.family.Signal(unix.SIGCONT)
				}
			default:
				if m.Op == wire.Signal && asksToEnd(m.Signal) {
					signaled = time.Now()
				}
				s.control(c, m)
			}
		}
	}
}

func asksToEnd(sig unix.Signal) bool {
	return sig == unix.SIGHUP || sig == unix.SIGINT || sig == unix.SIGTERM
}

// control carries out job control. Errors mean that the command has just ended.
func (s *server) control(c *command, m *wire.Message) {
	switch m.Op {
	case wire.Signal:
		if reached := c.family.SignalGroup(m.Signal); !reached {
			c.family.SignalFirst(m.Signal) // it left its group
		}
	case wire.Suspend:
		c.family.Signal(unix.SIGSTOP)
	case wire.Resume:
		if m.Foreground && c.spec.Terminal != nil {
			_ = unix.IoctlSetPointerInt(fdOf(c.spec.Terminal), unix.TIOCSPGRP, int(c.pid))
		}
		c.family.Signal(unix.SIGCONT)
	}
}

// reap collects every process that dies in the sandbox.
func (s *server) reap() {
	var status unix.WaitStatus
	var usage unix.Rusage
	for idle := true; ; {
		if idle {
			<-s.spawned
		}
		const options = unix.WUNTRACED | unix.WALL
		pid, err := unix.Wait4(-1, &status, options|unix.WNOHANG, &usage)
		if err == nil && pid == 0 {
			const anyChild = ^uintptr(0)
			result, errno := BlockingCall(unix.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(&status)), options, uintptr(unsafe.Pointer(&usage)))
			pid = int(result)
			if errno != 0 {
				err = errno
			}
		}
		idle = errors.Is(err, unix.ECHILD)
		if err != nil {
			continue
		}
		switch c := s.commandOf(pid); {
		case status.Stopped() && status.StopSignal() == unix.SIGTRAP:
			// It called PTRACE_TRACEME, and would wait for ever for this process.
			_ = unix.PtraceDetach(pid)
		case c == nil:
		case status.Stopped():
			if c.spec.Terminal != nil {
				s.send(&wire.Message{Op: wire.Stopped, ID: c.id, Signal: status.StopSignal()})
			}
		default:
			select {
			case c.exited <- wire.Exit{Status: status, CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}:
			default: // the pid is in use again
			}
		}
	}
}

func (s *server) commandOf(pid int) *command {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.commands {
		if int(atomic.LoadInt32(&c.pid)) == pid {
			return c
		}
	}
	return nil
}

// killAll kills the command's processes, and those that they forked meanwhile.
func (c *command) killAll() {
	killed := map[int]bool{}
	for more := true; more; {
		more = false
		for _, pid := range c.family.Signal(unix.SIGKILL) {
			more = more || !killed[pid]
			killed[pid] = true
		}
	}
}
