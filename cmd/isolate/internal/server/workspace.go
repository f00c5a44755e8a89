package server

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/rundir"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// A workspace is one that a sandbox has in the place of the server's. The zero value stands
// for the server's own.
type workspace struct {
	// root is its path, and servers that of the server's, which may be empty.
	root, servers string
	// private holds root, if that is a private folder.
	private *rundir.Folder
}

// choose returns the policy and the workspace that a request asks for, within the ceiling.
// The caller removes the workspace, even after an error.
func (request createRequest) choose(ceiling *policy.Policy) (p *policy.Policy, w workspace, err error) {
	var asked struct{ Sandbox struct{ Root string } }
	_ = json.Unmarshal(request.Policy, &asked) // narrow says what is wrong with it
	switch root := asked.Sandbox.Root; {
	case request.Workspace != "" && request.Workspace != "private":
		err = warm.Invalidf(`the workspace is %.80q, and can only be "private"; name a subfolder in the policy's sandbox.root`, request.Workspace)
	case root == policy.RootNone, ceiling.Sandbox().Root == policy.RootNone:
		// Commands then start in an empty folder of the sandbox's own already.
	case request.Workspace != "":
		w, err = privateFolder(ceiling)
	case filepath.IsAbs(root):
		w, err = subfolder(ceiling, filepath.Clean(root))
	}
	if err == nil && w.root != "" {
		ceiling, err = w.moveTo(ceiling)
	}
	if err == nil {
		p, err = narrow(ceiling, request.Policy)
	}
	if err == nil && w.root != "" {
		err = w.checkMounts(p)
	}
	return p, w, err
}

// privateFolder makes an empty workspace where no other sandbox can see it.
func privateFolder(ceiling *policy.Policy) (w workspace, err error) {
	if w.servers, err = launcher.Workspace(ceiling); err != nil {
		return w, err
	}
	mounts, _ := resolvedMounts(ceiling) // if they cannot be mounted, no sandbox has them all
	othersSee := func(dir string) bool {
		return hostpath.Within(dir, w.servers) || slices.ContainsFunc(mounts, func(m policy.Mount) bool { return hostpath.Within(dir, m.Path) })
	}
	if w.private, err = rundir.Create(rand.Text(), othersSee); err != nil {
		return w, err
	}
	w.root = w.private.Path + "/workspace"
	return w, os.Mkdir(w.root, 0o700)
}

// subfolder returns the zero workspace, and so leaves the verdict to the policy package, unless
// root lies beneath the server's workspace. That package takes no such root for a narrower one,
// because it cannot see what protects the folder.
func subfolder(ceiling *policy.Policy, root string) (workspace, error) {
	servers, err := launcher.Workspace(ceiling)
	if err != nil || root == servers || !hostpath.Within(root, servers) {
		return workspace{}, err
	}
	w := workspace{root: root, servers: servers}
	return w, w.checkSubfolder(ceiling)
}

// checkSubfolder refuses a folder that would lose a protection by becoming the root.
func (w workspace) checkSubfolder(ceiling *policy.Policy) error {
	wider := func(reason string) error {
		return fmt.Errorf("%w: sandbox.root: %q %s", policy.ErrEscalation, w.root, reason)
	}
	if hasRules(ceiling) {
		return wider(`would shift the server's file rules and masks: keep the root, and give sandbox.workdir and "files"`)
	}
	r, err := hostpath.Resolve(w.root)
	if len(r.Links) > 0 || strings.Contains(w.root[len(w.servers):], "/.") {
		return wider("leads through a symlink, or a folder whose name starts with a dot")
	}
	if info, statErr := os.Lstat(w.root); err != nil || statErr != nil || !info.IsDir() {
		return warm.Invalidf("sandbox.root: %q is not a folder that exists", w.root)
	}
	mounts, err := resolvedMounts(ceiling)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(mounts, func(m policy.Mount) bool {
		return !m.Writable && hostpath.Within(w.root, m.Path) && hostpath.Within(m.Path, w.servers)
	}) {
		return wider("is read-only for the server")
	}
	outer := gitmeta.Survey(gitmeta.Scope{Root: w.servers, Environ: os.Environ()})
	inner := gitmeta.Survey(gitmeta.Scope{Root: w.root, Environ: os.Environ()})
	if outer.Covers(w.root) || slices.ContainsFunc(outer.Protected, func(path string) bool {
		r, err := hostpath.Resolve(path)
		return err == nil && hostpath.Within(r.Path, w.root) && !inner.Covers(r.Path)
	}) {
		return wider("holds git's hooks or settings")
	}
	return nil
}

// checkMounts refuses a grant that shows some of the server's workspace, if what protects that
// applies only while it is the root.
func (w workspace) checkMounts(p *policy.Policy) error {
	mounts, err := resolvedMounts(p)
	direct := p.Sandbox().Writes == policy.WritesAuto || p.Sandbox().Writes == policy.WritesDirect
	for _, m := range mounts {
		around, inside := hostpath.Within(w.servers, m.Path), hostpath.Within(m.Path, w.servers)
		if hostpath.Within(m.Path, w.root) || !around && !inside {
			continue
		}
		if hasRules(p) || m.Writable && (around || !direct) {
			return fmt.Errorf("%w: with a workspace of the sandbox's own, %q would show the server's without its protections: leave that grant out of the request's policy",
				policy.ErrEscalation, m.Path)
		}
	}
	return err
}

func resolvedMounts(p *policy.Policy) ([]policy.Mount, error) {
	mounts, err := p.Mounts()
	for i, m := range mounts {
		if r, err := hostpath.Resolve(m.Path); err == nil { // otherwise the start fails
			mounts[i].Path = r.Path
		}
	}
	return mounts, err
}

func hasRules(p *policy.Policy) bool { return len(p.Rules()) > 0 || p.MasksAsRules() != nil }

// moveTo returns p with w for its root. A working folder in the server's workspace follows.
func (w workspace) moveTo(p *policy.Policy) (*policy.Policy, error) {
	settings := []policy.Setting{{Key: "sandbox.root", Value: w.root}}
	if dir := p.Sandbox().Workdir; hostpath.Within(dir, w.servers) && !hostpath.Within(dir, w.root) {
		settings = append(settings, policy.Setting{Key: "sandbox.workdir", Value: w.root})
	}
	p, err := p.With(settings...)
	if err == nil {
		err = w.confirm(p.Sandbox().Root)
	}
	return p, err
}

// confirm refuses a root that is not the folder that was checked, as when a command of another
// sandbox has put a symlink in its place.
func (w workspace) confirm(root string) error {
	if w.root != "" && root != w.root {
		return fmt.Errorf("%w: sandbox.root: %q leads elsewhere", policy.ErrEscalation, w.root)
	}
	return nil
}

// options returns what the launcher must know of w.
func (w workspace) options() (options []launcher.Option) {
	if w.servers != "" {
		// Other sandboxes write there, so it must stay among the folders that are not trusted.
		options = append(options, launcher.WithDir(w.servers))
	}
	if w.private != nil {
		options = append(options, launcher.WithTemporaryWorkspace())
	}
	return options
}

// remove removes a private folder. Its sandbox must be closed.
func (w workspace) remove() error {
	if w.private == nil {
		return nil
	}
	return w.private.Remove()
}
