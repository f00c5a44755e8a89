package mediate

import (
	"encoding/binary"
	"errors"
	"os"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/identity"
	"github.com/isolate/isolate/launcher/internal/intercept"
)

// A change carries out a call on the file that it names.
type change func(request, file) error

// changing returns the answer that makes a change, if its target is in a writable tree.
// A device is the host's even if commands may write to it.
func changing(find target, act change) answer {
	return onWritable(find, func(r request, f file) error {
		if f.isDevice() {
			return unix.EPERM
		}
		return act(r, f)
	})
}

func onWritable(find target, act change) answer {
	return carriedOut(func(r request) intercept.Answer {
		f, err := find(r)
		if err != nil {
			return result(err)
		}
		defer f.close()
		if !f.in(r.Writable) {
			return result(unix.EACCES) // as Landlock answers
		}
		return result(act(r, f))
	})
}

func (f file) isDevice() bool {
	kind := f.kind()
	return kind == unix.S_IFCHR || kind == unix.S_IFBLK
}

// chmod gives a set-id bit only to a folder.
func chmod(modeArg int) change {
	return func(r request, f file) error {
		mode := uint32(r.Args[modeArg]) & 0o7777
		switch kind := f.kind(); {
		case kind == unix.S_IFLNK:
			return unix.EOPNOTSUPP
		case kind != unix.S_IFDIR && mode&(unix.S_ISUID|unix.S_ISGID) != 0:
			r.Violated(identity.SetIDDenial())
			return unix.EPERM
		}
		return unix.Chmod(f.path(), mode)
	}
}

// chown succeeds for root even where it changes nothing for want of a capability, since
// root's tar and cp expect it to. The group follows the owner in the arguments.
func chown(ownerArg int) change {
	return func(r request, f file) error {
		err := unix.Fchownat(int(f), "", r.int(ownerArg), r.int(ownerArg+1), unix.AT_EMPTY_PATH)
		if os.Geteuid() == 0 && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL)) {
			return nil
		}
		return err
	}
}

// The units of the fraction that follows each time's seconds, in nanoseconds.
const (
	seconds      = 0 // there is no fraction
	nanoseconds  = 1
	microseconds = 1000
)

// touching returns the answer to a call that sets a file's two times. A device's are left
// as they are, since scripts touch /dev/null.
func touching(find target, timesArg int, unit int64) answer {
	return onWritable(find, func(r request, f file) error {
		if f.isDevice() {
			return nil
		}
		if r.Args[timesArg] == 0 {
			return unix.UtimesNanoAt(unix.AT_FDCWD, f.path(), nil, 0)
		}
		memory, next := r.Memory(32), r.Args[timesArg]
		times := make([]unix.Timespec, 2)
		for i := range times {
			times[i].Sec, next = int64(memory.Pointer(next)), next+8
			if unit == seconds {
				continue
			}
			fraction := int64(memory.Pointer(next))
			if unit == microseconds && (fraction < 0 || fraction >= 1e6) {
				return unix.EINVAL
			}
			times[i].Nsec, next = fraction*unit, next+8
		}
		if memory.Errno != 0 {
			return memory.Errno
		}
		return unix.UtimesNanoAt(unix.AT_FDCWD, f.path(), times, 0)
	})
}

// maxAttributeSize is XATTR_SIZE_MAX.
const maxAttributeSize = 64 << 10

func setAttribute(r request, f file) error {
	return r.writeAttribute(f, r.Args[1], r.Args[2], r.Args[3], r.int(4))
}

// setAttributeAt reads the value's address, its size and the flags from a struct xattr_args.
func setAttributeAt(r request, f file) error {
	const size = 16
	if r.Args[5] != size {
		return unix.EINVAL
	}
	args, err := r.bytes(4, size)
	if err != nil {
		return err
	}
	native := binary.NativeEndian
	return r.writeAttribute(f, r.Args[3], native.Uint64(args), uint64(native.Uint32(args[8:])), int(native.Uint32(args[12:])))
}

func (r request) writeAttribute(f file, nameAt, valueAt, size uint64, flags int) error {
	name, errno := r.Path(nameAt)
	if errno != 0 {
		return errno
	}
	memory := r.Memory(maxAttributeSize)
	data := memory.Bytes(valueAt, int(size))
	if memory.Errno != 0 {
		return memory.Errno
	}
	return unix.Setxattr(f.path(), name, data, flags)
}

