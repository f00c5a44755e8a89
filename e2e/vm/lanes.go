package main

import "time"

// A lane is one kind of host, and the checks to run on it.
type lane struct {
	name, about string
	// steps names the file in guest/ that holds the checks.
	steps string
	// release is the Debian release that gives the kernel, and the packages.
	release string
	// arch is the guest's GOARCH. It is amd64 if empty.
	arch string
	// packages make up the guest's system. Without any, it borrows the host's /usr.
	// If systemd is among them, it boots the guest.
	packages string
	// programs are built beside isolate and its end-to-end tests. See host/pack.sh.
	programs string
	// scripts matches the names of the files in e2e/testdata to run.
	scripts string
}

// A lane's time is mostly a matter of the host's load, so this only ends a guest that hangs.
const laneTimeout = 2 * time.Hour

// The Vagrant machines' packages are in provision.sh.
const (
	toolPackages      = "procps git make curl python3 iproute2"
	systemdPackages   = toolPackages + " systemd systemd-sysv dbus dbus-user-session libpam-systemd login bubblewrap runc"
	containerPackages = systemdPackages + " apparmor docker.io docker-cli podman crun uidmap npm"
	// These are only unpacked, so they include what any Debian has.
	unpackedPackages = toolPackages + " base-files bash dash coreutils diffutils findutils grep sed mawk tar gzip" +
		" util-linux mount bsdutils hostname libc-bin perl-base"
)

const (
	kernelScripts = "^(limit|contain|doctor|fuse|kernel|landlock)_"
	quickScripts  = "^(limit_|kernel_|doctor_|contain_(files|syscalls|landlock_sockets)$|fuse_append)"
)

var lanes = []lane{
	{name: "quick", about: "cgroup v2's limits, and a sample of the rest, on Linux 6.1", steps: "quick", release: "bookworm", programs: "cgroups", scripts: quickScripts},
	{name: "v2", about: "Linux 6.1 with cgroup v2, as root and as a user with a delegated cgroup", steps: "v2", release: "bookworm", programs: "cgroups", scripts: kernelScripts},
	{name: "v1", about: "cgroup v1 with swap, co-mounted controllers and a container's mounts", steps: "v1", release: "bookworm", programs: "cgroups", scripts: "^limit_"},
	{name: "6.12", about: "the steps of v2 on Linux 6.12", steps: "v2", release: "trixie", programs: "cgroups", scripts: kernelScripts},
	{name: "5.10", about: "a kernel that is too old is refused", steps: "old", release: "bullseye"},
	{name: "arm64", about: "containment, limits and the assembly on arm64", steps: "arm64", release: "trixie", arch: "arm64", packages: unpackedPackages, programs: "assembly", scripts: kernelScripts + "|^run_(process|limits)$"},
	{name: "systemd", about: "a logged-in user and services under systemd 252", steps: "systemd", release: "bookworm", packages: systemdPackages},
	{name: "systemd-257", about: "the same under systemd 257", steps: "systemd", release: "trixie", packages: containerPackages},
	{name: "apparmor", about: "our AppArmor profile, and a restriction like Ubuntu's", steps: "apparmor", release: "trixie", packages: containerPackages, scripts: "^contain_"},
	{name: "docker", about: "Docker with its default profiles", steps: "docker", release: "trixie", packages: containerPackages, programs: "go", scripts: "^(contain|landlock)_"},
	{name: "podman", about: "Podman with its default profiles", steps: "podman", release: "trixie", packages: containerPackages, programs: "go", scripts: "^(contain|landlock)_"},
	{name: "vagrant", about: "the test and benchmark steps of the Vagrant machines", steps: "vagrant", release: "bookworm", packages: systemdPackages, programs: "benchmarks", scripts: "^(limit|doctor)_"},
}

// A processor is how QEMU plays one architecture.
type processor struct {
	arch, qemu, qemuPackage, console string
	options                          []string
}

// Plain models are emulated much faster than "max".
func (l lane) cpu() processor {
	if l.arch == "arm64" {
		return processor{"arm64", "qemu-system-aarch64", "qemu-system-arm", "ttyAMA0", []string{"-machine", "virt", "-cpu", "cortex-a72"}}
	}
	return processor{"amd64", "qemu-system-x86_64", "qemu-system-x86", "ttyS0", []string{"-cpu", "Nehalem"}}
}
