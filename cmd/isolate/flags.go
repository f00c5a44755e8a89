package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
)

// keyFlag is a flag that sets a policy key.
type keyFlag struct {
	name string
	// value names the flag's value in the help. A flag without one is a switch.
	value string
	key   string
	usage string
}

var sandboxFlags = []keyFlag{
	{"root", "DIR|none", "sandbox.root", "the workspace (default: the git top level, else this folder)"},
	{"workdir", "DIR", "sandbox.workdir", "where the command starts (default: this folder)"},
	{"ro", "PATH", "sandbox.read_only", "also show PATH, read-only"},
	{"rw", "PATH", "sandbox.read_write", "also show PATH, writable"},
	{"device", "PATH", "sandbox.devices", "also show a device, such as /dev/kvm"},
	{"seccomp", "NAME|FILE", "sandbox.seccomp", "default, debug (ptrace, perf), nested (user namespaces) or compiled BPF"},
	{"env", "NAME[=VALUE]", "env.pass", "pass or set a variable; NAME may be a glob"},
	{"secret", "NAME", "env.secrets", "pass a variable, and keep its value out of reports and logs"},
	{"grant", "Kind(value)", "capabilities", "grant a capability"},
	{"trust", "SCORE", "trust", "0 to 1; below 0.6 the command can only read (default 0.7)"},
	{"label", "NAME", "label", "name the run in its report and the audit log"},
}

var shellFlags = []keyFlag{
	{"dangerous", "off|manual|smart", "shell.dangerous_commands", "what the danger scanner refuses (default manual)"},
	{"allow-command", "SCRIPT", "shell.allow", "let exactly this command past the scanner"},
	{"allow-category", "NAME", "shell.allow_categories", "let a category past the scanner"},
	{"watch-exec", "", "shell.watch_exec", "also scan every program that is started inside"},
	{"scan-output", "", "shell.scan_output", "scan the output for prompt injection"},
}

var auditFlags = []keyFlag{
	{"audit", "FILE|off", "audit.path", "the audit log (default ~/.local/state/isolate/audit.jsonl)"},
}

var limitFlags = []keyFlag{
	{"timeout", "TIME", "limits.timeout", "wall time, such as 90s or 2m"},
	{"kill-after", "TIME", "limits.kill_after", "time from SIGTERM to SIGKILL at the timeout (default 2s)"},
	{"cpu-time", "TIME", "limits.cpu_time", "CPU time of all processes together"},
	{"cpus", "N", "limits.cpus", "share of CPUs, such as 0.5"},
	{"memory", "SIZE", "limits.memory", "memory and swap, such as 512m"},
	{"pids", "N", "limits.pids", "processes and threads (default 4096)"},
	{"max-output", "SIZE", "limits.output", "stdout and stderr together"},
	{"tmp-size", "SIZE", "limits.tmp_size", "/tmp, /var/tmp, /dev/shm and $HOME together"},
	{"rlimit", "NAME=N", "limits.rlimits", "a resource limit, such as nofile=1024"},
	{"cgroup-parent", "PATH", "limits.cgroup_parent", "the cgroup to make ours in"},
}

// runFlags returns the flags of every key that a native run enforces.
func runFlags() [][]keyFlag {
	return [][]keyFlag{sandboxFlags, hostViewFlags, fileFlags, networkFlags, limitFlags, shellFlags, auditFlags}
}

// policyFlags collects the flags that make up a policy.
type policyFlags struct {
	file, preset string
	// settings are in the order of the command line.
	settings []policy.Setting
}

// addPolicyFlags gives cmd --policy, --preset and the flags of the tables.
func addPolicyFlags(cmd *cobra.Command, tables ...[]keyFlag) *policyFlags {
	f, flags := new(policyFlags), cmd.Flags()
	flags.SortFlags = false
	flags.Func("policy", "read the policy `FILE` (default: $ISOLATE_POLICY, else ~/.config/isolate/policy.toml)", nonEmpty(&f.file))
	flags.Func("preset", "start from the built-in policy `NAME`", nonEmpty(&f.preset))
	for _, table := range tables {
		for _, row := range table {
			if flag := flags.VarPF(&keyValue{row, f}, row.name, "", row.usage); row.value == "" {
				flag.NoOptDefVal = "true"
			}
		}
	}
	return f
}

// nonEmpty keeps an unset shell variable from silently selecting the default.
func nonEmpty(to *string) func(string) error {
	return func(value string) error {
		if *to = value; value == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

// keyValue is the pflag.Value of a [keyFlag].
type keyValue struct {
	keyFlag
	into *policyFlags
}

func (v *keyValue) String() string { return "" }

func (v *keyValue) Type() string {
	if v.value == "" {
		return "bool"
	}
	return v.value
}

func (v *keyValue) Set(value string) error {
	key := v.key
	switch {
	case v.value == "":
		on, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("want true or false")
		}
		value = strconv.FormatBool(on != strings.HasPrefix(v.name, "no-"))
	case key == "env.pass" && strings.Contains(value, "="):
		key = "env.set"
	}
	v.into.settings = append(v.into.settings, policy.Setting{Key: key, Value: value, Source: "--" + v.name})
	return nil
}

// load returns the policy: the preset, then the file, then the flags.
func (f *policyFlags) load() (*policy.Policy, error) {
	p, err := f.base()
	if err != nil {
		return nil, err
	}
	return p.With(f.settings...)
}

func (f *policyFlags) base() (*policy.Policy, error) {
	switch file := f.fileName(); {
	case file != "" && f.preset != "":
		return policy.LoadOver(f.preset, file)
	case file != "":
		return policy.Load(file)
	case f.preset != "":
		return policy.Preset(f.preset)
	}
	return policy.Default(), nil
}

// fileName returns the policy file to read, if there is one. It is never looked
// for in the workspace.
func (f *policyFlags) fileName() string {
	if f.file != "" {
		return f.file
	}
	if file := os.Getenv("ISOLATE_POLICY"); file != "" {
		return file
	}
	dir, err := xdg.Config()
	if err != nil {
		return ""
	}
	// A dangling symlink is an error to report, not a reason to run unrestricted. A
	// folder that cannot be searched is another user's, as after su.
	file := filepath.Join(dir, "policy.toml")
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return ""
	} else if _, dirErr := os.Lstat(dir); err != nil && errors.Is(dirErr, fs.ErrPermission) {
		return ""
	}
	return file
}
