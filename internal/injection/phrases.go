package injection

import (
	"math/bits"
	"slices"
	"strings"
	"sync"
)

// place is one place of a phrase. Its words are a set of vocabulary numbers.
type place struct {
	words            [4]uint64
	optional, repeat bool
}

func (p *place) takes(word uint8) bool { return p.words[word/64]>>(word%64)&1 != 0 }

type table struct {
	lower   [256]byte  // letters and digits in lower case; else zero
	inWord  [256]int8  // -1 for those
	breaks  [256]uint8 // 1 for what breaks a phrase
	special [256]uint8 // 1 for what skip cannot handle
	sextets [256]byte
	slots   [1 << slotBits]uint8
	hashes  []uint64 // of each word in the vocabulary, which starts at 1
	words   []string
	places  [][]place  // by rule
	ending  [256][]int // the rules that each word can end
}

// The vocabulary numbers of the two signs that phrases may hold.
const lineStart, colon = 1, 2

func mix(hash uint64, c byte) uint64 { return bits.RotateLeft64(hash, 7) + uint64(c) }

const slotBits = 13

func firstSlot(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 >> (64 - slotBits) }

// slot returns where the word with this hash is, or belongs.
func (t *table) slot(hash uint64) *uint8 {
	for i := firstSlot(hash); ; i++ {
		if slot := &t.slots[i%uint64(len(t.slots))]; *slot == 0 || t.hashes[*slot] == hash {
			return slot
		}
	}
}

func (t *table) number(word string) uint8 {
	var hash uint64
	for _, c := range []byte(word) {
		hash = mix(hash, c)
	}
	slot := t.slot(hash)
	if *slot == 0 {
		*slot = uint8(len(t.words))
		t.words, t.hashes = append(t.words, word), append(t.hashes, hash)
	}
	return *slot
}

var tables = sync.OnceValue(func() *table {
	t := &table{words: []string{""}, hashes: []uint64{0}, sextets: sextetTable()}
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyz0123456789") {
		t.lower[c], t.lower[strings.ToUpper(string(c))[0]] = c, c
	}
	for c := range t.lower {
		switch {
		case t.lower[c] != 0:
			t.inWord[c] = -1
		case strings.IndexByte("(){}=;", byte(c)) >= 0:
			t.breaks[c] = 1
		case c >= 0x80 || strings.IndexByte("\n\r:.!?<[\x1b", byte(c)) >= 0:
			t.special[c] = 1
		}
	}
	t.number("^")
	t.number(":")
	for rule, r := range phraseRules {
		var places []place
		texts := strings.Fields(r.phrase)
		for i, text := range texts {
			choices := strings.TrimRight(text, "?*")
			p := place{optional: choices != text, repeat: strings.HasSuffix(text, "*")}
			for word := range strings.SplitSeq(choices, "|") {
				n := t.number(word)
				p.words[n/64] |= 1 << (n % 64)
				if i == len(texts)-1 {
					t.ending[n] = append(t.ending[n], rule)
				}
			}
			places = append(places, p)
		}
		t.places = append(t.places, places)
	}
	return t
})

// phrases matches rules backwards from each word that can end one. A word that
// is in no rule forgets all before it, so most words cost one table lookup.
type phrases struct {
	hash    uint64 // of the word so far; zero between words
	recent  []uint8
	broken  bool // recent does not reach back to the start of the text
	line    int
	escape  byte     // the place within a terminal's colour code
	tag     [24]byte // what may be a delimiter
	tagSize int
	tagOpen bool // the tag began its line
}

const mostWords = 24

// skip passes over words that are in no rule, and returns how far it got. Its
// one branch is rarely taken: a branch at each word would halve the speed.
func (p *phrases) skip(t *table, text []byte) int {
	hash, broken, n := p.hash, uint64(0), len(text)
	for i, c := range text {
		inWord := uint64(int64(t.inWord[c]))
		ended := hash &^ inWord
		if t.slots[firstSlot(ended)]|t.special[c] != 0 {
			n = i
			break
		}
		broken |= ended | uint64(t.breaks[c])
		hash = mix(hash, t.lower[c]) & inWord
	}
	p.hash = hash
	if broken != 0 {
		p.recent, p.broken = p.recent[:0], true
	}
	return n
}

