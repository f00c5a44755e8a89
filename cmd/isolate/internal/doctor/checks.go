package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// checks lists the features. Each script is harmless if its limit does not hold.
func checks() []check {
	return []check{
		{name: "kernel", required: true, try: kernel},
		{name: "namespaces", required: true, inside: true, try: namespaces},
		{name: "seccomp", required: true, inside: true, try: filter},
		{name: "defaults", inside: true, try: defaults},
		{name: "memory", inside: true, try: memory},
		{name: "pids", inside: true, try: pids},
		{name: "cpus", inside: true, try: cpus},
		{name: "cpu-time", inside: true, try: cpuTime},
		{name: "overlay", inside: true, mounts: true, try: hiding("discard", "an overlay")},
		{name: "fuse", inside: true, mounts: true, try: hiding("direct", "FUSE")},
		{name: "landlock", inside: true, try: landlock},
		{name: "network", inside: true, try: network},
		{name: "fall-back", try: landlockBackend},
	}
}

// run runs script under the default policy and settings, each KEY=VALUE. The
// user's policy file is left out: it is the host that is being examined.
func run(ctx context.Context, script string, settings ...string) (*report.Report, string, error) {
	var list []policy.Setting
	for _, s := range append([]string{"sandbox.backend=auto", "sandbox.root=none", "limits.timeout=30s", "audit.path=off", "shell.dangerous_commands=off"}, settings...) {
		key, value, _ := strings.Cut(s, "=")
		list = append(list, policy.Setting{Key: key, Value: value, Source: "doctor"})
	}
	p, err := policy.Default().With(list...)
	if err != nil {
		return nil, "", err
	}
	var out strings.Builder
	r, err := launcher.Run(ctx, p, launcher.Command{Args: []string{"sh", "-c", script}, Stdout: &out, Stderr: &out})
	return r, out.String(), err
}

// succeed is run for a script that must exit with 0.
func succeed(ctx context.Context, script string, settings ...string) (*report.Report, string, error) {
	r, out, err := run(ctx, script, settings...)
	if err == nil && r.ExitCode != 0 {
		err = fmt.Errorf("a test command ended as %s, with code %d: %s", r.Status, r.ExitCode, strings.TrimSpace(out+r.Error))
	}
	return r, out, err
}

func kernel(context.Context) (string, error) {
	release, supported := diagnose.Kernel()
	if !supported {
		return "", &diagnose.Error{Err: errors.New("this is Linux " + release), Diagnosis: diagnose.OldKernel()}
	}
	return "Linux " + release, nil
}

func namespaces(ctx context.Context) (string, error) {
	const kinds = "user pid mnt net ipc uts cgroup"
	_, inside, err := succeed(ctx, "cd /proc/self/ns && readlink "+kinds, "sandbox.backend=namespaces")
	if err != nil {
		if _, _, autoErr := succeed(ctx, "true"); autoErr == nil {
			return "", fallenBack{err}
		}
		return "", err
	}
	for kind := range strings.FieldsSeq(kinds) {
		own, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			return "", err
		}
		if strings.Contains(inside, own) || !strings.Contains(inside, kind+":[") {
			return "", fmt.Errorf("a command ran without a %s namespace of its own", kind)
		}
	}
	return "a command ran in its own: " + kinds, nil
}

// field returns a value from the text of /proc/PID/status.
func field(status, name string) string {
	_, value, _ := strings.Cut(status, "\n"+name+":\t")
	value, _, _ = strings.Cut(value, "\n")
	return value
}

func filter(ctx context.Context) (string, error) {
	own, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return "", err
	}
	_, inside, err := succeed(ctx, "cat /proc/self/status")
	if err != nil {
		return "", err
	}
	// Counted, since in a container the caller is filtered too.
	before, _ := strconv.Atoi(field(string(own), "Seccomp_filters"))
	after, _ := strconv.Atoi(field(inside, "Seccomp_filters"))
	switch {
	case after <= before:
		return "", errors.New("a command ran without a filter")
	case field(inside, "NoNewPrivs") != "1" || field(inside, "CapPrm") != "0000000000000000":
		return "", errors.New("a command kept privileges")
	}
	return "a command ran filtered, with no capabilities and no_new_privs", nil
}

// defaults says what a run gets without asking for any limit.
func defaults(ctx context.Context) (string, error) {
	r, _, err := succeed(ctx, "true")
	if err != nil {
		return "", err
	}
	if r.Enforced.Pids == 0 {
		return "", &diagnose.Error{Err: fmt.Errorf("a run without limits has no cap on processes (cgroup: %s)", r.Enforced.Cgroup), Diagnosis: diagnose.Diagnosis{
			Cause: "root is exempt from RLIMIT_NPROC, and no pids cgroup is at hand", Fix: "pass --pids, or run as an ordinary user",
		}}
	}
	measured := func(p bool) string {
		if p {
			return "measured"
		}
		return "not measured"
	}
	return fmt.Sprintf("without limits: cgroup %s, at most %d processes, CPU time %s, peak memory %s",
		r.Enforced.Cgroup, r.Enforced.Pids, measured(r.CPUMS != nil), measured(r.PeakMemoryBytes != nil)), nil
}

func memory(ctx context.Context) (string, error) {
	r, _, err := run(ctx, "dd if=/dev/zero of=/dev/null bs=64M count=1", "limits.memory=16m")
	if err != nil {
		return "", err
	}
	if r.Status != report.OOM {
		return "", fmt.Errorf("a command that takes 64 MiB under --memory 16m ended as %s, with code %d", r.Status, r.ExitCode)
	}
	return "--memory 16m killed a command that took more (cgroup " + r.Enforced.Cgroup + ")", nil
}

func pids(ctx context.Context) (string, error) {
	// A pipeline's processes all exist at once, since the first waits.
	const script = "sleep 0.2 | cat | cat | cat | cat | cat"
	if _, _, err := succeed(ctx, script, "limits.pids=32"); err != nil {
		return "", err
	}
	// Where sh is bash, it retries a refused fork until one succeeds.
	r, out, err := run(ctx, script, "limits.pids=3", "limits.timeout=3s")
	if err != nil {
		return "", err
	}
	if !strings.Contains(strings.ToLower(out), "fork") {
		return "", fmt.Errorf("no fork was refused to 7 processes under --pids 3 (the command ended as %s)", r.Status)
	}
	return "--pids 3 refused a fork that --pids 32 allowed", nil
}

// spin uses one processor, until a limit or its own rlimit ends it.
const spin = "ulimit -t 5; while :; do :; done"

func cpus(ctx context.Context) (string, error) {
	r, _, err := run(ctx, spin, "limits.cpus=0.1", "limits.timeout=1s")
	if err != nil {
		return "", err
	}
	if r.Status != report.Timeout || r.CPUMS == nil {
		return "", fmt.Errorf("a busy loop under --cpus 0.1 could not be measured (it ended as %s)", r.Status)
	}
	share := *r.CPUMS / r.DurationMS
	detail := fmt.Sprintf("a busy loop under --cpus 0.1 used %.2f of a processor", share)
	if share > 0.2 {
		return "", errors.New(detail)
	}
	return detail, nil
}

func cpuTime(ctx context.Context) (string, error) {
	r, _, err := run(ctx, spin, "limits.cpu_time=50ms")
	if err != nil {
		return "", err
	}
	if r.Status != report.CPULimit {
		return "", fmt.Errorf("a busy loop under --cpu-time 50ms ended as %s", r.Status)
	}
	return "--cpu-time 50ms ended a busy loop", nil
}
