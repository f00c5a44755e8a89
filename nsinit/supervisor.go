package nsinit

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/supervisor"
	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// StartSupervisor is [Start] for a sandbox without namespaces, whose spec must have a
// Ruleset and a Mark. The program is re-executed as an ordinary process with no capability.
// It adopts the commands' orphans, and kills them all when the sandbox ends or this process
// does. [Init.Mount] and [Init.ChmodFolder] must not be called on the result.
func StartSupervisor() (i *Init, err error) {
	c := takeEarly(childKind{supervises: true})
	if c == nil {
		if c, err = startSupervisor(); err != nil {
			return nil, err
		}
	}
	return &Init{child: c, gone: make(chan struct{}), pending: map[uint64]*Process{}}, nil
}

func startSupervisor() (*child, error) {
	c, err := reexecute(wire.SupervisorName, 0, func(s *vfork.Script) *vfork.Call {
		const step = "give up privilege"
		program := s.Add("open the program", unix.SYS_OPENAT, vfork.CWD, s.String("/proc/self/exe"), unix.O_PATH|unix.O_CLOEXEC)
		s.Add("leave the current folder", unix.SYS_CHDIR, s.String("/"))
		// These take CAP_SETPCAP. Without them, no_new_privs alone keeps execve from granting any.
		if os.Geteuid() == 0 {
			for capability := range uintptr(64) {
				s.Add(step, unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability).Optional()
			}
			s.Add(step, unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, secureNoRoot).Optional()
		}
		s.SetCapabilities(vfork.Capabilities{})
		s.Add(step, unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
		s.Add("adopt orphans", unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
		return program
	})
	if err == nil {
		c.supervises = true
	}
	return c, err
}

// Supervises reports whether a process of the host is a command's, in a sandbox without
// namespaces. The number can change hands, so ask after the process has been opened.
func (i *Init) Supervises(pid int) bool { return supervisor.HasMark(pid, i.mark) }
