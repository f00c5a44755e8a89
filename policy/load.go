package policy

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/report"
)

//go:embed presets/*.toml
var presetFiles embed.FS

const maxExtends = 32

// Load reads a policy file and all that it extends. Relative paths in a file
// are relative to the folder that really holds it, after symlinks.
func Load(path string) (*Policy, error) {
	l := loader{policy: *Default()}
	return l.finish(path, l.file(path, origin{}))
}

// Parse reads a policy from TOML. Relative paths in it are relative to the
// current folder.
func Parse(toml []byte) (*Policy, error) {
	l := loader{policy: *Default()}
	return l.finish("policy", l.text("policy", toml, origin{}))
}

// Preset returns one of the policies that [Presets] names.
func Preset(name string) (*Policy, error) {
	l := loader{policy: *Default()}
	return l.finish(name, l.preset(name, origin{}))
}

// LoadOver reads a policy file on top of a preset, as --preset with --policy
// does. A file that has an extends key of its own is an error.
func LoadOver(preset, path string) (*Policy, error) {
	l := loader{policy: *Default()}
	if err := l.preset(preset, origin{}); err != nil {
		return nil, err
	}
	l.over = preset
	return l.finish(path, l.file(path, origin{}))
}

// Presets returns the names of the built-in policies.
func Presets() []string {
	entries, _ := presetFiles.ReadDir("presets") // embedded, so it is there
	var names []string
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".toml"))
	}
	slices.Sort(names)
	return names
}

// loader folds a chain of documents into one policy, the most basic first.
type loader struct {
	policy Policy
	// over is the preset that the caller has already applied.
	over string
	// chain holds the files being read, to find cycles.
	chain []link
	// replaced names the parent's lists that a child has emptied.
	replaced []string
	// parent is the policy that a child started from, or nil.
	parent *Policy
	// layers are the files and presets that were applied.
	layers []Layer
	// copied is set while a [Layer]'s text is read, whose extends key is passed over.
	copied bool
}

type link struct {
	name string
	info fs.FileInfo
}

// located is an error that already says in which document it lies.
type located struct{ error }

func (e located) Unwrap() error { return e.error }

func (l *loader) finish(name string, err error) (*Policy, error) {
	// A child that extends a preset narrows its parent, even if that spares no source code.
	if err == nil && l.parent != nil && sparesWithin(&l.policy, l.parent) != nil {
		l.policy.rules = withoutExceptSource(l.policy.rules)
	}
	if err == nil && l.parent != nil {
		err = prefixed(report.Printable(name), restoreRedacted(&l.policy, l.parent))
	}
	if err == nil {
		err = prefixed(report.Printable(name), l.policy.validate())
	}
	if err != nil {
		return nil, err
	}
	p := l.policy
	return &p, nil
}

func (l *loader) preset(name string, from origin) error {
	normal := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-")
	data, err := presetFiles.ReadFile("presets/" + normal + ".toml")
	if err != nil {
		return fmt.Errorf("unknown preset %q %s", name, spelling.Hint(name, Presets()))
	}
	// The preset's one layer stands for those that it extends too.
	earlier := l.layers
	err = l.text("preset "+normal, data, from)
	l.layers = append(earlier, Layer{Preset: normal}) //nolint:gocritic // see above
	return err
}

