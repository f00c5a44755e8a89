package judge

import (
	"fmt"

	"github.com/opencontainers/runc/libcontainer/utils"

	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// GateExec has the later execve calls of c judged, where they need to be, and gives each
// denial to violated. A WASM worker may make none. The caller closes spec.ExecGate once
// the back end has it.
func (j *Judge) GateExec(c Command, isWorker bool, spec *nsinit.Command, violated func(report.Violation)) error {
	var objections func(execgate.Exec) []report.Violation
	switch {
	case isWorker:
	case j.policy.Ring() == 3:
		objections = refuseInRing3
	case j.policy.Shell().WatchExec:
		objections = func(exec execgate.Exec) []report.Violation {
			return j.scanner(c, exec.Argv).Exec(exec.File, exec.Argv, exec.Dir).Blocking
		}
	default:
		return nil
	}
	allow := func(exec execgate.Exec) bool {
		if isWorker {
			return false
		}
		found := objections(exec)
		for _, v := range found {
			v.Detail = "denied: " + v.Detail
			violated(v)
		}
		return len(found) == 0
	}
	ours, theirs, err := utils.NewSockPair("exec gate")
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	spec.ExecGate = theirs
	j.gates.Go(func() { execgate.Serve(ours, allow) })
	return nil
}

func refuseInRing3(exec execgate.Exec) []report.Violation {
	name := append(exec.Argv, exec.File)[0] // File may be only the first guess on the PATH
	return []report.Violation{{
		Kind: report.KindRing, Category: "exec", Target: name,
		Detail: "execute " + name + ": ring 3 may start no other program",
		Hint:   "allow it with: --trust 0.6",
	}}
}
