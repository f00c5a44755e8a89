package remount

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A hub is an inotify instance. All the sandboxes of a process share one, since a user
// may have only about a hundred, and editors need some.
type hub struct {
	fd int

	mu sync.Mutex
	// listeners has for each watch the keepers that want it, and its folder's path.
	listeners map[int32]map[*Keeper]string
}

var shared struct {
	sync.Mutex
	hub *hub
}

// sharedHub makes the hub at the first call that can. It lasts as long as the process.
func sharedHub() (*hub, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.hub == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return nil, err
		}
		shared.hub = &hub{fd: fd, listeners: map[int32]map[*Keeper]string{}}
		go shared.hub.read(os.NewFile(uintptr(fd), "inotify"))
	}
	return shared.hub, nil
}

// watch has k told of each file that appears in dir, is written there or is moved away. It reports
// whether k was not listening to that very folder before.
func (h *hub) watch(k *Keeper, dir string) (isNew bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	watch, err := unix.InotifyAddWatch(h.fd, dir, unix.IN_CREATE|unix.IN_MOVE|unix.IN_CLOSE_WRITE|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	if err != nil {
		return false, err
	}
	if h.listeners[int32(watch)] == nil {
		h.listeners[int32(watch)] = map[*Keeper]string{}
	}
	_, known := h.listeners[int32(watch)][k]
	h.listeners[int32(watch)][k] = dir
	return !known, nil
}

// forget ends all of k's watches. A process that exits with watches left takes
// milliseconds longer to do so.
func (h *hub) forget(k *Keeper) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for watch, keepers := range h.listeners {
		delete(keepers, k)
		if len(keepers) == 0 {
			_, _ = unix.InotifyRmWatch(h.fd, uint32(watch)) // the folder may have gone, and its watch with it
			delete(h.listeners, watch)
		}
	}
}

func (h *hub) read(inotify *os.File) {
	buffer := make([]byte, 16<<10)
	for {
		size, err := inotify.Read(buffer)
		if err != nil {
			return
		}
		for events := buffer[:size]; len(events) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(events, binary.NativeEndian, &event) // the kernel returns whole events
			name := bytes.TrimRight(events[header:header+int(event.Len)], "\x00")
			events = events[header+int(event.Len):]
			h.deliver(event, string(name))
		}
	}
}

func (h *hub) deliver(event unix.InotifyEvent, name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		for _, keepers := range h.listeners {
			for k := range keepers {
				k.changed(everything)
			}
		}
	case event.Mask&unix.IN_IGNORED != 0:
		delete(h.listeners, event.Wd)
	default:
		for k, dir := range h.listeners[event.Wd] {
			k.changed(dir + "/" + name)
		}
	}
}
