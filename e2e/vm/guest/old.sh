# A kernel that is older than isolate needs.
mount -t cgroup2 cgroup2 /sys/fs/cgroup || exit

# too_old [as_user]: no command runs, on any back end, and the message says why.
too_old() {
	cd /home/user || return
	for flags in '' '--backend namespaces' '--root none' '--writes discard'; do
		refuses 'needs Linux 5\.15' "$@" isolate run $flags -- touch ran || return
	done
	refuses 'Linux 6\.1' "$@" isolate run --backend landlock -- touch ran &&
		[ ! -e ran ] && "$@" isolate doctor | grep 'needs Linux 5\.15'
}

all() {
	step "refused, root" too_old
	step "refused, user" too_old as_user
}
steps all
