package judge

import (
	"slices"

	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxIndirections is more than a script, its env line and a shim need.
const maxIndirections = 8

// makeOneExec rewrites a ring 3 command so that it needs one execve, by doing the
// work of env lines and toolchain shims. It refuses shells and shell scripts.
func (j *Judge) makeOneExec(spec *nsinit.Command) policy.Verdict {
	v, asked := j.view, spec.Program
	refuse := func(name string) (policy.Verdict, bool) {
		verdict := j.policy.CheckCommand(name)
		verdict.Request.Value = asked
		if asked != spec.Program {
			verdict.Rule += ", and it is a shell script"
		}
		return verdict, !verdict.Allowed && verdict.Kind == report.KindRing
	}
	for range maxIndirections {
		path, found := v.LookPath(spec)
		resolved, _ := v.Resolve(path)
		for _, name := range [...]string{spec.Program, resolved} {
			if verdict, refused := refuse(name); refused {
				return verdict
			}
		}
		if !found {
			break
		}
		var front []string
		if behind, isShim := v.ResolveShim(path, spec); isShim {
			front = []string{behind}
		} else if header := v.Header(path); header.Format == program.Script {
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
