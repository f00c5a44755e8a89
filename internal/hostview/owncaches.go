package hostview

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// OwnCaches holds a workspace's whole caches, for sandboxes that can have no overlay. Each is
// the folder STORE/v1/KEY/NAME, which commands write directly.
type OwnCaches struct{ dir *os.File }

// OpenOwnCaches opens those of a workspace. gc leaves them alone until Close.
func OpenOwnCaches(store, workspace string) (*OwnCaches, error) {
	// A new project at an old path must not inherit what the old one left.
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, workspace, 0, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return nil, err
	}
	dir, err := openInStore(store, fmt.Sprint("own\x00", workspace, "\x00", st.Ino, st.Btime.Sec, st.Btime.Nsec))
	if err != nil {
		return nil, err
	}
	return &OwnCaches{dir}, nil
}

// Close lets gc remove them.
func (o *OwnCaches) Close() { o.dir.Close() }

// Folder returns the folder that stands for c, and makes it if need be.
func (o *OwnCaches) Folder(c Cache) (string, error) {
	dir := o.dir.Name() + "/" + c.Name
	return dir, makeFolder(dir)
}

// Filled reports whether an earlier run has put something in the folder for c.
func (o *OwnCaches) Filled(c Cache) bool {
	dir, err := os.Open(o.dir.Name() + "/" + c.Name)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == nil
}

// WorksReadOnly reports whether the tool can use what is in the cache without writing to it.
func (c Cache) WorksReadOnly() bool {
	return slices.Contains(words("go-mod cargo-registry cargo-git maven maven-wrapper site"), family(c.Name))
}

// HoldsInstalled reports whether the folder holds installed packages, which no tool would
// download again by itself.
func (c Cache) HoldsInstalled() bool { return family(c.Name) == "site" }

// Variable returns the one that moves the cache, or "".
func (c Cache) Variable() string {
	return map[string]string{
		"go-build": "GOCACHE", "go-mod": "GOMODCACHE", "pip": "PIP_CACHE_DIR", "uv": "UV_CACHE_DIR", "pre-commit": "PRE_COMMIT_HOME",
	}[c.Name]
}

// WithLogins returns the paths in the host's cache that the layer covers.
func (p *PublicLayer) WithLogins() (paths []string) {
	var copies search
	dir := p.dir.Name() + "/copies"
	copies.walk(dir, "*")
	for _, name := range copies.found {
		paths = append(paths, p.cache.Path+strings.TrimPrefix(name, dir))
	}
	return paths
}
