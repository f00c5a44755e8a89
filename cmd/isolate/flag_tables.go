package main

import "github.com/isolate/isolate/policy"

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
	{"backend", "auto|namespaces|landlock", "sandbox.backend", "what the sandbox is made of; landlock needs no namespaces, and enforces less"},
	{"seccomp", "NAME|FILE", "sandbox.seccomp", "default, debug (ptrace, perf), nested (user namespaces) or compiled BPF"},
	{"env", "NAME[=VALUE]", "env.pass", "pass or set a variable; NAME may be a glob"},
	{"secret", "NAME", "env.secrets", "pass a variable, and keep its value out of reports and logs"},
	{"grant", "Kind(value)", "capabilities", "grant a capability"},
	{"trust", "SCORE", "trust", "0 to 1; below 0.6 the command can only read (default 0.7)"},
	{"explain", "", "sandbox.explain", "list what the sandbox denied, and the flags that would allow it"},
	{"ask", "", "sandbox.ask", "let a denied path or host wait for an answer; see isolate approve"},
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

var networkFlags = []keyFlag{
	{"allow-host", "HOST[:PORT]", "network.allow", "let the command reach a host (default ports: 80 and 443); either part may hold *"},
	{"allow-http", "'METHODS HOST/GLOB'", "network.http", "let the command make these requests to a host, and no others"},
	{"credential", "NAME=HOST[,HOST]", "network.credentials", "give the command a placeholder for a variable, and put its value into HTTPS requests to the hosts"},
	{"deny-host", "HOST[:PORT]", "network.deny", "refuse a host, whatever allows it (default: on every port); either part may hold *"},
	{"ssh-agent", "", "network.ssh_agent", "let the command sign with the keys of your SSH agent, which stay outside"},
	{"allow-registries", "", "network.registries", "let the command reach the package registries that your tools are set to"},
	{"allow-private", "", "network.allow_private", "let listed hosts have private or loopback addresses"},
	{"resolve", "NAME=IP", "network.resolve", "give a name this address, in the place of DNS"},
	{"publish", "[HOST_PORT:]PORT", "network.publish", "make a port inside reachable on the host's loopback"},
	{"host-port", "PORT", "network.host_ports", "make a port on the host's loopback reachable inside"},
}

var fileFlags = []keyFlag{
	{"mask", "GLOB", policy.KeyMask, "make workspace files empty and read-only, at native speed; GLOB is as in .gitignore"},
	{"hide", "GLOB", policy.KeyHide, "make workspace files invisible; GLOB is as in .gitignore"},
	{"file", "LEVEL:GLOB", "files", "give workspace files a level: none, view, read or write"},
	{"writes", "MODE", "sandbox.writes", "direct, apply (merge at the end), keep (for review) or discard"},
}

var hostViewFlags = []keyFlag{
	{"image", "REF", "sandbox.image", "run in an OCI image: a name in a registry, oci:DIR or docker-archive:FILE"},
	{"rootfs", "DIR", "sandbox.rootfs", "run in the system that DIR holds, which is never changed"},
	{"as-root", "", "sandbox.as_root", "be uid 0 in the image, and change it for this run, as apt-get install needs"},
	{"allow-image", "GLOB", "sandbox.images", "let a CI job or a client of the server choose such an image"},
	{"home", "NAME", "sandbox.home", "keep the private home between runs, under this name"},
	{"no-toolchains", "", "sandbox.toolchains", "show nothing from $HOME, and set PATH=/usr/bin:/bin"},
	{"no-caches", "", "sandbox.caches", "do not show the host's package and build caches"},
}
