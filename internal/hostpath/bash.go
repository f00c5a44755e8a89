package hostpath

import "golang.org/x/sys/unix"

// Bash returns the absolute path of the host's bash, and false if none is installed.
// It does not search PATH, which a command can change and which may name the workspace.
func Bash() (path string, ok bool) {
	return FindBash(func(path string) bool { return unix.Access(path, unix.X_OK) == nil })
}

// FindBash is [Bash] for another system, in which has says whether a program exists.
func FindBash(has func(path string) bool) (path string, ok bool) {
	for _, path := range [...]string{"/usr/bin/bash", "/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"} {
		if has(path) {
			return path, true
		}
	}
	return "", false
}
