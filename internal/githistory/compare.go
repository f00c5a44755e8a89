package githistory

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/report"
)

// maxViolations bounds the violations of each kind for one repository.
const maxViolations = 20

// comparison is one check of a repository whose refs or indexes have changed.
type comparison struct {
	*watched
	watch  *Watch
	files  gitstore.Files
	now    state
	result *Result

	store *gitstore.Store
	// before and after are the refs, and moved the names of those that are new or lead elsewhere.
	before, after map[string]gitstore.Ref
	moved         []string

	commits   map[gitstore.ID]gitstore.Commit
	protected map[treeAt][]version
	// versionsKept counts the elements of protected.
	versionsKept int
	// comparedBytes counts the memory that went to comparing trees.
	comparedBytes int
	disk          map[string]version
	verified      map[gitstore.ID]bool

	findings []finding
}

// finding is a violation, and whether it is about a hidden file.
type finding struct {
	report.Violation
	lostHidden bool
}

func (c *comparison) run(deadline time.Time) {
	c.commits, c.protected = map[gitstore.ID]gitstore.Commit{}, map[treeAt][]version{}
	c.disk, c.verified = map[string]version{}, map[gitstore.ID]bool{}
	c.unread("the refs or the index", c.now.newError(c.last))
	var err error
	c.before, _ = c.last.refs.Refs(c.format) // what could not be read then counts as new
	c.after, err = c.now.refs.Refs(c.format)
	c.unread("the refs", err)
	for name, ref := range c.after {
		if ref.ID != c.before[name].ID {
			c.moved = append(c.moved, name)
		}
	}
	// What several names lead to is reported under the first, and a branch says the most.
	slices.SortFunc(c.moved, func(a, b string) int { return cmp.Or(c.rank(a)-c.rank(b), len(a)-len(b), cmp.Compare(a, b)) })

	c.store, err = gitstore.Open(c.files, c.Common, c.format, deadline)
	defer c.store.Close()
	if err != nil {
		c.unread("the objects", err)
	} else {
		c.noteCommits()
		c.checkAll()
	}
	for _, f := range c.findings {
		c.result.Violations = append(c.result.Violations, f.Violation)
		c.result.LostHidden = c.result.LostHidden || f.lostHidden
	}
}

// The ranks of refs. Those up to rankStash hold the user's own work.
const (
	rankBranch = iota
	rankHead
	rankStash
	rankOtherRef
	rankFile
)

func (c *comparison) rank(name string) int {
	switch {
	case strings.HasPrefix(name, "refs/heads/"):
		return rankBranch
	case name == "HEAD" || strings.HasPrefix(name, "worktrees/") && path.Base(name) == "HEAD":
		return rankHead
	case name == "refs/stash" || strings.HasPrefix(name, "logs/refs/stash ") || strings.Contains(strings.ToLower(name), "autostash"):
		return rankStash
	case strings.HasPrefix(name, "refs/") && !c.after[name].Symbolic:
		return rankOtherRef
	}
	return rankFile
}

// guarding reports whether there is more to look for than whether a commit was made.
func (c *comparison) guarding() bool { return len(c.Protected) > 0 || c.watch.scope.Hidden != nil }

func (c *comparison) noteCommits() {
	if !c.watch.scope.NoteCommits {
		return
	}
	known := map[gitstore.ID]bool{}
	for _, ref := range c.before {
		known[ref.ID] = true
	}
	for _, name := range c.moved {
		if id := c.after[name].ID; c.rank(name) <= rankHead && !known[id] {
			// Git reads a clock that can lag behind ours.
			if commit, err := c.commit(id); err == nil && commit.Time >= c.watch.started.Unix()-1 {
				c.result.Committed, c.result.Unsigned = true, c.result.Unsigned || !commit.Signed
			}
		}
	}
}

func (c *comparison) checkAll() {
	if !c.guarding() {
		return
	}
	// Reading every old ref's commit is slow where there are thousands. Leaving most out only
	// makes old commits look new, so they are needed only if something is found.
	few := []gitstore.ID{c.before["HEAD"].ID}
	for _, name := range c.moved {
		few = append(few, c.before[name].ID)
	}
	kept := len(c.findings)
	if c.checkNewCommits(few, 1000); len(c.findings) > kept {
		var all []gitstore.ID
		for _, ref := range c.before {
			all = append(all, ref.ID)
		}
		c.findings = c.findings[:kept]
		c.checkNewCommits(all, maxCommits)
	}
	for _, name := range c.moved {
		c.unread(name, c.checkTip(name))
	}
	for _, own := range c.now.refs.Worktrees {
		if index, ok := c.now.indexes[own]; ok && index.stamp != c.last.indexes[own].stamp {
			c.unread(indexName(own), c.checkIndex(own))
		}
	}
}

func (c *comparison) checkNewCommits(old []gitstore.ID, limit int) {
	found, err := c.newCommits(old, limit)
	c.unread("the new commits", err)
	for _, n := range found {
		where := fmt.Sprintf("commit %.12s of %s", n.id, n.ref)
		err := c.checkCommit(n.id, where)
		if err == nil && c.rank(n.ref) <= rankStash {
			err = c.checkCommitKeepsHidden(n, where)
		}
		if c.unread(where, err); errors.Is(err, gitstore.ErrTimeUp) {
			return
		}
	}
}

func indexName(own string) string {
	if own == "" {
		return "the index"
	}
	return "the index of the worktree " + path.Base(own)
}

// checkIndex reads a changed index once, for both the protected and the hidden files.
func (c *comparison) checkIndex(own string) error {
	var staged []version
	hidden := c.hiddenFilesIn(own)
	err := c.readIndex(own, c.now.indexes[own], func(e gitmeta.Staged) {
		if c.matters(e.Path) && len(staged) <= maxVersions {
			staged = append(staged, versionOf(e))
		}
		hidden.sawStaged(e)
	})
	if err != nil {
		return err
	}
	return errors.Join(c.checkStaged(own, staged), c.checkIndexKeepsHidden(own, hidden))
}

func (c *comparison) readIndex(own string, i index, visit func(gitmeta.Staged)) error {
	var shared *os.File
	defer func() { shared.Close() }()
	return gitmeta.ReadStaged(i.file, int(c.format), func(name string) (_ io.ReaderAt, err error) {
		shared, err = c.files.Open(c.Common + "/" + own + name)
		return shared, err
	}, visit)
}

// workTrees returns the known work trees, sorted.
func (c *comparison) workTrees() []string { return slices.Sorted(maps.Keys(c.Trees)) }

// add keeps one finding for each target.
func (c *comparison) add(f finding) {
	alike := 0
	for _, other := range c.findings {
		if other.Category == f.Category && other.Target == f.Target {
			return
		} else if other.Category == f.Category {
			alike++
		}
	}
	if alike == maxViolations-1 {
		f.Detail += "; further ones are not listed"
	}
	if alike < maxViolations {
		c.findings = append(c.findings, f)
	}
}

// unread reports what could not be checked, unless err is nil.
func (c *comparison) unread(what string, err error) {
	if err == nil || !c.guarding() {
		return
	}
	c.add(finding{lostHidden: c.watch.scope.Hidden != nil, Violation: report.Violation{
		Kind: report.KindProtectedFile, Category: "git_unread", Target: c.Common,
		Detail: fmt.Sprintf("%s in %s cannot be checked for changes to protected or hidden files: %v", what, c.Common, err),
		Hint:   "look into it before your next checkout, merge or stash, starting with: git fsck",
	}})
}
