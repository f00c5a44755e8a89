package access

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// A place is where a path leads.
type place struct {
	// path is clean, and has no symlinks as far as it exists.
	path string
	// kind is one of the S_IF constants, or 0 if nothing is there.
	kind uint32
	// missing is the first name on the way that is not there, if any.
	missing string
}

// canBeCreated reports whether the folder that would hold the place exists.
func (p place) canBeCreated() bool { return p.kind != 0 || p.missing == p.path }

// A lookup returns the kind of the file at a path without symlinks, and the text of a symlink.
type lookup func(path string) (kind uint32, target string, err error)

// errNotLookedUp is a lookup's answer where it could block, or means something else to each process.
var errNotLookedUp = errors.New("not looked up")

// walk follows an absolute path as the kernel would. After an error, the place has the
// path as far as it was followed, with the rest appended.
func walk(r Request, look lookup) (place, error) {
	const maxLinks = 40 // as in the kernel
	at, links := place{path: "/", kind: unix.S_IFDIR}, 0
	for rest := r.Path; rest != ""; {
		var name string
		var hasSlash bool
		name, rest, hasSlash = strings.Cut(rest, "/")
		next := filepath.Join(at.path, name)
		if name == "" || name == "." || name == ".." {
			at.path = next
			continue
		}
		kind, target, err := look(next)
		switch {
		case errors.Is(err, unix.ENOENT):
			// What follows a ".." is out of reach for want of what precedes it.
			rest, _, _ = strings.Cut("/"+rest+"/", "/../")
			return place{path: filepath.Join(next, rest), missing: next}, nil
		case err != nil:
			return place{path: filepath.Join(next, rest)}, err
		case kind != unix.S_IFLNK || r.NoFollow && !hasSlash:
			at = place{path: next, kind: kind}
			continue
		case links == maxLinks:
			return at, unix.ELOOP
		}
		if links++; hasSlash {
			target += "/" + rest
		}
		if rest = target; filepath.IsAbs(target) {
			at.path = "/"
		}
	}
	return at, nil
}

// lookInside is the [lookup] of the sandbox's tree.
func (j *Judge) lookInside(path string) (kind uint32, target string, err error) {
	if hostpath.Within(path, "/proc") {
		return 0, "", errNotLookedUp
	}
	return describe(j.openInside(path, unix.O_PATH|unix.O_NOFOLLOW))
}

// openInside opens a path that has no symlinks, as commands see it. What this process
// serves through FUSE is opened on the host, so that it never waits for itself.
func (j *Judge) openInside(path string, flags uint64) (fd int, err error) {
	if !j.hasOwnTree() || hostpath.Within(path, j.served) {
		return j.host.open(path, flags)
	}
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	j.opening.Do(func() { j.root, _ = j.openRoot() }) // it fails once the sandbox has ended, and SyscallConn then does too
	root, err := j.root.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := root.Control(func(root uintptr) { fd, err = unix.Openat2(int(root), path, &how) }); closed != nil {
		return -1, closed
	}
	return fd, err
}

// describe turns the result of opening a path with O_PATH into that of a [lookup].
func describe(fd int, openErr error) (kind uint32, target string, err error) {
	if openErr != nil {
		return 0, "", openErr
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st); err != nil {
		return 0, "", err
	}
	if kind = uint32(st.Mode) & unix.S_IFMT; kind != unix.S_IFLNK {
		return kind, "", nil
	}
	text := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(fd, "", text)
	return kind, string(text[:max(size, 0)]), err
}

// hostFiles looks at the host's tree. The command chooses the paths, so it keeps out of
// the mounts where a lookup can start a program or wait for one.
type hostFiles struct {
	// avoided says of each mount point whether it is such a mount. It is nil if none is.
	avoided map[string]bool
}

// newHostFiles does not avoid the mounts that hold the paths inUse, which the run depends on anyway.
func newHostFiles(inUse ...string) hostFiles {
	mounts, _ := mountinfo.GetMounts(nil) // a sandbox cannot start without /proc
	h, found := hostFiles{avoided: map[string]bool{}}, false
	for _, m := range mounts {
		isFuse := m.FSType == "fuse" || strings.HasPrefix(m.FSType, "fuse.")
		h.avoided[m.Mountpoint] = isFuse || m.FSType == "autofs"
		for _, path := range inUse {
			if isFuse && hostpath.Within(path, m.Mountpoint) {
				h.avoided[m.Mountpoint] = false
			}
		}
		found = found || h.avoided[m.Mountpoint]
	}
	if !found {
		h.avoided = nil
	}
	return h
}

func (h hostFiles) avoids(path string) bool {
	for ; h.avoided != nil && path != "/"; path = filepath.Dir(path) {
		if avoided, isMount := h.avoided[path]; isMount {
			return avoided
		}
	}
	return false
}

// leadsToMount reports whether a mount that is not avoided lies beneath dir.
func (h hostFiles) leadsToMount(dir string) bool {
	for point, avoided := range h.avoided {
		if !avoided && hostpath.Within(point, dir) {
			return true
		}
	}
	return false
}

// open opens a clean path that has no symlinks.
func (h hostFiles) open(path string, flags uint64) (fd int, err error) {
	if hostpath.Within(path, "/proc") || h.avoids(path) && !h.leadsToMount(path) {
		return -1, errNotLookedUp
	}
	return hostpath.OpenAt(unix.AT_FDCWD, path, int(flags))
}

// look is the [lookup] of the host's tree.
func (h hostFiles) look(path string) (kind uint32, target string, err error) {
	return describe(h.open(path, unix.O_PATH|unix.O_NOFOLLOW))
}

// allows reports whether the caller could use a path that was looked up, with a mode of access(2).
func (hostFiles) allows(path string, mode uint32) bool { return unix.Access(path, mode) == nil }
