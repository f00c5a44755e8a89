package plan

import (
	"strconv"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/nsinit"
)

// PlaceDiscardedWrites gives a folder on disk to each overlay whose writes are thrown away,
// on a kernel where the sandbox's own tmpfs cannot take them. With a limit on the size of
// that tmpfs they stay there, so that the limit holds. Call it once all mounts are planned.
func (l *Plan) PlaceDiscardedWrites() {
	for i := range l.tree {
		m := &l.tree[i]
		if m.Kind != nsinit.Overlay || !m.Writable || m.Upper != "" || hostpath.TmpfsCanBeUpper() || l.Policy.Limits().TmpSize > 0 {
			continue
		}
		upper, work, err := l.layers.discardedFolders("discarded" + strconv.Itoa(i))
		if err != nil {
			l.Noticef("before Linux 6.6, a folder in %s that is removed and made again needs space on a disk: %v\n  name a folder on a local disk in XDG_CACHE_HOME", m.Target, err)
			return
		}
		m.Upper, m.Work = upper, work
	}
}

// discardedFolders returns an upper and a work folder that are emptied when the plan is closed.
func (c *cacheLayers) discardedFolders(name string) (upper, work string, err error) {
	if c.discarded == nil {
		store, err := hostview.LayerStore()
		if err != nil {
			return "", "", err
		}
		if c.discarded, err = hostview.OpenLayers(store, neverKept); err != nil {
			return "", "", err
		}
	}
	_, upper, work, err = c.discarded.Folders(hostview.Cache{Name: name})
	return upper, work, err
}
