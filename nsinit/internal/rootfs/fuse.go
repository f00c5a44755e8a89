package rootfs

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// fuse mounts a filesystem that the launcher serves. The device is opened here,
// since the kernel wants it from the user namespace that mounts it.
func (t *tree) fuse(m *wire.Mount) error {
	defer m.Channel.Close()
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/fuse: %w", err)
	}
	// The kernel checks modes, as the server may be root. allow_other would shut
	// the launcher, which is in another user namespace, out of files that it opens here.
	mount, err := newFilesystem("fuse", attributesOf(m),
		option{"fd", strconv.Itoa(device)}, option{"rootmode", "40000"},
		option{"user_id", strconv.Itoa(unix.Geteuid())}, option{"group_id", strconv.Itoa(unix.Getegid())},
		option{key: "default_permissions"})
	if err != nil {
		unix.Close(device)
		return err
	}
	defer unix.Close(mount)
	err = unix.Sendmsg(int(m.Channel.Fd()), []byte{0}, unix.UnixRights(device), nil, unix.MSG_NOSIGNAL)
	// With no copy left here, requests fail instead of waiting if the launcher dies.
	unix.Close(device)
	if err != nil {
		return fmt.Errorf("send /dev/fuse to the launcher: %w", err)
	}
	refusePolling(mount)
	return t.attach(mount, m)
}

// refusePolling has the kernel learn now that the server answers no poll requests,
// with a file that go-fuse keeps for the purpose. Otherwise the launcher could
// deadlock when its own runtime polls a file that it opened in the sandbox.
func refusePolling(mount int) {
	if fd, err := unix.Openat(mount, ".go-fuse-epoll-hack", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) // the request is the point
		unix.Close(fd)
	}
}
