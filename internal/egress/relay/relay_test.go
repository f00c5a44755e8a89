package relay

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
)

func pair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if near, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)); err == nil {
		far, err = l.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

// Each reader starts only when the one before has everything, so most streams are
// stalled with a pipe or a buffer while one must go on.
func TestStalledReadersDelayNoOtherAndLoseNothing(t *testing.T) {
	var pool Pool
	var copies sync.WaitGroup
	data := make([]byte, 4<<20)
	rand.Read(data)
	var readers []net.Conn
	for i := range 3 * maxPipes {
		writer, src := pair(t)
		dst, reader := pair(t)
		_ = dst.SetWriteBuffer(64 << 10)
		readers = append(readers, reader)
		go func() {
			_, _ = writer.Write(data[i:])
			writer.Close()
		}()
		copies.Go(func() {
			if err := pool.Copy(dst, src); err != nil {
				t.Error(err)
			}
			dst.Close()
		})
	}
	for i := len(readers) - 1; i >= 0; i-- {
		if got, err := io.ReadAll(readers[i]); err != nil || !bytes.Equal(got, data[i:]) {
			t.Errorf("stream %d: got %d bytes, %v", i, len(got), err)
		}
	}
	copies.Wait()
	if pool.open == 0 || pool.open > maxPipes || len(pool.idle) != pool.open {
		t.Errorf("%d pipes are open and %d idle", pool.open, len(pool.idle))
	}
	pool.Close()
}

func TestErrorsSayWhichEndFailed(t *testing.T) {
	var pool Pool
	defer pool.Close()
	for _, readerFails := range []bool{true, false} {
		writer, src := pair(t)
		dst, reader := pair(t)
		failing := writer
		if readerFails {
			failing = reader
			go func() { _, _ = writer.Write(make([]byte, 32<<20)) }()
		}
		_ = failing.SetLinger(0)
		failing.Close()
		var failedWrite *WriteError
		if err := pool.Copy(dst, src); err == nil || errors.As(err, &failedWrite) != readerFails {
			t.Errorf("reader fails: %v; got %v", readerFails, err)
		}
	}
}
