// Package remount keeps a running sandbox's protections in place.
//
// A protection is a mount on a host's file or folder, and the kernel drops it when the
// host replaces that, as editors and git do. This package hears of it through inotify and
// mounts again. For the moment in between, a command has the new file unprotected.
package remount

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

const (
	// delay spares the shortest runs all of this work.
	delay = 10 * time.Millisecond
	// pollInterval applies where inotify cannot be had, as when the user's quota is used up.
	pollInterval = 20 * time.Millisecond
	// maxPaths stops new watches for a source, whose paths a command may be able to multiply.
	maxPaths = 2000
	// everything is the path that changes when it is not known which did.
	everything = "/"
)

// A Source returns covers that depend on what the host's files say now, and the paths whose
// change could alter the answer. A path that ends in "/*" stands for all in a folder.
type Source func(*plan.Plan) (covers []nsinit.Mount, paths []string)

// A Keeper keeps the protections of one sandbox. A nil Keeper has none.
type Keeper struct {
	plan     *plan.Plan
	backend  backend.Backend
	recorder *record.Recorder
	sources  []Source

	start   *time.Timer
	wake    chan struct{}
	closing chan struct{}
	closed  chan struct{}

	// The next four belong to the goroutine of run.
	hub     *hub
	covers  map[string]nsinit.Mount // by target
	polling bool
	// sourceWatches bounds from above the watches that the source has caused.
	sourceWatches int

	mu       sync.Mutex
	relevant map[string]bool
	pending  map[string]bool
}

// Start keeps the covers of the plan and those of the sources, until Close.
func Start(l *plan.Plan, b backend.Backend, recorder *record.Recorder, sources ...Source) *Keeper {
	k := &Keeper{
		plan: l, backend: b, recorder: recorder, sources: sources,
		wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{}),
		covers: map[string]nsinit.Mount{}, relevant: map[string]bool{everything: true}, pending: map[string]bool{},
	}
	k.start = time.AfterFunc(delay, k.run)
	return k
}

// Refresh has the sources asked again.
func (k *Keeper) Refresh() { k.changed(everything) }

// Close must follow the back end's Kill.
func (k *Keeper) Close() {
	if k == nil {
		return
	}
	if started := !k.start.Stop(); started {
		close(k.closing)
		<-k.closed
	}
}

func (k *Keeper) run() {
	defer close(k.closed)
	if k.backend.Ready() != nil {
		return
	}
	defer func() {
		if k.hub != nil {
			k.hub.forget(k)
		}
	}()
	for _, m := range k.plan.Covers() {
		k.covers[m.Target] = m
	}
	for changed := []string{everything}; ; {
		k.restore(changed)
		var poll <-chan time.Time
		if k.polling {
			poll = time.After(pollInterval)
		}
		select {
		case <-k.closing:
			return
		case <-poll:
			k.changed(everything)
		case <-k.wake:
		}
		k.mu.Lock()
		changed = slices.Collect(maps.Keys(k.pending))
		clear(k.pending)
		k.mu.Unlock()
	}
}

// changed wakes the keeper if a host path matters to it. It never blocks.
func (k *Keeper) changed(path string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.relevant[path] && !k.relevant[filepath.Dir(path)+"/*"] {
		return
	}
	k.pending[path] = true
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// restore mounts what is missing at or beneath the changed paths, and what the source has
// newly asked for. Each path is watched before it is looked at, so no change falls between.
func (k *Keeper) restore(changed []string) {
	if len(changed) == 0 {
		return
	}
	var due []string
	for target := range k.covers {
		if hostpath.WithinAny(target, changed) {
			due = append(due, target)
		}
	}
	k.watch(due)
	fresh, paths := k.askSources()
	for k.sourceWatches < maxPaths && k.watch(paths[:min(len(paths), maxPaths)]) {
		k.sourceWatches += len(paths)
		fresh, paths = k.askSources()
	}
	outdated := map[string]bool{}
	for _, m := range fresh {
		if old, known := k.covers[m.Target]; !known || old.Kind != m.Kind || old.Source != m.Source {
			// What is mounted may be unknown here, as on an overlay or after a rename. It is
			// enough, unless the cover has a text of its own.
			k.covers[m.Target], outdated[m.Target] = m, known || m.Kind == nsinit.Mask && m.Source != ""
			due = append(due, m.Target)
		}
	}
	slices.Sort(due) // parents first
	for _, target := range slices.Compact(due) {
		if outdated[target] || k.isBare(target) {
			k.mount(k.covers[target])
		}
	}
}

func (k *Keeper) askSources() (covers []nsinit.Mount, paths []string) {
	for _, source := range k.sources {
		itsCovers, itsPaths := source(k.plan)
		covers, paths = append(covers, itsCovers...), append(paths, itsPaths...)
	}
	return covers, paths
}

// watch asks to hear of each path, and of the folders between it and the mount around it.
// It reports whether that took a new watch or a new path.
func (k *Keeper) watch(paths []string) (added bool) {
	folders := map[string]bool{}
	for _, path := range paths {
		top := k.plan.Around(path).Target
		k.mu.Lock()
		for ; path != top && path != "/"; path = filepath.Dir(path) {
			added = added || !k.relevant[path]
			k.relevant[path], folders[filepath.Dir(path)] = true, true
		}
		k.mu.Unlock()
	}
	for _, dir := range slices.Sorted(maps.Keys(folders)) { // parents first
		var err error
		if k.hub == nil {
			k.hub, err = sharedHub()
		}
		if err == nil {
			var isNew bool
			isNew, err = k.hub.watch(k, dir)
			added = added || isNew
		}
		// The watch on its parent tells when a missing folder appears.
		k.polling = k.polling || err != nil && !isMissing(err)
	}
	return added
}

// isBare reports whether commands have something at target that no mount covers. In doubt,
// as behind a folder that a command has locked, it does.
func (k *Keeper) isBare(target string) bool {
	f, err := k.backend.Open(target, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return !isMissing(err)
	}
	defer f.Close()
	var st unix.Statx_t
	return unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st) != nil || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

func (k *Keeper) mount(m nsinit.Mount) {
	if err := k.backend.Mount(m); err != nil && !isMissing(err) && !errors.Is(err, nsinit.ErrGone) {
		k.recorder.Violated(report.Violation{
			Kind: report.KindProtectedFile, Category: "mount", Target: m.Target,
			Detail: fmt.Sprintf("%s was changed on the host during the run, and could not be protected again: %v", m.Target, err),
			Hint:   "take it that the command has read and written it",
		})
	}
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }
