package ownfiles

import (
	"errors"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// Found is what [Find] found, relative to the workspace and in no order.
type Found struct {
	// Files are for [Decide], and IgnoreFolders for [Decision.Remember].
	Files, IgnoreFolders []string
	// Folders are those that are themselves kept from being read, and Unlisted those that
	// could hold such a file but cannot be listed.
	Folders, Unlisted []string
}

// Find walks the workspace for the files that the rules keep from being read.
// It enters no folder that cannot hold one.
func Find(root string, rules *policy.FileRules) Found {
	dir, err := beneath.Open(root)
	if err != nil {
		return Found{Unlisted: []string{"."}}
	}
	defer dir.Close()
	f := finder{spare: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)-1)}
	f.folder(dir, ".", ".", rules.Root())
	return f.Found
}

type finder struct {
	spare chan struct{} // holds a token for each extra goroutine
	mu    sync.Mutex
	Found
}

func (f *finder) add(list *[]string, rel string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*list = append(*list, strings.Clone(rel))
}

// folder walks the entry name of parent, whose path is rel.
func (f *finder) folder(parent beneath.Dir, name, rel string, at policy.Dir) {
	if least, _ := at.Bounds(); least >= policy.LevelRead {
		return
	}
	if at.Level() < policy.LevelRead {
		f.add(&f.Folders, rel)
	}
	fd, err := parent.Open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		if !errors.Is(err, unix.ENOENT) {
			f.add(&f.Unlisted, rel)
		}
		return
	}
	defer unix.Close(fd)
	var folders []string
	err = beneath.Scan(fd, func(e beneath.Entry) {
		if e.Name == ".git" || e.Name == ".gitignore" {
			f.add(&f.IgnoreFolders, rel)
		}
		switch {
		case e.Name == ".git":
		case e.Type == unix.S_IFDIR:
			folders = append(folders, strings.Clone(e.Name))
		case at.File(e.Name) < policy.LevelRead:
			f.add(&f.Files, beneath.Join(rel, e.Name))
		}
	})
	if err != nil {
		f.add(&f.Unlisted, rel)
	}
	var running sync.WaitGroup
	for _, name := range folders {
		below := at.Enter(name)
		select {
		case f.spare <- struct{}{}:
			running.Go(func() {
				f.folder(beneath.Dir(fd), name, beneath.Join(rel, name), below)
				<-f.spare
			})
		default:
			f.folder(beneath.Dir(fd), name, beneath.Join(rel, name), below)
		}
	}
	running.Wait()
}
