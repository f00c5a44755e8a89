package plan

import (
	"net/url"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
)

// addCachesWithoutOverlays gives commands either the host's cache, read-only, or one of the
// workspace's own. They get the host's where its tool can work so, for as long as no run in
// the workspace has downloaded anything or may do so.
func (l *Plan) addCachesWithoutOverlays(caches []hostview.Cache) {
	store, err := hostview.LayerStore()
	if err == nil && l.Root != "" && !l.TemporaryRoot && l.mayWriteWorkspace() {
		if l.layers.own, err = hostview.OpenOwnCaches(store, l.Root); err != nil {
			l.Noticef("what this run adds to caches will not be kept: %v", err)
		}
	}
	offline := l.Policy.Network().Empty()
	for _, c := range caches {
		l.AddLinks(c.Links)
		filled := l.layers.own != nil && l.layers.own.Filled(c)
		if c.OnHost && c.WorksReadOnly() && (c.HoldsInstalled() || offline && !filled) {
			l.addHostCache(store, c)
		} else {
			l.addOwnCache(c)
		}
	}
}

// addHostCache shows the host's cache, but for the files that hold a login.
func (l *Plan) addHostCache(store string, c hostview.Cache) {
	var hidden []string
	if c.HasRecords() {
		public, err := hostview.OpenPublicLayer(store, c)
		if err != nil {
			l.Noticef("the host's %s cache is not shown, as there is no place to note which of its records hold logins: %v\n  name a writable folder in XDG_CACHE_HOME", c.Name, err)
			l.addOwnCache(c)
			return
		}
		defer public.Close()
		hidden = public.WithLogins()
	}
	for _, dir := range c.Scratch {
		if hostpath.Within(dir, c.Path) {
			hidden = append(hidden, dir)
		} else {
			l.addToolScratch(dir)
		}
	}
	l.Add(nsinit.Mount{Kind: nsinit.Bind, Source: c.Path, Target: c.Path, Optional: true})
	for _, path := range hidden {
		l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: path, Optional: true})
	}
	if name := c.Variable(); name != "" {
		l.offerVariable(name + "=" + c.Path) // by its real path, which is in what the tool has built
	}
}

// addOwnCache puts the workspace's own folder in the place of c, or else a private one.
func (l *Plan) addOwnCache(c hostview.Cache) {
	m := nsinit.Mount{Kind: nsinit.Scratch, Target: c.Path, Optional: true}
	if l.layers.own != nil {
		if dir, err := l.layers.own.Folder(c); err == nil {
			m.Kind, m.Source, m.Writable, m.Private = nsinit.Bind, dir, true, true
		}
	}
	// Cargo finds its caches only in its home, which is read-only where it is shown whole.
	if strings.HasPrefix(c.Name, "cargo-") && l.Visible(filepath.Dir(c.Path)) && !l.Policy.NamesVariable("CARGO_HOME") {
		l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: c.Path, Optional: true})
		l.Env.Set("CARGO_HOME", l.Home+"/.cargo")
		m.Target = l.Home + "/.cargo/" + filepath.Base(c.Path)
	}
	l.Add(m)
	for _, dir := range c.Scratch {
		if !hostpath.Within(dir, c.Path) {
			l.addToolScratch(dir)
		}
	}
	if name := c.Variable(); name != "" {
		l.offerVariable(name + "=" + c.Path)
	}
	// The host's downloads are laid out as a module proxy's are. With a network they would
	// pass for the latest versions.
	if c.Name == "go-mod" && c.OnHost && l.Policy.Network().Empty() && !l.Policy.NamesVariable("GOPROXY") {
		downloads := c.Path + "/cache/download"
		l.AlsoRead = append(l.AlsoRead, downloads)
		l.Env.Set("GOPROXY", (&url.URL{Scheme: "file", Path: downloads}).String())
		l.Env.Set("GONOPROXY", "none")
	}
}