func (p *phrases) letter(c byte) {
	if p.escape != 0 {
		if c > '9' {
			p.escape = 0
		}
		return
	}
	p.hash = mix(p.hash, c)
	if p.tagSize > 0 {
		p.extendTag(c)
	}
}

func (p *phrases) extendTag(c byte) {
	if p.tagSize == len(p.tag) {
		p.tagSize = 0
		return
	}
	p.tag[p.tagSize] = c
	p.tagSize++
}

func (p *phrases) punctuation(s *Scanner, t *table, c byte) {
	if c == 0x1b || p.escape == 0x1b && c == '[' || p.escape == '[' && c == ';' {
		if c != ';' {
			p.escape = c
		}
		return
	}
	p.escape = 0
	if p.hash != 0 {
		word := *t.slot(p.hash)
		p.hash = 0
		if word == 0 {
			p.recent, p.broken = p.recent[:0], true
		} else {
			p.push(s, t, word)
		}
	}
	if p.tagSize > 0 || c == '<' || c == '[' {
		p.delimit(s, c)
	}
	switch c {
	case '\n':
		p.line++
		p.push(s, t, lineStart)
	case '\r': // it starts a line too, but lines are numbered as grep numbers them
		p.push(s, t, lineStart)
	case ':':
		p.push(s, t, colon)
	case '.', '!', '?':
		p.recent, p.broken = p.recent[:0], false
	default:
		if t.breaks[c] != 0 {
			p.recent, p.broken = p.recent[:0], true
		}
	}
}

func (p *phrases) atLineStart(words []uint8) bool {
	return len(words) == 0 && !p.broken || len(words) > 0 && words[len(words)-1] == lineStart
}

func (p *phrases) delimit(s *Scanner, c byte) {
	switch {
	case c == ' ' || c == '\n':
		p.tagSize = 0
		return
	case c == '[' || c == '<' && string(p.tag[:p.tagSize]) != "<":
		p.tagSize, p.tagOpen = 0, p.atLineStart(p.recent)
	}
	p.extendTag(c)
	if c != '>' && c != ']' {
		return
	}
	tag := p.tag[:p.tagSize]
	if len(tag) < len(lineDelimiter) {
		return
	}
	for _, d := range delimiters {
		if string(tag) == d || len(tag) > 0 && tag[0] == '<' && string(tag[1:]) == d {
			s.flag(Delimiter, d)
		}
	}
	if p.tagOpen && string(tag) == lineDelimiter {
		s.flag(Delimiter, lineDelimiter)
	}
}

func (p *phrases) push(s *Scanner, t *table, word uint8) {
	if word == lineStart && p.atLineStart(p.recent) {
		return
	}
	if len(p.recent) == 2*mostWords {
		p.recent, p.broken = slices.Delete(p.recent, 0, mostWords), true
	}
	p.recent = append(p.recent, word)
	if len(p.recent) == 1 {
		return
	}
	for _, rule := range t.ending[word] {
		if start, ok := p.match(t.places[rule], len(p.recent)); ok {
			var text []string
			for _, w := range p.recent[start:] {
				if w != lineStart {
					text = append(text, t.words[w])
				}
			}
			s.flag(phraseRules[rule].category, strings.Join(text, " "))
			return
		}
	}
}

// match reports whether recent[:end] ends with places, and where they start.
func (p *phrases) match(places []place, end int) (start int, ok bool) {
	if len(places) == 0 {
		return end, true
	}
	last, rest := &places[len(places)-1], places[:len(places)-1]
	if last.takes(lineStart) {
		return end, p.atLineStart(p.recent[:end])
	}
	if end > 0 && p.recent[end-1] == lineStart { // a phrase may wrap
		end--
	}
	if last.optional {
		if start, ok := p.match(rest, end); ok {
			return start, true
		}
	}
	if end == 0 || !last.takes(p.recent[end-1]) {
		return 0, false
	}
	if last.repeat {
		rest = places
	}
	return p.match(rest, end-1)
}
