// Package plan turns a site and its policy into the file tree, the environment and the
// system call filters of a sandbox. It reads the host and prepares isolate's own
// folders, but changes no kernel state, so it needs no privilege.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/seccomp"
)

// Hostname is every sandbox's host name.
const Hostname = "isolate"

// Plan is a sandbox being laid out. Host paths keep their real names inside.
type Plan struct {
	site.Site
	// System is nil for a sandbox that shows the host's.
	System System
	// Workdir is where commands start.
	Workdir string
	// Env is the commands' environment.
	Env site.Environ
	// Notices are for the user to read.
	Notices []string
	// PrivateHome is set if what commands write to the home is thrown away.
	PrivateHome bool
	// GitConfigs are the git config files that commands see, always without their logins.
	GitConfigs []string
	// Network is the way to the launcher's relay, or nil for a sandbox without one.
	Network *nsinit.Network
	// WithoutMounts is set, before anything is added, if Landlock rules will stand for the mounts.
	WithoutMounts bool
	// TemporaryRoot is set, before anything is added, if the workspace ends with the sandbox.
	TemporaryRoot bool
	// HomeInside is where commands find their home. It is Home, unless that back end moves it.
	HomeInside string
	// AlsoRead are host folders that such a sandbox reads by their own paths, although it has
	// something else in their place.
	AlsoRead []string

	// tree has one mount for each target; covers go on top of them.
	tree, covers []nsinit.Mount
	// early has the targets of those that [Plan.SendEarlyMounts] gave out.
	early map[string]bool
	// granted are the mounts that the policy asked for, the workspace among them.
	granted []nsinit.Mount
	// narrowed are the targets of those that a child policy chose.
	narrowed []string
	// held keeps each granted inode's number from being used again.
	held    []*os.File
	folders newFolders
	layers  cacheLayers
	filters seccomp.Filters
}

// New lays out what the site's policy asks for. Close the plan once the sandbox has ended.
func New(at site.Site) (*Plan, error) { return NewOn(nil, at) }

