package glob

import (
	"errors"
	"slices"
	"unicode/utf8"
)

// ErrTooComplex is returned when patterns cannot be compared in bounded time.
var ErrTooComplex = errors.New("the patterns are too complex to compare")

const maxWork = 20_000_000

// Comparison bounds the work of all the questions asked of it together, since
// a hostile pattern can have exponentially many states. The zero value is ready.
type Comparison struct{ work int }

// alphabet returns one character for each set that no pattern tells apart.
func alphabet(patterns []Pattern) []rune {
	// 0xD800 to 0xDFFF are not characters, but for the stand-ins of bad bytes.
	edges := []rune{1, '/', '/' + 1, 0xD800, 0xDC80, 0xDD00, 0xE000}
	for _, p := range patterns {
		for _, t := range p.tokens {
			if t.op == literal {
				edges = append(edges, t.char, t.char+1)
			}
			for _, s := range t.class {
				edges = append(edges, s.lo, s.hi+1)
			}
		}
	}
	// Letters come first and make the examples in errors readable.
	edges = append(edges, 'x')
	slices.Sort(edges)
	edges = slices.DeleteFunc(slices.Compact(edges), func(r rune) bool {
		return r == 0 || !utf8.ValidRune(r) && (r < 0xDC80 || r > 0xDCFF)
	})
	x := slices.Index(edges, 'x')
	return slices.Concat(edges[x:x+1], edges[:x], edges[x+1:])
}

// explore runs all patterns side by side over every non-empty text, and calls
// visit with a shortest text for each state that they can be in together. It
// stops when visit returns false. It follows no text that has left the first
// pattern behind if follow is set, and none with a "/" if it is not.
func (c *Comparison) explore(patterns []Pattern, follow bool, visit func(text string, matched []byte) bool) error {
	offsets := make([]int, len(patterns)+1)
	for i, p := range patterns {
		offsets[i+1] = offsets[i] + len(p.tokens) + 1
	}
	width := offsets[len(patterns)]
	type node struct {
		state []bool
		text  []byte
	}
	first := make([]bool, width)
	for i, p := range patterns {
		p.start(first[offsets[i]:offsets[i+1]])
	}
	seen := map[string]bool{}
	to, key, matched := make([]bool, width), make([]byte, width), make([]byte, len(patterns))
	chars := alphabet(patterns)
	for queue := []node{{state: first}}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
	nextChar:
		for _, r := range chars {
			if r == '/' && !follow {
				continue
			}
			for i, p := range patterns {
				if c.work += len(p.tokens) + 1; c.work > maxWork {
					return ErrTooComplex
				}
				lo, hi := offsets[i], offsets[i+1]
				if !p.step(from.state[lo:hi], to[lo:hi], r) && follow && i == 0 {
					continue nextChar
				}
			}
			for i, on := range to {
				key[i] = 0
				if on {
					key[i] = 1
				}
			}
			if seen[string(key)] {
				continue
			}
			seen[string(key)] = true
			for i := range patterns {
				matched[i] = key[offsets[i+1]-1]
			}
			text := appendChar(slices.Clip(from.text), r)
			c.work += len(text)
			if !visit(string(text), matched) {
				return nil
			}
			queue = append(queue, node{slices.Clone(to), text})
		}
	}
	return nil
}

// Covers reports whether the wide patterns together match all that narrow does.
func (c *Comparison) Covers(wide []Pattern, narrow Pattern) (bool, error) {
	if text, ok := narrow.Literal(); ok {
		return slices.ContainsFunc(wide, func(p Pattern) bool { return p.Match(text) }), nil
	}
	covered := true
	err := c.explore(append([]Pattern{narrow}, wide...), true, func(_ string, matched []byte) bool {
		covered = matched[0] == 0 || slices.Contains(matched[1:], 1)
		return covered
	})
	return covered && err == nil, err
}

// Examples returns one file name for each combination of the patterns that
// some name matches. Whatever holds of these names holds of every name.
func Examples(patterns []Pattern) ([]string, error) {
	var names []string
	seen := map[string]bool{}
	err := new(Comparison).explore(patterns, false, func(name string, matched []byte) bool {
		if !seen[string(matched)] {
			seen[string(matched)] = true
			names = append(names, name)
		}
		return true
	})
	return names, err
}
