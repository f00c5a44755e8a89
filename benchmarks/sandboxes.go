package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
)

// sandbox is one way to run a command.
type sandbox struct {
	name string
	peer bool
	// prepare does any set-up that is not to be measured, and returns a maker of commands.
	prepare func(l *lab, argv []string) (func() *exec.Cmd, error)
}

var (
	bare       = sandbox{"bare", false, prepareBare}
	isolate    = sandbox{"isolate", false, prepareIsolate}
	landlock   = sandbox{"isolate --backend landlock", false, prepareLandlock}
	bubblewrap = sandbox{"bubblewrap", true, prepareBubblewrap}
	release    = sandbox{"isolate " + firstRelease, true, prepareRelease}
	srt        = sandbox{"sandbox-runtime", true, prepareSandboxRuntime}
	// fullBubblewrap is no target: it shows what the rest of the mounts would cost it.
	fullBubblewrap = sandbox{"bubblewrap, every mount", true, prepareFullBubblewrap}
	runc           = sandbox{"runc, rootless", true, prepareRunc}
)

// contenders measures argv in each of the sandboxes.
func (l *lab) contenders(argv []string, measure func(*exec.Cmd) (float64, error), sandboxes ...sandbox) []contender {
	var all []contender
	for _, s := range sandboxes {
		prepare := sync.OnceValues(func() (func() *exec.Cmd, error) { return s.prepare(l, argv) })
		all = append(all, contender{name: s.name, peer: s.peer, sample: func() (float64, error) {
			command, err := prepare()
			if err != nil {
				return 0, err
			}
			return l.explained(command(), measure)
		}})
	}
	return all
}

func prepareBare(l *lab, argv []string) (func() *exec.Cmd, error) {
	return func() *exec.Cmd { return l.command(l.uid, argv...) }, nil
}

func prepareIsolate(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := l.isolate()
	if err != nil {
		return nil, err
	}
	return prepareBare(l, slices.Concat([]string{path, "run", "--"}, argv))
}

func prepareLandlock(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := l.isolate()
	if err != nil {
		return nil, err
	}
	return prepareBare(l, slices.Concat([]string{path, "run", "--backend", "landlock", "--"}, argv))
}

// systemPath is a folder that a peer binds read-only, or a symlink that it copies.
type systemPath struct{ path, link string }

// systemPaths are isolate's own read-only mounts. The exception is in the
// peers' favour: they bind /etc whole, where isolate picks from it.
func systemPaths() []systemPath {
	var paths []systemPath
	for _, path := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix", "/run/current-system", "/snap", "/etc"} {
		if _, err := os.Stat(path); err == nil {
			link, _ := os.Readlink(path)
			paths = append(paths, systemPath{path, link})
		}
	}
	return paths
}

func findPeer(program string) (string, error) {
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", program)
}

// prepareBubblewrap gives it no seccomp filter and no cgroup: it has neither of its own.
func prepareBubblewrap(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := findPeer("bwrap")
	if err != nil {
		return nil, err
	}
	args := []string{path, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"}
	for _, p := range systemPaths() {
		if p.link != "" {
			args = append(args, "--symlink", p.link, p.path)
		} else {
			args = append(args, "--ro-bind", p.path, p.path)
		}
	}
	args = append(args, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--tmpfs", l.home,
		"--bind", l.workspace, l.workspace, "--chdir", l.workspace, "--")
	return prepareBare(l, append(args, argv...))
}

// prepareFullBubblewrap also gives it each of isolate's mounts in /etc and /proc.
func prepareFullBubblewrap(l *lab, argv []string) (func() *exec.Cmd, error) {
	return l.bubblewrapWith(argv, []string{"--tmpfs", "/etc"}, "/etc", "/proc", "/sys")
}

// bubblewrapWith adds options, and then a read-only bind for each mount that
// isolate has beneath one of the folders.
func (l *lab) bubblewrapWith(argv, options []string, folders ...string) (func() *exec.Cmd, error) {
	list, err := prepareIsolate(l, []string{"cut", "-d", " ", "-f", "5", "/proc/self/mountinfo"})
	if err != nil {
		return nil, err
	}
	targets, err := list().Output()
	if err != nil {
		return nil, err
	}
	plain, err := prepareBubblewrap(l, nil)
	if err != nil {
		return nil, err
	}
	args := plain().Args
	args = append(args[:len(args)-1], options...) // in the place of "--"
	for target := range strings.FieldsSeq(string(targets)) {
		if slices.ContainsFunc(folders, func(dir string) bool { return strings.HasPrefix(target, dir+"/") }) {
			args = append(args, "--ro-bind-try", target, target)
		}
	}
	return prepareBare(l, slices.Concat(args, []string{"--"}, argv))
}

// prepareSandboxRuntime runs Anthropic's, from the npm package
// @anthropic-ai/sandbox-runtime. It needs Node, socat and ripgrep.
func prepareSandboxRuntime(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := findPeer("srt")
	if err != nil {
		return nil, err
	}
	node, err := findPeer("node")
	if err != nil {
		return nil, err
	}
	return prepareBare(l, append([]string{node, path}, argv...))
}
