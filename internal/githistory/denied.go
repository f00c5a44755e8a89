package githistory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitstore"
)

// denials has the barrier of each path that could not be read for lack of permission.
type denials map[string]barrier

// barrier identifies the file or folder whose mode keeps a path from being read. Writing that
// file changes its ctime, and so does opening up that folder. The zero value means that the
// path could change and leave no such trace.
type barrier struct {
	device, inode uint64
	changed       int64
}

func barrierOf(path string) barrier {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	for errors.Is(err, unix.EACCES) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		err = unix.Stat(path, &st)
	}
	// Files can be written in a folder that can be entered but not listed.
	if err != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR && unix.Access(path, unix.X_OK) == nil {
		return barrier{}
	}
	return barrier{st.Dev, st.Ino, st.Ctim.Nano()}
}

// notingDenials reads files, and adds to denied what it may not.
type notingDenials struct {
	files  gitstore.Files
	denied denials
}

func (n notingDenials) Open(path string) (*os.File, error) {
	f, err := n.files.Open(path)
	n.note(path, err)
	return f, err
}

func (n notingDenials) List(dir string) ([]string, error) {
	names, err := n.files.List(dir)
	n.note(dir, err)
	return names, err
}

func (n notingDenials) note(path string, err error) {
	if !errors.Is(err, fs.ErrPermission) {
		return
	}
	path = filepath.Clean(path)
	if view, ok := n.files.(merged); ok && view.alters(path) {
		n.denied[path] = barrier{}
	} else {
		n.denied[path] = barrierOf(path)
	}
}

// newError returns s.err, unless all that could not be read was just as closed in the earlier
// state, and has not changed since.
func (s state) newError(earlier state) error {
	if !errors.Is(s.err, fs.ErrPermission) || len(s.denied) == 0 {
		return s.err
	}
	for path, now := range s.denied {
		if now == (barrier{}) || now != earlier.denied[path] {
			return &fs.PathError{Op: "open", Path: path, Err: unix.EACCES}
		}
	}
	return nil
}

// alters reports whether the merge changes a path, or the names in it.
func (m merged) alters(path string) bool {
	_, changed := m.kinds[path]
	return changed || len(m.added[path]) > 0
}
