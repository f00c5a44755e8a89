package delta

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// isNewSource reports whether e is source code that may be merged under a hidden name. The
// host must have had nothing at that path when the run started, and have nothing there now.
func (c *comparison) isNewSource(e *entry, at site) bool {
	if e.Kind != File || c.baseline[at.key] || !c.newSource.Allows(at.rel) {
		return false
	}
	if !at.reachable {
		return true
	}
	_, err := lstat(c.root, at.rel)
	return errors.Is(err, unix.ENOENT)
}

// madeForNewSource reports whether e is a hidden folder of the host's, which the command made
// again to hold new source code. The folder then keeps the host's mode.
func (c *comparison) madeForNewSource(e *entry, at site) bool {
	return c.guard.Level(at.rel, true) == policy.LevelNone && slices.ContainsFunc(e.Children, func(child *entry) bool {
		below := at.enter(string(child.Name))
		return child.Merged || c.isNewSource(child, below) || child.Kind == Folder && c.madeForNewSource(child, below)
	})
}

// withoutNewBytecode returns child, an entry of the folder e, without the Python bytecode of
// e's new source code, or nil if nothing else is left. That bytecode has a hidden name too.
// Refusing it would fail the run over a file that Python writes again when it is missing.
func (c *comparison) withoutNewBytecode(e, child *entry, at site) *entry {
	if c.newSource == nil || child.Kind != Folder || child.Name != "__pycache__" {
		return child
	}
	cache, rest := at.enter(string(child.Name)), *child
	rest.Children = slices.DeleteFunc(slices.Clone(child.Children), func(file *entry) bool {
		name := string(file.Name)
		if file.Kind != File || !strings.HasSuffix(name, ".pyc") || !c.newSource.Excepts(cache.enter(name).rel) {
			return false
		}
		source := stem(name) + ".py"
		return slices.ContainsFunc(e.Children, func(other *entry) bool {
			return string(other.Name) == source && (other.Merged || c.isNewSource(other, at.enter(source)))
		})
	})
	if len(rest.Children) == 0 && len(child.Children) > 0 && c.guard.Level(cache.rel, true) == policy.LevelNone {
		return nil
	}
	return &rest
}
