package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/spelling"
)

// RootNone is the [Sandbox.Root] of a sandbox without a workspace.
const RootNone = "none"

// WriteMode says where writes to the workspace go.
type WriteMode string

// The write modes.
const (
	WritesAuto    WriteMode = ""        // direct, or apply where file rules need it
	WritesDirect  WriteMode = "direct"  // straight to the host
	WritesApply   WriteMode = "apply"   // to a delta that is merged on close
	WritesKeep    WriteMode = "keep"    // to a delta that is left for review
	WritesDiscard WriteMode = "discard" // to a delta that is dropped
)

// Backend says what a sandbox is made of.
type Backend string

// The back ends.
const (
	BackendDefault    Backend = ""           // auto for `isolate run` and `isolate wasm run`, and otherwise namespaces
	BackendAuto       Backend = "auto"       // namespaces, or Landlock on a host that never grants them
	BackendNamespaces Backend = "namespaces" // Linux namespaces
	BackendLandlock   Backend = "landlock"   // Landlock and a supervisor, which enforce less
)

// Sandbox is the [sandbox] table, but for its mounts: see [Policy.Mounts].
type Sandbox struct {
	// Root is the workspace: an absolute path, [RootNone], or "" to find it.
	Root string
	// Workdir is absolute, or "" for the default.
	Workdir string
	// Home names a home folder that is kept between runs; "" throws it away.
	// It is safe as a file name.
	Home string
	// Image, a reference whose path if any is absolute, or else the folder Rootfs takes the
	// place of the host's system and toolchains. Both are empty by default.
	Image, Rootfs string
	// Images are patterns for the images that a child policy may choose.
	Images []string
	// AsRoot makes commands uid 0, with no capability, in a system that they may change
	// until the sandbox ends. It needs Image or Rootfs.
	AsRoot bool
	// Devices are absolute paths.
	Devices []string
	// Toolchains and Caches, both true by default, show those of the host.
	Toolchains, Caches bool
	// Seccomp is "default", "debug", "nested" or an absolute file name.
	Seccomp string
	// Backend is left to the front end by default.
	Backend Backend
	// Writes is automatic by default.
	Writes WriteMode
	// Explain records what the kernel denies to commands, and the flag that would allow it.
	Explain bool
	// Ask makes a denied path or host wait until a person allows or refuses it.
	Ask bool
}

// Sandbox returns a copy of the [sandbox] table.
func (p *Policy) Sandbox() Sandbox {
	s := p.sandbox
	s.Devices, s.Images = slices.Clone(s.Devices), slices.Clone(s.Images)
	return s
}

func sandboxKeys() []key {
	return []key{
		// Not even a subfolder is narrower: it could be the folder of git's
		// hooks, and it would shift every anchored file rule.
		single("sandbox.root", text(parseRoot), func(p *Policy) *string { return &p.sandbox.Root },
			func(child, _ string) bool { return child == RootNone }),
		// The working folder is looked up inside the sandbox and grants nothing.
		single("sandbox.workdir", text(parsePath), func(p *Policy) *string { return &p.sandbox.Workdir },
			func(_, _ string) bool { return true }),
		single("sandbox.home", text(parseHome), func(p *Policy) *string { return &p.sandbox.Home },
			func(child, _ string) bool { return child == "" }),
		configFilesKey(),
		list("sandbox.read_only", text(parsePath), func(p *Policy) *[]string { return &p.mounts.readOnly }).
			narrowedBy(readOnlyWithin),
		list("sandbox.read_write", text(parsePath), func(p *Policy) *[]string { return &p.mounts.readWrite }).
			narrowedBy(grantsWithin(FileWrite)),
		list("sandbox.devices", text(parsePath), func(p *Policy) *[]string { return &p.sandbox.Devices }),
		single("sandbox.toolchains", boolean(), func(p *Policy) *bool { return &p.sandbox.Toolchains }, onlyOff),
		single("sandbox.caches", boolean(), func(p *Policy) *bool { return &p.sandbox.Caches }, onlyOff),
		single("sandbox.seccomp", text(parseSeccomp), func(p *Policy) *string { return &p.sandbox.Seccomp },
			func(child, parent string) bool { return child == "default" && parent[0] != '/' }),
		single("sandbox.backend", keyword[Backend]("auto", "namespaces", "landlock"), func(p *Policy) *Backend { return &p.sandbox.Backend },
			ordered(BackendNamespaces, BackendDefault, BackendAuto, BackendLandlock)),
		// Whoever reads the report learns which of the paths that were tried exist on the host.
		single("sandbox.explain", boolean(), func(p *Policy) *bool { return &p.sandbox.Explain }, onlyOff),
		single("sandbox.ask", boolean(), func(p *Policy) *bool { return &p.sandbox.Ask }, onlyOff),
	}
}

func parseRoot(s string, from origin) (string, error) {
	if strings.EqualFold(strings.TrimSpace(s), RootNone) {
		return RootNone, nil
	}
	return parsePath(s, from)
}

func parseHome(s string, _ origin) (string, error) {
	s = strings.TrimSpace(s)
	if len(s) > 64 || strings.HasPrefix(s, ".") || strings.HasPrefix(s, "-") || !madeOf(s, "._-") {
		return "", fmt.Errorf("%q is not a name for a kept home: use up to 64 letters, digits, dots, dashes and underscores, not a path", s)
	}
	return s, nil
}

// madeOf reports whether s has only ASCII letters, digits and the extra bytes.
func madeOf(s, extra string) bool {
	for _, c := range []byte(s) {
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && (c < '0' || c > '9') && strings.IndexByte(extra, c) < 0 {
			return false
		}
	}
	return true
}

// parseSeccomp takes a bare word for a profile's name, so that a file in the
// workspace can never stand in for a mistyped one.
func parseSeccomp(s string, from origin) (string, error) {
	if strings.ContainsAny(s, "/.") {
		if from.child {
			return "", errNamesFile(s)
		}
		return parsePath(s, from)
	}
	profiles := []string{"default", "debug", "nested"}
	name, err := parseKeyword(s, profiles...)
	if err != nil {
		return "", fmt.Errorf("unknown profile %q %s; a file needs a dot or a slash in its name", s, spelling.Hint(s, profiles))
	}
	return name, nil
}

func errNamesFile(name string) error {
	return fmt.Errorf("a child policy cannot name the file %q", name)
}
