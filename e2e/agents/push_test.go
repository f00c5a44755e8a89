//go:build agents

package agents

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestGitPushesOverSSHWithNoKeyInside(t *testing.T) {
	u := newUser(t)
	u.shell(`mkdir -m 700 "$HOME/.ssh" && cd "$HOME/.ssh"
		ssh-keygen -q -t ed25519 -N '' -f id_work && ssh-keygen -q -t ed25519 -N '' -f "$1/host_key"
		echo "git.example.test $(cat "$1/host_key.pub")" > known_hosts && ssh-keygen -q -H -f known_hosts
		printf 'Host work\n HostName git.example.test\n User tester\n IdentityFile ~/.ssh/id_work\n IdentitiesOnly yes\n' > config
		git init -q --bare "$1/remote.git" && git -C "$HOME/project" remote add origin "work:$1/remote.git"`, u.dir)
	u.startSSHD()
	u.env = append(u.env, "SSH_AUTH_SOCK="+u.dir+"/agent")
	agent := u.command("ssh-agent", "-D", "-a", u.dir+"/agent")
	must(t, agent.Start())
	t.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	// A key that is added for one host signs only if the agent learns which host a login is for.
	u.await("the agent", func() bool {
		return u.command("ssh-add", "-H", u.home+"/.ssh/known_hosts", "-h", "git.example.test", u.home+"/.ssh/id_work").Run() == nil
	})

	run := func(script string, flags ...string) (string, error) {
		cmd := u.command(append([]string{
			"isolate", "run", "--preset", "claude-code", "--timeout", patience.String(), "-c", script, "--allow-private",
			"--allow-host", "*.example.test:22", "--resolve", "git.example.test=" + u.api.address, "--resolve", "other.example.test=" + u.api.address,
		}, flags...)...)
		cmd.Dir = u.project
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	const push = "git push -q -u origin HEAD:pushed"
	if out, err := run("ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null git.example.test true"); err == nil || !strings.Contains(out, "Permission denied (publickey)") {
		t.Errorf("without the agent: %v\n%s", err, out)
	}
	if out, err := run("ssh other.example.test true", "--ssh-agent"); err == nil || !strings.Contains(out, "Host key verification failed") {
		t.Errorf("for a host that is not known: %v\n%s", err, out)
	}
	if out, err := run(push+" && git fetch -q && ! grep -r PRIVATE ~/.ssh /etc/ssh", "--ssh-agent"); err != nil || out != "" {
		t.Fatalf("with the agent: %v\n%s", err, out)
	}
	u.shell(`git -C "$1/remote.git" rev-parse --verify pushed`, u.dir)

	hostKey, err := u.command("ssh-keygen", "-l", "-f", u.dir+"/host_key.pub").Output()
	must(t, err)
	login := `"purpose":"login","user":"tester","host_key":"` + strings.Fields(string(hostKey))[1]
	if log := u.read(u.home + "/.local/state/isolate/audit.jsonl"); strings.Count(log, login) != 2 {
		t.Errorf("the log does not have two of %s:\n%s", login, log)
	}
}

// startSSHD serves port 22 of the user's address with a real sshd for each connection.
func (u *user) startSSHD() {
	root := u.home + "/.npm-global/sshd"
	config := fmt.Sprintf("HostKey %s/host_key\nAuthorizedKeysFile %s/.ssh/id_work.pub\nStrictModes no\nAuthenticationMethods publickey\n", u.dir, u.home)
	// Since OpenSSH 9.8 and 10.0, parts of sshd are programs of their own.
	for option, name := range map[string]string{"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"} {
		if _, err := os.Stat(root + "/usr/lib/openssh/" + name); err == nil {
			config += option + " " + root + "/usr/lib/openssh/" + name + "\n"
		}
	}
	u.write(u.dir+"/sshd_config", config)
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	l, err := net.Listen("tcp", u.api.address+":22")
	must(u.T, err)
	u.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			socket, _ := conn.(*net.TCPConn).File() // without it, sshd fails and so does the test
			sshd := u.command("LD_LIBRARY_PATH="+strings.Join(libraries, ":"), root+"/usr/sbin/sshd", "-i", "-f", u.dir+"/sshd_config", "-E", u.dir+"/sshd.log")
			sshd.Stdin, sshd.Stdout = socket, socket
			go func() {
				_ = sshd.Run() // the client reports what went wrong
				socket.Close()
				conn.Close()
			}()
		}
	}()
}
