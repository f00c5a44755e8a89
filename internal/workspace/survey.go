package workspace

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// Node is a path that an overlay must treat unlike its folder, or a folder on the
// way to one.
type Node struct {
	Name string
	// Type holds the S_IFMT bits of a mode.
	Type uint32
	// Level is none only if nothing at or beneath the node is to be seen.
	Level policy.Level
	// Writable says how to mount it. A folder is writable if a file that is created
	// in it could be.
	Writable bool
	// Missing marks a folder that the host lacks and commands may fill.
	Missing  bool
	Children []*Node
}

// Survey is what one walk of the workspace found.
type Survey struct {
	Top *Node
	// Ceilings are for paths that are stricter than the rules say: hard links to
	// hidden files, and folders that could not be listed.
	Ceilings []Ceiling
	// Linked holds the level of each hidden or view file that has another name.
	Linked map[Inode]policy.Level
	// Baseline has the keys of all that exists, a list a folder, and Indexes the paths of git's
	// index files, if they were asked for.
	Baseline [][]uint64
	Indexes  []string
}

// Survey walks the workspace, which is open as root.
func (g *Guard) Survey(root beneath.Dir, baseline bool) (*Survey, error) {
	folders, loose, err := g.writableFolders()
	if err != nil {
		return nil, err
	}
	wanted := map[string][]string{}
	for _, rel := range folders {
		for ; rel != "."; rel = path.Dir(rel) {
			if dir, name := path.Dir(rel), path.Base(rel); !slices.Contains(wanted[dir], name) {
				wanted[dir] = append(wanted[dir], name)
			}
		}
	}
	walk := func(prepare func(*walker)) (*walker, error) {
		w := &walker{wanted: wanted, hides: g.Hides(), baseline: baseline, unseen: policy.LevelRead, spare: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))}
		prepare(w)
		w.Top = &Node{Name: ".", Type: unix.S_IFDIR}
		w.folder(root, w.Top, place{rel: ".", key: RootKey, rules: g.rules.Root(), loose: loose.Root()})
		return w, w.err
	}
	w, err := walk(func(*walker) {})
	if err != nil {
		return nil, err
	}
	// Hard links to hidden files are rare, so they cost two more walks and spare
	// every other run a stat of each file.
	suspects, shut := w.suspects(), w.shut
	if len(suspects) == 0 && !shut {
		return &w.Survey, nil
	}
	search, err := walk(func(w *walker) { w.suspected, w.suspectAll, w.baseline = suspects, shut, false })
	if err != nil {
		return nil, err
	}
	linked, lowered, astray := search.links()
	if len(lowered) > 0 || shut && astray {
		w, err = walk(func(w *walker) { w.lowered, w.hideShut = lowered, astray })
	}
	w.Linked = linked
	return &w.Survey, err
}

// place is a folder as the walk sees it.
type place struct {
	rel string
	key Key
	// loose are the rules without those for named writable folders, which are
	// mounted by themselves and so need no writable parent.
	rules, loose policy.Dir
}

func (p place) enter(name string) place {
	sub := place{rel: beneath.Join(p.rel, name), key: p.key.Child(name), rules: p.rules.Enter(name)}
	sub.loose = sub.rules
	if p.loose != p.rules {
		sub.loose = p.loose.Enter(name)
	}
	return sub
}

func (p place) writable() bool {
	_, most := p.loose.Bounds()
	return p.rules.Level() == policy.LevelWrite || most == policy.LevelWrite
}

type walker struct {
	wanted          map[string][]string // the names on the way to named writable folders
	hides, baseline bool
	suspected       map[uint64]bool
	suspectAll      bool
	hideShut        bool // a hidden file has a name that the walk did not find
	lowered         map[string]policy.Level
	spare           chan struct{} // holds a token for each extra goroutine

	mu sync.Mutex
	Survey
	inodes [policy.LevelRead + 1][][]uint64 // of each folder's regular files: none, view, readable
	names  []linkName
	// shut is set if a command could get into a folder that cannot be listed, and
	// unseen is the lowest level that a file in one of the caller's own could have.
	shut   bool
	unseen policy.Level
	err    error
}

// findings are what one folder adds to a survey.
type findings struct {
	keys    []uint64
	inodes  [policy.LevelRead + 1][]uint64
	folders []*Node
	shown   bool
}

