package view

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

// OtherProgram returns a notice for the user if a command does not mean inside what it
// means on the host, and otherwise "". script is the text that it gives to a shell, if any.
func (v View) OtherProgram(c *nsinit.Command, script string) string {
	name := c.Program
	if script != "" {
		name = firstProgram(script)
	}
	path := site.Environ(c.Env).Get("PATH")
	if name == "" || v.Plan.System != nil || v.Plan.Policy.NamesVariable("PATH") || path != v.Plan.Env.Get("PATH") {
		return ""
	}
	outside := hostview.Lookup{Dir: c.Dir, Environ: v.Plan.Caller.Environ}
	inside := hostview.Lookup{Dir: c.Dir, Environ: c.Env, Sees: v.reaches}
	there := outside.Find(name, nil)
	if there == "" {
		return ""
	}
	here := there
	if path != v.Plan.Caller.Environ.Get("PATH") || !v.reaches(there) {
		here = inside.Find(name, v.reaches)
	}
	switch {
	case here == "" && v.Has(there): // a kept home or an earlier command has it
		return ""
	case here == "":
		return fmt.Sprintf("%s is on the host, but out of the sandbox's sight\n  %s", there, v.howToShow(there))
	case here != there && !hostpath.SameFile(here, there):
		return fmt.Sprintf("%s is %s inside, but %s on the host\n  %s", name, here, there, v.howToShow(there))
	}
	return v.otherVersion(there, inside, outside)
}

// otherVersion covers a shim that goes by a file above the workspace.
func (v View) otherVersion(shim string, inside, outside hostview.Lookup) string {
	there, isShim := outside.ResolveShim(shim)
	if !isShim {
		return ""
	}
	unseen := ""
	inside.Sees = func(path string) bool {
		if _, err := os.Stat(path); err != nil || v.reaches(path) {
			return err == nil
		}
		unseen = cmp.Or(unseen, path)
		return false
	}
	here, ok := inside.ResolveShim(shim)
	if !ok || here == there || hostpath.SameFile(here, there) {
		return ""
	}
	text := fmt.Sprintf("%s is %s inside, but %s on the host", filepath.Base(shim), here, there)
	if unseen != "" {
		text += "\n  for the same version, add: --ro " + danger.Quote(unseen)
	}
	return text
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
func (v View) reaches(path string) bool {
	if v.Plan.MountAt(path).Kind == nsinit.File {
		return true
	}
	r, err := hostpath.Resolve(path)
	if err != nil {
		return false
	}
	if m := v.Plan.MountAt(path); m.Kind == nsinit.Bind && m.Target != v.Plan.Home && hostpath.Within(r.Path, m.Source) {
		return true // also where a system folder is mounted under its symlink's name
	}
	return v.Plan.Visible(r.Path) && !slices.ContainsFunc(r.Links, func(link hostpath.Link) bool {
		return !v.Plan.Visible(link.Path) && v.Plan.MountAt(link.Path).Kind != nsinit.Symlink
	})
}

// howToShow returns advice on getting a program of the host into the sandbox.
func (v View) howToShow(program string) string {
	if mask, masked := v.maskOn(program); masked {
		return mask.Path + " is masked; " + v.howToUnmask(mask)
	}
	r, _ := hostpath.Resolve(program)
	switch {
	case !v.Plan.Policy.Sandbox().Toolchains && (v.reaches(program) || v.Plan.HostView().Toolchains().Shows(r.Path)):
		return "for the host's, leave out: --no-toolchains"
	case hostpath.Within(r.Path, v.Plan.Root):
		return "it is in the workspace, where a file rule or the private home hides it"
	case hostpath.Within(program, v.Plan.Root):
		// The workspace chose this path, so the user should look before granting it.
		return fmt.Sprintf("a symlink in the workspace leads to %s; if you trust that, show it with: --ro %s", r.Path, danger.Quote(v.Plan.HostView().Around(r.Path)))
	case hostpath.WithinAny(program, v.Plan.Untrusted()):
		return "an earlier run may have written there; if you trust it, show it with: --ro " + danger.Quote(installationOf(program))
	case len(r.Links) > 0:
		return "show it with: --ro " + danger.Quote(program)
	}
	return "show it with: --ro " + danger.Quote(v.Plan.HostView().Around(r.Path))
}

// partlyShown returns the folder above a program's "bin", if commands see the program but
// not the libraries or data beside it. Otherwise it returns "".
func (v View) partlyShown(name string) string {
	program := hostview.Lookup{Dir: v.Dir, Environ: v.Plan.Env}.Find(name, v.reaches)
	r, err := hostpath.Resolve(program)
	if program == "" || err != nil || hostpath.WithinAny(r.Path, v.Plan.Untrusted()) || v.Plan.MountAt(r.Path).System {
		return ""
	}
	prefix := v.Plan.HostView().Around(r.Path)
	for _, part := range [...]string{"/lib", "/libexec", "/share"} {
		if info, err := os.Lstat(prefix + part); err == nil && info.IsDir() && !v.Plan.Visible(prefix+part) {
			return prefix
		}
	}
	return ""
}

// installationOf returns the folder of a program, or the virtual environment that holds that.
func installationOf(program string) string {
	dir := filepath.Dir(program)
	if _, err := os.Lstat(filepath.Dir(dir) + "/pyvenv.cfg"); err == nil {
		return filepath.Dir(dir)
	}
	return dir
}
