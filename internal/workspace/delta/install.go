package delta

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
)

// install moves a file from the delta to name in the workspace's folder dir. The
// file leaves the delta only once it has arrived, so a merge can be taken up again.
func (m *merger) install(c *Change, dir int, name string) error {
	from, err := openOwn(m.upper, c.Path)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := prepare(int(from.Fd()), dir, c.entry.Mode); err != nil {
		return err
	}
	return m.upper.AsOwner(path.Dir(c.Path), func() error {
		return m.upper.At(c.Path, func(upperDir int, _ string) error {
			if err := unix.Renameat(upperDir, name, dir, name); !errors.Is(err, unix.EXDEV) {
				return err
			}
			// The delta's name must be free to go, or a second try would copy again.
			if err := unix.Faccessat(upperDir, ".", unix.W_OK, 0); err != nil {
				return err
			}
			if err := m.stage(c, from, dir); err != nil {
				_ = unix.Unlinkat(dir, m.staging, 0) // it may not have been made
				return err
			}
			if err := m.publish(dir, name); err != nil {
				return err
			}
			return unix.Unlinkat(upperDir, name, 0)
		})
	})
}

// prepare makes a file fit for the folder dir: nothing in it grants privilege or
// speaks to a later overlay, and its group is the one that dir hands down.
func prepare(fd, dir int, mode uint32) error {
	for _, name := range attributes(fd) {
		if strings.HasPrefix(name, "user.overlay.") || name == "security.capability" {
			// Attributes take write permission, and chown is what drops capabilities.
			_ = unix.Fchmod(fd, 0o600)
			if unix.Fremovexattr(fd, name) != nil {
				if err := unix.Fchown(fd, -1, -1); err != nil {
					return err
				}
			}
		}
	}
	var parent unix.Stat_t
	if unix.Fstat(dir, &parent) == nil && parent.Mode&unix.S_ISGID != 0 {
		_ = unix.Fchown(fd, -1, int(parent.Gid)) // only a member of the group may
	}
	return unix.Fchmod(fd, mode&0o777)
}

func attributes(fd int) []string {
	size, _ := unix.Flistxattr(fd, nil)
	if size <= 0 {
		return nil
	}
	names := make([]byte, size)
	size, _ = unix.Flistxattr(fd, names)
	return strings.FieldsFunc(string(names[:max(size, 0)]), func(r rune) bool { return r == 0 })
}

// ownAttributes returns the values of the attributes that a merge carries over.
func ownAttributes(fd int) map[string]string {
	values := map[string]string{}
	for _, name := range attributes(fd) {
		if strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.") || name == "system.posix_acl_access" {
			value := make([]byte, 64<<10)
			if n, err := unix.Fgetxattr(fd, name, value); err == nil {
				values[name] = string(value[:n])
			}
		}
	}
	return values
}

// stage copies a file from another filesystem to the staging name in dir.
func (m *merger) stage(c *Change, from *os.File, dir int) error {
	var st unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &st); err != nil {
		return err
	}
	if first, ok := m.copied[st.Ino]; ok {
		link := func(firstDir int, name string) error { return unix.Linkat(firstDir, name, dir, m.staging, 0) }
		if m.root.At(first, link) == nil {
			return nil
		}
	} else if st.Nlink > 1 {
		m.copied[st.Ino] = c.Path
	}
	fd, err := unix.Openat(dir, m.staging, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), c.Path)
	return errors.Join(copyFile(to, from), unix.Fchmod(fd, c.entry.Mode&0o777), to.Close())
}

// copyFile copies content, holes, times and the user's own attributes.
func copyFile(to, from *os.File) error {
	source, target := int(from.Fd()), int(to.Fd())
	var st unix.Stat_t
	if err := unix.Fstat(source, &st); err != nil {
		return err
	}
	for end := int64(0); end < st.Size; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		for _, f := range [...]*os.File{from, to} {
			if err == nil {
				_, err = f.Seek(start, io.SeekStart)
			}
		}
		if err == nil {
			_, err = io.CopyN(to, from, end-start)
		}
		if err != nil {
			return err
		}
	}
	for name, value := range ownAttributes(source) {
		_ = unix.Fsetxattr(target, name, []byte(value), 0) // as with cp, the target may have none
	}
	if err := to.Truncate(st.Size); err != nil {
		return err
	}
	return unix.UtimesNano(beneath.ProcPath(target), []unix.Timespec{st.Atim, st.Mtim})
}
