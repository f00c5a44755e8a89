package preview1

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/files"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// guest is a system whose descriptor 3 is the folder "in". The file "outside" lies beside that.
type guest struct {
	*System
	top    string
	memory []byte
}

func newGuest(t testing.TB, stdin io.Reader, stdout io.Writer) guest {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err, os.Mkdir(top+"/in", 0o755), os.WriteFile(top+"/outside", []byte("made-up"), 0o644), os.Symlink("../outside", top+"/in/link"))
	p, err := policy.Default().With(policy.Setting{Key: "wasm.dirs", Value: top + "/in"})
	must(t, err)
	guard, err := files.NewGuard(p.Guest(), files.View{Workdir: top, Bare: true, Preopens: []files.Preopen{{Path: top + "/in", Name: "."}}})
	must(t, err)
	g := guest{New(guard.NewSession(func(*files.Denial) {}), stdin, stdout, io.Discard), top, make([]byte, 256)}
	t.Cleanup(g.Close)
	return g
}

func (g guest) do(ctx context.Context, name string, args ...uint64) uint16 {
	f, _ := Lookup(name)
	return uint16(g.Call(ctx, f, g.memory, args))
}

func TestErrnosHaveTheNumbersOfTheSpecification(t *testing.T) {
	for err, want := range map[error]uint16{
		unix.EACCES: 2, unix.EDQUOT: 19, unix.EMFILE: 33, unix.ENOSPC: 51, unix.EROFS: 69, unix.EXDEV: 75, errNotCapable: 76,
		&os.PathError{Err: unix.EPIPE}: 64, unix.ENOMEDIUM: 29, context.Canceled: 29,
	} {
		if got := errnoOf(err); got != want {
			t.Errorf("%v: got %d", err, got)
		}
	}
}

func TestOnlyATerminalLooksLikeOne(t *testing.T) {
	outer, terminal, err := pty.Open()
	must(t, err)
	defer outer.Close()
	defer terminal.Close()
	null, err := os.Open(os.DevNull)
	must(t, err)
	defer null.Close()
	for stream, want := range map[io.Reader]bool{terminal: true, null: false, strings.NewReader(""): false} {
		if d := inputStream(stream); (d.kind == kindCharacterDevice && d.rights&(rightSeek|rightTell) == 0) != want {
			t.Errorf("%T: got %+v", stream, d)
		}
	}
}

func TestAGuestCannotRewriteTheFileBehindItsOutput(t *testing.T) {
	log, err := os.Create(t.TempDir() + "/log")
	must(t, err)
	defer log.Close()
	_, err = log.WriteString("earlier ")
	must(t, err)
	g := newGuest(t, strings.NewReader(""), log)
	le.PutUint64(g.memory, 3<<32|8) // a vector of the 3 bytes at 8
	copy(g.memory[8:], "new")
	ctx := t.Context()
	got := []uint16{
		g.do(ctx, "fd_seek", 1, 0, io.SeekStart, 16), g.do(ctx, "fd_pwrite", 1, 0, 1, 0, 16), g.do(ctx, "fd_filestat_set_size", 1, 0),
		g.do(ctx, "fd_filestat_set_times", 1, 0, 0, 5), g.do(ctx, "fd_read", 1, 0, 1, 16),
		g.do(ctx, "fd_fdstat_set_flags", 1, flagNonblock|flagAppend), g.do(ctx, "fd_write", 1, 0, 1, 16), g.do(ctx, "fd_close", 1),
	}
	want := []uint16{errnoOf(unix.ESPIPE), errnoOf(unix.ESPIPE), errnoOf(unix.EINVAL), errnoOf(unix.EBADF), errnoOf(unix.EBADF), 0, 0, 0}
	flags, err := unix.FcntlInt(log.Fd(), unix.F_GETFL, 0)
	must(t, err)
	if content, _ := os.ReadFile(log.Name()); !slices.Equal(got, want) || string(content) != "earlier new" || flags&unix.O_APPEND != 0 {
		t.Errorf("got %v, %q and the flags %#x", got, content, flags)
	}
}

func TestAPollEndsWithTheContext(t *testing.T) {
	silent, open, err := os.Pipe()
	must(t, err)
	defer silent.Close()
	defer open.Close()
	g := newGuest(t, silent, io.Discard)
	for _, kind := range []byte{eventRead, eventClock} {
		g.memory[8] = kind
		le.PutUint64(g.memory[24:], 1<<64-1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		if errno := g.do(ctx, "poll_oneoff", 0, 64, 1, 128); errno == 0 {
			t.Errorf("an event of the kind %d came", kind)
		}
		cancel()
	}
}

// FuzzCalls makes calls of 10 bytes each: one chooses the function, and the others are its arguments.
// They are small, so no file grows large.
func FuzzCalls(f *testing.F) {
	names := strings.Fields(`path_open fd_read fd_write fd_pread fd_pwrite fd_readdir fd_seek fd_tell fd_close fd_renumber fd_advise
		fd_allocate fd_fdstat_get fd_fdstat_set_flags fd_fdstat_set_rights fd_filestat_get fd_filestat_set_size fd_filestat_set_times
		fd_prestat_get fd_prestat_dir_name path_create_directory path_filestat_get path_filestat_set_times path_link path_readlink
		path_remove_directory path_rename path_symlink path_unlink_file poll_oneoff sock_recv`)
	// The memory has a vector at 0, and paths from 8.
	memory := []byte("\x80\x00\x00\x00\x20\x00\x00\x00f../outside.link")
	for _, path := range [][2]byte{{8, 1}, {9, 10}, {20, 4}} {
		f.Add(memory, []byte{0, 3, 1, path[0], path[1], openCreate, 0, 0, 0, 64, 1, 4, 0, 1, 64, 0, 0, 0, 0, 0, 2, 4, 0, 1, 64, 0, 0, 0, 0, 0})
	}
	f.Fuzz(func(t *testing.T, memory, calls []byte) {
		g := newGuest(t, strings.NewReader("input"), io.Discard)
		copy(g.memory, memory)
		ended, cancel := context.WithCancel(t.Context())
		cancel() // so that no poll waits
		for call := range slices.Chunk(calls, 10) {
			args := make([]uint64, 9)
			for i, b := range call[1:] {
				args[i] = uint64(b)
			}
			g.do(ended, names[int(call[0])%len(names)], args...)
		}
		secret := []byte("made-up")
		entries, _ := os.ReadDir(g.top)
		if content, _ := os.ReadFile(g.top + "/outside"); !bytes.Equal(content, secret) || len(entries) > 2 {
			t.Errorf("outside are %v, and the file holds %q", entries, content)
		}
		if bytes.Contains(g.memory, secret) && !bytes.Contains(memory, secret) {
			t.Error("the guest has read the file outside")
		}
	})
}
