package judge

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// programs are the files that the ShellExec grants name, as a Landlock ruleset.
type programs struct {
	ruleset *os.File
	// paths have no symlinks. Each is a file, or a folder that is granted whole.
	paths []string
}

func (p *programs) includes(v view.View, path string) bool {
	resolved, err := v.Resolve(path)
	return err == nil && slices.ContainsFunc(p.paths, func(granted string) bool { return hostpath.Within(resolved, granted) })
}

// findPrograms runs before the first command, so no command can add to the list.
func (j *Judge) findPrograms() (*programs, error) {
	abi, err := backend.LandlockABI()
	if err != nil {
		return nil, fmt.Errorf("ShellExec grants need Landlock, which this kernel has off or lacks: %w\n  add landlock to the kernel's lsm= option, or drop the grants", err)
	}
	if err := j.view.Backend.Ready(); err != nil {
		return nil, err
	}
	// Any ruleset forbids moving a file to another folder, unless it says otherwise.
	var refer uint64
	if abi >= 2 {
		refer = landlock.AccessFSRefer
	} else {
		j.recorder.Notify("under ShellExec grants, this kernel lets no file be renamed or linked into another folder (\"invalid cross-device link\"); mv copies it instead\n  use Linux 5.19 or later, or drop the grants")
	}
	fd, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: landlock.AccessFSExecute | refer}, 0)
	if err != nil {
		return nil, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	p, v := &programs{ruleset: os.NewFile(uintptr(fd), "landlock")}, j.view
	j.ruleset = p.ruleset
	if refer != 0 {
		err = p.allow(v, "/", refer)
	}

	// A dynamic program needs its loader. /bin/sh tells that of those built later.
	loaders := []string{v.Header("/bin/sh").Loader}
	for _, grant := range j.policy.Grants() {
		if grant.Kind != policy.ShellExec {
			continue
		}
		paths := v.Matching(grant.Value)
		if len(paths) == 0 {
			j.recorder.Notify(report.Printable(grant.String()) + " matches no program in the sandbox")
		}
		for _, path := range paths {
			if resolved, realErr := v.Resolve(path); realErr == nil {
				p.paths, loaders = append(p.paths, resolved), append(loaders, v.Header(resolved).Loader)
				err = errors.Join(err, p.allow(v, resolved, landlock.AccessFSExecute))
			}
		}
	}
	slices.Sort(loaders)
	for _, loader := range slices.Compact(loaders) {
		// A file in the workspace must not get a shell allowed by naming it as its loader.
		if resolved, realErr := v.Resolve(loader); realErr == nil && strings.HasPrefix(filepath.Base(resolved), "ld-") {
			err = errors.Join(err, p.allow(v, resolved, landlock.AccessFSExecute))
		}
	}
	return p, err
}

func (p *programs) allow(v view.View, path string, access uint64) error {
	f, err := v.OpenFile(path, unix.O_PATH)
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
