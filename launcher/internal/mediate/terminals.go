package mediate

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

const terminalFolder = "/dev/pts/"

// terminalIndex returns the number of the pty whose master is one of the caller's descriptors.
func (r request) terminalIndex(master int) (index int, ok bool) {
	return r.descriptorField(master, "tty-index")
}

// openPeerTerminal carries out TIOCGPTPEER, by which the C library's openpty gets the slave.
func openPeerTerminal(r request) intercept.Answer {
	index, ok := r.terminalIndex(r.int(0))
	if !ok {
		return result(unix.ENOTTY)
	}
	return r.giveTerminal(r.int(0), index, r.int(2))
}

// openTerminalByName opens the slave of a master that the caller has. Every other open is
// left to Landlock.
func openTerminalByName(r request) intercept.Answer {
	_, name, flags, _, err := r.openArgs()
	if err != nil || !strings.HasPrefix(name, terminalFolder) {
		return intercept.Pass
	}
	for _, fd := range descriptors(r.PID) {
		if index, ok := r.terminalIndex(fd); ok && name == terminalFolder+strconv.Itoa(index) {
			return r.giveTerminal(fd, index, flags)
		}
	}
	return intercept.Pass
}

func (r request) giveTerminal(master, index, flags int) intercept.Answer {
	slave, err := unix.Open(terminalFolder+strconv.Itoa(index), flags&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return result(err)
	}
	// The master may have been closed, and its number given to another's terminal. That
	// cannot happen while the slave is open.
	if now, ok := r.terminalIndex(master); !ok || now != index {
		unix.Close(slave)
		return result(unix.EIO)
	}
	return r.give(slave, flags&unix.O_CLOEXEC != 0)
}
