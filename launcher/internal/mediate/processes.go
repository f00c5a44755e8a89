package mediate

import (
	"errors"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// checkOwn returns nil if a process or a thread is the sandbox's, and else the error for a
// call that aims at it.
func (m *Mediator) checkOwn(pid int) error {
	if m.Owns(pid) {
		return nil
	}
	if _, err := unix.Getpgid(pid); err != nil {
		return unix.ESRCH
	}
	return unix.EPERM
}

// processes returns the sandbox's processes.
func (m *Mediator) processes() []int {
	return slices.DeleteFunc(numbersIn("/proc"), func(pid int) bool { return !m.Owns(pid) })
}

// members returns the sandbox's processes in a process group, and whether it has others too.
func (m *Mediator) members(group int) (own []int, mixed bool) {
	for _, pid := range numbersIn("/proc") {
		if its, err := unix.Getpgid(pid); err != nil || its != group {
			continue
		}
		if err := m.checkOwn(pid); err == nil {
			own = append(own, pid)
		} else if !errors.Is(err, unix.ESRCH) {
			mixed = true
		}
	}
	return own, mixed
}

// checkOwnGroup is [Mediator.checkOwn] for every member of a process group.
func (m *Mediator) checkOwnGroup(group int) error {
	own, mixed := m.members(group)
	switch {
	case mixed:
		return unix.EPERM
	case len(own) == 0:
		return unix.ESRCH
	}
	return nil
}

// passUnless leaves a call to the kernel if err is nil. The kernel must make such calls
// itself, since receivers check who sent a signal. An id cannot be changed once it is in a
// register, and comes to mean another process only when the kernel has gone through all ids.
func passUnless(err error) intercept.Answer {
	if err != nil {
		return result(err)
	}
	return intercept.Pass
}

// ifOwnProcess allows a call whose argument names one of the sandbox's processes or threads.
func ifOwnProcess(arg int) answer {
	return func(r request) intercept.Answer { return passUnless(r.checkOwn(r.int(arg))) }
}

// The kinds of target of ioprio_set.
const ioPriorityOfProcess, ioPriorityOfGroup = 1, 2

// setPriority answers a call whose arguments are a kind of target and an id. It refuses
// all of a user's processes, and the caller's own group, which another thread can change.
func setPriority(process, group int) answer {
	return func(r request) intercept.Answer {
		switch kind, id := r.int(0), r.int(1); {
		case kind == process && id == 0:
			return intercept.Pass
		case kind == process:
			return ifOwnProcess(1)(r)
		case kind == group && id != 0:
			return intercept.Later(func() intercept.Answer { return passUnless(r.checkOwnGroup(id)) })
		}
		return result(unix.EPERM)
	}
}

// setOwner answers F_SETOWN, which names the process or the group that gets SIGIO.
func setOwner(r request) intercept.Answer {
	switch owner := r.int(2); {
	case owner == 0:
		return intercept.Pass
	case owner < 0:
		return intercept.Later(func() intercept.Answer { return passUnless(r.checkOwnGroup(-owner)) })
	}
	return ifOwnProcess(2)(r)
}

// kill takes "all processes" and "my group" to mean those of them that are the sandbox's.
func kill(r request) intercept.Answer {
	var receivers []int
	switch pid := r.int(0); {
	case pid > 0 && r.endsOwnChild(pid, r.int(1)):
		return result(r.signal(pid, r.int(1), nil, deathPatience))
	case pid > 0:
		return passUnless(r.checkOwn(pid))
	case pid == -1:
		caller, _ := r.field("status", "Tgid") // it is missing only if the caller is gone
		for _, other := range r.processes() {
			if other != caller {
				receivers = append(receivers, other)
			}
		}
	case pid == 0:
		if group, err := unix.Getpgid(r.PID); err == nil {
			receivers, _ = r.members(group)
		}
	default:
		var mixed bool
		if receivers, mixed = r.members(-pid); !mixed && len(receivers) > 0 {
			return intercept.Pass
		} else if mixed && len(receivers) == 0 {
			return result(unix.EPERM)
		}
	}
	var err error = unix.ESRCH
	for _, pid := range receivers {
		if failure := r.signal(pid, r.int(1), nil, 0); err != nil {
			err = failure // one receiver is enough for success
		}
	}
	return result(err)
}

// A call that is waiting to be received here fails with EINTR if a signal arrives whose handler
// lacks SA_RESTART, as dash's for SIGCHLD does. Its "kill A B" would then miss B whenever A died
// at the wrong moment. So a kill that ends the caller's child returns only once the child has ended.
const deathPatience = 250 * time.Millisecond

// endsOwnChild reports whether pid is a child of the caller's that the signal will end, and
// that therefore cannot care who sent it.
func (r request) endsOwnChild(pid, signal int) bool {
	if !slices.Contains([]unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGKILL, unix.SIGTERM}, unix.Signal(signal)) {
		return false
	}
	child := fields("/proc/" + strconv.Itoa(pid) + "/status")
	for _, set := range [...]string{"SigBlk", "SigIgn", "SigCgt"} {
		if bits, err := strconv.ParseUint(child[set], 16, 64); err != nil || bits>>(signal-1)&1 != 0 {
			return false
		}
	}
	return child["Tgid"] == strconv.Itoa(pid) && child["PPid"] == fields(r.Proc("status"))["Tgid"]
}

// signalByDescriptor carries out pidfd_send_signal.
func signalByDescriptor(r request) intercept.Answer {
	pid, ok := r.descriptorField(r.int(0), "Pid")
	switch {
	case !ok:
		return result(unix.EBADF)
	case r.int(3) != 0:
		return result(unix.EINVAL) // as on the kernels that have no flags
	case pid <= 0:
		return result(unix.ESRCH)
	case r.Args[2] == 0:
		return result(r.signal(pid, r.int(1), nil, 0))
	}
	info, err := r.bytes(2, int(unsafe.Sizeof(unix.Siginfo{})))
	if err != nil {
		return result(err)
	}
	return result(r.signal(pid, r.int(1), (*unix.Siginfo)(unsafe.Pointer(&info[0])), 0))
}

// signal sends a signal to a process, if it is the sandbox's. The pidfd is opened before
// the check, so that the signal cannot go to a later process with the same id. It then
// waits for the process to end, for as long as patience.
func (m *Mediator) signal(pid, signal int, info *unix.Siginfo, patience time.Duration) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	if err := m.checkOwn(pid); err != nil {
		return err
	}
	if err := unix.PidfdSendSignal(pidfd, unix.Signal(signal), info, 0); err != nil {
		return err
	}
	for limit := unix.NsecToTimespec(int64(patience)); ; {
		// The kernel counts the limit down.
		if _, err := unix.Ppoll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, &limit, nil); !errors.Is(err, unix.EINTR) {
			return nil
		}
	}
}
