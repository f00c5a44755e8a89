package hostview

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// applicationFolders are where people unpack programs, each into a folder of its own.
var applicationFolders = [...]string{"~/.local/opt", "~/.local/stow", "~/.local/lib", "~/.local/libexec", "~/opt", "~/.opt", "~/apps", "~/Applications"}

// Such a program may keep its settings and its data beside its code. So only these
// folders of it are shown, with its programs and the files of these kinds.
var (
	codeFolders    = [...]string{"bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include", "jre", "jbr", "locales", "resources", "runtime", "_internal"}
	codeExtensions = [...]string{".so", ".jar", ".dll", ".pak", ".wasm"}
)

// maxApplicationParts bounds the mounts that one application can cause.
const maxApplicationParts = 64

// addApplication shows the code of the unpacked application that holds a resolved path, if any.
func (b *builder) addApplication(path string) {
	for _, dir := range b.applications() {
		rest, inside := strings.CutPrefix(path, dir+"/")
		if name, _, nested := strings.Cut(rest, "/"); inside && nested {
			b.addCode(dir + "/" + name)
		}
	}
}

func (b *builder) addCode(root string) {
	if slices.Contains(b.unpacked, root) || !b.fit(root) {
		return
	}
	b.unpacked = append(b.unpacked, root)
	parts := slices.DeleteFunc(hostpath.List(root), func(e fs.DirEntry) bool { return !isCode(root + "/" + e.Name()) })
	for _, e := range parts[:min(len(parts), maxApplicationParts)] {
		if r, ok := b.trusted(root + "/" + e.Name()); ok && hostpath.Within(r.Path, root) && (len(r.Links) == 0 || isCode(r.Path)) {
			b.show(r)
			for _, inner := range hostpath.List(r.Path) {
				// A library may be called libsecret.so or token.py.
				if name := inner.Name(); !isLibrary(name) && !slices.Contains(words(".py .js .rb .h"), filepath.Ext(name)) {
					b.coverStray(r.Path, inner)
				}
			}
		}
	}
}

// isCode judges an entry at the top of an application's folder.
func isCode(path string) bool {
	name := filepath.Base(path)
	if isFolder(path) {
		return slices.Contains(codeFolders[:], name)
	}
	// Archives from other systems mark every file as a program, settings too.
	return isLibrary(name) || isProgram(path) && filepath.Ext(name) == "" && !looksSecret(name)
}

func isLibrary(name string) bool {
	return slices.Contains(codeExtensions[:], filepath.Ext(name)) || strings.Contains(name, ".so.")
}

// addNodeModules shows the outermost node_modules that holds a resolved path, and reports
// whether there is one. The project around it stays out of sight.
func (b *builder) addNodeModules(path string) bool {
	project, _, found := strings.Cut(path, "/node_modules/")
	modules := project + "/node_modules"
	if !found || !b.show(hostpath.Resolved{Path: modules}) {
		return false
	}
	// Bundlers cache compiled code here, with the values of the project's .env in it.
	b.addSecrets(modules, words(".cache .vite .vite-temp .prisma .npmrc .env"))
	return true
}