func removeAttribute(nameArg int) change {
	return func(r request, f file) error {
		name, errno := r.Path(r.Args[nameArg])
		if errno != 0 {
			return errno
		}
		return unix.Removexattr(f.path(), name)
	}
}

// getAttribute answers that a file which may not be read has no such attribute. Programs
// that list files take that calmly.
func getAttribute(find target) answer {
	return func(r request) intercept.Answer {
		name, errno := r.Path(r.Args[1])
		if errno != 0 {
			return result(errno)
		}
		f, err := find(r)
		if errors.Is(err, unix.ELOOP) {
			return result(unix.ENODATA) // a link in /proc, as behind /dev/stdin, is not followed
		} else if err != nil {
			return result(err)
		}
		defer f.close()
		if !f.in(r.Readable) {
			return result(unix.ENODATA)
		}
		data := make([]byte, min(r.Args[3], maxAttributeSize))
		size, err := unix.Getxattr(f.path(), name, data)
		if err == nil && len(data) > 0 {
			err = asError(r.Write(r.Args[2], data[:size]))
		}
		return value(size, err)
	}
}

// setFileAttributes carries out file_setattr, whose struct may grow.
func setFileAttributes(r request, f file) error {
	const firstSize, largestSize = 24, 4096
	if r.Args[3] < firstSize || r.Args[3] > largestSize {
		return unix.EINVAL
	}
	attributes, err := r.bytes(2, int(r.Args[3]))
	if err != nil {
		return err
	}
	name, cwd := append([]byte(f.path()), 0), unix.AT_FDCWD
	_, _, errno := unix.Syscall6(unix.SYS_FILE_SETATTR, uintptr(cwd), uintptr(unsafe.Pointer(&name[0])),
		uintptr(unsafe.Pointer(&attributes[0])), uintptr(len(attributes)), 0, 0)
	return asError(errno)
}

// setInodeFlags carries out one of chattr's ioctls, whose argument has that size.
func setInodeFlags(size int) change {
	return func(r request, f file) error {
		if kind := f.kind(); kind != unix.S_IFREG && kind != unix.S_IFDIR {
			return unix.ENOTTY
		}
		argument, err := r.bytes(2, size)
		if err != nil {
			return err
		}
		fd, err := unix.Open(f.path(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		argument = append(argument, make([]byte, 4)...) // a file system may read the flags as a long
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(uint32(r.Args[1])), uintptr(unsafe.Pointer(&argument[0])))
		return asError(errno)
	}
}

// truncate keeps to the caller's limit on the size of files, which is not this process's.
func truncate(r request, f file) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(r.PID, unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return err
	}
	size := int64(r.Args[1])
	if size > 0 && uint64(size) > limit.Cur {
		return unix.EFBIG
	}
	return unix.Truncate(f.path(), size)
}

// openArgs returns the arguments of open or openat.
func (r request) openArgs() (dir int, name string, flags int, mode uint32, err error) {
	dir, first := unix.AT_FDCWD, 0
	if r.Number == unix.SYS_OPENAT {
		dir, first = r.int(0), 1
	}
	name, errno := r.Path(r.Args[first])
	return dir, name, r.int(first + 1), uint32(r.Args[first+2]), asError(errno)
}

// openTruncating carries out an open with O_RDONLY and O_TRUNC, which empties the file
// although an older Landlock takes it for reading.
func openTruncating(r request) intercept.Answer {
	dir, name, flags, mode, err := r.openArgs()
	if err != nil {
		return result(err)
	}
	if flags&unix.O_CREAT != 0 && flags&unix.O_EXCL != 0 {
		return intercept.Pass // it cannot open a file that exists
	}
	f, err := r.openPath(dir, name, flags&unix.O_NOFOLLOW == 0)
	creating := errors.Is(err, unix.ENOENT) && flags&unix.O_CREAT != 0
	folder, base := path.Split(name)
	if creating {
		f, err = r.openPath(dir, folder+".", true)
	}
	if err != nil {
		return result(err)
	}
	defer f.close()
	var fd int
	switch {
	case !f.in(r.Writable), !creating && f.kind() != unix.S_IFREG:
		err = unix.EACCES
	case creating:
		umask, _ := r.field("status", "Umask") // it is missing only if the caller is gone
		fd, err = unix.Openat(int(f), base, flags|unix.O_EXCL|unix.O_CLOEXEC, mode&0o777&^uint32(umask))
	default:
		fd, err = unix.Open(f.path(), flags&^(unix.O_NOFOLLOW|unix.O_CREAT)|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return result(err)
	}
	return r.give(fd, flags&unix.O_CLOEXEC != 0)
}
