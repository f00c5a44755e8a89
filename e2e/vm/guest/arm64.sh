# The assembly and the system call tables, then containment and limits.
. /opt/isolate/cgroup2.sh

all() {
	[ "$(uname -m)" = aarch64 ] && cd /opt/isolate/seccomp || exit # its tests read files
	for package in vfork nsinit seccomp; do step "$package package" inside root go_test $package.test; done
	step "e2e scripts, user" inside user/shell e2e as_user
	step "e2e scripts, root" inside root e2e
	step "no cgroup is left" no_cgroups
}
steps all
