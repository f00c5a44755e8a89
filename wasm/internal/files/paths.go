package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// Open opens a path beneath the folder f, with the flags of open(2).
func (f *File) Open(path string, flags int) (*File, error) {
	if len(f.session.open) >= MaxOpen {
		return nil, unix.EMFILE
	}
	n, err := f.name(path, accessFor(flags))
	if err != nil {
		return nil, f.report(err)
	}
	if n.meansFolder() && flags&unix.O_CREAT != 0 {
		return nil, unix.EISDIR
	} else if n.meansFolder() {
		flags = flags&^unix.O_NOFOLLOW | unix.O_DIRECTORY
	}
	opened, err := f.session.openPath(n.path, flags)
	if err != nil {
		return nil, f.report(err)
	}
	opened.Preopen = f.Preopen
	return opened, nil
}

func accessFor(flags int) access {
	a := access{level: policy.LevelRead, onLink: flags&unix.O_NOFOLLOW != 0 || flags&unix.O_CREAT != 0 && flags&unix.O_EXCL != 0}
	if flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0 {
		a.level = policy.LevelWrite
	}
	return a
}

func (s *Session) openPath(path string, flags int) (*File, error) {
	a := accessFor(flags)
	reads := a.level == policy.LevelRead
	p, err := s.find(path, a)
	isWay := false
	if err != nil && reads {
		// A folder on the way to a grant can be opened, and lists only that way.
		if way, wayErr := s.find(path, access{level: policy.LevelView, onLink: a.onLink}); wayErr == nil && way.is(unix.S_IFDIR) {
			p, err, isWay = way, nil, true
		}
	}
	if err != nil {
		return nil, err
	}
	if p.is(unix.S_IFDIR) && flags&unix.O_CREAT != 0 {
		if flags&unix.O_EXCL != 0 {
			return nil, unix.EEXIST
		}
		return nil, unix.EISDIR
	} else if p.is(unix.S_IFDIR) {
		flags |= unix.O_DIRECTORY // it was judged as one, and must still be
	}
	fd, err := p.open(flags)
	// Landlock lets no such folder be listed.
	unlisted := isWay && errors.Is(err, unix.EACCES)
	if unlisted {
		fd, err = p.open(unix.O_PATH | unix.O_DIRECTORY)
	}
	if err != nil {
		return nil, s.reportLocked(p, err)
	}
	// Runtimes ask for both rights when they mean to write, so a guest that may only
	// write gets the file, and fails if it reads.
	return s.add(&File{
		fd: fd, path: p.path, isDir: p.is(unix.S_IFDIR), unlisted: unlisted,
		readable: reads || s.guard.Granted(policy.FileRead, p.path), writable: flags&unix.O_ACCMODE != unix.O_RDONLY,
	}), nil
}

// StatAt describes a path beneath the folder f. Programs probe with it, so a denial is not reported.
func (f *File) StatAt(path string, follow bool) (unix.Stat_t, error) {
	p, err := f.lookUp(path, access{level: policy.LevelView, onLink: !follow})
	return p.stat, errnoOf(err)
}

// Readlink copies the content of a symlink beneath the folder f, or as much as fits.
func (f *File) Readlink(path string, buffer []byte) (int, error) {
	p, err := f.lookUp(path, access{level: policy.LevelRead, onLink: true})
	if err != nil {
		return 0, errnoOf(err)
	}
	return unix.Readlinkat(p.folder, p.name, buffer)
}

// SetTimesAt sets the times of a path beneath the folder f, as utimensat(2) does.
func (f *File) SetTimesAt(path string, follow bool, times [2]unix.Timespec) error {
	p, err := f.lookUp(path, access{level: policy.LevelWrite, onLink: !follow})
	if err != nil {
		return f.report(err)
	}
	return f.session.reportLocked(p, unix.UtimesNanoAt(p.folder, p.name, times[:], unix.AT_SYMLINK_NOFOLLOW))
}

// findEntry finds an entry of a folder that is to be made, removed or renamed. A path that ends
// in "." names no entry, and gives ifDot. A final slash is left on the entry's name for the
// kernel to judge, which follows no symlink for it in these calls.
func (s *Session) findEntry(n name, a access, ifDot error) (place, error) {
	if n.dot {
		if _, err := s.findExisting(n, look); err != nil {
			return place{}, err
		}
		return place{}, ifDot
	}
	p, err := s.find(n.path, a)
	if err == nil && p.folder < 0 {
		err = p.missing
	}
	if n.slash {
		p.name += "/"
	}
	return p, err
}

// entry is findEntry for a guest's path beneath f.
func (f *File) entry(path string, a access, ifDot error) (place, error) {
	n, err := f.name(path, a)
	if err != nil {
		return place{}, err
	}
	return f.session.findEntry(n, a, ifDot)
}

