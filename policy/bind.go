package policy

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/document"
)

// binder sets a policy's keys from one document.
type binder struct {
	*loader
	doc  *document.Document
	from origin
}

func (b binder) table(prefix string, table *document.Node) error {
	for _, n := range table.Children {
		name := prefix + n.Key
		k := findKey(name)
		var err error
		switch {
		case name == "extends" || name == "version":
		case strings.Contains(n.Key, "."):
			// Otherwise one key could be given twice, in two spellings.
			err = b.doc.Errorf(n.KeyAt, "unknown key %q (write it as nested tables, with no dot inside the quotes)", name)
		case k != nil && k.shape != shapeFlag:
			err = b.value(k, n)
		case !slices.ContainsFunc(keys(), func(k key) bool { return strings.HasPrefix(k.name, name+".") }):
			err = b.unknown(name, n)
		case n.Kind != document.Table:
			err = b.mismatch(name, n, "a table, written ["+name+"]")
		default:
			err = b.table(name+".", n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b binder) unknown(name string, n *document.Node) error {
	if n.Key == "extends" || n.Key == "version" || name != n.Key && findKey(n.Key) != nil {
		return b.doc.Errorf(n.KeyAt, "unknown key %q (%s belongs above the first table)", name, n.Key)
	}
	return b.doc.Errorf(n.KeyAt, "%w", unknownKey(name))
}

func (b binder) mismatch(name string, n *document.Node, want string) error {
	return b.doc.Errorf(n.At, "%s: expected %s, found %s", name, want, n.Kind)
}

func (b binder) value(k *key, n *document.Node) error {
	if k.reset == nil {
		return b.scalar(k, "", n)
	}
	if b.from.child && !slices.Contains(b.replaced, k.name) {
		k.reset(&b.policy)
		b.replaced = append(b.replaced, k.name)
	}
	switch {
	case k.shape == shapeTable && n.Kind != document.Table:
		return b.mismatch(k.name, n, `a table, such as { NAME = "value" }`)
	case k.shape == shapeRules && n.Kind != document.List:
		return b.mismatch(k.name, n, "tables written [["+k.name+"]]")
	case k.shape != shapeTable && n.Kind != document.List:
		return b.mismatch(k.name, n, "a list in [brackets]")
	}
	for _, item := range n.Children {
		var err error
		switch {
		case k.bind != nil:
			err = k.bind(b, item)
		case k.shape != shapeTable:
			err = b.scalar(k, "", item)
		case strings.Contains(item.Key, "="):
			err = b.doc.Errorf(item.KeyAt, `%s: a name cannot hold "="`, k.name)
		case k.name == "network.resolve" && item.Kind == document.Table:
			err = b.doc.Errorf(item.KeyAt, `%s: put a name with dots in quotes, as in "db.test" = "192.0.2.1"`, k.name)
		default:
			err = b.scalar(k, item.Key+"=", item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b binder) scalar(k *key, prefix string, n *document.Node) error {
	want := document.String
	switch k.shape {
	case shapeQuantity, shapeNumber, shapePorts:
		want = document.Number
	case shapeBool:
		want = document.Bool
	case shapeTable:
		if n.Kind == document.Number || n.Kind == document.Bool {
			want = n.Kind
		}
	}
	if n.Kind != want && n.Kind != document.String {
		return b.mismatch(k.name, n, string(want))
	}
	if err := k.apply(&b.policy, prefix+n.Text, b.from); err != nil {
		return b.doc.Errorf(n.At, "%s: %w", k.name, err)
	}
	return nil
}
