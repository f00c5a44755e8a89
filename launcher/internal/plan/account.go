package plan

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// account returns the caller's name and login shell. The shell is /bin/sh if commands
// cannot see the account's own. It asks no directory service, which could take seconds:
// for an account that is not in /etc/passwd, it goes by USER and SHELL.
func (l *Plan) account() (name, shell string) {
	if l.Policy.Sandbox().AsRoot {
		return "root", "/bin/sh"
	}
	name, shell = l.Caller.Environ.Get("USER"), l.Caller.Environ.Get("SHELL")
	if l.Caller.UID == 0 {
		name = "root"
	} else if name == "" || name == "root" || strings.ContainsAny(name, ":\n") {
		name = "sandbox"
	}
	passwd, _ := os.ReadFile("/etc/passwd") // the values above will do
	uid := strconv.Itoa(l.Caller.UID)
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(fields) == 7 && fields[2] == uid {
			name, shell = fields[0], fields[6]
			break
		}
	}
	if !l.showsShell(shell) {
		shell = "/bin/sh"
	}
	return name, shell
}

// showsShell reports whether commands can run the host's shell by the name path.
func (l *Plan) showsShell(path string) bool {
	if !filepath.IsAbs(path) || strings.ContainsAny(path, ":\n") {
		return false
	}
	r, err := l.Resolve(path)
	// The name must be there too, and not only the file that it leads to.
	return err == nil && r.Missing == "" && l.Visible(r.Path) && l.MountAt(path).Target != ""
}
