// Package hostview chooses what a sandbox gets of the user's own machine: the
// toolchains, the harmless settings that they need, and the package caches.
//
// It goes by allowlists, and believes nothing in a folder that commands can write.
// It cannot know of a secret that someone has put inside an installation.
package hostview

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// Host is the machine to take from.
type Host struct {
	Environ []string
	// Home is the user's, without symlinks.
	Home string
	// Hostile are the folders that commands can write, or could before.
	Hostile []string
	// Visible reports whether the sandbox shows a host path in any case.
	Visible func(path string) bool

	bounds func() (crowded, secret []string)
}

// File is a path and its text.
type File struct{ Path, Text string }

// View is what to add to a sandbox. Its paths hold no symlinks.
type View struct {
	// Shown are to be mounted read-only, and Links lead to them.
	Shown []string
	Links []hostpath.Link
	// Masked are host paths to cover, a file with Text.
	Masked []File
	// Scratch are folders that tools write to, and that start empty.
	Scratch []string
	// Files are settings without their credentials.
	Files []File
	// Env holds NAME=VALUE pairs.
	Env []string
}

func (h Host) getenv(name string) string {
	for _, pair := range h.Environ {
		if rest, ok := strings.CutPrefix(pair, name); ok && strings.HasPrefix(rest, "=") {
			return rest[1:]
		}
	}
	return ""
}

// locate returns the first of the places that has a name. A place starts with "~"
// or with a $VARIABLE, which must hold an absolute path.
func (h Host) locate(places ...string) string {
	for _, place := range places {
		first, rest, _ := strings.Cut(place, "/")
		switch {
		case first == "":
			return place
		case first == "~":
			return filepath.Join(h.Home, rest)
		case filepath.IsAbs(h.getenv(first[1:])):
			return filepath.Join(h.getenv(first[1:]), rest)
		}
	}
	return ""
}

// trusted resolves a path that exists, and in which no command has had a say.
func (h Host) trusted(path string) (hostpath.Resolved, bool) {
	if !filepath.IsAbs(path) || !exists(path) {
		return hostpath.Resolved{}, false
	}
	r, err := hostpath.Resolve(path)
	return r, err == nil && r.Missing == "" && !r.Touches(h.Hostile)
}

// Read returns the text of a small file of the user's, or "".
func (h Host) Read(path string) string {
	if r, ok := h.trusted(path); ok {
		return readText(r.Path)
	}
	return ""
}

// crowded are folders that hold many programs' files. Beneath them is fine.
var crowded = [...]string{
	"~", "~/.local", "~/.local/share", "~/.local/state", "~/.config", "~/.cache", "~/.cargo", "~/.m2", "~/.gradle", "~/.npm",
	"~/Desktop", "~/Documents", "~/Downloads", "$XDG_CONFIG_HOME", "$XDG_DATA_HOME", "$XDG_STATE_HOME", "$XDG_CACHE_HOME",
	"$CARGO_HOME", "$GRADLE_USER_HOME",
	"/home", "/root", "/tmp", "/var/tmp", "/var/lib", "/var/log", "/mnt", "/media", "/srv", "/run/user", "$XDG_RUNTIME_DIR",
}

// secretTrees are never shown, in whole or in part.
var secretTrees = [...]string{
	"~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.kube", "~/.password-store", "~/.config/gcloud", "~/.config/gh", "~/.local/share/keyrings",
	"/proc", "/sys", "/dev", "/boot", "/run/secrets",
}

// withBounds prepares h for [Host.fit].
func (h Host) withBounds() Host {
	h.bounds = sync.OnceValues(func() ([]string, []string) { return h.locateAll(crowded[:]), h.locateAll(secretTrees[:]) })
	return h
}

// locateAll also returns where a place leads if it is a symlink, as dotfile
// managers make them.
func (h Host) locateAll(places []string) (paths []string) {
	for _, place := range places {
		path := h.locate(place)
		if path == "" {
			continue
		}
		paths = append(paths, path)
		if _, err := unix.Readlink(path, make([]byte, 1)); err == nil {
			r, _ := hostpath.Resolve(path)
			paths = append(paths, r.Path)
		}
	}
	return paths
}

// fit reports whether a resolved folder is narrow enough to show for a tool's sake.
func (h Host) fit(dir string) bool {
	tooMuch, secret := h.bounds()
	// Above a workspace are other projects.
	if slices.ContainsFunc(slices.Concat(tooMuch, secret, h.Hostile), func(path string) bool { return hostpath.Within(path, dir) }) {
		return false
	}
	// /etc/profiles is where NixOS keeps programs.
	return !hostpath.WithinAny(dir, secret) && filepath.Dir(dir) != "/home" && (!hostpath.Within(dir, "/etc") || hostpath.Within(dir, "/etc/profiles"))
}

// kindOf follows symlinks, and returns 0 for what is not there.
func kindOf(path string) (kind, permissions uint32) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return 0, 0
	}
	return st.Mode & unix.S_IFMT, st.Mode &^ unix.S_IFMT
}

func exists(path string) bool {
	kind, _ := kindOf(path)
	return kind != 0
}

func isFolder(path string) bool {
	kind, _ := kindOf(path)
	return kind == unix.S_IFDIR
}

func isProgram(path string) bool {
	kind, permissions := kindOf(path)
	return kind == unix.S_IFREG && permissions&0o111 != 0
}

const maxTextFile = 1 << 20

// readText returns "" for anything but a regular file, and does not block on a FIFO.
func readText(path string) string {
	if kind, _ := kindOf(path); kind != unix.S_IFREG {
		return ""
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxTextFile)) // settings that cannot be read are left out
	return string(data)
}
