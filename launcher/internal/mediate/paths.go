package mediate

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/intercept"
)

// A file is a descriptor, opened with O_PATH, of what a call names. The check and the
// change both go through it, so nothing can be swapped between them.
type file int

// path returns a name that leads to f itself, even if f is a symlink.
func (f file) path() string { return "/proc/self/fd/" + strconv.Itoa(int(f)) }

func (f file) close() { unix.Close(int(f)) }

// kind returns the S_IFMT bits of f's mode, or 0.
func (f file) kind() uint32 {
	var st unix.Stat_t
	_ = unix.Fstat(int(f), &st) // 0 is no kind that anything is allowed for
	return st.Mode & unix.S_IFMT
}

// location returns where f is now, or "".
func (f file) location() string {
	location, _ := os.Readlink(f.path()) // "" is in no tree
	return location
}

// in reports whether f is in one of trees, or has no name at all, as a pipe or a memfd.
func (f file) in(trees []string) bool {
	location := f.location()
	if strings.HasPrefix(location, "/") && hostpath.WithinAny(location, trees) {
		return true
	}
	var st unix.Stat_t
	return strings.HasPrefix(location, "pipe:") || strings.HasPrefix(location, "socket:") ||
		strings.HasPrefix(location, "/memfd:") && unix.Fstat(int(f), &st) == nil && st.Nlink == 0
}

// A target opens the file that a call's arguments name.
type target func(request) (file, error)

// noArg stands for an argument that a call does not have.
const noArg = -1

func byPath(r request) (file, error)       { return r.openArg(unix.AT_FDCWD, 0, 0) }
func byLink(r request) (file, error)       { return r.openArg(unix.AT_FDCWD, 0, unix.AT_SYMLINK_NOFOLLOW) }
func byDescriptor(r request) (file, error) { return r.openDescriptor(r.int(0)) }

// at is the target of a call that starts with a folder's descriptor and a path.
func at(flagsArg int) target {
	return func(r request) (file, error) {
		if flagsArg == noArg {
			return r.openArg(r.int(0), 1, 0)
		}
		return r.openArg(r.int(0), 1, r.int(flagsArg))
	}
}

// atOrDescriptor is [at] for a call in which a null path means the descriptor itself.
func atOrDescriptor(flagsArg int) target {
	return func(r request) (file, error) {
		if r.Args[1] == 0 {
			return byDescriptor(r)
		}
		return at(flagsArg)(r)
	}
}

// openArg opens the path in an argument. flags are those of fchownat.
func (r request) openArg(dir, pathArg, flags int) (file, error) {
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return -1, unix.EINVAL
	}
	mayBeEmpty := flags&unix.AT_EMPTY_PATH != 0
	path, errno := r.Path(r.Args[pathArg])
	switch {
	case mayBeEmpty && (r.Args[pathArg] == 0 || errno == 0 && path == ""):
		return r.openFolder(dir)
	case errno != 0:
		return -1, errno
	}
	return r.openPath(dir, path, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
}

// openPath resolves a path as the calling thread would, from its descriptor dir.
func (r request) openPath(dir int, path string, follow bool) (file, error) {
	if own, rest, ok := intercept.CutDescriptor(path); ok && rest != "" {
		dir, path = own, rest
	} else if ok && follow {
		return r.openDescriptor(own)
	} else if ok {
		path = r.Proc("fd/" + strconv.Itoa(own))
	}
	// A link in /proc would lead to this process's files, or into another mount namespace.
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	start := file(unix.AT_FDCWD)
	if !strings.HasPrefix(path, "/") {
		var err error
		if start, err = r.openFolder(dir); err != nil {
			return -1, err
		}
		defer start.close()
	}
	fd, err := unix.Openat2(int(start), path, how)
	if errors.Is(err, unix.ENOSYS) { // inside another sandbox, whose filter hides that call
		return openByLocation(start, path, int(how.Flags))
	}
	return file(fd), err
}

// openByLocation finds where a path leads, and opens that place again without following any
// link. So a link in /proc gives nothing that the caller could not have named directly.
func openByLocation(start file, path string, flags int) (file, error) {
	fd, err := unix.Openat(int(start), path, flags, 0)
	if err != nil {
		return -1, err
	}
	location := file(fd).location()
	unix.Close(fd)
	if !strings.HasPrefix(location, "/") {
		return -1, unix.ELOOP
	}
	fd, err = hostpath.OpenAt(unix.AT_FDCWD, location, unix.O_PATH|unix.O_NOFOLLOW)
	return file(fd), err
}

// openFolder is [request.openDescriptor] where AT_FDCWD stands for the current folder.
func (r request) openFolder(dir int) (file, error) {
	if dir == unix.AT_FDCWD {
		return r.openInProc("cwd")
	}
	return r.openDescriptor(dir)
}

// openDescriptor opens what one of the calling thread's descriptors refers to.
func (r request) openDescriptor(fd int) (file, error) {
	f, err := r.openInProc("fd/" + strconv.Itoa(fd))
	if errors.Is(err, unix.ENOENT) {
		err = unix.EBADF
	}
	return f, err
}

func (r request) openInProc(name string) (file, error) {
	fd, err := unix.Open(r.Proc(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil && !r.Waiting() {
		unix.Close(fd)
		return -1, unix.ESRCH
	}
	return file(fd), err
}

// describe returns what /proc says that one of the calling thread's descriptors is.
func (r request) describe(fd int) string { return describe(r.PID, fd) }

// describe returns the link for a process's descriptor, such as "socket:[12]", or "".
func describe(pid, fd int) string {
	link, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(fd)) // it may be closed
	return link
}

// descriptors returns the numbers of a process's descriptors.
func descriptors(pid int) []int { return numbersIn("/proc/" + strconv.Itoa(pid) + "/fd") }

// numbersIn returns the names in a folder of /proc that are numbers.
func numbersIn(folder string) (numbers []int) {
	f, err := os.Open(folder)
	if err != nil {
		return nil // the process has ended
	}
	defer f.Close()
	names, _ := f.Readdirnames(0) // likewise
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// fields reads a file in /proc whose lines are such as "Tgid:	12".
func fields(path string) map[string]string {
	all := map[string]string{}
	text, _ := os.ReadFile(path) // without it, there is no field
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		all[key] = strings.TrimSpace(value)
	}
	return all
}

// field returns a number from one of the calling thread's files in /proc. One that starts
// with 0 is octal.
func (r request) field(name, key string) (n int, ok bool) {
	number, err := strconv.ParseInt(fields(r.Proc(name))[key], 0, 0)
	return int(number), err == nil
}

// descriptorField is [request.field] for the facts about a descriptor.
func (r request) descriptorField(fd int, key string) (n int, ok bool) {
	return r.field("fdinfo/"+strconv.Itoa(fd), key)
}
