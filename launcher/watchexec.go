package launcher

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// gateExec has the command's later execve calls judged, where they need to be. The
// caller closes spec.ExecGate once PID 1 has it.
func (e *execution) gateExec(spec *nsinit.Command) error {
	var allow func(execgate.Exec) bool
	switch {
	case e.command.Worker != nil:
		allow = func(execgate.Exec) bool { return false }
	case e.policy.Ring() == 3:
		allow = e.refuseInRing3
	case e.policy.Shell().WatchExec:
		allow = e.scanExec
	default:
		return nil
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	spec.ExecGate = os.NewFile(uintptr(fds[1]), "exec gate")
	e.gates.Go(func() { execgate.Serve(os.NewFile(uintptr(fds[0]), "exec gate"), allow) })
	return nil
}

func (e *execution) refuseInRing3(exec execgate.Exec) bool {
	name := append(exec.Argv, exec.File)[0] // File may be only the first guess on the PATH
	e.violatedItself(report.Violation{
		Kind: report.KindRing, Category: "exec", Target: name,
		Detail: "denied: execute " + name + ": ring 3 may start no other program",
		Hint:   "allow it with: --trust 0.6",
	})
	return false
}

func (e *execution) scanExec(exec execgate.Exec) bool {
	result := e.scanner(e.command).Exec(exec.File, exec.Argv, exec.Dir)
	e.secrets.withhold(exec.Argv, result.Blocking)
	for _, v := range result.Blocking {
		v.Detail = "denied: " + v.Detail
		e.violatedItself(v)
	}
	return len(result.Blocking) == 0
}
