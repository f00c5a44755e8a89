package landlock

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

// enforced are the policy keys that mean the same as with namespaces, whatever their value.
// A key that is neither here nor in [limited] is refused.
var enforced = [...]string{
	"label", "trust", "capabilities", "audit.path",
	"sandbox.backend", "sandbox.root", "sandbox.workdir", "sandbox.home", "sandbox.read_only", "sandbox.read_write",
	"sandbox.devices", "sandbox.images", "sandbox.toolchains", "sandbox.caches", "sandbox.explain", "sandbox.config_files",
	"network.allow", "network.deny", "network.quiet", "network.registries", "network.allow_private", "network.resolve",
	"network.publish", "network.host_ports", "network.credentials", "network.http",
	"env.pass", "env.secrets", "env.set",
	"limits.timeout", "limits.cpu_time", "limits.kill_after", "limits.memory", "limits.cpus", "limits.pids",
	"limits.output", "limits.capture", "limits.cgroup_parent",
	"shell.dangerous_commands", "shell.allow", "shell.allow_categories", "shell.watch_exec", "shell.scan_output",
	"wasm.fuel", "wasm.stack", "wasm.timeout", "wasm.memory", "wasm.dirs", "wasm.module_size",
}

// A limit is a key of which some or all values cannot be enforced.
type limit struct {
	key string
	// task completes the words "the Landlock back end cannot".
	task string
	// unless, if set, tells the values that can be.
	unless func(*policy.Policy) bool
}

func limited() []limit {
	return []limit{
		{key: "files", task: "apply file rules or hide files (--hide, --file), since Landlock takes no file out of a folder that it allows"},
		{key: policy.KeyMask, task: "mask files (--mask), since Landlock takes no file out of a folder that it allows"},
		{"sandbox.writes", "hold writes back in a delta (--writes), which takes an overlay mount", func(p *policy.Policy) bool {
			return p.Sandbox().Writes == policy.WritesDirect || p.Sandbox().Root == policy.RootNone
		}},
		{key: "sandbox.image", task: "run in an image (--image), which takes mounts"},
		{key: "sandbox.rootfs", task: "run in a root folder (--rootfs), which takes mounts"},
		{key: "sandbox.as_root", task: "make the caller root (--as-root), which takes a user namespace"},
		{key: "sandbox.ask", task: "ask (--ask), since a Landlock ruleset cannot be widened once a command runs"},
		{"sandbox.seccomp", "run under this seccomp profile, whose calls could reach past Landlock", func(p *policy.Policy) bool {
			return p.Sandbox().Seccomp == "debug"
		}},
		{key: "network.ssh_agent", task: "offer an SSH agent (--ssh-agent), whose socket and settings take mounts"},
		{key: "limits.tmp_size", task: "cap temporary files (--tmp-size), which takes a tmpfs mount"},
		{"limits.rlimits", "set the rlimit locks, which it uses to tell its processes", func(p *policy.Policy) bool {
			return !slices.ContainsFunc(p.Limits().Rlimits, func(r policy.Rlimit) bool { return r.Resource == unix.RLIMIT_LOCKS })
		}},
	}
}

// Check returns why this back end cannot enforce p, or nil.
func Check(p *policy.Policy) error {
	rows := limited()
	for _, key := range p.Changed() {
		switch i := slices.IndexFunc(rows, func(row limit) bool { return row.key == key }); {
		case slices.Contains(enforced[:], key):
		case i < 0:
			return refusal("enforce "+key, "")
		case rows[i].unless == nil || !rows[i].unless(p):
			return refusal(rows[i].task, "")
		}
	}
	return nil
}

// ErrRefused is in the error for a task that only the other back end can do.
var ErrRefused = errors.New("the Landlock back end cannot")

// refusal returns the error for such a task. advice may be empty.
func refusal(task, advice string) error {
	if advice != "" {
		advice += "\n  or "
	}
	return fmt.Errorf("%w %s\n  %suse --backend namespaces, on a host that allows it; see: isolate doctor", ErrRefused, task, advice)
}
