package github

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// guardRunnerFiles refuses a policy that would let the step write to the runner's
// own command files, or to the scripts of later steps.
func guardRunnerFiles(p *policy.Policy, root string) error {
	mounts, err := ci.Mounts(p)
	if err != nil {
		return err
	}
	mounts = append(mounts, policy.Mount{Path: root, Writable: true})
	for _, name := range append([]string{"RUNNER_TEMP"}, commandFiles[:]...) {
		path := os.Getenv(name)
		for _, m := range mounts {
			if filepath.IsAbs(path) && m.Writable && hostpath.Within(ci.Real(path), m.Path) {
				return fmt.Errorf("%s cannot be writable: it holds the runner's own %s, through which a step could take over later ones\n"+
					"  the step has a $%[2]s of its own", m.Path, name)
			}
		}
	}
	return nil
}

// exposedRunnerFiles returns what must be hidden of a runner that is installed in
// a folder which every sandbox sees, such as /opt: its credentials, other steps'
// scripts and other repositories. That is all but what the step is meant to have.
func exposedRunnerFiles(p *policy.Policy, system []string) (exposed []string, err error) {
	top := ci.Real(os.Getenv("RUNNER_TEMP"))
	for dir := top; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir + "/.runner"); err == nil {
			top = dir
			break
		}
	}
	if !slices.ContainsFunc(system, func(dir string) bool { return hostpath.Within(top, dir) }) {
		return nil, nil
	}
	mounts, err := ci.Mounts(p)
	if err != nil {
		return nil, err
	}
	root, err := launcher.Workspace(p)
	if err != nil {
		return nil, err
	}
	wanted := []string{root}
	for _, m := range mounts {
		wanted = append(wanted, m.Path)
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if dir = ci.Real(dir); dir != top && hostpath.Within(dir, top) {
			wanted = append(wanted, dir)
		}
	}
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(wanted, func(dir string) bool { return hostpath.Within(path, dir) }):
		case slices.ContainsFunc(wanted, func(dir string) bool { return hostpath.Within(dir, path) }):
			return nil
		case entry.Type() != fs.ModeSymlink:
			exposed = append(exposed, path)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return exposed, err
}
