package gateway

import (
	"sync"
	"time"
)

const (
	// maxStreak is how many denied CONNECT requests of one streak get an answer.
	maxStreak = 100
	// streakPause is how long a gap between two of them ends the streak.
	streakPause = 2 * time.Second
)

// streaks counts, for each host and port, the denied CONNECT requests that follow each other
// closely. When npm has many downloads queued, it repeats such a request without end, and ignores
// SIGTERM meanwhile. If the proxy closes the connection instead, npm gives up after its retries.
type streaks struct {
	mu       sync.Mutex
	byTarget map[string]streak
}

type streak struct {
	length int
	last   time.Time
}

// add counts a denial, and reports whether it still gets an answer.
func (s *streaks) add(target string, now time.Time) (answered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTarget == nil || len(s.byTarget) > maxDenials {
		s.byTarget = map[string]streak{}
	}
	current := s.byTarget[target]
	if now.Sub(current.last) > streakPause {
		current.length = 0
	}
	s.byTarget[target] = streak{current.length + 1, now}
	return current.length < maxStreak
}