func (l *loader) file(name string, from origin) error {
	folder, rest, err := origin{folder: from.folder}.anchor(name)
	if err != nil {
		return err
	}
	// Not cleaned: the kernel decides what ".." means after a symlink.
	path := strings.TrimSuffix(folder, "/") + "/" + strings.TrimPrefix(rest, "/")
	if len(l.chain) > 0 {
		name = filepath.Clean(path)
	}
	name = report.Printable(name)
	data, info, err := readFile(path)
	if err != nil {
		return fmt.Errorf("cannot read the policy %s: %w%s", name, err, nearbyFile(path, err))
	}
	if err := l.enter(link{name, info}); err != nil {
		return err
	}
	// A pipe has no folder, and takes the current one.
	from.folder = ""
	layer := Layer{Name: name, Text: string(data)}
	if info.Mode().IsRegular() {
		resolved, err := filepath.EvalSymlinks(path)
		if err != nil {
			return fmt.Errorf("cannot find the folder of the policy %s: %w", name, err)
		}
		path = filepath.Clean(path)
		if hasDotDot(rest) {
			path = resolved
		}
		from.folder = filepath.Dir(resolved)
		l.policy.sources = added(l.policy.sources, path)
		layer.File, layer.Folder = path, from.folder
	}
	err = l.text(name, data, from)
	l.layers = append(l.layers, layer)
	return err
}

func (l *loader) enter(next link) error {
	for i, earlier := range l.chain {
		if os.SameFile(earlier.info, next.info) {
			var names []string
			for _, file := range l.chain[i:] {
				names = append(names, file.name)
			}
			return fmt.Errorf("the files form a cycle: %s -> %s", strings.Join(names, " -> "), next.name)
		}
	}
	if len(l.chain) >= maxExtends {
		return fmt.Errorf("the chain is longer than %d files", maxExtends)
	}
	l.chain = append(l.chain, next)
	return nil
}

// readFile reads a regular file, or a pipe such as the shell's <(…).
func readFile(path string) ([]byte, fs.FileInfo, error) {
	// Without O_NONBLOCK, opening a FIFO that has no writer waits for ever.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	pipe := info.Mode()&fs.ModeNamedPipe != 0
	switch {
	case info.IsDir():
		return nil, nil, errors.New("it is a folder")
	case !info.Mode().IsRegular() && !pipe && path != os.DevNull:
		return nil, nil, errors.New("it is not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(f, document.MaxSize+1))
	if err == nil && pipe && len(data) == 0 {
		// Most likely its writer failed, and the default may be far wider.
		err = errors.New("it is a pipe that nothing was written to")
	}
	return data, info, err
}

// nearbyFile suggests a file for one that is missing.
func nearbyFile(path string, err error) string {
	if !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	entries, _ := os.ReadDir(filepath.Dir(path)) // no folder, no suggestion
	var names []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".toml") && entry.Name() != filepath.Base(path) {
			names = append(names, entry.Name())
		}
	}
	if near := spelling.Nearest(filepath.Base(path), names); near != "" {
		return fmt.Sprintf(" (did you mean %q?)", near)
	}
	return ""
}

func (l *loader) text(name string, toml []byte, from origin) error {
	doc, err := document.TOML(name, toml)
	if err == nil {
		err = l.document(doc, from)
	}
	if err != nil {
		return located{err}
	}
	return nil
}

func (l *loader) document(doc *document.Document, from origin) error {
	if n := doc.Root.Child("version"); n != nil && n.Text != "1" {
		return doc.Errorf(n.At, "version: this release reads policies of version 1, not %q", n.Text)
	}
	if from.child && l.parent == nil {
		l.parent = new(l.policy)
	}
	b := binder{l, doc, from}
	if n := doc.Root.Child("extends"); n != nil {
		if n.Kind != document.String {
			return b.mismatch("extends", n, "the name of one preset or file")
		}
		if err := l.extend(n.Text, from); errors.As(err, new(located)) {
			return err
		} else if err != nil {
			return doc.Errorf(n.At, "extends: %w", err)
		}
	}
	return b.table("", doc.Root)
}

// extend takes a bare word for a preset, so that no file can shadow one.
func (l *loader) extend(name string, from origin) error {
	switch {
	case l.copied:
		return nil
	case l.over != "":
		return fmt.Errorf("the preset %q was given too (--preset): use one or the other", l.over)
	case !strings.ContainsAny(name, "/."):
		return l.preset(name, from)
	case from.child:
		return errNamesFile(name)
	}
	return l.file(name, from)
}
