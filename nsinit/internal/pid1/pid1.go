// Package pid1 is the sandbox's first process. It builds the sandbox, starts
// commands, enforces their timeouts and reaps. When it exits, which it does as
// soon as the launcher's socket closes, the kernel kills everything inside.
package pid1

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	_ "unsafe" // for linkname

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
	"github.com/isolate/isolate/seccomp"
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
		if err := serve(); err != nil && !errors.Is(err, io.EOF) {
			fmt.Fprintln(os.Stderr, "isolate: PID 1:", err)
			unix.Exit(1)
		}
		unix.Exit(0)
	}()
	select {}
}

type server struct {
	conn    *wire.Conn
	filters []seccomp.Program
	null    *os.File
	cpus    []byte
	// spawned wakes the reaper when it had no child to wait for.
	spawned chan struct{}

	mu       sync.Mutex
	commands map[uint64]*command
	started  int
	// newest says, for the number of each cgroup namespace, when a command last got it.
	newest map[uint64]int64
	// terminal is the command whose terminal is also this process's.
	terminal *command
}

func serve() error {
	conn, err := wire.NewConn(wire.InitSocket)
	if err != nil {
		return err
	}
	s := &server{conn: conn, spawned: make(chan struct{}, 1), commands: map[uint64]*command{}, newest: map[uint64]int64{}}
	// This much needs no spec, and overlaps with the launcher's planning.
	early := prepare()

	m, err := conn.Receive()
	if err != nil {
		return err
	}
	if m.Spec == nil {
		return errors.New("the first message holds no spec")
	}
	s.cpus = m.CPUs
	if err = early; err == nil {
		err = s.setUp(m.Spec)
	}
	m.CloseFiles()
	s.send(&wire.Message{Op: wire.Done, ID: m.ID, Failure: wire.Fail(err)})
	if err != nil {
		return io.EOF // the launcher reports it
	}

	go s.reap()
	for {
		m, err := conn.Receive()
		if err != nil {
			return err
		}
		s.handle(m)
	}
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
	case wire.Chmod:
		go s.chmod(m)
	case wire.Count:
		go s.send(&wire.Message{Op: wire.Done, ID: m.ID, Failure: wire.Fail(unix.Kill(-1, 0))})
	default:
		s.mu.Lock()
		c := s.commands[m.ID]
		s.mu.Unlock()
		if c != nil {
			c.request(m)
		}
	}
}

// open opens a file as a command would see it.
func (s *server) open(m *wire.Message) {
	answer := &wire.Message{Op: wire.Done, ID: m.ID}
	f, err := openInside(m.Path, m.Flags, m.Mode)
	if err == nil {
		defer f.Close()
		answer.Files = []*os.File{f}
	}
	answer.Failure = wire.Fail(err)
	s.send(answer)
}

func openInside(path string, flags int, mode uint32) (*os.File, error) {
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if flags&unix.O_PATH == 0 {
		how.Flags |= unix.O_NOCTTY | unix.O_NONBLOCK // lest a FIFO hold a thread for ever
	}
	if flags&unix.O_CREAT != 0 {
		how.Mode = uint64(mode & 0o777)
	}
	return openOutsideProc(unix.AT_FDCWD, path, how)
}

// openOutsideProc is openat2 for a file that is not in /proc. how must refuse magic links.
func openOutsideProc(dir int, path string, how *unix.OpenHow) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, how)
	if err != nil {
		return nil, err
	}
	// In /proc this process may open what no command may, such as its own memory.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil || fs.Type == unix.PROC_SUPER_MAGIC {
		unix.Close(fd)
		return nil, unix.EACCES
	}
	return os.NewFile(uintptr(fd), path), nil
}
