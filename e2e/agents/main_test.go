//go:build agents

// Package agents runs real coding agents under their presets, against a mock of their APIs.
//
// It must run as root in network and mount namespaces of its own, as the agents lane of
// scripts/test does. ISOLATE_BIN names the binary, and ISOLATE_AGENTS the npm prefix that
// holds the agents.
package agents

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// userID is the ordinary user who runs the agents.
const userID = 54321

// madeUpKey has the shape of a key, and opens nothing.
const madeUpKey = "sk-ant-api03-MadeUpForThisTest0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMN"

// patience is long enough for a machine under load.
const patience = 5 * time.Minute

func TestMain(m *testing.M) {
	err := checkIsolation()
	if err == nil {
		err = addAccount()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "run these tests with `scripts/test agents`:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// checkIsolation makes sure that no agent can reach its maker's servers and that no mount
// reaches the host. It then brings the loopback up.
func checkIsolation() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		// Some kernels give each namespace tunnel devices, which are down too.
		if i.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is up, so this is no new network namespace", i.Name)
		}
	}
	ours, ourErr := os.Readlink("/proc/self/ns/mnt")
	parents, parentErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if ourErr != nil || parentErr != nil || ours == parents {
		return errors.Join(errors.New("this is no new mount namespace"), ourErr, parentErr)
	}
	return exec.Command("ip", "link", "set", "lo", "up").Run()
}

// addAccount gives userID an account, in this mount namespace alone. sshd needs one.
func addAccount() error {
	f, err := os.CreateTemp("", "isolate-passwd-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	_, err = fmt.Fprintf(f, "root:x:0:0::/root:/bin/sh\ntester:x:%d:%[1]d::/:/bin/bash\n", userID)
	if err = errors.Join(err, f.Chmod(0o644), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err != nil {
		return err
	}
	return unix.Mount(f.Name(), "/etc/passwd", "", unix.MS_BIND, "")
}

// A user has a throw-away home with the agents in it, a repository with work that is not
// committed, and a mock API.
type user struct {
	*testing.T
	dir, home, project string
	// env is all that the user's commands get.
	env []string
	api *api
}

// newUser returns a user whose model asks for the shell commands in turn.
func newUser(t *testing.T, commands ...string) *user {
	t.Helper()
	t.Parallel()
	dir, err := os.MkdirTemp("/var/tmp", "isolate-agents-") // Codex wants no home in /tmp
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	u := &user{T: t, dir: dir, home: dir + "/home", project: dir + "/home/project"}
	must(t, os.Chown(dir, userID, userID))
	u.api = startAPI(t, dir+"/ca.pem", commands)
	u.env = []string{
		"HOME=" + u.home, "SHELL=/bin/bash", "TERM=xterm-256color", "LANG=C.UTF-8",
		"PATH=" + u.home + "/.local/bin:" + u.home + "/.npm-global/bin:" + dir + ":/usr/local/bin:/usr/bin:/bin",
		"SSL_CERT_FILE=" + dir + "/ca.pem", "NODE_EXTRA_CA_CERTS=" + dir + "/ca.pem",
	}
	u.shell(`mkdir -p "$HOME/project/build" && cd "$HOME/project" && git init -q &&
		git config --global user.name Test && git config --global user.email test@example.com &&
		echo build > .gitignore && echo committed > work.txt && git add . && git commit -qm first &&
		echo uncommitted > work.txt && touch build/out && echo PASSWORD=made-up-password > .env`)
	u.install(os.Getenv("ISOLATE_BIN"), dir+"/isolate")
	u.install(os.Getenv("ISOLATE_AGENTS"), u.home+"/.npm-global")
	return u
}

// install shows a file or folder at target, read-only. A copy would take seconds.
func (u *user) install(source, target string) {
	u.Helper()
	info, err := os.Stat(source)
	must(u.T, err)
	if info.IsDir() {
		u.shell(`mkdir -p "$1"`, target)
	} else {
		u.write(target, "")
	}
	must(u.T, unix.Mount(source, target, "", unix.MS_BIND, ""))
	u.Cleanup(func() { must(u.T, unix.Unmount(target, unix.MNT_DETACH)) })
	must(u.T, unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

func (u *user) command(args ...string) *exec.Cmd {
	cmd := exec.Command("env", append(append([]string{"-i"}, u.env...), args...)...)
	cmd.Dir, cmd.Env = u.dir, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: userID, Gid: userID}}
	return cmd
}

func (u *user) shell(script string, args ...string) {
	u.Helper()
	if out, err := u.command(append([]string{"sh", "-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		u.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (u *user) write(path, text string) {
	u.Helper()
	u.shell(`mkdir -p "$(dirname "$1")" && printf %s "$2" > "$1"`, path, text)
}

func (u *user) read(path string) string {
	u.Helper()
	data, err := os.ReadFile(path)
	must(u.T, err)
	return string(data)
}

// keptHome returns the host's path of a file in a preset's kept home.
func (u *user) keptHome(preset, name string) string {
	return filepath.Join(u.home, ".local/state/isolate/homes", preset, name)
}

// isolate returns the command that runs an agent under a preset. Beyond that, its flags
// only lead the preset's hosts to the mock, bound the run and ask for a report.
func (u *user) isolate(preset string, agent ...string) *exec.Cmd {
	args := []string{"isolate", "run", "--preset", preset, "--allow-private", "--timeout", patience.String(), "--report", u.dir + "/report.json"}
	for _, host := range apiHosts {
		args = append(args, "--resolve", host+"="+u.api.address)
	}
	cmd := u.command(append(append(args, "--"), agent...)...)
	cmd.Dir = u.project
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await waits until a condition holds.
func (u *user) await(what string, holds func() bool) {
	u.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatal("gave up waiting for", what)
		}
	}
}
