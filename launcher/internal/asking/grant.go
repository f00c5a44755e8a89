package asking

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/gitguard"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// grant mounts what was offered.
func (p *Paths) grant(o *offer) error {
	p.mounting.Lock()
	defer p.mounting.Unlock()
	if o.Writable {
		p.guards = append(p.guards, gitguard.WatchLater(p.Plan, p.asker.recorder, o.Resolved))
	}
	// A folder around it may have been allowed while it was waiting.
	if p.find(func(other *offer) bool {
		return other.granted && other.covers(o.Grant) && (other.Writable || !o.Writable)
	}) == nil {
		if err := p.mount(o); err != nil {
			return err
		}
	}
	p.mu.Lock()
	o.granted = true
	covered := slices.DeleteFunc(slices.Clone(p.offers), func(other *offer) bool {
		return !other.granted || !other.Writable || o.Writable || !hostpath.Within(other.Resolved, o.Resolved)
	})
	p.mu.Unlock()
	for _, other := range covered {
		_ = p.mount(other) // if it is gone, it stays read-only
	}
	if len(o.configs) > 0 {
		p.repositories = append(p.repositories, o)
	}
	p.Refresh()
	return nil
}

func (p *Paths) mount(o *offer) error {
	if err := p.makeInKeptHome(o.mount, o.isDir); err != nil {
		return err
	}
	if err := p.Backend.Mount(o.mount); err != nil {
		return err
	}
	p.Access.Granted(o.Resolved, o.Writable)
	return nil
}

// addLinks recreates the host's symlinks on the way to a path that was granted, so that the
// command finds it by the name that it used.
func (p *Paths) addLinks(name string) {
	r, err := hostpath.Resolve(name)
	if err != nil || p.grantedAround(r.Path) == nil {
		return
	}
	p.mounting.Lock()
	defer p.mounting.Unlock()
	for _, link := range r.Links {
		m := nsinit.Mount{Kind: nsinit.Symlink, Target: link.Path, Source: link.Target}
		if !p.Plan.Visible(link.Path) && p.makeInKeptHome(m, false) == nil {
			_ = p.Backend.Mount(m) // without it, the command fails as it would have unasked
		}
	}
}

// makeInKeptHome makes m's target if that lies in a kept home, which is not the sandbox's
// own tmpfs. Close removes it again: a later run would take it for the command's own file.
func (p *Paths) makeInKeptHome(m nsinit.Mount, isDir bool) error {
	home, err := p.openKeptHome()
	if home == nil {
		return err
	}
	defer home.Close()
	if p.Plan.MountAt(m.Target).Target != p.Plan.Home || p.grantedAround(m.Target) != nil {
		return nil
	}
	rel, at := strings.TrimPrefix(m.Target, p.Plan.Home+"/"), ""
	for name := range strings.SplitSeq(rel, "/") {
		switch at = filepath.Join(at, name); {
		case at != rel || isDir:
			err = home.Mkdir(at, 0o755)
		case m.Kind == nsinit.Symlink:
			err = home.Symlink(m.Source, at)
		default:
			var f *os.File
			if f, err = home.OpenFile(at, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
				f.Close()
			}
		}
		if err == nil {
			p.mountPoints = append(p.mountPoints, at)
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// openKeptHome returns nil if the home is not kept.
func (p *Paths) openKeptHome() (*os.Root, error) {
	if kept := p.Plan.MountAt(p.Plan.Home); kept.Kind == nsinit.Bind && kept.Private {
		return os.OpenRoot(kept.Source)
	}
	return nil, nil
}

// Covers hides a login that a git config in an allowed folder gains during the run. It is
// a source for package remount.
func (p *Paths) Covers(*plan.Plan) (covers []nsinit.Mount, paths []string) {
	if p == nil {
		return nil, nil
	}
	p.mounting.Lock()
	repositories := slices.Clone(p.repositories)
	p.mounting.Unlock()
	for _, o := range repositories {
		paths = append(paths, o.configs...)
		for _, file := range o.configs {
			text, needed := gitmeta.WithoutCredentials(file)
			if !needed {
				continue
			}
			covers = append(covers, nsinit.Mount{Kind: nsinit.Mask, Target: file, Source: text})
			if !p.isInPlace(o) {
				p.asker.recorder.Violated(report.Violation{
					Kind: report.KindProtectedFile, Category: "mount", Target: file,
					Detail: file + " has gained a login, which could not be hidden, since the command had renamed a folder above it",
					Hint:   "take it that the command has read it",
				})
			}
		}
	}
	return covers, paths
}

// isInPlace reports whether what was granted is still at its path in the sandbox. The private
// folders above it were made for it during the run, and nothing keeps a command from renaming them.
func (p *Paths) isInPlace(o *offer) bool {
	f, err := p.Backend.Open(o.mount.Target, unix.O_PATH, 0)
	if err != nil {
		return errors.Is(err, nsinit.ErrGone)
	}
	defer f.Close()
	var st unix.Stat_t
	return unix.Fstat(int(f.Fd()), &st) == nil && st.Dev == o.mount.Dev && st.Ino == o.mount.Ino
}

// Check moves aside and reports what commands have planted in the folders that were allowed.
func (p *Paths) Check() {
	if p == nil {
		return
	}
	p.mounting.Lock()
	defer p.mounting.Unlock()
	for _, guard := range p.guards {
		guard.Check()
	}
}

// Close does the last check. It must follow [Asker.Close] and the end of the sandbox.
func (p *Paths) Close() {
	if p == nil {
		return
	}
	for _, guard := range p.guards {
		guard.Close()
	}
	for _, o := range p.offers {
		o.held.Close()
	}
	home, _ := p.openKeptHome() // at worst they stay
	if home == nil {
		return
	}
	defer home.Close()
	for _, name := range slices.Backward(p.mountPoints) {
		if info, err := home.Lstat(name); err == nil && (!info.Mode().IsRegular() || info.Size() == 0) {
			_ = home.Remove(name) // a folder stays if a command has filled it
		}
	}
}
