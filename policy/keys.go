package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/policy/internal/units"
)

// shape is how a key's value is written in a file.
type shape uint8

const (
	shapeText     shape = iota
	shapeQuantity       // a number, or text with a unit
	shapeNumber
	shapeBool
	shapeList
	shapePorts // a list of numbers
	shapeTable // items are NAME=VALUE
	shapeRules // a list of tables, such as [[files]]
	shapeMasks // a list of patterns and tables
	shapeFlag  // no form in a file
)

// key is all that the package knows about one policy key.
type key struct {
	name  string
	shape shape
	// set replaces the value, or adds one item. It changes no item in place, since
	// policies share their slices. It may append to one that validate leaves clipped.
	set func(p *Policy, text string, from origin) error
	// bind, if there, reads an item that a file writes as a table.
	bind func(b binder, item *document.Node) error
	// reset empties a list or table. It is nil for single values.
	reset func(p *Policy)
	// get returns text that set reads back; nothing where the key is unset.
	get func(p *Policy) []string
	// tables, if there, returns the pairs of each [[table]] of a key inside a section.
	tables func(p *Policy, s syntax) [][]string
	// subset says how child would be allowed more than parent, or returns nil.
	subset func(child, parent *Policy) error
	// validate, if there, runs once all keys are set. A list or table drops its repeats then.
	validate func(p *Policy) error
}

var keyTable struct {
	once sync.Once
	rows []key
}

// keys returns every key that is accepted. A feature that is not enforced must
// not be in this list.
func keys() []key {
	keyTable.once.Do(func() {
		keyTable.rows = slices.Concat(
			labelKeys(),
			trustKeys(),
			sandboxKeys(),
			imageKeys(),
			envKeys(),
			limitKeys(),
			shellKeys(),
			auditKeys(),
			fileKeys(),
			networkKeys(),
			wasmKeys(),
		)
	})
	return keyTable.rows
}

func findKey(name string) *key {
	rows := keys()
	for i := range rows {
		if rows[i].name == name {
			return &rows[i]
		}
	}
	return nil
}

// maxValue is the kernel's limit on one argument or variable.
const maxValue = 128 << 10

func (k *key) apply(p *Policy, text string, from origin) error {
	switch {
	case len(text) > maxValue:
		return fmt.Errorf("the value has %d bytes, and the most is %d", len(text), maxValue)
	case strings.ContainsRune(text, 0):
		return errors.New("the value holds a NUL character")
	}
	return k.set(p, text, from)
}

// unknownKey suggests a key in the same table first, then one anywhere.
func unknownKey(name string) error {
	table, word := "", name
	if i := strings.LastIndexByte(name, '.'); i >= 0 {
		table, word = name[:i+1], name[i+1:]
	}
	var siblings, words, names []string
	for _, k := range keys() {
		if k.shape == shapeFlag {
			continue
		}
		if rest, ok := strings.CutPrefix(k.name, table); ok {
			first, _, _ := strings.Cut(rest, ".")
			siblings = added(siblings, first)
		}
		names = append(names, k.name)
		words = append(words, k.name[strings.LastIndexByte(k.name, '.')+1:])
	}
	exact := slices.Index(words, word)
	if exact >= 0 || spelling.Nearest(word, siblings) == "" {
		if i := slices.Index(words, spelling.Nearest(word, words)); i >= 0 {
			return fmt.Errorf("unknown key %q (did you mean %q?)", name, names[i])
		}
	}
	if len(siblings) == 0 {
		return fmt.Errorf("unknown key %q %s", name, spelling.Hint(name, names))
	}
	return fmt.Errorf("unknown key %q %s", name, spelling.Hint(word, siblings))
}

// added returns list with item at its end, unless it is there already.
func added[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(slices.Clip(list), item)
}

// unique returns list without repeats, in order. The result has no spare capacity, so
// appending to it changes no other policy's list.
func unique[T comparable](list []T) []T {
	if len(list) < 2 {
		return slices.Clip(list)
	}
	seen, kept := make(map[T]bool, len(list)), make([]T, 0, len(list))
	for _, item := range list {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
		}
	}
	return slices.Clip(kept)
}

// sortedTable returns a copy of a table that is sorted by name, and has only the last
// entry of each. Like the result of [unique], it has no spare capacity.
func sortedTable[T any](table []T, name func(T) string) []T {
	table = slices.Clone(table)
	slices.Reverse(table)
	slices.SortStableFunc(table, func(a, b T) int { return strings.Compare(name(a), name(b)) })
	return slices.Clip(slices.CompactFunc(table, func(a, b T) bool { return name(a) == name(b) }))
}

func setOf[T comparable](list []T) map[T]bool {
	set := make(map[T]bool, len(list))
	for _, item := range list {
		set[item] = true
	}
	return set
}

// codec reads and writes one type of value.
type codec[T comparable] struct {
	shape  shape
	parse  func(text string, from origin) (T, error)
	format func(T) string
}

