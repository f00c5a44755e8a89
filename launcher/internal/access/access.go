// Package access says whether a sandbox denies a system call its path, why, and which flag
// would allow it. It only explains: the answer can be raced, so nothing may be enforced by it.
//
// [Requests] reads the paths of an intercepted call, and [Judge.Judge] judges each. The
// second step looks at the host, so a command that must learn nothing of the host should
// not be kept waiting for it.
package access

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// Cause is why a request is denied.
type Cause string

// The causes.
const (
	NotShown   Cause = "not_shown"   // the host has it, and no mount shows it
	ReadOnly   Cause = "read_only"   // its mount is read-only
	Socket     Cause = "socket"      // as NotShown, for a Unix socket
	Device     Cause = "device"      // as NotShown, for a device
	Keys       Cause = "keys"        // it holds keys, and is never offered
	FileRule   Cause = "file_rule"   // a file rule gives it too low a level
	Masked     Cause = "masked"      // a mask makes it empty and read-only
	Protected  Cause = "protected"   // it is git's, the kernel's or isolate's own
	Ring       Cause = "ring"        // ring 3 may not write
	MountPoint Cause = "mount_point" // it is a mount of its own, and so cannot be replaced or removed
	Image      Cause = "image"       // it is an image's, which only root may write
	Overlay    Cause = "overlay"     // an overlay cannot rename the host's folders
	Mode       Cause = "mode"        // only root's privilege would get past its mode
)

// A Denial is a request that the sandbox refuses and the host would not.
type Denial struct {
	// Path is the host's path, without symlinks. It is missing if it was to be created.
	Path  string
	Op    Op
	Cause Cause
	// Level is what commands may do to Path now.
	Level policy.Level
	// Mount is the target of the mount that is read-only, if that is the cause.
	Mount string
	// Reason gives the cause in words, such as "it is not in the sandbox".
	Reason string
	// Grant is the mount that would allow the request, if one would and is fit to offer.
	Grant Grant
	// Flags would allow the request, and are quoted for a shell. They include the grant's.
	// Where there are none, Advice may say what else to do.
	Flags, Advice string
	// Harmless is set for what programs try as a matter of course, and do well without.
	Harmless bool
}

// A Grant is a path to mount. It has no Path if there is none.
type Grant struct {
	// Path is as the command spells it, and so may lead through symlinks of the host's.
	// Resolved has none. It is the denied path, or the folder in which that is to be
	// created, removed or renamed.
	Path, Resolved string
	Writable       bool
	// Folder is set for a folder, and Missing for one that the host lacks, and that --rw would create.
	Folder, Missing bool
}

// Flag returns the flag that makes the grant, quoted for a shell.
func (g Grant) Flag() string {
	if g.Writable {
		return "--rw " + danger.Quote(g.Path)
	}
	return "--ro " + danger.Quote(g.Path)
}

// Askable reports whether mounting d.Grant is all that the request needs, and lifts no protection.
func (d Denial) Askable() bool {
	return d.Grant.Path != "" && (d.Cause == NotShown || d.Cause == ReadOnly)
}

// A Judge judges the requests of one sandbox. It may be used by many goroutines.
type Judge struct {
	plan  *plan.Plan
	began time.Time
	// openRoot is nil where the sandbox has no tree of its own. Its result is kept in root.
	openRoot func() (*os.File, error)
	opening  sync.Once
	root     *os.File

	places hostview.Places
	host   hostFiles
	// served is the workspace if this process serves it through FUSE, and else empty.
	served string
	// caches are the tools' caches that have nothing else mounted in them.
	caches []string
	// rules are nil without file rules.
	rules *policy.FileRules

	settled settledRequests

	mu sync.RWMutex
	// mounts has the mount that is on top at each target, and pins the pins and their like on top of that.
	mounts, pins map[string]nsinit.Mount
}

// New returns the judge for a plan that is complete. openRoot opens the sandbox's root
// folder, at the first request. It is nil where the sandbox has no tree of its own, so that
// commands can look at every path of the host, and open only those of the plan.
func New(l *plan.Plan, openRoot func() (*os.File, error)) *Judge {
	j := &Judge{
		plan: l, began: time.Now(), openRoot: openRoot, places: l.HostView().Places(), host: newHostFiles(l.Root, l.Home),
		mounts: map[string]nsinit.Mount{}, pins: map[string]nsinit.Mount{},
	}
	if len(l.Policy.Rules()) > 0 && l.Root != "" {
		j.rules, _ = l.Policy.FileRules(l.Root, l.Policy.RootAliases()...) // the plan has been made from them
	}
	for _, m := range l.Mounts() {
		switch m.Kind {
		case nsinit.Pin, nsinit.Reopen:
			j.pins[m.Target] = m
		case nsinit.File, nsinit.Folder, nsinit.Symlink: // they are part of the mount around them
		default:
			j.mounts[m.Target] = m
		}
		// Parents come first.
		j.caches = slices.DeleteFunc(j.caches, func(cache string) bool { return hostpath.Within(m.Target, cache) })
		if m.Kind == nsinit.Overlay && m.Writable && m.Target != l.Home && !hostpath.Within(m.Target, l.Root) {
			j.caches = append(j.caches, m.Target)
		}
		if m.Kind == nsinit.Fuse {
			j.served = m.Target
		}
	}
	return j
}

// Close releases the sandbox's root. A nil Judge needs no closing.
func (j *Judge) Close() {
	if j != nil {
		j.opening.Do(func() {})
		j.root.Close()
	}
}

// hasOwnTree reports whether paths mean other files inside than on the host.
func (j *Judge) hasOwnTree() bool { return j.openRoot != nil }

// Granted tells the judge that a resolved host path has been mounted in the running sandbox.
func (j *Judge) Granted(path string, writable bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.mounts, func(target string, _ nsinit.Mount) bool { return hostpath.Within(target, path) })
	j.mounts[path] = nsinit.Mount{Kind: nsinit.Bind, Source: path, Target: path, Writable: writable}
}

// A cover is what the sandbox has mounted over a path.
type cover struct {
	// Mount has no Target for a path on the bare root, which is read-only.
	nsinit.Mount
	// pinned is set if the path is read-only although the mount is not.
	pinned bool
}

// coverOf returns the cover of a clean path.
func (j *Judge) coverOf(path string) (c cover) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	reopened := false
	for ; path != "/"; path = filepath.Dir(path) {
		if pin, ok := j.pins[path]; ok && !c.pinned && !reopened {
			reopened = pin.Kind == nsinit.Reopen
			c.pinned = !reopened && !pin.Writable
		}
		if m, ok := j.mounts[path]; ok {
			c.Mount = m
			c.Writable = m.Writable || reopened || m.Kind == nsinit.Scratch || m.Kind == nsinit.Ptys
			break
		}
	}
	return c
}

// showsHost reports whether the files under the cover are the host's of the same names.
func (c cover) showsHost() bool {
	switch c.Kind {
	case nsinit.Bind, nsinit.Device, nsinit.Fuse:
		return c.Target != "" && c.Source == c.Target
	case nsinit.Overlay:
		return c.Lower[len(c.Lower)-1] == c.Target
	}
	return false
}
