package warm

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// An Archive is a folder that has been measured, and can be written as tar. It holds what
// the sandbox's commands can read, and follows no symlink. A hard link is a file of its own.
type Archive struct {
	// Omitted counts the names that commands see and that it leaves out: what they cannot
	// read, what is masked, and FIFOs, sockets and devices. A folder counts once.
	Omitted int
	sandbox *Sandbox
	top     node
	limit   TooLarge
}

// blockSize is that of tar's headers, each of which counts towards the limit.
const blockSize = 512

// Pack measures a folder, and fails if its archive would pass the limit.
func (s *Sandbox) Pack(ctx context.Context, name string, limit TooLarge) (*Archive, error) {
	dir, path, err := s.openToRead(name, true)
	if err != nil {
		return nil, err
	}
	dir.Close()
	a := &Archive{sandbox: s, top: node{path: path}, limit: limit}
	a.Omitted, err = a.walk(ctx, func(*tar.Header, io.Reader) error { return nil })
	return a, s.explain(policy.FileRead, path, err)
}

// Write writes the folder as it is now. After an error, w does not hold a whole archive.
func (a *Archive) Write(ctx context.Context, w io.Writer) error {
	out, buffer := tar.NewWriter(w), make([]byte, heldInMemory)
	_, err := a.walk(ctx, func(header *tar.Header, content io.Reader) error {
		err := out.WriteHeader(header)
		if err == nil && content != nil {
			_, err = io.CopyBuffer(out, content, buffer) // for a file that has shrunk, out fails next
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// walk calls add for each entry, parents first. content is nil for all but files.
func (a *Archive) walk(ctx context.Context, add func(header *tar.Header, content io.Reader) error) (omitted int, err error) {
	s, room := a.sandbox, a.limit.Bytes
	var visit func(node) error
	visit = func(n node) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		header, content, err := a.entry(n)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case errors.Is(err, fs.ErrPermission), errors.Is(err, errSpecial), errors.As(err, new(*refusal)):
			omitted++
			return nil
		case err != nil:
			return failedAt(n.path, err)
		}
		if content != nil {
			defer content.Close()
		}
		if room -= blockSize; header.Size > room {
			return a.limit
		}
		room -= header.Size
		if content != nil {
			return add(header, content)
		}
		if err := add(header, nil); err != nil || !n.is(unix.S_IFDIR) {
			return err
		}
		err = s.eachChild(n, visit)
		if errors.Is(err, fs.ErrPermission) {
			omitted++
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	err = s.eachChild(a.top, visit)
	return omitted, err
}

// entry returns a node's header and, for a file, its content, which the caller closes.
func (a *Archive) entry(n node) (*tar.Header, *Download, error) {
	s := a.sandbox
	header := &tar.Header{
		Name: s.Mask(strings.TrimPrefix(n.path[len(a.top.path):], "/")), Mode: int64(n.stat.Mode & 0o777), ModTime: clampedTime(n.stat.Mtim),
	}
	if n.is(unix.S_IFDIR) {
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		return header, nil, nil
	}
	if refused := s.refusalOf(policy.FileRead, n.path, false, true); refused != nil {
		return nil, nil, refused
	}
	if n.is(unix.S_IFLNK) {
		header.Typeflag, header.Linkname = tar.TypeSymlink, s.Mask(n.target)
		return header, nil, nil
	} else if !n.is(unix.S_IFREG) {
		return nil, nil, errSpecial
	}
	f, err := s.open(n.path, os.O_RDONLY, false)
	if err != nil {
		return nil, nil, err
	}
	content, err := s.download(f)
	if err != nil {
		return nil, nil, err
	}
	header.Typeflag, header.Size = tar.TypeReg, content.Size()
	return header, content, nil
}
