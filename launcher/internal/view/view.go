// Package view shows the launcher a sandbox's files as a command would see them.
package view

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// View is a sandbox's files. It serves the scanner as a [danger.View].
type View struct {
	Plan *plan.Plan
	// Backend is nil where no sandbox runs, and the view then goes by the plan.
	Backend backend.Backend
	// Fresh is set if no earlier command can have left files in the private folders.
	Fresh bool
	// Dir is where the command starts.
	Dir string
}

// Workdir returns the folder that the command starts in.
func (v View) Workdir() string { return v.Dir }

// Home returns the command's $HOME. For a home that was moved it returns the host's, so that
// advice names a path that can be granted.
func (v View) Home() string {
	if home := v.Plan.Env.Get("HOME"); home != v.Plan.HomeInside {
		return home
	}
	return v.Plan.Home
}

// inMovedHome returns where commands find a path in the home that is not the host's own.
func (v View) inMovedHome(path string) string {
	if l := v.Plan; hostpath.Within(path, l.Home) && !l.Visible(path) && !l.LeadsToMount(path) || path == l.Home {
		return l.HomeInside + path[len(l.Home):]
	}
	return path
}

// madeByTools are the places in the home that a script may fill without naming them,
// as in `go install . && ~/go/bin/tool`.
var madeByTools = [...]string{".cache", ".cargo/bin", ".gitconfig", ".local/bin", ".local/lib", ".m2/repository", ".npm", ".venv", "bin", "go"}

// Visible reports whether commands have something at path. It never looks at a host file
// that they cannot see.
func (v View) Visible(path string) bool {
	path = v.inMovedHome(v.Plan.Follow(path))
	if _, masked := v.maskOn(path); masked {
		return true // it is in the sandbox, though empty
	}
	switch m := v.Plan.MountAt(path); {
	case v.isInSharedFolder(path):
		return true // a command may do without it, and is told of $TMPDIR if it fails
	case v.Plan.System != nil && m.Kind != nsinit.Scratch && !m.Private && !v.Plan.Visible(path):
		return true // the image may have it, and the host's file is not what is meant
	case v.Plan.LeadsToMount(path):
		return path != "/etc/passwd" || m.Kind != nsinit.File
	case m.Target == v.Plan.HomeInside && !v.Plan.Visible(path):
		// It holds only what commands have put there.
		if slices.ContainsFunc(madeByTools[:], func(dir string) bool { return hostpath.Within(path, v.Plan.HomeInside+"/"+dir) }) {
			return true
		}
		if m.Kind == nsinit.Scratch && v.Fresh {
			return false
		}
		_, err := v.Resolve(path)
		return err == nil
	default:
		return m.Target != "" && m.Kind != nsinit.Mask || hostpath.Within(path, "/proc")
	}
}

// Disposable reports whether nothing of value is lost with path and all beneath it.
func (v View) Disposable(path string) bool {
	path = v.inMovedHome(path)
	resolved, err := v.Resolve(path)
	for rest := ""; errors.Is(err, fs.ErrNotExist) && path != "/"; {
		path, rest = filepath.Dir(path), filepath.Join(filepath.Base(path), rest)
		resolved, err = v.Resolve(path)
		resolved = filepath.Join(resolved, rest)
	}
	if err != nil || v.Plan.HoldsWritable(resolved) {
		return false
	}
	if m := v.Plan.MountAt(resolved); m.Target != v.Plan.Root || m.Target == "" {
		return m.Kind == nsinit.Scratch || v.Plan.Policy.Sandbox().AsRoot && v.Plan.InImage(resolved)
	}
	return v.Plan.Policy.Sandbox().Writes == policy.WritesDiscard || v.ignored(resolved)
}

// ignored reports whether git ignores a path in the workspace, and tracks nothing in
// it. It reads afresh, since earlier commands may have changed the answer.
func (v View) ignored(path string) bool {
	rel, ok := v.Plan.Relative(path)
	return ok && gitmeta.NewIgnore(v.Plan.Root, v.Plan.Caller.Environ).Ignored(rel)
}

// Resolve returns path without its symlinks.
func (v View) Resolve(path string) (string, error) {
	if v.Backend == nil && (v.Plan.MountAt(path).Kind == nsinit.Scratch || v.Plan.InImage(path)) {
		return path, nil
	}
	f, err := v.OpenFile(path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(int(f.Fd())))
}

// OpenFile opens a path with the flags of open(2), and creates nothing.
func (v View) OpenFile(path string, flags int) (*os.File, error) {
	if v.Backend != nil {
		return v.Backend.Open(v.Plan.Inside(path), flags, 0)
	}
	r, err := hostpath.Resolve(path)
	if err != nil {
		return nil, err
	}
	if !v.Plan.Visible(r.Path) || hostpath.Within(r.Path, v.Plan.Root) && !v.Plan.Policy.Check(policy.Capability{Kind: policy.FileRead, Value: r.Path}).Allowed {
		return nil, fs.ErrNotExist
	}
	if flags != unix.O_PATH {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY
	}
	return hostpath.Open(r.Path, flags)
}

// List returns the names in a folder.
func (v View) List(dir string) ([]string, error) {
	f, err := v.OpenFile(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// Open opens a script. It leaves out the programs of the system and of toolchains: the
// caller installed them, and a look at each would delay every start.
func (v View) Open(path string) (io.ReadCloser, error) {
	path = v.Plan.Follow(path)
	m := v.Plan.MountAt(path)
	inRootsHome := v.Plan.Policy.Sandbox().AsRoot && hostpath.Within(path, v.Plan.HomeInside)
	if granted, _ := v.Plan.Granted(m.Target); !granted && !inRootsHome && !m.Writable && m.Kind != nsinit.Scratch && !hostpath.Within(path, v.Plan.Root) {
		return nil, fs.ErrPermission
	}
	return v.openRegular(path)
}

func (v View) openRegular(path string) (*os.File, error) {
	f, err := v.OpenFile(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fs.ErrInvalid
	}
	return f, nil
}
