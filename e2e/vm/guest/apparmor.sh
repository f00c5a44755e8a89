# AppArmor in force. Ubuntu's restriction is a patch to its own kernel, so a profile
# imitates it: a program without a profile of its own can make a user namespace, and
# then use no capability in it.
cd /home/user || exit
install /opt/isolate/isolate /usr/local/bin/isolate
ours=/opt/isolate/packaging/apparmor/isolate
cat >/run/like-ubuntu <<'PROFILE'
abi <abi/4.0>,
profile like_ubuntu flags=(attach_disconnected,mediate_deleted) {
  deny capability,
  /{,**} mrwlk,
  /{,**} pix,
  userns, dbus, io_uring, mount, mqueue, network, pivot_root, ptrace, remount, signal, umount, unix,
}
PROFILE

# restricted COMMAND... runs as the user under that profile, and sees the sysctl that
# Ubuntu has. The second /proc keeps the cover from being a reason to refuse a new one.
# The command is started by env, as by a shell, so that a profile of its own can attach.
restricted() {
	unshare -m sh -ec 'mkdir -p /run/proc; mount -t proc proc /run/proc; mount -t tmpfs -o mode=755 sysctl /proc/sys/kernel
		ln -s /run/proc/sys/kernel/* /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
		exec setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/user aa-exec -p like_ubuntu -- env "$@"' sh "$@"
}

imitates() {
	apparmor_parser -r /run/like-ubuntu && as_user unshare -Urm true &&
		restricted unshare -U true && ! restricted unshare -Urm true
}

loads() {
	install -m 644 $ours /etc/apparmor.d/isolate && apparmor_parser -r /etc/apparmor.d/isolate &&
		grep -x 'isolate (enforce)' /sys/kernel/security/apparmor/profiles
}

# The same program at another path is the control.
works() {
	refuses 'AppArmor' restricted /opt/isolate/isolate run --backend namespaces -- true &&
		restricted /usr/local/bin/isolate run --report r.json -- cat /proc/self/attr/current | grep isolate_started &&
		grep '"backend": *"namespaces"' r.json &&
		restricted /usr/local/bin/isolate doctor
}

# nests [FLAG...] makes a user namespace inside a sandbox.
nests() { restricted /usr/local/bin/isolate run --policy /run/bare.toml --seccomp nested "$@" -- unshare -Urm true; }

not_inherited() {
	! nests 2>/run/stderr && grep 'unshare.*Permission denied' /run/stderr &&
		echo 'userns,' >/etc/apparmor.d/local/isolate_started && apparmor_parser -r /etc/apparmor.d/isolate && nests
}

# The tests run a copy of isolate in a temporary folder, and some nest namespaces.
under_our_profile() {
	echo 'userns,' >/etc/apparmor.d/local/isolate_started &&
		sed 's|^profile isolate [^ ]*|profile isolate /tmp/isolate-e2e-*/isolate|' $ours | apparmor_parser -r &&
		"$@"
}

falls_back() {
	mkdir -p ws && chown 1000 ws && echo made-up >secret && cd ws &&
		restricted /opt/isolate/isolate run --policy /run/bare.toml --report r.json -c 'touch made && ! cat /home/user/secret' 2>/run/stderr
	status=$?
	cat /run/stderr
	[ $status = 0 ] && [ -e made ] && grep -i landlock /run/stderr && grep '"backend": *"landlock"' r.json &&
		refuses '--backend' restricted /opt/isolate/isolate run --preset strict -- true
}

all() {
	export ISOLATE_TEST_CGROUP=0
	step "a profile imitates Ubuntu's restriction" imitates
	step "without our profile, isolate falls back" falls_back
	step "our profile loads" loads
	step "our profile lifts the restriction" works
	step "commands do not inherit that" not_inherited
	step "e2e scripts under our profile, user" under_our_profile e2e as_user
}
steps all
