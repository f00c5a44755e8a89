package stdio

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Terminal relays between the caller's terminal and a pty of the sandbox's. The
// command never holds the caller's, so it can neither type into it, nor read it
// from the background, nor leave it in a bad mode.
//
// Output always flows. Keys flow only between [Terminal.Take] and
// [Terminal.Release], so that a pager in the same pipeline can have them.
type Terminal struct {
	// Slave is the command's end.
	Slave *os.File
	// Interactive is set when both stdin and stdout are the terminal.
	Interactive bool

	outer  int
	master *os.File
	// saved is the caller's mode while we have the terminal, and otherwise nil.
	saved     *unix.Termios
	wake      int // an eventfd that ends the key relay
	keysEnded chan struct{}

	typedSuspend, typedInterrupt atomic.Bool

	// screen is locked while the command's output is written, and while a question holds it back.
	screen sync.Mutex
	// shared is set if the command's output may reach the terminal by a way that we cannot hold back.
	shared bool
	// lent is set while a question has the keys.
	lent bool
}

func (s *Streams) connectTerminal(callers [3]*os.File, openPtmx func() (*os.File, error), watch func(io.Writer) io.Writer) error {
	var in, out *os.File
	var device uint64
	var isTerminal [3]bool
	for i, f := range callers {
		var st unix.Stat_t
		if f == nil || unix.Fstat(int(f.Fd()), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
			continue
		}
		if _, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS); err != nil {
			continue
		}
		// /dev/tty and the name of the same terminal differ in their st_rdev.
		if number, err := unix.IoctlGetUint32(int(f.Fd()), unix.TIOCGDEV); err == nil {
			st.Rdev = uint64(number)
		}
		if in == nil {
			in, device = f, st.Rdev
		}
		if st.Rdev == device {
			out, isTerminal[i] = f, true
		}
	}
	if in == nil {
		return nil
	}
	master, err := openPtmx()
	if err != nil {
		return err
	}
	t := &Terminal{outer: int(in.Fd()), master: master, Interactive: isTerminal[0] && isTerminal[1]}
	if err := control(master, t.openSlave); err != nil {
		master.Close()
		return err
	}
	t.Resize()
	for i := range isTerminal {
		if isTerminal[i] {
			s.Files[i] = t.Slave
		}
	}
	t.shared = !isTerminal[1] && isChannel(callers[1]) || !isTerminal[2] && isChannel(callers[2])
	s.Terminal, s.relays = t, append(s.relays, startRelay(master, heldWriter{&t.screen, watch(out)}))
	return nil
}

func (t *Terminal) openSlave(master int) error {
	mode, err := unix.IoctlGetTermios(t.outer, unix.TCGETS)
	if err != nil {
		return err
	}
	// In the background, the mode is that of another program, such as the shell's
	// line editor. The pty's default is then the better guess.
	if !t.InForeground() {
		if mode, err = unix.IoctlGetTermios(master, unix.TCGETS); err != nil {
			return err
		}
	}
	if !t.Interactive {
		mode.Oflag &^= unix.OPOST // the caller's terminal goes on doing it
	}
	t.Slave, err = openSlave(master, mode)
	return err
}

// InForeground reports whether this process may use the caller's terminal now.
func (t *Terminal) InForeground() bool {
	group, err := unix.IoctlGetUint32(t.outer, unix.TIOCGPGRP)
	// If it is not our controlling terminal, there is no job control to respect.
	return err != nil || int(group) == unix.Getpgrp()
}

// Resize copies the window size. The kernel tells the command.
func (t *Terminal) Resize() {
	if size, err := unix.IoctlGetWinsize(t.outer, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(int(t.Slave.Fd()), unix.TIOCSWINSZ, size) // cannot fail on a pty
	}
}

// WantsKeys reports whether the command has turned off line editing or echo.
func (t *Terminal) WantsKeys() bool {
	mode, err := unix.IoctlGetTermios(int(t.Slave.Fd()), unix.TCGETS)
	return err == nil && mode.Lflag&(unix.ICANON|unix.ECHO) != unix.ICANON|unix.ECHO
}

