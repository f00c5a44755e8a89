package gitmeta

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Index returns the path of the work tree's index.
func (t WorkTree) Index() string { return t.repo.dir + "/index" }

// Info returns the path of a file in the repository's folder "info".
func (t WorkTree) Info(name string) string { return t.repo.common + "/info/" + name }

// Excludes reports whether a pattern covers a file or one of its folders. Unlike
// [Ignore.Ignored], it does not read the index.
func (g *Ignore) Excludes(file string) bool {
	parts := strings.Split(file, "/")
	for n := range parts {
		if g.excluded(parts[:n+1], n < len(parts)-1) {
			return true
		}
	}
	return false
}

// ReadOrCreate returns the text of a file in "info", and makes an empty one if there is none.
// It follows no symlink.
func ReadOrCreate(file string) (string, error) {
	gitFolder, err := hostpath.Open(filepath.Dir(filepath.Dir(file)), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	defer gitFolder.Close()
	_ = unix.Mkdirat(int(gitFolder.Fd()), "info", 0o777) // the next step fails if it is still missing
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CREAT | unix.O_NONBLOCK | unix.O_CLOEXEC, Mode: 0o666, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(gitFolder.Fd()), "info/"+filepath.Base(file), &how)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: file, Err: err}
	}
	f := os.NewFile(uintptr(fd), file)
	defer f.Close()
	// The text goes into the sandbox, so the file must not be a secret's other name.
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Nlink != 1 || st.Size > 1<<20 {
		return "", errors.New(file + " is not a plain file of up to 1 MiB, with one name")
	}
	text, err := io.ReadAll(io.LimitReader(f, st.Size))
	return string(text), err
}

// ForgetSizes clears the size that the index has cached for each of the files. Git does that
// itself to an entry that it cannot trust, and then compares the content. Nothing that is staged
// changes. It takes git's lock, and fails if git holds that.
func (t WorkTree) ForgetSizes(files map[string]bool) error {
	// While the lock is held, the user's own git commands fail.
	if index, _, err := t.withoutSizes(files); index == nil {
		return err
	}
	dir, err := hostpath.Open(t.repo.dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	at := int(dir.Fd())
	fd, err := unix.Openat(at, "index.lock", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	lock := os.NewFile(uintptr(fd), "index.lock")
	index, st, err := t.withoutSizes(files)
	if index != nil {
		_, err = lock.Write(index)
		// Git distrusts each entry that is as new as the index, so the index must not get newer.
		times := []unix.Timeval{unix.NsecToTimeval(st.Atim.Nano()), unix.NsecToTimeval(st.Mtim.Nano())}
		err = errors.Join(err, unix.Futimes(fd, times), lock.Chown(int(st.Uid), int(st.Gid)), lock.Chmod(os.FileMode(st.Mode&0o777)))
	}
	if err = errors.Join(err, lock.Close()); err == nil && index != nil {
		if err = unix.Renameat(at, "index.lock", at, "index"); err == nil {
			return nil
		}
	}
	return errors.Join(err, unix.Unlinkat(at, "index.lock", 0))
}

// withoutSizes returns the changed index, or nil if there is nothing to change.
func (t WorkTree) withoutSizes(files map[string]bool) (index []byte, st unix.Stat_t, err error) {
	const sizeAt, largest = 36, 256 << 20
	f, err := hostpath.Open(t.Index(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, st, err
	}
	defer f.Close()
	if unix.Fstat(int(f.Fd()), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size > largest {
		return nil, st, errIndex
	}
	index = make([]byte, st.Size)
	if _, err := io.ReadFull(f, index); err != nil {
		return nil, st, err
	}
	hash := sha1.New()
	if hashSizeIn(t.config) == sha256.Size {
		hash = sha256.New()
	}
	rest, changed := bytes.NewReader(index), false
	in, start := bufio.NewReaderSize(rest, 2*maxIndexPath), 12 // the first entry follows the header
	err = readEntries(in, hash.Size(), func(e *indexEntry) {
		if size := index[start+sizeAt:][:4]; files[string(e.path)] && string(size) != "\x00\x00\x00\x00" {
			changed = true
			clear(size)
		}
		start = len(index) - rest.Len() - in.Buffered()
	})
	body := len(index) - hash.Size()
	if err != nil || !changed || body < start {
		return nil, st, err
	}
	hash.Write(index[:body])
	return hash.Sum(index[:body]), st, nil
}
