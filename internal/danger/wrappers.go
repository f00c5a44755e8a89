package danger

import (
	"slices"
	"strings"
)

// wrapper is a program that runs the command given in its arguments.
type wrapper struct {
	programs string
	sub      string // the subcommand, as for startsWith
	valued   string // options that take a value
	skip     int    // operands before the command
	script   string // options whose value is shell text
	inert    string // options with which it runs nothing
	shell    bool   // the command is joined and given to a shell
	remote   bool   // it runs elsewhere, where paths and processes are not ours
	feeds    bool   // it adds arguments from its input
}

const containerOptions = "-e -u -w -v -p -m -h -l -f --env --user --workdir --volume --publish --name --network --net " +
	"--entrypoint --mount --platform --env-file --memory --cpus --label --hostname --index --file --cap-add --device"

var wrappers = []wrapper{
	{programs: "sudo doas pkexec run0 sudo-rs", valued: "-u -g -C -D -p -r -t -T -U --user --group --chdir --prompt"},
	{programs: "su runuser sg", valued: "-c -s -g -u --command --shell --user", script: "-c --command"},
	{programs: "gosu su-exec chroot", skip: 1, remote: true},
	{programs: "env", valued: "-u -C -S -a --unset --chdir --split-string --argv0", script: "-S --split-string"},
	{programs: "command", inert: "-v -V"},
	{programs: "builtin nohup setsid busybox toybox coreutils unbuffer chronic fakeroot eatmydata torsocks proxychains proxychains4 " +
		"caffeinate catchsegv valgrind linux32 linux64 noglob nocorrect dbus-run-session setpriv prlimit cross-env ifne daemonize"},
	{programs: "exec", valued: "-a"},
	{programs: "time", valued: "-f -o --format --output"},
	{programs: "nice ionice", valued: "-n -c --adjustment --class --classdata"},
	{programs: "timeout gtimeout", valued: "-s -k --signal --kill-after", skip: 1},
	{programs: "taskset chrt setarch faketime", skip: 1},
	{programs: "stdbuf", valued: "-i -o -e --input --output --error"},
	{programs: "strace ltrace", valued: "-e -o -p -s -u -E -P"},
	{programs: "flock", valued: "-w -E -c --timeout --command", skip: 1, script: "-c --command"},
	{programs: "script", valued: "-c --command", script: "-c --command", skip: 1},
	{programs: "sshpass", valued: "-p -f -d"},
	{programs: "xvfb-run", valued: "-n -s -e -f"},
	{programs: "screen", valued: "-S -c -t"},
	{programs: "unshare nsenter systemd-run firejail numactl", valued: "-t --target --unit --property", remote: true},
	{programs: "at batch", valued: "-f -q -t", skip: 8},
	{programs: "watch", valued: "-n --interval", shell: true},
	{programs: "tmux", sub: "new|new-session|new-window|split-window", valued: "-s -n -t -c", shell: true},
	{programs: "tmux", sub: "send-keys|send", valued: "-t", shell: true, remote: true},
	{programs: "direnv", sub: "exec", skip: 1},
	{programs: "pyenv rbenv asdf", sub: "exec"},
	{programs: "xargs", valued: "-I -n -P -d -L -s -E -a -J --max-args --max-procs --delimiter --arg-file --max-chars", feeds: true},
	{programs: "parallel", valued: "-j -n -N -I -S -a --jobs --colsep", feeds: true, shell: true},
	{programs: "npx bunx pnpx uvx", valued: "-p -c --package --call --from --with", script: "-c --call"},
	{programs: "npm pnpm yarn bundle", sub: "exec|dlx", valued: "-c --call", script: "-c --call"},
	{programs: "uv poetry pipenv pdm hatch conda mamba micromamba pixi", sub: "run", valued: "-n -p --name --with --python --project"},
	{programs: "nix-shell", valued: "--run --command -p", script: "--run --command", skip: 1},
	{programs: "git", sub: "submodule foreach", shell: true, remote: true},
	{programs: "git", sub: "bisect run"},
	{programs: "git", sub: "rebase", valued: "-x --exec", script: "-x --exec", skip: 3},
	{programs: "ssh", valued: "-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w", skip: 1, shell: true, remote: true},
	{programs: "docker podman nerdctl docker-compose", sub: "exec|run", valued: containerOptions, skip: 1, remote: true},
	{programs: "docker podman", sub: "compose|container exec|run", valued: containerOptions, skip: 1, remote: true},
	{programs: "kubectl oc", sub: "exec", valued: "-n -c --namespace --container --context", skip: 1, remote: true},
}

