package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A Pty is a terminal of the sandbox's that no terminal of the caller's stands behind.
// It is closed once no process holds it any more.
type Pty struct {
	// Master takes what is typed. It does not block a thread, and so has deadlines.
	Master *os.File
}

// ConnectPty is [Connect] for a command whose three streams are a new terminal of the
// given size. What it shows goes to c.Stdout. Only that, c.Watch and c.OpenPtmx are used.
func ConnectPty(c Config, rows, columns uint16) (*Streams, *Pty, error) {
	master, err := c.OpenPtmx()
	if errors.Is(err, unix.ENOSPC) {
		return nil, nil, errors.New("the sandbox or the host has no terminal left: end a process that has one")
	} else if err != nil {
		return nil, nil, fmt.Errorf("terminal: %w", err)
	}
	pty := &Pty{master}
	var slave *os.File
	err = errors.Join(pty.Resize(rows, columns), control(master, func(fd int) error {
		mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		mode.Iflag |= unix.IUTF8 // the erase key then takes a whole character
		slave, err = openSlave(fd, mode)
		return err
	}))
	if err != nil {
		master.Close()
		slave.Close()
		return nil, nil, fmt.Errorf("terminal: %w", err)
	}
	screen := c.Stdout
	if screen == nil {
		screen = io.Discard
	}
	if c.Watch != nil {
		screen = c.Watch(screen)
	}
	return &Streams{Files: []*os.File{slave, slave, slave}, owned: []*os.File{slave}, relays: []*relay{startRelay(master, screen)}}, pty, nil
}

// Resize sets the window size. The kernel tells the command.
func (p *Pty) Resize(rows, columns uint16) error {
	return control(p.Master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

// EndOfInput returns the keys that make the command's next read return nothing. midLine
// says that the last line that was typed has not been ended.
func (p *Pty) EndOfInput(midLine bool) (keys []byte, err error) {
	err = control(p.Master, func(fd int) error {
		mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		keys = []byte{mode.Cc[unix.VEOF]}
		if midLine && mode.Lflag&unix.ICANON != 0 {
			keys = append(keys, keys[0]) // the first only passes the line on
		}
		return nil
	})
	return keys, err
}

// openSlave gives a new pty its mode, and opens the command's end.
func openSlave(master int, mode *unix.Termios) (*os.File, error) {
	if err := errors.Join(unix.IoctlSetTermios(master, unix.TCSETS, mode), unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		return nil, err
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(slave, "pty"), nil
}
