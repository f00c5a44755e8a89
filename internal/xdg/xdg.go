// Package xdg names isolate's own folders. None is ever visible in a sandbox.
package xdg

import (
	"fmt"
	"os"
	"path/filepath"
)

// Config returns the folder of the default policy.
func Config() (string, error) { return folder("XDG_CONFIG_HOME", ".config") }

// State returns the folder of what must be kept: the audit log, deltas, homes.
func State() (string, error) { return folder("XDG_STATE_HOME", ".local/state") }

// Cache returns the folder of what can be made again.
func Cache() (string, error) { return folder("XDG_CACHE_HOME", ".cache") }

// All returns those of the three folders that have a name.
func All() []string {
	var all []string
	for _, find := range []func() (string, error){Config, State, Cache} {
		if dir, err := find(); err == nil {
			all = append(all, dir)
		}
	}
	return all
}

// folder does not create anything. As the XDG specification asks, it ignores a
// relative path, which here would lead into the workspace.
func folder(variable, inHome string) (string, error) {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "isolate"), nil
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, inHome, "isolate"), nil
	}
	return "", fmt.Errorf("neither $%s nor $HOME is set to an absolute path", variable)
}
