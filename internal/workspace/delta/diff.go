package delta

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/patch"
	"github.com/isolate/isolate/report"
)

// Patch writes the changes as a patch that `git apply` takes in the workspace. It
// returns those that it had to leave out: what a merge refuses, what lies in a
// .git, files of the host's that cannot be read, and the content of vast sparse files.
// Modes that git cannot express come first, as comments.
func (d *Delta) Patch(w io.Writer) (omitted []Change, err error) {
	changes, err := d.Changes()
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	out := bufio.NewWriter(w)
	for _, c := range changes {
		writeMode(out, &c)
	}
	inTheWay := emptyFoldersInTheWay(changes)
	err = d.withTrees(func(root, upper beneath.Dir) error {
		for _, c := range changes {
			switch {
			case c.Touched || c.New == Special:
			case c.Refusal != "" || inGitFolder(c.Path):
				omitted = append(omitted, c)
			case c.New == Nothing && inTheWay[c.Path]:
				patch.RemoveEmptyFolder(out, c.Path)
			default:
				if err := writeChange(out, root, upper, &c); errors.Is(err, unix.EACCES) || errors.Is(err, errSparse) {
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

func inGitFolder(rel string) bool { return strings.Contains("/"+strings.ToLower(rel)+"/", "/.git/") }

// writeMode notes a mode that the rest of the patch would not show. Git knows only
// whether a file is executable.
func writeMode(w *bufio.Writer, c *Change) {
	if c.New != File && c.New != Folder || c.Touched || c.Refusal != "" || inGitFolder(c.Path) {
		return
	}
	// The group may write or not, as the umask has it.
	usual := func(mode uint32) bool { return mode&^0o020 == 0o755 || c.New == File && mode&^0o020 == 0o644 }
	before, after := c.host.Mode&0o1777, c.entry.Mode
	switch {
	case c.Old != c.New:
		if !usual(after) {
			patch.Comment(w, fmt.Sprintf("mode %04o", after), c.Path)
		}
	case before == after, c.New == File && before^after == 0o111 && usual(before) && usual(after):
	default:
		patch.Comment(w, fmt.Sprintf("mode %04o -> %04o", before, after), c.Path)
	}
}

// emptyFoldersInTheWay returns the empty folders inside a folder that becomes a file or a
// symlink. Git removes only the folders that it empties itself.
func emptyFoldersInTheWay(changes []Change) map[string]bool {
	parents, written := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		parents[path.Dir(c.Path)] = true
		written[c.Path] = written[c.Path] || c.Refusal == "" && (c.New == File || c.New == Symlink)
	}
	found := map[string]bool{}
	for _, c := range changes {
		if c.Old == Folder && c.New == Nothing && !parents[c.Path] {
			for dir := path.Dir(c.Path); dir != "."; dir = path.Dir(dir) {
				found[c.Path] = found[c.Path] || written[dir]
			}
		}
	}
	return found
}

// maxHoles bounds the holes of a file in a patch. Its format cannot express a hole, so each
// zero would be hashed and compressed here, and written to the disk by git.
const maxHoles = 256 << 20

var errSparse = errors.New("the file is too sparse for a patch")

func writeChange(w *bufio.Writer, root, upper beneath.Dir, c *Change) (err error) {
	var before, after patch.Version
	var files []*os.File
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
		files = append(files, f)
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
		files = append(files, f)
		if after, err = fileVersion(f, c.entry.Mode); err != nil {
			return err
		}
	}
	if len(files) == 2 && sameContent(files[0], files[1]) {
		before.Content = io.NewSectionReader(files[0], 0, 0) // only the modes are left to compare
		after.Content, files = before.Content, nil
	}
	for _, f := range files {
		if size, err := f.Seek(0, io.SeekEnd); err == nil && size > maxHoles && holeBytes(f, size) > maxHoles {
			return errSparse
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
	if c.IsFolder() {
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
