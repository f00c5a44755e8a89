package registries

import (
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/xdg"
)

const (
	memoryVersion = 1
	// maxRemembered bounds the file. When it is reached, all is learnt again.
	maxRemembered = 256
)

// memory keeps between runs what was slow to learn. It is a cache: a file that is
// damaged, of another version or within commands' reach counts as empty. It is not safe
// for concurrent use.
type memory struct {
	Version int             `json:"version"`
	Facts   map[string]fact `json:"facts"`

	// path is empty if nothing can be kept.
	path    string
	changed bool
}

// A fact is the URLs that one file, or one index, has given.
type fact struct {
	// Stamp changes whenever the file does.
	Stamp string   `json:"stamp"`
	URLs  []string `json:"urls"`
}

func recall(h hostview.Host) *memory {
	m := new(memory)
	path, trusted := h.Trusted(h.Locate("$XDG_CACHE_HOME/isolate/registries.json", "~/.cache/isolate/registries.json"))
	if !trusted || json.Unmarshal([]byte(h.Read(path)), m) != nil || m.Version != memoryVersion || m.Facts == nil || len(m.Facts) >= maxRemembered {
		m = &memory{Version: memoryVersion, Facts: map[string]fact{}}
	}
	if trusted {
		m.path = path
	}
	return m
}

// about returns what learn finds out about a regular file. It calls learn only if the
// file has changed since that question was last asked of it.
func (m *memory) about(path, question string, learn func() []string) []string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	key, stamp := path+" "+question, fmt.Sprint(st.Ino, st.Size, st.Ctim.Nano())
	if m.Facts[key].Stamp != stamp {
		m.note(key, fact{stamp, learn()})
	}
	return m.Facts[key].URLs
}

func (m *memory) note(key string, f fact) {
	if old := m.Facts[key]; old.Stamp != f.Stamp || !slices.Equal(old.URLs, f.URLs) {
		m.Facts[key], m.changed = f, true
	}
}

// save ignores errors, which only make the next start slower.
func (m *memory) save() {
	if !m.changed || m.path == "" {
		return
	}
	m.changed = false
	if text, err := json.Marshal(m); err == nil {
		_ = xdg.WriteRecord(m.path, text)
	}
}
