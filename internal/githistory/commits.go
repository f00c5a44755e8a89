package githistory

import (
	"container/heap"
	"errors"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/gitstore"
)

// maxCommits bounds the commits that one search holds.
const maxCommits = 300_000

var errTooMany = errors.New("there is too much to check")

// commit reads a commit once. It leaves out the parents that a shallow clone lacks.
func (c *comparison) commit(id gitstore.ID) (gitstore.Commit, error) {
	if commit, ok := c.commits[id]; ok {
		return commit, c.store.Expired()
	}
	commit, err := c.store.Commit(id)
	if err != nil {
		return commit, err
	}
	const maxParents = 256
	if len(commit.Parents) > maxParents || len(c.commits) > 2*maxCommits {
		return commit, errTooMany
	}
	if strings.Contains(c.now.refs.Shallow, id.String()) {
		commit.Parents = slices.DeleteFunc(commit.Parents, func(parent gitstore.ID) bool {
			_, _, err := c.store.Read(parent)
			return errors.Is(err, gitstore.ErrMissing)
		})
	}
	c.commits[id] = commit
	return commit, nil
}

// reached is a commit in the search for new ones.
type reached struct {
	id   gitstore.ID
	time int64
	// ref is the moved ref of the lowest rank that leads to it, or empty if an old ref does.
	ref string
}

// search goes back from the new and the old refs together, the latest commit first, until only
// old commits are left. Forged times can make it longer, but cannot make a commit pass for old.
type search struct {
	*comparison
	queue commitQueue
	// refs holds reached.ref for each commit that was seen.
	refs map[gitstore.ID]string
	// pending counts the commits in the queue that were new when they were put there.
	pending int
}

// newCommits returns the commits that a moved ref leads to and none of old does. It gives up
// after seeing limit commits.
func (c *comparison) newCommits(old []gitstore.ID, limit int) (found []reached, err error) {
	if len(c.moved) == 0 {
		return nil, nil
	}
	s := search{comparison: c, refs: map[gitstore.ID]string{}}
	for _, id := range old {
		if id, kind, _ := c.store.Peel(id); kind == gitstore.KindCommit {
			s.reach(id, "")
		}
	}
	for _, name := range c.moved {
		// checkTip reports a ref whose object cannot be read.
		if id, kind, _ := c.store.Peel(c.after[name].ID); kind == gitstore.KindCommit {
			s.reach(id, name)
		}
	}
	for s.pending > 0 && err == nil {
		next := heap.Pop(&s.queue).(reached)
		if next.ref != "" {
			s.pending--
			found = append(found, next)
		}
		for _, parent := range c.commits[next.id].Parents {
			s.reach(parent, s.refs[next.id])
		}
		if err = c.store.Expired(); len(s.refs) > limit {
			err = errTooMany
		}
	}
	return slices.DeleteFunc(found, func(n reached) bool { return s.refs[n.id] != n.ref }), err
}

// reach queues a commit, unless it was reached before from an old ref or one of no higher rank.
func (s *search) reach(id gitstore.ID, ref string) {
	if earlier, seen := s.refs[id]; seen && (earlier == "" || ref != "" && s.rank(earlier) <= s.rank(ref)) {
		return
	}
	s.refs[id] = ref
	commit, _ := s.commit(id) // if it is new, checking it reports the error
	heap.Push(&s.queue, reached{id, commit.Time, ref})
	if ref != "" {
		s.pending++
	}
}

// commitQueue yields the latest commit first, and an old one before a new one of its second.
type commitQueue []reached

func (q commitQueue) Len() int      { return len(q) }
func (q commitQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *commitQueue) Push(x any)   { *q = append(*q, x.(reached)) }

func (q commitQueue) Less(i, j int) bool {
	return q[i].time > q[j].time || q[i].time == q[j].time && q[i].ref < q[j].ref
}

func (q *commitQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// treeOf returns the tree that an object stands for, which is none for a blob or for no object.
func (c *comparison) treeOf(id gitstore.ID) (gitstore.ID, error) {
	if id == "" {
		return "", nil
	}
	if commit, ok := c.commits[id]; ok {
		return commit.Tree, nil
	}
	id, kind, err := c.store.Peel(id)
	switch kind {
	case gitstore.KindTree:
		return id, nil
	case gitstore.KindCommit:
		commit, err := c.commit(id)
		return commit.Tree, err
	}
	return "", err
}
