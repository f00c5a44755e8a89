package access

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/seccomp"
)

// Op is what a system call does to a path.
type Op uint8

// The operations.
const (
	Look       Op = iota // stat, access, readlink or chdir
	List                 // open as a folder
	Read                 // open for reading
	Execute              // run as a program
	Connect              // connect to a Unix socket
	Write                // change the content or the attributes of what exists
	Create               // write, after creating the file if it is missing
	CreateNew            // create a file, link or socket where nothing is
	MakeFolder           // create a folder where nothing is
	Remove               // unlink or rmdir
	MoveAway             // rename, as the old name
	MoveOnto             // rename, as the new name
)

// String returns the operation's name in messages and in the audit log.
func (o Op) String() string {
	return [...]string{"read", "read", "read", "execute", "connect", "write", "write", "create", "create", "remove", "rename", "replace"}[o]
}

// Writes reports whether the operation changes something.
func (o Op) Writes() bool { return o >= Write }

// Creates reports whether the operation can succeed on a path that is missing.
func (o Op) Creates() bool { return o == Create || o == CreateNew || o == MakeFolder || o == MoveOnto }

// A Request is one path of a system call.
type Request struct {
	Op Op
	// Path is absolute, and otherwise as the command wrote it. The name of an abstract
	// socket starts with "@".
	Path string
	// NoFollow is set if a symlink at the end of Path is itself meant.
	NoFollow bool
}

// A pathArgument describes one path among a call's arguments.
type pathArgument struct {
	number int
	op     Op
	// These are indexes of arguments, or none. dir has the descriptor that a relative path
	// starts at. flags has those of open(2) if op is Read, and else the AT_ flags.
	dir, path, flags int
	noFollow         bool
}

const none = -1

// pathArguments are those of the calls that every architecture has. Commands cannot call openat2.
var pathArguments = [...]pathArgument{
	{unix.SYS_OPENAT, Read, 0, 1, 2, false},
	{unix.SYS_NEWFSTATAT, Look, 0, 1, 3, false},
	{unix.SYS_STATX, Look, 0, 1, 2, false},
	{unix.SYS_FACCESSAT, Look, 0, 1, none, false},
	{unix.SYS_FACCESSAT2, Look, 0, 1, 3, false},
	{unix.SYS_READLINKAT, Look, 0, 1, none, true},
	{unix.SYS_CHDIR, Look, none, 0, none, false},
	{unix.SYS_STATFS, Look, none, 0, none, false},
	{unix.SYS_INOTIFY_ADD_WATCH, Look, none, 1, none, false},
	{unix.SYS_EXECVE, Execute, none, 0, none, false},
	{unix.SYS_EXECVEAT, Execute, 0, 1, 4, false},
	{unix.SYS_CONNECT, Connect, none, 1, none, false},
	{unix.SYS_SENDTO, Connect, none, 4, none, false},
	{unix.SYS_BIND, CreateNew, none, 1, none, true},
	{unix.SYS_TRUNCATE, Write, none, 0, none, false},
	{unix.SYS_FCHMODAT, Write, 0, 1, none, false},
	{unix.SYS_FCHMODAT2, Write, 0, 1, 3, false},
	{unix.SYS_FCHOWNAT, Write, 0, 1, 4, false},
	{unix.SYS_UTIMENSAT, Write, 0, 1, 3, false},
	{unix.SYS_SETXATTR, Write, none, 0, none, false},
	{unix.SYS_LSETXATTR, Write, none, 0, none, true},
	{unix.SYS_REMOVEXATTR, Write, none, 0, none, false},
	{unix.SYS_LREMOVEXATTR, Write, none, 0, none, true},
	{unix.SYS_MKDIRAT, MakeFolder, 0, 1, none, true},
	{unix.SYS_MKNODAT, CreateNew, 0, 1, none, true},
	{unix.SYS_SYMLINKAT, CreateNew, 1, 2, none, true},
	{unix.SYS_LINKAT, Look, 0, 1, none, true},
	{unix.SYS_LINKAT, CreateNew, 2, 3, none, true},
	{unix.SYS_UNLINKAT, Remove, 0, 1, none, true},
	{unix.SYS_RENAMEAT, MoveAway, 0, 1, none, true},
	{unix.SYS_RENAMEAT, MoveOnto, 2, 3, none, true},
	{unix.SYS_RENAMEAT2, MoveAway, 0, 1, none, true},
	{unix.SYS_RENAMEAT2, MoveOnto, 2, 3, none, true},
}

