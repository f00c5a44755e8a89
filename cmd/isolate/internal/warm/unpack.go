package warm

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// Unpack unpacks a tar archive into a folder, which it makes if need be, as `tar -x` would in the
// sandbox. It changes nothing until body has ended well, and the archive has been found whole,
// within the limit and allowed by the policy. A later refusal, as by the kernel or of an entry
// that a symlink leads out of the folder, leaves the entries before it.
//
// It returns body's error as it is. The caller bounds body.
func (s *Sandbox) Unpack(name string, body io.Reader, limit TooLarge) (u Uploaded, err error) {
	at, err := s.locate(policy.FileWrite, name, true)
	if err != nil {
		return u, err
	}
	archive, err := receive(body)
	if err != nil {
		return u, err
	}
	defer archive.close()
	err = readArchive(archive.data, limit, func(e member) error {
		if e.kind == unix.S_IFDIR { // one that is there already needs no right
			return nil
		}
		return s.refusalOfChange(path.Join(at.path(), e.name), false)
	})
	if err == nil {
		_, err = archive.data.Seek(0, io.SeekStart)
	}
	if err != nil {
		return u, s.explain(policy.FileWrite, at.path(), err)
	}
	u.Changed, err = s.change(func() (string, error) {
		top, err := s.ensureDir(name, 0o777)
		if err != nil {
			return "", err
		}
		into := unpacker{sandbox: s, top: top, limit: limit}
		err = readArchive(archive.data, limit, into.unpack)
		u.Size = into.written
		return top, s.explain(policy.FileWrite, top, err)
	})
	return u, err
}

// A member is an entry of an archive.
type member struct {
	item
	// name is clean and relative, and does not lead upwards.
	name string
	// sameAs is such a name too, if the entry is a hard link.
	sameAs string
}

// readArchive calls use with each member but the top folder, until that fails.
func readArchive(r io.ReadSeeker, limit TooLarge, use func(member) error) error {
	var size int64
	source := &endWatcher{ReadSeeker: r}
	for in := tar.NewReader(source); ; {
		header, err := in.Next()
		switch {
		case errors.Is(err, io.EOF) && source.ended:
			return Invalid("the body is not a whole tar archive: it is empty, or stops before the two blocks of zeros that end one")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return Invalidf("the body is not a whole tar archive without compression: %v", err)
		case header.Typeflag == tar.TypeXGlobalHeader: // as from git archive
			continue
		}
		m, err := memberOf(header)
		if err != nil {
			return err
		}
		// A file with holes can be far larger than its archive.
		if m.size > limit.Bytes-size {
			return limit
		}
		size, m.content = size+m.size, in
		if m.name == "." {
			continue
		}
		if err := use(m); err != nil {
			return err
		}
	}
}

// An endWatcher notes a read past the end. The tar package makes one only in an archive that lacks
// its end marker, as when the program that wrote it failed, and takes that archive for whole.
type endWatcher struct {
	io.ReadSeeker
	ended bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.ReadSeeker.Read(p)
	w.ended = w.ended || n < len(p) && errors.Is(err, io.EOF)
	return n, err
}

func memberOf(header *tar.Header) (m member, err error) {
	m.perm = fs.FileMode(header.Mode).Perm()
	m.modified = unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	if m.name, err = localName(header.Name); err != nil {
		return m, err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		m.kind = unix.S_IFDIR
		return m, nil
	case tar.TypeReg, tar.TypeGNUSparse:
		m.kind, m.size = unix.S_IFREG, header.Size
	case tar.TypeSymlink:
		m.kind, m.target = unix.S_IFLNK, header.Linkname
		if m.target == "" || len(m.target) >= unix.PathMax {
			err = Invalidf("the entry %.200q is a symlink with no usable target", header.Name)
		}
	case tar.TypeLink:
		m.kind = unix.S_IFREG
		m.sameAs, err = localName(header.Linkname)
	default:
		err = Invalidf("the entry %.200q is not a file, a folder or a link", header.Name)
	}
	if err == nil && m.name == "." {
		err = Invalid("an entry of the archive has no name")
	}
	return m, err
}

func localName(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", Invalidf("the archive names %.200q, which may lie outside the folder", name)
	}
	return path.Clean(name), nil
}

// An unpacker makes members in the folder top, whose path has no symlinks.
type unpacker struct {
	sandbox *Sandbox
	top     string
	limit   TooLarge
	written int64
}

func (u *unpacker) unpack(m member) error {
	old, parent, err := u.look(m.name)
	if err != nil {
		return err
	}
	if m.sameAs != "" {
		// It becomes a copy, since the rules may differ for the two names.
		first, _, err := u.look(m.sameAs)
		if err != nil {
			return err
		}
		if !first.is(unix.S_IFREG) {
			return Invalidf("the entry %.200q is a hard link to %.200q, which is no file", m.name, m.sameAs)
		}
		if refused := u.sandbox.refusalOf(policy.FileRead, first.path, false, true); refused != nil {
			return refused
		}
		f, err := u.sandbox.open(first.path, os.O_RDONLY, false)
		if err != nil {
			return failedAt(first.path, err)
		}
		defer f.Close()
		m.content, m.size = io.LimitReader(f, first.stat.Size), first.stat.Size
	}
	if m.size > u.limit.Bytes-u.written {
		return u.limit
	}
	u.written += m.size
	return failedAt(old.path, u.sandbox.replace(old, parent, m.item))
}

// look is [Sandbox.look] for a name that must lie in the folder.
func (u *unpacker) look(name string) (node, place, error) {
	n, parent, err := u.sandbox.look(path.Join(u.top, name))
	if err == nil && !hostpath.Within(parent.path(), u.top) {
		err = Invalid("a symlink leads this entry out of the folder")
	}
	return n, parent, failedAt(path.Join(u.top, name), err)
}
