package diagnose

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostmounts"
)

// host holds the facts that tell one cause of an errno from another.
type host struct {
	oldKernel         bool
	noProc            bool
	hasUserNamespaces bool
	forbidden         string // a kind of namespace whose limit is 0
	cloneOff          bool
	apparmorRestricts bool // and our profile is not in force
	confined          bool // by an AppArmor profile
	admin             bool // holds CAP_SYS_ADMIN
	rootUnmappable    bool // root, without CAP_SETFCAP
	filtered          bool // by seccomp
	container         bool
	procMasked        bool
	chrooted          bool
	onInitramfs       bool
}

func readHost() host {
	_, supported := Kernel()
	profile := read("/proc/self/attr/apparmor/current")
	h := host{
		oldKernel:         !supported,
		noProc:            !exists("/proc/self"),
		hasUserNamespaces: exists("/proc/self/ns/user"),
		cloneOff:          read("/proc/sys/kernel/unprivileged_userns_clone") == "0",
		apparmorRestricts: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" && !strings.HasPrefix(profile, "isolate "),
		confined:          strings.HasSuffix(profile, "(enforce)"),
		filtered:          strings.Contains(read("/proc/self/status"), "\nSeccomp:\t2"),
		container:         exists("/.dockerenv") || exists("/run/.containerenv") || os.Getenv("KUBERNETES_SERVICE_HOST") != "",
	}
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		if read("/proc/sys/user/max_"+kind+"_namespaces") == "0" {
			h.forbidden = kind
			break
		}
	}
	var caps [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]) == nil {
		h.admin = caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
		h.rootUnmappable = os.Geteuid() == 0 && caps[0].Effective&(1<<unix.CAP_SETFCAP) == 0
	}
	mounts, err := hostmounts.Read()
	h.chrooted = err == nil
	for _, m := range mounts {
		switch {
		case m.Mountpoint == "/":
			h.chrooted, h.onInitramfs = false, m.FSType == "rootfs"
		case masksProc(m):
			h.procMasked = true
		}
	}
	return h
}

// Kernel returns the running kernel's release, and whether it is new enough.
func Kernel() (release string, supported bool) {
	var u unix.Utsname
	if err := unix.Uname(&u); err != nil {
		return "unknown", false
	}
	release = unix.ByteSliceToString(u.Release[:])
	return release, supportedRelease(release)
}

func supportedRelease(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major > 5 || major == 5 && minor >= 15)
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// read returns "" for a file that this kernel lacks.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// MayRefuseLate reports whether the host could grant namespaces and then refuse what is done
// in them. It is quick, and errs towards true, but may miss a mount that was made since this
// process began. The start then fails, and names the cause.
func MayRefuseLate() bool {
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err != nil || mode != unix.SECCOMP_MODE_DISABLED {
		return true
	}
	label := strings.Trim(read("/proc/self/attr/current"), "\x00\n")
	if label != "" && label != "kernel" && !strings.HasPrefix(label, "unconfined") || read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" {
		return true
	}
	mounts, err := hostmounts.Last()
	return err != nil || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return masksProc(m) || m.FSType == "rootfs" })
}

// masksProc reports whether a mount covers a part of /proc. The kernel keeps two folders
// there empty for mounting on, which do not count.
func masksProc(m *mountinfo.Info) bool {
	return strings.HasPrefix(m.Mountpoint, "/proc/") && m.Mountpoint != "/proc/sys/fs/binfmt_misc" && m.Mountpoint != "/proc/fs/nfsd"
}
