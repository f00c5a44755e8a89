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

// Later steps compare values in pairs, so their number needs a bound too.
const (
	maxValues = 5000
	maxDepth  = 16
)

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
	Root   *Node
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

func open(name string, data []byte) (*Document, error) {
	d := &Document{name: name, data: bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), Root: &Node{Kind: Table}}
	switch {
	case len(data) > MaxSize:
		return nil, fmt.Errorf("%s: a policy may be at most 1 MiB", name)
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
	if d.values > maxValues {
		return d.Errorf(offset, "a policy may hold at most %d values", maxValues)
	}
	if depth > maxDepth {
		return d.Errorf(offset, "values may nest at most %d deep", maxDepth)
	}
	return nil
}
