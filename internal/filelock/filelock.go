// Package filelock waits for a lock that another process holds. That process may be
// suspended, so each wait is announced, has a limit, and can be ended by a signal.
package filelock

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// quiet is how long a wait counts as ordinary. Until then it is not announced, and
	// outlasts a signal, so that a busy moment loses nothing.
	quiet = time.Second
	// retry is how long a lock is waited for when the last wait for it was given up.
	// Otherwise each of a run's audit entries would wait out the whole limit.
	retry = 100 * time.Millisecond
	// memory is how long a wait that was given up shortens the next ones.
	memory = time.Minute

	hint = "\n  its holder may be suspended; find it with: pgrep -ar T isolate"
)

// Wait describes the wait for one lock.
type Wait struct {
	// For names the lock, and completes the words "waiting for".
	For string
	// Limit is when to give up.
	Limit time.Duration
	// Notify, if it is not nil, is told once of a wait that lasts.
	Notify func(text string)
}

// process is shared by all waits, as signals are.
var process struct {
	sync.Mutex
	listeners []*listener
	givenUp   map[string]time.Time // by Wait.For
}

type listener struct {
	signals []os.Signal
	// ending holds a signal once this process has been asked to end for good.
	ending chan os.Signal
}

// Heed catches signals until stop is called, and lets them end waits. Code that keeps
// SIGINT or SIGTERM from ending the process must call it. Ignored signals stay ignored.
//
// SIGTERM and SIGHUP also end every later wait. Any other signal counts only if it comes
// during a wait, since Ctrl-C may have been meant for an interactive command.
func Heed(signals ...os.Signal) (stop func()) {
	l := &listener{signals: slices.DeleteFunc(slices.Clone(signals), signal.Ignored), ending: make(chan os.Signal, 1)}
	unread := make(chan os.Signal, 1)
	for _, sig := range l.signals {
		if sig == unix.SIGTERM || sig == unix.SIGHUP {
			signal.Notify(l.ending, sig)
		} else {
			signal.Notify(unread, sig)
		}
	}
	process.Lock()
	defer process.Unlock()
	process.listeners = append(process.listeners, l)
	return func() {
		signal.Stop(l.ending)
		signal.Stop(unread)
		process.Lock()
		defer process.Unlock()
		process.listeners = slices.DeleteFunc(process.listeners, func(other *listener) bool { return other == l })
	}
}

// Flock locks f. how is [unix.LOCK_SH] or [unix.LOCK_EX].
func (w Wait) Flock(f *os.File, how int) error {
	return w.until(f, func() error { return unix.Flock(int(f.Fd()), how|unix.LOCK_NB) })
}

// Byte locks one byte of f until f is closed, so that one file can hold many locks.
// kind is [unix.F_RDLCK] or [unix.F_WRLCK].
func (w Wait) Byte(f *os.File, kind int16, offset int64) error {
	return w.until(f, func() error {
		return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
	})
}

func busy(err error) bool { return errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) }

// until polls, because nothing can interrupt a goroutine that blocks in a lock.
func (w Wait) until(f *os.File, try func() error) error {
	err := try()
	if busy(err) {
		var reason string
		if reason, err = w.poll(try); reason != "" {
			return fmt.Errorf("gave up waiting for %s %s%s", w.For, reason, hint)
		}
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return nil
}

// poll returns why it gave up, or else the result of the last try.
func (w Wait) poll(try func() error) (reason string, err error) {
	began, interrupts := time.Now(), make(chan os.Signal, 1)
	defer signal.Stop(interrupts)
	process.Lock()
	listeners, again := slices.Clone(process.listeners), time.Since(process.givenUp[w.For]) < memory
	process.Unlock()
	for _, l := range listeners {
		for _, sig := range l.signals {
			signal.Notify(interrupts, sig)
		}
	}
	for pause, announced := 50*time.Microsecond, w.Notify == nil; reason == ""; pause = min(2*pause, 5*time.Millisecond) {
		time.Sleep(pause)
		if err := try(); !busy(err) {
			w.remember(false)
			return "", err
		}
		switch waited := time.Since(began); {
		case again && waited > retry:
			return "again", nil
		case waited > w.Limit:
			reason = "after " + w.Limit.String()
		case waited < quiet:
		case askedToEnd(listeners, interrupts):
			reason = "because of a signal"
		case !announced:
			announced = true
			w.Notify("waiting for " + w.For + hint)
		}
	}
	w.remember(true)
	return reason, nil
}

func askedToEnd(listeners []*listener, interrupts chan os.Signal) bool {
	return len(interrupts) > 0 || slices.ContainsFunc(listeners, func(l *listener) bool { return len(l.ending) > 0 })
}

func (w Wait) remember(gaveUp bool) {
	process.Lock()
	defer process.Unlock()
	if !gaveUp {
		delete(process.givenUp, w.For)
		return
	}
	if process.givenUp == nil {
		process.givenUp = map[string]time.Time{}
	}
	process.givenUp[w.For] = time.Now()
}

// Offset returns the byte that stands for a name, in a file whose bytes are locked one by one.
func Offset(name string) int64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return int64(hash.Sum64() >> 2)
}
