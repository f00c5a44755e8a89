package access

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/report"
)

// controlSockets are patterns for the sockets through which a client can run what it likes
// on the host, or use the caller's keys. They match a path's last names.
var controlSockets = [...]string{
	"docker.sock", "podman.sock", "containerd.sock*", "buildkitd.sock", "crio.sock", "libvirt*-sock*", "unix.socket", "snapd.socket",
	"bus", "system_bus_socket", "systemd/private", ".X11-unix/*", "tmux-*/*", "S-*/*",
	"ssh-*/agent.*", "*ssh-agent*", "openssh_agent", "S.gpg-agent*", "keyring/*", "gcr/ssh",
}

// memoryDevices give the host's memory or hardware to whoever opens them, as a disk gives its files.
var memoryDevices = [...]string{"/dev/mem", "/dev/kmem", "/dev/port", "/dev/uinput", "/dev/console"}

// offer gives d the narrowest grant that allows it, or says why there is none. name is the
// path as the command would have to find it, and host is where that leads on the host.
func (j *Judge) offer(d *Denial, name string, host place) {
	g := Grant{Path: name, Resolved: host.path, Writable: d.Op.Writes() && !isSpecial(host.kind)}
	isDir := host.kind == unix.S_IFDIR
	if changesFolder(d.Op, host) {
		folder := Grant{Path: filepath.Dir(name), Resolved: filepath.Dir(host.path), Writable: true}
		if g.Missing = d.Op == MakeFolder && !j.Fit(folder.Resolved) && !plan.LooksLikeFile(name); !g.Missing {
			g, isDir = folder, true
		}
	}
	g.Folder = isDir || g.Missing
	switch {
	case j.withholdKeys(d, name):
	case hostpath.WithinAny(g.Resolved, xdg.All()):
		d.Cause, d.Reason = Protected, "isolate keeps its own files there"
	case g.Writable && hostpath.Within(g.Resolved, "/sys"):
		d.Cause, d.Reason = Protected, "kernel settings cannot be made writable"
	case d.Cause == Socket && j.isControlSocket(name, host.path):
		d.Advice = "no flag is suggested: whoever can use that socket can act as you on the host"
	case host.kind == unix.S_IFBLK || slices.Contains(memoryDevices[:], host.path):
		d.Advice = "no flag is suggested: that device gives access to the whole host"
	case d.Cause == Device || isDir && hostpath.Within(g.Resolved, "/dev") && j.Fit(g.Resolved) && !hostpath.Within(g.Resolved, "/dev/shm"):
		d.Cause, d.Flags = Device, "--device "+danger.Quote(g.Path)
	case isDir && !j.Fit(g.Resolved):
		d.Advice = "no flag is suggested: " + report.Printable(g.Resolved) + " holds too much else, so grant only what the command needs of it"
	default:
		d.Grant, d.Flags = g, g.Flag()
	}
	if j.plan.Policy.Ring() == 3 && d.Flags != "" && (g.Writable || d.Cause == Device) {
		d.Cause, d.Flags = Ring, "--trust 0.6 "+d.Flags
	}
}

// Fit reports whether a resolved folder of the host's is narrow enough to be offered
// whole. One that holds keys, many programs' files or the workspace is not.
func (j *Judge) Fit(dir string) bool {
	return !j.places.Crowded(dir) && !j.places.HoldsKeys(dir) && !hostpath.Within(j.plan.Root, dir) &&
		(j.host.avoids(dir) || !hostview.HasKeysAtTop(dir))
}

// withholdKeys takes the flags from d if its path, or the name that leads there, holds keys.
func (j *Judge) withholdKeys(d *Denial, name string) (withheld bool) {
	if !j.places.HoldsKeys(d.Path) && !j.places.HoldsKeys(name) {
		return false
	}
	d.Cause, d.Grant, d.Flags, d.Advice = Keys, Grant{}, "", "no flag is suggested: keys or logins are kept there"
	return true
}

func (j *Judge) isControlSocket(names ...string) bool {
	return slices.ContainsFunc(names, func(path string) bool {
		base := filepath.Base(path)
		return path == j.plan.Caller.Environ.Get("SSH_AUTH_SOCK") || slices.ContainsFunc(controlSockets[:], func(pattern string) bool {
			alone, _ := filepath.Match(pattern, base) // the patterns are well-formed
			withFolder, _ := filepath.Match(pattern, filepath.Base(filepath.Dir(path))+"/"+base)
			return alone || withFolder
		})
	})
}
