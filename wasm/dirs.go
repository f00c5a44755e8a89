package wasm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/files"
)

// findPreopens puts the folders of wasm.dirs in the view. After them come those of the other
// file grants, under their own names, since "/" and "." are one name to wasi-libc.
func (r *run) findPreopens(others []files.Base) error {
	dirs := r.policy.WasmDirs()
	if len(dirs) == 0 {
		return nil
	}
	for _, dir := range dirs {
		path := r.view.Real(dir.Host)
		if err := r.checkPreopen(path, dir); err != nil {
			return fmt.Errorf("cannot open %s for the guest: %w", report.Printable(dir.Host), err)
		}
		r.addPreopen(files.Preopen{Path: path, Name: dir.Guest, ReadOnly: dir.ReadOnly})
	}
	r.warnOfWritableReadOnly()
	for _, base := range others {
		name := base.Path
		if info, err := os.Stat(name); err != nil || !info.IsDir() {
			name = filepath.Dir(name)
		}
		taken := slices.ContainsFunc(r.view.Preopens, func(p files.Preopen) bool { return filepath.Join("/", p.Name) == name })
		if !taken && !files.OfKernel(name) {
			r.addPreopen(files.Preopen{Path: r.view.Real(name), Name: name})
		}
	}
	return nil
}

// addPreopen takes a folder that is given twice under one name as one, since grants add up.
func (r *run) addPreopen(p files.Preopen) {
	for i, old := range r.view.Preopens {
		if old.Path == p.Path && old.Name == p.Name {
			r.view.Preopens[i].ReadOnly = old.ReadOnly && p.ReadOnly
			return
		}
	}
	r.view.Preopens = append(r.view.Preopens, p)
}

// checkPreopen returns why a folder cannot be preopened. path is where its trusted symlinks lead.
func (r *run) checkPreopen(path string, dir policy.WasmDir) error {
	resolved, err := hostpath.Resolve(path)
	var info os.FileInfo
	if err == nil {
		info, err = os.Stat(resolved.Path)
	}
	switch {
	case files.OfKernel(path) || files.OfKernel(resolved.Path):
		return errors.New("no guest can reach /proc, /sys or /dev")
	case hostpath.WithinAny(resolved.Path, slices.Concat(xdg.All(), r.hidden)):
		return errors.New("it is among isolate's own files")
	case err != nil && strings.Contains(dir.Guest, ":"): // as in Docker's HOST:GUEST
		return fmt.Errorf("%w\n  the form is: --dir HOST[::GUEST][:ro]", errors.Unwrap(err))
	case err != nil:
		return errors.Unwrap(err)
	case !info.IsDir():
		return fmt.Errorf("%w\n  give the folder around it with: %s", unix.ENOTDIR, report.Printable(r.dirFlag(filepath.Dir(dir.Host), "", dir.ReadOnly)))
	case len(resolved.Links) > 0:
		return fmt.Errorf("%s is a symlink that a sandboxed command could have made\n  if you mean where it leads, use: %s",
			report.Printable(resolved.Links[0].Path), report.Printable(r.dirFlag(resolved.Path, dir.Guest, dir.ReadOnly)))
	}
	return nil
}

// warnOfWritableReadOnly tells of each read-only folder that another grant makes writable. Only
// the paths that the guest names from that folder are then kept from being written.
func (r *run) warnOfWritableReadOnly() {
	guard, err := files.NewGuard(r.policy, r.view)
	if err != nil {
		return // the run fails with it later
	}
	for _, p := range r.view.Preopens {
		if !p.ReadOnly || !guard.GrantsTree(policy.FileWrite, p.Path) || guard.Level(p.Path, true) < policy.LevelWrite {
			continue
		}
		text := report.Printable(p.Path) + " is given as read-only, but the guest can write it through another grant"
		if rel, ok := r.view.Relative(p.Path); ok && rel != "" {
			text += "\n  protect it with: --file " + report.Printable(danger.Quote("read:/"+pathrules.Quote(rel)+"/"))
		}
		r.notify(text)
	}
}

// dirFlag returns the flag that preopens a host folder under a name, or under its path if
// that is empty.
func (r *run) dirFlag(folder, name string, readOnly bool) string {
	value := folder
	if rel, err := filepath.Rel(r.dir, folder); err == nil && rel == name {
		value = rel
	} else if name != "" && name != folder {
		value += "::" + name
	}
	if readOnly {
		value += ":ro"
	}
	return "--dir " + danger.Quote(value)
}
