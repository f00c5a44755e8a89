// Package serve answers the launcher from the process that supervises a sandbox. It starts
// commands, enforces their timeouts, reaps, and opens files for the launcher.
//
// It serves both back ends, so it may run among the user's other processes. It therefore
// sends no signal itself, and leaves that to its [Host].
package serve

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
	"github.com/isolate/isolate/seccomp"
)

// A Host does what differs between the back ends. After SetUp, its methods are called from
// many goroutines.
type Host interface {
	// SetUp builds the sandbox. The spec's files are closed afterwards.
	SetUp(*wire.Spec) error
	// Admit adds to script the steps that confine a new command's process, once that is in
	// its cgroup. pid is where the kernel stores the process's id before it runs.
	Admit(script *vfork.Script, pid *int32) Family
	// Occupied reports whether any process of a command is left.
	Occupied() bool
	// AsCommand calls work on a thread that has a command's rights to files, and waits for it.
	AsCommand(work func())
}

// An EarlyHost can start on a sandbox while the launcher is still planning it.
type EarlyHost interface {
	// Begin comes at most once, before SetUp. It has no effect on what SetUp builds.
	Begin([]wire.Mount)
}

// A Family is a command's first process and all that descends from it. A signal of 0 only
// asks who would get it.
type Family interface {
	// Signal signals all the processes, and returns a number for each.
	Signal(unix.Signal) []int
	// SignalGroup signals the process group of the first process, and reports whether it has
	// a member.
	SignalGroup(unix.Signal) bool
	// SignalFirst signals the first process, unless that has ended or not been made yet.
	SignalFirst(unix.Signal)
	// Forget must follow the first process's end, or a failure to start it. Signal still works then.
	Forget()
}

type server struct {
	host    Host
	conn    *wire.Conn
	filters []seccomp.Program
	null    *os.File
	cpus    []byte
	// listenerFlags are for a filter that has a listener.
	listenerFlags uintptr
	// spawned wakes the reaper when it had no child to wait for.
	spawned chan struct{}

	mu       sync.Mutex
	commands map[uint64]*command
	// ended holds the commands whose leftovers are followed. Their pids may be in use again.
	ended map[uint64]*command
	// terminal is the command whose terminal is also this process's.
	terminal *command
}

// Run serves the launcher until that has gone, and then returns nil. It also returns nil
// after a failure that the launcher has been told of.
func Run(host Host) error {
	conn, err := wire.NewConn(wire.InitSocket)
	if err == nil {
		err = (&server{host: host, conn: conn, spawned: make(chan struct{}, 1), commands: map[uint64]*command{}, ended: map[uint64]*command{}}).serve()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *server) serve() error {
	m, err := s.conn.Receive()
	if host, ok := s.host.(EarlyHost); ok && err == nil && m.Op == wire.Begin {
		host.Begin(m.Spec.Mounts)
		m, err = s.conn.Receive()
	}
	if err != nil {
		return err
	}
	if m.Spec == nil {
		return errors.New("the first message holds no spec")
	}
	s.cpus = m.CPUs
	err = s.setUp(m.Spec)
	m.CloseFiles()
	s.send(&wire.Message{Op: wire.Done, ID: m.ID, Failure: wire.Fail(err)})
	if err != nil {
		return nil //nolint:nilerr // the launcher reports it
	}

	go s.reap()
	for {
		m, err := s.conn.Receive()
		if err != nil {
			return err
		}
		s.handle(m)
	}
}

func (s *server) setUp(spec *wire.Spec) error {
	if err := s.host.SetUp(spec); err != nil {
		return err
	}
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/null: %w", err)
	}
	s.null = os.NewFile(uintptr(null), "/dev/null")
	if err := ignoreSignals(); err != nil {
		return err
	}
	if spec.Ruleset != nil {
		// The listener then makes calls for the command. One that a signal restarted would be made twice.
		s.listenerFlags = unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	s.filters = spec.Filters.Command
	if len(spec.Filters.Init) > 0 {
		return spec.Filters.Init.LoadAllThreads()
	}
	return nil
}

// send ignores errors: they mean that the launcher is gone, which Receive sees too.
func (s *server) send(m *wire.Message) { _ = s.conn.Send(m) }

// handle never blocks, so that the launcher's death is always noticed.
func (s *server) handle(m *wire.Message) {
	switch m.Op {
	case wire.Run:
		go s.run(s.register(m), m)
	case wire.Open:
		go s.open(m)
	case wire.Remove, wire.Rename, wire.Link:
		go s.changeName(m)
	case wire.Chmod:
		go s.chmod(m)
	case wire.Count:
		go s.count(m)
	default:
		s.mu.Lock()
		c := cmp.Or(s.commands[m.ID], s.ended[m.ID])
		s.mu.Unlock()
		if c != nil {
			c.request(m)
		}
	}
}

func (s *server) count(m *wire.Message) {
	answer := &wire.Message{Op: wire.Done, ID: m.ID}
	if !s.host.Occupied() {
		answer.Failure = wire.Fail(unix.ESRCH)
	}
	s.send(answer)
}