// single makes the row of a key with one value. within is its subset rule.
func single[T comparable](name string, c codec[T], field func(*Policy) *T, within func(child, parent T) bool) key {
	describe := func(v T) string {
		switch text := c.format(v); {
		case text != "":
			return strconv.Quote(text)
		case c.shape == shapeText:
			return "the default"
		}
		return "no limit"
	}
	return key{
		name: name, shape: c.shape,
		set: func(p *Policy, text string, from origin) (err error) {
			*field(p), err = c.parse(text, from)
			return err
		},
		get: func(p *Policy) []string {
			if text := c.format(*field(p)); text != "" {
				return []string{text}
			}
			return nil
		},
		subset: func(child, parent *Policy) error {
			if c, p := *field(child), *field(parent); c != p && !within(c, p) {
				return fmt.Errorf("%s is not within the parent's %s", describe(c), strings.TrimPrefix(describe(p), "the "))
			}
			return nil
		},
	}
}

// list makes the row of a key whose items add up. Its subset rule is that the
// parent has every item of the child.
func list[T comparable](name string, c codec[T], field func(*Policy) *[]T) key {
	k := key{
		name: name, shape: shapeList,
		set: func(p *Policy, text string, from origin) error {
			item, err := c.parse(text, from)
			*field(p) = append(*field(p), item)
			return err
		},
		validate: func(p *Policy) error {
			*field(p) = unique(*field(p))
			return nil
		},
		reset: func(p *Policy) { *field(p) = nil },
		get: func(p *Policy) (items []string) {
			for _, item := range *field(p) {
				items = append(items, c.format(item))
			}
			return items
		},
		subset: func(child, parent *Policy) error {
			listed := setOf(*field(parent))
			for _, item := range *field(child) {
				if !listed[item] {
					return fmt.Errorf("the parent does not list %q", c.format(item))
				}
			}
			return nil
		},
	}
	if c.shape == shapeNumber {
		k.shape = shapePorts
	}
	return k
}

// narrowedBy replaces the subset rule of a row.
func (k key) narrowedBy(subset func(child, parent *Policy) error) key {
	k.subset = subset
	return k
}

// validatedBy adds to a row a check that sees the whole policy.
func (k key) validatedBy(validate func(p *Policy) error) key {
	earlier := k.validate
	k.validate = validate
	if earlier != nil {
		k.validate = func(p *Policy) error { return errors.Join(earlier(p), validate(p)) }
	}
	return k
}

// Subset rules for single values that differ.

func fixed[T any](_, _ T) bool   { return false }
func onlyOff(child, _ bool) bool { return !child }
func onlyOn(child, _ bool) bool  { return child }

type number interface{ ~int | ~int64 | ~float64 }

func atMost[T number](child, parent T) bool { return child <= parent }

// tighter is atMost for limits where zero means none.
func tighter[T number](child, parent T) bool {
	return parent == 0 || child != 0 && child <= parent
}

// ordered is the rule for keywords, given from the narrowest to the widest.
func ordered[T comparable](order ...T) func(child, parent T) bool {
	return func(child, parent T) bool { return slices.Index(order, child) <= slices.Index(order, parent) }
}

func text(parse func(string, origin) (string, error)) codec[string] {
	return codec[string]{shapeText, parse, func(s string) string { return s }}
}

func parseKeyword(word string, choices ...string) (string, error) {
	normal := strings.ToLower(strings.TrimSpace(word))
	if !slices.Contains(choices, normal) {
		return "", fmt.Errorf("unknown value %q %s", word, spelling.Hint(normal, choices))
	}
	return normal, nil
}

func keyword[T ~string](choices ...string) codec[T] {
	return codec[T]{shapeText, func(s string, _ origin) (T, error) {
		word, err := parseKeyword(s, choices...)
		return T(word), err
	}, func(v T) string { return string(v) }}
}

func parseBool(s string, _ origin) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

func boolean() codec[bool] { return codec[bool]{shapeBool, parseBool, strconv.FormatBool} }

func size() codec[int64] {
	return codec[int64]{shapeQuantity, func(s string, _ origin) (int64, error) { return units.Size(s) }, units.FormatSize}
}

func duration() codec[time.Duration] {
	return codec[time.Duration]{shapeQuantity, func(s string, _ origin) (time.Duration, error) { return units.Duration(s) }, time.Duration.String}
}

func count[T ~int | ~int64](most int64) codec[T] {
	return codec[T]{shapeNumber, func(s string, _ origin) (T, error) {
		n, err := units.Count(s, most)
		return T(n), err
	}, func(n T) string { return strconv.FormatInt(int64(n), 10) }}
}

func decimal(most float64) codec[float64] {
	return codec[float64]{shapeNumber, func(s string, _ origin) (float64, error) { return units.Decimal(s, most) }, units.FormatDecimal}
}

// atLeast refuses values below least.
func atLeast[T number](least T, c codec[T]) codec[T] {
	return codec[T]{c.shape, func(s string, from origin) (T, error) {
		v, err := c.parse(s, from)
		if err == nil && v < least {
			err = fmt.Errorf("%q is too small: the least is %s", s, c.format(least))
		}
		return v, err
	}, c.format}
}

// optional makes a limit that 0, "none" or "unlimited" lifts.
func optional[T number](c codec[T]) codec[T] {
	return codec[T]{c.shape, func(s string, from origin) (T, error) {
		switch strings.ToLower(strings.TrimSpace(s)) {
		case "0", "none", "unlimited":
			return 0, nil
		}
		return c.parse(s, from)
	}, func(v T) string {
		if v == 0 {
			return ""
		}
		return c.format(v)
	}}
}
