package site

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyOneClassOfAModeCounts(t *testing.T) {
	const user, group, stranger = 0, 70001, 70002
	caller := Caller{UID: user, GID: group}
	for _, c := range []struct {
		file        unix.Stat_t
		read, write bool
	}{
		{unix.Stat_t{Uid: user, Gid: group, Mode: 0o466}, true, false},
		{unix.Stat_t{Uid: stranger, Gid: group, Mode: 0o626}, false, true},
		{unix.Stat_t{Uid: stranger, Gid: stranger, Mode: 0o660}, false, false},
		{unix.Stat_t{Uid: stranger, Gid: stranger, Mode: 0o006}, true, true},
	} {
		if read, write := caller.ModeAllows(&c.file, unix.R_OK), caller.ModeAllows(&c.file, unix.W_OK); read != c.read || write != c.write {
			t.Errorf("mode %o of %d:%d allows reading: %v, and writing: %v", c.file.Mode, c.file.Uid, c.file.Gid, read, write)
		}
	}
}
