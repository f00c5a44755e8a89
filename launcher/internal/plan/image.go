package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// A System is what takes the place of the host's system folders and toolchains. Whoever
// made it is not trusted.
type System interface {
	// Root returns the overlay that is the sandbox's root.
	Root() nsinit.Mount
	// Env returns the variables that its programs expect, as NAME=VALUE.
	Env() []string
	// ReadFile returns the content of one of its regular files, if it has that.
	ReadFile(path string) (string, bool)
	// HasFolder reports whether it has a folder.
	HasFolder(path string) bool
}

// imagePath is the PATH of an image that sets none.
const imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// rootHome is root's home in an image.
const rootHome = "/root"

// packageSettings let package managers work as a root that has no capability. Each is
// added where the image has its folder.
var packageSettings = [...]struct{ path, text string }{
	// There is no other user for apt to download as.
	{"/etc/apt/apt.conf.d/00isolate", "APT::Sandbox::User \"root\";\n"},
	// To sync a file, dpkg opens it for writing again, which fails if it is read-only.
	{"/etc/dpkg/dpkg.cfg.d/isolate", "force-unsafe-io\n"},
}

// IDs returns the user and the group that commands run as.
func (l *Plan) IDs() (uid, gid int) {
	if l.Policy.Sandbox().AsRoot {
		return 0, 0
	}
	return l.Caller.UID, l.Caller.GID
}

// InImage reports whether the file at path is an image's, and no mount's.
func (l *Plan) InImage(path string) bool {
	m := l.MountAt(path)
	return l.System != nil && (m.Target == "" || m.Kind == nsinit.Folder || m.Kind == nsinit.File)
}

// addImageFiles adds to an image's /etc what is particular to the sandbox.
func (l *Plan) addImageFiles() {
	uid, gid := l.IDs()
	for _, file := range l.madeUpFiles() {
		own, has := l.System.ReadFile(file.Target)
		switch name := filepath.Base(file.Target); {
		case !has || name == "hosts":
		case name == "nsswitch.conf" || l.Policy.Sandbox().AsRoot:
			continue // root's packages add accounts, which must last where the system is kept
		case name == "passwd":
			file.Source = withAccount(own, file.Source, uid)
		case name == "group":
			file.Source = withAccount(own, file.Source, gid)
		}
		l.addDefault(file)
	}
	l.addDefault(nsinit.Mount{Kind: nsinit.Symlink, Target: "/etc/mtab", Source: "/proc/self/mounts"})
	for _, setting := range packageSettings {
		if l.Policy.Sandbox().AsRoot && l.System.HasFolder(filepath.Dir(setting.path)) {
			l.addDefault(nsinit.Mount{Kind: nsinit.File, Target: setting.path, Source: setting.text})
		}
	}
}

// withAccount returns an image's passwd or group file, after the line of ours that is
// about id. The first line that matches is the one that counts.
func withAccount(theirs, ours string, id int) string {
	for line := range strings.Lines(ours) {
		if fields := strings.Split(line, ":"); fields[2] == strconv.Itoa(id) {
			return line + theirs
		}
	}
	return theirs
}

// setImageEnv lets an image's variables replace those of the host's that describe its
// system. What the policy sets or passes by name stays.
func (l *Plan) setImageEnv() {
	pairs := []string{"PATH=" + imagePath}
	for _, pair := range slices.Clone(l.Env) {
		// An image seldom has another locale, and programs complain of one that is missing.
		if name, _, _ := strings.Cut(pair, "="); (name == "LANG" || strings.HasPrefix(name, "LC_")) && !isBuiltInLocale(l.Env.Get(name)) {
			pairs = append(pairs, name+"=C.UTF-8")
		} else if name == "SHELL" {
			pairs = append(pairs, "SHELL=/bin/sh")
		}
	}
	if l.Policy.Sandbox().AsRoot {
		pairs = append(pairs, "USER=root", "LOGNAME=root")
	}
	for _, pair := range append(pairs, l.System.Env()...) {
		if name, value, _ := strings.Cut(pair, "="); name != "HOME" && !l.Policy.NamesVariable(name) {
			l.Env.Set(name, value)
		}
	}
}

func isBuiltInLocale(name string) bool { return name == "" || name == "C" || name == "POSIX" }

// useRootsHome gives root the image's own home, with the tools that are installed there.
// It does not if the policy shows settings in the caller's home, such as ~/.npmrc, which
// programs would then not find.
func (l *Plan) useRootsHome() {
	isSetting := func(m nsinit.Mount) bool {
		isWorkspace := l.Root != "" && (hostpath.Within(m.Target, l.Root) || hostpath.Within(l.Root, m.Target))
		return m.Target == l.Home || strings.HasPrefix(m.Target, l.Home+"/.") && !isWorkspace
	}
	if !l.Policy.Sandbox().AsRoot || l.Policy.NamesVariable("HOME") || slices.ContainsFunc(l.granted, isSetting) {
		return
	}
	l.Remove(l.Home)
	l.addDefault(nsinit.Mount{Kind: nsinit.Folder, Target: rootHome})
	l.Env.Set("HOME", rootHome)
	l.HomeInside, l.PrivateHome = rootHome, false // it lasts as long as the rest of the system
}

// GuardRootFolder keeps a root folder from being changed through a grant. It must follow
// the file rules and the masks.
func (l *Plan) GuardRootFolder() error {
	if l.Policy.Sandbox().Rootfs == "" {
		return nil
	}
	dir := l.System.Root().Lower[0]
	if m := l.MountAt(dir); hostpath.Within(dir, l.Root) && m.Kind != nsinit.Bind || l.holdsMask(dir) {
		return fmt.Errorf("the root folder %s would get round the workspace's file rules, masks or deferred writes\n  move it out of the workspace", report.Printable(dir))
	}
	l.pin(dir)
	return nil
}

// holdsMask reports whether a mask covers a host folder, or something in it.
func (l *Plan) holdsMask(dir string) bool {
	return slices.ContainsFunc(l.covers, func(m nsinit.Mount) bool {
		return m.Kind == nsinit.Mask && !m.System && (hostpath.Within(m.Target, dir) || hostpath.Within(dir, m.Target))
	})
}
