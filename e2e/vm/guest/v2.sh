# All that depends on the kernel's version or on cgroup v2.
. /opt/isolate/cgroup2.sh

all() {
	step "cgroups package, root" inside root go_test cgroups.test
	step "cgroups package, user" inside user/shell go_test as_user cgroups.test -test.skip Placement
	step "e2e scripts, root" inside root e2e
	step "e2e scripts, user" inside user/shell e2e as_user
	placements
}
steps all
