package private

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
)

// A folder of hooks that is larger than this stays read-only, since each start would copy it.
const maxHookFiles, maxHookBytes = 200, 1 << 20

// hooks is a private folder of hooks.
type hooks struct {
	path string
	// given are the files that it started with, by their relative paths.
	given map[string]nsinit.Mount
	dir   *os.File
}

// AddHooks puts a copy in the place of a folder that l has made read-only. It does nothing if
// the folder cannot be copied, or if mayWrite is false for anything in it.
func (p *Copies) AddHooks(l *plan.Plan, path string, mayWrite func(path string) bool) {
	files, err := readHooks(path)
	if err != nil {
		return
	}
	for rel := range files {
		if !mayWrite(path + "/" + rel) {
			return
		}
	}
	if !l.ReplaceCovers(nsinit.Mount{Kind: nsinit.Scratch, Target: path, Mode: 0o755}, "") {
		return
	}
	for rel, m := range files {
		m.Target = path + "/" + rel
		l.Add(m)
	}
	p.hooks = append(p.hooks, &hooks{path: path, given: files})
}

// NameHooks tells the user of the hooks that are thrown away. No command may be left.
func (p *Copies) NameHooks() {
	p.opening.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.hooks {
		if h.dir == nil {
			continue
		}
		files, err := readHooks("/proc/self/fd/" + strconv.Itoa(int(h.dir.Fd())))
		var changed []string
		var texts strings.Builder
		both := maps.Clone(files)
		maps.Copy(both, h.given)
		for _, rel := range slices.Sorted(maps.Keys(both)) {
			if now, was := files[rel], h.given[rel]; now.Kind != was.Kind || now.Source != was.Source || (now.Mode^was.Mode)&0o100 != 0 {
				changed = append(changed, rel)
				texts.WriteString(now.Source)
			}
		}
		if err != nil {
			changed = append(changed, "more that cannot be listed")
		}
		p.tellOfHooks(h.path, changed, texts.String())
	}
}

var errNotCopied = errors.New("too large, or not made of readable files, folders and symlinks")

// readHooks returns the steps that would make what is in dir, by relative path and without
// their targets. It leaves out git's samples. With an error it returns what it has read.
func readHooks(dir string) (map[string]nsinit.Mount, error) {
	files, size, tree := map[string]nsinit.Mount{}, int64(0), os.DirFS(dir)
	return files, fs.WalkDir(tree, ".", func(rel string, e fs.DirEntry, err error) error {
		if err != nil || rel == "." || e.Type().IsRegular() && strings.HasSuffix(rel, ".sample") {
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		var m nsinit.Mount
		switch size += info.Size(); {
		case size > maxHookBytes || len(files) >= maxHookFiles || !readableInside(info):
			err = errNotCopied
		case e.IsDir():
			m.Kind = nsinit.Folder
		case e.Type() == fs.ModeSymlink:
			m.Kind = nsinit.Symlink
			m.Source, err = fs.ReadLink(tree, rel)
		case e.Type().IsRegular():
			var text []byte
			text, err = fs.ReadFile(tree, rel)
			m = nsinit.Mount{Kind: nsinit.File, Source: string(text), Mode: uint32(info.Mode().Perm())}
		default:
			err = errNotCopied
		}
		if err == nil {
			files[rel] = m
		}
		return err
	})
}

// readableInside reports whether commands could surely read a file themselves. Root can read
// more outside a sandbox than inside.
func readableInside(info fs.FileInfo) bool {
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && (os.Geteuid() != 0 || st.Uid == 0 || st.Mode&0o004 != 0)
}
