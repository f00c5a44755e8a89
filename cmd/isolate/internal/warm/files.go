package warm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Bounds on a file that is held in memory, and on a listing.
const (
	MaxFile    = 10 << 20
	MaxEntries = 10_000
)

// ErrTooLarge is wrapped by the error for a file of more than [MaxFile] bytes.
var ErrTooLarge = fmt.Errorf("it is larger than %d MiB", MaxFile>>20)

// File is what was read from a regular file.
type File struct {
	// Path has no symlinks.
	Path string
	// Content has the secrets masked.
	Content string
}

// ReadFile reads a regular file as the sandbox's commands see it.
func (s *Sandbox) ReadFile(name string) (File, error) {
	f, path, err := s.openToRead(name, false)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if err == nil && len(content) > MaxFile {
		err = ErrTooLarge
	}
	if err != nil {
		return File{}, s.explain(policy.FileRead, path, err)
	}
	return File{s.Mask(path), s.Mask(string(content))}, nil
}

func (s *Sandbox) openToRead(name string, isDir bool) (*os.File, string, error) {
	at, err := s.locate(policy.FileRead, name, isDir)
	if err != nil {
		return nil, "", err
	}
	if len(at.missing) > 0 {
		return nil, "", s.notFound(at)
	}
	f, err := s.open(at.path(), os.O_RDONLY, isDir)
	return f, at.path(), s.explain(policy.FileRead, at.path(), err)
}

// WriteFile replaces the content of a regular file, or creates it and the folders on
// the way, as a command in the sandbox could.
func (s *Sandbox) WriteFile(name string, content []byte) (Changed, error) {
	return s.change(func() (string, error) {
		at, err := s.locate(policy.FileWrite, name, false)
		if err != nil {
			return "", err
		}
		if len(content) > MaxFile {
			return "", s.explain(policy.FileWrite, at.path(), ErrTooLarge)
		}
		return at.path(), s.explain(policy.FileWrite, at.path(), s.write(at, bytes.NewReader(content), int64(len(content))))
	})
}

// write replaces a file's content in place, so that its mode and its other names stay.
func (s *Sandbox) write(at place, content io.Reader, size int64) error {
	defer s.lockToWrite(at.path())()
	if err := s.checkRoom(at, size, at.stat); err != nil {
		return err
	}
	if err := s.makeParents(at); err != nil {
		return err
	}
	// Truncating from inside clears a setuid bit, which a write by root would keep.
	f, err := s.open(at.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, false)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// makeParents makes the missing folders above a place.
func (s *Sandbox) makeParents(at place) error {
	for dir, i := at.existing, 0; i < len(at.missing)-1; i++ {
		dir += "/" + at.missing[i]
		if err := s.mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// mkdir has the sandbox make a folder, so that a command's rights apply.
func (s *Sandbox) mkdir(name string, perm fs.FileMode) error {
	dir, err := s.Launcher.OpenFile(name, os.O_CREATE|unix.O_DIRECTORY, perm)
	if err != nil {
		return err
	}
	return dir.Close()
}

// Entry is a name in a folder.
type Entry struct {
	Name string `json:"name"`
	// Type is "file", "dir", "symlink" or "other".
	Type     string    `json:"type"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
}

// Listing is the content of a folder.
type Listing struct {
	Path    string  `json:"path"`
	Entries []Entry `json:"entries"`
	// Truncated is set when the folder has more than [MaxEntries].
	Truncated bool `json:"truncated"`
	// Violations are names that look like prompt injection.
	Violations []report.Violation `json:"violations"`
}

// List lists a folder as the sandbox's commands see it, in order of name.
func (s *Sandbox) List(name string) (Listing, error) {
	dir, path, err := s.openToRead(name, true)
	if err != nil {
		return Listing{}, err
	}
	defer dir.Close()
	// Not ReadDir, whose entries look up their details by path, and so on the host.
	names, err := dir.Readdirnames(MaxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return Listing{}, s.explain(policy.FileRead, path, err)
	}
	slices.Sort(names)
	listing := Listing{Path: s.Mask(path), Entries: []Entry{}, Truncated: len(names) > MaxEntries}
	names = names[:min(len(names), MaxEntries)]
	for _, name := range names {
		var st unix.Stat_t
		entry := Entry{Name: s.Mask(name), Type: "other"}
		if err := unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW); err == nil {
			entry.Type, entry.Size, entry.Modified = typeName(st.Mode), st.Size, clampedTime(st.Mtim)
		} else if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		listing.Entries = append(listing.Entries, entry)
	}
	listing.Violations = s.Flag(listing.Path, strings.Join(names, "\n"))
	return listing, nil
}

// clampedTime keeps a time within the years that JSON can hold.
func clampedTime(t unix.Timespec) time.Time {
	const lastSecondOf9999 = 253402300799
	return time.Unix(min(max(t.Sec, 0), lastSecondOf9999), 0).UTC()
}

func typeName(mode uint32) string {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "dir"
	case unix.S_IFLNK:
		return "symlink"
	}
	return "other"
}
