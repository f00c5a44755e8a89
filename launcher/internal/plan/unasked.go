package plan

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostmounts"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
)

// serviceFolders are where services that live in the system's folders keep their sockets
// and FIFOs. So is each folder in /usr/local that is not one of localProgramFolders.
var serviceFolders = [...]string{"/opt", "/nix/var", "/nix/var/nix/daemon-socket", "/usr/var"}

var localProgramFolders = [...]string{"bin", "etc", "games", "go", "include", "lib", "lib32", "lib64", "libexec", "man", "sbin", "share", "src"}

// GuardUnasked keeps commands from the sockets, FIFOs and logins in what they are shown
// without a grant: the system's folders and the toolchains. It must follow every step that
// shows something.
//
// A read-only mount stops nobody from using a socket or a FIFO. An overlay does, whenever
// and in whatever namespace it was made, because the overlay's file is another inode. But
// an overlay remembers that a name was missing, and so would hide a program that the user
// installs during a run. Only the folders of services get one; in the others, the sockets
// that the kernel lists are covered.
func (l *Plan) GuardUnasked() {
	if l.System != nil {
		return
	}
	installations := []string{"/usr/local"}
	for _, m := range l.tree {
		if l.isUnasked(m) && (!m.System || m.Target == "/opt") {
			installations = append(installations, m.Source)
		}
	}
	store, err := hostview.LayerStore()
	if err != nil {
		store = ""
	}
	for _, f := range hostview.ToolchainLogins(store, installations) {
		l.coverUnasked(f.Path, f.Text)
	}

	folders := serviceFolders[:]
	for _, e := range hostpath.List("/usr/local") {
		if e.IsDir() && !slices.Contains(localProgramFolders[:], e.Name()) {
			folders = append(slices.Clip(folders), "/usr/local/"+e.Name())
		}
	}
	mountPoints := sync.OnceValues(hostmounts.Read)
	for _, dir := range folders {
		l.overlayUnasked(l.Follow(dir), mountPoints)
	}
	if l.WithoutMounts {
		return // that back end judges each connection
	}
	for _, socket := range hostview.BoundSockets() {
		l.coverUnasked(socket, "")
	}
}

// isUnasked reports whether m shows a host path that the policy did not name.
func (l *Plan) isUnasked(m nsinit.Mount) bool {
	granted, _ := l.Granted(m.Target)
	return m.Kind == nsinit.Bind && !m.Writable && !granted && !hostpath.Within(m.Target, l.Root)
}

// overlayUnasked shows a folder through an overlay. Overlayfs refuses a folder with a mount
// inside, so the subfolders of such a one get an overlay each.
func (l *Plan) overlayUnasked(dir string, mountPoints func() ([]*mountinfo.Info, error)) {
	m := l.MountAt(dir)
	if !l.isUnasked(m) {
		return
	}
	source := m.Source + dir[len(m.Target):]
	if l.WithoutMounts || !canBeLowerLayer(source) {
		l.coverSpecialFiles(source)
		return
	}
	points, err := mountPoints()
	if err == nil && !slices.ContainsFunc(points, func(p *mountinfo.Info) bool { return strings.HasPrefix(p.Mountpoint, source+"/") }) {
		l.Add(nsinit.Mount{Kind: nsinit.Overlay, Target: dir, Lower: []string{source}, Optional: true})
		return
	}
	l.coverSpecialFiles(source)
	for _, e := range hostpath.List(source) {
		if e.IsDir() && err == nil {
			l.overlayUnasked(dir+"/"+e.Name(), mountPoints)
		}
	}
}

// canBeLowerLayer is cautious, since a mount that fails would end the start.
func canBeLowerLayer(dir string) bool {
	f, err := hostpath.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer f.Close()
	var volume unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &volume) != nil || closedToCommands(dir) != "" {
		return false
	}
	const zfsMagic = 0x2fc12fc1
	switch uint32(volume.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, zfsMagic:
		return hasOverlayfs()
	}
	return false
}

// hasOverlayfs reports whether the kernel has overlayfs, or a module to load for it.
func hasOverlayfs() bool {
	if unix.Access("/sys/module/overlay", unix.F_OK) == nil {
		return true
	}
	known, _ := os.ReadFile("/proc/filesystems") // the module decides, then
	var system unix.Utsname
	return strings.Contains(string(known), "\toverlay\n") ||
		unix.Uname(&system) == nil && unix.Access("/lib/modules/"+unix.ByteSliceToString(system.Release[:])+"/kernel/fs/overlayfs", unix.F_OK) == nil
}

// coverSpecialFiles covers the sockets and FIFOs that lie directly in a host folder.
func (l *Plan) coverSpecialFiles(dir string) {
	for _, e := range hostpath.List(dir) {
		// Lstat sees a socket that is mounted on a plain file, which the listing does not.
		if info, err := os.Lstat(dir + "/" + e.Name()); err == nil && info.Mode()&(fs.ModeSocket|fs.ModeNamedPipe) != 0 {
			if r, err := hostpath.Resolve(dir + "/" + e.Name()); err == nil {
				l.coverUnasked(r.Path, "")
			}
		}
	}
}

// coverUnasked puts text in the place of a resolved host file, wherever it is shown
// without a grant.
func (l *Plan) coverUnasked(path, text string) {
	for _, m := range l.tree {
		// A mount of that very file was made on purpose.
		if path == m.Source || !hostpath.Within(path, m.Source) || !l.isUnasked(m) {
			continue
		}
		// PID 1 could not reach the file either, and would fail.
		if dir := closedToCommands(filepath.Dir(path)); hostpath.Within(dir, m.Source) {
			path, text = dir, ""
		}
		target := m.Target + path[len(m.Source):]
		if shown := l.MountAt(target); shown.Target == m.Target && shown.Kind == nsinit.Bind && !l.holdsGrant(target) {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: target, Source: text, Optional: true})
		}
	}
}

func (l *Plan) holdsGrant(dir string) bool {
	return slices.ContainsFunc(l.granted, func(m nsinit.Mount) bool { return hostpath.Within(m.Target, dir) })
}

// closedToCommands returns the topmost folder on the way to dir, itself included, that
// root enters only by its privilege, which it lacks in the sandbox. It returns "" if there
// is none.
func closedToCommands(dir string) (closed string) {
	for ; os.Geteuid() == 0 && dir != "/"; dir = filepath.Dir(dir) {
		var st unix.Stat_t
		if unix.Lstat(dir, &st) == nil && st.Uid != 0 && st.Mode&0o001 == 0 && (int(st.Gid) != os.Getegid() || st.Mode&0o010 == 0) {
			closed = dir
		}
	}
	return closed
}
