package wasm

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/files"
)

// blank takes from a policy all that shows the host, and keeps its limits and rules.
const blank = `
capabilities = []
sandbox = { read_only = [], read_write = [], devices = [], home = "", toolchains = false, caches = false, ask = false, config_files = {} }
env = { pass = [], secrets = [], set = {} }
network = { allow = [], registries = false, ssh_agent = false, publish = [], host_ports = [] }
`

// layout describes the sandbox of a worker, or of a guest's command.
type layout struct {
	// root is the workspace, if that is mounted.
	root string
	// mounts says of each path whether it is writable.
	mounts map[string]bool
	hidden []string
	grants []policy.Capability
}

func (l *layout) mount(path string, writable bool) {
	if l.mounts == nil {
		l.mounts = map[string]bool{}
	}
	l.mounts[path] = l.mounts[path] || writable
}

// policyFor returns the caller's policy with nothing in it but the layout. As a guest's
// policy, it passes no variable and runs no program of its own accord.
func (r *run) policyFor(l layout) (*policy.Policy, error) {
	// With no grant requested, the HTTP rules stay and allow no host by themselves.
	p, err := r.base.Guest().NarrowGrants(nil)
	if err == nil {
		p, err = p.Narrow([]byte(blank))
	}
	if err != nil {
		return nil, err
	}
	var settings []policy.Setting
	set := func(key, value string) { settings = append(settings, policy.Setting{Key: key, Value: value}) }
	// A guest's commands never have the host's toolchains. With a PATH of their own, the
	// launcher gives no advice on how to get those.
	set("env.set", "PATH="+scriptPath)
	if l.root == "" {
		set("sandbox.root", policy.RootNone)
	}
	for path, writable := range l.mounts {
		// A read-only mount would cover the writable one around it.
		inWritable := false
		for other, otherWritable := range l.mounts {
			inWritable = inWritable || otherWritable && other != path && hostpath.Within(path, other)
		}
		switch {
		case path == l.root && writable, inWritable:
		case writable:
			set("sandbox.read_write", path)
		default:
			set("sandbox.read_only", path)
		}
	}
	for _, name := range r.policy.Secrets() {
		set("env.secrets", name)
	}
	for _, grant := range l.grants {
		set("capabilities", grant.String())
	}
	return p.With(settings...)
}

// source returns where a grant's folder is on the host, or the nearest one that
// exists. It reports false for what is never mounted.
func (r *run) source(base files.Base) (path string, exists, ok bool) {
	resolved, err := hostpath.Resolve(r.view.Real(base.Path))
	path = resolved.Path
	if resolved.Missing != "" {
		path = filepath.Dir(resolved.Missing)
	}
	return path, resolved.Missing == "", err == nil && len(resolved.Links) == 0 && !files.OfKernel(path)
}

// workerPolicy mounts the folders that the guest's file grants lie in. They may show
// more than the grants do: the worker judges each path.
func (r *run) workerPolicy() (*policy.Policy, error) {
	var l layout
	root := r.view.Root
	workspace := func(writable bool) {
		if root != "" {
			l.root = root
			l.mount(root, writable)
		}
	}
	for _, tool := range [...]string{"file_read", "file_list", "file_write"} {
		if r.policy.Check(policy.Capability{Kind: policy.ToolInvoke, Value: tool}).Allowed {
			workspace(tool == "file_write")
		}
	}
	for _, base := range files.Bases(r.policy) {
		// The workspace is mounted whole, so that its file rules and git's protections apply.
		named := r.view.Real(base.Path)
		if hostpath.Within(named, root) || hostpath.Within(root, named) {
			workspace(base.Write)
		}
		path, exists, ok := r.source(base)
		if !ok || !exists && !base.Write || path == "/" || hostpath.Within(path, root) || !mountable(path) || r.view.Exceeds(base) {
			continue
		}
		l.mount(path, base.Write)
		if hostpath.Within(root, path) {
			workspace(false)
		}
	}
	r.closeGitGaps(&l)
	p, err := r.policyFor(l)
	if err == nil && l.root != "" {
		p, err = r.withMasksLifted(p, l.mounts[root])
	}
	if err != nil {
		return nil, err
	}
	// The worker is this program, which needs no image. The guest's commands do get it.
	return p.With(policy.Setting{Key: "sandbox.image"}, policy.Setting{Key: "sandbox.rootfs"}, policy.Setting{Key: "sandbox.as_root", Value: "false"})
}

