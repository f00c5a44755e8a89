package plan

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// systemPaths are shown read-only, where the host has them.
var systemPaths = [...]string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix", "/run/current-system", "/snap",
}

// cpuFolder is where lscpu, OpenMP and BLAS libraries count cores.
const cpuFolder = "/sys/devices/system/cpu"

var devices = [...]string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

var devLinks = [...]hostpath.Link{
	{Path: "/dev/fd", Target: "/proc/self/fd"},
	{Path: "/dev/stdin", Target: "/proc/self/fd/0"},
	{Path: "/dev/stdout", Target: "/proc/self/fd/1"},
	{Path: "/dev/stderr", Target: "/proc/self/fd/2"},
	{Path: "/dev/ptmx", Target: "pts/ptmx"},
}

// procReadOnly are the settings that the owner of a namespace may write. The rest
// of /proc is out of an ordinary user's reach.
var procReadOnly = [...]string{"sys", "pressure"}

// procMasked tell of the host's memory, keys, hardware or other processes, or
// control them.
var procMasked = [...]string{
	"acpi", "allocinfo", "asound", "dynamic_debug", "interrupts", "kallsyms", "kcore", "key-users", "keys", "kmsg",
	"kpagecgroup", "kpagecount", "kpageflags", "latency_stats", "mtrr", "pagetypeinfo", "sched_debug", "scsi",
	"slabinfo", "timer_list", "timer_stats", "vmallocinfo",
	"cmdline", // the kernel's, where cloud images are given secrets
}

// addDefaults adds what every sandbox has, around what the policy granted.
func (l *Plan) addDefaults(p *policy.Policy) error {
	if l.System != nil {
		l.addImageFiles()
	} else {
		for _, path := range systemPaths {
			l.addSystemPath(path)
		}
		l.addCertificates()
		l.addEtc()
	}
	l.addSystemPath(cpuFolder)

	if err := l.addProc(p); err != nil {
		return err
	}

	for _, path := range devices {
		l.addDefault(nsinit.Mount{Kind: nsinit.Device, Source: path, Target: path, Optional: path != "/dev/null", System: true})
	}
	for _, link := range devLinks {
		l.addDefault(nsinit.Mount{Kind: nsinit.Symlink, Target: link.Path, Source: link.Target})
	}
	if len(l.GrantedWithin("/dev/pts")) > 0 {
		l.Noticef("the grant of /dev/pts has no effect: commands get terminals of their own, and never the host's")
	}
	l.Add(nsinit.Mount{Kind: nsinit.Ptys, Target: "/dev/pts"})

	for _, path := range [...]string{"/tmp", "/var/tmp", "/dev/shm"} {
		l.addScratch(path, 0o1777)
	}
	l.addScratch(l.Home, 0o700)
	if l.Root == "" {
		l.addScratch(ScratchRoot, 0o755)
	}
	return nil
}

// addProc mounts /proc. Root owns its entries, whose modes are the same in every
// mount of it, so that a chmod inside would reach the host. For root, all of it is
// read-only; or, where debuggers and nested sandboxes must write to a process's
// files, each entry but those.
func (l *Plan) addProc(p *policy.Policy) error {
	proc, readOnly := nsinit.Mount{Kind: nsinit.Proc, Target: "/proc", Writable: true}, procReadOnly[:]
	if l.Caller.UID == 0 {
		readOnly, proc.Writable = nil, p.Sandbox().Seccomp != "default"
		if proc.Writable {
			entries, err := os.ReadDir("/proc")
			if err != nil {
				return err
			}
			for _, entry := range entries {
				if name := entry.Name(); entry.Type() != os.ModeSymlink && (name[0] < '0' || name[0] > '9') {
					readOnly = append(readOnly, name)
				}
			}
		}
	}
	l.Add(proc)
	for _, name := range readOnly {
		l.covers = append(l.covers, nsinit.Mount{Kind: nsinit.Pin, Target: "/proc/" + name, Optional: true, System: true})
	}
	for _, name := range procMasked {
		l.covers = append(l.covers, nsinit.Mount{Kind: nsinit.Mask, Target: "/proc/" + name, Optional: true, System: true})
	}
	return nil
}

// addDefault adds m unless a grant shows the host's own file there.
func (l *Plan) addDefault(m nsinit.Mount) {
	if !slices.ContainsFunc(l.granted, func(g nsinit.Mount) bool { return hostpath.Within(m.Target, g.Target) }) {
		l.tree = append(l.tree, m)
	}
}

// addScratch makes a folder private, unless the policy names exactly that one.
func (l *Plan) addScratch(path string, mode uint32) {
	if granted, _ := l.Granted(path); !granted {
		l.Add(nsinit.Mount{Kind: nsinit.Scratch, Target: path, Mode: mode, Optional: l.Visible(path)})
	}
}

// addSystemPath shows a path of the system's, if the host has it.
func (l *Plan) addSystemPath(path string) {
	var st unix.Stat_t
	switch err := unix.Lstat(path, &st); {
	case err != nil:
	case st.Mode&unix.S_IFMT == unix.S_IFLNK:
		l.addSystemLink(path)
	default:
		l.addDefault(nsinit.Mount{Kind: nsinit.Bind, Source: path, Target: path, Mode: st.Mode & unix.S_IFMT, Optional: true, System: true})
	}
}

func (l *Plan) addSystemLink(path string) {
	r, err := l.Resolve(path)
	if err != nil || r.Missing != "" {
		return
	}
	switch {
	case l.Visible(r.Path):
	case hostpath.Within(path, "/etc"):
		l.addDefault(nsinit.Mount{Kind: nsinit.Bind, Source: r.Path, Target: path, Optional: true})
		return
	default:
		// Such as /opt on image-based systems, which leads to /var/opt. Mounted under the
		// symlink's name, it would not lead to a workspace in there.
		l.addDefault(nsinit.Mount{Kind: nsinit.Bind, Source: r.Path, Target: r.Path, Optional: true})
	}
	target := r.Path
	if len(r.Links) == 1 && r.Links[0].Path == path {
		target = r.Links[0].Target
	}
	l.addDefault(nsinit.Mount{Kind: nsinit.Symlink, Source: target, Target: path})
}
