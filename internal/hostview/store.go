package hostview

import "github.com/isolate/isolate/internal/xdg"

// LayerStore returns the folder of all workspaces' cache layers.
func LayerStore() (string, error) {
	dir, err := xdg.Cache()
	return dir + "/layers", err
}
