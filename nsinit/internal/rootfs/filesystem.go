package rootfs

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// option is a mount option. Without a value it is a flag.
type option struct{ key, value string }

// newFilesystem returns a detached mount of a new filesystem.
func newFilesystem(kind string, attributes uint64, options ...option) (int, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	for _, o := range append(options, option{"source", kind}) {
		if o.value == "" {
			err = unix.FsconfigSetFlag(context, o.key)
		} else {
			err = unix.FsconfigSetString(context, o.key, o.value)
		}
		if err != nil {
			return -1, fmt.Errorf("%s option %s: %w", kind, o.key, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, fmt.Errorf("%s: %w", kind, err)
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, int(attributes))
}

func (t *tree) mountNew(m *wire.Mount, kind string, attributes uint64, options ...option) error {
	mount, err := newFilesystem(kind, attributes, options...)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return t.attach(mount, m)
}

func (t *tree) overlay(m *wire.Mount) error {
	// Layers are named by descriptor, so that no symlink is followed and no comma
	// or colon needs escaping.
	var fds []int
	defer func() {
		for _, fd := range fds {
			unix.Close(fd)
		}
	}()
	var names []string
	for i, source := range append(m.Lower[:len(m.Lower):len(m.Lower)], m.Upper, m.Work) {
		var fd int
		var err error
		switch {
		case source == "":
			fd, err = t.newLayer()
		case i == len(m.Lower)-1:
			fd, err = openSource(source, m.Dev, m.Ino)
		default:
			fd, err = openSource(source, 0, 0)
		}
		if err != nil {
			return fmt.Errorf("overlay layer %s: %w", source, err)
		}
		fds, names = append(fds, fd), append(names, "/proc/self/fd/"+strconv.Itoa(fd))
	}
	lower := len(m.Lower)
	// Without volatile, unmounting syncs the whole filesystem of the upper layer.
	return t.mountNew(m, "overlay", attributesOf(m),
		option{"lowerdir", strings.Join(names[:lower], ":")}, option{"upperdir", names[lower]},
		option{"workdir", names[lower+1]}, option{key: "userxattr"}, option{key: "volatile"})
}
