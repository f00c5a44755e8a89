package stdio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pipe returns a pipe whose end at index ours does not block.
func pipe(ours int) (r, w *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	err = unix.SetNonblock(fds[ours], true)
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe"), err
}

// shareOffset has the command's twin of a file start at the caller's offset, and
// the caller go on where the command stopped.
func (s *Streams) shareOffset(caller, twin *os.File) error {
	follow := func(follower, leader *os.File) error {
		offset, err := leader.Seek(0, io.SeekCurrent)
		if err == nil {
			_, err = follower.Seek(offset, io.SeekStart)
		}
		return err
	}
	s.inputs = append(s.inputs, func() {
		_ = follow(caller, twin) // it worked the other way round
		twin.Close()
	})
	if err := follow(twin, caller); !errors.Is(err, unix.ESPIPE) {
		return err
	}
	return nil
}

func (s *Streams) relayOutput(fd int, to io.Writer) error {
	r, w, err := pipe(0)
	if err != nil {
		return err
	}
	s.Files[fd], s.owned = w, append(s.owned, w)
	s.relays = append(s.relays, startRelay(r, to))
	return nil
}

// relay copies from a pipe or pty that the command writes to.
type relay struct {
	from      *os.File
	delivered chan error
}

func startRelay(from *os.File, to io.Writer) *relay {
	r := &relay{from: from, delivered: make(chan error, 1)}
	go func() {
		// After a failed write, this makes the command's next write fail too.
		defer from.Close()
		open, err := r.copy(to)
		r.delivered <- err
		if open && from.SetReadDeadline(time.Time{}) == nil {
			_, _ = io.Copy(io.Discard, from) // ends with the sandbox at the latest
		}
	}()
	return r
}

// maxBuffered is the most that an unprivileged pipe holds by default.
const maxBuffered = 1 << 20

// copy runs until the end of the stream or [relay.finish], and reports whether
// the stream is still open.
func (r *relay) copy(to io.Writer) (open bool, err error) {
	buf := make([]byte, 32<<10)
	read, left := r.from.Read, -1
	for left != 0 {
		n, err := read(buf)
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return false, err
			}
			if left > 0 {
				left = max(left-n, 0)
			}
		}
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			read, left = r.readBuffered, maxBuffered
		case errors.Is(err, unix.EAGAIN):
			return true, nil
		case err != nil || n == 0: // the end, which a pty signals with EIO
			return false, nil //nolint:nilerr // see above
		}
	}
	return true, nil
}

// readBuffered reads without waiting, whatever the deadline.
func (r *relay) readBuffered(buf []byte) (n int, err error) {
	err = control(r.from, func(fd int) error {
		n, err = unix.Read(fd, buf)
		return err
	})
	return n, err
}

// slowDelivery is far longer than a writer that is being read needs for a pipeful.
const slowDelivery = time.Second

func finishRelays(relays []*relay, await func(done <-chan struct{})) error {
	var first error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, r := range relays {
			first = cmp.Or(first, r.finish())
		}
	}()
	if await == nil {
		<-done
	}
	select {
	case <-done:
	case <-time.After(slowDelivery):
		await(done)
	}
	select {
	case <-done:
		return first
	default:
		for _, r := range relays {
			r.from.Close()
		}
		return ErrStalled
	}
}

func (r *relay) finish() error {
	_ = r.from.SetReadDeadline(time.Now()) // fails only if the copy has ended
	if err := <-r.delivered; err != nil && !errors.Is(err, unix.EPIPE) {
		return fmt.Errorf("the command's output was lost: %w", err)
	}
	return nil
}

// control calls use with f's descriptor, which unlike Fd leaves f non-blocking.
func control(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var used error
	if err := raw.Control(func(fd uintptr) { used = use(int(fd)) }); err != nil {
		return err
	}
	return used
}
