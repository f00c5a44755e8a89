package capture

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func TestABlotterKnowsTheSpellingsThatMaskDoes(t *testing.T) {
	const text, want = `A"b a"b A\"b Ab`, `*** *** **** Ab`
	got, err := io.ReadAll(io.NewSectionReader(NewBlotter(strings.NewReader(text), []byte(`A"b`), nil), 0, 100))
	if string(got) != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

// FuzzBlotter holds each range to the same part of the whole, which is blotted the slow way.
func FuzzBlotter(f *testing.F) {
	f.Add("xababab-key", "abab", "key", uint8(4), uint8(5))
	f.Add("key", "key", "", uint8(2), uint8(9))
	f.Add("key", "key", "e", uint8(7), uint8(1))
	f.Fuzz(func(t *testing.T, text, first, second string, offset, size uint8) {
		b := NewBlotter(strings.NewReader(text), []byte(first), []byte(second))
		whole := []byte(text)
		for _, spelling := range b.spellings {
			for i := range len(text) {
				if strings.HasPrefix(text[i:], string(spelling)) {
					copy(whole[i:], bytes.Repeat([]byte{Blot}, len(spelling)))
				}
			}
		}
		want := whole[min(int(offset), len(whole)):min(int(offset)+int(size), len(whole))]
		got := make([]byte, size)
		n, err := b.ReadAt(got, int64(offset))
		if !bytes.Equal(got[:n], want) || n < len(got) && err == nil {
			t.Errorf("got %q, %v; want %q", got[:n], err, want)
		}
	})
}
