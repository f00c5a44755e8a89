package files

import (
	"errors"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// MaxOpen is how many files a guest may have open.
const MaxOpen = 512

// Session is the files that one WASI guest has open. Its errors, and those of a [File], are
// errnos. It is not safe for concurrent use.
type Session struct {
	guard   *Guard
	denied  func(*Denial)
	folders folders
	open    map[*File]bool
	// listed counts the bytes that the listings of the open folders take.
	listed int
}

// NewSession returns a session with nothing open. denied is told of each open or change that
// is refused.
func (g *Guard) NewSession(denied func(*Denial)) *Session {
	return &Session{guard: g, denied: denied, open: map[*File]bool{}}
}

// Close closes every file of the session.
func (s *Session) Close() {
	for f := range s.open {
		_ = f.Close() // nobody is left to tell
	}
	s.folders.close()
}

// Preopen opens the folders that the guest starts with: those of [View.Preopens] that it has
// a grant in or around. Without that list they are the working folder, if the guest can see it,
// and then the root. Without a file grant there are none.
func (s *Session) Preopen() (opened []*File) {
	g := s.guard
	if len(g.bases) == 0 {
		return nil
	}
	preopens := g.Preopens
	if len(preopens) == 0 {
		preopens = []Preopen{{Path: "/", Name: "/"}}
		if p, err := s.find(g.Workdir, look); err == nil && p.is(unix.S_IFDIR) && g.Workdir != "/" {
			preopens = []Preopen{{Path: g.Workdir, Name: g.Workdir}, preopens[0]}
		}
	}
	for _, preopen := range preopens {
		if !g.grants(look, g.Real(preopen.Path)) {
			continue
		}
		f, err := s.openPath(preopen.Path, unix.O_DIRECTORY)
		if err != nil {
			// It keeps its number, and each path in it is judged as any other.
			f = s.add(&File{fd: -1, path: preopen.Path, isDir: true})
		}
		f.Preopen = preopen
		opened = append(opened, f)
	}
	return opened
}

func (s *Session) add(f *File) *File {
	f.session, s.open[f] = s, true
	return f
}

// hasNamedFolders reports whether the caller chose the preopened folders.
func (s *Session) hasNamedFolders() bool { return len(s.guard.Preopens) > 0 }

var (
	look       = access{level: policy.LevelView}
	changeName = access{level: policy.LevelWrite, onLink: true}
)

// find is [Guard.locate] that also opens the folder around the path. The path need not exist.
func (s *Session) find(given string, a access) (place, error) {
	g := s.guard
	path, err := g.admit(given, a)
	if err != nil {
		return place{}, err
	}
	p := s.folders.look(path)
	// A symlink on the way stops the walk with ENOTDIR.
	if p.folder < 0 && !errors.Is(p.missing, unix.ENOENT) || p.is(unix.S_IFLNK) && !a.onLink {
		var target string
		if target, err = resolve(path, a); !g.reaches(a, target) {
			return place{}, a.deny(Escape, given)
		}
		p = s.folders.look(target)
	}
	if err := g.checkLevels(a, path, p.path, p.missing == nil, p.is(unix.S_IFDIR)); err != nil {
		return place{}, err
	}
	return p, err
}

// name is a path that a guest gave, made absolute.
type name struct {
	path string
	// slash is set if the path ended in a slash, and dot if its last part was "." or "..".
	// Either way it can only mean a folder.
	slash, dot bool
}

func (n name) meansFolder() bool { return n.slash || n.dot }

// name places a guest's path beneath the folder f, for a use that a describes. It may close the
// session's kept folders, so a call must name all its paths before it finds any.
func (f *File) name(path string, a access) (n name, err error) {
	f.session.folders.trim()
	switch {
	case !f.isDir:
		return n, unix.ENOTDIR
	case path == "" || f.removed:
		return n, unix.ENOENT
	case path[0] == '/':
		return n, unix.EPERM
	}
	trimmed := strings.TrimRight(path, "/")
	last := trimmed[strings.LastIndexByte(trimmed, '/')+1:]
	n = name{path: join(f.path, trimmed), slash: trimmed != path, dot: last == "." || last == ".."}
	if hasDotDot(path) {
		if n.path, err = f.climb(trimmed, a); err != nil {
			return n, err
		}
	}
	if f.Preopen.ReadOnly && a.level == policy.LevelWrite {
		return n, a.deny(ReadOnly, n.path)
	}
	return n, nil
}

// climb returns a relative path as an absolute one without "..". No step may lead above f.
func (f *File) climb(path string, a access) (string, error) {
	s, at := f.session, f.path
	for part := range strings.SplitSeq(path, "/") {
		if part != ".." {
			at = filepath.Join(at, part)
			continue
		}
		// After a symlink, ".." is the parent of where that leads. From the root, a guest may
		// name a path through folders that it cannot look at, so there the text alone counts.
		if s.hasNamedFolders() {
			s.folders.trim()
			p, err := s.findExisting(name{path: at, slash: true}, look)
			if err != nil {
				return "", err
			}
			at = p.path
		}
		if at == f.path || !hostpath.Within(at, f.path) {
			return "", a.deny(Traversal, join(f.path, path))
		}
		at = filepath.Dir(at)
	}
	return at, nil
}

// findExisting is find for a path that must exist.
func (s *Session) findExisting(n name, a access) (place, error) {
	a.onLink = a.onLink && !n.meansFolder()
	p, err := s.find(n.path, a)
	switch {
	case err != nil:
		return p, err
	case p.missing == nil && n.meansFolder() && !p.is(unix.S_IFDIR):
		return p, unix.ENOTDIR
	}
	return p, p.missing
}

// lookUp finds what exists at a guest's path beneath f.
func (f *File) lookUp(path string, a access) (place, error) {
	n, err := f.name(path, a)
	if err != nil {
		return place{}, err
	}
	return f.session.findExisting(n, a)
}

// report tells of a denial, and returns any error as the guest is to see it.
func (f *File) report(err error) error {
	if denial, ok := errors.AsType[*Denial](err); ok {
		denial.Request.Value, denial.Preopen = filepath.Clean(denial.Request.Value), f.Preopen.Name
		f.session.denied(denial)
	}
	return errnoOf(err)
}

// reportLocked tells of a change that the grants allow and a read-only mount has refused, as
// one of git's hooks is. It returns the kernel's error as it is.
func (s *Session) reportLocked(p place, err error) error {
	if errors.Is(err, unix.EROFS) {
		s.denied(changeName.deny(OffLimits, p.path))
	}
	return err
}

func errnoOf(err error) error {
	denial, ok := errors.AsType[*Denial](err)
	switch {
	case !ok:
		return err
	case denial.Hidden:
		return unix.ENOENT
	case denial.Reason == Traversal:
		return unix.EPERM // as in other runtimes
	}
	return unix.EACCES
}
