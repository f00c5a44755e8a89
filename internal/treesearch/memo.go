package treesearch

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
)

// A memo is its header, four fields for each folder that each end in a NUL, and a digest
// of all that. One that is damaged is ignored, since it could hide a folder.
const memoHeader = "isolate tree memo 1\n"

// Save writes the memo, if that will spare later searches enough to be worth it. It drops
// the folders that Before did not read, so the memo cannot outgrow the limit.
func (s *Search) Save() {
	const fewest = 64 // reading this many folders takes about a millisecond
	if s.config.Memo == "" || s.unsaved < fewest {
		return
	}
	s.unsaved = 0
	kept := make(map[string]listing, len(s.before))
	for dir := range s.before {
		kept[dir] = s.listings[dir]
	}
	// Without the memo, the next search is only slower.
	if os.MkdirAll(filepath.Dir(s.config.Memo), 0o700) == nil {
		_ = os.WriteFile(s.config.Memo, encodeMemo(kept), 0o600)
	}
}

func loadMemo(path string) map[string]listing {
	data, _ := os.ReadFile(path) // there may be none
	return decodeMemo(data)
}

func encodeMemo(listings map[string]listing) []byte {
	out := []byte(memoHeader)
	for dir, l := range listings {
		for _, field := range [...]string{dir, l.stamp, l.folders, l.wanted} {
			out = append(append(out, field...), 0)
		}
	}
	sum := sha256.Sum256(out)
	return append(out, sum[:]...)
}

func decodeMemo(data []byte) map[string]listing {
	end := len(data) - sha256.Size
	if end < 0 || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return map[string]listing{}
	}
	body, ok := strings.CutPrefix(string(data[:end]), memoHeader)
	listings := make(map[string]listing, strings.Count(body, "\x00")/4)
	for ok && body != "" {
		var fields [4]string
		for i := range fields {
			fields[i], body, _ = strings.Cut(body, "\x00")
		}
		listings[fields[0]] = listing{fields[1], fields[2], fields[3]}
	}
	return listings
}
