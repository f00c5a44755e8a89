package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// MaxOpen is how many files a guest may have open.
const MaxOpen = 512

// Tree is a folder that is opened for a WASI guest before it starts.
type Tree struct {
	Path string
	*shared
}

type shared struct {
	guard  *Guard
	denied func(*Denial)
	open   int
}

// Trees returns the working folder, if the guest can see it, and then the root.
// Without a file grant there are none. denied is told of each open or change that
// is refused.
func (g *Guard) Trees(denied func(*Denial)) (trees []Tree) {
	if len(g.bases) == 0 {
		return nil
	}
	s := &shared{guard: g, denied: denied}
	if st, errno := (Tree{g.Workdir, s}).Stat("."); errno == 0 && st.Mode.IsDir() && g.Workdir != "/" {
		trees = append(trees, Tree{g.Workdir, s})
	}
	return append(trees, Tree{"/", s})
}

func (t Tree) locate(path string, a access) (string, error) {
	return t.guard.locate(t.Path+"/"+path, a)
}

// errno also reports a denial.
func (t Tree) errno(err error) wasi.Errno {
	if denial := (*Denial)(nil); errors.As(err, &denial) {
		denial.Request.Value = filepath.Clean(denial.Request.Value)
		t.denied(denial)
	}
	return errnoOf(err)
}

func errnoOf(err error) wasi.Errno {
	var denial *Denial
	switch {
	case !errors.As(err, &denial):
		return wasi.UnwrapOSError(bare(err))
	case denial.Hidden:
		return wasi.ENOENT
	}
	return wasi.EACCES
}

var openFlags = [...]struct {
	wasi wasi.Oflag
	unix int
}{
	{wasi.O_RDWR, unix.O_RDWR}, {wasi.O_WRONLY, unix.O_WRONLY}, {wasi.O_APPEND, unix.O_APPEND}, {wasi.O_CREAT, unix.O_CREAT},
	{wasi.O_DIRECTORY, unix.O_DIRECTORY}, {wasi.O_DSYNC, unix.O_DSYNC}, {wasi.O_EXCL, unix.O_EXCL}, {wasi.O_SYNC, unix.O_SYNC},
	{wasi.O_TRUNC, unix.O_TRUNC},
}

// OpenFile implements [wasi.FS].
func (t Tree) OpenFile(path string, flag wasi.Oflag, _ fs.FileMode) (wasi.File, wasi.Errno) {
	if t.open >= MaxOpen {
		return nil, wasi.EIO // wazero has no EMFILE
	}
	flags := 0
	for _, row := range openFlags {
		if flag&row.wasi != 0 {
			flags |= row.unix
		}
	}
	if strings.HasSuffix(path, "/") {
		flags |= unix.O_DIRECTORY
	}
	a := access{level: policy.LevelRead, onLink: flag&(wasi.O_NOFOLLOW|wasi.O_EXCL) != 0}
	writes := flags&(unix.O_RDWR|unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC) != 0
	if writes {
		a.level = policy.LevelWrite
	}
	target, err := t.locate(path, a)
	isWay := false
	if err != nil && !writes {
		// A folder on the way to a grant can be opened, and lists only that way.
		way, wayErr := t.locate(path, access{level: policy.LevelView, onLink: a.onLink})
		if info, statErr := os.Lstat(way); wayErr == nil && statErr == nil && info.IsDir() {
			target, flags, err, isWay = way, flags|unix.O_DIRECTORY, nil, true
		}
	}
	if err != nil {
		return nil, t.errno(err)
	}
	if t.guard.Level(target, false) < a.level {
		flags |= unix.O_DIRECTORY // it was judged as one, and must still be
	}
	// Runtimes ask for both rights when they mean to write, so a guest that may only
	// write gets the file, and fails if it reads.
	readable := !writes || t.guard.Granted(policy.FileRead, target)
	f, info, err := openResolved(target, flags)
	// Landlock lets no such folder be listed.
	unlisted := isWay && errors.Is(err, unix.EACCES)
	if unlisted {
		f, info, err = openAny(target, unix.O_PATH|unix.O_DIRECTORY)
	}
	if err != nil {
		return nil, errnoOf(err)
	}
	t.open++
	return &file{shared: t.shared, unlisted: unlisted, os: f, stat: sys.NewStat_t(info), readable: readable, writable: writes, appends: flag&wasi.O_APPEND != 0}, 0
}

// Stat implements [wasi.FS]. Programs probe with it, so a denial is not reported.
func (t Tree) Stat(path string) (sys.Stat_t, wasi.Errno) { return t.stat(path, false) }

// Lstat implements [wasi.FS].
func (t Tree) Lstat(path string) (sys.Stat_t, wasi.Errno) { return t.stat(path, true) }