// NewOn is [New] for a sandbox with a system of its own, if that is not nil.
func NewOn(system System, at site.Site) (*Plan, error) {
	l, p := &Plan{Site: at, System: system, HomeInside: at.Home}, at.Policy
	if at.Notice != "" {
		l.Notices = append(l.Notices, at.Notice)
	}
	for _, step := range []func(*policy.Policy) error{l.addGrants, l.addDefaults, l.addDevices, l.addSpellings, l.findWorkdir, l.setEnv} {
		if err := step(p); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

// Spec returns the plan as a back end takes it.
func (l *Plan) Spec() *nsinit.Spec {
	spec := &nsinit.Spec{Hostname: Hostname, Mounts: l.earlyFirst(parentsFirst(l.anchors(), l.tree, l.covers)), ScratchSize: l.Policy.Limits().TmpSize, Filters: l.filters, Network: l.Network}
	if l.System != nil {
		spec.Image = new(l.System.Root())
	}
	return spec
}

// Close releases the descriptors and the cache layers that the plan holds, and removes the
// folders that it created for nothing. It can still be asked about paths afterwards.
func (l *Plan) Close() {
	for _, f := range l.held {
		f.Close()
	}
	l.layers.close()
	l.folders.close()
	l.held = nil
}

// Noticef adds a notice.
func (l *Plan) Noticef(format string, args ...any) {
	l.Notices = append(l.Notices, fmt.Sprintf(format, args...))
}

// Add puts m in the tree, in the place of any earlier mount at its target. A Pin
// or a Mask goes on top instead. A File goes where the plan's symlinks lead its folder.
func (l *Plan) Add(m nsinit.Mount) {
	if m.Kind == nsinit.File {
		m.Target = filepath.Join(l.Follow(filepath.Dir(m.Target)), filepath.Base(m.Target))
	}
	list := &l.tree
	if m.Kind == nsinit.Pin || m.Kind == nsinit.Mask {
		list = &l.covers
	}
	switch i := slices.IndexFunc(*list, func(old nsinit.Mount) bool { return old.Target == m.Target }); {
	case i < 0:
		*list = append(*list, m)
	case list == &l.tree || m.Kind == nsinit.Mask || (*list)[i].Writable:
		(*list)[i] = m // of two covers, the stricter stays
	}
}

// Remove takes the mount at target out of the tree.
func (l *Plan) Remove(target string) {
	l.tree = slices.DeleteFunc(l.tree, func(m nsinit.Mount) bool { return m.Target == target })
}

// Mounts returns the steps that build the tree, parents first.
func (l *Plan) Mounts() []nsinit.Mount { return parentsFirst(l.tree, l.covers) }

func parentsFirst(lists ...[]nsinit.Mount) []nsinit.Mount {
	// A mount is too large to be moved about by the sort.
	var order []*nsinit.Mount
	for _, list := range lists {
		for i := range list {
			order = append(order, &list[i])
		}
	}
	slices.SortStableFunc(order, func(a, b *nsinit.Mount) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	mounts := make([]nsinit.Mount, len(order))
	for i, m := range order {
		mounts[i] = *m
	}
	return mounts
}

// MountAt returns the mount that decides what is at path. Its Target is empty
// for a path on the bare root.
func (l *Plan) MountAt(path string) nsinit.Mount {
	deepest := new(nsinit.Mount)
	for _, list := range [][]nsinit.Mount{l.tree, l.covers} {
		for i := range list {
			if m := &list[i]; m.Kind != nsinit.Pin && m.Kind != nsinit.Reopen && len(m.Target) >= len(deepest.Target) && hostpath.Within(path, m.Target) {
				deepest = m
			}
		}
	}
	return *deepest
}

// Visible reports whether commands see the host's own file at a resolved path.
// It does not look at the file.
func (l *Plan) Visible(path string) bool { return showsHost(l.MountAt(path)) }

func showsHost(m nsinit.Mount) bool {
	switch m.Kind {
	case nsinit.Bind, nsinit.Device, nsinit.Fuse:
		return m.Target != "" && m.Source == m.Target
	case nsinit.Overlay:
		return m.Lower[len(m.Lower)-1] == m.Target
	}
	return false
}

// Writable reports whether commands may change the host's file at a resolved path,
// at once or when their writes are merged.
func (l *Plan) Writable(path string) bool {
	m := l.MountAt(path)
	granted := slices.ContainsFunc(l.granted, func(g nsinit.Mount) bool { return g.Target == m.Target && g.Writable })
	return granted && showsHost(m) && !slices.ContainsFunc(l.covers, func(c nsinit.Mount) bool {
		return !c.Writable && hostpath.Within(path, c.Target)
	})
}

// Inside makes a command's path absolute. It keeps any "..", which only the kernel can
// resolve.
func (l *Plan) Inside(name string) string {
	switch {
	case name == "":
		return l.Workdir
	case filepath.IsAbs(name):
		return name
	}
	return l.Workdir + "/" + name
}

// Relative returns a host path relative to the workspace, if it lies beneath that.
func (l *Plan) Relative(path string) (rel string, ok bool) {
	rel, ok = strings.CutPrefix(path, l.Root+"/")
	return rel, ok && l.Root != ""
}

// ExplicitWritablePaths returns the resolved paths that the caller, and not a child
// policy, made writable by name. They lift git's protections.
func (l *Plan) ExplicitWritablePaths() (paths []string) {
	mounts, _ := l.Policy.Mounts() // the plan has been made from them
	for _, m := range mounts {
		if r, err := hostpath.Resolve(m.Path); err == nil && m.Writable && m.Beneath == "" {
			paths = append(paths, r.Path)
		}
	}
	return paths
}

// WritableMounts returns the paths that the policy grants as writable.
func (l *Plan) WritableMounts() (paths []string) {
	for _, m := range l.granted {
		if m.Writable {
			paths = append(paths, m.Target)
		}
	}
	return paths
}

// HoldsWritable reports whether a writable host path is mounted beneath dir.
func (l *Plan) HoldsWritable(dir string) bool {
	return slices.ContainsFunc(l.tree, func(m nsinit.Mount) bool {
		return m.Writable && m.Kind == nsinit.Bind && m.Target != dir && hostpath.Within(m.Target, dir)
	}) || l.Root != dir && hostpath.Within(l.Root, dir)
}

// LeadsToMount reports whether path is a mount's target, or a folder above one.
func (l *Plan) LeadsToMount(path string) bool {
	return slices.ContainsFunc(l.tree, func(m nsinit.Mount) bool { return hostpath.Within(m.Target, path) })
}

// AddLinks recreates the symlinks on the way to a mounted path, so that it can be
// reached by the name that it was given.
func (l *Plan) AddLinks(links []hostpath.Link) {
	for _, link := range links {
		occupied := slices.ContainsFunc(l.tree, func(m nsinit.Mount) bool { return hostpath.Within(m.Target, link.Path) })
		if !occupied && !l.Visible(link.Path) {
			l.Add(nsinit.Mount{Kind: nsinit.Symlink, Target: link.Path, Source: link.Target, Optional: true})
		}
	}
}

// hold opens a resolved path and returns the bind that mounts that very file.
func (l *Plan) hold(path string, writable bool) (nsinit.Mount, uint32, error) {
	f, err := hostpath.Open(path, unix.O_PATH)
	if err != nil {
		return nsinit.Mount{}, 0, fmt.Errorf("%s: %w", report.Printable(path), errors.Unwrap(err))
	}
	l.held = append(l.held, f)
	var st unix.Stat_t
	err = unix.Fstat(int(f.Fd()), &st)
	return nsinit.Mount{Kind: nsinit.Bind, Source: path, Target: path, Writable: writable, Dev: st.Dev, Ino: st.Ino}, st.Mode & unix.S_IFMT, err
}

// MayBeHidden lets each mount inside the workspace be skipped if its target is not
// there, as when a file rule hides it.
func (l *Plan) MayBeHidden() {
	for _, list := range [][]nsinit.Mount{l.tree, l.covers} {
		for i := range list {
			if m := &list[i]; m.Target != l.Root && hostpath.Within(m.Target, l.Root) {
				m.Optional, m.System = true, false
			}
		}
	}
}
