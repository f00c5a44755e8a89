package hostview

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// maxLinkedPrograms bounds the mounts that symlinks in one folder can cause.
const maxLinkedPrograms = 64

type builder struct {
	Host
	View
	// secrets are covered at the end, when it is known what is visible.
	secrets []string
	// examined are the folders that have been looked at as installations.
	examined []string
	// applications returns applicationFolders as paths; unpacked are those in them that are shown.
	applications func() []string
	unpacked     []string
}

// Toolchains returns the user's toolchains and their settings.
func (h Host) Toolchains() View {
	b := &builder{Host: h.withBounds()}
	b.applications = sync.OnceValue(func() []string { return h.locateAll(applicationFolders[:]) })
	b.addToolchains(true)
	for _, dir := range filepath.SplitList(h.getenv("PATH")) {
		b.addPathFolder(dir)
	}
	b.addVariables()
	for _, name := range placeVariables {
		if value := h.getenv(name); value != "" {
			b.Env = append(b.Env, name+"="+value)
		}
	}
	b.addSettings()
	b.coverSecrets()
	return b.View
}

// Secrets returns only the masks for what the sandbox shows in any case.
func (h Host) Secrets() View {
	b := &builder{Host: h.withBounds()}
	b.addToolchains(false)
	b.coverSecrets()
	return b.View
}

func (b *builder) visible(path string) bool {
	return hostpath.WithinAny(path, b.Shown) || b.Visible(path)
}

// show adds a trusted path, unless it is a folder that holds too much.
func (b *builder) show(r hostpath.Resolved) bool {
	if !b.visible(r.Path) {
		if kind, _ := kindOf(r.Path); kind != unix.S_IFDIR && kind != unix.S_IFREG || !b.fit(r.Path) {
			return false
		}
		b.Shown = append(slices.DeleteFunc(b.Shown, func(old string) bool { return hostpath.Within(old, r.Path) }), r.Path)
	}
	for _, link := range r.Links {
		if !slices.Contains(b.Links, link) {
			b.Links = append(b.Links, link)
		}
	}
	return true
}

func (b *builder) addToolchains(show bool) {
	b.secrets = slices.Clone(systemSecrets[:])
	for _, t := range toolchains() {
		root, ok := b.trusted(b.locate(t.places...))
		if !ok {
			continue
		}
		b.addSecrets(root.Path, t.secrets)
		switch {
		case !show:
		case t.parts == nil:
			b.show(root)
		default:
			if t.writes && !b.visible(root.Path) && !hostpath.Within(root.Path, b.Home) && !hostpath.Within(b.Home, root.Path) {
				b.Scratch = append(b.Scratch, root.Path)
			}
			for _, part := range matching(root.Path, t.parts) {
				if r, ok := b.trusted(b.locate(t.places...) + "/" + part); ok {
					b.show(r)
				}
			}
		}
	}
}

// matching returns names, with each that has a "*" replaced by what it matches in dir.
func matching(dir string, names []string) (found []string) {
	entries := sync.OnceValue(func() []fs.DirEntry { return hostpath.List(dir) })
	for _, name := range names {
		if !strings.Contains(name, "*") {
			found = append(found, name)
			continue
		}
		for _, e := range entries() {
			if matched, _ := filepath.Match(name, e.Name()); matched {
				found = append(found, e.Name())
			}
		}
	}
	return found
}

func (b *builder) addSecrets(root string, patterns []string) {
	for _, pattern := range patterns {
		dir, rest, wild := strings.Cut(pattern, "/*/")
		if !wild {
			b.secrets = append(b.secrets, root+"/"+pattern)
			continue
		}
		for _, e := range hostpath.List(root + "/" + dir) {
			b.secrets = append(b.secrets, root+"/"+dir+"/"+e.Name()+"/"+rest)
		}
	}
}

func (b *builder) coverSecrets() {
	for _, secret := range b.secrets {
		r, ok := b.trusted(secret)
		if !ok || !b.visible(r.Path) {
			continue
		}
		mask := File{Path: r.Path}
		switch filepath.Base(secret) {
		case "settings.xml":
			mask.Text = publicMavenSettings(readText(r.Path))
		case "npmrc":
			mask.Text = publicNpmrc(readText(r.Path))
		case "pip.conf":
			mask.Text = publicPipConfig(readText(r.Path))
		}
		b.Masked = append(b.Masked, mask)
	}
}

