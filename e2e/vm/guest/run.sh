# Runs the lane's steps as root, leaves a verdict for the host and powers off.
set -u
share=/mnt/share
export PATH=/opt/isolate:/usr/sbin:/usr/bin HOME=/root ISOLATE_BIN=/opt/isolate/isolate ISOLATE_TEST_CGROUP=1
scripts=$(cat $share/scripts)

# The scanner would refuse the commands that test the limits.
printf '[shell]\ndangerous_commands = "off"\n' >/run/bare.toml

# step NAME COMMAND... runs a command, and shows its output if it fails.
step() {
	name=$1 began=$(date +%s)
	shift
	echo "$name" | grep -Eq -- "$(cat $share/steps)" || return 0
	if ("$@") </dev/null >/run/step.log 2>&1; then
		echo "ok    $name  $(($(date +%s) - began))s" "$(cat /run/step.note 2>/dev/null)"
	else
		cat /run/step.log
		echo "FAIL  $name"
		echo "failed: $name" >>/run/failed
	fi
	rm -f /run/step.note
}

# steps STEP... runs the lane's steps, unless the host gave a command.
steps() {
	if [ -s $share/command ]; then
		(. $share/command) </dev/null || echo "the command failed" >>/run/failed
	else
		"$@" || echo "the steps were cut short" >>/run/failed
	fi
}

as_user() { setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/user "$@"; }

# runuser -l goes through PAM, so logind gives it a session, as it does for ssh.
login() { runuser -l user -c 'exec "$@"' -- sh env PATH="$PATH" ISOLATE_BIN="$ISOLATE_BIN" "$@"; }

# go_test COMMAND... runs a test binary. To skip a test, or to find none, is to fail.
go_test() {
	# The host can watch this log grow.
	{ "$@" -test.v 2>&1; echo $? >/run/test.status; } | tee "$share/results/$name.log" >/run/test.log
	status=$(cat /run/test.status)
	echo "($(grep -c -- '--- PASS' /run/test.log) passed)" >/run/step.note
	if [ $status = 0 ] && ! grep -q -e '--- SKIP' -e 'no tests to run' /run/test.log; then return; fi
	# Leave out the transcripts of the tests that passed.
	awk 'NR == FNR { if ($2 == "PASS:") passed[$3]; next }
		/^=== / { quiet = ($3 in passed) } /^ *--- / { quiet = ($2 == "PASS:") } !quiet' /run/test.log /run/test.log
	return 1
}

# e2e [as_user] runs the lane's scripts.
e2e() {
	cd /opt/isolate/e2e && go_test "$@" e2e.test -test.run "^TestScripts$/($scripts)"
}

# refuses PATTERN COMMAND... wants exit code 125 and a message that matches.
refuses() {
	pattern=$1
	shift
	"$@" 2>/run/stderr
	status=$?
	cat /run/stderr
	[ $status = 125 ] && grep -q -- "$pattern" /run/stderr
}

# no_cgroups fails if a sandbox's cgroup is still there.
no_cgroups() { ! find /sys/fs/cgroup -type d -name 'isolate[-.]*' | grep .; }

echo "Linux $(uname -r)"
if (. "/opt/isolate/$(cat $share/lane).sh"); then :; else echo "the lane's script failed" >>/run/failed; fi
if [ -e /run/failed ]; then cat /run/failed; else echo pass; fi >$share/verdict
echo o >/proc/sysrq-trigger
while :; do :; done # the disks are already gone, and PID 1 must not exit
