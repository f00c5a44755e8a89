package stdio

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/launcher/internal/backend"
)

// forwarded are the signals that are meant for the command.
var forwarded = [...]unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// Job makes a command stand in for this process, as the shell's job control and
// other senders of signals see it.
type Job struct {
	// Ignored has bit N-1 set for each signal N that this process was started
	// ignoring, as under nohup. The command should ignore it too.
	Ignored uint64
	// Awake keeps this process from ever stopping for the command, which a timer
	// could wake to run on unwatched.
	Awake bool
	// Ending is set once SIGTERM or SIGHUP has been passed on.
	Ending bool

	signals  chan os.Signal
	process  backend.Process
	terminal *Terminal
	// waiting is set while the command is stopped for want of the terminal.
	waiting bool
	// starting counts the goroutine of WatchStart.
	starting sync.WaitGroup
	// stopHeeding undoes [filelock.Heed].
	stopHeeding func()
	// questions come from [Job.Ask]. asking is the one that has the terminal, or nil.
	questions chan *question
	asking    *question
}

// NewJob starts catching signals. They are queued until [Job.Follow].
func NewJob() *Job {
	j := &Job{signals: make(chan os.Signal, 32), questions: make(chan *question)}
	// Catching SIGPIPE turns a closed stdout into an error for the relay.
	caught := []os.Signal{unix.SIGTSTP, unix.SIGWINCH, unix.SIGPIPE}
	for _, sig := range forwarded {
		if signal.Ignored(sig) {
			j.Ignored |= 1 << (sig - 1)
		} else {
			caught = append(caught, sig)
		}
	}
	signal.Notify(j.signals, caught...)
	j.stopHeeding = filelock.Heed(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	return j
}

// Close stops catching signals.
func (j *Job) Close() {
	j.stopHeeding()
	signal.Stop(j.signals)
}

// WatchStart calls abort if this process is asked to end and built stays open for
// patience after that, since no command may ever come to take the signal. The signals
// stay queued for [Job.Follow].
func (j *Job) WatchStart(built <-chan struct{}, patience time.Duration, abort func()) {
	j.starting.Go(func() {
		var held []os.Signal
		var overdue <-chan time.Time
		for {
			select {
			case sig := <-j.signals:
				held = append(held, sig)
				if asksToEnd(sig) && overdue == nil {
					overdue = time.After(patience)
				}
			case <-overdue:
				abort()
			case <-built:
				for _, sig := range held {
					select {
					case j.signals <- sig:
					default: // as os/signal does when the queue is full
					}
				}
				return
			}
		}
	})
}

func asksToEnd(sig os.Signal) bool {
	return sig == unix.SIGHUP || sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGTERM
}

// Follow passes on signals, stops and the terminal, which may be nil, until the
// process ends.
func (j *Job) Follow(process backend.Process, terminal *Terminal) {
	j.starting.Wait()
	j.process, j.terminal = process, terminal
	var look <-chan time.Time
	if terminal != nil {
		// Nothing tells us that we were moved to the foreground, or that a command
		// which ignores SIGTTOU is waiting for keys.
		ticker := time.NewTicker(100 * time.Millisecond)
		defer ticker.Stop()
		look = ticker.C
	}
	for {
		questions, answered := j.questionEvents()
		select {
		case <-process.Done():
			j.endQuestion(errWithdrawn)
			j.shareInterrupt()
			return
		case q := <-questions:
			j.beginQuestion(q, terminal)
		case <-answered:
			j.endQuestion(errWithdrawn)
		case sig := <-j.signals:
			j.interruptQuestion(sig)
			j.signaled(sig.(unix.Signal))
		case sig := <-process.Stops():
			j.stopped(sig)
		case <-look:
			if !terminal.Taken() && (j.waiting || terminal.Interactive || terminal.WantsKeys()) && terminal.Take() {
				j.resume()
			}
		}
	}
}

// AwaitEnd returns true at the next signal that asks this process to end, and false
// when done is closed.
func (j *Job) AwaitEnd(done <-chan struct{}) bool {
	for {
		select {
		case <-done:
			return false
		case sig := <-j.signals:
			if asksToEnd(sig) {
				return true
			}
		}
	}
}

func (j *Job) signaled(sig unix.Signal) {
	switch sig {
	case unix.SIGPIPE:
	case unix.SIGTSTP:
		if !j.Awake {
			j.suspend(sig)
		}
	case unix.SIGWINCH:
		if j.terminal != nil {
			j.terminal.Resize()
		}
	default:
		j.Ending = j.Ending || sig == unix.SIGHUP || sig == unix.SIGTERM
		j.process.Signal(sig)
		if j.waiting {
			j.resume() // a stopped process would not act on it
		}
	}
}

func (j *Job) stopped(sig unix.Signal) {
	switch {
	case j.asking != nil && (sig == unix.SIGTTIN || sig == unix.SIGTTOU):
		j.waiting = true // it gets the terminal after the question
	case sig == unix.SIGTTIN || sig == unix.SIGTTOU:
		if j.terminal.Take() {
			j.resume()
			return
		}
		j.waiting = true
		if !j.Awake {
			signalRestOfJob(sig)
			j.process.Suspend()
			stopSelf(sig)
		}
	case j.Awake:
		j.process.Resume(j.terminal.Taken())
	case j.terminal.Taken() && (sig == unix.SIGTSTP || j.terminal.TypedSuspend()):
		// In raw mode, the terminal did not send the key's signal itself.
		j.terminal.Release()
		signalRestOfJob(unix.SIGTSTP)
		j.suspend(unix.SIGTSTP)
	}
}

// suspend stops the command and this process, and returns after fg or bg.
func (j *Job) suspend(sig unix.Signal) {
	j.process.Suspend()
	if j.terminal != nil {
		j.terminal.Release()
	}
	stopSelf(sig)
	if j.terminal != nil && j.terminal.Interactive {
		j.terminal.Take()
	}
	j.resume()
}

func (j *Job) resume() {
	j.waiting = false
	j.process.Resume(j.terminal != nil && j.terminal.Taken())
}

// shareInterrupt lets a calling script see the Ctrl-C that ended the command.
func (j *Job) shareInterrupt() {
	exit, err := j.process.Wait()
	if err == nil && j.terminal != nil && j.terminal.TypedInterrupt() && exit.Status.Signal() == unix.SIGINT {
		signalRestOfJob(unix.SIGINT)
	}
}

// signalRestOfJob signals the other processes of our process group.
func signalRestOfJob(sig unix.Signal) {
	defer setAction(sig, setAction(sig, sigaction{handler: 1})) // SIG_IGN
	_ = unix.Kill(0, sig)                                       // the group has at least us
	// Our own copy is still pending if the main thread had it blocked. This drops it.
	setAction(sig, sigaction{handler: 1})
}

// stopSelf takes the default action for sig, which os/signal cannot restore.
func stopSelf(sig unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer setAction(sig, setAction(sig, sigaction{})) // SIG_DFL
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)  // this thread exists
}

type sigaction struct {
	handler uintptr
	_       [3]uint64
}

func setAction(sig unix.Signal, action sigaction) (old sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
	return old
}
