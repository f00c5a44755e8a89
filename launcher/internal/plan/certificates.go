package plan

import (
	"io/fs"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
)

// addCertificates adds the places of certificate authorities that take more than a row
// in etcPaths. It must follow systemPaths.
func (l *Plan) addCertificates() {
	// On NixOS the symlinks in /etc/ssl/certs lead through this one into /nix.
	if r, err := l.Resolve("/etc/static"); err == nil && len(r.Links) > 0 && l.Visible(l.Follow(r.Path)) {
		l.AddLinks(r.Links)
	}

	// Fedora keeps a symlink for each authority here, but servers put their keys here too.
	const dir = "/etc/pki/tls/certs"
	entries := hostpath.List(dir)
	if len(entries) == 0 {
		return
	}
	l.addSystemPath(dir)
	if m := l.MountAt(dir); m.Target != dir || !l.isUnasked(m) {
		return
	}
	for _, e := range entries {
		if path := dir + "/" + e.Name(); e.Type() != fs.ModeSymlink && !hostview.IsPublicBundle(path) {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: path, Optional: true})
		}
	}
}
