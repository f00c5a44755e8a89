package diagnose

import "golang.org/x/sys/unix"

type rule struct {
	applies bool
	Diagnosis
}

const dockerFlags = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"

// rules are tried in order, so a cause that the host confirms comes before one
// that is only likely.
func rules(f failure, h host) []rule {
	limit := "user.max_" + h.forbidden + "_namespaces"
	return []rule{
		{h.oldKernel && f.is(unix.ENOSYS, unix.EINVAL, unix.E2BIG), OldKernel()},
		{f.cloning() && f.is(unix.EINVAL) && !h.hasUserNamespaces, Diagnosis{
			"this kernel was built without user namespaces",
			"use a kernel with CONFIG_USER_NS=y",
		}},
		{f.cloning() && f.is(unix.ENOSPC) && h.forbidden != "", Diagnosis{
			h.forbidden + " namespaces are turned off (" + limit + " is 0)",
			"sudo sysctl -w " + limit + "=16384, and keep it in /etc/sysctl.d",
		}},
		{f.cloning() && f.is(unix.ENOSPC, unix.EUSERS), Diagnosis{
			"this user has reached a limit on namespaces, or they are nested 32 deep",
			"run fewer sandboxes at once, or raise the user.max_*_namespaces sysctls (on the host, if this is a container)",
		}},
		{f.cloning() && f.is(unix.EAGAIN), Diagnosis{
			"this user or cgroup has reached its limit on processes",
			"raise `ulimit -u`, or the service's TasksMax=",
		}},
		{f.cloning() && f.refused() && h.cloneOff && !h.admin, Diagnosis{
			"user namespaces are turned off for ordinary users (kernel.unprivileged_userns_clone is 0)",
			"sudo sysctl -w kernel.unprivileged_userns_clone=1, and keep it in /etc/sysctl.d",
		}},
		{f.cloning() && f.refused() && h.filtered && h.container, Diagnosis{
			"the container's seccomp filter forbids new namespaces",
			"start the container with " + dockerFlags,
		}},
		{f.at("uid_map") && f.is(unix.EPERM) && h.rootUnmappable, Diagnosis{
			"root can enter a user namespace only with CAP_SETFCAP, which this process lacks",
			"run as an ordinary user, or keep that capability (Docker: --cap-add SETFCAP)",
		}},
		{f.at("mount proc", "mount /proc") && f.is(unix.EPERM) && h.procMasked, Diagnosis{
			"parts of /proc are covered by other mounts, as in a container, so the kernel refuses a fresh /proc",
			"start the container with --security-opt systempaths=unconfined (Podman: unmask=ALL; Kubernetes: procMount: Unmasked); " +
				"in a systemd service, turn off ProtectKernelTunables= and ProtectKernelLogs=",
		}},
		{f.at("host name") && f.is(unix.EPERM) && h.filtered && h.container, Diagnosis{
			"the container's seccomp filter forbids setting the sandbox's host name",
			"start the container with " + dockerFlags + " (Podman: unmask=ALL for the last)",
		}},
		{f.at("host name") && f.is(unix.EPERM) && h.filtered, Diagnosis{
			"a seccomp filter on this process forbids setting the sandbox's host name",
			"in a systemd service, turn off ProtectHostname=",
		}},
		{f.is(unix.ENOSYS) && h.filtered, Diagnosis{
			"a seccomp filter on this process hides a system call that isolate needs, such as openat2",
			"inside isolate, use --backend auto; in a systemd service, turn off RestrictSUIDSGID=, and DynamicUser=, which implies it; in a container, update the runtime or use " + dockerFlags,
		}},
		{f.privileged() && f.refused() && h.container && h.confined, Diagnosis{
			"the container's AppArmor profile forbids mounting",
			"start the container with " + dockerFlags,
		}},
		{f.cloning() && f.is(unix.EPERM) && h.filtered, Diagnosis{
			"a seccomp filter on this process forbids new namespaces",
			"inside isolate, use --backend auto; in a systemd service, turn off RestrictNamespaces= and SystemCallFilter=; in a container, use " + dockerFlags,
		}},
		{f.privileged() && f.refused() && h.apparmorRestricts && !h.admin, Diagnosis{
			"AppArmor lets only programs with a profile use user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1, as on Ubuntu since 24.04)",
			"install isolate as /usr/local/bin/isolate, copy packaging/apparmor/isolate from its source to /etc/apparmor.d, and run: sudo apparmor_parser -r /etc/apparmor.d/isolate",
		}},
		{f.cloning() && f.is(unix.EPERM) && h.chrooted, Diagnosis{
			"this process is in a chroot, where the kernel allows no user namespace",
			"run isolate outside the chroot, or enter it with pivot_root, as systemd-nspawn does",
		}},
		{f.at("pivot") && f.is(unix.EINVAL) && h.onInitramfs, Diagnosis{
			"the root file system is the initramfs, which cannot be pivoted away from",
			"switch_root to a tmpfs or a disk first",
		}},
		{f.cloning() && f.is(unix.ENOENT) && h.noProc, Diagnosis{
			"/proc is not mounted, so isolate cannot start itself again",
			"mount -t proc proc /proc",
		}},
		{f.cloning() && f.refused(), Diagnosis{
			"the kernel refused a user namespace, and no sysctl says why: a security module or a chroot may forbid it",
			"look for a denial in `sudo dmesg` or the audit log",
		}},
	}
}

// OldKernel is the diagnosis for a kernel that isolate does not support.
func OldKernel() Diagnosis {
	return Diagnosis{"isolate needs Linux 5.15 or later", "upgrade the kernel (on WSL: wsl --update)"}
}
