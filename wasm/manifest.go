package wasm

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/report"
)

// manifest reads a skill.toml, or the manifest of a child, with the errors of a policy file.
// Other programs read the same files, so an unknown key is no error, and case does not count.
type manifest struct {
	*document.Document
	// err is the first error. After it, the methods return zero values.
	err error
	// typos are warnings about unknown keys that resemble a known one.
	typos []string
}

// section is a table of a manifest. One that was left out is empty.
type section struct {
	*manifest
	prefix string
	node   *document.Node
}

// parseManifest returns the top table. keys are the ones that the caller will ask for.
func parseManifest(name string, text []byte, keys ...string) (section, error) {
	name = report.Printable(name)
	// The parser recurses into arrays and tables, on this process's stack.
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > 10_000 {
		return section{}, fmt.Errorf("%s: a manifest may hold at most 10000 lists and tables", name)
	}
	doc, err := document.Manifest(name, text)
	if err != nil {
		return section{}, err
	}
	top := section{&manifest{Document: doc}, "", doc.Root}
	top.findTypos(keys)
	return top, nil
}

// failf records an error at a byte offset, unless there is one already.
func (m *manifest) failf(offset int, format string, args ...any) {
	if m.err == nil {
		m.err = m.Errorf(offset, format, args...)
	}
}

// findTypos notes each unknown key that resembles one of keys which the table lacks.
func (s section) findTypos(keys []string) {
	const mostTypos = 10
	missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return s.child(key) != nil })
	for _, n := range s.node.Children {
		known := slices.Contains(keys, strings.ToLower(n.Key))
		if near := spelling.Nearest(n.Key, missing); near != "" && !known && len(s.typos) < mostTypos && spelling.Distance(strings.ToLower(n.Key), near) <= 2 {
			s.typos = append(s.typos, s.Errorf(n.KeyAt, "unknown key %q (did you mean %q?)", s.prefix+n.Key, near).Error())
		}
	}
}

// findMisplaced notes a key that its own table lacks, but that the top or another table has.
func (s section) findMisplaced(key, table string) {
	if own := s.child(table); own != nil && (section{node: own}).child(key) != nil {
		return
	}
	for _, other := range append([]*document.Node{s.node}, s.node.Children...) {
		if n := other.Child(key); n != nil && n.Kind != document.Table {
			name := strings.TrimPrefix(other.Key+"."+key, ".")
			s.typos = append(s.typos, s.Errorf(n.KeyAt, "unknown key %q (%s belongs under [%s])", name, key, table).Error())
			return
		}
	}
}

// child returns the value of a key, or nil. Of two spellings, the later counts.
func (s section) child(key string) *document.Node {
	for _, n := range slices.Backward(s.node.Children) {
		if strings.EqualFold(n.Key, key) {
			return n
		}
	}
	return nil
}

// has reports whether n is there and of the kind. Another kind is an error, which says what is wanted.
func (s section) has(key string, n *document.Node, kind document.Kind, want string) bool {
	if n != nil && n.Kind != kind {
		s.failf(n.At, "%s: expected %s, found %s", s.prefix+key, want, n.Kind)
	}
	return n != nil && s.err == nil
}

// table returns a table inside s. keys are the ones that the caller will ask for.
func (s section) table(key string, keys ...string) section {
	inner := section{s.manifest, s.prefix + key + ".", &document.Node{}}
	if n := s.child(key); s.has(key, n, document.Table, "a table, written ["+key+"]") {
		inner.node = n
		inner.findTypos(keys)
	}
	return inner
}

// text returns a key's text and its offset, which is the table's if the key was left out.
func (s section) text(key string) (text string, offset int) {
	if n := s.child(key); s.has(key, n, document.String, "text") {
		return n.Text, n.At
	}
	return "", s.node.At
}

// list returns the items of a list of text, and the offset of each.
func (s section) list(key string) (items []string, offsets []int) {
	if n := s.child(key); s.has(key, n, document.List, "a list in [brackets]") {
		for _, item := range n.Children {
			if s.has(key, item, document.String, "text") {
				items, offsets = append(items, item.Text), append(offsets, item.At)
			}
		}
	}
	return items, offsets
}
