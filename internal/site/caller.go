package site

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Caller is what a run takes from the process that asks for it.
type Caller struct {
	// Dir is the current folder, absolute and without symlinks. It is empty if the
	// folder no longer exists.
	Dir string
	// TypedDir is the same folder as the user knows it, with any symlinks.
	TypedDir string
	Environ  Environ
	UID, GID int
}

// Current describes this process, as if dir were its current folder. An empty dir
// stands for the real one.
func Current(dir string) (Caller, error) {
	c := Caller{Environ: os.Environ(), UID: os.Geteuid(), GID: os.Getegid()}
	if dir == "" {
		// Not os.Getwd, which prefers $PWD with its symlinks.
		c.Dir, _ = unix.Getwd()
		c.TypedDir = c.Environ.Get("PWD")
		return c, nil
	}
	var err error
	if c.TypedDir, err = filepath.Abs(dir); err == nil {
		c.Dir, err = filepath.EvalSymlinks(c.TypedDir)
	}
	return c, err
}

// Environ is a list of NAME=VALUE pairs.
type Environ []string

func (e Environ) index(name string) int {
	return slices.IndexFunc(e, func(pair string) bool {
		return len(pair) > len(name) && pair[len(name)] == '=' && strings.HasPrefix(pair, name)
	})
}

// Has reports whether a variable is set, even to the empty string.
func (e Environ) Has(name string) bool { return e.index(name) >= 0 }

// Get returns a variable's value, which is empty if it is not set.
func (e Environ) Get(name string) string {
	if i := e.index(name); i >= 0 {
		return e[i][len(name)+1:]
	}
	return ""
}

// Set adds a variable, or replaces its value.
func (e *Environ) Set(name, value string) {
	if i := e.index(name); i >= 0 {
		(*e)[i] = name + "=" + value
	} else {
		*e = append(*e, name+"="+value)
	}
}

// Unset removes a variable.
func (e *Environ) Unset(name string) {
	*e = slices.DeleteFunc(*e, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
}

// ModeAllows reports whether a file's mode lets the caller read or write it, as it would
// without any privilege of root's. bit is R_OK or W_OK.
func (c Caller) ModeAllows(st *unix.Stat_t, bit uint32) bool {
	if int(st.Uid) == c.UID {
		return st.Mode>>6&bit != 0
	}
	groups, _ := os.Getgroups() // it fails only if they change meanwhile
	if int(st.Gid) == c.GID || slices.Contains(groups, int(st.Gid)) {
		return st.Mode>>3&bit != 0
	}
	return st.Mode&bit != 0
}
