package capture

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

func writeInPieces(t *rapid.T, w io.Writer, text string) {
	for text != "" {
		n := rapid.IntRange(1, len(text)).Draw(t, "piece")
		if got, err := io.WriteString(w, text[:n]); got != n || err != nil {
			t.Fatalf("Write = %d, %v", got, err)
		}
		text = text[n:]
	}
}

func TestBufferKeepsBothEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runes := rapid.SliceOfN(rapid.RuneFrom([]rune("ab\né世😀")), 0, 200).Draw(t, "text")
		limit := rapid.IntRange(0, 9).Draw(t, "limit")
		want, b := string(runes), NewBuffer(limit)
		writeInPieces(t, b, want)
		cut := limit > 0 && len(runes) > limit
		if cut {
			end, start := (limit+1)/2, len(runes)-limit/2
			want = fmt.Sprintf("%s\n[... %d bytes truncated ...]\n%s", string(runes[:end]), len(string(runes[end:start])), string(runes[start:]))
		}
		if b.String() != want || b.Truncated() != cut || len(b.tail) > 8*limit {
			t.Fatalf("got %q, want %q", b, want)
		}
	})
}

func TestMaskerIgnoresChunkBorders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("xyz")), 0, 40, -1).Draw(t, "text")
		secrets := rapid.SliceOfN(rapid.SliceOfN(rapid.ByteRange('x', 'y'), 0, 5), 0, 3).Draw(t, "secrets")
		var want, got strings.Builder
		hidden := 0
		for i := range len(text) {
			fresh := i >= hidden
			for _, s := range secrets {
				if strings.HasPrefix(text[i:], string(s)) {
					hidden = max(hidden, i+len(s))
				}
			}
			if i >= hidden {
				want.WriteByte(text[i])
			} else if fresh {
				want.WriteString(Redacted)
			}
		}
		m := NewMasker(&got, secrets...)
		writeInPieces(t, m, text)
		if err := m.Close(); err != nil || got.String() != want.String() || Mask(text, secrets...) != want.String() {
			t.Fatalf("got %q, %v; want %q", got.String(), err, want.String())
		}
	})
}

func TestMaskerHoldsBackOnlyWhatItMust(t *testing.T) {
	var out strings.Builder
	_, _ = io.WriteString(NewMasker(&out, []byte("hunter2")), "prompt> hun")
	if out.String() != "prompt> " {
		t.Errorf("got %q", out.String())
	}
}
