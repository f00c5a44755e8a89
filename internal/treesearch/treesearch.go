// Package treesearch finds files by name in the folders that commands can write, before
// they run and again after each.
//
// A folder's ctime changes whenever it gains or loses an entry, and no command can set it.
// So a folder is read once, and afterwards costs one lstat for as long as its ctime stays.
// What was read is remembered from run to run.
package treesearch

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

const (
	// DefaultLimit is how many folders a search covers before commands run.
	DefaultLimit = 10_000
	// growth is how many times its limit a search covers afterwards, since it must
	// follow all that commands have made.
	growth = 50
)

// Config says what to search. Its paths are absolute, and hold no symlinks.
type Config struct {
	// Roots are searched, but not Skip, nor any folder named .git.
	Roots, Skip []string
	// Enter, unless nil, says which folders are to be searched at all.
	Enter func(dir string) bool
	// Wanted picks the names to find.
	Wanted func(name string) bool
	// Since is when commands may have begun to write, in Unix nanoseconds.
	Since int64
	// Limit bounds the number of folders. The default is [DefaultLimit].
	Limit int
	// Memo, unless empty, is a file out of every command's reach in which the search is
	// remembered. Only searches with the same Wanted may share one.
	Memo string
}

// A Match is a folder that holds wanted names.
type Match struct {
	Dir   string
	Names []string
	// Covered is set if [Search.Before] would have found these names, had they been here.
	// Otherwise only file times can tell what is new.
	Covered bool
}

// Result is what one pass found, in no particular order.
type Result struct {
	Matches []Match
	// Missed is a folder that was left out, or empty if the pass was complete.
	Missed string

	unlocked []lockedFolder
}

type lockedFolder struct {
	path string
	mode uint32
}

// listing is what a folder held when it had this stamp. Names are joined by slashes.
type listing struct{ stamp, folders, wanted string }

// A Search is not safe for concurrent use.
type Search struct {
	config   Config
	listings map[string]listing
	// unsaved counts the folders that were read since the memo was loaded or saved.
	unsaved int

	// before has the inode of each folder that Before read. It is nil if that was not called.
	before map[string]uint64
	// complete is set if Before read every folder but the locked ones, which are by inode.
	complete bool
	locked   map[uint64]bool
}

// New returns a search that has read nothing but its memo.
func New(c Config) *Search {
	if c.Limit == 0 {
		c.Limit = DefaultLimit
	}
	return &Search{config: c, listings: loadMemo(c.Memo), locked: map[uint64]bool{}}
}

// Before searches the folders nearest to the roots, up to the limit, and those of
// dependencies last. It must come before any command, and changes nothing in the roots.
func (s *Search) Before() Result {
	s.before = make(map[string]uint64, len(s.listings))
	p := pass{Search: s, first: true}
	p.run(s.config.Limit)
	s.complete = p.Missed == "" && s.config.Enter == nil
	return p.Result
}

// After searches all that Before did, and what commands have added. Where Before stopped
// short, it enters the folders that have changed, and the others for as long as patience
// lasts. It opens the folders that a command has locked: call [Result.Relock] afterwards.
func (s *Search) After(patience time.Duration) Result {
	p := pass{Search: s, deadline: time.Now().Add(patience)}
	p.run(s.config.Limit * growth)
	return p.Result
}

// Relock gives the folders that the pass opened their modes back, except those to keep open.
func (r Result) Relock(keepOpen func(dir string) bool) {
	for _, f := range slices.Backward(r.unlocked) { // the deepest first
		var st unix.Stat_t
		if !keepOpen(f.path) && unix.Lstat(f.path, &st) == nil && st.Mode == f.mode|0o500 {
			_ = hostpath.ChmodFolder(f.path, f.mode) // it has just worked
		}
	}
}

// HoldsDependencies reports whether a folder's name is one under which package managers
// install other people's projects.
func HoldsDependencies(name string) bool {
	switch name {
	case "node_modules", "bower_components", ".pnpm-store", "site-packages", "vendor", "Pods", ".terraform":
		return true
	}
	return false
}

// pass is one walk over the roots.
type pass struct {
	*Search
	Result
	first    bool
	deadline time.Time
	// queue is searched before later.
	queue, later []place
}

type place struct {
	dir string
	// covered is [Match.Covered] for the folder above.
	covered bool
}

