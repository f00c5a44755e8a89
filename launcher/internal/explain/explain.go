// Package explain records what the kernel denies to a sandbox's commands, and the flags
// that would allow it.
//
// The listener only copies each call's paths into a queue, and lets the call go on. They
// are judged later, by a goroutine that no command waits for, so that neither an answer
// nor its delay depends on what the host holds.
package explain

import (
	"errors"
	"sync"
	"time"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/seccomp"
)

const (
	// maxQueued bounds the bytes of the requests that wait, and again of those that are remembered.
	maxQueued = 8 << 20
	// jobSize is about what a request takes beside its path.
	jobSize = 100
	// gathering is how long requests pile up, since waking a thread for each would slow the command.
	gathering = 10 * time.Millisecond
	// patience is how long one request may take before the host's files are taken to hang.
	patience = 10 * time.Second
)

// An Explainer explains the commands of one sandbox. A nil Explainer explains nothing.
type Explainer struct {
	view     view.View
	judge    *access.Judge
	recorder *record.Recorder
	// profile is the seccomp profile that commands inherit. It is nil for a custom one.
	profile seccomp.Program

	mu     sync.Mutex
	queue  []job
	queued int
	// seen has the requests that need not be queued again, which take seenSize bytes.
	seen     map[job]bool
	seenSize int
	// working is set while a goroutine judges the queue, or is about to.
	working, closed bool
	// added and judged count the jobs. progress is closed and replaced after each batch.
	added, judged int
	progress      chan struct{}
	made          madePaths
}

// A job is a request that waits to be judged.
type job struct {
	watch   *Watch
	request access.Request
	// goal is the deeper folder that a mkdir is on its way to, if that is known.
	goal string
}

func (j job) size() int { return jobSize + len(j.request.Path) + len(j.goal) }

// Check returns why commands cannot be explained on this host, or nil.
func Check() error {
	if intercept.Available() {
		return nil
	}
	return errors.New("--explain needs a seccomp listener, and isolate runs under a filter that has the only one, as in WSL2, in some containers and in a sandbox" +
		"\n  leave out --explain, and ask about one path with: isolate why read PATH")
}

// New returns the explainer of the sandbox that v shows. It changes the filters of spec,
// which must then be the sandbox's, and every command needs its [Watch.Handler].
func New(v view.View, judge *access.Judge, recorder *record.Recorder, spec *nsinit.Spec) *Explainer {
	e := &Explainer{view: v, judge: judge, recorder: recorder, profile: spec.Filters.Init, progress: make(chan struct{})}
	if e.profile == nil {
		recorder.Notify("--explain does not list the system calls that a seccomp profile of your own refuses")
	} else {
		spec.Filters.Init = intercept.Deferring(e.profile)
	}
	return e
}

// Close records what background processes were denied last. It must come before the
// sandbox is killed, while its files can still be looked at.
func (e *Explainer) Close() {
	if e == nil {
		return
	}
	e.awaitQueue()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
}

// add queues a job, and never waits for one. When the queue is full, the job is dropped.
func (e *Explainer) add(j job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.seen[j] || e.closed:
		return
	case e.queued+j.size() > maxQueued:
		j.watch.missedSome = true
		return
	case e.seen == nil || e.seenSize > maxQueued:
		e.seen, e.seenSize = map[job]bool{}, 0
	}
	e.seen[j], e.seenSize = true, e.seenSize+j.size()
	e.queue, e.queued = append(e.queue, j), e.queued+j.size()
	e.added++
	if !e.working {
		e.working = true
		time.AfterFunc(gathering, e.work)
	}
}

// work judges the queue until it is empty.
func (e *Explainer) work() {
	for batch := e.takeBatch(); len(batch) > 0; batch = e.takeBatch() {
		for _, j := range batch {
			d, denied := e.judgeJob(j)
			e.mu.Lock()
			j.watch.notePath(j.request, d, denied)
			e.mu.Unlock()
		}
		e.finishBatch(batch)
	}
}

// takeBatch returns the next few jobs. If there are none, the caller must stop working.
func (e *Explainer) takeBatch() (batch []job) {
	const batchSize = 256
	e.mu.Lock()
	defer e.mu.Unlock()
	size := min(len(e.queue), batchSize)
	if e.working = size > 0 && !e.closed; !e.working {
		e.queue = nil
		return nil
	}
	batch, e.queue = e.queue[:size], e.queue[size:]
	return batch
}

// finishBatch reports what was denied to commands that have ended, and wakes those who wait.
func (e *Explainer) finishBatch(batch []job) {
	for i, j := range batch {
		if i == 0 || j.watch != batch[i-1].watch {
			j.watch.reportIfEnded()
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range batch {
		e.queued -= j.size()
	}
	e.judged += len(batch)
	close(e.progress)
	e.progress = make(chan struct{})
}

func (e *Explainer) judgeJob(j job) (access.Denial, bool) {
	d, denied := e.judge.Judge(j.request)
	if denied && j.goal != "" {
		if deeper, denied := e.judge.Judge(access.Request{Op: access.MakeFolder, Path: j.goal}); denied {
			return deeper, true
		}
	}
	return d, denied
}

// awaitQueue waits until all that is queued now has been judged. It returns false if it gave up.
func (e *Explainer) awaitQueue() (complete bool) {
	e.mu.Lock()
	goal := e.added
	for e.judged < goal && !e.closed {
		progress := e.progress
		e.mu.Unlock()
		select {
		case <-progress:
		case <-time.After(patience):
			return false
		}
		e.mu.Lock()
	}
	e.mu.Unlock()
	return true
}
