package hostpath

import "golang.org/x/sys/unix"

// Bash returns the absolute path of the host's bash, and false if none is installed.
// It does not search PATH, which a command can change and which may name the workspace.
func Bash() (path string, ok bool) {
	for _, path := range [...]string{"/usr/bin/bash", "/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"} {
		if unix.Access(path, unix.X_OK) == nil {
			return path, true
		}
	}
	return "", false
}
