package warm

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/isolate/isolate/launcher"
)

// DefaultProcesses is the default limit of [NewProcesses].
const DefaultProcesses = 512

// Bounds on the processes that have ended, which are kept for their reports and output.
const (
	endedInOneSandbox = 100
	endedMemory       = 128 << 20
)

var (
	// ErrTooManyProcesses is wrapped by the error for a process past the limit.
	ErrTooManyProcesses = errors.New("too many processes are running")
	// ErrNoProcess is wrapped by the error for an id that is unknown or forgotten.
	ErrNoProcess = errors.New("there is no process")
)

// Processes holds the processes that clients have started, in any number of sandboxes. It
// lets so many run at once. Of those that have ended it keeps the last 100 of each sandbox,
// within 128 MiB in all. Its methods may be called from many goroutines.
type Processes struct {
	limit int

	mu sync.Mutex
	// starting counts the calls of Start that are under way.
	starting int
	// running holds those that count towards the limit, whether they are forgotten or not.
	running   map[*Process]bool
	bySandbox map[*Sandbox]*sandboxProcesses
}

// sandboxProcesses are those of one sandbox that are not forgotten.
type sandboxProcesses struct {
	all   []*Process // in the order of their start
	ended []*Process // in the order of their end
	// memory is what the ended ones hold.
	memory int64
}

// NewProcesses returns a table in which limit processes can run at once.
func NewProcesses(limit int) *Processes {
	return &Processes{limit: limit, running: map[*Process]bool{}, bySandbox: map[*Sandbox]*sandboxProcesses{}}
}

// Start is [launcher.Sandbox.Start] for a command from [Sandbox.Prepare]. A command that is
// denied gives a process that has ended with the status "denied", and that is not kept.
func (t *Processes) Start(ctx context.Context, s *Sandbox, c launcher.Command) (*Process, error) {
	if err := t.reserve(); err != nil {
		return nil, err
	}
	started, err := s.Launcher.Start(ctx, c)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.starting--
	if err != nil {
		return nil, err
	}
	var id [6]byte
	rand.Read(id[:])
	p := &Process{Process: started, ID: hex.EncodeToString(id[:]), sandbox: s, terminal: c.Terminal != nil, started: time.Now()}
	if p.Denial() != nil || s.processesForgotten {
		return p, nil
	}
	if t.bySandbox[s] == nil {
		t.bySandbox[s] = new(sandboxProcesses)
	}
	t.bySandbox[s].all, t.running[p] = append(t.bySandbox[s].all, p), true
	go func() {
		<-p.Done()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.noteEnd(p)
	}()
	return p, nil
}

func (t *Processes) reserve() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.running)+t.starting >= t.limit {
		// A client may have seen a process end before the table has.
		for p := range t.running {
			if !p.Running() {
				t.noteEnd(p)
			}
		}
	}
	if len(t.running)+t.starting >= t.limit {
		return fmt.Errorf("%w: the limit is %d", ErrTooManyProcesses, t.limit)
	}
	t.starting++
	return nil
}

// noteEnd frees the place of a process, and forgets the ended ones that are too many. It needs t.mu.
func (t *Processes) noteEnd(p *Process) {
	own, counted := t.bySandbox[p.sandbox], t.running[p]
	delete(t.running, p)
	if !counted || own == nil || !slices.Contains(own.all, p) {
		return
	}
	p.memory = p.estimateMemory()
	own.ended, own.memory = append(own.ended, p), own.memory+p.memory
	if len(own.ended) > endedInOneSandbox {
		own.remove(own.ended[0])
	}
	// The sandbox that holds most gives way, so that a busy one does not cost others their results.
	for {
		total, largest := int64(0), own
		for _, other := range t.bySandbox {
			total += other.memory
			if other.memory > largest.memory {
				largest = other
			}
		}
		if total <= endedMemory {
			return
		}
		largest.remove(largest.ended[0])
	}
}

func (own *sandboxProcesses) remove(p *Process) {
	isIt := func(other *Process) bool { return other == p }
	if slices.ContainsFunc(own.ended, isIt) {
		own.memory -= p.memory
	}
	own.all, own.ended = slices.DeleteFunc(own.all, isIt), slices.DeleteFunc(own.ended, isIt)
}

// List returns the processes of a sandbox, oldest first.
func (t *Processes) List(s *Sandbox) []*Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	if own := t.bySandbox[s]; own != nil {
		return slices.Clone(own.all)
	}
	return nil
}

// Find returns the process of a sandbox that has this id.
func (t *Processes) Find(s *Sandbox, id string) (*Process, error) {
	for _, p := range t.List(s) {
		if p.ID == id {
			return p, nil
		}
	}
	return nil, fmt.Errorf("%w %.64q in the sandbox: it may have ended and been forgotten", ErrNoProcess, s.Mask(id))
}

// Remove kills a process and what it has left running, and forgets it. It does not wait for its end.
func (t *Processes) Remove(p *Process) {
	p.Cancel(0)
	t.Forget(p)
}

// Forget takes a process off the list.
func (t *Processes) Forget(p *Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if own := t.bySandbox[p.sandbox]; own != nil {
		own.remove(p)
	}
}

// ForgetSandbox lets go of all that is kept of a sandbox's processes. It must be called for
// a sandbox that is closed while the table lives on.
func (t *Processes) ForgetSandbox(s *Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.processesForgotten = true
	delete(t.bySandbox, s)
}
