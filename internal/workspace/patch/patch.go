// Package patch writes changes to files in the form that `git apply` takes.
package patch

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// The modes that git knows.
const (
	Regular    = 0o100644
	Executable = 0o100755
	Symlink    = 0o120000
)

// maxText bounds the memory of a comparison. Larger files are streamed as binary.
const maxText = 16 << 20

// Version is a file before or after a change. The zero Version is no file.
type Version struct {
	Mode    uint32
	Content *io.SectionReader
}

// Write writes the change of one file, or nothing if git would see none. Errors
// in writing are left for w's Flush.
func Write(w *bufio.Writer, name string, before, after Version) error {
	if before.Mode != 0 && after.Mode != 0 && (before.Mode == Symlink) != (after.Mode == Symlink) {
		if err := Write(w, name, before, Version{}); err != nil {
			return err
		}
		before = Version{}
	}
	from, err := load("a/"+name, before)
	if err != nil {
		return err
	}
	to, err := load("b/"+name, after)
	if err != nil || from.id == to.id && before.Mode == after.Mode {
		return err
	}
	fmt.Fprintf(w, "diff --git %s %s\n", quote("a/"+name), quote("b/"+name))
	mode := ""
	switch {
	case before.Mode == 0:
		fmt.Fprintf(w, "new file mode %o\n", after.Mode)
	case after.Mode == 0:
		fmt.Fprintf(w, "deleted file mode %o\n", before.Mode)
	case before.Mode != after.Mode:
		fmt.Fprintf(w, "old mode %o\nnew mode %o\n", before.Mode, after.Mode)
	default:
		mode = fmt.Sprintf(" %o", after.Mode)
	}
	if from.id == to.id {
		return nil
	}
	if from.binary || to.binary {
		fmt.Fprintf(w, "index %x..%x%s\nGIT binary patch\n", from.id, to.id, mode)
		return writeLiteral(w, after)
	}
	fmt.Fprintf(w, "index %x..%x%s\n", from.id[:6], to.id[:6], mode)
	if _, hunks, differ := bytes.Cut(diff.Diff("a", from.text, "b", to.text), []byte("+++ b\n")); differ {
		fmt.Fprintf(w, "--- %s\n+++ %s\n%s", from.label, to.label, hunks)
	}
	return nil
}

// Comment writes a remark about a path, which git skips. It must come before the first change.
func Comment(w *bufio.Writer, remark, name string) {
	fmt.Fprintf(w, "# %s %s\n", remark, quote(name))
}

// RemoveEmptyFolder writes the removal of an empty folder. The format has no folders, but
// git takes one for a submodule that is not checked out, and removes that with rmdir.
func RemoveEmptyFolder(w *bufio.Writer, name string) {
	fmt.Fprintf(w, "diff --git %s %s\ndeleted file mode 160000\n", quote("a/"+name), quote("b/"+name))
}

// blob is a version that has been read.
type blob struct {
	label  string
	id     [sha1.Size]byte // as git names it
	text   []byte
	binary bool
}

func load(name string, v Version) (b blob, err error) {
	if v.Mode == 0 {
		return blob{label: "/dev/null"}, nil
	}
	b.label = quote(name)
	if strings.Contains(name, " ") {
		b.label += "\t"
	}
	hash, size := sha1.New(), v.Content.Size()
	fmt.Fprintf(hash, "blob %d\x00", size)
	content := io.TeeReader(io.NewSectionReader(v.Content, 0, size), hash)
	b.binary = size > maxText
	if b.binary {
		_, err = io.Copy(io.Discard, content)
	} else {
		b.text, err = io.ReadAll(content)
		b.binary = bytes.IndexByte(b.text, 0) >= 0
	}
	hash.Sum(b.id[:0])
	return b, err
}

// quote writes a name as git does: in quotes and octal, if it is not plain ASCII.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			b.WriteString(`\` + string(c))
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) {
		return name
	}
	return `"` + b.String() + `"`
}

func writeLiteral(w *bufio.Writer, v Version) error {
	content := io.NewSectionReader(strings.NewReader(""), 0, 0)
	if v.Mode != 0 {
		content = io.NewSectionReader(v.Content, 0, v.Content.Size())
	}
	fmt.Fprintf(w, "literal %d\n", content.Size())
	lines := &base85{w: w}
	packed := zlib.NewWriter(lines)
	if _, err := io.Copy(packed, content); err != nil {
		return err
	}
	if err := packed.Close(); err != nil {
		return err
	}
	lines.endLine()
	return w.WriteByte('\n')
}

// base85 writes lines of up to 52 bytes, each after a letter for its length.
type base85 struct {
	w    *bufio.Writer
	line []byte
}

const (
	lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	digits  = "0123456789" + lengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (b *base85) Write(data []byte) (int, error) {
	for _, c := range data {
		b.line = append(b.line, c)
		if len(b.line) == len(lengths) {
			b.endLine()
		}
	}
	return len(data), nil
}

func (b *base85) endLine() {
	if len(b.line) == 0 {
		return
	}
	out := append(b.w.AvailableBuffer(), lengths[len(b.line)-1])
	b.line = append(b.line, 0, 0, 0)
	for rest := b.line; len(rest) >= 4; rest = rest[4:] {
		group := uint32(rest[0])<<24 | uint32(rest[1])<<16 | uint32(rest[2])<<8 | uint32(rest[3])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			out = append(out, digits[group/unit%85])
		}
	}
	_, _ = b.w.Write(append(out, '\n')) // the writer remembers
	b.line = b.line[:0]
}
