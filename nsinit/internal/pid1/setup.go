package pid1

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/isolate/isolate/nsinit/internal/rootfs"
	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// prepare does the set-up that is the same for every sandbox.
func prepare() error {
	// Commands have the same uid; this keeps them out of /proc/1.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	name, _ := unix.BytePtrFromString(wire.InitName)
	if err := unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(name)), 0, 0, 0); err != nil {
		return fmt.Errorf("set the process name: %w", err)
	}
	runtime.KeepAlive(name)
	if err := loopbackUp(); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	return nil
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return err
	}
	// The setting is this network namespace's own. Where /proc/sys is read-only,
	// as in a container, commands do without the low ports.
	if setting, err := unix.Open("/proc/sys/net/ipv4/ip_unprivileged_port_start", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(setting, []byte("0"))
		unix.Close(setting)
	}
	return nil
}

func (s *server) setUp(spec *wire.Spec) error {
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if spec.Network != nil {
		if err := setUpNetwork(spec.Network); err != nil {
			return fmt.Errorf("set up the network: %w", err)
		}
	}
	if err := rootfs.Enter(spec); err != nil {
		return err
	}
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/null: %w", err)
	}
	s.null = os.NewFile(uintptr(null), "/dev/null")
	if err := dropCapabilities(); err != nil {
		return err
	}
	if err := ignoreSignals(); err != nil {
		return err
	}
	s.filters = spec.Filters.Command
	if len(spec.Filters.Init) > 0 {
		return spec.Filters.Init.LoadAllThreads()
	}
	return nil
}

// What PID 1 keeps, within the sandbox's user namespace. A new command uses
// CAP_SYS_ADMIN to get its cgroup namespace, and CAP_SYS_PTRACE shows which
// command an undumpable process belongs to. Holding more than the commands do also
// makes the kernel refuse them ptrace, renice and the like on this process.
const (
	keptEffective = 1 << unix.CAP_SYS_PTRACE
	keptPermitted = keptEffective | 1<<unix.CAP_SYS_ADMIN
)

func dropCapabilities() error {
	header, data := vfork.Capabilities{Effective: keptEffective, Permitted: keptPermitted}.Args()
	// Capabilities are per thread. psx reaches every thread, with or without cgo.
	_, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(data)), 0)
	if errno != 0 {
		return fmt.Errorf("drop capabilities: %w", errno)
	}
	return nil
}

// ignoreSignals removes the Go runtime's handlers. The kernel shields PID 1 only
// from signals that have none, and a kill -SEGV would otherwise crash it. The
// default action will not do: the shield is off while a thread blocks the signal.
func ignoreSignals() error {
	for sig := unix.Signal(1); sig <= vfork.LastSignal; sig++ {
		action := vfork.Sigaction{Handler: vfork.SignalIgnore}
		switch sig {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGURG: // the runtime preempts with SIGURG
			continue
		case unix.SIGCHLD: // ignoring it would discard exit statuses
			action.Handler = vfork.SignalDefault
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, vfork.SigsetSize, 0, 0)
		if errno != 0 {
			return fmt.Errorf("ignore signal %d: %w", sig, errno)
		}
	}
	return nil
}
