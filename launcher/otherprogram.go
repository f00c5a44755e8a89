package launcher

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/nsinit"
)

// noticeOtherProgram tells the user when a command does not mean inside what it
// means on the host.
func (e *execution) noticeOtherProgram(c *nsinit.Command) {
	name := c.Program
	if e.command.Script != "" {
		name = firstProgram(e.command.Script)
	}
	path := site.Environ(c.Env).Get("PATH")
	if name == "" || e.command.Worker != nil || e.policy.NamesVariable("PATH") || path != e.plan.Env.Get("PATH") {
		return
	}
	outside := hostview.Lookup{Dir: c.Dir, Environ: e.plan.Caller.Environ}
	inside := hostview.Lookup{Dir: c.Dir, Environ: c.Env, Sees: e.reaches}
	there := outside.Find(name, nil)
	if there == "" {
		return
	}
	here := there
	if path != site.Environ(outside.Environ).Get("PATH") || !e.reaches(there) {
		here = inside.Find(name, e.reaches)
	}
	switch {
	case here == "":
		// A kept home or an earlier command may have it.
		if !e.opens(there) {
			e.notify(fmt.Sprintf("%s is on the host, but out of the sandbox's sight\n  %s", there, e.howToShow(there)))
		}
	case !sameProgram(here, there):
		e.notify(fmt.Sprintf("%s is %s inside, but %s on the host\n  %s", name, here, there, e.howToShow(there)))
	default:
		e.noticeOtherVersion(there, inside, outside)
	}
}

// noticeOtherVersion covers a shim that goes by a file above the workspace.
func (e *execution) noticeOtherVersion(shim string, inside, outside hostview.Lookup) {
	there, isShim := outside.ResolveShim(shim)
	if !isShim {
		return
	}
	unseen := ""
	inside.Sees = func(path string) bool {
		if _, err := os.Stat(path); err != nil || e.reaches(path) {
			return err == nil
		}
		unseen = cmp.Or(unseen, path)
		return false
	}
	if here, ok := inside.ResolveShim(shim); ok && !sameProgram(here, there) {
		text := fmt.Sprintf("%s is %s inside, but %s on the host", filepath.Base(shim), here, there)
		if unseen != "" {
			text += "\n  for the same version, add: --ro " + danger.Quote(unseen)
		}
		e.notify(text)
	}
}

// firstProgram returns a script's first word, if that is plainly a program's name.
func firstProgram(script string) string {
	word, _, _ := strings.Cut(strings.TrimSpace(script), " ")
	if strings.ContainsAny(word, "=$`'\"\\(){};&|<>*?~\n\t") {
		return ""
	}
	return word
}

// reaches reports whether a host path leads to the same thing inside.
func (s *Sandbox) reaches(path string) bool {
	if s.plan.MountAt(path).Kind == nsinit.File {
		return true
	}
	r, err := hostpath.Resolve(path)
	if err != nil {
		return false
	}
	if m := s.plan.MountAt(path); m.Kind == nsinit.Bind && m.Target != s.plan.Home && hostpath.Within(r.Path, m.Source) {
		return true // also where a system folder is mounted under its symlink's name
	}
	return s.plan.Visible(r.Path) && !slices.ContainsFunc(r.Links, func(link hostpath.Link) bool {
		return !s.plan.Visible(link.Path) && s.plan.MountAt(link.Path).Kind != nsinit.Symlink
	})
}

func (s *Sandbox) opens(path string) bool {
	f, err := s.OpenFile(path, os.O_RDONLY, 0)
	return err == nil && f.Close() == nil
}

func sameProgram(a, b string) bool {
	if a == b {
		return true
	}
	first, _ := hostpath.Resolve(a)
	second, _ := hostpath.Resolve(b)
	return first.Path == second.Path
}

func (s *Sandbox) howToShow(program string) string {
	r, _ := hostpath.Resolve(program)
	switch {
	case !s.policy.Sandbox().Toolchains && (s.reaches(program) || s.hostView().Toolchains().Shows(r.Path)):
		return "for the host's, leave out: --no-toolchains"
	case hostpath.Within(r.Path, s.plan.Root):
		return "it is in the workspace, where a file rule or the private home hides it"
	case hostpath.Within(program, s.plan.Root):
		// The workspace chose this path, so the user should look before granting it.
		return fmt.Sprintf("a symlink in the workspace leads to %s; if you trust that, show it with: --ro %s", r.Path, danger.Quote(s.hostView().Around(r.Path)))
	case hostpath.WithinAny(program, s.plan.Untrusted()):
		return "an earlier run may have written there; if you trust it, show it with: --ro " + danger.Quote(installationOf(program))
	case len(r.Links) > 0:
		return "show it with: --ro " + danger.Quote(program)
	}
	return "show it with: --ro " + danger.Quote(s.hostView().Around(r.Path))
}

// installationOf returns the folder of a program, or the virtual environment that holds that.
func installationOf(program string) string {
	dir := filepath.Dir(program)
	if _, err := os.Lstat(filepath.Dir(dir) + "/pyvenv.cfg"); err == nil {
		return filepath.Dir(dir)
	}
	return dir
}

// resolveShim returns the program that a version manager's shim would run for c.
func (e *execution) resolveShim(path string, c *nsinit.Command) (string, bool) {
	if behind, ok := (hostview.Lookup{Dir: c.Dir, Environ: c.Env, Sees: e.reaches}).ResolveShim(path); ok {
		return behind, true
	}
	return path, false
}
