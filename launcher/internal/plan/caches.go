package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// neverKept stands for the workspace of layers that are never kept. All runs can share it.
const neverKept = "/"

// cacheLayers are the folders that the caches' overlays add to the host's.
type cacheLayers struct {
	// workspace is nil if earlier runs' writes are not shown, and this one's are dropped.
	workspace *hostview.Layers
	// discarded is nil unless [Plan.PlaceDiscardedWrites] needed it.
	discarded *hostview.Layers
	public    []*hostview.PublicLayer
	// own is nil unless it takes the place of both.
	own *hostview.OwnCaches
}

func (c *cacheLayers) close() {
	if c.workspace != nil {
		c.workspace.Close()
	}
	if c.own != nil {
		c.own.Close()
	}
	if c.discarded != nil {
		c.discarded.Close()
	}
	for _, layer := range c.public {
		layer.Close()
	}
	*c = cacheLayers{}
}

// AddCaches shows the host's package caches, each beneath a layer that takes the writes.
// Those are dropped, unless [Plan.KeepCaches] is called.
func (l *Plan) AddCaches() error {
	config := l.Policy.Sandbox()
	if !config.Caches || !config.Toolchains || l.System != nil {
		return nil
	}
	var projects []string
	if l.Root != "" {
		projects = slices.Compact([]string{l.Root, l.Workdir})
	}
	caches := slices.DeleteFunc(l.HostView().Caches(projects...), func(c hostview.Cache) bool {
		granted, _ := l.Granted(c.Path)
		return granted || c.Installs && l.keptHomeHas(c.Path)
	})
	if len(caches) == 0 {
		return nil
	}
	if l.WithoutMounts {
		l.addCachesWithoutOverlays(caches)
		return nil
	}
	l.layers.workspace = l.openLayers()
	for _, c := range caches {
		m, err := l.cacheMount(c)
		if err != nil {
			return fmt.Errorf("the %s cache: %w\n  run without caches: --no-caches", c.Name, err)
		}
		l.Add(m)
		// A toolchain's masks would keep its tool from writing to the cache.
		l.covers = slices.DeleteFunc(l.covers, func(mask nsinit.Mount) bool { return mask.Kind == nsinit.Mask && c.Screens(mask.Target) })
		l.AddLinks(c.Links)
		for _, dir := range c.Scratch {
			l.addToolScratch(dir)
		}
	}
	return nil
}

// KeepCaches lets later runs in the workspace see what this one did to the caches, unless
// it could write nothing. Call it after the sandbox has ended, and only if its writes to
// the workspace have reached the host.
func (l *Plan) KeepCaches() error {
	if l.layers.workspace == nil || l.TemporaryRoot || !l.mayWriteWorkspace() {
		return nil
	}
	return l.layers.workspace.Keep()
}

func (l *Plan) mayWriteWorkspace() bool {
	if !slices.ContainsFunc(l.granted, func(m nsinit.Mount) bool { return m.Writable && hostpath.Within(m.Target, l.Root) }) {
		return false
	}
	if len(l.Policy.Rules()) == 0 {
		return true
	}
	rules, err := l.Policy.FileRules(l.Root, l.Policy.RootAliases()...)
	if err != nil {
		return false
	}
	_, most := rules.Root().Bounds()
	return most >= policy.LevelWrite
}

// openLayers returns nil if the workspace can have no layers.
func (l *Plan) openLayers() *hostview.Layers {
	store, err := hostview.LayerStore()
	if err != nil || l.Root == "" {
		return nil
	}
	key := l.Root
	if l.TemporaryRoot {
		key = neverKept
	}
	layers, err := hostview.OpenLayers(store, key)
	if err != nil && !errors.Is(err, hostview.ErrLayersBusy) && !errors.Is(err, errors.ErrUnsupported) {
		l.Noticef("what this run adds to caches will not be kept: %v", err)
	}
	return layers
}

func (l *Plan) cacheMount(c hostview.Cache) (m nsinit.Mount, err error) {
	m = nsinit.Mount{Kind: nsinit.Overlay, Target: c.Path, Lower: l.hostLayers(c), Writable: true, Optional: true}
	if l.layers.workspace != nil {
		var kept string
		kept, m.Upper, m.Work, err = l.layers.workspace.Folders(c)
		m.Lower = slices.Insert(m.Lower, 0, kept)
	}
	if len(m.Lower) == 0 {
		m.Kind, m.Mode = nsinit.Scratch, 0o755
	}
	return m, err
}

// hostLayers returns the layers that show the host's cache without its logins.
func (l *Plan) hostLayers(c hostview.Cache) []string {
	if !c.OnHost {
		return nil
	}
	if !c.HasRecords() {
		return []string{c.Path}
	}
	var public *hostview.PublicLayer
	store, err := hostview.LayerStore()
	if err == nil {
		public, err = hostview.OpenPublicLayer(store, c)
	}
	if err != nil {
		l.Noticef("the host's %s cache is not shown, as there is no place for a copy of its records without their logins: %v\n  name a writable folder in XDG_CACHE_HOME", c.Name, err)
		return nil
	}
	l.layers.public = append(l.layers.public, public)
	return append(public.Folders, c.Path)
}
