package launcher

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

func (s *Sandbox) keepHome() error {
	home, kept := s.plan.Home, s.homeDir != "" || s.policy.Sandbox().Home != ""
	switch granted, _ := s.plan.Granted(home); {
	case granted && kept:
		return fmt.Errorf("a kept home cannot be used while %s itself is mounted", home)
	case granted:
		return nil
	case !kept:
		s.openHome = sync.OnceValues(func() (*os.File, error) { return s.init.Open(home, os.O_RDONLY|unix.O_DIRECTORY, 0) })
		s.lastLooks = append(s.lastLooks, s.nameThrownAway)
		return nil
	}
	dir, err := s.keptHome()
	if err != nil {
		return fmt.Errorf("the kept home: %w", err)
	}
	m := nsinit.Mount{Kind: nsinit.Bind, Source: dir, Target: home, Writable: true, Private: true}
	if s.policy.Ring() == 3 {
		m.Kind, m.Lower = nsinit.Overlay, []string{dir} // ring 3 changes nothing on the host
	}
	s.plan.Add(m)
	return nil
}

func (s *Sandbox) keptHome() (string, error) {
	if s.homeDir != "" {
		dir, err := filepath.Abs(s.homeDir)
		if err != nil {
			return "", err
		}
		r, err := s.plan.Resolve(dir)
		return r.Path, err
	}
	state, err := xdg.State()
	if err != nil {
		return "", err
	}
	r, err := s.plan.Resolve(state + "/homes/" + s.policy.Sandbox().Home)
	if err == nil && r.Missing != "" {
		err = os.MkdirAll(r.Path, 0o700)
	}
	if err != nil {
		return "", err
	}
	return r.Path, os.Chmod(r.Path, 0o700) // a command may have locked itself out
}

// inHome returns the mounts that go in the home folder itself, with relative targets.
func (s *Sandbox) inHome() (mounts []nsinit.Mount) {
	for _, m := range s.plan.Mounts() {
		rel, ok := strings.CutPrefix(m.Target, s.plan.Home+"/")
		if ok && s.plan.MountAt(filepath.Dir(m.Target)).Target == s.plan.Home {
			m.Target = rel
			mounts = append(mounts, m)
		}
	}
	return mounts
}

func (s *Sandbox) nameThrownAway() {
	if s.spec.Mounts == nil {
		return // the start failed
	}
	home, err := s.openHome()
	if err != nil {
		return
	}
	_, _ = home.Seek(0, io.SeekStart) // or some kernels list only what was there when it was opened
	var given []hostview.File
	for _, m := range s.spec.Mounts {
		if rel, ok := strings.CutPrefix(m.Target, s.plan.Home+"/"); ok && m.Kind == nsinit.File {
			given = append(given, hostview.File{Path: rel, Text: m.Source})
		}
	}
	left := hostview.LeftInHome(home, given)
	if len(left) == 0 {
		return
	}
	const named = 5
	text := report.Printable("~/" + strings.Join(left[:min(named, len(left))], ", ~/"))
	if len(left) > named {
		text += " and more"
	}
	s.notify("thrown away with the private home: " + text + "\n  keep a home between runs with: --home NAME")
}

// clearKeptHome makes way for this run's mounts and settings. An earlier command may
// have left a symlink where one goes, which PID 1 would refuse to follow.
func (s *Sandbox) clearKeptHome() error {
	kept := s.plan.MountAt(s.plan.Home)
	if kept.Kind != nsinit.Bind || !kept.Private {
		return nil
	}
	dir := kept.Source
	home, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer home.Close()
	for _, m := range s.inHome() {
		if err = s.makeWay(home, m); err == nil && m.Kind == nsinit.File && s.homeDir == "" {
			err = refreshSetting(home, filepath.Dir(dir)+"/.given/"+filepath.Base(dir), m)
		}
		if err != nil {
			return fmt.Errorf("the kept home %s: %w", dir, err)
		}
	}
	return nil
}

func (s *Sandbox) makeWay(home *os.Root, m nsinit.Mount) error {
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
		s.plan.Noticef("~/%s in the kept home was in the way of a mount, and is now ~/%s", at, aside)
		return nil
	}
	return nil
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
