package workspace

import (
	"errors"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// Inode identifies a file, whatever its names.
type Inode struct{ Dev, Ino uint64 }

// linkName is one name of a file that may have several.
type linkName struct {
	rel   string
	inode Inode
	level policy.Level
	count int // of the names that the file has
}

// suspects returns the inode numbers that a listing gave at two levels, the lower
// of which keeps a file from being read.
func (w *walker) suspects() map[uint64]bool {
	lowest, suspects := map[uint64]int{}, map[uint64]bool{}
	for class, folders := range w.inodes {
		if len(lowest) == 0 && class == int(policy.LevelRead) {
			break
		}
		for _, ino := range slices.Concat(folders...) {
			if low, seen := lowest[ino]; seen && low < class {
				suspects[ino] = true
			} else if class < int(policy.LevelRead) {
				lowest[ino] = class
			}
		}
	}
	return suspects
}

// noteName looks closer at a suspect: subvolumes repeat inode numbers.
func (w *walker) noteName(dir beneath.Dir, at place, e beneath.Entry, level policy.Level) {
	st, err := dir.Lstat(e.Name)
	if errors.Is(err, unix.EACCES) { // the folder can be listed but not entered
		st, err = dir.Lstat(".")
		st.Ino, st.Nlink = e.Ino, math.MaxInt32
	}
	if err == nil && st.Nlink > 1 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.names = append(w.names, linkName{strings.Clone(beneath.Join(at.rel, e.Name)), Inode{st.Dev, st.Ino}, level, int(st.Nlink)})
	}
}

// links returns the level of each linked file, and the paths that it lowers. astray
// is set if a file that a rule keeps from being read has a name that was not found.
func (w *walker) links() (linked map[Inode]policy.Level, lowered map[string]policy.Level, astray bool) {
	linked, lowered = map[Inode]policy.Level{}, map[string]policy.Level{}
	found := map[Inode]int{}
	for _, name := range w.names {
		found[name.inode]++
	}
	for _, name := range w.names {
		level := name.level
		if found[name.inode] < name.count { // the rest may be in a folder that cannot be listed
			astray = astray || level < policy.LevelRead
			level = min(level, w.unseen)
		}
		if low, seen := linked[name.inode]; level < policy.LevelRead && (!seen || level < low) {
			linked[name.inode] = level
		}
	}
	for _, name := range w.names {
		if low, ok := linked[name.inode]; ok && low < name.level {
			lowered[name.rel] = low
		}
	}
	return linked, lowered, astray
}

// LinkLevel returns the most that the file at an absolute path may be because it is
// a hard link to a hidden or view file. Only a file with several names costs a walk.
func LinkLevel(p *policy.Policy, file string) (policy.Level, error) {
	root := p.Sandbox().Root
	var st unix.Stat_t
	if len(p.Rules()) == 0 || !strings.HasPrefix(file, root+"/") || unix.Lstat(file, &st) != nil || st.Nlink < 2 || beneath.IsDir(st.Mode) {
		return policy.LevelWrite, nil
	}
	g, err := NewGuard(p, root, p.RootAliases()...)
	if err != nil {
		return policy.LevelNone, err
	}
	dir, err := beneath.Open(root)
	if err != nil {
		return policy.LevelNone, err
	}
	defer dir.Close()
	survey, err := g.Survey(dir, false)
	if err != nil {
		return policy.LevelNone, err
	}
	if level, ok := survey.Linked[Inode{st.Dev, st.Ino}]; ok {
		return level, nil
	}
	return policy.LevelWrite, nil
}
