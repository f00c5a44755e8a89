package access

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// habits are the paths that programs try to read as a matter of course, and do well
// without. Each stands for all beneath it too, and one that ends in "*" for all that starts so.
var habits = [...]string{
	// Shells and their line editors.
	"~/.bashrc", "~/.bash_*", "~/.profile", "~/.zshrc", "~/.zshenv", "~/.zprofile", "~/.zlogin", "~/.zlogout", "~/.zsh_history", "~/.zcompdump*",
	"~/.config/fish", "~/.inputrc", "~/.editrc", "~/.terminfo", "~/.lesshst", "~/.lesskey", "~/.dircolors",
	"/etc/profile", "/etc/profile.d", "/etc/bash.*", "/etc/bashrc", "/etc/bash_completion*", "/etc/zsh", "/etc/fish", "/etc/shells",
	// Git, whose harmless settings the sandbox has as the system's.
	"~/.git", "~/.gitconfig", "~/.gitignore*", "~/.gitattributes", "~/.config/git/config", "~/.config/git/ignore", "~/.config/git/attributes",
	"/etc/gitconfig", "/etc/gitattributes",
	// Languages and their tools.
	"~/.python_history", "~/.pythonrc*", "~/.pydistutils.cfg", "~/.node_repl_history", "~/.npm/_logs", "~/.npm/_update-notifier-last-checked",
	"~/.config/go/telemetry", "/tmp/hsperfdata_*", "~/.editorconfig", "~/.curlrc", "~/.wgetrc", "/etc/wgetrc",
	// Package managers, whose settings the sandbox has without their logins.
	"~/.config/go/env", "~/.npmrc", "~/.yarnrc*", "~/.config/yarn", "~/.config/pnpm/rc", "~/.pip", "~/.config/pip", "~/.config/uv",
	// Libraries that curl and git load.
	"/etc/gnutls", "/etc/gcrypt", "/etc/pkcs11", "/etc/gss", "/etc/krb5.conf*", "/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf",
	// Manuals.
	"/var/cache/man", "/etc/papersize",
	// The C library, with its name services and its log.
	"/etc/ld.so.preload", "/etc/locale.*", "/etc/default/locale", "/etc/host.conf", "/etc/gai.conf", "/etc/resolv.conf", "/etc/hostname",
	"/etc/machine-id", "/etc/selinux", "/etc/login.defs", "/etc/netconfig", "/etc/networks", "/etc/rpc", "/run/nscd", "/run/systemd", "/run/utmp", "/dev/log",
	// Runtimes size their heaps and their pools of threads by these.
	"/sys/kernel/mm", "/sys/fs/cgroup", "/sys/fs/selinux", "/sys/devices/system/node", "/sys/devices/system/memory",
}

// habitNames are as habits, wherever an installation keeps them.
var habitNames = [...]string{"npmrc", "pip.conf"}

// cacheFolders are the folders beside their sources in which interpreters try to keep compiled code.
var cacheFolders = [...]string{"__pycache__"}

// isHarmless reports whether a denial is one that ordinary work meets and does not mind.
func (j *Judge) isHarmless(r Request, d Denial) bool {
	names := strings.Split(d.Path, "/")
	if slices.ContainsFunc(cacheFolders[:], func(name string) bool { return slices.Contains(names, name) }) {
		return true
	}
	if d.Op.Writes() || d.Cause == FileRule || d.Cause == Masked {
		return false
	}
	// Programs look at each folder on the way to a file. They miss nothing if the file is not there.
	if d.Op == Look && d.Cause == NotShown && j.places.Crowded(d.Path) {
		return true
	}
	return slices.Contains(habitNames[:], filepath.Base(d.Path)) || j.isHabit(d.Path) || j.isHabit(j.plan.Follow(filepath.Clean(r.Path)))
}

func (j *Judge) isHabit(path string) bool {
	if rest, ok := strings.CutPrefix(path, j.plan.Home+"/"); ok {
		path = "~/" + rest
	}
	return slices.ContainsFunc(habits[:], func(habit string) bool {
		start, isPrefix := strings.CutSuffix(habit, "*")
		return isPrefix && strings.HasPrefix(path, start) || hostpath.Within(path, habit)
	})
}
