package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// AddCaches shows the host's package caches, each beneath a layer that takes the writes.
func (l *Plan) AddCaches() error {
	config := l.Policy.Sandbox()
	if !config.Caches || !config.Toolchains {
		return nil
	}
	var projects []string
	if l.Root != "" {
		projects = slices.Compact([]string{l.Root, l.Workdir})
	}
	caches := slices.DeleteFunc(l.HostView().Caches(projects...), func(c hostview.Cache) bool {
		granted, _ := l.Granted(c.Path)
		return granted
	})
	if len(caches) == 0 {
		return nil
	}
	l.layers = l.openLayers()
	for _, c := range caches {
		m, err := cacheMount(c, l.layers)
		if err != nil {
			return fmt.Errorf("the %s cache: %w\n  run without caches: --no-caches", c.Name, err)
		}
		l.Add(m)
		l.AddLinks(c.Links)
		for _, dir := range c.Scratch {
			l.addToolScratch(dir)
		}
	}
	return nil
}

// openLayers returns nil if what commands add to caches is to be dropped.
func (l *Plan) openLayers() *hostview.Layers {
	store, err := hostview.LayerStore()
	if err != nil || l.Root == "" || l.Policy.Ring() == 3 || l.Policy.Sandbox().Writes == policy.WritesDiscard {
		return nil
	}
	layers, err := hostview.OpenLayers(store, l.Root)
	if err != nil && !errors.Is(err, hostview.ErrLayersBusy) && !errors.Is(err, errors.ErrUnsupported) {
		l.Noticef("what this run adds to caches will not be kept: %v", err)
	}
	return layers
}

func cacheMount(c hostview.Cache, layers *hostview.Layers) (m nsinit.Mount, err error) {
	m = nsinit.Mount{Kind: nsinit.Overlay, Target: c.Path, Lower: []string{c.Path}, Writable: true, Optional: true}
	switch {
	case layers == nil && c.OnHost:
	case layers == nil:
		m.Kind, m.Mode, m.Lower = nsinit.Scratch, 0o755, nil
	case c.OnHost:
		if m.Upper, err = layers.Upper(c.Name); err == nil {
			m.Work, err = layers.Work(c.Name)
		}
	default:
		m.Kind, m.Lower = nsinit.Bind, nil
		m.Source, err = layers.Upper(c.Name)
	}
	return m, err
}
