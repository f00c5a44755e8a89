# cgroup v1 with swap, and with cpu and cpuacct in one hierarchy.
cg=/sys/fs/cgroup
hierarchies='memory pids cpu,cpuacct'
mount -t tmpfs cgroup $cg || exit
for h in $hierarchies; do
	mkdir $cg/$h && mount -t cgroup -o $h cgroup $cg/$h && mkdir $cg/$h/box || exit
done

# As Docker does without a cgroup namespace: each mount shows only the
# container's own cgroup, whose path in /proc/self/cgroup is still the host's.
boxed() (
	for h in $hierarchies; do echo 0 >$cg/$h/box/cgroup.procs || exit; done
	unshare -m sh -ec 'for h in $1; do mount --bind $0/$h/box $0/$h; done; shift; exec "$@"' $cg "$hierarchies" "$@"
)

all() {
	step "cgroups package" go_test cgroups.test -test.skip Placement
	step "cgroups package, container mounts" go_test boxed cgroups.test -test.skip Placement
	step "e2e scripts" e2e
	step "no cgroup is left" no_cgroups
}
steps all
