package diagnose

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestExplain(t *testing.T) {
	for _, c := range []struct {
		step  string
		errno unix.Errno
		host  host
		want  string
	}{
		{"mount_setattr", unix.ENOSYS, host{oldKernel: true}, "Linux 5.15"},
		{"clone", unix.EINVAL, host{}, "CONFIG_USER_NS"},
		{"clone", unix.ENOSPC, host{forbidden: "net"}, "user.max_net_namespaces=16384"},
		{"clone", unix.ENOSPC, host{}, "limit on namespaces"},
		{"clone", unix.EAGAIN, host{}, "limit on processes"},
		{"clone", unix.EPERM, host{cloneOff: true, filtered: true}, "unprivileged_userns_clone=1"},
		{"clone", unix.EPERM, host{cloneOff: true, admin: true}, "no sysctl says why"},
		{"clone", unix.EPERM, host{container: true, filtered: true, apparmorRestricts: true}, "container's seccomp"},
		{"clone", unix.EPERM, host{filtered: true}, "inside isolate, use --backend auto"},
		{"clone", unix.EPERM, host{chrooted: true}, "in a chroot"},
		{"clone", unix.EACCES, host{apparmorRestricts: true}, "apparmor_parser"},
		{"write uid_map", unix.EPERM, host{apparmorRestricts: true}, "apparmor_parser"},
		{"mount tmpfs", unix.EACCES, host{apparmorRestricts: true}, "apparmor_parser"},
		{"mount tmpfs", unix.EACCES, host{container: true, confined: true}, "container's AppArmor"},
		{"mount proc", unix.EPERM, host{procMasked: true, apparmorRestricts: true}, "systempaths=unconfined"},
		{"pivot_root", unix.EINVAL, host{onInitramfs: true}, "switch_root"},
		{"clone", unix.ENOENT, host{noProc: true}, "/proc is not mounted"},
		{"write uid_map", unix.EPERM, host{rootUnmappable: true}, "CAP_SETFCAP"},
		{"mount /proc: proc", unix.EPERM, host{procMasked: true}, "systempaths=unconfined"},
		{"set the host name", unix.EPERM, host{filtered: true}, "ProtectHostname="},
		{"set the host name", unix.EPERM, host{filtered: true, container: true}, "seccomp=unconfined"},
		{"mount /usr", unix.ENOSYS, host{filtered: true}, "DynamicUser="},
		// Not the host's fault.
		{"mount /src/clone: open", unix.EACCES, host{filtered: true}, ""},
		{"mount /data", unix.ENOENT, host{apparmorRestricts: true, procMasked: true}, ""},
		{"open /data", unix.EACCES, host{apparmorRestricts: true}, ""},
		{"mount tmpfs", unix.EPERM, host{apparmorRestricts: true, admin: true}, ""},
	} {
		d := explain(failure{c.errno, c.step}, c.host)
		if !strings.Contains(d.Cause+d.Fix, c.want) || (d.Cause == "") != (c.want == "") || (d.Fix == "") != (c.want == "") {
			t.Errorf("%s: %v on %+v: %+v, want %q", c.step, c.errno, c.host, d, c.want)
		}
	}
	if d := Start(errors.New("clone: no errno")); d != (Diagnosis{}) {
		t.Errorf("without an errno: %+v", d)
	}
}

func TestSupportedRelease(t *testing.T) {
	for release, want := range map[string]bool{
		"5.15.0-91-generic": true, "6.1.0": true, "10.0": true, "5.15.167.4-microsoft-standard-WSL2": true,
		"5.14.0-427.el9.x86_64": false, "5.4.0": false, "4.19.0": false, "": false,
	} {
		if supportedRelease(release) != want {
			t.Errorf("%q: want %v", release, want)
		}
	}
}

func TestOnlyARefusalLasts(t *testing.T) {
	for _, c := range []struct {
		step  string
		errno unix.Errno
		host  host
		lasts bool
	}{
		{"clone", unix.EPERM, host{}, true},
		{"write uid_map", unix.EPERM, host{apparmorRestricts: true}, true},
		{"write setgroups", unix.EACCES, host{apparmorRestricts: true}, true},
		{"mount /proc", unix.EPERM, host{procMasked: true}, true},
		{"clone", unix.ENOSPC, host{forbidden: "user"}, true},
		{"clone", unix.ENOSPC, host{}, false},
		{"unshare the namespaces", unix.ENOSPC, host{}, false},
		{"clone", unix.EAGAIN, host{}, false},
		{"clone", unix.ENOMEM, host{}, false},
		{"mount /proc", unix.EMFILE, host{}, false},
		{"execute isolate-init", unix.EACCES, host{}, false},
	} {
		if got := (failure{c.errno, c.step + ": " + c.errno.Error()}).lasts(c.host); got != c.lasts {
			t.Errorf("%s with %v on %+v lasts: %v", c.step, c.errno, c.host, got)
		}
	}
}
