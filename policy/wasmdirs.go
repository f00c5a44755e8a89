package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// WasmDir is an item of wasm.dirs: a folder that a WASM guest is granted, and finds
// open when it starts. Native commands get nothing from it.
type WasmDir struct {
	// Host is absolute and clean. Symlinks in it are not resolved.
	Host string
	// Guest is the name that the guest knows the folder by.
	Guest string
	// ReadOnly is set for a folder that is granted for reading alone.
	ReadOnly bool
}

// WasmDirs returns wasm.dirs, in the order in which the folders were given.
func (p *Policy) WasmDirs() []WasmDir { return slices.Clone(p.wasmDirs) }

// wasmDirsKey lets a child policy preopen, under any name, what its parent grants a guest.
func wasmDirsKey() key {
	return list("wasm.dirs", codec[WasmDir]{shapeText, parseWasmDir, formatWasmDir}, func(p *Policy) *[]WasmDir { return &p.wasmDirs }).
		narrowedBy(func(child, parent *Policy) error { return parent.Guest().coversAll(child.wasmDirGrants()) })
}

// parseWasmDir reads HOST[::GUEST][:ro].
func parseWasmDir(s string, from origin) (dir WasmDir, err error) {
	if !strings.HasSuffix(s, "::ro") { // which names the folder "ro"
		s, dir.ReadOnly = strings.CutSuffix(s, ":ro")
	}
	host, named := s, false
	// The last "::" divides, since a path that was made absolute may have gained one.
	if i := strings.LastIndex(s, "::"); i >= 0 {
		host, dir.Guest, named = s[:i], s[i+2:], true
	}
	if dir.Host, err = parsePath(host, from); err != nil {
		return dir, err
	}
	switch {
	case named:
	case host[0] == '~':
		dir.Guest = dir.Host
	case host[0] == ':':
		dir.Guest = "./" + host // or the name would run into the "::" when it is written out
	default:
		dir.Guest = host
	}
	if dir.Guest == "" {
		return dir, errors.New(`the guest's name for the folder is empty: write HOST, HOST::GUEST, or either with ":ro" after it`)
	}
	// A misspelt ":ro" would be taken for a part of the name, and leave the folder writable.
	if last := filepath.Base(dir.Guest); last != filepath.Base(dir.Host) && (dir.Guest == "ro" && !dir.ReadOnly || strings.Contains(strings.TrimSuffix(last, ":"), ":")) {
		return dir, fmt.Errorf(`the guest's name for the folder would be %q: to make it read-only, end with ":ro", as in HOST::GUEST:ro`, dir.Guest)
	}
	return dir, nil
}

func formatWasmDir(dir WasmDir) string {
	if dir.ReadOnly {
		return dir.Host + "::" + dir.Guest + ":ro"
	}
	return dir.Host + "::" + dir.Guest
}

// wasmDirGrants returns the capabilities that wasm.dirs is short for.
func (p *Policy) wasmDirGrants() (grants []Capability) {
	for _, dir := range p.wasmDirs {
		grants = append(grants, Capability{FileRead, treePattern(dir.Host)})
		if !dir.ReadOnly {
			grants = append(grants, Capability{FileWrite, treePattern(dir.Host)})
		}
	}
	return grants
}
