package rootfs

import (
	"fmt"
	"slices"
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
	layers, err := t.openLayers(m)
	defer layers.close()
	if err != nil {
		return err
	}
	if !m.Writable && !m.Private && m.Upper == "" {
		// Setting up an upper layer is most of the cost. Without one there must be two
		// lower layers, so the empty folder goes at the bottom.
		return t.mountNew(m, "overlay", attributesOf(m), option{"lowerdir", layers.lower() + ":" + layers.upper()}, option{key: "userxattr"})
	}
	// Without volatile, unmounting syncs the whole filesystem of the upper layer.
	return t.mountNew(m, "overlay", attributesOf(m),
		option{"lowerdir", layers.lower()}, option{"upperdir", layers.upper()}, option{"workdir", layers.work()},
		option{key: "userxattr"}, option{key: "volatile"})
}

// layers are an overlay's lower folders, its upper one and its work folder. They are named
// by descriptor, so that no symlink is followed and no comma or colon needs escaping.
type layers []int

func (t *tree) openLayers(m *wire.Mount) (opened layers, err error) {
	for i, source := range append(slices.Clip(m.Lower), m.Upper, m.Work) {
		var fd int
		switch {
		case source == "":
			fd, err = t.newLayer()
		case i == len(m.Lower)-1:
			fd, err = openSource(source, m.Dev, m.Ino)
		default:
			fd, err = openSource(source, 0, 0)
		}
		if err != nil {
			return opened, fmt.Errorf("overlay layer %s: %w", source, err)
		}
		opened = append(opened, fd)
	}
	return opened, nil
}

func (l layers) lower() string { return l[:len(l)-2].names() }
func (l layers) upper() string { return l[len(l)-2 : len(l)-1].names() }
func (l layers) work() string  { return l[len(l)-1:].names() }

func (l layers) names() string {
	names := make([]string, len(l))
	for i, fd := range l {
		names[i] = "/proc/self/fd/" + strconv.Itoa(fd)
	}
	return strings.Join(names, ":")
}

func (l layers) close() {
	for _, fd := range l {
		unix.Close(fd)
	}
}
