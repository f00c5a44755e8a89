package githistory

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/report"
)

const (
	// maxVersions bounds the protected files in one tree or index, and maxKept those that
	// are remembered of all trees.
	maxVersions, maxKept = 10_000, 500_000
	// maxPath is PATH_MAX. Git can check out nothing longer.
	maxPath = 4096
)

// version is what a tree, an index or the disk has at a path. A tree's path ends in a slash.
type version struct {
	path string
	mode gitstore.Mode
	id   gitstore.ID
}

func versionOf(e gitmeta.Staged) version {
	return version{string(e.Path), gitstore.ModeOf(e.Mode), gitstore.ID(e.ID)}
}

// treeAt is a tree, and the folder that it stands for.
type treeAt struct {
	folder string
	id     gitstore.ID
}

// matters reports whether a path is protected, lies in a protected folder, or is on the way
// to a protected path. It ignores case, as some filesystems do.
func (c *comparison) matters(name []byte) bool {
	if bytes.Contains(name, []byte("./")) || bytes.Contains(name, []byte("//")) {
		name = []byte(path.Clean("/" + string(name))[1:])
	}
	name = bytes.TrimSuffix(name, []byte("/"))
	for _, protected := range c.Protected {
		n := min(len(name), len(protected))
		if protected == "." || n == 0 {
			return true
		}
		if (len(name) == n || name[n] == '/') && (len(protected) == n || protected[n] == '/') && bytes.EqualFold(name[:n], []byte(protected[:n])) {
			return true
		}
	}
	return false
}

// protectedIn returns what a tree has that matters, other than folders.
func (c *comparison) protectedIn(tree treeAt) ([]version, error) {
	found, known := c.protected[tree]
	if known || tree.id == "" || len(c.Protected) == 0 {
		return found, c.store.Expired()
	}
	entries, err := c.store.Tree(tree.id)
	if err != nil {
		return nil, err
	}
	var own []version
	for _, e := range entries {
		if name := tree.folder + e.Name; len(name) > maxPath || len(own) > maxVersions {
			return nil, errTooMany
		} else if c.matters([]byte(name)) {
			own = append(own, version{name, e.Mode, clone(e.ID)})
		}
	}
	if found, err = c.expand(own); err != nil {
		return nil, err
	}
	if c.versionsKept += len(found) + 1; c.versionsKept > maxKept {
		clear(c.protected)
		c.versionsKept = 0
	}
	c.protected[tree] = found
	return found, nil
}

// expand puts in the place of each tree what it has that matters.
func (c *comparison) expand(versions []version) (files []version, err error) {
	for _, v := range versions {
		inside := []version{v}
		if v.mode == gitstore.ModeTree {
			folder := strings.TrimPrefix(strings.TrimSuffix(v.path, "/")+"/", "/")
			if inside, err = c.protectedIn(treeAt{folder, v.id}); err != nil {
				return nil, err
			}
		}
		if files = append(files, inside...); len(files) > maxVersions {
			return nil, errTooMany
		}
	}
	return files, nil
}

// protectedOf is protectedIn for the object that a ref leads to.
func (c *comparison) protectedOf(id gitstore.ID) ([]version, error) {
	tree, err := c.treeOf(id)
	if err != nil {
		return nil, err
	}
	return c.protectedIn(treeAt{"", tree})
}

// checkCommit reports what a new commit changes that none of its parents had. A commit in
// the middle of a branch counts too, since a rebase checks out each.
func (c *comparison) checkCommit(id gitstore.ID, where string) error {
	commit, err := c.commit(id)
	if err != nil {
		return err
	}
	own, err := c.protectedOf(id)
	if err != nil {
		return err
	}
	added, kept, parentsWith := slices.Clone(own), map[string]bool{}, map[string]int{}
	for _, v := range own {
		kept[v.path] = true
	}
	for _, parent := range commit.Parents {
		inherited, err := c.protectedOf(parent)
		if err != nil {
			return err
		}
		added = without(added, inherited)
		for _, v := range inherited {
			if parentsWith[v.path]++; !kept[v.path] && parentsWith[v.path] == len(commit.Parents) && c.onDisk(v.path).mode != 0 {
				c.changes(v.path, where+" removes", "git on the host would remove it")
			}
		}
	}
	c.judge(added, where)
	return nil
}

// checkTip reports what a moved ref now leads to. A new name for a commit that the repository
// had brings nothing new. But the user trusts a name that was there, and pops a stash unread.
func (c *comparison) checkTip(name string) error {
	id, kind, err := c.store.Peel(c.after[name].ID)
	if err != nil || len(c.Protected) == 0 {
		return err
	}
	if strings.HasPrefix(name, "refs/replace/") {
		c.add(finding{Violation: report.Violation{
			Kind: report.KindProtectedFile, Category: "git", Target: c.Common + "/" + name,
			Detail: name + " has git read one object in the place of another, which can change any protected file",
			Hint:   "see what is replaced with: git replace --list --format=long",
		}})
	}
	earlier, existed := c.before[name]
	if trusted := existed && strings.HasPrefix(name, "refs/") || c.rank(name) == rankHead || name == "refs/stash"; !trusted && kind == gitstore.KindCommit {
		return nil
	}
	now, err := c.protectedOf(id)
	if err != nil {
		return err
	}
	before, _ := c.protectedOf(earlier.ID) // then all counts as new
	c.judge(without(slices.Clone(now), before), name)
	return c.verify(now)
}

