package input

import (
	"errors"
	"os"
	"syscall"
)

// SyscallConn returns the file behind the stream, so that it can be polled. It fails if the
// reader is no file, or if an earlier command has left input that the file no longer shows.
func (s *Stream) SyscallConn() (syscall.RawConn, error) {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	f, ok := s.reader.(*os.File)
	if !ok || len(s.source.unread) > 0 || s.source.arrived != nil || s.source.err != nil {
		return nil, errors.ErrUnsupported
	}
	return f.SyscallConn()
}
