# What every change should be tried on: the part of v2 that no other test of
# scripts/test can show.
. /opt/isolate/cgroup2.sh

all() {
	step "cgroups package, root" inside root go_test cgroups.test
	step "e2e scripts, user" inside user/shell e2e as_user
	placements
}
steps all
