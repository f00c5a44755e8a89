package access

import (
	"path/filepath"
	"sync"

	"github.com/isolate/isolate/internal/hostpath"
)

// settledRequests are those that need not be judged again. A build reads the same libraries
// and headers for each file that it compiles. The zero value is empty.
type settledRequests struct {
	mu       sync.Mutex
	requests map[Request]bool
	size     int
}

func (s *settledRequests) has(r Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[r]
}

// add starts afresh when the requests take too much memory.
func (s *settledRequests) add(r Request) {
	const maxSize, entrySize = 2 << 20, 64
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests == nil || s.size > maxSize {
		s.requests, s.size = map[Request]bool{}, 0
	}
	s.requests[r], s.size = true, s.size+entrySize+len(r.Path)
}

// settle takes a request that was not denied and led to the clean path end. It is settled if
// it writes nothing, and commands can change neither where it starts nor where it ends.
func (j *Judge) settle(r Request, end string) {
	if r.Op > Execute || hostpath.Within(end, j.plan.Root) {
		return
	}
	if c := j.coverOf(end); c.showsHost() && !c.Writable && !j.coverOf(filepath.Clean(r.Path)).Writable {
		j.settled.add(r)
	}
}
