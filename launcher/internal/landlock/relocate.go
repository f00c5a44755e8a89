package landlock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/rundir"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// hostFiles are files that a plan makes up, and for which the host's own must do. They hold no secret.
var hostFiles = [...]string{"/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"}

// sharedFolders are private with namespaces. Here commands get one folder in TMPDIR for them all.
var sharedFolders = [...]string{"/tmp", "/var/tmp", "/dev/shm"}

// A relocation moves what a plan would mount over the host's paths to folders of the sandbox's own:
//
//	PRIVATE/home     the home, with a symlink to each thing that is shown of the host's
//	PRIVATE/tmp      temporary files
//	PRIVATE/at/PATH  any other file or folder
type relocation struct {
	plan    *plan.Plan
	private string
	// roots has the folders that commands will write, by their paths. A kept home holds
	// what earlier commands left, so nothing may follow a symlink out of one.
	roots map[string]*os.Root
}

// Relocate gives the sandbox its own folders on the host, and changes l and its environment
// to name them. It must follow every step that adds to the home or makes up a file.
func (b *Backend) Relocate(l *plan.Plan) (err error) {
	b.plan = l
	shown := func(dir string) bool { return l.Visible(dir) || hostpath.WithinAny(dir, l.Untrusted()) }
	if b.private, err = rundir.Create(l.Root, shown); err != nil {
		return err
	}
	r := &relocation{plan: l, private: b.private.Path, roots: map[string]*os.Root{}}
	defer func() {
		for _, root := range r.roots {
			root.Close()
		}
	}()
	r.addToolFolders()
	mounts := l.Mounts()
	var replacements []nsinit.Mount
	for _, m := range mounts {
		made, err := r.make(m)
		if err != nil {
			return err
		}
		replacements = append(replacements, made...)
	}
	r.redirect()
	for _, m := range mounts {
		if isOwn(m) {
			l.Remove(m.Target)
		}
	}
	for _, dir := range l.AlsoRead {
		l.Add(nsinit.Mount{Kind: nsinit.Bind, Source: dir, Target: dir, Optional: true})
	}
	for _, m := range replacements {
		l.Add(m)
	}
	return nil
}

// TempDir returns the folder that [Backend.Relocate] has put in the place of /tmp.
func (b *Backend) TempDir() string { return b.private.Path + "/" + rundir.Tmp }

// isOwn reports whether m shows something of the sandbox's own in the place of a host path.
func isOwn(m nsinit.Mount) bool {
	return m.Kind == nsinit.Scratch || m.Kind == nsinit.File || m.Kind == nsinit.Bind && m.Private
}

// variables calls visit for each one that holds an absolute path, and that isolate has chosen.
func (r *relocation) variables(visit func(name, path string)) {
	for _, pair := range slices.Clone(r.plan.Env) {
		if name, value, _ := strings.Cut(pair, "="); name != "PATH" && filepath.IsAbs(value) && !r.plan.Policy.NamesVariable(name) {
			visit(name, r.plan.Follow(filepath.Clean(value)))
		}
	}
}

// addToolFolders makes a folder private if a variable names it and only parts of it are
// shown, as with a GOPATH outside the home. Its tool will want to write there.
func (r *relocation) addToolFolders() {
	r.variables(func(_, path string) {
		if l := r.plan; path != "/" && l.MountAt(path).Target == "" && l.LeadsToMount(path) {
			l.Add(nsinit.Mount{Kind: nsinit.Scratch, Target: path})
		}
	})
}

// place returns where commands find what the plan has at path: beneath the folder top, at
// rest. top is empty for a path that stays where it is.
func (r *relocation) place(path string) (top, rest string) {
	m := r.plan.MountAt(path)
	if !isOwn(m) {
		return "", path
	}
	rest = "." + path[len(m.Target):]
	switch around := r.plan.Around(m.Target); {
	case m.Kind == nsinit.Bind:
		return m.Source, rest
	case m.Target == r.plan.Home:
		return r.private + "/home", rest
	case slices.Contains(sharedFolders[:], m.Target):
		return r.private + "/" + rundir.Tmp, rest
	case isOwn(around) && !r.isShared(around):
		top, above := r.place(filepath.Dir(m.Target))
		return top, filepath.Join(above, filepath.Base(m.Target), rest)
	}
	return r.private + "/at", "." + path
}

func (r *relocation) isShared(m nsinit.Mount) bool {
	return m.Target != r.plan.Home && slices.Contains(sharedFolders[:], m.Target)
}

// moved returns the path at which commands find what the plan has at path.
func (r *relocation) moved(path string) string {
	top, rest := r.place(path)
	return filepath.Join(top, rest)
}