func (p *pass) run(limit int) {
	roots := slices.Compact(slices.Sorted(slices.Values(p.config.Roots)))
	for _, root := range roots {
		p.queue = append(p.queue, place{root, p.complete})
	}
	for count := 0; len(p.queue)+len(p.later) > 0; count++ {
		if len(p.queue) == 0 {
			p.queue, p.later = p.later, nil
		}
		at := p.queue[0]
		if p.queue = p.queue[1:]; count == limit {
			p.Missed = at.dir
			return
		}
		p.visit(at)
	}
}

func (p *pass) visit(at place) {
	if p.config.Enter != nil && !p.config.Enter(at.dir) {
		return
	}
	var st unix.Stat_t
	if err := unix.Lstat(at.dir, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		if errors.Is(err, unix.ENAMETOOLONG) {
			p.Missed = at.dir
		}
		return
	}
	covered := false
	if !p.first {
		wasRead, changed := p.before[at.dir] == st.Ino, st.Ctim.Nano() >= p.config.Since
		covered = wasRead || p.complete && at.covered && !p.locked[st.Ino]
		if !wasRead && !changed && !p.complete && p.config.Enter == nil && time.Now().After(p.deadline) {
			p.Missed = at.dir
			return
		}
		if changed {
			p.unlock(at.dir, &st)
		}
	}
	l, err := p.list(at.dir, &st)
	if err != nil {
		// What can be entered but not read may hide something.
		if unix.Access(at.dir, unix.X_OK) == nil {
			p.Missed = at.dir
		}
		if p.first {
			p.locked[st.Ino] = true
		}
		return
	}
	if p.first {
		p.before[at.dir] = st.Ino
	}
	if l.wanted != "" {
		p.Matches = append(p.Matches, Match{Dir: at.dir, Names: strings.Split(l.wanted, "/"), Covered: covered})
	}
	for name := range strings.SplitSeq(l.folders, "/") {
		if name == "" {
			continue
		}
		switch dir := strings.TrimSuffix(at.dir, "/") + "/" + name; {
		case slices.Contains(p.config.Skip, dir), slices.Contains(p.config.Roots, dir):
		case HoldsDependencies(name):
			p.later = append(p.later, place{dir, covered})
		default:
			p.queue = append(p.queue, place{dir, covered})
		}
	}
}

// unlock gives the owner back the access that a command took away, and updates st.
func (p *pass) unlock(dir string, st *unix.Stat_t) {
	if st.Mode&0o500 != 0o500 && hostpath.ChmodFolder(dir, st.Mode|0o500) == nil {
		p.unlocked = append(p.unlocked, lockedFolder{dir, st.Mode})
		_ = unix.Lstat(dir, st) // an old stamp only has the folder read again
	}
}

// list reads a folder, unless it is as it was when last read.
func (s *Search) list(dir string, st *unix.Stat_t) (listing, error) {
	var buffer [40]byte
	stamp := strconv.AppendInt(append(strconv.AppendUint(buffer[:0], st.Ino, 16), '.'), st.Ctim.Nano(), 16)
	if l := s.listings[dir]; l.stamp == string(stamp) {
		return l, nil
	}
	var l listing
	if settled(st.Ctim) {
		l.stamp = string(stamp)
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return l, err
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	entries, err := f.ReadDir(-1)
	if err != nil {
		return l, err
	}
	if st.Mode&0o100 == 0 && unix.Access(dir, unix.X_OK) != nil {
		return l, unix.EACCES // the names are of no use
	}
	var folders, wanted []string
	for _, e := range entries {
		if e.IsDir() && e.Name() != ".git" {
			folders = append(folders, e.Name())
		}
		if s.config.Wanted(e.Name()) {
			wanted = append(wanted, e.Name())
		}
	}
	l.folders, l.wanted = strings.Join(folders, "/"), strings.Join(wanted, "/")
	s.listings[dir] = l
	s.unsaved++
	return l, nil
}

// settled reports whether a later change is sure to get another ctime than this one.
func settled(ctime unix.Timespec) bool {
	tick := 20 * time.Millisecond
	if ctime.Nsec%1e7 == 0 { // the filesystem rounds its times
		tick = 3 * time.Second
	}
	return time.Since(time.Unix(ctime.Unix())) > tick
}
