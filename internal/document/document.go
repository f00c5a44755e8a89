// Package document reads TOML and JSON into one tree that knows where each
// value was written.
package document

import (
	"bytes"
	"fmt"
	"unicode/utf8"
)

// MaxSize is the size of the largest document, in bytes.
const MaxSize = 1 << 20

// purpose is what a document is for.
type purpose struct {
	// noun names such a document in an error.
	noun string
	// Later steps compare values in pairs, so their number needs a bound too.
	maxValues, maxDepth int
}

func forPolicy() purpose { return purpose{"a policy", 5000, 16} }

// A manifest may also hold what other programs read, such as the schemas of its tools.
func forManifest() purpose { return purpose{"a manifest", 20_000, 100} }

// Kind is the type of a [Node], in the words that an error uses.
type Kind string

// The kinds of node.
const (
	String Kind = "text"
	Number Kind = "a number"
	Bool   Kind = "true or false"
	List   Kind = "a list"
	Table  Kind = "a table"
	Other  Kind = "a date or null"
)

// Node is a value.
type Node struct {
	Kind Kind
	// Text is the value of a scalar. Numbers are in plain decimal.
	Text string
	// Children are the items of a list or the entries of a table, in order.
	Children []*Node
	// Key is the name of a table's entry.
	Key string
	// KeyAt and At are the byte offsets of the key and the value.
	KeyAt, At int
}

// Child returns the entry of a table that has the key, or nil.
func (n *Node) Child(key string) *Node {
	for _, child := range n.Children {
		if child.Key == key {
			return child
		}
	}
	return nil
}

// Document is a parsed text.
type Document struct {
	Root *Node
	purpose
	name   string
	data   []byte
	values int
}

// Errorf returns an error that starts with the name, line and column.
func (d *Document) Errorf(offset int, format string, args ...any) error {
	before := d.data[:min(max(offset, 0), len(d.data))]
	line := bytes.Count(before, []byte("\n")) + 1
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Errorf("%s:%d:%d: %w", d.name, line, column, fmt.Errorf(format, args...))
}

func open(name string, data []byte, p purpose) (*Document, error) {
	d := &Document{purpose: p, name: name, data: bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), Root: &Node{Kind: Table}}
	switch {
	case len(data) > MaxSize:
		return nil, fmt.Errorf("%s: %s may be at most 1 MiB", name, p.noun)
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")),
		len(data) >= 4 && (data[0]|data[2] == 0) != (data[1]|data[3] == 0):
		return nil, d.Errorf(0, "the text is UTF-16: save it as UTF-8")
	}
	for i := 0; i < len(d.data); {
		r, size := utf8.DecodeRune(d.data[i:])
		if r == utf8.RuneError && size == 1 {
			return nil, d.Errorf(i, "byte 0x%02X is not UTF-8: save the text as UTF-8", d.data[i])
		}
		i += size
	}
	return d, nil
}

// admit counts one more value against the bounds.
func (d *Document) admit(offset, depth int) error {
	d.values++
	if d.values > d.maxValues {
		return d.Errorf(offset, "%s may hold at most %d values", d.noun, d.maxValues)
	}
	if depth > d.maxDepth {
		return d.Errorf(offset, "values may nest at most %d deep", d.maxDepth)
	}
	return nil
}