// make creates what stands for m, and returns the mounts to add for that.
func (r *relocation) make(m nsinit.Mount) (made []nsinit.Mount, err error) {
	l := r.plan
	around := l.Around(m.Target)
	switch top, rest := r.place(m.Target); {
	case m.Kind == nsinit.File && slices.Contains(hostFiles[:], m.Target):
		return []nsinit.Mount{{Kind: nsinit.Bind, Source: m.Target, Target: m.Target, Optional: true, System: true}}, nil
	case m.Kind == nsinit.File && !m.Optional && (!isOwn(around) || r.isShared(around)) && !r.isNamed(m.Target):
		return nil, refusal("put a file of its own at "+report.Printable(m.Target), "")
	case m.Kind == nsinit.File:
		m.Source, m.Target, m.Private = r.withMovedPaths(m.Source), filepath.Join(top, rest), true
		made, err = []nsinit.Mount{m, r.own(top)}, r.inside(top, rest, func(root *os.Root) error { return writeNew(root, rest, m) })
	case m.Kind == nsinit.Scratch:
		made, err = []nsinit.Mount{r.own(top)}, r.inside(top, rest, func(root *os.Root) error { return root.MkdirAll(rest, 0o700) })
	case isOwn(m):
		made = []nsinit.Mount{r.own(top)}
	}
	switch {
	case err != nil, m.Kind != nsinit.Scratch && m.Kind != nsinit.Bind && m.Kind != nsinit.Symlink:
	case isOwn(m) && l.Visible(filepath.Dir(m.Target)):
		made = append(made, nsinit.Mount{Kind: nsinit.Mask, Target: m.Target, Optional: true}) // it would have covered the host's
	case m.Kind != nsinit.Scratch && m.Target != l.Home && isOwn(around) && !r.isShared(around):
		top, above := r.place(filepath.Dir(m.Target))
		name := filepath.Join(above, filepath.Base(m.Target))
		err = r.inside(top, name, func(root *os.Root) error { return link(root, name, r.moved(l.Follow(m.Target))) })
	}
	if err != nil && !m.Optional {
		return nil, fmt.Errorf("cannot make %s for the sandbox: %w", report.Printable(m.Target), err)
	}
	return made, nil
}

// own returns the mount that lets commands write a folder that [relocation.place] has named.
func (r *relocation) own(top string) nsinit.Mount {
	m := nsinit.Mount{Kind: nsinit.Bind, Source: top, Target: top, Writable: true}
	if hostpath.Within(top, r.private) {
		m.Kind = nsinit.Scratch // with a Source, which no other has
	}
	return m
}

// inside calls create with the folder top, once the folders above rest are there.
func (r *relocation) inside(top, rest string, create func(*os.Root) error) (err error) {
	root := r.roots[top]
	if root == nil {
		_ = os.Mkdir(top, 0o700) // opening it reports a failure
		if root, err = os.OpenRoot(top); err != nil {
			return err
		}
		r.roots[top] = root
	}
	if err = create(root); errors.Is(err, fs.ErrNotExist) {
		if err = root.MkdirAll(filepath.Dir(rest), 0o755); err == nil {
			err = create(root)
		}
	}
	return err
}

// writeNew leaves a file alone that a kept home has already.
func writeNew(root *os.Root, name string, m nsinit.Mount) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(m.Mode)&fs.ModePerm|0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(m.Source)
	return errors.Join(err, f.Close())
}

// link makes a symlink. In a kept home it replaces an earlier run's symlink or empty mount
// point, and leaves anything else.
func link(root *os.Root, name, target string) error {
	err := root.Symlink(target, name)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if old, _ := root.Readlink(name); old == target {
		return nil
	}
	if info, err := root.Lstat(name); err == nil && (!info.Mode().IsRegular() || info.Size() == 0) && root.Remove(name) == nil {
		return root.Symlink(target, name)
	}
	return nil
}

// isNamed reports whether a variable leads programs to a file.
func (r *relocation) isNamed(file string) (named bool) {
	r.variables(func(_, path string) { named = named || path == file })
	return named
}

// withMovedPaths corrects the paths that a file of settings may hold.
func (r *relocation) withMovedPaths(text string) string {
	home := r.plan.Home + "/"
	return strings.NewReplacer(plan.TrustFolder, r.movedTrust(), plan.GitIgnore, r.moved(plan.GitIgnore), "="+home, "="+r.moved(r.plan.Home)+"/").Replace(text)
}

// movedTrust returns where commands find the files of [plan.TrustFolder].
func (r *relocation) movedTrust() string {
	return filepath.Dir(r.moved(plan.TrustFolder + "/bundle.pem"))
}

// movedPath returns PATH without the folders that are not shown. A shell would find a program
// there, fail to run it, and look no further.
func (r *relocation) movedPath() string {
	l := r.plan
	var dirs []string
	for _, dir := range filepath.SplitList(l.Env.Get("PATH")) {
		switch path := l.Follow(filepath.Clean(dir)); {
		case !filepath.IsAbs(dir), l.Visible(path), l.LeadsToMount(path):
			dirs = append(dirs, dir)
		case hostpath.Within(path, l.Home):
			dirs = append(dirs, r.moved(path)) // a tool may install there
		}
	}
	return cmp.Or(strings.Join(dirs, ":"), plan.SystemPath)
}

// redirect has the variables and the first folder name what was moved.
func (r *relocation) redirect() {
	l := r.plan
	r.variables(func(name, path string) {
		if top, rest := r.place(path); top != "" {
			l.Env.Set(name, filepath.Join(top, rest))
		}
	})
	if !l.Policy.NamesVariable("PATH") {
		l.Env.Set("PATH", r.movedPath())
	}
	// These are left where the policy names the variable, or the path is only a part of its value.
	for i, pair := range l.Env {
		if strings.Contains(pair, "="+plan.TrustFolder+"/") {
			l.Env[i] = strings.ReplaceAll(pair, "="+plan.TrustFolder, "="+r.movedTrust())
		}
	}
	l.Workdir, l.HomeInside = r.moved(l.Workdir), r.moved(l.Home)
	// Java heeds neither HOME nor TMPDIR. It says that it has read this variable, so only a
	// sandbox with Java gets it.
	const java = "JAVA_TOOL_OPTIONS"
	hasJava := func(dir string) bool { return unix.Access(dir+"/java", unix.X_OK) == nil }
	if dirs := append(filepath.SplitList(l.Env.Get("PATH")), l.Env.Get("JAVA_HOME")+"/bin"); !l.Policy.NamesVariable(java) && slices.ContainsFunc(dirs, hasJava) {
		l.Env.Set(java, strings.TrimSpace(`"-Duser.home=`+l.HomeInside+`" "-Djava.io.tmpdir=`+r.moved("/tmp")+`" `+l.Env.Get(java)))
	}
}
