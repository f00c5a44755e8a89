package probe

import (
	"os"

	"golang.org/x/sys/unix"
)

// olderCalls are the ways to change a file that arm64 lacks.
func olderCalls(path string) []attempt {
	return []attempt{
		{"chmod", func() error { return raw(unix.SYS_CHMOD, path, 0o640) }},
		{"chown", func() error { return raw(unix.SYS_CHOWN, path, os.Getuid(), os.Getgid()) }},
		{"lchown", func() error { return raw(unix.SYS_LCHOWN, path, os.Getuid(), os.Getgid()) }},
		{"utime", func() error { return raw(unix.SYS_UTIME, path, make([]byte, 16)) }},
		{"utimes", func() error { return raw(unix.SYS_UTIMES, path, make([]byte, 32)) }},
		{"futimesat", func() error { return raw(unix.SYS_FUTIMESAT, unix.AT_FDCWD, path, make([]byte, 32)) }},
		{"open with O_TRUNC", func() error { return raw(unix.SYS_OPEN, path, unix.O_RDONLY|unix.O_TRUNC) }},
	}
}
