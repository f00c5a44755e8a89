#!/bin/sh
# Provisions a Vagrant machine, as root.
#
#   provision.sh USER RESULTS STEP...
#
# The steps are install, build, apparmor, test and benchmark. Each leaves a log in
# the folder RESULTS, and a line in RESULTS/summary.txt. E2E_RUN, a pattern for
# -test.run, and BENCHMARK_FLAGS narrow the last two.
set -eu
user=$1 results=$2
shift 2
source=/vagrant
payload=/opt/isolate
export PATH=/usr/local/go/bin:$PATH

install_step() {
	export DEBIAN_FRONTEND=noninteractive
	apt-get update
	apt-get install -y --no-install-recommends ca-certificates dbus-user-session libpam-systemd \
		procps git make curl python3 bubblewrap runc
	# Debian's Go is too old.
	version=$(sed -n 's/^go //p' $source/go.mod)
	curl -fsSL -o /var/tmp/go.tar.gz "https://go.dev/dl/go$version.linux-$(dpkg --print-architecture).tar.gz"
	rm -rf /usr/local/go
	tar -C /usr/local -xzf /var/tmp/go.tar.gz
	$source/scripts/install-test-tools /usr/local/bin
}

build_step() {
	export CGO_ENABLED=0 GOFLAGS=-buildvcs=false
	cd $source
	mkdir -p $payload
	go build -o $payload/isolate ./cmd/isolate
	go build -o $payload/benchmarks ./benchmarks
	go test -c -o $payload/e2e.test ./e2e
}

# Ubuntu's own restriction leads to the fall-back, and our profile lifts it. The tests
# that follow run isolate from temporary folders, so the restriction is then turned off.
apparmor_step() {
	runs_on() {
		runuser -l "$user" -c 'isolate run --root none --report report.json -- true && cat report.json' | grep "\"backend\": *\"$1\""
	}
	install $payload/isolate /usr/local/bin/isolate
	install -m 644 $source/packaging/apparmor/isolate /etc/apparmor.d/isolate
	apparmor_parser -R /etc/apparmor.d/isolate || true # an earlier provisioning loaded it
	sysctl -w kernel.apparmor_restrict_unprivileged_userns=1
	trap 'sysctl -w kernel.apparmor_restrict_unprivileged_userns=0' EXIT
	runs_on landlock
	apparmor_parser -r /etc/apparmor.d/isolate
	runs_on namespaces
}

test_step() {
	[ "$(stat -f -c %T /sys/fs/cgroup)" = cgroup2fs ]
	export ISOLATE_BIN=$payload/isolate ISOLATE_TEST_CGROUP=1
	$ISOLATE_BIN doctor
	cd $source/e2e
	run=${E2E_RUN:-.}
	status=0
	# Root's tests run in a delegated cgroup, and the user's get scopes from systemd.
	systemd-run --quiet --scope --collect -p Delegate=yes sh -ec \
		'leaf=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/tests; mkdir $leaf; echo 0 >$leaf/cgroup.procs; exec "$@"' sh \
		$payload/e2e.test -test.v -test.timeout 1h -test.run "$run" >"$results/e2e-root.log" 2>&1 || status=1
	# Through PAM, for a login session. logind makes none inside another session.
	systemd-run --quiet --wait --pipe --collect runuser -l "$user" -c \
		"cd $PWD && PATH=$PATH ISOLATE_BIN=$ISOLATE_BIN ISOLATE_TEST_CGROUP=1 $payload/e2e.test -test.v -test.timeout 1h -test.run '$run'" 2>&1 | cat >"$results/e2e-user.log"
	tail -n 1 "$results/e2e-user.log" | grep -qx PASS || status=1
	grep -a -e '--- FAIL' -e '--- SKIP' -e 'no tests to run' "$results"/e2e-*.log && status=1
	return $status
}

benchmark_step() {
	cd $source
	$payload/benchmarks -isolate $payload/isolate -json "$results/benchmarks.json" ${BENCHMARK_FLAGS:-}
}

mkdir -p "$results"
uname -sr >"$results/summary.txt"
failed=0
for step; do
	# Not in an if, which would turn off -e inside the step.
	set +e
	(
		set -e
		"${step}_step"
	) </dev/null >"$results/$step.log" 2>&1
	status=$?
	set -e
	if [ $status = 0 ]; then
		echo "ok    $step" | tee -a "$results/summary.txt"
		continue
	fi
	tail -n 40 "$results/$step.log"
	echo "FAIL  $step" | tee -a "$results/summary.txt"
	failed=1
	case $step in install | build) break ;; esac
done
exit $failed
