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

const errSpecial = Invalid("it is a FIFO, socket or device, not a regular file")

// place is a path inside the sandbox, split where it stops existing.
type place struct {
	existing string // has no symlinks
	missing  []string
	mount    unix.Statfs_t // that existing is on
	// stat is zero if anything is missing.
	stat unix.Stat_t
}

func (p place) readOnly() bool { return p.mount.Flags&unix.ST_RDONLY != 0 }

// with returns the place of a missing name in the folder p.
func (p place) with(name string) place {
	p.missing, p.stat = append(slices.Clip(p.missing), name), unix.Stat_t{}
	return p
}

func (p place) path() string { return path.Join(p.existing, path.Join(p.missing...)) }

// locate resolves a name inside the sandbox, and judges it. The kernel has the last
// word, but does not know the ring's rule for /tmp, and in a delta would take a
// forbidden file only for the merge to refuse it.
func (s *Sandbox) locate(kind policy.Kind, name string, isDir bool) (place, error) {
	if !isDir && (name == "" || strings.HasSuffix(name, "/")) {
		return place{}, Invalid("the path of a file is needed")
	}
	name, err := s.absolute(name)
	if err != nil {
		return place{}, err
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

// absolute keeps any "..", which only the kernel can resolve.
func (s *Sandbox) absolute(name string) (string, error) {
	switch {
	case strings.ContainsRune(name, 0) || len(name) >= unix.PathMax:
		return "", Invalid("the path is too long or holds a NUL character")
	case !path.IsAbs(name):
		return s.Launcher.Workdir() + "/" + name, nil
	}
	return name, nil
}

// workspace returns the root or, where there is none, the folder that commands start in.
func (s *Sandbox) workspace() string { return cmp.Or(s.Launcher.Root(), s.Launcher.Workdir()) }

// A refusal is a denial that has not been logged or masked yet. [Sandbox.explain] does that.
type refusal struct{ report.Violation }

func (r *refusal) Error() string { return r.Detail }

// judge returns the denial of a path that is to be opened, or of a folder on the way to one.
func (s *Sandbox) judge(kind policy.Kind, path string, isDir bool) error {
	// A hidden folder shows if something in it does.
	return s.explain(kind, path, s.refusalOf(kind, path, isDir, !isDir))
}

// judgeChange returns the denial of a name that is to be made, moved or removed.
func (s *Sandbox) judgeChange(path string, isDir bool) error {
	return s.explain(policy.FileWrite, path, s.refusalOfChange(path, isDir))
}

func (s *Sandbox) refusalOfChange(path string, isDir bool) error {
	return s.refusalOf(policy.FileWrite, path, isDir, true)
}

// refusalOf judges by the ring and, with byRules, by the workspace's file rules and masks.
// Elsewhere the mounts decide.
func (s *Sandbox) refusalOf(kind policy.Kind, path string, isDir, byRules bool) error {
	v := s.Policy.CheckFile(policy.Capability{Kind: kind, Value: path}, isDir)
	if v.Allowed || v.Kind != report.KindRing && (!byRules || !hostpath.Within(path, s.Launcher.Root())) {
		return nil
	}
	violation := v.Violation()
	violation.Detail = fmt.Sprintf("%s %s: %s", verb(kind), path, v.Rule)
	return &refusal{violation}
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
	_ = unix.Fstatfs(int(f.Fd()), &at.mount) // without it, only the kernel's own refusals are left
	if len(at.missing) == 0 {
		_ = unix.Fstat(int(f.Fd()), &at.stat) // checkType has just done the same
	}
	at.existing, err = os.Readlink(procPath(f))
	return at, err
}

// procPath names f itself. As a link, it holds the path that f has in the sandbox.
func procPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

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
		return errSpecial
	}
	return nil
}

// notFound tells a file that is missing from one that the sandbox would not show.
func (s *Sandbox) notFound(at place) error {
	request := policy.Capability{Kind: policy.FileRead, Value: at.path()}
	scratch := !at.readOnly() && len(at.missing) == 1 && (at.existing == "/tmp" || !hostpath.Within(s.Launcher.Root(), at.existing))
	if scratch || hostpath.Within(at.path(), s.workspace()) || s.Policy.Check(request).Allowed {
		return s.explain(policy.FileRead, at.path(), unix.ENOENT)
	}
	return s.explain(policy.FileRead, at.path(), ErrOutside)
}

// A failure is an error at one path of the many that a request touches.
type failure struct {
	path string
	error
}

func (f failure) Unwrap() error { return f.error }

// failedAt gives err a path, unless it is nil or has one.
func failedAt(path string, err error) error {
	if err == nil || errors.As(err, new(failure)) {
		return err
	}
	return failure{path, err}
}

// isInHostsTmp reports whether a path is in /tmp although the sandbox has no /tmp of its own, and
// is in none of the sandbox's folders that lie there.
func (s *Sandbox) isInHostsTmp(name string) bool {
	own := s.Launcher.TempDir()
	return own != "/tmp" && hostpath.Within(name, "/tmp") && !hostpath.WithinAny(name, []string{path.Dir(own), s.workspace()})
}

// explain names the request in an error, and makes a refusal by the policy or the kernel a denial.
func (s *Sandbox) explain(kind policy.Kind, name string, err error) error {
	if err == nil || errors.Is(err, launcher.ErrClosed) {
		return err
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		return s.Deny(refused.Violation)
	}
	if failed, ok := errors.AsType[failure](err); ok {
		name = failed.path
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	v := report.Violation{Kind: report.KindPath, Category: string(kind), Target: name, Detail: fmt.Sprintf("%s %s: %v", verb(kind), name, err)}
	switch {
	case errors.Is(err, unix.EBUSY):
		v.Detail = fmt.Sprintf("%s %s: it is protected or mounted, so it cannot be moved or removed", verb(kind), name)
	case errors.Is(err, unix.EROFS):
		v.Hint = s.Policy.Check(policy.Capability{Kind: kind, Value: name}).Violation().Hint
	case !errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s %s: %w", verb(kind), s.Mask(name), err)
	case s.isInHostsTmp(name):
		v.Detail = fmt.Sprintf("%s %s: under Landlock, /tmp is the host's, and the sandbox's own is %s", verb(kind), name, s.Launcher.TempDir())
		v.Hint = "share the host's with: --rw /tmp"
	}
	return s.Deny(v)
}
