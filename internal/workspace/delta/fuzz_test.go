package delta

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
)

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
