package mediate

import (
	"errors"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// listeners are the sandbox's sockets that listen on a port or an abstract name.
//
// Holding one would keep it listening after its command has closed it. It is put in an
// epoll set instead, which keeps nothing open, and lists a socket until its last close.
type listeners struct {
	mu sync.Mutex
	// epoll is open while byInode is not nil.
	epoll   int
	byInode map[uint32]binding
}

// add records a socket that has just begun to listen.
func (l *listeners) add(fd int, b binding) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byInode == nil {
		if l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
			return err
		}
		l.byInode = map[uint32]binding{}
	}
	l.forgetEnded()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	// With no event asked for, the set reports only a hang-up. Sockets' inodes have 32 bits.
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(st.Ino)}); err != nil {
		return err
	}
	l.byInode[uint32(st.Ino)] = b
	return nil
}

// any reports whether test holds for a socket that still listens.
func (l *listeners) any(test func(binding) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for inode, b := range l.byInode {
		if test(b) {
			l.forgetEnded()
			if _, listens := l.byInode[inode]; listens {
				return true
			}
		}
	}
	return false
}

// forgetEnded forgets the sockets that were closed or shut down, whose addresses the
// host may have taken since. If it cannot tell, it forgets them all.
func (l *listeners) forgetEnded() {
	if len(l.byInode) == 0 {
		return
	}
	events := make([]unix.EpollEvent, len(l.byInode)+1)
	for {
		n, err := unix.EpollWait(l.epoll, events, 0)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			clear(l.byInode)
			return
		}
		for _, hungUp := range events[:n] {
			delete(l.byInode, uint32(hungUp.Fd))
		}
		if n < len(events) {
			break
		}
	}
	open := inodesInEpoll("/proc/self/fdinfo/" + strconv.Itoa(l.epoll))
	maps.DeleteFunc(l.byInode, func(inode uint32, _ binding) bool { return !open[inode] })
}

// inodesInEpoll reads an epoll set's file in /proc, which has a line for each member.
func inodesInEpoll(path string) map[uint32]bool {
	inodes := map[uint32]bool{}
	text, _ := os.ReadFile(path) // without it, the set is taken to be empty
	for line := range strings.Lines(string(text)) {
		if _, rest, found := strings.Cut(line, " ino:"); found {
			digits, _, _ := strings.Cut(rest, " ")
			if inode, err := strconv.ParseUint(digits, 16, 32); err == nil {
				inodes[uint32(inode)] = true
			}
		}
	}
	return inodes
}

func (l *listeners) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byInode != nil {
		unix.Close(l.epoll)
		l.byInode = nil
	}
}
