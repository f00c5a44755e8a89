// Package masks finds what a policy's masks cover in a workspace.
//
// A mask is a mount, so it holds a file in its folder but lets that folder be renamed, to a
// place that no pattern matches. isolate therefore remembers each mask's folder by its
// inode, in its state folder, and a later run masks the file wherever that has gone.
package masks

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/ownfiles"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxMasks bounds the mounts of one sandbox. Each takes about a tenth of a millisecond.
const maxMasks = 2000

// A Mask is a file or folder to cover.
type Mask struct {
	policy.Masked
	// Why is set if the pattern does not match the path itself, and says how it leads there.
	Why string
	// Tree is the top of the git work tree that holds the path, or "".
	Tree string
	// Blob is what git's index has for the path, or nil.
	Blob *gitmeta.Blob
}

// Workspace is the place of a search.
type Workspace struct {
	ownfiles.Workspace
	// Rules hide what is to be masked, and Found is a walk's result for them before any
	// file was spared.
	Rules *policy.FileRules
	Found ownfiles.Found
	// Patterns are those of the policy's masks.
	Patterns []string
	// Named are the paths that the caller granted by name. No link or rename leads a mask there.
	Named []string
	// Granted reports whether commands were given a path outside the workspace.
	Granted func(path string) bool
}

// A Search is what [Find] found.
type Search struct {
	// Masks are sorted by path, and none lies beneath another.
	Masks []Mask
	// Unshown are the targets of matched symlinks that have no mask, since they were not granted.
	Unshown []string

	w      Workspace
	dir    beneath.Dir
	byPath map[string]Mask
	// matches has the pattern of each file that is covered, alone or with its folder.
	matches map[string]string
	memory  memory
}

// Find changes nothing: call [Search.Remember] before a command runs.
func Find(w Workspace) (_ *Search, err error) {
	s := &Search{w: w, byPath: map[string]Mask{}, matches: map[string]string{}}
	if s.dir, err = beneath.Open(w.Root); err != nil {
		return nil, err
	}
	defer s.dir.Close()
	if slices.Contains(w.Found.Unlisted, ".") {
		return nil, fmt.Errorf("cannot lay masks: the workspace %s cannot be listed", report.Printable(w.Root))
	}
	if err := s.memory.read(w.Root, w.Found.IgnoreFolders); err != nil {
		return nil, err
	}
	s.addMatches()
	s.followLinks()
	s.recall()
	for _, name := range slices.Sorted(maps.Keys(s.byPath)) {
		if !s.covered(path.Dir(name)) {
			s.Masks = append(s.Masks, s.byPath[name])
		}
	}
	if len(s.Masks) > maxMasks {
		return nil, fmt.Errorf("the masks match %d paths, and the most is %d\n  mask their folder, or use --hide", len(s.Masks), maxMasks)
	}
	s.askGit()
	return s, nil
}

// add masks an absolute path, unless it has a mask already.
func (s *Search) add(name, pattern, why string) {
	if _, known := s.byPath[name]; !known && (why == "" || !slices.Contains(s.w.Named, name)) {
		s.byPath[name] = Mask{Masked: policy.Masked{Path: name, Pattern: pattern}, Why: why}
	}
}

// covered reports whether an absolute path or a folder above it is masked.
func (s *Search) covered(name string) bool {
	for ; name != "/"; name = path.Dir(name) {
		if _, masked := s.byPath[name]; masked {
			return true
		}
	}
	return false
}

// addMatches masks what the patterns match. A folder is masked whole, unless something in it
// is spared, or is tracked, which git would then take for deleted.
func (s *Search) addMatches() {
	w := s.w
	holdsTracked := s.foldersWithTrackedFiles()
	for _, rel := range w.Found.Folders {
		if mask := w.Rules.Winner(rel, true); mask.Level == policy.LevelNone && !holdsTracked[rel] {
			s.add(w.Root+"/"+rel, mask.Pattern, "")
		}
	}
	for _, rel := range w.Found.Files {
		if mask := w.Rules.Winner(rel, false); mask.Level == policy.LevelNone {
			s.matches[rel] = mask.Pattern
		}
	}
	for _, rel := range w.Found.Unlisted {
		s.addUnlisted(rel, w.Patterns[0])
	}
}

// addUnlisted masks a folder that cannot be searched, if commands could get into it.
func (s *Search) addUnlisted(rel, pattern string) {
	st, err := s.dir.Lstat(rel)
	if err != nil && rel != "." && !beneath.Absent(err) || err == nil && int(st.Uid) == unix.Geteuid() || unix.Access(s.w.Root+"/"+rel, unix.X_OK) == nil {
		s.add(s.w.Root+"/"+rel, pattern, whyUnlisted)
	}
}

const whyUnlisted = "it cannot be listed, so isolate cannot tell what it holds"

// foldersWithTrackedFiles returns those of the matched folders, and some others.
func (s *Search) foldersWithTrackedFiles() map[string]bool {
	holds := map[string]bool{}
	for top := range ownfiles.ByWorkTree(s.w.Workspace, s.w.Found.Folders) {
		tracked, _ := gitmeta.Tracked(top) // without an index, git sees no deletion either
		for _, file := range tracked {
			rel, inside := strings.CutPrefix(top+"/"+file, s.w.Root+"/")
			for dir := path.Dir(rel); inside && !holds[dir]; dir = path.Dir(dir) {
				holds[dir] = true
			}
		}
	}
	return holds
}

