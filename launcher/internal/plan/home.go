package plan

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// AddHome mounts the home that is kept between runs, if there is one: the host folder
// given, or else the one that the policy names. Otherwise the home stays private.
func (l *Plan) AddHome(given string) error {
	home, kept := l.Home, given != "" || l.Policy.Sandbox().Home != ""
	switch granted, _ := l.Granted(home); {
	case granted && kept:
		return fmt.Errorf("a kept home cannot be used while %s itself is mounted", report.Printable(home))
	case !kept:
		l.PrivateHome = !granted
		l.useRootsHome()
		return nil
	}
	dir, err := l.keptHome(given)
	if err != nil {
		return fmt.Errorf("the kept home: %w", err)
	}
	m := nsinit.Mount{Kind: nsinit.Bind, Source: dir, Target: home, Writable: true, Private: true}
	if l.Policy.Ring() == 3 {
		m.Kind, m.Lower = nsinit.Overlay, []string{dir} // ring 3 changes nothing on the host
	}
	l.Add(m)
	return nil
}

func (l *Plan) keptHome(given string) (string, error) {
	if given != "" {
		dir, err := filepath.Abs(given)
		if err != nil {
			return "", err
		}
		r, err := l.Resolve(dir)
		return r.Path, err
	}
	state, err := xdg.State()
	if err != nil {
		return "", err
	}
	r, err := l.Resolve(state + "/homes/" + l.Policy.Sandbox().Home)
	if err == nil && r.Missing != "" {
		err = os.MkdirAll(r.Path, 0o700)
	}
	if err != nil {
		return "", err
	}
	return r.Path, os.Chmod(r.Path, 0o700) // a command may have locked itself out
}

// keptHomeHas reports whether a kept home has a folder at path, with something in it.
func (l *Plan) keptHomeHas(path string) bool {
	kept := l.MountAt(path)
	if !kept.Private || kept.Target != l.Home {
		return false
	}
	dir, err := hostpath.Open(kept.Source+path[len(l.Home):], unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == nil
}

// inHome returns the mounts that go in the home folder itself, with relative targets.
func (l *Plan) inHome() (mounts []nsinit.Mount) {
	for _, m := range l.Mounts() {
		rel, ok := strings.CutPrefix(m.Target, l.Home+"/")
		if ok && l.MountAt(filepath.Dir(m.Target)).Target == l.Home {
			m.Target = rel
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// ClearKeptHome makes way for this run's mounts and settings. An earlier command may
// have left a symlink where one goes, which PID 1 would refuse to follow. A home that
// was given as a folder has no record of its settings, so they are not refreshed.
func (l *Plan) ClearKeptHome(given bool) error {
	kept := l.MountAt(l.Home)
	if kept.Kind != nsinit.Bind || !kept.Private {
		return nil
	}
	dir := kept.Source
	home, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer home.Close()
	for _, m := range l.inHome() {
		err := l.makeWay(home, m)
		if err == nil && m.Kind == nsinit.File && !given {
			err = refreshSetting(home, filepath.Dir(dir)+"/.given/"+filepath.Base(dir), m)
		}
		if err != nil {
			return fmt.Errorf("the kept home %s: %w", report.Printable(dir), err)
		}
	}
	return nil
}

func (l *Plan) makeWay(home *os.Root, m nsinit.Mount) error {
	at := ""
	for name := range strings.SplitSeq(m.Target, "/") {
		at = filepath.Join(at, name)
		info, err := home.Lstat(at)
		if err != nil {
			return nil // PID 1 creates it, or says why it cannot
		}
		isLink := info.Mode()&fs.ModeSymlink != 0
		switch {
		case at != m.Target && info.IsDir():
			continue
		case at != m.Target:
		case l.WithoutMounts:
			return nil // that back end makes its own way
		case isLink && l.isOwnLink(home, at):
			return home.Remove(at)
		case m.Kind == nsinit.File:
			return nil
		case m.Kind == nsinit.Symlink:
			if target, _ := home.Readlink(at); target == m.Source {
				return nil
			}
			// An earlier run's symlink or mount point.
			if (isLink || info.IsDir()) && home.Remove(at) == nil {
				return nil
			}
		case !isLink && info.IsDir() == mountsFolder(m):
			return nil
		}
		aside := at + ".isolate-" + strings.ToLower(rand.Text()[:8])
		if err := home.Rename(at, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		l.Noticef("~/%s in the kept home was in the way of a mount, and is now ~/%s", report.Printable(at), report.Printable(aside))
		return nil
	}
	return nil
}

// isOwnLink reports whether a symlink in a kept home is one that a sandbox without mounts has
// made, to the host's home or to a workspace's own cache.
func (l *Plan) isOwnLink(home *os.Root, at string) bool {
	target, _ := home.Readlink(at) // then it is moved aside
	store, err := hostview.LayerStore()
	return target == l.Home+"/"+at || err == nil && hostpath.Within(target, store)
}

func mountsFolder(m nsinit.Mount) bool {
	info, err := os.Stat(m.Source)
	return m.Kind != nsinit.Bind || err != nil || info.IsDir()
}

// refreshSetting removes a copy of the host's settings that is out of date, unless a
// command has changed it. The folder given remembers what each copy was.
func refreshSetting(home *os.Root, given string, m nsinit.Mount) error {
	memo := given + "/" + m.Target
	old, err := os.ReadFile(memo)
	if err == nil && string(old) == m.Source {
		return nil
	}
	if f, openErr := home.OpenFile(m.Target, os.O_RDONLY|unix.O_NONBLOCK, 0); openErr == nil {
		if hostview.Holds(f, string(old)) && err == nil {
			_ = home.Remove(m.Target) // at worst it stays out of date
		}
	}
	if err := os.MkdirAll(filepath.Dir(memo), 0o700); err != nil {
		return err
	}
	return os.WriteFile(memo, []byte(m.Source), 0o600)
}
