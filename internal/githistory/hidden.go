package githistory

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/report"
)

// To git inside, a tracked file that the rules hide looks deleted, and `git commit -a` or
// `git add -A` records that.

// hiddenFile returns the host path of a file that is there but that commands cannot read, or "".
func (c *comparison) hiddenFile(rel string) string {
	for tree := range c.Trees {
		if file := tree + "/" + rel; c.watch.scope.Hidden(file) {
			if _, err := os.Lstat(file); err == nil {
				return file
			}
		}
	}
	return ""
}

// checkCommitKeepsHidden reports the hidden files that all of a commit's parents have and it lacks.
func (c *comparison) checkCommitKeepsHidden(n reached, where string) error {
	if c.watch.scope.Hidden == nil {
		return nil
	}
	commit := c.commits[n.id]
	if err := c.reportDropped(commit.Parents, commit.Tree, where); err != nil {
		return err
	}
	// An amended commit can lose a file that its parent never had.
	if earlier := c.before[n.ref]; c.rank(n.ref) <= rankHead && c.after[n.ref] == (gitstore.Ref{ID: n.id}) && earlier.ID != "" {
		if amended, err := c.commit(earlier.ID); err == nil && slices.Equal(amended.Parents, commit.Parents) {
			return c.reportDropped([]gitstore.ID{earlier.ID}, commit.Tree, where)
		}
	}
	return nil
}

// reportDropped reports the hidden files that each of the commits has and the tree lacks.
func (c *comparison) reportDropped(commits []gitstore.ID, tree gitstore.ID, where string) error {
	var inAll map[string]bool
	for _, id := range commits {
		from, err := c.treeOf(id)
		if err != nil {
			return err
		}
		dropped := map[string]bool{}
		err = c.deletions(treeAt{"", from}, tree, func(rel string) {
			if (inAll == nil || inAll[rel]) && c.hiddenFile(rel) != "" {
				dropped[rel] = true
			}
		})
		if err != nil {
			return err
		}
		inAll = dropped
	}
	for _, rel := range slices.Sorted(maps.Keys(inAll)) {
		c.lost(rel, where+" deletes", "the file is still on the host; to keep it in git, run git add on it there, and amend the commit")
	}
	return nil
}

// deletions visits the files that one tree has and another lacks. to may be no tree.
func (c *comparison) deletions(from treeAt, to gitstore.ID, visit func(rel string)) error {
	if from.id == to {
		return nil
	}
	changed, err := c.changedEntries(from, to)
	if err != nil {
		return err
	}
	for _, e := range changed {
		if e.mode != gitstore.ModeTree {
			visit(e.path)
		} else if err := c.deletions(treeAt{e.path + "/", e.id}, e.now, visit); err != nil {
			return err
		}
	}
	return nil
}

// changedEntry is a file that is gone, or a folder with the tree that it has now, if any.
type changedEntry struct {
	version
	now gitstore.ID
}

func (c *comparison) changedEntries(from treeAt, to gitstore.ID) (changed []changedEntry, err error) {
	before, err := c.store.Tree(from.id)
	var after []gitstore.Entry
	if err == nil && to != "" {
		after, err = c.store.Tree(to)
	}
	left := make(map[string]gitstore.Entry, len(after))
	for _, e := range after {
		left[e.Name] = e
	}
	for _, e := range before {
		now, kept := left[e.Name]
		if now.ID == e.ID || kept && e.Mode != gitstore.ModeTree && now.Mode != gitstore.ModeTree {
			continue
		}
		if now.Mode != gitstore.ModeTree {
			now.ID = ""
		}
		// The count covers all levels of a forged tree, which are held at once.
		name := from.folder + e.Name
		if c.comparedBytes += len(name) + 128; len(name) > maxPath || c.comparedBytes > maxComparedBytes {
			return nil, errTooMany
		}
		changed = append(changed, changedEntry{version{name, e.Mode, clone(e.ID)}, clone(now.ID)})
	}
	return changed, err
}

// maxComparedBytes has room for a million changed folders and deleted files.
const maxComparedBytes = 192 << 20

// clone keeps an id from holding its whole tree in memory.
func clone(id gitstore.ID) gitstore.ID { return gitstore.ID(strings.Clone(string(id))) }

// unstaged holds the hidden files that an index had, until each is seen in the new one.
type unstaged map[string]bool

// hiddenFilesIn returns the hidden files that a work tree's index had before.
func (c *comparison) hiddenFilesIn(own string) unstaged {
	earlier := c.last.indexes[own]
	if c.watch.scope.Hidden == nil || earlier.file == nil {
		return nil
	}
	files := unstaged{}
	// If the old index cannot be read, a commit of the deletion is still found.
	_ = c.readIndex(own, earlier, func(e gitmeta.Staged) {
		if gitstore.ModeOf(e.Mode) != gitstore.ModeTree && c.store.Expired() == nil && c.hiddenFile(string(e.Path)) != "" {
			files[string(e.Path)] = true
		}
	})
	return files
}

func (u unstaged) sawStaged(e gitmeta.Staged) {
	if len(u) > 0 && !e.Cached {
		delete(u, string(e.Path))
		if gitstore.ModeOf(e.Mode) == gitstore.ModeTree {
			u[string(e.Path)] = false // a sparse index's folder stands for all in it
		}
	}
}

// checkIndexKeepsHidden reports the deletions that the next commit would record.
func (c *comparison) checkIndexKeepsHidden(own string, files unstaged) error {
	if len(files) == 0 {
		return nil
	}
	head, err := c.treeOf(c.after[own+"HEAD"].ID)
	if err != nil || head == "" {
		return err
	}
	return c.deletions(treeAt{"", head}, "", func(rel string) {
		for dir := path.Dir(rel); files[rel] && dir != "." && dir != "/"; dir = path.Dir(dir) {
			if _, sparse := files[dir+"/"]; sparse {
				return
			}
		}
		if files[rel] {
			c.lost(rel, indexName(own)+" stages the deletion of", "the file is still on the host; take the deletion back there with: git restore --staged")
		}
	})
}

func (c *comparison) lost(rel, action, hint string) {
	c.add(finding{lostHidden: true, Violation: report.Violation{
		Kind: report.KindProtectedFile, Category: "git_hidden", Target: c.hiddenFile(rel),
		Detail: action + " " + rel + ", which the file rules hide, so that git inside took it for deleted", Hint: hint,
	}})
}
