package identity

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/signs"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// Only a listener can let a folder have a set-id bit, and a command that has one cannot
// add its own. So it gets one only where there is a sign that it will need it.

// SetgidSign returns the path that shows that a command starting in dir will meet setgid
// folders: such a folder, or the config of a shared repository. It is empty if none does.
func SetgidSign(l *plan.Plan, dir string) string {
	folders, configs := []string{dir}, slices.Clone(l.GitConfigs)
	if l.Root != "" {
		folders, configs = append(folders, l.Root, l.Root+"/.git"), append(configs, l.Root+"/.git/config")
	}
	for _, m := range l.Mounts() {
		if m.Kind == nsinit.Bind && !m.System && (m.Writable || m.Ino != 0) {
			folders = append(folders, m.Source)
		}
	}
	for _, folder := range folders {
		var st unix.Stat_t
		if unix.Stat(folder, &st) == nil && st.Mode&(unix.S_IFMT|unix.S_ISGID) == unix.S_IFDIR|unix.S_ISGID {
			return folder
		}
	}
	if i := slices.IndexFunc(configs, mentionsSharing); i >= 0 {
		return configs[i]
	}
	return ""
}

// mentionsSharing reports whether a git config file may set core.sharedRepository, under
// which git makes each new folder setgid.
func mentionsSharing(config string) bool {
	return strings.Contains(strings.ToLower(signs.ReadStart(config)), "sharedrepository")
}

// modePrograms set, copy or unpack the modes of folders.
var modePrograms = [...]string{"chmod", "cp", "mv", "rsync", "tar", "bsdtar", "cpio", "unzip", "tarfile", "dpkg-deb"}

// setgidArguments ask a program for the bit.
var setgidArguments = [...]string{
	"--shared", "core.sharedRepository", "g+s", "g+ws", "g+rwxs", "2775", "2770", "2755", "2750", "02775", "02770", "02755", "02750",
}

// MaySetModes reports whether a command that starts in dir names something that can make
// a folder setgid: in its arguments or its script, or in the script file or makefile that
// args run. Most such files copy something, so there only a request for the bit counts.
func MaySetModes(l *plan.Plan, dir string, args []string, script string) bool {
	if text := strings.Join(args, " ") + " " + script; signs.HasWord(text, modePrograms[:]) || signs.HasWord(text, setgidArguments[:]) {
		return true
	}
	return signs.InFiles(l, dir, args, func(start string) bool {
		return !signs.IsProgram(start) && signs.HasWord(start, setgidArguments[:])
	})
}

// Chmod returns the handler that has b give folders their set-id bits. It refuses them to
// anything else, and tells violated. For root in an image it leaves the bits out instead,
// since many packages hold such a file.
func Chmod(l *plan.Plan, b backend.Backend, violated func(report.Violation)) func(execgate.Chmod) unix.Errno {
	return func(c execgate.Chmod) unix.Errno {
		err := b.ChmodFolder(c.Root, c.Dir, c.Path, c.Flags, c.Mode)
		if errors.Is(err, nsinit.ErrNotFolder) && l.Policy.Sandbox().AsRoot {
			err = b.ChmodFolder(c.Root, c.Dir, c.Path, c.Flags, c.Mode&^(unix.S_ISUID|unix.S_ISGID))
		}
		if err == nil {
			return 0
		}
		if errors.Is(err, nsinit.ErrNotFolder) {
			violated(SetIDDenial())
		} else if errno, ok := errors.AsType[unix.Errno](err); ok {
			return errno
		}
		return unix.EPERM
	}
}

// SetIDDenial reports a set-id bit that a file was refused. The file is not named, so that a
// tree of them makes one message.
func SetIDDenial() report.Violation {
	return report.Violation{
		Kind: report.KindCapability, Category: "setid",
		Detail: "denied: a setuid or setgid bit on a file: it would be live on the host",
		Hint:   "leave the bit out (for tar: --no-same-permissions), or set it outside the sandbox",
	}
}

// NoListenerHint explains a failure where [SetgidSign] found sign, or [MaySetModes] held
// and sign is empty, and no listener could be had.
func NoListenerHint(sign string) report.Violation {
	v := report.Violation{
		Kind: report.KindCapability, Category: "setid", Target: sign,
		Detail: "if the command gave a folder the setgid bit, that was refused: allowing it takes a seccomp listener, and this host has none to spare",
		Hint:   "leave the bit out, or set it outside the sandbox",
	}
	if sign != "" {
		v.Hint = "clear the bit outside the sandbox with: chmod -R g-s DIR, and unset git's core.sharedRepository"
	}
	return v
}
