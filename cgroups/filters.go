package cgroups

import (
	"errors"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"
)

// scopeShedsNothing reports whether a scope in the caller's slice would be under every
// limit and filter that binds the caller. Only root can tell.
func (t hierarchy) scopeShedsNothing() bool {
	slice := t.own
	for slice != t.mount && path.Base(slice) != t.slice() {
		slice = path.Dir(slice)
	}
	if _, err := leftBehind(t, slice); err != nil {
		return false
	}
	for left := t.own; left != slice; left = path.Dir(left) {
		if mayBeFiltered(left) {
			return false
		}
	}
	return true
}

// filterHooks are where systemd attaches the programs for DevicePolicy=, IPAddressDeny=,
// RestrictNetworkInterfaces= and SocketBindDeny=.
var filterHooks = [...]uint32{
	unix.BPF_CGROUP_DEVICE, unix.BPF_CGROUP_INET_INGRESS, unix.BPF_CGROUP_INET_EGRESS,
	unix.BPF_CGROUP_INET4_BIND, unix.BPF_CGROUP_INET6_BIND,
}

// mayBeFiltered reports whether a cgroup has a device or address filter of its own, or
// the kernel will not say.
func mayBeFiltered(dir string) bool {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	for _, hook := range filterHooks {
		// The member "query" of union bpf_attr. Newer kernels write into its tail.
		query := struct {
			cgroup, hook uint32
			_            [4]uint32
			programs     uint32
			_            [9]uint32
		}{cgroup: uint32(fd), hook: hook}
		_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
		// EINVAL is the answer of a kernel that was built without such filters.
		if query.programs > 0 || errno != 0 && !errors.Is(errno, unix.EINVAL) {
			return true
		}
	}
	return false
}
