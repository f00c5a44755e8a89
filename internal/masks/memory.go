package masks

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/report"
)

const version = 1

// record is the file masked/HASH.json in the state folder. See [recordOf].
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
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &st) != nil {
		return identity{}, false
	}
	if id.Inode = st.Ino; st.Mask&unix.STATX_BTIME != 0 {
		id.Born = st.Btime.Sec*1e9 + int64(st.Btime.Nsec)
	}
	return id, true
}

// identifyPath returns the zero identity if no folder is at dir. It follows no symlink on the
// way there, since a command can leave one in the place of a folder that it has renamed.
func identifyPath(dir string) identity {
	folder, err := hostpath.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return identity{}
	}
	defer folder.Close()
	id, _ := identify(int(folder.Fd()), "")
	return id
}

type memory struct {
	// file is "" if there is no state folder.
	file string
	// last is what the record holds, and carried what must stay in it beside this run's masks.
	last, carried []entry
	// others is what the records of the workspaces around and within this one hold. A command
	// can make any of its folders a workspace, by leaving a .git there.
	others []entry
}

// recordOf returns the file of a workspace's record. It is named after the folder's identity, so
// that the user can rename the workspace, or after its path where no time of birth is kept.
func recordOf(state, root string) string {
	key := root
	if id, _ := identify(unix.AT_FDCWD, root); id.Born != 0 {
		key = fmt.Sprintf("%d %d", id.Inode, id.Born)
	}
	return fmt.Sprintf("%s/masked/%x.json", state, sha256.Sum256([]byte(key)))
}

// read takes in the records of root, of the folders above it, and of the folders inner, which
// are relative to it.
func (m *memory) read(root string, inner []string) error {
	state, err := xdg.State()
	if err != nil {
		return nil //nolint:nilerr // Remember reports that, if there is anything to record
	}
	m.file = recordOf(state, root)
	if m.last, err = readRecord(m.file); err != nil {
		return err
	}
	others := map[string]bool{}
	for dir := path.Dir(root); dir != "/"; dir = path.Dir(dir) {
		others[dir] = true
	}
	for _, rel := range inner {
		others[path.Join(root, rel)] = true
	}
	delete(others, root)
	for _, dir := range slices.Sorted(maps.Keys(others)) {
		entries, err := readRecord(recordOf(state, dir))
		if err != nil {
			return err
		}
		m.others = append(m.others, entries...)
	}
	return nil
}

// readRecord returns no entries for a missing file.
func readRecord(file string) ([]entry, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	var r record
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err == nil && r.Version != version {
		err = fmt.Errorf("it has format %d, and this isolate reads format %d", r.Version, version)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read what earlier runs masked: %w\n  if no command has moved a folder with a secret, remove %s", err, report.Printable(file))
	}
	return r.Masks, nil
}

// recall masks what earlier runs did under one of this run's patterns, if the pattern no
// longer leads there, or did so only by way of a link.
func (s *Search) recall() {
	lost := map[identity][]entry{}
	for i, e := range slices.Concat(s.memory.last, s.memory.others) {
		switch own := i < len(s.memory.last); {
		case !slices.Contains(s.w.Patterns, e.Pattern):
			if own {
				s.memory.carried = append(s.memory.carried, e)
			}
		case identifyPath(path.Dir(string(e.Path))) != e.Folder:
			lost[e.Folder] = append(lost[e.Folder], e)
		case e.Why != "" && (own || hostpath.Within(string(e.Path), s.w.Root)):
			s.keep(e)
		}
	}
	if len(lost) == 0 {
		return
	}
	// found takes the entries of a folder that is now at rel.
	found := func(id identity, rel string) {
		for _, e := range lost[id] {
			name := path.Join(s.w.Root, rel, path.Base(string(e.Path)))
			if e.Why == "" {
				if m, masked := s.byPath[name]; masked && m.Why == "" && m.Pattern == e.Pattern {
					continue // the pattern still matches it
				}
				e.Why = workspace.Name("it was masked as " + strings.TrimPrefix(string(e.Path), s.w.Root+"/") + " before its folder was moved")
			}
			e.Path = workspace.Name(name)
			s.keep(e)
		}
		delete(lost, id)
	}
	found(identifyPath(s.w.Root), ".")
	unlisted := walk(s.dir, ".", ".", func(dir beneath.Dir, rel string, folder beneath.Entry) {
		if folder.Type == unix.S_IFDIR {
			id, _ := identify(int(dir), folder.Name)
			found(id, beneath.Join(rel, folder.Name))
		}
	})
	// What was not found has been deleted, unless it lies where the search could not look.
	for _, entries := range lost {
		for _, rel := range unlisted {
			s.addUnlisted(rel, entries[0].Pattern)
		}
		if len(unlisted) > 0 {
			s.memory.carry(entries...)
		}
	}
}

// keep masks a remembered path, and goes on remembering it, while something is there.
func (s *Search) keep(e entry) {
	if info, err := os.Lstat(string(e.Path)); beneath.Absent(err) || err == nil && info.Mode().Type() == fs.ModeSymlink {
		return
	}
	s.add(string(e.Path), e.Pattern, string(e.Why))
	s.memory.carry(e)
}

// carry keeps entries for the next record, once each: another workspace's record may have them too.
func (m *memory) carry(entries ...entry) {
	for _, e := range entries {
		if !m.carries(string(e.Path), e.Pattern, e.Folder) {
			m.carried = append(m.carried, e)
		}
	}
}

func (m *memory) carries(name, pattern string, folder identity) bool {
	return slices.ContainsFunc(m.carried, func(e entry) bool { return string(e.Path) == name && e.Pattern == pattern && e.Folder == folder })
}

// Remember records the masks that a command could lead a later run away from.
func (s *Search) Remember() error {
	entries := slices.Clone(s.memory.carried)
	for _, m := range s.Masks {
		folder, ok := identify(unix.AT_FDCWD, path.Dir(m.Path))
		known := s.memory.carries(m.Path, m.Pattern, folder)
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
