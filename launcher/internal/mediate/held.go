package mediate

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A heldFile is a socket or an inotify instance that was made for a command. This process
// keeps a descriptor of it, because a container lets it take none from another process.
type heldFile struct {
	fd int
	// link is how /proc describes the command's descriptor, and pid and number are where
	// that was last seen.
	link        string
	pid, number int

	// The rest is for sockets.
	family, kind int
	// mute is set for a datagram socket that cannot send, and peer is where it is connected.
	mute bool
	peer *destination
	// standsIn is set if the command's descriptor is a stand-in; see [request.installStandIn].
	standsIn bool
}

// holdings are the files that are held. A file stays open while it is held, so each is
// released as soon as it needs no more work here, or when a sweep finds that no command has it.
type holdings struct {
	processes func() []int

	mu    sync.Mutex
	files map[string]*heldFile
	// mute counts the mute sockets, which most sandboxes have none of.
	mute int
	// A sweep is due when there are sweepAt files, or when timer fires.
	sweepAt int
	timer   *time.Timer
}

const (
	sweepPeriod = time.Second
	// sweepAfter is how many files may be added between two sweeps, beside a doubling.
	sweepAfter = 128
)

// makeRoom returns ENFILE if another file would leave this process short of descriptors.
func (t *holdings) makeRoom() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	most := int(min(limit.Cur/4, 16<<10))
	t.mu.Lock()
	due := len(t.files) >= min(most, t.sweepAt+sweepAfter)
	t.mu.Unlock()
	if due && t.sweep(nil) >= most {
		return unix.ENFILE
	}
	return nil
}

// add takes over h, in the place of any file that had the key.
func (t *holdings) add(key string, h *heldFile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files == nil {
		t.files = map[string]*heldFile{}
	}
	t.drop(key)
	t.files[key] = h
	if h.mute {
		t.mute++
	}
	if t.timer == nil {
		t.timer = time.AfterFunc(sweepPeriod, t.sweepInTime)
	}
}

func (t *holdings) sweepInTime() {
	t.sweep(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.files) == 0 {
		t.timer = nil
	} else if t.timer != nil {
		t.timer.Reset(sweepPeriod)
	}
}

// borrow returns a copy of what is held under a key. The caller closes its descriptor.
func (t *holdings) borrow(key string) (h heldFile, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files[key] == nil {
		return h, false
	}
	h = *t.files[key]
	var err error
	h.fd, err = unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	return h, err == nil
}

// update lets change alter what is held under a key, if anything is.
func (t *holdings) update(key string, change func(*heldFile)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.files[key]; h != nil {
		change(h)
	}
}

// any reports whether test, which must be quick, holds for a file.
func (t *holdings) any(test func(*heldFile) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.files {
		if test(h) {
			return true
		}
	}
	return false
}

func (t *holdings) hasMute() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mute > 0
}

func (t *holdings) release(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(key)
}

// drop is release for a caller that has the lock.
func (t *holdings) drop(key string) {
	if h := t.files[key]; h != nil {
		unix.Close(h.fd)
		delete(t.files, key)
		if h.mute {
			t.mute--
		}
	}
}

// sweep releases the files that no command has any more, among those for which test holds,
// or among all if it is nil. It returns how many files are left.
//
// A socket that is on its way from one process to another is missed, and released. It can
// then no longer be connected, which is the safe way to be wrong. A socket with a stand-in is
// left to its relay, which may still have to send what was written before the close.
func (t *holdings) sweep(test func(*heldFile) bool) (left int) {
	t.mu.Lock()
	missing := map[string]heldFile{}
	for key, h := range t.files {
		if !h.standsIn && (test == nil || test(h)) {
			missing[key] = *h
		}
	}
	t.mu.Unlock()
	maps.DeleteFunc(missing, func(_ string, h heldFile) bool { return describe(h.pid, h.number) == h.link })
	if len(missing) > 0 {
		for _, pid := range t.processes() {
			for _, number := range descriptors(pid) {
				link := describe(pid, number) // which is the key of a socket
				if _, found := missing[link]; found {
					delete(missing, link)
					t.update(link, func(h *heldFile) { h.pid, h.number = pid, number })
				}
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, h := range missing {
		// An inotify instance's key may have gone to a newer one meanwhile.
		if now := t.files[key]; now != nil && now.fd == h.fd {
			t.drop(key)
		}
	}
	if test == nil {
		t.sweepAt = 2 * len(t.files)
	}
	return len(t.files)
}

func (t *holdings) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.files {
		t.drop(key)
	}
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}