// Calls returns the system calls that [Requests] understands.
func Calls() (calls []seccomp.Notified) {
	for _, a := range append(pathArguments[:], olderPathArguments[:]...) {
		call := seccomp.Notified{Number: a.number}
		switch {
		case a.op == Look && a.flags != none:
			call.Arg, call.Mask = a.flags, unix.AT_EMPTY_PATH // not with that flag, which is how C libraries make fstat
		case a.number == unix.SYS_READLINKAT || a.number == sysReadlink:
			// glibc's realpath calls this for each folder on the way, which makes two in three of a
			// C compiler's calls on paths. It is left out, and is known by its buffer's odd size.
			call.Arg, call.Mask = a.path+2, 1
		case a.number == unix.SYS_SENDTO:
			call.Arg, call.AnyOf = a.path, math.MaxUint64 // only with an address
		}
		calls = append(calls, call)
	}
	return calls
}

// Requests returns the paths of a call that is waiting. It leaves out those that cannot
// be read. It looks at nothing but the calling process, so its duration tells the command
// nothing of the host.
func Requests(c *intercept.Call) (requests []Request) {
	for _, table := range [...][]pathArgument{pathArguments[:], olderPathArguments[:]} {
		for i := range table {
			if table[i].number != c.Number {
				continue
			}
			if r, ok := table[i].read(c); ok {
				requests = append(requests, r)
			}
		}
	}
	return requests
}

func (a *pathArgument) read(c *intercept.Call) (r Request, ok bool) {
	r = Request{Op: a.op, NoFollow: a.noFollow}
	switch {
	case a.op == Read:
		r = openRequest(c.Args[a.flags])
	case a.flags != none:
		r.NoFollow = c.Args[a.flags]&unix.AT_SYMLINK_NOFOLLOW != 0
	}
	var errno unix.Errno
	if a.op == Connect || a.number == unix.SYS_BIND {
		var abstract bool
		m := c.Memory(unix.SizeofSockaddrUnix)
		r.Path, abstract = socketPath(m.Bytes(c.Args[a.path], int(int32(c.Args[a.path+1]))))
		if errno = m.Errno; abstract {
			return r, errno == 0 && a.op == Connect
		}
	} else if c.Args[a.path] != 0 {
		r.Path, errno = c.Path(c.Args[a.path])
	}
	if errno != 0 || r.Path == "" {
		return r, false
	}
	if r.Path[0] == '/' {
		return r, true
	}
	start := "cwd"
	if a.dir != none && int32(c.Args[a.dir]) != unix.AT_FDCWD {
		start = "fd/" + strconv.Itoa(int(int32(c.Args[a.dir])))
	}
	dir, err := os.Readlink(c.Proc(start))
	r.Path = dir + "/" + r.Path
	return r, err == nil && dir[0] == '/'
}

// openRequest returns the request, still without its path, for the flags of open(2).
func openRequest(flags uint64) Request {
	r := Request{Op: Read, NoFollow: flags&unix.O_NOFOLLOW != 0}
	switch {
	case flags&unix.O_PATH != 0:
		r.Op = Look
	case flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL:
		r.Op, r.NoFollow = CreateNew, true
	case flags&unix.O_CREAT != 0:
		r.Op = Create
	case flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0:
		r.Op = Write
	case flags&unix.O_DIRECTORY != 0:
		r.Op = List
	}
	return r
}

// socketPath returns the path in a struct sockaddr, or "" if it is not a Unix socket's. An
// abstract name is written as in /proc/net/unix, with "@" for each NUL.
func socketPath(address []byte) (path string, abstract bool) {
	if len(address) <= 2 || binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
		return "", false
	}
	name := address[2:]
	if name[0] == 0 {
		return string(bytes.ReplaceAll(name, []byte{0}, []byte{'@'})), true
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	return string(name), false
}
