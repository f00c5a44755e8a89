package audit

import (
	"os"
	"slices"
	"sync"
)

// Bookmarks remembers where the latest readings of one log stopped, so that a page costs
// the same wherever it is. The zero value is ready, and is safe for concurrent use.
//
// A search by seq would need no memory, but would skip entries of a log whose numbering
// started again after its head was lost.
type Bookmarks struct {
	mu    sync.Mutex
	marks []bookmark
}

const maxBookmarks = 256

// progress is what a reading has learnt from the lines so far.
type progress struct {
	// last and highest are seqs, and matched counts the entries that the filter matches.
	last, highest uint64
	matched       int
	// damage is the first line that was no entry.
	damage error
}

// bookmark is a line, and what was known before it.
type bookmark struct {
	position
	progress
	filter Filter
	// The line ends in seal, at the offset end. If not, the log was replaced.
	end  int64
	seal string
}

func (b *Bookmarks) add(mark bookmark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.marks = append(b.marks[max(len(b.marks)+1-maxBookmarks, 0):], mark)
}

// furthest returns the best place to start reading for f, which may be the log's start.
func (b *Bookmarks) furthest(s *snapshot, f Filter) (best bookmark) {
	b.mu.Lock()
	for _, mark := range b.marks {
		mark.filter.Offset, mark.filter.Limit = f.Offset, f.Limit
		if mark.highest <= f.After {
			mark.matched = 0
		} else if mark.filter != f || mark.matched > f.Offset {
			continue
		}
		if mark.file > best.file || mark.file == best.file && mark.offset >= best.offset {
			best = mark
		}
	}
	b.mu.Unlock()
	intact := false
	_ = s.withFile(best.file, func(f *os.File, size int64) error { // the reading meets the same error
		intact = len(best.seal) == sealSize && best.end <= size && holds(f, best.end-int64(sealSize), best.seal)
		return nil
	})
	if !intact {
		b.forget(best)
		return bookmark{}
	}
	return best
}

// forget drops a bookmark that no longer holds, so that it stands in no other's way.
func (b *Bookmarks) forget(stale bookmark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.marks = slices.DeleteFunc(b.marks, func(mark bookmark) bool { return mark.position == stale.position })
}
