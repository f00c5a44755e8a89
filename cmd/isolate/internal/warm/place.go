package warm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// ErrOutside is wrapped by the error for a path that is missing because the sandbox
// does not show that part of the host. It says nothing of what the host has there.
var ErrOutside = errors.New("it is outside the sandbox")

// place is a path inside the sandbox, split where it stops existing.
type place struct {
	existing string // has no symlinks
	missing  []string
	readOnly bool // of the mount that existing is on
}

func (p place) path() string { return path.Join(p.existing, path.Join(p.missing...)) }

// locate resolves a name inside the sandbox, and judges it. The kernel has the last
// word, but does not know the ring's rule for /tmp, and in a delta would take a
// forbidden file only for the merge to refuse it.
func (s *Sandbox) locate(kind policy.Kind, name string, isDir bool) (place, error) {
	switch {
	case strings.ContainsRune(name, 0) || len(name) >= unix.PathMax:
		return place{}, Invalid("the path is too long or holds a NUL character")
	case !isDir && (name == "" || strings.HasSuffix(name, "/")):
		return place{}, Invalid("the path of a file is needed")
	case !path.IsAbs(name):
		name = s.Launcher.Workdir() + "/" + name
	}
	// First as it is written, so that a denial does not tell whether it exists.
	if err := s.judge(kind, path.Clean(name), isDir); err != nil {
		return place{}, err
	}
	at, err := s.resolve(name, isDir)
	if err != nil {
		return at, s.explain(kind, path.Clean(name), err)
	}
	return at, s.judge(kind, at.path(), isDir)
}

func (s *Sandbox) judge(kind policy.Kind, path string, isDir bool) error {
	v := s.Policy.CheckFile(policy.Capability{Kind: kind, Value: path}, isDir)
	// A hidden folder shows if something in it does. Elsewhere the mounts decide.
	if v.Allowed || v.Kind != report.KindRing && (isDir || !hostpath.Within(path, s.Launcher.Root())) {
		return nil
	}
	violation := v.Violation()
	violation.Detail = fmt.Sprintf("%s %s: %s", verb(kind), path, v.Rule)
	return s.Deny(violation)
}

func verb(kind policy.Kind) string {
	if kind == policy.FileWrite {
		return "write"
	}
	return "read"
}

// resolve uses O_PATH alone, which wakes no FIFO and no device.
func (s *Sandbox) resolve(name string, isDir bool) (at place, err error) {
	f, err := s.Launcher.OpenFile(name, unix.O_PATH, 0)
	for errors.Is(err, fs.ErrNotExist) && name != "/" {
		dir, base := path.Split(strings.TrimRight(name, "/"))
		if base == ".." {
			break
		}
		name, at.missing = dir, slices.Insert(at.missing, 0, base)
		f, err = s.Launcher.OpenFile(name, unix.O_PATH, 0)
	}
	if err != nil {
		return at, err
	}
	defer f.Close()
	if err := checkType(f, isDir || len(at.missing) > 0); err != nil {
		return at, err
	}
	var mount unix.Statfs_t
	at.readOnly = unix.Fstatfs(int(f.Fd()), &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
	at.existing, err = realPath(f)
	return at, err
}

// realPath returns the path that f has in the sandbox.
func realPath(f *os.File) (string, error) {
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(int(f.Fd())))
}

// open opens a resolved path. A command may have put something else there since.
func (s *Sandbox) open(name string, flags int, isDir bool) (*os.File, error) {
	f, err := s.Launcher.OpenFile(name, flags|unix.O_NOFOLLOW, 0o666)
	if errors.Is(err, unix.ELOOP) {
		return nil, Invalid("it is a symlink that leads to nothing in the sandbox")
	} else if err != nil {
		return nil, err
	}
	if err := checkType(f, isDir); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func checkType(f *os.File, isDir bool) error {
	switch info, err := f.Stat(); {
	case err != nil:
		return err
	case isDir && !info.IsDir():
		return unix.ENOTDIR
	case !isDir && info.IsDir():
		return unix.EISDIR
	case !isDir && !info.Mode().IsRegular():
		return Invalid("it is a FIFO, socket or device, not a regular file")
	}
	return nil
}

// notFound tells a file that is missing from one that the sandbox would not show.
func (s *Sandbox) notFound(at place) error {
	request := policy.Capability{Kind: policy.FileRead, Value: at.path()}
	scratch := !at.readOnly && len(at.missing) == 1 && (at.existing == "/tmp" || !hostpath.Within(s.Launcher.Root(), at.existing))
	if scratch || hostpath.Within(at.path(), cmp.Or(s.Launcher.Root(), s.Launcher.Workdir())) || s.Policy.Check(request).Allowed {
		return s.explain(policy.FileRead, at.path(), unix.ENOENT)
	}
	return s.explain(policy.FileRead, at.path(), ErrOutside)
}

// explain names the request in an error, and makes a refusal by the kernel a denial.
func (s *Sandbox) explain(kind policy.Kind, name string, err error) error {
	if err == nil || errors.Is(err, launcher.ErrClosed) {
		return err
	}
	if failure := new(fs.PathError); errors.As(err, &failure) {
		err = failure.Err
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		v := report.Violation{Kind: report.KindPath, Category: string(kind), Target: name, Detail: fmt.Sprintf("%s %s: %v", verb(kind), name, err)}
		if errors.Is(err, unix.EROFS) {
			v.Hint = s.Policy.Check(policy.Capability{Kind: kind, Value: name}).Violation().Hint
		}
		return s.Deny(v)
	}
	return fmt.Errorf("%s %s: %w", verb(kind), s.Mask(name), err)
}
