package preview1

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// errNotCapable is the one errno of WASI that Linux lacks: a descriptor has given up a right.
var errNotCapable = errors.New("capabilities insufficient")

const errnoNotCapable = 76

// errnos has Linux's errno at the index that is WASI's.
var errnos = [errnoNotCapable]unix.Errno{
	0, unix.E2BIG, unix.EACCES, unix.EADDRINUSE, unix.EADDRNOTAVAIL, unix.EAFNOSUPPORT, unix.EAGAIN, unix.EALREADY, unix.EBADF, unix.EBADMSG,
	unix.EBUSY, unix.ECANCELED, unix.ECHILD, unix.ECONNABORTED, unix.ECONNREFUSED, unix.ECONNRESET, unix.EDEADLK, unix.EDESTADDRREQ, unix.EDOM, unix.EDQUOT,
	unix.EEXIST, unix.EFAULT, unix.EFBIG, unix.EHOSTUNREACH, unix.EIDRM, unix.EILSEQ, unix.EINPROGRESS, unix.EINTR, unix.EINVAL, unix.EIO,
	unix.EISCONN, unix.EISDIR, unix.ELOOP, unix.EMFILE, unix.EMLINK, unix.EMSGSIZE, unix.EMULTIHOP, unix.ENAMETOOLONG, unix.ENETDOWN, unix.ENETRESET,
	unix.ENETUNREACH, unix.ENFILE, unix.ENOBUFS, unix.ENODEV, unix.ENOENT, unix.ENOEXEC, unix.ENOLCK, unix.ENOLINK, unix.ENOMEM, unix.ENOMSG,
	unix.ENOPROTOOPT, unix.ENOSPC, unix.ENOSYS, unix.ENOTCONN, unix.ENOTDIR, unix.ENOTEMPTY, unix.ENOTRECOVERABLE, unix.ENOTSOCK, unix.ENOTSUP, unix.ENOTTY,
	unix.ENXIO, unix.EOVERFLOW, unix.EOWNERDEAD, unix.EPERM, unix.EPIPE, unix.EPROTO, unix.EPROTONOSUPPORT, unix.EPROTOTYPE, unix.ERANGE, unix.EROFS,
	unix.ESPIPE, unix.ESRCH, unix.ESTALE, unix.ETIMEDOUT, unix.ETXTBSY, unix.EXDEV,
}

// errnoOf returns WASI's number for an error, which is that of EIO if it has none.
func errnoOf(err error) uint16 {
	if err == nil {
		return 0
	} else if errors.Is(err, errNotCapable) {
		return errnoNotCapable
	}
	errno, _ := errors.AsType[unix.Errno](err)
	if i := slices.Index(errnos[:], errno); i > 0 {
		return uint16(i)
	}
	return errnoOf(unix.EIO)
}
