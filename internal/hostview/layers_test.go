package hostview

import (
	"errors"
	"os"
	"testing"

	"github.com/isolate/isolate/internal/hostpath"
)

// layerRun is a run that has written a file, and a symlink to home/precious, to a cache.
type layerRun struct {
	*Layers
	kept, upper string
}

func startLayerRun(t *testing.T, home, file string) layerRun {
	t.Helper()
	l, err := OpenLayers(home+"/store", home+"/workspace")
	if err != nil {
		t.Fatal(err)
	}
	kept, upper, _, err := l.Folders(Cache{Name: "npm", Path: home + "/cache"})
	if left := hostpath.List(upper); len(left) > 0 {
		t.Errorf("the upper layer starts with %v", left)
	}
	if err := errors.Join(err, os.WriteFile(upper+"/"+file, nil, 0o600), os.Symlink(home+"/precious", upper+"/link")); err != nil {
		t.Fatal(err)
	}
	return layerRun{l, kept, upper}
}

func (r layerRun) keep(t *testing.T) {
	t.Helper()
	if err := r.Keep(); err != nil {
		t.Fatal(err)
	}
	r.Close()
}

func TestOnlyKeptWritesReachLaterRuns(t *testing.T) {
	home := newHome(t, "workspace/file")
	first, second := startLayerRun(t, home, "first"), startLayerRun(t, home, "second")
	second.keep(t)
	first.keep(t)
	startLayerRun(t, home, "dropped").Close()
	killed := startLayerRun(t, home, "killed")
	killed.own.Close()
	killed.shared.Close()
	last := startLayerRun(t, home, "last")
	last.keep(t)
	for name, want := range map[string]bool{"first": true, "second": true, "dropped": false, "killed": false, "last": true} {
		if exists(last.kept+"/"+name) != want {
			t.Errorf("%s: kept is %v", name, !want)
		}
	}
}

func TestTornLayersAreDropped(t *testing.T) {
	home := newHome(t, "workspace/file")
	r := startLayerRun(t, home, "torn")
	r.keep(t)
	if err := os.Truncate(r.shared.Name()+"/closed", 0); err != nil {
		t.Fatal(err)
	}
	startLayerRun(t, home, "next").Close()
	if exists(r.kept + "/torn") {
		t.Error("a layer outlived a crash")
	}
}

func TestLayersFollowNoSymlink(t *testing.T) {
	home := newHome(t, "workspace/file", "precious/file")
	startLayerRun(t, home, "file").keep(t)
	r := startLayerRun(t, home, "file")
	if err := errors.Join(os.Remove(r.upper+"/link"), os.MkdirAll(r.upper+"/link/planted", 0o700)); err != nil {
		t.Fatal(err)
	}
	r.keep(t)
	if !exists(r.kept+"/link/planted") || exists(home+"/precious/planted") {
		t.Error("a folder did not replace the symlink of its name")
	}
	startLayerRun(t, home, "file").keep(t)
	if _, err := SweepLayers(home + "/store"); err != nil || len(hostpath.List(home+"/store/v1")) != 0 || !exists(home+"/precious/file") {
		t.Errorf("the sweep removed too little or too much: %v", err)
	}
}