// Taken reports whether keys are being relayed.
func (t *Terminal) Taken() bool { return t.saved != nil }

// TypedSuspend reports whether the suspend key was typed since [Terminal.Take].
func (t *Terminal) TypedSuspend() bool { return t.typedSuspend.Load() }

// TypedInterrupt reports whether the interrupt key was ever relayed.
func (t *Terminal) TypedInterrupt() bool { return t.typedInterrupt.Load() }

// Take puts the caller's terminal in raw mode and relays its keys, if this
// process is in the foreground. It reports whether that is so now.
func (t *Terminal) Take() bool {
	if t.Taken() || t.lent || !t.InForeground() {
		return t.Taken()
	}
	saved, err := unix.IoctlGetTermios(t.outer, unix.TCGETS)
	if err != nil {
		return false
	}
	if t.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return false
	}
	early := t.typedAhead(saved)
	raw := *saved
	raw.Iflag &^= unix.BRKINT | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if t.Interactive {
		raw.Oflag &^= unix.OPOST
	}
	_ = unix.IoctlSetTermios(t.outer, unix.TCSETS, &raw) // after a hang-up, the relay just ends
	t.saved, t.keysEnded = saved, make(chan struct{})
	t.typedSuspend.Store(false)
	t.Resize()
	_ = t.master.SetWriteDeadline(time.Time{}) // likewise
	go t.relayKeys(early, saved)
	return true
}

// typedAhead reads the lines that are waiting. A switch to raw mode would turn an
// end-of-file key among them into a NUL.
func (t *Terminal) typedAhead(mode *unix.Termios) (keys []byte) {
	buf := make([]byte, 4096)
	for mode.Lflag&unix.ICANON != 0 && len(keys) < len(buf) {
		ready := []unix.PollFd{{Fd: int32(t.outer), Events: unix.POLLIN}}
		if n, _ := unix.Poll(ready, 0); n != 1 || ready[0].Revents != unix.POLLIN {
			break
		}
		n, err := unix.Read(t.outer, buf)
		if err != nil {
			break
		}
		keys = append(keys, buf[:n]...)
		if n == 0 || buf[n-1] != '\n' {
			keys = append(keys, mode.Cc[unix.VEOF])
		}
	}
	return keys
}

func (t *Terminal) relayKeys(keys []byte, mode *unix.Termios) {
	defer close(t.keysEnded)
	buf := make([]byte, 4096)
	for {
		if bytes.IndexByte(keys, mode.Cc[unix.VSUSP]) >= 0 {
			t.typedSuspend.Store(true)
		}
		if bytes.IndexByte(keys, mode.Cc[unix.VINTR]) >= 0 {
			t.typedInterrupt.Store(true)
		}
		if _, err := t.master.Write(keys); err != nil {
			return
		}
		// The descriptor is shared with the shell, so it must stay blocking.
		ready := []unix.PollFd{{Fd: int32(t.outer), Events: unix.POLLIN}, {Fd: int32(t.wake), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			keys = nil
			continue
		} else if err != nil || ready[1].Revents != 0 {
			return
		}
		n, err := unix.Read(t.outer, buf)
		if n <= 0 && !errors.Is(err, unix.EAGAIN) {
			return
		}
		keys = buf[:max(n, 0)]
	}
}

// Release undoes [Terminal.Take]. Errors would mean that the terminal is gone.
func (t *Terminal) Release() {
	if !t.Taken() {
		return
	}
	_, _ = unix.Write(t.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	_ = t.master.SetWriteDeadline(time.Now())
	<-t.keysEnded
	unix.Close(t.wake)
	_ = unix.IoctlSetTermios(t.outer, unix.TCSETS, t.saved)
	t.saved = nil
}

func (t *Terminal) close() {
	t.Release()
	t.Slave.Close()
	t.master.Close()
}