// followLinks masks each matched file under all its names: for a symlink its target, and
// else the file and its hard links.
func (s *Search) followLinks() {
	linked := map[workspace.Inode]string{}
	for _, rel := range slices.Sorted(maps.Keys(s.matches)) {
		name, pattern := s.w.Root+"/"+rel, s.matches[rel]
		st, err := s.dir.Lstat(rel)
		switch {
		case beneath.Absent(err):
			continue
		case err != nil:
			s.addUnlisted(path.Dir(rel), pattern)
			continue
		case st.Mode&unix.S_IFMT != unix.S_IFLNK:
			s.add(name, pattern, "")
		default:
			if target, ok := s.target(name); ok && unix.Lstat(target, &st) == nil {
				s.add(target, pattern, "the symlink "+rel+" leads to it")
			} else if !ok && target != "" {
				s.Unshown = append(s.Unshown, target)
			}
		}
		if st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink > 1 {
			linked[workspace.Inode{Dev: st.Dev, Ino: st.Ino}] = rel
		}
	}
	if len(linked) > 0 {
		s.addHardLinks(linked)
	}
}

// target returns where a symlink leads, if a mask may go there, and whether commands could read that.
func (s *Search) target(link string) (string, bool) {
	r, err := hostpath.Resolve(link)
	if err != nil || r.Missing != "" || hostpath.Within(s.w.Root, r.Path) || path.Base(r.Path) == ".git" {
		return "", false
	}
	return r.Path, hostpath.Within(r.Path, s.w.Root) || s.w.Granted(r.Path)
}

// addHardLinks masks the other names of the files, which are given by their matches.
func (s *Search) addHardLinks(linked map[workspace.Inode]string) {
	numbers := map[uint64]bool{}
	for inode := range linked {
		numbers[inode.Ino] = true
	}
	unlisted := walk(s.dir, ".", ".", func(dir beneath.Dir, rel string, e beneath.Entry) {
		if !numbers[e.Ino] {
			return
		}
		st, _ := dir.Lstat(e.Name) // after an error it is no file's
		if match, ok := linked[workspace.Inode{Dev: st.Dev, Ino: st.Ino}]; ok && (s.matches[beneath.Join(rel, e.Name)] == "") {
			s.add(s.w.Root+"/"+beneath.Join(rel, e.Name), s.matches[match], "it is a hard link to "+match)
		}
	})
	for _, rel := range unlisted {
		s.addUnlisted(rel, s.w.Patterns[0])
	}
}

// walk visits all beneath the entry name of parent, whose path is rel, with each entry's
// folder and that folder's path. It returns the folders that it could not list.
func walk(parent beneath.Dir, name, rel string, visit func(dir beneath.Dir, rel string, e beneath.Entry)) (unlisted []string) {
	fd, err := parent.Open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return []string{rel}
	}
	defer unix.Close(fd)
	var folders []string
	err = beneath.Scan(fd, func(e beneath.Entry) {
		visit(beneath.Dir(fd), rel, e)
		if e.Type == unix.S_IFDIR {
			folders = append(folders, strings.Clone(e.Name))
		}
	})
	if err != nil || unix.Faccessat(fd, ".", unix.X_OK, 0) != nil {
		return []string{rel}
	}
	for _, name := range folders {
		unlisted = append(unlisted, walk(beneath.Dir(fd), name, beneath.Join(rel, name), visit)...)
	}
	return unlisted
}

// askGit fills in each mask's work tree and blob.
func (s *Search) askGit() {
	masks := map[string]*Mask{}
	for i := range s.Masks {
		if rel, inside := strings.CutPrefix(s.Masks[i].Path, s.w.Root+"/"); inside {
			masks[rel] = &s.Masks[i]
		}
	}
	for top, files := range ownfiles.ByWorkTree(s.w.Workspace, slices.Collect(maps.Keys(masks))) {
		if !hostpath.Within(top, s.w.Root) {
			continue // commands do not see that repository
		}
		inTree := map[string]*Mask{}
		for _, rel := range files {
			masks[rel].Tree = top
			inTree[masks[rel].Path[len(top)+1:]] = masks[rel]
		}
		for file, blob := range Staged(top, func(file string) bool { return inTree[file] != nil }) {
			inTree[file].Blob = &blob
		}
	}
}

// Staged returns what the index of the work tree at top has for the wanted files.
func Staged(top string, wanted func(file string) bool) map[string]gitmeta.Blob {
	tree, ok := gitmeta.OpenWorkTree(top)
	if !ok {
		return nil
	}
	blobs, _ := tree.Blobs(wanted, func(string) bool { return true }) // git cannot use a broken index either
	return blobs
}

// Covered returns the masks as a policy takes them.
func (s *Search) Covered() []policy.Masked {
	covered := make([]policy.Masked, len(s.Masks))
	for i, m := range s.Masks {
		covered[i] = m.Masked
	}
	return covered
}