// Mkdir makes a folder beneath the folder f.
func (f *File) Mkdir(path string) error {
	p, err := f.entry(path, access{level: policy.LevelWrite, onLink: true, asFolder: true}, unix.EEXIST)
	if err == nil {
		return f.session.reportLocked(p, unix.Mkdirat(p.folder, p.name, 0o777))
	}
	// Making each folder of a path in turn must get past those that lead to the grant.
	if _, missing := f.StatAt(path, false); missing == nil {
		return unix.EEXIST
	}
	return f.report(err)
}

// Rmdir removes an empty folder beneath the folder f.
func (f *File) Rmdir(path string) error {
	p, err := f.entry(path, changeName, unix.EINVAL)
	if err != nil {
		return f.report(err)
	}
	if err := unix.Unlinkat(p.folder, p.name, unix.AT_REMOVEDIR); err != nil {
		return f.session.reportLocked(p, err)
	}
	f.session.moved("", p.path)
	return nil
}

// Unlink removes a file or a symlink beneath the folder f.
func (f *File) Unlink(path string) error {
	p, err := f.entry(path, changeName, unix.EISDIR)
	if err != nil {
		return f.report(err)
	}
	return f.session.reportLocked(p, unix.Unlinkat(p.folder, p.name, 0))
}

// Rename moves a path beneath the folder f to one beneath the folder to.
func (f *File) Rename(path string, to *File, toPath string) error {
	source, target, err := f.findMove(path, to, toPath, unix.EBUSY, func(n name) (place, error) {
		return f.session.findEntry(n, changeName, unix.EBUSY)
	})
	if err != nil {
		return err
	}
	if err := unix.Renameat(source.folder, source.name, target.folder, target.name); err != nil {
		return f.session.reportLocked(source, err)
	}
	if source.path != target.path {
		f.session.moved(source.path, target.path)
	}
	if source.is(unix.S_IFDIR) {
		f.session.folders.close()
	}
	return nil
}

// Link gives a file beneath the folder f a second name beneath the folder to. The guest must
// be allowed to write the file, since it could then do so under the new name.
func (f *File) Link(path string, follow bool, to *File, toPath string) error {
	source, target, err := f.findMove(path, to, toPath, unix.EEXIST, func(n name) (place, error) {
		return f.session.findExisting(n, access{level: policy.LevelWrite, onLink: !follow})
	})
	if err != nil {
		return err
	}
	return f.session.reportLocked(target, unix.Linkat(source.folder, source.name, target.folder, target.name, 0))
}

// findMove finds both ends of a rename or a link, and reports a denial. The new name must not
// give the guest more of the content. ifDot is as in findEntry, for the new name.
func (f *File) findMove(path string, to *File, toPath string, ifDot error, findSource func(name) (place, error)) (source, target place, err error) {
	s, g := f.session, f.session.guard
	from, err := f.name(path, changeName)
	if err != nil {
		return source, target, f.report(err)
	}
	dest, err := to.name(toPath, changeName)
	if err != nil {
		return source, target, to.report(err)
	}
	if source, err = findSource(from); err == nil {
		err = source.missing
	}
	if err != nil {
		return source, target, f.report(err)
	}
	isDir := source.is(unix.S_IFDIR)
	if target, err = s.findEntry(dest, access{level: policy.LevelWrite, onLink: true, asFolder: isDir}, ifDot); err != nil {
		return source, target, to.report(err)
	}
	if isDir && (!g.GrantsTree(policy.FileRead, source.path) || !g.freeTree(source.path) || !g.freeTree(target.path)) {
		return source, target, f.report(changeName.deny(Unmovable, source.path))
	}
	if g.Granted(policy.FileRead, target.path) && !g.Granted(policy.FileRead, source.path) {
		return source, target, f.report(changeName.deny(OffLimits, source.path))
	}
	if s.hasNamedFolders() && !source.is(unix.S_IFREG) && g.movesLinkOut(source.path, target.path) {
		return source, target, to.report(changeName.deny(Escape, target.path))
	}
	return source, target, nil
}

// freeTree reports whether the guest may write everything beneath a folder.
func (g *Guard) freeTree(folder string) bool {
	return g.GrantsTree(policy.FileWrite, folder) && g.Least(folder) == policy.LevelWrite
}

// moved has the open files follow a rename, since they are judged by their paths. What was at
// to is gone. from is empty if nothing took its place.
func (s *Session) moved(from, to string) {
	for f := range s.open {
		if hostpath.Within(f.path, from) {
			f.path = to + f.path[len(from):]
		} else if f.path == to {
			f.removed = true
		}
	}
}