// isSystemFolder spares the usual entries of PATH any system call.
func isSystemFolder(dir string) bool {
	switch dir {
	case "/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/usr/local/sbin", "/usr/games", "/usr/local/games", "/snap/bin":
		return true
	}
	return false
}

func (b *builder) addPathFolder(dir string) {
	if isSystemFolder(dir) {
		return
	}
	r, ok := b.trusted(dir)
	if !ok || !isFolder(r.Path) {
		return
	}
	known := hostpath.WithinAny(r.Path, b.Shown)
	if known || b.addInstallation(r.Path) || b.Visible(r.Path) || b.addNodeModules(r.Path) {
		b.show(r)
		return
	}
	if !b.show(r) {
		return
	}
	linked := 0
	for _, e := range hostpath.List(r.Path) {
		if e.Type() != fs.ModeSymlink {
			b.coverStray(r.Path, e)
		} else if linked < maxLinkedPrograms && b.addLinkedProgram(r.Path+"/"+e.Name()) {
			linked++
		}
	}
	b.addApplication(r.Path + "/")
}

// coverStray masks an entry of a shown folder if it looks like a secret, or is a socket or
// a FIFO, which a read-only mount keeps nobody from using.
func (b *builder) coverStray(dir string, e fs.DirEntry) {
	path := dir + "/" + e.Name()
	if e.Type()&(fs.ModeSocket|fs.ModeNamedPipe) != 0 || e.Type() != fs.ModeSymlink && looksSecret(e.Name()) && !isProgram(path) {
		b.Masked = append(b.Masked, File{Path: path})
	}
}

// addInstallation shows the installation that has this folder of programs, if any.
func (b *builder) addInstallation(bin string) bool {
	prefix := filepath.Dir(bin)
	if base := filepath.Base(bin); base != "bin" && base != "condabin" || slices.Contains(b.examined, prefix) {
		return hostpath.WithinAny(prefix, b.Shown)
	}
	b.examined = append(b.examined, prefix)
	if !b.fit(prefix) {
		return false
	}
	i := slices.IndexFunc(installations[:], func(in installation) bool { return exists(prefix + "/" + in.mark) })
	// A checkout is someone's project, whatever else it is.
	if i < 0 || !b.visible(prefix) && exists(prefix+"/.git") && installations[i].mark != "pkg/tool" {
		return false
	}
	b.show(hostpath.Resolved{Path: prefix})
	b.addSecrets(prefix, words(installations[i].secrets))
	if installations[i].mark == "pyvenv.cfg" {
		b.addLinkedProgram(bin + "/python")
	}
	return true
}

// addLinkedProgram shows what a symlink on PATH leads to, if that is a program, and
// reports whether that took a mount. This is how pipx, uv and npm install tools.
func (b *builder) addLinkedProgram(link string) bool {
	r, ok := b.trusted(link)
	if !ok || !isProgram(r.Path) {
		return false
	}
	mounted := !b.visible(r.Path)
	if mounted && !b.addInstallation(filepath.Dir(r.Path)) && !b.addNodeModules(r.Path) {
		b.addApplication(r.Path)
	}
	return b.show(r) && mounted
}

// IsPublicBundle reports whether a file holds certificates, and no private key.
func IsPublicBundle(path string) bool {
	text := readText(path)
	return strings.Contains(text, "CERTIFICATE-----") && !strings.Contains(text, "PRIVATE KEY") && len(text) < maxTextFile
}

// Shows reports whether the view includes a resolved path.
func (v View) Shows(path string) bool { return hostpath.WithinAny(path, v.Shown) }

// Around returns what a program probably needs shown: its installation, or itself.
func (h Host) Around(program string) string {
	bin := filepath.Dir(program)
	if prefix := filepath.Dir(bin); filepath.Base(bin) == "bin" && h.withBounds().fit(prefix) {
		return prefix
	}
	return program
}
