package judge

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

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
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	spec.ExecGate = os.NewFile(uintptr(fds[1]), "exec gate")
	j.gates.Go(func() { execgate.Serve(os.NewFile(uintptr(fds[0]), "exec gate"), allow) })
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
