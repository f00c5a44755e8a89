package launcher

import (
	"errors"
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

func (s *Sandbox) overlayCaches() error {
	config := s.policy.Sandbox()
	if !config.Caches || !config.Toolchains {
		return nil
	}
	var projects []string
	if s.plan.Root != "" {
		projects = slices.Compact([]string{s.plan.Root, s.plan.Workdir})
	}
	caches := slices.DeleteFunc(s.hostView().Caches(projects...), func(c hostview.Cache) bool {
		granted, _ := s.plan.Granted(c.Path)
		return granted
	})
	if len(caches) == 0 {
		return nil
	}
	layers := s.openLayers()
	for _, c := range caches {
		m, err := cacheMount(c, layers)
		if err != nil {
			return fmt.Errorf("the %s cache: %w\n  run without caches: --no-caches", c.Name, err)
		}
		s.plan.Add(m)
		s.plan.AddLinks(c.Links)
		for _, dir := range c.Scratch {
			s.addScratch(dir)
		}
	}
	return nil
}

// openLayers returns nil if what commands add to caches is to be dropped.
func (s *Sandbox) openLayers() *hostview.Layers {
	store, err := hostview.LayerStore()
	if err != nil || s.plan.Root == "" || s.policy.Ring() == 3 || s.policy.Sandbox().Writes == policy.WritesDiscard {
		return nil
	}
	layers, err := hostview.OpenLayers(store, s.plan.Root)
	switch {
	case err == nil:
		s.onClose(layers.Close)
	case !errors.Is(err, hostview.ErrLayersBusy) && !errors.Is(err, errors.ErrUnsupported):
		s.plan.Noticef("what this run adds to caches will not be kept: %v", err)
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
