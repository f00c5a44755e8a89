package asking

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/gitguard"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// maxSearched bounds the entries of a folder that are searched for keys and sockets.
const maxSearched = 50_000

var errTooMany = fmt.Errorf("%d paths were denied, so the rest are denied without asking", maxOffers)

// never is the error for a path that no flag should be suggested for either.
type never string

func (e never) Error() string { return string(e) }

// An offer is a host path that has been examined for a question. What is mounted later
// gets no cover on top, so a path that would need one at the start is not offered.
type offer struct {
	access.Grant
	// err is why it cannot be asked for. The rest is set only if this is nil.
	err  error
	flag policy.Setting
	// held keeps the inode of mount from being used again for another file.
	held  *os.File
	mount nsinit.Mount
	isDir bool
	// configs are git's config files in it.
	configs []string

	granted bool // guarded by Paths.mu
}

// covers reports whether the answer to o settles need too. A no to reading is one to writing.
func (o *offer) covers(need access.Grant) bool {
	return hostpath.Within(need.Resolved, o.Resolved) && (o.Writable == need.Writable || o.Writable && o.granted || !o.Writable && !o.granted)
}

// offer returns the one offer for a grant.
func (p *Paths) offer(g access.Grant) *offer {
	p.examining.Lock()
	defer p.examining.Unlock()
	if known := p.find(func(o *offer) bool { return o.Resolved == g.Resolved && o.Writable == g.Writable }); known != nil {
		return known
	}
	if len(p.offers) >= maxOffers {
		return &offer{err: errTooMany}
	}
	o := &offer{Grant: g, flag: p.flagFor(g)}
	for _, check := range []func(*offer) error{p.checkPlace, p.checkOwnFiles, p.checkRules, (*offer).hold, p.checkContent, p.checkGit} {
		if o.err == nil {
			o.err = check(o)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.offers = append(p.offers, o)
	return o
}

// flagFor names the path as the command did, if a run could be started with that name.
func (p *Paths) flagFor(g access.Grant) policy.Setting {
	flag := policy.Setting{Key: "sandbox.read_only", Value: g.Resolved, Source: "--ro"}
	if g.Writable {
		flag.Key, flag.Source = "sandbox.read_write", "--rw"
	}
	if r, err := p.Plan.Resolve(g.Path); err == nil && r.Path == g.Resolved {
		flag.Value = g.Path
	}
	return flag
}

func overlap(a, b string) bool { return hostpath.Within(a, b) || hostpath.Within(b, a) }

// overlapsByAnyName is overlap where the host may have mounted a folder at a second path too.
func overlapsByAnyName(a, b string) bool {
	isAbove := func(top, path string) bool {
		for ; path != "/"; path = filepath.Dir(path) {
			if hostpath.SameFile(path, top) {
				return true
			}
		}
		return false
	}
	return overlap(a, b) || isAbove(a, b) || isAbove(b, a)
}

// checkPlace refuses to mount on top of anything that the plan has put there.
func (p *Paths) checkPlace(o *offer) error {
	l, path := p.Plan, o.Resolved
	switch {
	case l.Root != "" && overlapsByAnyName(path, l.Root):
		return never("it would show the workspace without its protections")
	case hostpath.Within(path, "/proc"), hostpath.Within(path, "/dev") && !hostpath.Within(path, "/dev/shm"):
		return errors.New("the sandbox has its own")
	case o.Writable && (l.Policy.Ring() == 3 || hostpath.Within(path, "/sys")):
		return never("it may not be written")
	case slices.ContainsFunc(l.Mounts(), func(m nsinit.Mount) bool { return m.Target != path && hostpath.Within(m.Target, path) }):
		return errors.New("the sandbox has other mounts beneath it")
	}
	switch m := l.MountAt(path); {
	case m.Target == "", m.Target != path && (m.Kind == nsinit.Scratch || m.Kind == nsinit.Folder || m.Kind == nsinit.Bind && m.Private):
		return nil
	case o.Writable && m.Kind == nsinit.Bind && !m.Writable && p.isNamedByPolicy(m.Target) && !l.Writable(filepath.Dir(m.Target)):
		return nil
	}
	return errors.New("the sandbox has something else mounted there")
}

func (p *Paths) isNamedByPolicy(path string) bool {
	mounts, _ := p.Plan.Policy.Mounts() // the plan has been made from them
	return slices.ContainsFunc(mounts, func(m policy.Mount) bool {
		r, err := hostpath.Resolve(m.Path)
		return err == nil && r.Path == path
	})
}

// checkOwnFiles is what [plan.Plan.GuardOwnFiles] does at the start.
func (p *Paths) checkOwnFiles(o *offer) error {
	terms := p.Plan.Policy
	hidden := slices.Concat(xdg.All(), p.Hidden)
	if log := terms.Audit().Path; log != "" {
		// The log's head and its older parts lie beside it.
		if r, err := hostpath.Resolve(log); err == nil && strings.HasPrefix(o.Resolved, r.Path) {
			return never("it is a part of the audit log")
		}
		hidden = append(hidden, log)
	}
	program, _ := os.Executable() // if it is not known, the start has not protected it either
	for i, own := range slices.Concat(hidden, terms.Files(), []string{program, terms.Sandbox().Seccomp}) {
		if !filepath.IsAbs(own) {
			continue
		}
		r, _ := hostpath.Resolve(own) // it is right as far as it could be followed
		steered := slices.ContainsFunc(r.Links, func(link hostpath.Link) bool { return hostpath.Within(link.Path, o.Resolved) })
		switch guarded := o.Writable || i < len(hidden); {
		case guarded && hostpath.Within(o.Resolved, r.Path):
			return never("it is one of isolate's own files")
		case guarded && overlapsByAnyName(r.Path, o.Resolved), o.Writable && steered:
			return errors.New("it holds isolate's own files, which can be protected only at the start")
		}
	}
	return nil
}

// checkRules refuses what a parent policy lacks, and what a file rule or a mask is meant for.
func (p *Paths) checkRules(o *offer) error {
	l, resolved := p.Plan, o.flag
	resolved.Value = o.Resolved
	if l.Policy.CheckAddition(resolved) != nil && l.Policy.CheckAddition(o.flag) != nil {
		return never("the parent policy does not allow it")
	}
	for _, mask := range l.Masks {
		if overlap(mask.Path, o.Resolved) {
			return never("a mask applies there")
		}
	}
	for _, target := range l.UnshownMasks {
		if overlap(target, o.Resolved) {
			return fmt.Errorf("a masked symlink leads to %s", target)
		}
	}
	for _, rules := range []*policy.Policy{l.Policy, l.Policy.MasksAsRules()} {
		if rules != nil && workspace.CheckReach(rules, func(path string) bool { return overlap(path, o.Resolved) }) != nil {
			return never("a file rule or a mask applies there")
		}
	}
	return nil
}

// hold opens the path, so that what is mounted is the file that the person was asked about.
func (o *offer) hold() (err error) {
	if o.held, err = hostpath.Open(o.Resolved, unix.O_PATH); err != nil {
		return errors.Unwrap(err)
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(o.held.Fd()), &st); err != nil {
		return err
	}
	if o.isDir = st.Mode&unix.S_IFMT == unix.S_IFDIR; !o.isDir && st.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("it is neither a file nor a folder")
	}
	o.mount = nsinit.Mount{Kind: nsinit.Bind, Source: o.Resolved, Target: o.Resolved, Writable: o.Writable, Dev: st.Dev, Ino: st.Ino}
	return nil
}

// checkContent refuses keys, and a folder with keys, a socket or a FIFO in it. A read-only
// mount stops nobody from using the last two.
func (p *Paths) checkContent(o *offer) error {
	if p.places.HoldsKeys(o.Resolved) {
		return never("keys or logins are kept there")
	}
	if !o.isDir {
		return nil
	}
	if !p.Access.Fit(o.Resolved) {
		return never("it holds too much else")
	}
	for _, socket := range hostview.BoundSockets() {
		if hostpath.Within(socket, o.Resolved) {
			return fmt.Errorf("it holds the socket %s", socket)
		}
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(o.Resolved))
	if err != nil || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint != o.Resolved }) {
		return errors.New("the host has mounted something beneath it")
	}
	// Breadth first, so that the limit leaves out only the deepest.
	for folders, left := []string{o.Resolved}, maxSearched; len(folders) > 0 && left > 0; folders = folders[1:] {
		for _, entry := range hostpath.List(folders[0]) {
			left--
			switch path := folders[0] + "/" + entry.Name(); {
			case p.places.HoldsKeys(path):
				return never("keys or logins are kept in " + path)
			case entry.Type()&(fs.ModeSocket|fs.ModeNamedPipe) != 0:
				return fmt.Errorf("it holds the socket or FIFO %s", path)
			case entry.IsDir():
				folders = append(folders, path)
			}
		}
	}
	return nil
}

func (p *Paths) checkGit(o *offer) (err error) {
	if o.configs, err = gitguard.CheckLater(p.Plan, o.Resolved, o.Writable); errors.Is(err, gitguard.ErrProtected) {
		return never(err.Error())
	}
	return err
}
