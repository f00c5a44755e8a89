package pid1

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/isolate/isolate/nsinit/internal/serve"
	"github.com/isolate/isolate/nsinit/internal/vfork"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// prepare does the set-up that is the same for every sandbox.
func prepare() error {
	if err := serve.Conceal(wire.InitName); err != nil {
		return err
	}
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

func (h *host) Begin(mounts []wire.Mount) { h.tree.Begin(mounts) }

func (h *host) SetUp(spec *wire.Spec) error {
	if h.prepared != nil {
		return h.prepared
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if spec.Network != nil {
		if err := setUpNetwork(spec.Network); err != nil {
			return fmt.Errorf("set up the network: %w", err)
		}
	}
	if err := h.tree.Enter(spec); err != nil {
		return err
	}
	return dropCapabilities()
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