func (t Tree) stat(path string, onLink bool) (sys.Stat_t, wasi.Errno) {
	target, err := t.locate(path, access{level: policy.LevelView, onLink: onLink})
	if err != nil {
		return sys.Stat_t{}, errnoOf(err)
	}
	f, info, err := openAny(target, unix.O_PATH)
	if err != nil {
		return sys.Stat_t{}, errnoOf(err)
	}
	defer f.Close()
	return sys.NewStat_t(info), 0
}

// at is inFolder for a path that has yet to be judged.
func (t Tree) at(path string, a access, do func(folder int, name string) error) error {
	target, err := t.locate(path, a)
	if err != nil {
		return err
	}
	return inFolder(target, do)
}

var changeName = access{level: policy.LevelWrite, onLink: true}

// Mkdir implements [wasi.FS].
func (t Tree) Mkdir(path string, _ fs.FileMode) wasi.Errno {
	// Making each folder of a path in turn must get past those that lead to the grant.
	if _, errno := t.Lstat(path); errno == 0 {
		return wasi.EEXIST
	}
	return t.errno(t.at(path, access{level: policy.LevelWrite, onLink: true, asFolder: true}, func(folder int, name string) error {
		return unix.Mkdirat(folder, name, 0o777)
	}))
}

// Rmdir implements [wasi.FS].
func (t Tree) Rmdir(path string) wasi.Errno {
	return t.errno(t.at(path, changeName, func(folder int, name string) error { return unix.Unlinkat(folder, name, unix.AT_REMOVEDIR) }))
}

// Unlink implements [wasi.FS].
func (t Tree) Unlink(path string) wasi.Errno {
	return t.errno(t.at(path, changeName, func(folder int, name string) error { return unix.Unlinkat(folder, name, 0) }))
}

// Rename implements [wasi.FS].
func (t Tree) Rename(from, to string) wasi.Errno { return t.move(from, to, unix.Renameat) }

// Link implements [wasi.FS].
func (t Tree) Link(from, to string) wasi.Errno {
	return t.move(from, to, func(fromFolder int, from string, toFolder int, to string) error {
		return unix.Linkat(fromFolder, from, toFolder, to, 0)
	})
}

// move gives content a new name, which must not give the guest more of it.
func (t Tree) move(from, to string, do func(int, string, int, string) error) wasi.Errno {
	g := t.guard
	source, err := t.locate(from, changeName)
	if err != nil {
		return t.errno(err)
	}
	info, err := os.Lstat(source)
	if err != nil {
		return errnoOf(err)
	}
	arrival := access{level: policy.LevelWrite, onLink: true, asFolder: info.IsDir()}
	target, err := t.locate(to, arrival)
	if err != nil {
		return t.errno(err)
	}
	uncovers := g.Granted(policy.FileRead, target) && !g.Granted(policy.FileRead, source)
	if info.IsDir() {
		uncovers = !g.GrantsTree(policy.FileRead, source) || !g.freeTree(source) || !g.freeTree(target)
	}
	if uncovers {
		return t.errno(&Denial{Request: policy.Capability{Kind: policy.FileWrite, Value: source}, Reason: OffLimits})
	}
	return t.errno(t.at(from, changeName, func(fromFolder int, from string) error {
		return t.at(to, arrival, func(toFolder int, to string) error { return do(fromFolder, from, toFolder, to) })
	}))
}

// freeTree reports whether the guest may write everything beneath a folder.
func (g *Guard) freeTree(folder string) bool {
	return g.GrantsTree(policy.FileWrite, folder) && g.Least(folder) == policy.LevelWrite
}

// Symlink implements [wasi.FS]. A link can only lead downwards, so that it is no
// trap for the host's programs.
func (t Tree) Symlink(content, path string) wasi.Errno {
	if filepath.IsAbs(content) || slices.Contains(strings.Split(content, "/"), "..") {
		return wasi.EPERM
	}
	return t.errno(t.at(path, changeName, func(folder int, name string) error { return unix.Symlinkat(content, folder, name) }))
}

// Readlink implements [wasi.FS].
func (t Tree) Readlink(path string) (content string, errno wasi.Errno) {
	errno = errnoOf(t.at(path, access{level: policy.LevelRead, onLink: true}, func(folder int, name string) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(folder, name, buffer[:])
		content = string(buffer[:max(n, 0)])
		return err
	}))
	return content, errno
}

// Utimens implements [wasi.FS].
func (t Tree) Utimens(path string, accessed, modified int64) wasi.Errno {
	return t.errno(t.at(path, access{level: policy.LevelWrite}, func(folder int, name string) error {
		return unix.UtimesNanoAt(folder, name, timespecs(accessed, modified)[:], unix.AT_SYMLINK_NOFOLLOW)
	}))
}

// Chmod implements [wasi.FS]. WASI has no such call.
func (Tree) Chmod(string, fs.FileMode) wasi.Errno { return wasi.ENOSYS }
