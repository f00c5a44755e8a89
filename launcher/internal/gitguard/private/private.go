// Package private gives commands their own copies of a repository's config and hooks, so that
// `git config` and installers of hooks work although the host's files cannot be written.
// Afterwards it carries the harmless settings to the host, and names all else that changed.
//
// Git changes its config by renaming a new file over it, which a mount point does not allow.
// It follows a symlink first, though, so the config is covered with a symlink to the copy.
package private

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
)

// folder holds the copies of the configs, inside the sandbox.
const folder = "/.git-configs"

// Copies are one sandbox's private configs and hooks. The methods that follow
// [Copies.Attach] may be called from many goroutines.
type Copies struct {
	notify  func(string)
	opening sync.WaitGroup

	mu      sync.Mutex
	configs []*config
	hooks   []*hooks
	// dir is the folder of the configs, or nil. It can be read after the sandbox has ended.
	dir *os.File
	// told has the notices and names that the user has had already.
	told map[string]bool
}

type config struct {
	*gitmeta.PrivateConfig
	// name is the copy's, in folder.
	name string
}

func (c *config) cover() nsinit.Mount {
	return nsinit.Mount{Kind: nsinit.Divert, Target: c.Path, Source: folder + "/" + c.name}
}

// New returns an empty set of copies, which gives notify its notices.
func New(notify func(string)) *Copies { return &Copies{notify: notify, told: map[string]bool{}} }

// AddConfig puts a copy in the place of a config file that l has made read-only, or covered
// with the text mask. A file that cannot be copied stays as it is.
func (p *Copies) AddConfig(l *plan.Plan, path, mask string, sparesWorktrees bool) {
	if info, err := os.Lstat(path); err != nil || !readableInside(info) || l.Visible(folder) {
		return
	}
	file, text, err := gitmeta.NewPrivateConfig(path, l.Caller.Environ, sparesWorktrees)
	c := &config{file, strconv.Itoa(len(p.configs)) + "-" + filepath.Base(path)}
	if err != nil || !l.ReplaceCovers(c.cover(), mask) {
		return
	}
	l.Add(nsinit.Mount{Kind: nsinit.Scratch, Target: folder, Mode: 0o755})
	l.Add(nsinit.Mount{Kind: nsinit.File, Target: c.cover().Source, Source: text})
	p.configs = append(p.configs, c)
}

// Attach starts to open the copies in the sandbox, which need not be built yet.
func (p *Copies) Attach(b backend.Backend) {
	if len(p.configs)+len(p.hooks) == 0 {
		return
	}
	p.opening.Go(func() {
		// These fail only if the sandbox does, and then no command runs.
		if len(p.configs) > 0 {
			p.dir, _ = b.Open(folder, unix.O_PATH|unix.O_DIRECTORY, 0)
		}
		for _, h := range p.hooks {
			h.dir, _ = b.Open(h.path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		}
	})
}

// AwaitOpen returns when the copies can be read even if the sandbox ends.
func (p *Copies) AwaitOpen() { p.opening.Wait() }

// Follow brings the host's changes to a config file into its copy, and returns the mount that
// must cover the file. It returns false if the file has no copy.
func (p *Copies) Follow(path string, sparesWorktrees bool) (cover nsinit.Mount, ok bool) {
	p.opening.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.configs {
		if c.Path == path && p.dir != nil {
			c.SparesWorktrees = sparesWorktrees
			_ = c.Refresh(p.dir, c.name) // then commands keep the old settings, and the host's win in the end
			return c.cover(), true
		}
	}
	return nsinit.Mount{}, false
}

// Carry writes the harmless changes to the host's configs, and names the others. If the
// workspace's writes are held back, it writes nothing and names them all.
func (p *Copies) Carry(heldBack bool) {
	p.opening.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dir == nil {
		return
	}
	for _, c := range p.configs {
		result, err := c.Carry(p.dir, c.name, !heldBack)
		p.tellOfConfig(c.Path, result, err)
	}
}

// Close releases the copies. No command may be left.
func (p *Copies) Close() {
	p.opening.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dir.Close()
	for _, h := range p.hooks {
		h.dir.Close()
	}
	p.dir, p.hooks = nil, nil
}
