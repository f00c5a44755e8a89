package stdio

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/input"
)

// connectInput has the command read in at the descriptor fd. f is in, if that is a file.
func (s *Streams) connectInput(fd int, in io.Reader, f *os.File) error {
	if f != nil {
		if direct, err := s.direct(fd, f, unix.O_RDONLY); direct || err != nil {
			return err
		}
	}
	r, w, err := pipe(1)
	if err != nil {
		return err
	}
	s.Files[fd] = r
	stop, stopped := make(chan struct{}), make(chan struct{})
	feed := &feeder{from: input.Open(in, stop), commandsEnd: r, ourEnd: w}
	go func() {
		defer close(stopped)
		if err := feed.copy(); err != nil {
			s.failInput(input.CutShort(err))
		}
	}()
	s.inputs = append(s.inputs, func() {
		close(stop)
		_ = w.SetWriteDeadline(time.Now()) // it fails only if the copy has ended
		<-stopped
		w.Close()
		feed.forgetTaken()
		feed.from.Close(feed.untaken)
		r.Close()
	})
	return nil
}

// InputFailed is closed when reading an input has failed. The command's pipe then stays open,
// so that it cannot take a part for the whole, and the caller must end the command.
func (s *Streams) InputFailed() <-chan struct{} { return s.inputFailed }

// InputError returns why an input failed, or nil. Call it after [Streams.Finish].
func (s *Streams) InputError() error { return s.inputErr }

func (s *Streams) failInput(err error) {
	s.failing.Do(func() {
		s.inputErr = err
		close(s.inputFailed)
	})
}

// feeder copies an input to a command's pipe, and knows what the command has left there.
type feeder struct {
	from                *input.Stream
	commandsEnd, ourEnd *os.File
	// untaken has what may still be in the pipe, and then what did not fit into it. It is
	// our own copy, since a command can write to the pipe, and what it leaves there must not
	// become another's input.
	untaken []byte
	// unwritten is the length of the part that did not fit.
	unwritten int
}

// copy runs until the input ends or is stopped, and returns the error of one that failed.
func (f *feeder) copy() error {
	chunk := make([]byte, 32<<10)
	for f.unwritten == 0 {
		n, err := f.from.Read(chunk)
		switch {
		case errors.Is(err, input.ErrStopped):
			return nil
		case err == io.EOF: //nolint:errorlint // an error that wraps it is a failure
			f.ourEnd.Close()
			return nil
		case err != nil:
			return err
		}
		f.forgetTaken()
		f.untaken = append(f.untaken, chunk[:n]...)
		written, _ := f.ourEnd.Write(chunk[:n]) // it fails only once the command has ended
		f.unwritten = n - written
	}
	return nil
}

// forgetTaken drops from untaken what the command has read.
func (f *feeder) forgetTaken() {
	var inPipe int
	_ = control(f.commandsEnd, func(fd int) (err error) { // it does not fail on an open pipe
		inPipe, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
		return err
	})
	f.untaken = f.untaken[max(len(f.untaken)-f.unwritten-inPipe, 0):]
}
