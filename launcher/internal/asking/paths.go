package asking

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/gitguard"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

const (
	// maxOffers bounds the paths that are examined and held open for one sandbox.
	maxOffers = 300
	// maxTold bounds the denied paths that are recorded, where sandbox.explain does not record them.
	maxTold = 20
)

// Paths asks for host paths, and mounts those that are allowed. A nil Paths asks for nothing.
type Paths struct {
	asker *Asker
	Tree

	places hostview.Places
	// examining is held while an offer is made.
	examining sync.Mutex

	mu sync.Mutex
	// offers has each path that was examined, whether or not it could be asked for.
	offers []*offer
	told   map[string]bool

	// mounting is held while a yes is carried out. It guards the next three.
	mounting sync.Mutex
	guards   []*gitguard.Guard
	// repositories are the offers that were granted and have git's config files.
	repositories []*offer
	// mountPoints are those that were made in a kept home, relative to it, parents first.
	mountPoints []string
}

// A Tree is the running sandbox's files.
type Tree struct {
	Plan    *plan.Plan
	Backend backend.Backend
	Access  *access.Judge
	// Hidden are the paths that no command may see, whatever is granted.
	Hidden []string
	// Refresh has [Paths.Covers] asked again.
	Refresh func()
}

// Paths returns what asks for paths, or nil if a is.
func (a *Asker) Paths(t Tree) *Paths {
	if a == nil {
		return nil
	}
	return &Paths{asker: a, Tree: t, places: t.Plan.HostView().Places(), told: map[string]bool{}}
}

// Handlers returns the handlers that make a call wait for its path, unless p is nil. They
// pass every call on, since the mounts decide.
func (p *Paths) Handlers() []intercept.Handler {
	if p == nil {
		return nil
	}
	return []intercept.Handler{{Calls: access.Calls(), Handle: p.handle}, intercept.RestartAfterChildren()}
}

func (p *Paths) handle(c *intercept.Call) intercept.Answer {
	requests := access.Requests(c)
	for i, r := range requests {
		if c.Number == unix.SYS_CHDIR {
			requests[i].Op = access.List // a process misses what is later mounted on its current folder
		}
		if r.Op == access.Connect {
			return intercept.Pass
		}
	}
	if !slices.ContainsFunc(requests, func(r access.Request) bool { _, denied := p.judge(r); return denied }) {
		return intercept.Pass
	}
	return later(c, func(ctx context.Context) {
		cwd, _ := os.Readlink(c.Proc("cwd")) // without it, the narrowest path is asked for
		for _, r := range requests {
			// A program may need its interpreter next, and that its loader.
			for range 3 {
				if d, denied := p.judge(r); !denied || !p.resolve(ctx, d, cwd) {
					break
				}
			}
		}
	})
}

// judge returns the denial of a request, unless there is none that a person should hear of.
// The workspace has what its rules say, so nothing in it is asked for.
func (p *Paths) judge(r access.Request) (access.Denial, bool) {
	d, denied := p.Access.Judge(r)
	if !denied {
		d, denied = p.judgeShownInPart(r)
	}
	isCovered := d.Cause == access.Protected && !d.Op.Writes()
	return d, denied && !d.Harmless && !isCovered && !hostpath.Within(d.Path, p.Plan.Root)
}

// judgeShownInPart denies a listing of, or a new name in, a folder that is there only as the
// way to what was allowed. The call would succeed, but not on the host's folder.
func (p *Paths) judgeShownInPart(r access.Request) (d access.Denial, denied bool) {
	path := filepath.Clean(r.Path)
	grant := access.Grant{Path: path, Resolved: path, Writable: r.Op.Writes()}
	switch dir := filepath.Dir(path); {
	case r.Op == access.List && p.isShownInPart(path):
	case r.Op.Creates() && p.isShownInPart(dir) && !p.Shows(path):
		if _, err := os.Lstat(path); err != nil || r.Op == access.CreateNew || r.Op == access.MoveOnto {
			grant.Path, grant.Resolved = dir, dir
		}
	default:
		return d, false
	}
	d = access.Denial{Path: path, Op: r.Op, Cause: access.NotShown, Reason: "only a part of its folder is in the sandbox", Grant: grant}
	if !p.places.HoldsKeys(path) {
		d.Flags = grant.Flag()
	}
	return d, true
}

// Shows reports whether a path inside is or leads to what was allowed, or lies in it.
func (p *Paths) Shows(path string) bool {
	return p != nil && p.find(func(o *offer) bool { return o.granted && overlap(path, o.Resolved) }) != nil
}