// withMasksLifted adds to a worker's policy those of the caller's grants that lift a preset's
// mask, such as --ro .env. Without them, the worker would find the file empty. Other grants in
// the workspace stay out, since naming a path also lifts git's protections.
func (r *run) withMasksLifted(worker *policy.Policy, writable bool) (*policy.Policy, error) {
	mounts, _ := r.base.Mounts() // a wildcard names nothing
	named := slices.DeleteFunc(mounts, func(m policy.Mount) bool {
		path, exists, ok := r.source(files.Base{Path: m.Path})
		return !ok || !exists || m.Beneath != "" || path == r.view.Root || !hostpath.Within(path, r.view.Root) ||
			files.InGit(path) || hostpath.WithinAny(path, r.view.Masked)
	})
	if len(named) == 0 || r.base.MasksAsRules() == nil {
		return worker, nil
	}
	at, err := site.Inspect(worker, r.dir)
	if err != nil {
		return nil, err
	}
	var settings []policy.Setting
	for _, m := range named {
		path, key := r.view.Real(m.Path), "sandbox.read_only"
		if m.Writable && writable {
			key = "sandbox.read_write"
		}
		if slices.ContainsFunc(at.Masks, func(mask masks.Mask) bool { return hostpath.Within(path, mask.Path) }) {
			settings = append(settings, policy.Setting{Key: key, Value: path})
		}
	}
	return worker.With(settings...)
}

func mountable(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && (info.IsDir() || info.Mode().IsRegular())
}

// commandLayout describes a sandbox that is no wider than the guest's grants. A grant
// that no mount expresses, such as one with a wildcard or one to write only, is left
// out. The extra folders are shown too.
func (r *run) commandLayout(extra ...string) (l layout, err error) {
	guard, err := files.NewGuard(r.policy, r.view)
	if err == nil {
		guard, err = guard.Widened(policy.FileRead, extra...)
	}
	if err != nil {
		return l, err
	}
	for _, grant := range r.policy.Grants() {
		if grant.Kind == policy.ShellExec || grant.Kind == policy.NetConnect {
			l.grants = append(l.grants, grant)
		}
	}
	root := r.view.Root
	if root != "" && guard.GrantsTree(policy.FileRead, root) {
		l.root = root
		l.mount(root, guard.GrantsTree(policy.FileWrite, root))
	}
	bases := files.Bases(r.policy)
	for _, folder := range extra {
		bases = append(bases, files.Base{Path: folder, Whole: true})
	}
	for _, base := range bases {
		path, exists, ok := r.source(base)
		info, err := os.Lstat(path)
		if !ok || !exists || err != nil || path == "/" || path == root || guard.Exceeds(base) {
			continue
		}
		granted := guard.GrantsTree
		if info.Mode().IsRegular() {
			granted = guard.Granted
		}
		if !granted(policy.FileRead, path) || !mountable(path) {
			continue
		}
		writable := granted(policy.FileWrite, path)
		switch {
		case !hostpath.Within(path, root):
			l.mount(path, writable)
		case l.mounts[root], l.root != "" && !writable: // the workspace's own mount shows it
		case guard.Level(path, info.IsDir()) >= policy.LevelRead:
			l.mount(path, writable && r.freeToWrite(guard, path))
			if l.root == "" {
				l.hidden = append(l.hidden, unreadable(guard, path)...)
			}
		}
	}
	r.closeGitGaps(&l)
	return l, nil
}

// freeToWrite reports whether a part of the workspace can be mounted writable by
// itself, where neither file rules, deferred writes nor git's protections reach it.
func (r *run) freeToWrite(guard *files.Guard, path string) bool {
	if mode := r.base.Sandbox().Writes; mode != policy.WritesAuto && mode != policy.WritesDirect {
		return false
	}
	rel, _ := r.view.Relative(path)
	git := gitmeta.Survey(gitmeta.Scope{Root: r.view.Root, Environ: os.Environ()})
	return guard.Least(path) == policy.LevelWrite && !files.InGit(path) && !git.IsProtected(rel) && !git.HoldsProtected(rel)
}

// unreadable returns what the file rules keep from being read beneath a path.
func unreadable(guard *files.Guard, top string) (paths []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.Type() != fs.ModeSymlink && guard.Level(path, entry.IsDir()) < policy.LevelRead:
			paths = append(paths, path)
		case !entry.IsDir() || guard.Least(path) < policy.LevelRead:
			return nil
		}
		if entry != nil && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return slices.Compact(paths)
}

// start returns the folder that a command starts in.
func (l *layout) start(workdir string) string {
	for path := range l.mounts {
		if hostpath.Within(path, workdir) || hostpath.Within(workdir, path) {
			return workdir
		}
	}
	return "/tmp"
}
