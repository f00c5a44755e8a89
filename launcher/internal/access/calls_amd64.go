package access

import "golang.org/x/sys/unix"

const sysReadlink = unix.SYS_READLINK

// olderPathArguments are those of the calls that newer architectures do without.
var olderPathArguments = [...]pathArgument{
	{unix.SYS_OPEN, Read, none, 0, 1, false},
	{unix.SYS_STAT, Look, none, 0, none, false},
	{unix.SYS_LSTAT, Look, none, 0, none, true},
	{unix.SYS_ACCESS, Look, none, 0, none, false},
	{unix.SYS_READLINK, Look, none, 0, none, true},
	{unix.SYS_CREAT, Create, none, 0, none, false},
	{unix.SYS_CHMOD, Write, none, 0, none, false},
	{unix.SYS_CHOWN, Write, none, 0, none, false},
	{unix.SYS_LCHOWN, Write, none, 0, none, true},
	{unix.SYS_UTIME, Write, none, 0, none, false},
	{unix.SYS_UTIMES, Write, none, 0, none, false},
	{unix.SYS_MKDIR, MakeFolder, none, 0, none, true},
	{unix.SYS_MKNOD, CreateNew, none, 0, none, true},
	{unix.SYS_SYMLINK, CreateNew, none, 1, none, true},
	{unix.SYS_LINK, Look, none, 0, none, true},
	{unix.SYS_LINK, CreateNew, none, 1, none, true},
	{unix.SYS_UNLINK, Remove, none, 0, none, true},
	{unix.SYS_RMDIR, Remove, none, 0, none, true},
	{unix.SYS_RENAME, MoveAway, none, 0, none, true},
	{unix.SYS_RENAME, MoveOnto, none, 1, none, true},
}
