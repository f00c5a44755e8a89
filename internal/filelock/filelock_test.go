package filelock

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// held returns two descriptors of one file, of which the first has it locked.
func held(t *testing.T) (holder, waiter *os.File) {
	name := t.TempDir() + "/lock"
	open := func() *os.File {
		f, err := os.Create(name)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		return f
	}
	holder, waiter = open(), open()
	if err := (Wait{}).Flock(holder, unix.LOCK_EX); err != nil {
		t.Fatal(err)
	}
	return holder, waiter
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func TestALimitIsWaitedOutOnlyOnce(t *testing.T) {
	_, waiter := held(t)
	wantError(t, Wait{For: waiter.Name(), Limit: time.Millisecond}.Flock(waiter, unix.LOCK_SH), "after 1ms")
	wantError(t, Wait{For: waiter.Name(), Limit: time.Minute}.Flock(waiter, unix.LOCK_SH), "again")
}

func TestAWaitEndsWithItsHolderOrASignal(t *testing.T) {
	defer Heed(unix.SIGUSR1, unix.SIGTERM)()
	holder, waiter := held(t)
	raise := func(sig unix.Signal) {
		if err := unix.Kill(os.Getpid(), sig); err != nil {
			t.Fatal(err)
		}
	}
	// The wait is announced, and then the holder lets go.
	wait := Wait{For: waiter.Name(), Limit: time.Minute, Notify: func(string) { holder.Close() }}
	if err := wait.Flock(waiter, unix.LOCK_EX); err != nil {
		t.Error(err)
	}
	_, waiter = held(t)
	wait = Wait{For: waiter.Name(), Limit: time.Minute, Notify: func(string) { raise(unix.SIGUSR1) }}
	wantError(t, wait.Flock(waiter, unix.LOCK_EX), "signal")

	_, waiter = held(t)
	raise(unix.SIGTERM)
	wantError(t, Wait{For: waiter.Name(), Limit: time.Minute}.Flock(waiter, unix.LOCK_EX), "signal")
}

func TestBytesAreLockedApart(t *testing.T) {
	holder, waiter := held(t)
	wait := Wait{For: waiter.Name(), Limit: time.Millisecond}
	for offset, f := range []*os.File{holder, waiter} {
		if err := wait.Byte(f, unix.F_WRLCK, int64(offset)); err != nil {
			t.Fatal(err)
		}
	}
	wantError(t, wait.Byte(waiter, unix.F_RDLCK, 0), "gave up")
}
