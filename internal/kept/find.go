package kept

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace/delta"
)

// List returns the deltas that can be read and may be merged, oldest first. It locks none.
func List(store delta.Store) (deltas []*delta.Delta, err error) {
	ids, err := store.IDs()
	for _, id := range ids {
		if d, err := store.Open(id); err == nil && !d.Disposable {
			deltas = append(deltas, d)
		}
	}
	slices.SortStableFunc(deltas, func(a, b *delta.Delta) int { return a.Started.Compare(b.Started) })
	return deltas, err
}

// Latest returns the id of the newest delta of the nearest workspace that holds the folder dir.
func Latest(store delta.Store, dir string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	deltas, err := List(store)
	var latest *delta.Delta
	for _, d := range deltas {
		if hostpath.Within(dir, d.Root()) && (latest == nil || len(d.Root()) >= len(latest.Root())) {
			latest = d
		}
	}
	if latest == nil {
		return "", errors.Join(err, fmt.Errorf("no delta has %q in its workspace\n  see: isolate delta list", dir))
	}
	return latest.ID(), nil
}

// Ignored returns a test of whether git ignores the path of a change in d. It goes by the
// host's files, so a command cannot hide a change by adding to a .gitignore.
func Ignored(d *delta.Delta) func(delta.Change) bool {
	top := d.Root()
	for ; top != "/"; top = filepath.Dir(top) {
		if _, err := os.Lstat(top + "/.git"); err == nil {
			break
		}
	}
	ignore, workspace := gitmeta.NewIgnore(top, os.Environ()), strings.TrimPrefix(d.Root()[len(top):], "/")
	return func(c delta.Change) bool {
		return ignore.IgnoredAs(filepath.Join(workspace, c.Path), c.IsFolder())
	}
}
