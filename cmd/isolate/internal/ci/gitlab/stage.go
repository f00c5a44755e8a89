package gitlab

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// classify reports whether the runner wrote all of a stage's commands, and whether
// they need the server. An unknown stage is taken for the job's.
func classify(stage string) (runners, online bool) {
	switch stage {
	case "get_sources", "restore_cache", "download_artifacts",
		"archive_cache", "archive_cache_on_failure", "upload_artifacts_on_success", "upload_artifacts_on_failure":
		return true, true
	case "prepare_script", "clear_worktree",
		"cleanup_file_variables": // it may run git reset, and so the filters in the job's ~/.gitconfig
		return true, false
	}
	return false, false
}

// steering are patterns for the variables that make bash, the loader or git run
// other code. The runner exports the job's variables in its own stages too, and
// those that a script wrote to $GITLAB_ENV.
var steering = [...]string{
	"PATH", "HOME", "XDG_CONFIG_HOME", "SHELL", "PAGER", "EDITOR", "VISUAL", "SSH_ASKPASS",
	"BASH*", "ENV", "SHELLOPTS", "POSIXLY_CORRECT", "PS4", "IFS", "CDPATH", "EXECIGNORE", "GLOBIGNORE", "FUNCNEST",
	"RANDOM", "SRANDOM", "SECONDS", "OPTIND", "HISTCMD", // bash evaluates what is assigned to these
	"LD_*", "GCONV_PATH", "LOCPATH", "GLIBC_TUNABLES", "OPENSSL_*", "KRB5*", "GSS_*", "PERL*", "PYTHON*",
	"GIT_SSH*", "GIT_ASKPASS", "GIT_PROXY_COMMAND", "GIT_EXEC_PATH", "GIT_TEMPLATE_DIR", "GIT_ALLOW_PROTOCOL",
	"GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_*", "GIT_CONFIG_VALUE_*", "GIT_CONFIG_PARAMETERS",
	"GIT_EXTERNAL_DIFF", "GIT_PAGER", "GIT_EDITOR",
}

func steers(name string) bool {
	return slices.ContainsFunc(steering[:], func(pattern string) bool {
		match, _ := path.Match(pattern, name)
		return match
	})
}

// stageShell runs the script $0 with an export that leaves steering variables alone.
const stageShell = `export() {
	local _isolate_pair
	for _isolate_pair; do
		case ${_isolate_pair%%%%=*} in
		%s | '' | [0-9]* | *[!A-Za-z0-9_]*) ;;
		*) builtin export "$_isolate_pair" ;;
		esac
	done
}
. "$0"`

// runnerStage prepares a stage that fetches or stores sources, caches or artifacts.
// Such a stage deletes and rewrites .git, in a folder where git never runs unsandboxed.
func (c *call) runnerStage(script string, online bool) (l launch, err error) {
	if l.policy, err = c.stagePolicy(online); err != nil {
		return l, err
	}
	// The job's home is writable, so no folder in it may come before the system's.
	search := []string{"/usr/local/bin", "/usr/bin", "/bin"}
	if helper := helper(); helper != "" {
		search = append(search, filepath.Dir(helper))
	}
	l.command.Env = append(environ(func(name string) bool { return !steers(name) && !strings.HasPrefix(name, "GIT_CONFIG") }),
		"PATH="+strings.Join(append(search, slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), filepath.IsLocal)...), ":"),
		// After the script, the stages with a network run only git ls-files. This is
		// the program that ~/.gitconfig could make it start.
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.fsmonitor", "GIT_CONFIG_VALUE_0=false")
	l.options = []launcher.Option{launcher.WithoutGitProtection()}
	l.command.Args, err = ci.Bash("-c", fmt.Sprintf(stageShell, strings.Join(steering[:], " | ")), script)
	return l, err
}

// helper returns the runner's program, which the stages call for caches and artifacts.
func helper() string {
	program, err := exec.LookPath("gitlab-runner")
	if err != nil || !filepath.IsAbs(program) {
		return ""
	}
	return program
}

// stagePolicy starts from nothing but the operator's limits, read-only mounts and denied hosts.
// With the operator's allowlist, allow_private would open up those hosts too.
func (c *call) stagePolicy(online bool) (*policy.Policy, error) {
	add := c.label()
	add.Add("sandbox.root", c.slot.builds())
	add.Add("sandbox.read_write", c.slot.cache())
	add.Add("sandbox.writes", string(policy.WritesDirect))
	add.Add("sandbox.caches", "false")
	add.Add("sandbox.toolchains", strconv.FormatBool(c.ceiling.Sandbox().Toolchains))
	add.Add("sandbox.seccomp", c.ceiling.Sandbox().Seccomp)
	add.Add("shell.dangerous_commands", string(policy.DangerOff))
	if helper := helper(); helper != "" {
		add.Add("sandbox.read_only", helper)
	}
	mounts, err := c.ceiling.Mounts()
	if err != nil {
		return nil, err
	}
	for _, m := range mounts {
		if !m.Writable {
			add.Add("sandbox.read_only", m.Path)
		}
	}
	if audit := c.ceiling.Audit(); audit.Off {
		add.Add("audit.path", "off")
	} else if audit.Path != "" {
		add.Add("audit.path", audit.Path)
	}
	if online {
		add = append(add, c.stageNetwork()...)
	}
	return policy.Default().With(append(add, limitsOf(c.ceiling.Limits())...)...)
}

func (c *call) stageNetwork() (add ci.Settings) {
	// A job can choose where a stage connects, as with the URL of a submodule.
	add.Add("network.deny", c.ceiling.Network().DeniedHosts()...)
	hosts := slices.Clone(c.StageHosts)
	if port := egress.URLPort(c.job.repo); port != 0 && c.job.repo.Host != "" {
		hosts = append(hosts, net.JoinHostPort(c.job.repo.Hostname(), strconv.Itoa(port)))
	}
	for _, entry := range hosts {
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host = entry
		}
		// Loopback inside is the sandbox's own.
		if addr, _ := netip.ParseAddr(host); port != "" && (addr.IsLoopback() || strings.EqualFold(host, "localhost")) {
			add.Add("network.host_ports", port)
			continue
		}
		add = append(add, policy.Setting{Key: "network.allow", Value: entry, Source: "--stage-host"})
		add.Add("network.allow_private", "true")
		if addr, pinned := c.ceiling.Network().Pinned(host); pinned {
			add.Add("network.resolve", host+"="+addr.String())
		}
	}
	return add
}

func limitsOf(l policy.Limits) (add ci.Settings) {
	for _, limit := range [...]struct{ key, value string }{
		{"timeout", l.Timeout.String()},
		{"cpu_time", l.CPUTime.String()},
		{"cpus", strconv.FormatFloat(l.CPUs, 'f', -1, 64)},
		{"memory", strconv.FormatInt(l.Memory, 10)},
		{"pids", strconv.FormatInt(l.Pids, 10)},
		{"output", strconv.FormatInt(l.Output, 10)},
		{"tmp_size", strconv.FormatInt(l.TmpSize, 10)},
		{"cgroup_parent", l.CgroupParent},
	} {
		if !slices.Contains([]string{"", "0", "0s"}, limit.value) {
			add.Add("limits."+limit.key, limit.value)
		}
	}
	add.Add("limits.kill_after", l.KillAfter.String())
	for _, r := range l.Rlimits {
		if r.Value == math.MaxUint64 {
			add.Add("limits.rlimits", r.Name+"=unlimited")
		} else {
			add.Add("limits.rlimits", r.Name+"="+strconv.FormatUint(r.Value, 10))
		}
	}
	return add
}
