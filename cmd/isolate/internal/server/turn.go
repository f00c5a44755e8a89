package server

import (
	"context"
	"net/http"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
)

// A request holds a large body, in or out, only during its turn in a queue. Until then
// the body stays with the client, so memory does not grow with the number of clients.
const (
	// freeBody is how much of a body is read without a turn.
	freeBody = 64 << 10
	// Commands and guests have the queue that the operator sets. These many other
	// requests have a turn at once, and the rest wait however many they are.
	maxTransfers, maxPatches = 2, 1
	unlimitedWaiting         = 1 << 30
)

// turn is one request's place in its route's queue.
type turn struct {
	queue warm.Queue
	// leave is nil until the turn has come.
	leave func()
}

type turnKey struct{}

// queued lets handle call takeTurn, and ends that turn when it returns.
func queued(queue warm.Queue, handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		r = r.WithContext(context.WithValue(r.Context(), turnKey{}, &turn{queue: queue}))
		defer endTurn(r)
		return handle(w, r)
	}
}

// takeTurn waits for the request's turn, unless it has it already.
func takeTurn(r *http.Request) (err error) {
	if t := r.Context().Value(turnKey{}).(*turn); t.leave == nil {
		t.leave, err = t.queue.Enter(r.Context())
	}
	return err
}

// endTurn ends the request's turn, if it has one.
func endTurn(r *http.Request) {
	if t := r.Context().Value(turnKey{}).(*turn); t.leave != nil {
		t.leave()
		t.leave = nil
	}
}

// largeAnswer makes a handler whose answer can be large wait for its turn first.
func largeAnswer(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := takeTurn(r); err != nil {
			return err
		}
		return handle(w, r)
	}
}
