package writes

import (
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// planner works out the mounts of a workspace that needs more than its plain bind mount.
type planner struct {
	plan    *plan.Plan
	options Options
	writes  *Writes
	guard   *workspace.Guard
	root    beneath.Dir
	// bind is the workspace's mount, at first the plain one.
	bind nsinit.Mount
	// inner lists the --ro and --rw mounts inside the workspace. They would bypass the file
	// rules, so they are removed and added back with the rules applied.
	inner []policy.Bind
	// base is the kept delta that the sandbox starts from, or nil.
	base *delta.Delta
}

func (w *planner) run() (err error) {
	if w.options.Base != nil {
		if w.base, err = w.openBase(); err != nil {
			return err
		}
		defer w.base.Close()
	}
	p := w.plan.Policy
	mode := p.Sandbox().Writes
	deferred := mode != policy.WritesAuto && mode != policy.WritesDirect
	if len(p.Rules()) > 0 {
		defer w.warnOfMisses()()
	}
	if w.plan.Root == "" {
		return workspace.CheckReach(p, w.plan.ShownByChoice)
	}
	if !deferred && len(p.Rules()) == 0 {
		return nil
	}
	w.bind = w.plan.MountAt(w.plan.Root)
	if err := w.open(); err != nil {
		return err
	}
	defer w.root.Close()
	if err := w.guard.CheckReach(w.root, w.plan.ShownByChoice); err != nil {
		return err
	}
	w.takeOverMounts()
	if !deferred {
		if binds, ok := w.plainBinds(); ok {
			w.mountBinds(binds)
			return nil
		}
	}
	if w.guard.Hides() {
		if workspace.IgnoresCase(w.root) {
			return fmt.Errorf("cannot hide files in %s: its filesystem ignores case, so another spelling would find them", report.Printable(w.plan.Root))
		}
		defer w.warnOfTracked()()
		w.keepPythonFromCaching()
	}
	if mode != policy.WritesDiscard {
		w.capGitFiles()
	}
	if len(p.Network().Publish()) > 0 {
		w.plan.Noticef("a server inside that watches files will miss your edits on the host, because of this run's file rules or --writes\n  hot reload works with: --preset everyday, or --mask in the place of --hide")
	}
	if mode == policy.WritesDirect {
		return w.mountFuse()
	}
	return w.mountOverlay(mode)
}

// open opens the workspace, and makes sure that it is the folder that the plan holds.
func (w *planner) open() (err error) {
	if w.bind.Kind != nsinit.Bind || w.bind.Target != w.plan.Root {
		return fmt.Errorf("cannot apply file rules to %s: the sandbox has something else there", report.Printable(w.plan.Root))
	}
	if w.guard, err = workspace.NewGuard(w.plan.Policy, w.plan.Root, w.plan.Policy.RootAliases()...); err != nil {
		return err
	}
	if w.root, err = beneath.Open(w.plan.Root); err != nil {
		return err
	}
	if st, err := w.root.Lstat("."); err != nil || st.Dev != w.bind.Dev || st.Ino != w.bind.Ino {
		w.root.Close()
		return fmt.Errorf("%s was replaced while the sandbox was starting", report.Printable(w.plan.Root))
	}
	return nil
}

// takeOverMounts copies what the plan protects into the guard, and removes the
// mounts through which a command would reach the host's files past the rules.
func (w *planner) takeOverMounts() {
	if !w.plan.Writable(w.plan.Root) {
		w.bind.Writable = false
		w.guard.Cap(".", policy.LevelRead)
	}
	var again []string
	for _, m := range w.plan.Mounts() {
		rel, inside := w.plan.Relative(m.Target)
		switch {
		case m.Kind == nsinit.Bind && m.Source != m.Target && hostpath.Within(w.plan.Root, m.Source):
			// Such as /opt where it is a symlink, with the workspace in its target.
			w.plan.Add(nsinit.Mount{Kind: nsinit.Mask, Target: m.Target + w.plan.Root[len(m.Source):], Optional: true})
		case m.Kind == nsinit.Bind && m.Source != m.Target && !inside && hostpath.Within(m.Source, w.plan.Root):
			again = append(again, m.Target)
		case !inside || m.Kind == nsinit.Pin && m.Writable:
		case m.Kind == nsinit.Pin:
			w.guard.Cap(rel, policy.LevelRead)
		case m.Kind == nsinit.Overlay && m.Lower[len(m.Lower)-1] == m.Target:
			again = append(again, m.Target)
		case (m.Kind == nsinit.Bind || m.Kind == nsinit.Device) && m.Source == m.Target:
			if w.takeOverBind(m, rel) {
				again = append(again, m.Target)
			}
		default: // something of the sandbox's own covers the host's files
			w.guard.Cap(rel, policy.LevelView)
		}
	}
	for _, target := range again {
		w.plan.Remove(target)
	}
}

// takeOverBind reports whether a mount of a path in the workspace has to go.
func (w *planner) takeOverBind(m nsinit.Mount, rel string) bool {
	st, err := w.root.Lstat(rel)
	kind := st.Mode & unix.S_IFMT
	level := w.guard.Rules().Level(rel, kind == unix.S_IFDIR)
	// Sockets, FIFOs and devices work only through a mount of their own.
	if err == nil && kind != unix.S_IFDIR && kind != unix.S_IFREG && level == policy.LevelWrite {
		w.guard.Cap(rel, policy.LevelRead)
		return false
	}
	writable := w.plan.Writable(m.Target)
	if granted, _ := w.plan.Granted(m.Target); granted && (level < policy.LevelRead || writable && level < policy.LevelWrite) {
		w.plan.Noticef("%s is granted, but the %s still applies", report.Printable(m.Target), report.Printable(w.guard.Rules().Winner(rel, kind == unix.S_IFDIR).String()))
	}
	if writable {
		w.guard.Cap(rel, policy.LevelWrite)
	} else {
		w.guard.Cap(rel, policy.LevelRead)
	}
	w.inner = append(w.inner, policy.Bind{Path: rel, Writable: writable})
	return true
}

// capGitFiles protects those of git's files that no mount can: the missing ones.
func (w *planner) capGitFiles() {
	if w.options.OpenGit {
		return
	}
	scope := gitmeta.Scope{Root: w.plan.Root, Lifted: w.plan.ExplicitWritablePaths(), Environ: w.plan.Caller.Environ}
	for _, protected := range gitmeta.Survey(scope).Protected {
		if r, err := hostpath.Resolve(protected); err == nil {
			if rel, ok := w.plan.Relative(r.Path); ok {
				w.guard.Cap(rel, policy.LevelRead)
			}
		}
	}
}

// warnOfMisses checks the rules against the host's files beside the other work. The
// function that it returns gives the warnings.
func (w *planner) warnOfMisses() (finish func()) {
	at, found := w.plan.Site, make(chan []string, 1)
	go func() { found <- at.RuleWarnings(false) }()
	return func() { w.plan.Notices = append(w.plan.Notices, <-found...) }
}

// keepPythonFromCaching averts a refused write for each import of a spared module. The
// bytecode of credentials.py matches the same rule, and is not spared, since a copy that
// is out of date may hold a secret that the source no longer does.
func (w *planner) keepPythonFromCaching() {
	const variable = "PYTHONDONTWRITEBYTECODE"
	spared, _ := w.plan.Policy.Spared()
	if !w.plan.Env.Has(variable) && slices.ContainsFunc(spared, func(file string) bool { return path.Ext(file) == ".py" }) {
		w.plan.Env.Set(variable, "1")
	}
}

// warnOfTracked looks for hidden files in git's index beside the other work. The
// function that it returns gives the warning.
func (w *planner) warnOfTracked() (finish func()) {
	rules, root := w.guard.Rules(), w.plan.Root
	found := make(chan []string, 1)
	go func() { found <- workspace.TrackedUnreadable(rules, root) }()
	return func() {
		names := <-found
		if len(names) == 0 {
			return
		}
		w.plan.Noticef("git tracks what the file rules hide: %s\n  the history gives the content away, and git inside sees a deletion or a change\n  hide the history too with: --hide .git", report.Printable(message.Some(names)))
	}
}

// plainBinds returns the mounts that enforce the rules on the host's own folder.
// A path that is missing cannot be mounted, and must not be created.
func (w *planner) plainBinds() ([]policy.Bind, bool) {
	binds, ok := w.guard.Rules().Binds()
	for _, b := range binds {
		st, err := w.root.Lstat(b.Path)
		switch kind := st.Mode & unix.S_IFMT; {
		case w.guard.Ceiling(b.Path) < policy.LevelWrite:
		case err != nil, kind != unix.S_IFDIR && (b.FolderOnly || b.Writable && kind != unix.S_IFREG):
			return nil, false
		}
	}
	return binds, ok
}

func (w *planner) mountBinds(binds []policy.Bind) {
	if len(binds) > 0 && binds[0].Path == "." {
		w.bind.Writable, binds = false, binds[1:]
	}
	w.plan.Add(w.bind)
	for _, b := range append(binds, w.inner...) {
		if !w.mountPart(b) {
			continue
		}
		// Renaming a folder would take the mount along, and free its path.
		for dir := path.Dir(b.Path); dir != "."; dir = path.Dir(dir) {
			w.plan.Add(nsinit.Mount{Kind: nsinit.Pin, Target: w.plan.Root + "/" + dir, Writable: true})
		}
	}
}

// mountPart makes a path read-only, or writable where both the rules and the
// ceilings allow that. It reports whether it added a mount.
func (w *planner) mountPart(b policy.Bind) bool {
	target := w.plan.Root + "/" + b.Path
	if !b.Writable {
		w.plan.Add(nsinit.Mount{Kind: nsinit.Pin, Target: target})
		return true
	}
	st, err := w.root.Lstat(b.Path)
	if w.guard.Level(b.Path, err != nil || beneath.IsDir(st.Mode)) < policy.LevelWrite {
		return false
	}
	m := nsinit.Mount{Kind: nsinit.Bind, Source: target, Target: target, Writable: true}
	if w.bind.Kind == nsinit.Overlay {
		m.Kind = nsinit.Reopen
	}
	w.plan.Add(m)
	return true
}
