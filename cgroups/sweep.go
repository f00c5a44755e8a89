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
	if h.legacy() {
		for _, t := range h.hierarchies(pids | memory | cpu | cpuacct) {
			if dir, err := parentV1(t, parent); err == nil {
				sweep(dir, false, live)
			}
		}
		return
	}
	t, ok := h.unified()
	switch {
	case !ok:
	case parent == "":
		for _, dir := range t.unmanaged() {
			sweep(dir, true, live)
		}
	default:
		if dir, err := t.resolve(parent); err == nil {
			sweep(dir, true, live)
		}
	}
}

// sweep clears one folder. live holds the names found in use, to spare trying
// each again in every hierarchy.
func sweep(dir string, v2 bool, live map[string]bool) {
	// A folder has two links, and one more for each subfolder.
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil || st.Nlink == 2 {
		return
	}
	at, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	d := os.NewFile(uintptr(at), dir)
	defer d.Close()
	names, _ := d.Readdirnames(-1)
	for _, name := range names {
		if !strings.HasPrefix(name, namePrefix) || !validName(name) || live[name] {
			continue
		}
		f, err := lockFolder(at, name, dir+"/"+name)
		switch {
		case err != nil:
			live[name] = true
		case unix.Fstat(f.fd, &st) == nil && st.Mode&unix.S_ISVTX != 0 && int(st.Uid) == os.Geteuid():
			_ = f.remove(v2, sweepPatience)
		default:
			unix.Close(f.fd)
		}
	}
}
