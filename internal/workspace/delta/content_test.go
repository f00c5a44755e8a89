package delta

import (
	"os"
	"testing"
)

func TestHolesAreSkippedAndEqualZeros(t *testing.T) {
	const size = 20 << 30
	dir := t.TempDir()
	sparse := func(name string, writes map[int64]string) *os.File {
		f, err := os.Create(dir + "/" + name)
		check(t, err)
		t.Cleanup(func() { f.Close() })
		check(t, f.Truncate(size))
		for offset, text := range writes {
			_, err := f.WriteAt([]byte(text), offset)
			check(t, err)
		}
		return f
	}
	first := sparse("first", map[int64]string{1<<30 + 5000: "data"})
	chunks := 0
	check(t, eachChunk(size, func(int64, [][]byte) bool { chunks++; return chunks < 1000 }, first))
	if holes := holeBytes(first, size); chunks > 100 || holes < size-100*chunkSize || holes == size {
		t.Fatalf("%d chunks were read, and %d bytes are holes", chunks, holes)
	}
	digest, err := contentDigest(first, size)
	check(t, err)
	for name, writes := range map[string]map[int64]string{
		"equal":   {1<<30 + 5000: "data", 7 << 30: "\x00\x00"},
		"empty":   nil,
		"shifted": {2<<30 + 5000: "data"},
		"end":     {1<<30 + 5000: "data", size - 1: "x"},
	} {
		other := sparse(name, writes)
		otherDigest, err := contentDigest(other, size)
		check(t, err)
		if want := name == "equal"; sameContent(first, other) != want || sameContent(other, first) != want || (digest == otherDigest) != want {
			t.Errorf("%s is compared wrongly", name)
		}
	}
}
