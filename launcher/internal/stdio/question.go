package stdio

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Reply is what was typed in answer to a question.
type Reply int

// The replies.
const (
	NoReply Reply = iota
	No
	Yes
	YesAndRemember
)

// The causes for which a question ends without a typed reply.
var (
	errWithdrawn   = errors.New("the question needs no answer any more")
	errInterrupted = errors.New("the user has interrupted the command")
	errNoTerminal  = errors.New("the terminal cannot be used for a question")
)

const (
	// A yes is a code that the command has not seen. A terminal can be made to send text of
	// the command's choice, so a fixed word would not do. The alphabet has no look-alikes.
	codeAlphabet, codeLength = "abcdefghjkmpqrstuvwxyz23456789", 4
	// maxLines bounds the guesses at it.
	maxLines = 5
	// signalTime is how long a signal is given to reach the command.
	signalTime = time.Second

	// plainText ends a control sequence that the command has left open. It then undoes hidden
	// text, another character set, and lines that do not wrap.
	plainText = "\x18\x1b\\\x1b[0m\x1b(B\x0f\x1b[?7h"
)

type question struct {
	text   string
	ctx    context.Context
	cancel context.CancelCauseFunc

	terminal *Terminal
	// retake is set if the command had the keys before.
	retake bool
	// done is closed once reply is set, and the terminal is free again.
	done  chan struct{}
	reply Reply
}

// Ask puts a question on the caller's terminal, and waits for the reply or the end of ctx.
// text is one printable line. Questions take turns. Meanwhile the command gets no key, and
// its output is held back.
//
// usable is false if the person must answer in another way: there is no terminal, a
// full-screen program has it, or the command's output reaches it through a pipe.
func (j *Job) Ask(ctx context.Context, text string) (reply Reply, usable bool) {
	q := &question{text: text, done: make(chan struct{})}
	q.ctx, q.cancel = context.WithCancelCause(ctx)
	defer q.cancel(nil)
	select {
	case j.questions <- q:
	case <-ctx.Done():
		return NoReply, true
	}
	<-q.done
	cause := context.Cause(q.ctx)
	if q.reply == NoReply && errors.Is(cause, errInterrupted) {
		// A shell goes on with its script if the program fails before the signal has killed it.
		select {
		case <-time.After(signalTime):
		case <-ctx.Done():
		}
		return No, true
	}
	return q.reply, !errors.Is(cause, errNoTerminal)
}

// AskBeforeStart serves [Job.Ask] for a command that has not started, until done is closed
// or this process is asked to end. in is the command's stdin, and may be nil.
func (j *Job) AskBeforeStart(in *os.File, done <-chan struct{}) {
	j.starting.Wait()
	var terminal *Terminal
	if in != nil {
		terminal = &Terminal{outer: int(in.Fd())}
	}
	defer j.endQuestion(errWithdrawn)
	for {
		questions, answered := j.questionEvents()
		select {
		case <-done:
			return
		case q := <-questions:
			j.beginQuestion(q, terminal)
		case <-answered:
			j.endQuestion(errWithdrawn)
		case sig := <-j.signals:
			if asksToEnd(sig) {
				return
			}
		}
	}
}

// questionEvents returns where the next question comes from, or else the end of this one.
func (j *Job) questionEvents() (next <-chan *question, answered <-chan struct{}) {
	if j.asking != nil {
		return nil, j.asking.done
	}
	return j.questions, nil
}

// beginQuestion lends the terminal, which may be nil, to q if it can.
func (j *Job) beginQuestion(q *question, t *Terminal) {
	if t == nil || !t.canAsk() {
		q.cancel(errNoTerminal)
		close(q.done)
		return
	}
	j.asking, q.terminal, q.retake = q, t, t.Taken()
	t.Release()
	t.lent = true
	go func() {
		defer close(q.done)
		t.screen.Lock()
		defer t.screen.Unlock()
		var err error
		if q.reply, err = q.converse(t.outer); err != nil {
			q.cancel(errNoTerminal)
		}
	}()
}

