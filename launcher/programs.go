package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/policy"
)

// programs are the files that the ShellExec grants name, as a Landlock ruleset.
type programs struct {
	ruleset *os.File
	// paths have no symlinks. Each is a file, or a folder that is granted whole.
	paths []string
}

func (p *programs) includes(v view, path string) bool {
	resolved, err := v.resolve(path)
	return err == nil && slices.ContainsFunc(p.paths, func(granted string) bool { return hostpath.Within(resolved, granted) })
}

// findPrograms runs before the first command, so no command can add to the list.
func (s *Sandbox) findPrograms() (*programs, error) {
	abi, err := landlock.LandlockGetABIVersion()
	if err != nil {
		return nil, fmt.Errorf("ShellExec grants need Landlock, which this kernel has off or lacks: %w\n  add landlock to the kernel's lsm= option, or drop the grants", err)
	}
	if err := s.ready(); err != nil {
		return nil, err
	}
	// Any ruleset forbids moving a file to another folder, unless it says otherwise.
	var refer uint64
	if abi >= 2 {
		refer = landlock.AccessFSRefer
	}
	fd, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: landlock.AccessFSExecute | refer}, 0)
	if err != nil {
		return nil, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	p, v := &programs{ruleset: os.NewFile(uintptr(fd), "landlock")}, view{Sandbox: s}
	s.onClose(p.ruleset.Close)
	if refer != 0 {
		err = p.allow(v, "/", refer)
	}

	// A dynamic program needs its loader. /bin/sh tells that of those built later.
	loaders := []string{v.header("/bin/sh").Loader}
	for _, grant := range s.policy.Grants() {
		if grant.Kind != policy.ShellExec {
			continue
		}
		paths := v.matching(grant.Value)
		if len(paths) == 0 {
			s.notify(grant.String() + " matches no program in the sandbox")
		}
		for _, path := range paths {
			if resolved, realErr := v.resolve(path); realErr == nil {
				p.paths, loaders = append(p.paths, resolved), append(loaders, v.header(resolved).Loader)
				err = errors.Join(err, p.allow(v, resolved, landlock.AccessFSExecute))
			}
		}
	}
	slices.Sort(loaders)
	for _, loader := range slices.Compact(loaders) {
		// A file in the workspace must not get a shell allowed by naming it as its loader.
		if resolved, realErr := v.resolve(loader); realErr == nil && strings.HasPrefix(filepath.Base(resolved), "ld-") {
			err = errors.Join(err, p.allow(v, resolved, landlock.AccessFSExecute))
		}
	}
	return p, err
}

func (p *programs) allow(v view, path string, access uint64) error {
	f, err := v.open(path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer f.Close()
	rule := &landlock.PathBeneathAttr{AllowedAccess: access, ParentFd: int(f.Fd())}
	if err := landlock.LandlockAddPathBeneathRule(int(p.ruleset.Fd()), rule, 0); err != nil {
		return fmt.Errorf("allow %s with Landlock: %w", path, err)
	}
	return nil
}

// matching returns the files that a ShellExec pattern names, or for DIR/** the
// folders. Of several programs of one name on the PATH, the first counts.
func (v view) matching(pattern string) (paths []string) {
	// In a grant only * is special, and it is already escaped where it is literal.
	pattern = strings.NewReplacer("?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace(pattern)
	if rest, absolute := strings.CutPrefix(pattern, "/"); absolute {
		rest, folders := strings.CutSuffix(rest, "/**")
		if rest == "**" {
			return []string{"/"}
		}
		return v.glob("/", rest, folders)
	}
	for _, dir := range filepath.SplitList(v.plan.Env.Get("PATH")) {
		if !filepath.IsAbs(dir) {
			continue
		}
		for _, path := range v.glob(dir, pattern, false) {
			if !slices.ContainsFunc(paths, func(first string) bool { return filepath.Base(first) == filepath.Base(path) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (v view) glob(dir, pattern string, folders bool) (paths []string) {
	files := viewFS{v, dir}
	matches, _ := doublestar.Glob(files, pattern) // what cannot be listed is not granted
	for _, match := range matches {
		if info, err := files.Stat(match); err == nil && info.IsDir() == folders {
			paths = append(paths, filepath.Join(dir, match))
		}
	}
	return paths
}

type viewFS struct {
	view view
	dir  string
}

func (f viewFS) Open(name string) (fs.File, error) { return f.view.open(f.dir+"/"+name, unix.O_RDONLY) }

func (f viewFS) Stat(name string) (fs.FileInfo, error) {
	file, err := f.view.open(f.dir+"/"+name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

// header returns how the file at path starts, or nothing if it cannot be read.
func (v view) header(path string) program.Header {
	f, err := v.openRegular(path)
	if err != nil {
		return program.Header{}
	}
	defer f.Close()
	return program.ReadHeader(f)
}
