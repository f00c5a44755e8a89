package warm

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A node is a name itself, and never what a symlink of that name leads to.
type node struct {
	// path has no symlink before its last name.
	path string
	// stat is zero if the name does not exist.
	stat unix.Stat_t
	// target is a symlink's.
	target string
}

func (n node) exists() bool { return n.stat.Mode != 0 }

func (n node) is(kind uint32) bool { return n.stat.Mode&unix.S_IFMT == kind }

// look finds the node that a name stands for, and the place of its folder. It judges
// nothing, and shows no more than stat(2) would show a command.
func (s *Sandbox) look(name string) (n node, parent place, err error) {
	above, last := path.Split(strings.TrimRight(name, "/"))
	if last == "" || last == "." || last == ".." {
		above, last = name, ""
	}
	if parent, err = s.resolve(above, true); err != nil {
		return n, parent, err
	}
	n.path = path.Join(parent.path(), last)
	if len(parent.missing) > 0 {
		return n, parent, nil
	}
	f, err := s.Launcher.OpenFile(n.path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return n, parent, nil
	} else if err != nil {
		return n, parent, err
	}
	defer f.Close()
	return n, parent, n.read(f, "")
}

// read fills in n from a name in dir, or from dir itself if the name is empty.
func (n *node) read(dir *os.File, name string) error {
	err := unix.Fstatat(int(dir.Fd()), name, &n.stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	if err != nil || !n.is(unix.S_IFLNK) {
		return err
	}
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(int(dir.Fd()), name, target)
	n.target = string(target[:max(size, 0)])
	return err
}

// eachChild calls visit for each node in a folder, in order of name, until that fails.
func (s *Sandbox) eachChild(folder node, visit func(node) error) error {
	dir, err := s.open(folder.path, os.O_RDONLY, true)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		child := node{path: path.Join(folder.path, name)}
		if err = child.read(dir, name); err == nil {
			err = visit(child)
		}
		if err != nil && (child.exists() || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// Status describes one name.
type Status struct {
	Entry
	// Mode holds the bits that chmod sets.
	Mode uint32 `json:"mode"`
	// Target is set for a symlink.
	Target string `json:"target,omitempty"`
}

// Stat describes a name as the sandbox's commands see it. It does not follow a symlink of
// that name.
func (s *Sandbox) Stat(name string) (Status, error) {
	name, err := s.absolute(name)
	if err != nil {
		return Status{}, err
	}
	// The file rules are left to the kernel, since commands may stat more than they may read.
	if err := s.judge(policy.FileRead, path.Clean(name), true); err != nil {
		return Status{}, err
	}
	n, parent, err := s.look(name)
	if err != nil {
		return Status{}, s.explain(policy.FileRead, path.Clean(name), err)
	}
	if !n.exists() {
		return Status{}, s.notFound(parent.with(path.Base(name)))
	}
	entry := Entry{Name: s.Mask(path.Base(n.path)), Type: typeName(n.stat.Mode), Size: n.stat.Size, Modified: clampedTime(n.stat.Mtim)}
	return Status{entry, n.stat.Mode & 0o7777, s.Mask(n.target)}, nil
}

// lookToChange is look for a name that is to be removed, moved or replaced.
func (s *Sandbox) lookToChange(name string) (n node, parent place, err error) {
	if last := path.Base(name); last == "." || last == ".." || last == "/" {
		return n, parent, Invalid(`a path is needed, whose last name is not "." or ".."`)
	}
	if name, err = s.absolute(name); err != nil {
		return n, parent, err
	}
	if n, parent, err = s.look(name); err != nil {
		return n, parent, s.explain(policy.FileWrite, path.Clean(name), err)
	}
	if hostpath.Within(s.workspace(), n.path) {
		return n, parent, Invalidf("%s is the workspace or a folder around it: name what is in it", s.Mask(n.path))
	}
	return n, parent, nil
}

// findToChange is lookToChange for a name that must exist, and that the policy lets commands write.
func (s *Sandbox) findToChange(name string) (node, error) {
	n, parent, err := s.lookToChange(name)
	if err == nil {
		err = s.judgeChange(n.path, n.is(unix.S_IFDIR))
	}
	if err == nil && !n.exists() {
		err = s.notFound(parent.with(path.Base(n.path)))
	}
	if err == nil {
		err = s.checkSlash(name, n)
	}
	return n, err
}

// checkSlash refuses a name with a slash at its end for a node that is no folder, as the kernel
// does. Otherwise two files that were moved to "out/" would replace each other.
func (s *Sandbox) checkSlash(name string, n node) error {
	if strings.HasSuffix(name, "/") && !n.is(unix.S_IFDIR) {
		return Invalidf("%q ends in a slash, and %s is no folder: give the whole path, with the file's name", s.Mask(name), s.Mask(n.path))
	}
	return nil
}

// Changed is the result of a request that changes files.
type Changed struct {
	// Path has no symlinks but for its last name.
	Path string `json:"path"`
	// Violations are what the checks that follow each command have found.
	Violations []report.Violation `json:"violations"`
}

// change calls work, which returns the path that it changed, and then has the workspace checked.
func (s *Sandbox) change(work func() (string, error)) (c Changed, err error) {
	c.Violations, err = s.Launcher.ChangeFiles(func() (err error) {
		c.Path, err = work()
		return err
	})
	c.Path = s.Mask(c.Path)
	return c, err
}

// MakeDir makes a folder and those on the way, as `mkdir -p` would in the sandbox.
func (s *Sandbox) MakeDir(name string) (Changed, error) {
	if name == "" {
		return Changed{}, Invalid("the path of a folder is needed")
	}
	return s.change(func() (string, error) { return s.ensureDir(name, 0o777) })
}

// ensureDir returns the folder's path without symlinks. A new one gets perm, less the umask.
func (s *Sandbox) ensureDir(name string, perm fs.FileMode) (string, error) {
	at, err := s.locate(policy.FileWrite, name, true)
	if err != nil || len(at.missing) == 0 {
		return at.path(), err
	}
	if err := s.judgeChange(at.path(), true); err != nil {
		return "", err
	}
	if err = s.makeParents(at); err == nil {
		err = s.mkdir(at.path(), perm)
	}
	if errors.Is(err, fs.ErrExist) {
		// Another request has made it meanwhile, or it is a symlink that leads to nothing.
		if now, lookErr := s.resolve(at.path(), true); lookErr == nil && len(now.missing) == 0 {
			err = nil
		}
	}
	return at.path(), s.explain(policy.FileWrite, at.path(), err)
}

// Remove removes a file, a symlink or an empty folder, as `rm` would in the sandbox. With
// recursive it removes all that it may of a folder, and returns the first refusal.
func (s *Sandbox) Remove(name string, recursive bool) (Changed, error) {
	return s.change(func() (string, error) {
		n, err := s.findToChange(name)
		if err != nil {
			return "", err
		}
		if recursive {
			return n.path, s.explain(policy.FileWrite, n.path, s.removeTree(n))
		}
		return n.path, s.explain(policy.FileWrite, n.path, s.Launcher.Remove(n.path))
	})
}

// removeTree logs no denial, so that a folder of read-only files does not flood the log.
// [Sandbox.explain] does that for the error that it returns.
func (s *Sandbox) removeTree(n node) error {
	if refusal := s.refusalOfChange(n.path, n.is(unix.S_IFDIR)); refusal != nil {
		return refusal
	}
	var first error
	if n.is(unix.S_IFDIR) {
		err := s.eachChild(n, func(child node) error {
			err := s.removeTree(child)
			if errors.Is(err, launcher.ErrClosed) {
				return err
			}
			first = cmp.Or(first, err)
			return nil
		})
		first = cmp.Or(first, err)
	}
	// A folder that cannot be listed may be empty.
	if err := s.Launcher.Remove(n.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(first, failedAt(n.path, err))
	}
	return nil
}

// Rename gives a file, a symlink or a folder another path, as `mv -T` would in the sandbox,
// and makes the folders on the way. Where the kernel cannot rename, it copies and then removes.
func (s *Sandbox) Rename(from, to string) (Changed, error) {
	return s.change(func() (string, error) {
		old, err := s.findToChange(from)
		if err != nil {
			return "", err
		}
		replaced, parent, err := s.lookToChange(to)
		if err != nil {
			return "", err
		}
		if err := s.judgeChange(replaced.path, old.is(unix.S_IFDIR)); err != nil {
			return "", err
		}
		if err := s.checkSlash(to, old); err != nil {
			return "", err
		}
		if replaced.path != old.path && hostpath.Within(replaced.path, old.path) {
			return "", Invalidf("%s cannot be moved into itself", s.Mask(old.path))
		}
		if err = s.makeParents(parent.with(path.Base(replaced.path))); err == nil {
			err = s.Launcher.Rename(old.path, replaced.path)
		}
		if errors.Is(err, unix.EXDEV) {
			err = s.moveByCopying(old, replaced)
		} else if errors.Is(err, unix.EBUSY) && !replaced.exists() {
			err = failedAt(old.path, err)
		}
		return replaced.path, s.explain(policy.FileWrite, replaced.path, err)
	})
}

// moveByCopying removes nothing of old until all of it has been copied.
func (s *Sandbox) moveByCopying(old, replaced node) (err error) {
	switch isDir := old.is(unix.S_IFDIR); {
	case !replaced.exists():
	case old.stat.Dev == replaced.stat.Dev && old.stat.Ino == replaced.stat.Ino:
		// A folder can be mounted twice. To remove the old name would then remove the copy.
		return Invalidf("it is the same file as %s", s.Mask(old.path))
	case isDir && !replaced.is(unix.S_IFDIR):
		return unix.ENOTDIR
	case !isDir && replaced.is(unix.S_IFDIR):
		return unix.EISDIR
	case isDir:
		err = s.Launcher.Remove(replaced.path) // which fails unless it is empty
	}
	if err != nil {
		return err
	}
	if err := s.copyTree(old, replaced.path); err != nil {
		if old.is(unix.S_IFDIR) {
			_ = s.removeTree(node{path: replaced.path, stat: old.stat}) // the first failure is the one to report
		}
		return err
	}
	return s.removeTree(old)
}

func (s *Sandbox) copyTree(n node, to string) error {
	// A masked file would be copied as an empty one.
	if refusal := s.refusalOfChange(n.path, n.is(unix.S_IFDIR)); refusal != nil {
		return refusal
	}
	item := item{kind: n.stat.Mode & unix.S_IFMT, perm: fs.FileMode(n.stat.Mode).Perm(), modified: n.stat.Mtim, target: n.target}
	switch item.kind {
	case unix.S_IFLNK:
		return s.put(to, item)
	case unix.S_IFDIR:
		if err := s.put(to, item); err != nil {
			return err
		}
		return failedAt(n.path, s.eachChild(n, func(child node) error { return s.copyTree(child, to+"/"+path.Base(child.path)) }))
	case unix.S_IFREG:
		f, err := s.open(n.path, os.O_RDONLY, false)
		if err != nil {
			return failedAt(n.path, err)
		}
		defer f.Close()
		item.content, item.size = f, n.stat.Size
		return s.put(to, item)
	}
	return failedAt(n.path, errSpecial)
}
