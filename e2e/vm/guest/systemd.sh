# Debian's systemd: each way of being started, with the limits holding in it.
cd /home/user || exit
hog='dd if=/dev/zero of=/dev/null bs=96M count=1'
brood='for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 1 & done; wait'
spin='timeout 4 sh -c "while :; do :; done"; true'
mkdir -m 777 /run/reports

service() { systemd-run --quiet --wait --pipe --collect "$@"; }
terminal() { login systemd-run --user --quiet --scope --collect "$@"; }
delegated_service() { service -p User=user -p Delegate=yes -p MemoryMax=1G "$@"; }
user_service() { login systemd-run --user --quiet --wait --pipe --collect "$@"; }

# ends CODE STATUS STARTER FLAGS SCRIPT runs a sandbox and checks its report.
ends() {
	rm -f /run/reports/r
	$3 "$ISOLATE_BIN" run --root none --policy /run/bare.toml --report /run/reports/r $4 -- sh -c "$5"
	set -- "$1" "$2" $? "$4"
	echo "$4: exit code $3, want $1 and $2"
	cat /run/reports/r && [ "$3" = "$1" ] && grep -q "\"status\": *\"$2\"" /run/reports/r
}

share() { python3 -c "import json; r = json.load(open('/run/reports/r')); exit(not r['cpu_ms'] / r['duration_ms'] $1)"; }

# holds STARTER: each limit lets the work through when wide, and not when narrow.
holds() {
	ends 0 exited "$1" '--memory 256m --pids 64' "$hog && $brood" &&
		ends 137 oom "$1" '--memory 32m' "$hog" &&
		ends 2 exited "$1" '--pids 5' "$brood" &&
		ends 0 exited "$1" '--cpus 1' "$spin" && share '> 0.3' &&
		ends 0 exited "$1" '--cpus 0.1' "$spin" && share '< 0.15' &&
		eventually no_scopes
}

eventually() {
	for _ in $(seq 100); do
		"$@" >/dev/null && return
		sleep 0.3
	done
	"$@"
}

no_scopes() {
	no_cgroups && ! { systemctl list-units --all 'isolate*' && login systemctl --user list-units --all 'isolate*'; } | grep 'isolate-'
}

sleeping() { pgrep -fx 'sleep 90'; }
awake() { ! sleeping; }

# killed WANT FLAGS: a run is in a scope of its own or not, and SIGKILL leaves nothing.
killed() {
	login sh -c 'echo $$ >/run/reports/pid; exec "$@"' sh isolate run --root none $2 -- sleep 90 &
	eventually sleeping || return
	cat "/proc/$(sleeping)/cgroup" >/run/where
	kill -KILL "$(cat /run/reports/pid)"
	grep "$1" /run/where && eventually awake && eventually no_scopes
}

scope_only_for_limits() {
	killed '/session-[^/]*\.scope$' '' && killed '/user@1000.service/.*isolate-.*\.scope/isolate-' '--memory 64m'
}

# This user is not logged in, and so has no systemd of its own to ask.
not_delegated() {
	service -p User=daemon "$ISOLATE_BIN" run --root none -- true &&
		refuses 'Delegate=yes' service -p User=daemon "$ISOLATE_BIN" run --root none --memory 64m -- true
}

no_escape() {
	refuses 'would not bind' service -p MemoryMax=200M "$ISOLATE_BIN" run --root none --memory 1g -- true &&
		refuses 'would not bind' terminal -p CPUQuota=90% isolate run --root none --memory 1g -- true &&
		ends 0 exited 'service -p TasksMax=30' '--pids 64' true && grep '"pids": *30\b' /run/reports/r &&
		eventually no_scopes
}

# Under its own limit, a sandbox can only go beneath the service, which takes delegation.
delegated_by_user() {
	ends 137 oom 'user_service -p Delegate=yes -p MemoryMax=1G' '--memory 32m' "$hog" &&
		ends 137 oom 'terminal -p Delegate=yes -p MemoryMax=1G' '--memory 32m' "$hog" &&
		refuses 'would not bind' user_service -p MemoryMax=1G "$ISOLATE_BIN" run --root none --memory 32m -- true &&
		eventually no_scopes
}

# The kernel does not apply RLIMIT_NPROC to root. A run that asks for no limit does not
# leave its service's limits or filters for the sake of the cap.
root_is_capped() {
	ends 0 exited service '' true && grep '"pids": *[1-9]' /run/reports/r &&
		ends 0 exited 'service -p TasksMax=infinity' '' true && grep '"pids": *4096\b' /run/reports/r &&
		ends 0 exited 'service -p Delegate=yes -p TasksMax=infinity timeout 600' '' true && grep '"pids": *4096\b' /run/reports/r &&
		for kept in MemoryMax=1G IPAddressDeny=any DevicePolicy=closed; do
			ends 0 exited "service -p $kept" '' true && grep '"cgroup": *"none"' /run/reports/r || return
		done &&
		{ service -p TasksMax=infinity "$ISOLATE_BIN" run --root none -- sleep 90 & } && eventually sleeping &&
		grep -x 4096 "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(sleeping)/cgroup")/pids.max" && kill "$(sleeping)" &&
		eventually no_scopes
}

# With each of these settings namespaces are refused, with the reason, and auto falls back.
hardened() {
	for setting in RestrictNamespaces ProtectHostname DynamicUser; do
		set -- -p User=user
		[ $setting != DynamicUser ] || set --
		refuses "$setting=" service "$@" -p $setting=yes "$ISOLATE_BIN" run --root none --backend namespaces -- true &&
			service "$@" -p $setting=yes "$ISOLATE_BIN" run --root none -- true || return
	done
	service -p User=user -p ProtectSystem=strict -p ProtectHome=yes -p PrivateTmp=yes -p PrivateDevices=yes \
		-p NoNewPrivileges=yes "$ISOLATE_BIN" run --root none --backend namespaces -- true || return
	# This one covers parts of /proc. Whether a whole /proc stays beneath that depends on systemd's version.
	set -- -p User=user -p ProtectKernelTunables=yes "$ISOLATE_BIN" run --root none
	service "$@" --backend namespaces -- true ||
		{ refuses ProtectKernelTunables= service "$@" --backend namespaces -- true && service "$@" -- true; }
}

without_dbus() {
	login systemctl --user stop dbus.socket dbus.service && ends 137 oom terminal '--memory 32m' "$hog"
}

all() {
	systemctl --version | head -n 1
	# One session stays open, so that the user's systemd outlives each check.
	login sleep infinity &
	eventually test -S /run/user/1000/bus
	step "logged-in user" holds login
	step "desktop terminal's scope" holds terminal
	step "system service, root" holds service
	step "system service, user with Delegate=yes" holds delegated_service
	step "user's service with Delegate=yes" delegated_by_user
	step "root has a cap on processes" root_is_capped
	step "a scope only for a limit, and none after SIGKILL" scope_only_for_limits
	step "system service, user without Delegate=yes" not_delegated
	step "the caller's limits are not escaped" no_escape
	step "hardened services are diagnosed" hardened
	step "doctor" login isolate doctor
	step "no session bus" without_dbus
	step "no scope is left" eventually no_scopes
}
steps all
