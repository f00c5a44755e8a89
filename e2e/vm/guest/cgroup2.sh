# cgroup v2 without systemd, mounted as systemd mounts it, and the checks that
# several lanes make on it.
cg=/sys/fs/cgroup
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 $cg || exit
echo '+cpu +memory +pids' >$cg/cgroup.subtree_control
mkdir -p $cg/root $cg/user/shell $cg/undelegated
chown -R 1000:1000 $cg/user/shell
chown 1000:1000 $cg/user $cg/user/cgroup.procs $cg/user/cgroup.subtree_control $cg/user/cgroup.threads

# inside CGROUP COMMAND... runs a command in that cgroup.
inside() (
	echo 0 >"$cg/$1/cgroup.procs" || exit
	shift
	"$@"
)

undelegated() {
	cd /home/user &&
		as_user isolate run -- true &&
		refuses 'memory limit.*not delegated' as_user isolate run --memory 64m -- true &&
		as_user isolate doctor | grep 'not delegated'
}

# Debian's kernel has this switch, and mainline does not.
clone_off() {
	cd /home/user && as_user isolate run -- true || return
	echo 0 >/proc/sys/kernel/unprivileged_userns_clone
	refuses 'unprivileged_userns_clone=1' as_user isolate run --backend namespaces -- true &&
		as_user isolate run --root none -- true 2>/run/stderr && grep Landlock /run/stderr &&
		as_user isolate doctor | grep 'unprivileged_userns_clone=1'
	status=$?
	echo 1 >/proc/sys/kernel/unprivileged_userns_clone
	return $status
}

# As in a container: a cgroup namespace of its own, in which isolate is alone.
container() {
	mkdir -p $cg/container
	inside container exec unshare -Cm sh -ec \
		'umount $0; mount -t cgroup2 cgroup2 $0; mount -o "remount,bind,$1" $0; shift; exec "$@"' $cg "$@"
}

containers() {
	cd /root || return
	container rw isolate run --policy /run/bare.toml --memory 16m -- dd if=/dev/zero of=/dev/null bs=64M count=1
	[ $? = 137 ] && container ro isolate run -- true && refuses 'read-only' container ro isolate run --memory 16m -- true
}

# attack CODE STATUS FLAGS SCRIPT wants a limit to end a script that would
# otherwise strain the guest. The scanner is off, so that it is the limit.
attack() {
	as_user isolate run --policy /run/bare.toml --report r.json $3 -c "$4" >/dev/null 2>/run/stderr
	status=$?
	tail -n 3 /run/stderr
	cat r.json && [ $status = "$1" ] && grep -q "\"status\": *\"$2\"" r.json
}

attacks() {
	mkdir -p /home/user/ws && chown 1000 /home/user/ws && cd /home/user/ws || return
	attack 124 timeout '--pids 32 --timeout 4' 'f() { [ $1 = 0 ] || { f $(($1 - 1)) & f $(($1 - 1)) & }; exec sleep 60; }; f 10' &&
		grep -q '"category": *"pids"' r.json &&
		attack 137 oom '--memory 32m' 'dd if=/dev/zero of=/dev/null bs=2G count=1' &&
		attack 1 exited '--tmp-size 8m' 'head -c 2G /dev/zero >/tmp/full' && grep 'No space left' /run/stderr &&
		attack 124 output_limit '--max-output 1m' 'yes | head -c 2G' &&
		[ "$(cat $cg/user/pids.current)" -lt 8 ] && no_cgroups
}

# placements tries the ways in which a caller has, or lacks, a cgroup.
placements() {
	step "a user without delegation" inside undelegated undelegated
	step "user namespaces turned off" inside user/shell clone_off
	step "forks, memory, disk and output in excess" inside user/shell attacks
	step "in a container" containers
	step "no cgroup is left" no_cgroups
}
