package masks

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/report"
)

const version = 1

// record is the file masked/HASH.json in the state folder. HASH is that of the workspace's path.
type record struct {
	Version int     `json:"version"`
	Masks   []entry `json:"masks"`
}

// entry is a mask that a command could lead its pattern away from.
type entry struct {
	Path    workspace.Name `json:"path"`
	Folder  identity       `json:"folder"`
	Pattern string         `json:"pattern"`
	Why     workspace.Name `json:"why,omitempty"`
}

// identity tells a folder from all others on its file system. Device numbers can change when the
// machine restarts, and an inode's number alone may be used again.
type identity struct {
	Inode uint64 `json:"inode"`
	Born  int64  `json:"born,omitempty"`
}

func identify(dir int, name string) (id identity, ok bool) {
	var st unix.Statx_t
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &st) != nil {
		return identity{}, false
	}
	if id.Inode = st.Ino; st.Mask&unix.STATX_BTIME != 0 {
		id.Born = st.Btime.Sec*1e9 + int64(st.Btime.Nsec)
	}
	return id, true
}

type memory struct {
	// file is "" if there is no state folder.
	file string
	// last is what the record holds, and carried what must stay in it beside this run's masks.
	last, carried []entry
}

func (m *memory) read(root string) error {
	state, err := xdg.State()
	if err != nil {
		return nil // Remember reports that, if there is anything to record
	}
	m.file = fmt.Sprintf("%s/masked/%x.json", state, sha256.Sum256([]byte(root)))
	text, err := os.ReadFile(m.file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	var r record
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err == nil && r.Version != version {
		err = fmt.Errorf("it has format %d, and this isolate reads format %d", r.Version, version)
	}
	if err != nil {
		return fmt.Errorf("cannot read what earlier runs masked: %w\n  if no command has moved a folder with a secret, remove %s", err, report.Printable(m.file))
	}
	m.last = r.Masks
	return nil
}

// recall masks what earlier runs did under one of this run's patterns, if the pattern no
// longer leads there, or did so only by way of a link.
func (s *Search) recall() {
	lost := map[identity][]entry{}
	for _, e := range s.memory.last {
		switch id, _ := identify(unix.AT_FDCWD, path.Dir(string(e.Path))); {
		case !slices.Contains(s.w.Patterns, e.Pattern):
			s.memory.carried = append(s.memory.carried, e)
		case id != e.Folder:
			lost[e.Folder] = append(lost[e.Folder], e)
		case e.Why != "":
			s.keep(e)
		}
	}
	if len(lost) == 0 {
		return
	}
	unlisted := walk(s.dir, ".", ".", func(dir beneath.Dir, rel string, folder beneath.Entry) {
		if folder.Type != unix.S_IFDIR {
			return
		}
		id, _ := identify(int(dir), folder.Name)
		for _, e := range lost[id] {
			if e.Why == "" {
				e.Why = workspace.Name("it was masked as " + strings.TrimPrefix(string(e.Path), s.w.Root+"/") + " before its folder was moved")
			}
			e.Path = workspace.Name(path.Join(s.w.Root, rel, folder.Name, path.Base(string(e.Path))))
			s.keep(e)
		}
		delete(lost, id)
	})
	// What was not found has been deleted, unless it lies where the search could not look.
	for _, entries := range lost {
		for _, rel := range unlisted {
			s.addUnlisted(rel, entries[0].Pattern)
		}
		if len(unlisted) > 0 {
			s.memory.carried = append(s.memory.carried, entries...)
		}
	}
}

// keep masks a remembered path, and goes on remembering it, while something is there.
func (s *Search) keep(e entry) {
	if info, err := os.Lstat(string(e.Path)); beneath.Absent(err) || err == nil && info.Mode().Type() == fs.ModeSymlink {
		return
	}
	s.add(string(e.Path), e.Pattern, string(e.Why))
	s.memory.carried = append(s.memory.carried, e)
}

// Remember records the masks that a command could lead a later run away from.
func (s *Search) Remember() error {
	entries := slices.Clone(s.memory.carried)
	for _, m := range s.Masks {
		folder, ok := identify(unix.AT_FDCWD, path.Dir(m.Path))
		known := slices.ContainsFunc(s.memory.carried, func(e entry) bool { return string(e.Path) == m.Path && e.Pattern == m.Pattern && e.Folder == folder })
		if fixed := m.Why == "" && path.Dir(m.Path) == s.w.Root; ok && !known && !fixed && m.Why != whyUnlisted {
			entries = append(entries, entry{workspace.Name(m.Path), folder, m.Pattern, workspace.Name(m.Why)})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return strings.Compare(string(a.Path), string(b.Path)) })
	if slices.Equal(entries, s.memory.last) {
		return nil
	}
	if _, err := xdg.State(); err != nil {
		return err
	}
	text, err := json.Marshal(record{version, entries})
	if err != nil {
		return err
	}
	return xdg.WriteRecord(s.memory.file, text)
}
