package gateway

import (
	"sync"
	"time"
)

const (
	// maxStreak is how many denied CONNECT requests in a row get an answer.
	maxStreak = 100
	// streakPause is how long a gap between two of them starts the count anew.
	streakPause = 2 * time.Second
)

// A streak counts the denied CONNECT requests that follow each other closely. When npm has many
// downloads queued, it repeats such a request without end, and ignores SIGTERM meanwhile. It does
// give up on a proxy that closes the connection.
type streak struct {
	mu     sync.Mutex
	length int
	last   time.Time
}

// add counts a denial, and reports whether it still gets an answer.
func (s *streak) add(now time.Time) (answered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.last) > streakPause {
		s.length = 0
	}
	s.length, s.last = s.length+1, now
	return s.length <= maxStreak
}
