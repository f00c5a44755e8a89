// Package stdio connects a command's streams to the caller's.
//
// A descriptor is more than a stream: through /proc/self/fd its holder can open
// the file anew in any mode, walk up from a folder, or change the file's mode. So
// only what leads nowhere is passed on as it is:
//
//	anonymous pipe, connected Unix stream socket   as it is
//	file to read, device                           reopened through a read-only mount
//	terminal                                       relayed to a pty of the sandbox's
//	anything else                                  relayed through a pipe
//	folder                                         refused
package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit"
)

// Config says what to connect. A nil stream stands for /dev/null.
type Config struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Extra become the descriptors from 3 on. A nil one is left out.
	Extra []*os.File
	// Watch, if set, wraps each output, which then always passes through us.
	Watch func(io.Writer) io.Writer
	// OpenPtmx, if set, lets the command have a terminal when the caller has one.
	OpenPtmx func() (*os.File, error)
	// HandOver has Started point the caller's Stdin, Stdout and Extra at /dev/null,
	// where the command has those very pipes or sockets.
	HandOver bool
}

// Streams are a command's connected streams.
type Streams struct {
	// Files are the command's descriptors 0, 1, 2 and so on.
	Files []*os.File
	// Terminal is nil unless the command has one.
	Terminal *Terminal

	owned  []*os.File // the command's ends, which we close once it has them
	handed []*os.File // the caller's own, of which we let go then
	relays []*relay
	// inputs each close an input's relay, or move the caller's offset on.
	inputs []func()

	failing     sync.Once
	inputFailed chan struct{}
	inputErr    error
}

// Connect prepares the streams. Call [Streams.Finish] when the command has ended.
func Connect(c Config) (*Streams, error) {
	s := &Streams{Files: make([]*os.File, 3+len(c.Extra)), inputFailed: make(chan struct{})}
	if err := s.connect(c); err != nil {
		_ = s.Finish(nil) // nothing was relayed yet
		return nil, err
	}
	return s, nil
}

func (s *Streams) connect(c Config) error {
	var callers [3]*os.File
	callers[0], _ = c.Stdin.(*os.File)
	callers[1], _ = c.Stdout.(*os.File)
	callers[2], _ = c.Stderr.(*os.File)
	watch := c.Watch
	if watch == nil {
		watch = func(w io.Writer) io.Writer { return w }
	}
	if c.OpenPtmx != nil {
		if err := s.connectTerminal(callers, c.OpenPtmx, watch); err != nil {
			return fmt.Errorf("terminal: %w", err)
		}
	}
	if s.Files[0] == nil && c.Stdin != nil {
		if err := s.connectInput(0, c.Stdin, callers[0]); err != nil {
			return fmt.Errorf("stdin: %w", err)
		}
	}
	for fd, w := range []io.Writer{1: c.Stdout, 2: c.Stderr} {
		if w == nil || s.Files[fd] != nil {
			continue
		}
		if fd == 2 && sameOutput(c.Stdout, c.Stderr) {
			s.Files[2] = s.Files[1] // one pipe keeps the two in order
			continue
		}
		if err := s.connectOutput(fd, w, c.Watch); err != nil {
			return fmt.Errorf("output: %w", err)
		}
	}
	for i, f := range c.Extra {
		if f == nil {
			continue
		}
		if err := s.connectExtra(3+i, f, c); err != nil {
			return fmt.Errorf("descriptor %d: %w", 3+i, err)
		}
	}
	for fd, f := range append(callers[:], c.Extra...) {
		if c.HandOver && fd != 2 && f != nil && s.Files[fd] == f {
			s.handed = append(s.handed, f)
		}
	}
	return nil
}

// connectOutput has what the command writes to fd go to w, through watch unless that is nil.
func (s *Streams) connectOutput(fd int, w io.Writer, watch func(io.Writer) io.Writer) error {
	if watch != nil {
		return s.relayOutput(fd, watch(w))
	}
	if f, ok := w.(*os.File); ok && f != nil {
		if direct, err := s.direct(fd, f, unix.O_WRONLY); direct || err != nil {
			return err
		}
	}
	return s.relayOutput(fd, w)
}

// direct gives the command f, or a harmless twin opened with flags, if that can be done.
func (s *Streams) direct(target int, f *os.File, flags int) (bool, error) {
	fd := int(f.Fd())
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return false, err
	}
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		return false, errors.New("it is a folder, through which the command could reach the host")
	case kind == unix.S_IFIFO && isAnonymous(fd), kind == unix.S_IFSOCK && isConnectedLocally(fd):
		s.Files[target] = f
		return true, nil
	case kind == unix.S_IFCHR && st.Rdev == unix.Mkdev(1, 3) && target < 3:
		return true, nil // the sandbox has its own /dev/null
	case kind == unix.S_IFCHR && isHarmless(st.Rdev), kind == unix.S_IFREG && flags == unix.O_RDONLY:
		reopened, err := nsinit.ReadOnlyTwin(fd, flags)
		if err != nil {
			return false, nil //nolint:nilerr // it has no name, or not one we may open: relay it
		}
		s.Files[target] = reopened
		if kind == unix.S_IFREG {
			return true, s.shareOffset(f, reopened)
		}
		s.owned = append(s.owned, reopened)
		return true, nil
	}
	return false, nil
}

func isAnonymous(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PIPEFS_MAGIC
}

// isConnectedLocally tells a socket that can never get another peer. Any other
// belongs to the host's network, and could be connected anew.
func isConnectedLocally(fd int) bool {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil || kind != unix.SOCK_STREAM {
		return false
	}
	peer, _ := unix.Getpeername(fd)
	_, local := peer.(*unix.SockaddrUnix)
	return local
}

// isHarmless tells /dev/null, /dev/zero, /dev/full, /dev/random and /dev/urandom.
func isHarmless(device uint64) bool {
	minor := unix.Minor(device)
	return unix.Major(device) == 1 && (minor == 3 || minor == 5 || minor >= 7 && minor <= 9)
}

func sameOutput(a, b io.Writer) (same bool) {
	fileA, okA := a.(*os.File)
	fileB, okB := b.(*os.File)
	if okA && okB {
		infoA, errA := fileA.Stat()
		infoB, errB := fileB.Stat()
		return errA == nil && errB == nil && os.SameFile(infoA, infoB)
	}
	defer func() { _ = recover() }() // comparing two values of an uncomparable type panics
	return a == b
}

// Started releases our copies of the command's ends, once PID 1 has its own.
func (s *Streams) Started() {
	for _, f := range s.owned {
		f.Close()
	}
	for _, f := range s.handed {
		// Closing would leave descriptor 0 or 1 for the next file that is opened.
		if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
			_ = unix.Dup3(null, int(f.Fd()), unix.O_CLOEXEC) // at worst the pipe stays open
			unix.Close(null)
		}
	}
	s.owned, s.handed = nil, nil
}

// ErrStalled is the error of [Streams.Finish] when it gave up on a writer.
var ErrStalled = errors.New("the rest of the command's output was dropped, as nothing read it")

// Finish delivers what the command wrote, and returns the first error in doing
// so. What its background processes write afterwards is discarded.
//
// If that is slow, it calls await, and gives up if that returns before done is
// closed. A write may then still be under way. await may be nil.
func (s *Streams) Finish(await func(done <-chan struct{})) error {
	s.Started()
	for _, finish := range s.inputs {
		finish()
	}
	var err error
	if len(s.relays) > 0 {
		err = finishRelays(s.relays, await)
	}
	if s.Terminal != nil {
		s.Terminal.close()
	}
	return err
}
