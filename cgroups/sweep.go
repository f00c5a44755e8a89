package cgroups

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// sweepPatience is short because a run waits for it, and the next can try again.
const sweepPatience = 100 * time.Millisecond

// Sweep kills and removes this user's groups whose owner died without removing
// them. It looks where [Create] would put a group with that [Options.Parent].
// What it cannot remove it leaves for the next call.
func Sweep(parent string) {
	h, err := readHost()
	if err != nil {
		return
	}
	live := make(map[string]bool)
	if h.usesV1() {
		for _, t := range h.hierarchies(pids | memory | cpu | cpuacct) {
			if dir, err := parentV1(t, parent); err == nil {
				sweep(dir, false, t.has, live)
			}
		}
		return
	}
	t, ok := h.unified()
	switch {
	case !ok:
	case parent == "":
		for _, dir := range t.unmanaged() {
			sweep(dir, true, 0, live)
		}
	default:
		if dir, err := t.resolve(parent); err == nil {
			sweep(dir, true, 0, live)
		}
	}
}

// sweep clears one folder. live holds the names found in use, to spare trying
// each again in every hierarchy.
func sweep(dir string, v2 bool, has controllers, live map[string]bool) {
	if countChildren(dir) == 0 {
		return
	}
	d, err := os.Open(dir)
	if err != nil {
		return
	}
	defer d.Close()
	names, _ := d.Readdirnames(-1)
	for _, name := range names {
		if !strings.HasPrefix(name, namePrefix) || !validName(name) || live[name] {
			continue
		}
		f, err := lockFolder(dir+"/"+name, v2, has)
		switch {
		case err != nil:
			live[name] = true
		case f.isOurs():
			_ = f.remove(sweepPatience)
		default:
			unix.Close(f.lock)
		}
	}
}

// isOurs reports whether this user made f with [makeFolder].
func (f *folder) isOurs() bool {
	var st unix.Stat_t
	return unix.Fstat(f.lock, &st) == nil && st.Mode&unix.S_ISVTX != 0 && int(st.Uid) == os.Geteuid()
}
