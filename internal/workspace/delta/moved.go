package delta

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/report"
)

// originAttribute is on each file that the overlay copied from the host, under whatever name.
const originAttribute = "user.overlay.origin"

// holdBackMoves refuses to remove or overwrite what may have been moved to a refused path.
// Merging one half of a move would leave the only copy in the delta. A file that is moved
// out of a removed folder keeps the whole folder in place.
func (c *comparison) holdBackMoves() {
	if !slices.ContainsFunc(c.list, func(change Change) bool { return change.Refusal != "" }) {
		return
	}
	refused := refusedContent{
		comparison: c, seen: map[string]bool{}, stems: map[string]string{}, targets: map[string]string{},
		unread: map[int64][]string{}, sizes: map[int64]bool{}, digests: map[string]string{}, hostDigests: map[string]string{},
		versions: map[version]bool{}, replaced: map[string]bool{},
	}
	removed := map[string]Kind{}
	for _, change := range c.list {
		if change.Refusal == "" && change.New == Nothing {
			removed[change.Path] = change.Old
		}
		if change.Refusal == "" && change.Old == File {
			refused.versions[version{change.host.Size, change.host.Mtim}] = true
			refused.replaced[change.Path] = change.New == File
		}
	}
	for _, change := range c.list {
		if change.Refusal != "" {
			refused.addChange(change)
		}
	}
	// What was to take a held path's place is now refused too, and may itself have been moved.
	for {
		held := map[string]Change{}
		for _, change := range c.list {
			if to := refused.destinationOf(change); to != "" {
				top := change.Path
				for removed[path.Dir(top)] == Folder {
					top = path.Dir(top)
				}
				held[top] = Change{
					Path: top, Old: removed[top], RefusalKind: report.KindPath,
					Refusal: "it stays as it is, because it may have been moved to " + to + ", which is not merged",
				}
			}
		}
		if len(held) == 0 {
			return
		}
		c.replaceHeld(held, refused.addChange)
	}
}

// replaceHeld puts each of held in the place of all changes at or beneath its path, and
// calls dropped with those.
func (c *comparison) replaceHeld(held map[string]Change, dropped func(Change)) {
	var list []Change
	listed := map[string]bool{}
	for _, change := range c.list {
		top := change.Path
		for top != "." && held[top].Refusal == "" {
			top = path.Dir(top)
		}
		if top == "." || change.Refusal != "" {
			list = append(list, change)
			continue
		}
		dropped(change)
		if !listed[top] {
			listed[top] = true
			list = append(list, held[top])
		}
	}
	c.list = list
}

// refusedContent indexes the files and symlinks that stay in the delta. An overlay keeps no
// record of renames, so their sources are recognised by content and by name.
type refusedContent struct {
	*comparison
	seen map[string]bool
	// These three give a refused path by the stem of its name, its target or its digest.
	stems, targets, digests map[string]string
	// sizes has those of all files, and unread the files that have no digest yet.
	sizes  map[int64]bool
	unread map[int64][]string
	// untraced is a path that came from the host, and whose source may be any changed file
	// because it has been edited since. It is empty if there is none.
	untraced    string
	hostDigests map[string]string // by path
	// versions has those of the host's files that the delta removes or overwrites, and
	// replaced the paths of the latter.
	versions map[version]bool
	replaced map[string]bool
}

// version is what a rename keeps of a file, and an edit does not.
type version struct {
	size     int64
	modified unix.Timespec
}

func (r *refusedContent) addChange(change Change) {
	// Of a folder that the host has too, only the mode is refused.
	if change.entry != nil && (change.Old != Folder || change.New != Folder) {
		r.add(change.Path, change.entry)
	}
}

func (r *refusedContent) add(rel string, e *entry) {
	if r.seen[rel] {
		return
	}
	r.seen[rel] = true
	switch {
	case e.TooDeep:
		r.untraced = rel
	case e.Kind == Symlink:
		r.targets[string(e.Target)] = rel
	case e.Kind == File:
		r.addFile(rel)
	}
	for _, child := range e.Children {
		r.add(beneath.Join(rel, string(child.Name)), child)
	}
}

func (r *refusedContent) addFile(rel string) {
	if !inGitFolder(rel) {
		r.stems[stem(rel)] = rel
	}
	f, err := openOwn(r.upper, rel)
	if err != nil {
		return // a running command has removed it
	}
	defer f.Close()
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil {
		return
	}
	if st.Size > 0 { // all empty files are alike, so a match would mean nothing
		r.sizes[st.Size], r.unread[st.Size] = true, append(r.unread[st.Size], rel)
	}
	// Where the host has a file of this name, it was most likely edited in place.
	if traced := st.Size > 0 && r.versions[version{st.Size, st.Mtim}]; fromHost(f) && !traced && !r.replaced[rel] {
		r.untraced = rel
	}
}

func fromHost(f *os.File) bool {
	_, err := unix.Fgetxattr(int(f.Fd()), originAttribute, nil)
	return err == nil
}

// stem is the name without extensions: notes.txt may have become notes.txt.gz or notes.key.
func stem(rel string) string {
	name := path.Base(rel)
	if dot := strings.IndexByte(name[1:], '.'); dot >= 0 {
		return name[:1+dot]
	}
	return name
}

// destinationOf returns a refused path that may hold what change would destroy, or "".
func (r *refusedContent) destinationOf(change Change) string {
	if change.Refusal != "" || change.Touched {
		return ""
	}
	if change.Old == Symlink {
		target, _ := readlink(r.root, change.Path) // no symlink has the empty target
		return r.targets[target]
	}
	if change.Old != File {
		return ""
	}
	if to := r.copyOf(change.Path, change.host.Size); to != "" {
		return to
	}
	// Git goes wrong if a ref or a state file that it removed stays, so a guess will not do.
	if inGitFolder(change.Path) {
		return ""
	}
	if to := r.stems[stem(change.Path)]; to != "" && change.New == Nothing {
		return to
	}
	return r.untraced
}

// copyOf returns a refused file with the content of the host's file rel, or "". That file
// is one that the command could read, so the answer gives no secret away.
func (r *refusedContent) copyOf(rel string, size int64) string {
	if !r.sizes[size] {
		return ""
	}
	digest := func(f *os.File, err error) string {
		if err != nil {
			return ""
		}
		defer f.Close()
		sum, err := contentDigest(f, size)
		if err != nil {
			return ""
		}
		return sum
	}
	for _, refused := range r.unread[size] {
		r.digests[digest(openOwn(r.upper, refused))] = refused
	}
	delete(r.unread, size)
	if _, known := r.hostDigests[rel]; !known {
		r.hostDigests[rel] = digest(openHost(r.root, rel))
	}
	if r.hostDigests[rel] == "" {
		return ""
	}
	return r.digests[r.hostDigests[rel]]
}