// folder fills in n, an entry of parent.
func (w *walker) folder(parent beneath.Dir, n *Node, at place) {
	n.Level, n.Writable = at.rules.Level(), at.writable()
	if at.rules.Uniform() && !w.hides && !w.baseline {
		return
	}
	fd, err := parent.Open(n.Name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		w.unlisted(parent, n, at, err)
		return
	}
	defer unix.Close(fd)
	var keys, inodes [16]uint64 // enough for most folders
	found := findings{keys: keys[:0]}
	found.inodes[policy.LevelRead] = inodes[:0]
	missing := slices.Clone(w.wanted[at.rel])
	err = beneath.Scan(fd, func(e beneath.Entry) {
		if len(missing) > 0 {
			missing = slices.DeleteFunc(missing, func(name string) bool { return name == e.Name })
		}
		if w.baseline {
			found.keys = append(found.keys, uint64(at.key.Child(e.Name)))
		}
		if e.Type == unix.S_IFDIR {
			found.folders = append(found.folders, &Node{Name: strings.Clone(e.Name), Type: e.Type})
		} else {
			w.file(beneath.Dir(fd), n, at, e, &found)
		}
	})
	if w.baseline && err == nil {
		var st unix.Stat_t
		err = unix.Fstat(fd, &st)
		found.keys = append(found.keys, uint64(at.key.WithInode(st.Ino)), uint64(at.key.WithMode(st.Mode)))
	}
	w.add(&found, at, err)

	w.descend(beneath.Dir(fd), found.folders, at)
	if !n.Writable {
		for _, name := range missing {
			found.folders = append(found.folders, w.missing(name, at.enter(name)))
		}
	}
	for _, sub := range found.folders {
		found.shown = found.shown || sub.Level > policy.LevelNone
		if sub.Level == policy.LevelNone || sub.Writable != n.Writable || sub.Missing || len(sub.Children) > 0 {
			n.Children = append(n.Children, sub)
		}
	}
	switch {
	case n.Level > policy.LevelNone:
	case found.shown || at.rel == ".":
		n.Level = policy.LevelView
	default:
		n.Children = nil
	}
}

func (w *walker) descend(dir beneath.Dir, folders []*Node, at place) {
	var running sync.WaitGroup
	for _, sub := range folders {
		select {
		case w.spare <- struct{}{}:
			running.Go(func() {
				w.folder(dir, sub, at.enter(sub.Name))
				<-w.spare
			})
		default:
			w.folder(dir, sub, at.enter(sub.Name))
		}
	}
	running.Wait()
}

func (w *walker) file(dir beneath.Dir, parent *Node, at place, e beneath.Entry, found *findings) {
	level := at.rules.File(e.Name)
	if w.hides && e.Type == unix.S_IFREG {
		class := min(level, policy.LevelRead)
		found.inodes[class] = append(found.inodes[class], e.Ino)
		if w.suspectAll || w.suspected[e.Ino] {
			w.noteName(dir, at, e, level)
		}
		if w.lowered != nil {
			if lower, ok := w.lowered[beneath.Join(at.rel, e.Name)]; ok {
				level = lower
				w.cap(beneath.Join(at.rel, e.Name), level)
			}
		}
	}
	if w.baseline && e.Name == "index" && level == policy.LevelWrite && strings.Contains("/"+at.rel+"/", "/.git/") {
		w.mu.Lock()
		w.Indexes = append(w.Indexes, at.rel+"/index")
		w.mu.Unlock()
	}
	found.shown = found.shown || level > policy.LevelNone
	if writable := level == policy.LevelWrite; level < policy.LevelRead || writable != parent.Writable {
		parent.Children = append(parent.Children, &Node{Name: strings.Clone(e.Name), Type: e.Type, Level: level, Writable: writable})
	}
}

func (w *walker) missing(name string, at place) *Node {
	n := &Node{Name: name, Type: unix.S_IFDIR, Level: max(at.rules.Level(), policy.LevelView), Writable: at.writable(), Missing: true}
	for _, child := range w.wanted[at.rel] {
		n.Children = append(n.Children, w.missing(child, at.enter(child)))
	}
	return n
}

// unlisted fails closed for a folder that cannot be read: its owner could change
// its mode from inside, and anyone may guess the names in it.
func (w *walker) unlisted(parent beneath.Dir, n *Node, at place, err error) {
	if beneath.Absent(err) {
		n.Level = policy.LevelNone // it has just gone
		return
	} else if !errors.Is(err, unix.EACCES) || at.rel == "." {
		w.add(&findings{}, at, err)
		return
	}
	least, _ := at.rules.Bounds()
	enterable := unix.Faccessat(int(parent), n.Name, unix.X_OK, 0) == nil
	st, err := parent.Lstat(n.Name)
	if err != nil {
		// What stops the walk is the parent's mode, which a read-only mount here would not fix.
		enterable = true
		st, _ = parent.Lstat(".")
	} else if w.baseline {
		w.add(&findings{keys: []uint64{uint64(at.key.WithInode(st.Ino)), uint64(at.key.WithMode(st.Mode))}}, at, nil)
	}
	if own := int(st.Uid) == unix.Geteuid(); w.hides && (own || enterable) {
		w.mu.Lock()
		w.shut = true
		if own {
			w.unseen = min(w.unseen, least)
		}
		w.mu.Unlock()
	}
	switch {
	case w.hideShut, least < policy.LevelRead && (n.Level == policy.LevelNone || enterable):
		n.Level = policy.LevelNone
		w.cap(at.rel, policy.LevelNone)
	case least < policy.LevelWrite:
		n.Writable = false
		w.cap(at.rel, policy.LevelRead)
	}
}

func (w *walker) add(found *findings, at place, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(found.keys) > 0 {
		w.Baseline = append(w.Baseline, found.keys)
	}
	for class, inodes := range found.inodes {
		if len(inodes) > 0 {
			w.inodes[class] = append(w.inodes[class], inodes)
		}
	}
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("list %s in the workspace: %w", at.rel, err)
	}
}

func (w *walker) cap(rel string, level policy.Level) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Ceilings = append(w.Ceilings, Ceiling{Name(strings.Clone(rel)), level})
}
