package serve

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// changeName removes, renames or links a name as a command would.
func (s *server) changeName(m *wire.Message) {
	var err error
	s.host.AsCommand(func() { err = changeNameInside(m) })
	s.send(&wire.Message{Op: wire.Done, ID: m.ID, Failure: wire.Fail(err)})
}

func changeNameInside(m *wire.Message) error {
	parent, last, err := openParent(m.Path)
	if err != nil {
		return err
	}
	defer parent.Close()
	switch m.Op {
	case wire.Link:
		return unix.Symlinkat(m.Source, fdOf(parent), last)
	case wire.Rename:
		oldParent, oldLast, err := openParent(m.Source)
		if err != nil {
			return err
		}
		defer oldParent.Close()
		return unix.Renameat(fdOf(oldParent), oldLast, fdOf(parent), last)
	}
	if err := unix.Unlinkat(fdOf(parent), last, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	return unix.Unlinkat(fdOf(parent), last, unix.AT_REMOVEDIR)
}

// openParent opens the folder that holds a path's last name. A call that took the whole path
// would follow the links in /proc, which lead to what only this process has open.
func openParent(name string) (parent *os.File, last string, err error) {
	above, last := path.Split(name)
	parent, err = openFolder(unix.AT_FDCWD, above)
	return parent, last, err
}

func openFolder(dir int, name string) (*os.File, error) {
	return openOutsideProc(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
}
