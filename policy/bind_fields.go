package policy

import (
	"slices"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/spelling"
)

// tableFields are the values of one [[table]] by name. A single value is a list of one.
type tableFields map[string][]string

// text returns a single value, or "" if it was left out.
func (f tableFields) text(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return f[name][0]
}

// fields reads one table of a key, which may have the named single values and lists of text.
func (b binder) fields(key string, table *document.Node, singles, lists []string) (tableFields, error) {
	if table.Kind != document.Table {
		return nil, b.mismatch(key, table, "a table")
	}
	fields := tableFields{}
	for _, n := range table.Children {
		name, items := key+"."+n.Key, []*document.Node{n}
		switch {
		case slices.Contains(singles, n.Key):
		case !slices.Contains(lists, n.Key):
			return nil, b.doc.Errorf(n.KeyAt, "unknown key %q %s", name, spelling.Hint(n.Key, slices.Concat(singles, lists)))
		case n.Kind != document.List:
			return nil, b.mismatch(name, n, "a list in [brackets]")
		default:
			items = n.Children
		}
		for _, item := range items {
			if item.Kind != document.String && item.Kind != document.Bool {
				return nil, b.mismatch(name, item, "text")
			}
			fields[n.Key] = append(fields[n.Key], item.Text)
		}
	}
	return fields, nil
}