// interruptQuestion ends the question, if there is one, for a signal that stops or ends the command.
func (j *Job) interruptQuestion(sig os.Signal) {
	if asksToEnd(sig) {
		j.endQuestion(errInterrupted)
	} else if sig == unix.SIGTSTP {
		j.endQuestion(errNoTerminal)
	}
}

// endQuestion takes the terminal back from the question, if there is one.
func (j *Job) endQuestion(cause error) {
	q := j.asking
	if q == nil {
		return
	}
	q.cancel(cause)
	<-q.done
	j.asking, q.terminal.lent = nil, false
	if q.retake {
		q.terminal.Take()
	}
}

// canAsk reports whether the terminal is ours to use, and works by lines.
func (t *Terminal) canAsk() bool {
	mode, err := unix.IoctlGetTermios(t.outer, unix.TCGETS)
	if t.Taken() {
		mode = t.saved
	}
	flags, flagsErr := unix.FcntlInt(uintptr(t.outer), unix.F_GETFL, 0)
	return err == nil && flagsErr == nil && flags&unix.O_ACCMODE == unix.O_RDWR && mode.Lflag&unix.ICANON != 0 &&
		t.InForeground() && !t.shared && (t.Slave == nil || !t.WantsKeys())
}

// converse shows the question, and reads lines until one is a reply or q's context ends.
func (q *question) converse(fd int) (Reply, error) {
	wake, woken, err := os.Pipe()
	if err != nil {
		return NoReply, err
	}
	defer wake.Close()
	defer woken.Close()
	defer context.AfterFunc(q.ctx, func() { woken.Close() })()
	write := func(text string) { _, _ = unix.Write(fd, []byte(text)) } // if the terminal is gone, the read says so
	// Neither what was typed ahead nor half a reply may reach whoever reads next.
	dropInput := func() { _ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH) }
	dropInput()
	defer dropInput()

	code := newCode()
	write(plainText + "\r\n\x1b[Jisolate: " + q.text + "\r\n")
	for range maxLines {
		write(fmt.Sprintf("  type %s to allow it, %s! to allow it from now on, or n to refuse: ", code, code))
		line, err := readLine(fd, int(wake.Fd()))
		if err != nil {
			write("\r\n")
			return NoReply, err
		}
		switch strings.ToLower(strings.TrimSpace(line)) {
		case code:
			return Yes, nil
		case code + "!":
			return YesAndRemember, nil
		case "n", "no":
			return No, nil
		}
	}
	return NoReply, errNoTerminal
}

func newCode() string {
	code := make([]byte, codeLength)
	rand.Read(code)
	for i, b := range code {
		code[i] = codeAlphabet[int(b)%len(codeAlphabet)]
	}
	return string(code)
}

// readLine reads from a terminal that works by lines. It gives up when wake is ready.
func readLine(fd, wake int) (string, error) {
	buf := make([]byte, 4096)
	for {
		ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(wake), Events: unix.POLLIN}}
		n, err := unix.Poll(ready, -1)
		if err == nil && ready[1].Revents != 0 {
			return "", errWithdrawn
		} else if err == nil {
			n, err = unix.Read(fd, buf)
		}
		switch {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EAGAIN):
		case err != nil:
			return "", err
		case n == 0:
			return "", io.EOF
		default:
			return string(buf[:n]), nil
		}
	}
}

// isChannel reports whether f is a pipe or a socket, whose reader may print what it reads.
func isChannel(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// heldWriter writes only while it has the lock.
type heldWriter struct {
	lock *sync.Mutex
	to   io.Writer
}

func (w heldWriter) Write(p []byte) (int, error) {
	w.lock.Lock()
	defer w.lock.Unlock()
	return w.to.Write(p)
}
