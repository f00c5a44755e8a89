package judge

import (
	"fmt"
	"path/filepath"

	"github.com/opencontainers/runc/libcontainer/utils"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/launcher/internal/identity"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/seccomp"
)

// GateExec gives spec its guard, and a listener where one is needed: for the handlers in
// others, to judge the later execve calls of c, or to let folders be setgid. It gives each
// denial to violated. A WASM worker may make no execve. The caller closes spec.ExecGate
// once the back end has it.
func (j *Judge) GateExec(c Command, isWorker bool, spec *nsinit.Command, violated func(report.Violation), others ...intercept.Handler) error {
	var handlers []intercept.Handler
	if j.commands != nil && !isWorker {
		handlers = append(handlers, j.askingHandler(c))
	}
	if judge := j.execJudge(c, isWorker, violated); judge != nil {
		handlers = append(handlers, execgate.ExecHandler(judge))
	}
	handlers = append(handlers, others...)
	guard := identity.GuardOptions(j.view.Plan)
	if j.view.Plan.WithoutMounts {
		// Every id is the host's own, so the listener can carry out a chown.
		guard = seccomp.GuardOptions{SharedHost: true}
	}
	guard.Notify = intercept.Calls(handlers)
	if _, wanted := j.wantsSetgid(c, spec); wanted {
		guard.NotifyModes = intercept.Available()
	}
	spec.Guard = seccomp.Guard(guard)
	if len(handlers) == 0 && !guard.NotifyModes {
		return nil
	}
	handlers = append(handlers, execgate.ChmodHandler(identity.Chmod(j.view.Plan, j.view.Backend, violated)))
	spec.Guard, handlers = intercept.ShowRefusals(spec.Guard, handlers)
	ours, theirs, err := utils.NewSockPair("exec gate")
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	spec.ExecGate = theirs
	j.gates.Go(func() { intercept.Serve(ours, handlers) })
	return nil
}

// wantsSetgid reports whether c is likely to give a folder the setgid bit. sign is the
// path that shows it, if one does.
func (j *Judge) wantsSetgid(c Command, spec *nsinit.Command) (sign string, wanted bool) {
	sign = identity.SetgidSign(j.view.Plan, spec.Dir)
	return sign, sign != "" || j.policy.Sandbox().AsRoot || identity.MaySetModes(j.view.Plan, spec.Dir, c.Args, c.Script+" "+c.Source)
}

// identityHints explain a failure of c that owners, groups or set-id bits may have caused.
func (j *Judge) identityHints(c Command, spec *nsinit.Command) []report.Violation {
	hints := identity.OwnerHints(j.view.Plan, filepath.Clean(spec.Dir))
	hints = append(hints, identity.RootHints(j.view.Plan, c.Args, c.Script+" "+c.Source)...)
	if !intercept.Available() {
		if sign, wanted := j.wantsSetgid(c, spec); wanted {
			hints = append(hints, identity.NoListenerHint(sign))
		}
	}
	return hints
}

// execJudge returns what decides on the later execve calls of c, or nil if they are free.
func (j *Judge) execJudge(c Command, isWorker bool, violated func(report.Violation)) func(*intercept.Call, execgate.Exec) intercept.Answer {
	var objections func(*intercept.Call, execgate.Exec) []report.Violation
	refuse := func(*intercept.Call, []report.Violation) intercept.Answer { return intercept.Fail(unix.EPERM) }
	switch {
	case isWorker:
		return func(*intercept.Call, execgate.Exec) intercept.Answer { return intercept.Fail(unix.EPERM) }
	case j.policy.Ring() == 3:
		objections = refuseInRing3
	case j.policy.Shell().WatchExec:
		objections = func(call *intercept.Call, exec execgate.Exec) []report.Violation { return j.scanExec(c, call, exec) }
		refuser := new(execgate.Refuser)
		refuse = func(call *intercept.Call, found []report.Violation) intercept.Answer {
			return refuser.Refuse(call, j.refusalText(found))
		}
	default:
		return nil
	}
	return func(call *intercept.Call, exec execgate.Exec) intercept.Answer {
		found := objections(call, exec)
		for _, v := range found {
			v.Detail = "denied: " + v.Detail
			violated(v)
		}
		if len(found) > 0 {
			return refuse(call, found)
		}
		return intercept.Pass
	}
}

func refuseInRing3(_ *intercept.Call, exec execgate.Exec) []report.Violation {
	name := append(exec.Argv, exec.File)[0] // File may be only the first guess on the PATH
	return []report.Violation{{
		Kind: report.KindRing, Category: "exec", Target: name,
		Detail: "execute " + name + ": ring 3 may start no other program",
		Hint:   "allow it with: --trust 0.6",
	}}
}
