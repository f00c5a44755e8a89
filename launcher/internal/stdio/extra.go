package stdio

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// connectExtra makes f the command's descriptor fd. It is treated as stdin is if it was
// opened for reading, and as stdout is if it was opened for writing.
func (s *Streams) connectExtra(fd int, f *os.File, c Config) error {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	switch {
	case err != nil:
		return err
	case flags&unix.O_PATH != 0:
		return errors.New("it is open for neither reading nor writing")
	case flags&unix.O_ACCMODE == unix.O_RDONLY:
		return s.connectInput(fd, f, f)
	}
	for standard, w := range []io.Writer{1: c.Stdout, 2: c.Stderr} {
		if w != nil && sameOutput(w, f) {
			s.Files[fd] = s.Files[standard] // one pipe keeps the two in order
			return nil
		}
	}
	if flags&unix.O_ACCMODE == unix.O_WRONLY {
		return s.connectOutput(fd, f, c.Watch)
	}
	// A relay goes one way only.
	if c.Watch == nil {
		if direct, err := s.direct(fd, f, unix.O_RDWR); direct || err != nil {
			return err
		}
	}
	return errors.New("it is open for both reading and writing\n  open it with < or >, or name the file itself and add: --rw FILE")
}
