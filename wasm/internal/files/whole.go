package files

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// locateText is locate for a path in a request, where ".." may be percent-encoded.
func (g *Guard) locateText(path string, a access) (string, error) {
	path = g.Absolute(path)
	target, err := g.locate(path, a)
	var denial *Denial
	if errors.As(err, &denial) && denial.Request.Value == path && denial.Reason == ByPolicy || len(path) >= unix.PathMax {
		return "", err
	}
	if slices.Contains(strings.FieldsFunc(unescaped(path), func(r rune) bool { return r == '/' || r == '\\' }), "..") {
		return "", &Denial{Request: policy.Capability{Kind: a.kind(), Value: path}, Reason: Traversal}
	}
	return target, err
}

// unescaped undoes percent-encoding, however often it was applied.
func unescaped(text string) string {
	var out []byte
	for _, c := range []byte(text) {
		for out = append(out, c); len(out) >= 3 && out[len(out)-3] == '%'; {
			b, err := strconv.ParseUint(string(out[len(out)-2:]), 16, 8)
			if err != nil {
				break
			}
			out = append(out[:len(out)-3], byte(b))
		}
	}
	return string(out)
}

// ReadFile returns a file's content, if that is at most limit bytes.
func (g *Guard) ReadFile(path string, limit int) ([]byte, error) {
	target, err := g.locateText(path, access{level: policy.LevelRead})
	if err != nil {
		return nil, err
	}
	f, err := openResolved(target, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if g.Level(target, false) < policy.LevelRead {
		return nil, unix.EISDIR // it was one when it was judged
	}
	content, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("the file is larger than %d MiB", limit>>20)
	}
	return content, bare(err)
}

// WriteFile creates or replaces a file.
func (g *Guard) WriteFile(path, content string) error {
	target, err := g.locateText(path, access{level: policy.LevelWrite})
	if err != nil {
		return err
	}
	f, err := openResolved(target, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return bare(errors.Join(err, f.Close()))
}

// List returns the sorted names in a folder, if they take at most limit bytes.
func (g *Guard) List(path string, limit int) ([]string, error) {
	target, err := g.locateText(path, access{level: policy.LevelRead, asFolder: true})
	if err != nil {
		return nil, err
	}
	f, err := openResolved(target, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for names, size := []string{}, 0; size <= limit; {
		entries, err := f.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			slices.Sort(names)
			return names, nil
		} else if err != nil {
			return nil, bare(err)
		}
		for _, entry := range entries {
			if g.shows(target, entry.Name(), entry.IsDir()) {
				names, size = append(names, entry.Name()), size+len(entry.Name())
			}
		}
	}
	return nil, fmt.Errorf("the names take more than %d MiB", limit>>20)
}