// isShownInPart reports whether dir is in the sandbox only as the way to what was allowed.
func (p *Paths) isShownInPart(dir string) bool {
	above := p.find(func(o *offer) bool { return o.granted && hostpath.Within(o.Resolved, dir) }) != nil
	return above && p.grantedAround(dir) == nil && !p.Plan.Visible(dir) && !p.Plan.LeadsToMount(dir) && p.Access.Fit(dir)
}

// resolve asks for what would lift d, and reports whether that was granted.
func (p *Paths) resolve(ctx context.Context, d access.Denial, cwd string) bool {
	// A file that was allowed alone cannot be replaced, as editors do, until its folder is.
	if !d.Askable() && (d.Cause != access.MountPoint || d.Grant.Path == "") {
		p.tell(d, d.Reason)
		return false
	}
	o, err := p.choose(d.Grant, cwd)
	switch {
	case errors.Is(err, errTooMany):
		p.asker.flooded(err.Error())
		return false
	case errors.As(err, new(never)):
		d.Flags = ""
		fallthrough
	case err != nil:
		p.tell(d, "it cannot be asked for: "+err.Error())
		return false
	}
	allowed := p.asker.ask(ctx, proposal{
		Request: ask.Request{Kind: ask.Path, Target: o.Resolved, Write: o.Writable}, flag: o.flag,
		grant: func() error { return p.grant(o) },
	})
	if allowed {
		p.addLinks(d.Grant.Path)
	} else if ctx.Err() == nil {
		p.tell(d, "it was not allowed")
	}
	return allowed
}

// choose returns the offer to make for what a call needs. That is an earlier one if it covers
// the need, so that neither a no nor a question that is open is repeated for each file in a folder.
func (p *Paths) choose(need access.Grant, cwd string) (*offer, error) {
	r, err := hostpath.Resolve(need.Resolved) // a call may have meant a symlink itself
	if err != nil || r.Missing != "" {
		return nil, errors.New("the host does not have it")
	}
	need.Resolved = r.Path
	if earlier := p.find(func(o *offer) bool { return o.err == nil && o.covers(need) }); earlier != nil {
		return earlier, nil
	}
	if wider, ok := p.widen(need, cwd); ok {
		if o := p.offer(wider); o.err == nil {
			return o, nil
		}
	}
	o := p.offer(need)
	return o, o.err
}

// widen returns a folder around need, where asking for need alone would not do.
func (p *Paths) widen(need access.Grant, cwd string) (wider access.Grant, ok bool) {
	// A process misses what is mounted on or above its current folder. The mount that it is in
	// can be made writable where it stands.
	if need.Writable && hostpath.Within(cwd, need.Resolved) {
		top := p.Plan.MountAt(need.Resolved).Target
		if around := p.grantedAround(need.Resolved); around != nil {
			top = around.Resolved
		}
		return access.Grant{Path: top, Resolved: top, Writable: true}, top != "" && p.Access.Fit(top)
	}
	// The second file from one folder is seldom the last.
	dir := filepath.Dir(need.Resolved)
	sibling := p.find(func(o *offer) bool {
		return o.granted && !o.isDir && filepath.Dir(o.Resolved) == dir && o.Resolved != need.Resolved && o.Writable == need.Writable
	})
	refused := p.find(func(o *offer) bool { return o.err == nil && !o.granted && hostpath.Within(o.Resolved, dir) })
	wider = access.Grant{Path: filepath.Dir(need.Path), Resolved: dir, Writable: need.Writable}
	return wider, sibling != nil && refused == nil && !hostpath.Within(cwd, dir) && p.Access.Fit(dir)
}

// find returns the latest offer that matches, or nil.
func (p *Paths) find(matches func(*offer) bool) *offer {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range slices.Backward(p.offers) {
		if matches(o) {
			return o
		}
	}
	return nil
}

// grantedAround returns an offer that was granted and holds path, or nil.
func (p *Paths) grantedAround(path string) *offer {
	return p.find(func(o *offer) bool { return o.granted && hostpath.Within(path, o.Resolved) })
}

// tell records a path that stays denied, with the flag to restart with.
func (p *Paths) tell(d access.Denial, why string) {
	if p.Plan.Policy.Sandbox().Explain {
		return
	}
	v := report.Violation{Kind: report.KindPath, Category: string(d.Cause), Target: d.Path, Detail: "denied: " + d.Op.String() + " " + d.Path + ": " + why, Hint: d.Advice}
	if d.Flags != "" {
		v.Hint = "allow it with: " + d.Flags
	}
	p.mu.Lock()
	isNew := !p.told[v.Detail] && len(p.told) < maxTold
	if isNew {
		p.told[v.Detail] = true
	}
	p.mu.Unlock()
	if isNew {
		p.asker.recorder.Violated(v)
	}
}
