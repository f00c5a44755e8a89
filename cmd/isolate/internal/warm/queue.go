package warm

import (
	"context"
	"errors"
)

// The default size of a [Queue].
const (
	DefaultRunning = 10
	DefaultWaiting = 100
)

// ErrBusy is returned for a call that finds the queue full.
var ErrBusy = errors.New("too many calls are running and waiting: try again shortly")

// A Queue lets so many calls run at once, and so many more wait their turn.
type Queue struct{ running, admitted chan struct{} }

// NewQueue returns an empty queue.
func NewQueue(running, waiting int) Queue {
	return Queue{make(chan struct{}, running), make(chan struct{}, running+waiting)}
}

// Enter waits for a turn, which lasts until leave is called.
func (q Queue) Enter(ctx context.Context) (leave func(), err error) {
	select {
	case q.admitted <- struct{}{}:
	default:
		return nil, ErrBusy
	}
	select {
	case q.running <- struct{}{}:
		return func() { <-q.running; <-q.admitted }, nil
	case <-ctx.Done():
		<-q.admitted
		return nil, context.Cause(ctx)
	}
}
