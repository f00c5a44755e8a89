package delta

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/patch"
	"github.com/isolate/isolate/report"
)

// Patch writes the changes as a patch that `git apply` takes in the workspace. It
// returns those that it had to leave out: what a merge refuses, what lies in a
// .git, and files of the host's that cannot be read.
func (d *Delta) Patch(w io.Writer) (omitted []Change, err error) {
	changes, err := d.Changes()
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	out := bufio.NewWriter(w)
	err = d.withTrees(func(root, upper beneath.Dir) error {
		for _, c := range changes {
			switch {
			case c.Touched || c.New == Special:
			case c.Refusal != "" || strings.Contains("/"+strings.ToLower(c.Path)+"/", "/.git/"):
				omitted = append(omitted, c)
			default:
				if err := writeChange(out, root, upper, &c); errors.Is(err, unix.EACCES) {
					omitted = append(omitted, c)
				} else if err != nil {
					return fmt.Errorf("%s: %w", c.Path, err)
				}
			}
		}
		return nil
	})
	return omitted, errors.Join(err, out.Flush())
}

func writeChange(w *bufio.Writer, root, upper beneath.Dir, c *Change) (err error) {
	var before, after patch.Version
	switch c.Old {
	case Symlink:
		target, err := readlink(root, c.Path)
		if err != nil {
			return err
		}
		before = linkVersion(target)
	case File:
		f, err := openHost(root, c.Path)
		if err != nil {
			return err
		}
		defer f.Close()
		if before, err = fileVersion(f, c.host.Mode); err != nil {
			return err
		}
	}
	switch c.New {
	case Symlink:
		after = linkVersion(string(c.entry.Target))
	case File:
		f, err := openOwn(upper, c.Path)
		if err != nil {
			return err
		}
		defer f.Close()
		if after, err = fileVersion(f, c.entry.Mode); err != nil {
			return err
		}
	}
	return patch.Write(w, c.Path, before, after)
}

func linkVersion(target string) patch.Version {
	return patch.Version{Mode: patch.Symlink, Content: io.NewSectionReader(strings.NewReader(target), 0, int64(len(target)))}
}

func fileVersion(f *os.File, mode uint32) (patch.Version, error) {
	size, err := f.Seek(0, io.SeekEnd)
	v := patch.Version{Mode: patch.Regular, Content: io.NewSectionReader(f, 0, size)}
	if mode&unix.S_IXUSR != 0 {
		v.Mode = patch.Executable
	}
	return v, err
}

// String returns the change as one line of a summary, safe for a terminal.
func (c Change) String() string {
	mark, name, note := "M", c.Path, ""
	if c.New == Folder || c.Old == Folder && c.New == Nothing {
		name += "/"
	}
	switch {
	case c.Refusal != "":
		mark, note = "!", "  (refused: "+c.Refusal+")"
	case c.New == Special:
		mark, note = "!", "  (a special file, which is dropped)"
	case c.Touched:
		mark = "T"
	case c.Old == Nothing:
		mark = "A"
	case c.New == Nothing:
		mark = "D"
	}
	if c.Conflict != "" {
		note = "  (conflict: " + c.Conflict + " on the host)"
	}
	return report.Printable(mark + " " + name + note)
}
