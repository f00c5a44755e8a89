package launcher

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// view is a sandbox's files as a command would see them, for the scanner. Where
// there is no PID 1 to ask, as in a [Preview], it goes by the plan.
type view struct {
	*Sandbox
	dir string
}

func (v view) Workdir() string { return v.dir }
func (v view) Home() string    { return v.plan.Env.Get("HOME") }

// madeByTools are the places in the home that a script may fill without naming them,
// as in `go install . && ~/go/bin/tool`.
var madeByTools = [...]string{".cache", ".cargo/bin", ".gitconfig", ".local/bin", ".local/lib", ".m2/repository", ".npm", ".venv", "bin", "go"}

// Visible never looks at a host file that commands cannot see.
func (v view) Visible(path string) bool {
	switch m := v.plan.MountAt(path); {
	case v.plan.LeadsToMount(path):
		return path != "/etc/passwd" || m.Kind != nsinit.File
	case m.Target == v.plan.Home && !v.plan.Visible(path):
		// It holds only what commands have put there.
		if slices.ContainsFunc(madeByTools[:], func(dir string) bool { return hostpath.Within(path, v.plan.Home+"/"+dir) }) {
			return true
		}
		if m.Kind == nsinit.Scratch && v.single {
			return false
		}
		_, err := v.resolve(path)
		return err == nil
	default:
		return m.Target != "" && m.Kind != nsinit.Mask || hostpath.Within(path, "/proc")
	}
}

func (v view) Disposable(path string) bool {
	resolved, err := v.resolve(path)
	for rest := ""; errors.Is(err, fs.ErrNotExist) && path != "/"; {
		path, rest = filepath.Dir(path), filepath.Join(filepath.Base(path), rest)
		resolved, err = v.resolve(path)
		resolved = filepath.Join(resolved, rest)
	}
	if err != nil || v.plan.HoldsWritable(resolved) {
		return false
	}
	if m := v.plan.MountAt(resolved); m.Target != v.plan.Root || m.Target == "" {
		return m.Kind == nsinit.Scratch
	}
	return v.policy.Sandbox().Writes == policy.WritesDiscard || v.ignored(resolved)
}

// resolve returns path without its symlinks.
func (v view) resolve(path string) (string, error) {
	if v.init == nil && v.plan.MountAt(path).Kind == nsinit.Scratch {
		return path, nil
	}
	f, err := v.open(path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(int(f.Fd())))
}

func (v view) open(path string, flags int) (*os.File, error) {
	if v.init != nil {
		return v.OpenFile(path, flags, 0)
	}
	r, err := hostpath.Resolve(path)
	if err != nil {
		return nil, err
	}
	if !v.plan.Visible(r.Path) || hostpath.Within(r.Path, v.plan.Root) && !v.policy.Check(policy.Capability{Kind: policy.FileRead, Value: r.Path}).Allowed {
		return nil, fs.ErrNotExist
	}
	if flags != unix.O_PATH {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY
	}
	return hostpath.Open(r.Path, flags)
}

func (v view) List(dir string) ([]string, error) {
	f, err := v.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// Open leaves out the programs of the system and of toolchains. The caller
// installed them, and a look at each would delay every start.
func (v view) Open(path string) (io.ReadCloser, error) {
	m := v.plan.MountAt(path)
	if granted, _ := v.plan.Granted(m.Target); !granted && !m.Writable && m.Kind != nsinit.Scratch && !hostpath.Within(path, v.plan.Root) {
		return nil, fs.ErrPermission
	}
	return v.openRegular(path)
}

func (v view) openRegular(path string) (*os.File, error) {
	f, err := v.open(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fs.ErrInvalid
	}
	return f, nil
}
