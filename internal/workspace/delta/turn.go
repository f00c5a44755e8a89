package delta

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
)

// turnLimit is far longer than a merge takes, and still frees a server's client in the end.
const turnLimit = 10 * time.Minute

// awaitTurn waits until no other merge can touch the workspace's files, since two at once
// could each find no conflict with the other. done may be called more than once.
//
// Each folder has a byte in one lock file. A merge locks its workspace's byte, and shares
// those of the folders above, so only merges into the same or nested workspaces take turns.
// The workspace itself is not locked, because any command in it could hold that lock.
func (d *Delta) awaitTurn() (done func(), err error) {
	store, err := os.Open(filepath.Dir(d.dir))
	if err != nil {
		return nil, err
	}
	locks, err := os.OpenFile(store.Name()+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		store.Close()
		return nil, err
	}
	done = func() {
		locks.Close()
		store.Close()
	}
	wait := filelock.Wait{For: "another merge into " + d.Root(), Limit: turnLimit, Notify: d.Notify}
	err = wait.Flock(store, unix.LOCK_SH) // earlier versions of isolate lock the whole store
	var above []string
	for dir := d.Root(); dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		above = append(above, dir)
	}
	for _, dir := range slices.Backward(above) { // always from the top, so there is no deadlock
		if err == nil {
			err = wait.Byte(locks, unix.F_RDLCK, lockOffset(dir))
		}
	}
	if err == nil {
		err = wait.Byte(locks, unix.F_WRLCK, lockOffset(d.Root()))
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// lockOffset goes by the inode, which is the same under each name that a folder is mounted at.
func lockOffset(dir string) int64 {
	var st unix.Stat_t
	if unix.Stat(dir, &st) == nil {
		return filelock.Offset(fmt.Sprint(st.Dev, st.Ino))
	}
	return filelock.Offset(dir)
}
