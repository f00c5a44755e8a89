package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/glob"
)

// Mount is a host file or folder that a native command sees.
type Mount struct {
	// Path is absolute and clean. Symlinks in it are not resolved.
	Path string
	// Writable is never set in ring 3.
	Writable bool
	// Beneath is set where a child policy chose Path inside a mount of its
	// parent. It is not the caller's word, so Path must be opened from there
	// without following a symlink, and must lift no protection.
	Beneath string
}

// Mounts returns the mounts that the file grants stand for, parents before
// what lies beneath them. It fails for a grant that is neither P nor P/**.
func (p *Policy) Mounts() ([]Mount, error) {
	mounts, err := p.plainMounts()
	if err != nil {
		return nil, err
	}
	for i := range mounts {
		mounts[i].Writable = mounts[i].Writable && p.Ring() < 3
	}
	// The oldest ancestor comes last, and has the last word.
	for n := p.narrowed; n != nil; n = n.parent.narrowed {
		child, parent := n.child, n.parent
		if p.guest {
			child, parent = child.Guest(), parent.Guest() // so that wasm.dirs counts
		}
		chosen, _ := child.plainMounts()
		allowed, _ := parent.plainMounts()
		for i, m := range mounts {
			if mine, _ := deepest(chosen, m.Path); mine.Path == "" || mine.Path != cmp.Or(m.Beneath, m.Path) {
				continue
			}
			around, ok := deepest(allowed, cmp.Or(m.Beneath, m.Path))
			if !ok && p.guest && m.Path == p.sandbox.Root {
				continue // a guest's sandbox mounts the workspace for any grant in it, FileRead(*) too
			} else if !ok {
				// FileRead(/data/*) covers FileRead(/data/sub), but not all in sub.
				return nil, fmt.Errorf("%w: %q is in none of its mounts", ErrEscalation, m.Path)
			}
			if around.Path != m.Path {
				mounts[i].Beneath = around.Path
			}
		}
	}
	return mounts, nil
}

// plainMounts returns what can be mounted, and an error for anything else.
// Grants add up, so a path that is granted both ways is writable.
func (p *Policy) plainMounts() (mounts []Mount, err error) {
	for _, c := range p.Grants() {
		if c.Kind != FileRead && c.Kind != FileWrite {
			continue
		}
		path, ok := glob.Unquote(strings.TrimSuffix(c.Value, "/**"))
		if !ok {
			err = fmt.Errorf("%q cannot be mounted for a native command: grant a file, or a folder as FOLDER/**", c.String())
			continue
		}
		if path == "" {
			path = "/"
		}
		i, found := slices.BinarySearchFunc(mounts, path, func(m Mount, path string) int { return strings.Compare(m.Path, path) })
		if !found {
			mounts = slices.Insert(mounts, i, Mount{Path: path})
		}
		mounts[i].Writable = mounts[i].Writable || c.Kind == FileWrite
	}
	return mounts, err
}
