package delta

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

// The command writes the index, so any bytes may come.
func FuzzIndexDigest(f *testing.F) {
	for _, version := range []string{"\x02", "\x03", "\x04"} {
		f.Add([]byte("DIRC\x00\x00\x00" + version + "\x00\x00\x00\x01" + strings.Repeat("\x00", 61) + "\x01a\x00TREE\x00\x00\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < 12 {
			return
		}
		for _, idSize := range []int{sha1.Size, sha256.Size} {
			digest := digestEntries(data, idSize)
			cached := digestEntries(slices.Concat(data, []byte("TREE\x00\x00\x00\x01x")), idSize)
			if digest != nil && !bytes.Equal(digest, cached) {
				t.Errorf("an optional extension changed the digest from %x to %x", digest, cached)
			}
		}
	})
}

// No stored record names a path outside the workspace, and every name is stored whole.
func FuzzRecord(f *testing.F) {
	f.Add(`{"top":{"children":[{"name":"a","children":[{"name":"\\xff"}]}]}}`)
	f.Add(`{"top":{"children":[{"name":"\\x2e\\x2e"},null]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var back entry
		stored, err := json.Marshal(entry{Name: workspace.Name(text)})
		if err != nil || json.Unmarshal(stored, &back) != nil || string(back.Name) != text {
			t.Errorf("the name %q came back as %q: %v", text, back.Name, err)
		}
		var r record
		if json.Unmarshal([]byte(text), &r) != nil || r.Top == nil || !r.Top.wellNamed() {
			return
		}
		var walk func(e *entry, rel string)
		walk = func(e *entry, rel string) {
			if !filepath.IsLocal(rel) || filepath.Clean(rel) != rel {
				t.Errorf("the record names %q", rel)
			}
			for _, child := range e.Children {
				walk(child, beneath.Join(rel, string(child.Name)))
			}
		}
		walk(r.Top, ".")
	})
}