// checkStaged reports the entries that matter in a changed index.
func (c *comparison) checkStaged(own string, staged []version) error {
	staged, err := c.expand(staged)
	if err != nil {
		return err
	}
	head, _ := c.protectedOf(c.before[own+"HEAD"].ID) // then all counts as new
	added := slices.DeleteFunc(without(slices.Clone(staged), head), c.matchesDisk)
	// The user may have staged a hook, and then edited it again.
	if earlier := c.last.indexes[own]; len(added) > 0 && earlier.stamp.shared == "" && earlier.intact(c.format) {
		var before []version
		err := c.readIndex(own, earlier, func(e gitmeta.Staged) {
			if c.matters(e.Path) && len(before) <= maxVersions {
				before = append(before, versionOf(e))
			}
		})
		if before, expandErr := c.expand(before); err == nil && expandErr == nil {
			added = without(added, before)
		}
	}
	c.judge(added, indexName(own))
	return c.verify(staged)
}

// without removes the elements of others from versions, in place.
func without(versions, others []version) []version {
	set := make(map[version]bool, len(others))
	for _, v := range others {
		set[v] = true
	}
	return slices.DeleteFunc(versions, func(v version) bool { return set[v] })
}

// verify makes sure that git would write for these versions what their ids promise.
func (c *comparison) verify(versions []version) error {
	for _, v := range versions {
		if v.mode == gitstore.ModeGitlink || c.verified[v.id] {
			continue
		}
		c.verified[v.id] = true
		// A partial clone fetches what it lacks, and checks it then.
		if _, _, err := c.store.Read(v.id); err != nil && !errors.Is(err, gitstore.ErrMissing) {
			return fmt.Errorf("%s: %w", v.path, err)
		}
	}
	return nil
}

// judge reports each version that is not what the work tree has.
func (c *comparison) judge(versions []version, where string) {
	for _, v := range versions {
		switch {
		case c.matchesDisk(v):
		case v.mode == gitstore.ModeSymlink:
			c.changes(v.path, where+" has a symlink at", "git on the host would write it, and then run or obey what it leads to")
		case v.mode == gitstore.ModeGitlink:
			c.changes(v.path, where+" has a submodule's commit at", "git on the host would check it out over protected files")
		case c.onDisk(v.path).id == v.id:
			c.changes(v.path, where+" changes the mode of", "git on the host runs a hook only if it is executable")
		default:
			c.changes(v.path, where+" has its own version of", "git on the host would write it, and then run or obey it")
		}
	}
}

func (c *comparison) changes(rel, action, effect string) {
	c.add(finding{Violation: report.Violation{
		Kind: report.KindProtectedFile, Category: "git", Target: c.hostPath(rel),
		Detail: fmt.Sprintf("%s the protected path %s; %s", action, rel, effect),
		Hint:   "a fetch or a checkout of another branch can cause this too; read that version before you check out, merge or stash on the host",
	}})
}

// hostPath returns a path in the first work tree that has it, or else in the first of all.
func (c *comparison) hostPath(rel string) string {
	trees := c.workTrees()
	for _, tree := range trees {
		if _, err := os.Lstat(tree + "/" + rel); err == nil {
			return tree + "/" + rel
		}
	}
	return trees[0] + "/" + rel
}

// matchesDisk reports whether a work tree has this very version, which commands cannot have written.
func (c *comparison) matchesDisk(v version) bool {
	return slices.ContainsFunc(c.workTrees(), func(tree string) bool {
		disk := c.versionAt(tree + "/" + v.path)
		return disk.mode == v.mode && disk.id == v.id
	})
}

// onDisk returns what the host has at a relative path. Its mode is 0 if nothing is there.
func (c *comparison) onDisk(rel string) version { return c.versionAt(c.hostPath(rel)) }

func (c *comparison) versionAt(file string) version {
	v, known := c.disk[file]
	if known || len(c.disk) > maxVersions || c.store.Expired() != nil {
		return v
	}
	switch info, err := os.Lstat(file); {
	case err != nil:
	case info.IsDir():
		v.mode, v.id = gitstore.ModeGitlink, c.submoduleHead(file)
	case info.Mode()&os.ModeSymlink != 0:
		target, _ := os.Readlink(file) // no stored symlink is empty
		v.mode, v.id = gitstore.ModeSymlink, c.format.Sum(gitstore.KindBlob, []byte(target))
	default:
		v.mode = gitstore.ModeOf(0o100000 | uint32(info.Mode().Perm()))
		if f, err := (gitstore.Host{}).Open(file); err == nil {
			if data, err := io.ReadAll(io.LimitReader(f, gitstore.MaxObject)); err == nil {
				v.id = c.format.Sum(gitstore.KindBlob, data)
			}
			f.Close()
		}
	}
	c.disk[file] = v
	return v
}

// submoduleHead returns the commit that a watched submodule is at, whose own check covers it.
func (c *comparison) submoduleHead(tree string) gitstore.ID {
	for _, r := range c.watch.repos {
		if r.Trees[tree] == r.Common {
			files, _ := gitstore.ReadRefFiles(c.files, r.Common) // its own check reports both errors
			refs, _ := files.Refs(r.format)
			return refs["HEAD"].ID
		}
	}
	return ""
}
