package warm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
)

// TooLarge is the error for a transfer that passes a limit.
type TooLarge struct {
	Bytes int64
	// Setting is the name by which the limit is raised.
	Setting string
}

func (e TooLarge) Error() string {
	return fmt.Sprintf("it is larger than the %d bytes that %s allows", e.Bytes, e.Setting)
}

// A Download is a regular file that is open for reading, with the secrets overwritten by stars.
// It is for one goroutine at a time.
type Download struct {
	*io.SectionReader
	// Version changes when the file does.
	Version string
	file    *os.File
	blotter *capture.Blotter
}

// Download opens a regular file of any size as the sandbox's commands see it.
func (s *Sandbox) Download(name string) (*Download, error) {
	f, _, err := s.openToRead(name, false)
	if err != nil {
		return nil, err
	}
	return s.download(f)
}

// download takes f over.
func (s *Sandbox) download(f *os.File) (*Download, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	blotter := s.Secrets.Blotter(f)
	return &Download{io.NewSectionReader(blotter, 0, st.Size), fmt.Sprintf("%x-%x-%x", st.Ino, st.Size, st.Ctim.Nano()), f, blotter}, nil
}

// Close releases the file.
func (d *Download) Close() {
	d.blotter.Wipe()
	d.file.Close()
}

// Uploaded is the result of an upload.
type Uploaded struct {
	Changed
	// Size is the number of bytes in the files that were written.
	Size int64 `json:"size"`
}

// Upload is [Sandbox.WriteFile] for content of any size. It changes nothing until body has
// ended well, and it returns body's error as it is. The caller bounds body.
func (s *Sandbox) Upload(name string, body io.Reader) (u Uploaded, err error) {
	if _, err := s.locate(policy.FileWrite, name, false); err != nil {
		return u, err
	}
	content, err := receive(body)
	if err != nil {
		return u, err
	}
	defer content.close()
	u.Size = content.size
	u.Changed, err = s.change(func() (string, error) {
		// Commands may have changed the path while the body arrived.
		at, err := s.locate(policy.FileWrite, name, false)
		if err != nil {
			return "", err
		}
		return at.path(), s.explain(policy.FileWrite, at.path(), s.write(at, content.data, content.size))
	})
	return u, err
}

// heldInMemory is the size from which a body goes to a disk.
const heldInMemory = 64 << 10

// received is a whole body, in memory or in a file without a name that no sandbox can reach.
type received struct {
	data  io.ReadSeeker
	size  int64
	close func()
}

func receive(body io.Reader) (received, error) {
	start, err := io.ReadAll(io.LimitReader(body, heldInMemory))
	if err != nil || len(start) < heldInMemory {
		return received{bytes.NewReader(start), int64(len(start)), func() {}}, err
	}
	f, err := namelessFile()
	if err != nil {
		return received{}, err
	}
	// Without ReadFrom, the copy keeps to this buffer and returns body's own error.
	size, err := io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{io.MultiReader(bytes.NewReader(start), body)}, make([]byte, 2*heldInMemory))
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return received{}, err
	}
	return received{f, size, func() { f.Close() }}, nil
}

// namelessFile tries /tmp last, since that is often in memory.
func namelessFile() (f *os.File, err error) {
	places := []string{"/var/tmp", os.TempDir()}
	if cache, err := xdg.Cache(); err == nil && os.MkdirAll(cache, 0o700) == nil {
		places = append([]string{cache}, places...)
	}
	for _, dir := range places {
		if f, err = os.CreateTemp(dir, "upload-"); err == nil {
			_ = os.Remove(f.Name()) // it was made a moment ago
			return f, nil
		}
	}
	return nil, fmt.Errorf("no place for the upload: %v\n  name a writable folder in XDG_CACHE_HOME", err) //nolint:errorlint // the errno is not about the client's path
}
