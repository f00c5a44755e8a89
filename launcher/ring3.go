package launcher

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxIndirections is more than a script, its env line and a shim need.
const maxIndirections = 8

// makeOneExec rewrites a ring 3 command so that it needs one execve, by doing the
// work of env lines and toolchain shims. It refuses shells and shell scripts.
func (e *execution) makeOneExec(spec *nsinit.Command) policy.Verdict {
	v, asked := view{Sandbox: e.Sandbox}, spec.Program
	refuse := func(name string) (policy.Verdict, bool) {
		verdict := e.policy.CheckCommand(name)
		if verdict.Request.Value = asked; asked != spec.Program {
			verdict.Rule += ", and it is a shell script"
		}
		return verdict, !verdict.Allowed && verdict.Kind == report.KindRing
	}
	for range maxIndirections {
		path, found := e.lookPath(spec)
		resolved, _ := v.resolve(path)
		for _, name := range [...]string{spec.Program, resolved} {
			if verdict, refused := refuse(name); refused {
				return verdict
			}
		}
		if !found {
			break
		}
		var front []string
		if behind, isShim := e.resolveShim(path, spec); isShim {
			front = []string{behind}
		} else if header := v.header(path); header.Format == program.Script {
			front = append(header.Interpreter, path) //nolint:gocritic // the header is not used again
		} else if header.Format == program.Text {
			front = []string{"sh", path}
		} else {
			break
		}
		spec.Program, spec.Argv = front[0], slices.Concat(front, spec.Argv[1:])
	}
	return policy.Verdict{Allowed: true}
}

// lookPath finds the command's program as PID 1 will.
func (e *execution) lookPath(spec *nsinit.Command) (path string, found bool) {
	dirs := []string{""}
	if !strings.Contains(spec.Program, "/") {
		dirs = filepath.SplitList(site.Environ(spec.Env).Get("PATH"))
	}
	for _, dir := range dirs {
		if path = spec.Program; dir != "" {
			path = dir + "/" + path
		}
		if !filepath.IsAbs(path) {
			path = spec.Dir + "/" + path
		}
		if info, err := fs.Stat(viewFS{view: view{Sandbox: e.Sandbox}}, path[1:]); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, true
		}
	}
	return path, false
}