// unwrap scans the command that c runs, if it runs one.
func (s *scan) unwrap(w *wrapper, c call) (out string, ok bool) {
	if !c.startsWith(w.sub) {
		return "", false
	}
	args := c.args
	for i := range strings.Count(w.sub, " ") + min(len(w.sub), 1) {
		name := c.operand(i)
		args = args[slices.IndexFunc(args, func(a word) bool { return a.text == name })+1:]
	}
	c.sort(args, w.valued, true)
	for range w.skip {
		if options := c.options; len(c.operands) > 0 {
			c.sort(c.operands[1:], w.valued, true)
			c.options = append(options, c.options...)
		}
	}
	if c.has(w.inert) {
		return c.operand(0), true
	}
	if c.name == "su" {
		c.sort(args, w.valued, false)
		c.operands = nil
	}
	command := c.operands
	for len(command) > 0 && (assigns(command[0].text) && !w.shell || command[0].text == "-") {
		name, value, _ := strings.Cut(command[0].text, "=")
		s.assign(name, word{text: value}, true)
		command = command[1:]
	}
	if w.feeds {
		command = s.feed(&c, command)
	}
	scripts := c.values(w.script)
	if len(command) == 0 && len(scripts) == 0 && listed("su sudo ssh at batch", c.name) {
		command = []word{{text: "sh"}}
	}
	dirs := s.dirs
	out = s.nested(func() string {
		if w.remote {
			s.remote, s.checkPaths, s.dirs = true, false, nil
		}
		if c.has("-C -D --chdir") && listed("env sudo", c.name) {
			s.dirs = nil
		}
		if w.feeds {
			s.stdin = unknown
		}
		if w.shell || len(scripts) > 0 {
			return s.childShell(joined(append(scripts, command...)), nil)
		}
		return s.run(command)
	})
	if !listed("command builtin", c.name) {
		s.dirs = dirs
	}
	return out, true
}

// feed puts the input of xargs into its command.
func (s *scan) feed(c *call, command []word) []word {
	input, placeholder := unknownFrom(s.stdin)+fed, "{}"
	if values := c.values("-I -J --replace"); len(values) > 0 && values[0].text != "" {
		placeholder = values[0].text
	}
	if len(command) == 0 {
		if c.name == "parallel" {
			return []word{{text: s.stdin}}
		}
		return nil
	}
	if filled, ok := s.fill(command, placeholder, word{text: input}); ok {
		return filled
	}
	command = slices.Clone(command)
	if known(s.stdin) && listed(shells, baseName(command[0].text)) {
		command = append(command, word{text: s.stdin, vague: true})
	} else if known(s.stdin) {
		command = append(command, fields(word{text: s.stdin, vague: true})...)
	}
	return append(command, word{text: input})
}

func (s *scan) fill(command []word, placeholder string, value word) (filled []word, ok bool) {
	filled = slices.Clone(command)
	for i, w := range filled {
		n := strings.Count(w.text, placeholder)
		ok = ok || n > 0
		if w.text == placeholder {
			filled[i] = value
		} else if n > 0 && s.spend(len(w.text)+n*len(value.text)) {
			filled[i].text = strings.ReplaceAll(w.text, placeholder, value.text)
		}
	}
	return filled, ok
}

// gitAliases scans aliases that are defined for one command, as in -c alias.x=….
func (s *scan) gitAliases(c *call) {
	for _, setting := range c.values("-c") {
		if body, ok := strings.CutPrefix(setting.text, "alias."+c.operand(0)+"="); ok {
			code, isShell := strings.CutPrefix(body, "!")
			if !isShell {
				code = "git " + body
			}
			s.subshell(func() string { s.dirs = nil; return s.childShell(code, nil) })
		}
	}
}

const findTests = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -printf -newer -user -group -perm"

// find follows find's own grammar.
func (s *scan) find(c *call) string {
	args := c.args
	for len(args) > 0 && listed("-H -L -P -E -x", args[0].text) {
		args = args[1:]
	}
	var roots []word
	for ; len(args) > 0 && !strings.HasPrefix(args[0].text, "-") && !listed("( !", args[0].text); args = args[1:] {
		s.checkPath(args[0], false)
		roots = append(roots, args[0])
	}
	if roots == nil {
		roots = []word{{text: "."}}
	}
	confined := !slices.ContainsFunc(c.args, func(w word) bool { return listed("-L -follow -files0-from", w.text) || !known(w.text) })
	for i := 0; i < len(args); i++ {
		switch action := args[i].text; {
		case listed(findTests, action):
			i++
		case action == "-delete":
			s.flag(finding{category: DestructiveFind, why: whyFind, contained: confined, victims: roots, inArguments: true})
		case listed("-exec -execdir -ok -okdir", action):
			start := i + 1
			for i = start; i < len(args) && args[i].text != ";" && (args[i].text != "+" || args[i-1].text != "{}"); {
				i++
			}
			s.findExec(args[start:i], roots, confined)
		}
	}
	return found
}

func (s *scan) findExec(command, roots []word, confined bool) {
	first := len(s.findings)
	command, ok := s.fill(command, "{}", word{text: found})
	if !ok && len(command) > 0 && baseName(command[0].text) == "rm" {
		s.flag(finding{category: DestructiveFind, why: whyFind})
	}
	s.subshell(func() string { s.repeated, s.stdin = true, unknown; return s.run(command) })
	for i := first; i < len(s.findings); i++ {
		f := &s.findings[i]
		if len(f.victims) == 1 && f.victims[0].text == found && listed("rm shred unlink", baseName(command[0].text)) {
			f.contained, f.victims = f.contained && confined, roots
		} else if len(f.victims) > 0 {
			f.contained = false // -execdir runs it in other folders
		}
	}
}
