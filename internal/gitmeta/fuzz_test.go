package gitmeta

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// A config that is written again must hold the same settings and no others.
func FuzzConfig(f *testing.F) {
	f.Add("[core]\n\tbare\n[remote \"a\\\"b\"]\nurl = \"https://u:p@example.com\" # c\n[a.B]k=x\\\n y\\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries, _ := parseConfig(text)
		withoutSecrets(entries)
		if again, err := parseConfig(formatConfig("again", entries)); err != nil || !slices.Equal(again, entries) {
			t.Errorf("%+v became %+v, %v", entries, again, err)
		}
	})
}

func FuzzIndex(f *testing.F) {
	entry := strings.Repeat("\x00", 61) + "\x01"
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01"+entry+"a\x00link\x00\x00\x00\x14"+strings.Repeat("1", 40)), false)
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x02"+entry+"\x00a\x00"+entry+"\x01b\x00"), false)
	file := f.TempDir() + "/index"
	f.Fuzz(func(t *testing.T, data []byte, sha256 bool) {
		hashSize := 20
		if sha256 {
			hashSize = 32
		}
		must(t, os.WriteFile(file, data, 0o600))
		shared, _ := readIndexFile(file, hashSize, func(e *indexEntry) {
			if len(e.path) > maxIndexPath || slices.Contains(e.path, 0) {
				t.Errorf("the path %q", e.path)
			}
		})
		if strings.Trim(shared, "0123456789abcdef") != "" {
			t.Errorf("the shared index %q", shared)
		}
	})
}

// The command writes the index, so any bytes may come before the checksum.
func FuzzIndexDigest(f *testing.F) {
	entry := "\x00\x00\x00\x01" + strings.Repeat("\x00", 61) + "\x01"
	f.Add("DIRC\x00\x00\x00\x02" + entry + "a\x00TREE\x00\x00\x00\x00")
	f.Add("DIRC\x00\x00\x00\x04" + entry + "\x00a\x00sdir\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, body string) {
		for _, hashSize := range []int{20, 32} {
			checksum := strings.Repeat("\xff", hashSize)
			digest := digestWithHashSize(strings.NewReader(body+checksum), hashSize)
			cached := digestWithHashSize(strings.NewReader(body+"TREE\x00\x00\x00\x01x"+checksum), hashSize)
			if digest != nil && !slices.Equal(digest, cached) {
				t.Errorf("an optional extension changed the digest from %x to %x", digest, cached)
			}
		}
	})
}

// Whatever the rules before it, the last one that matches decides.
func FuzzIgnore(f *testing.F) {
	f.Add("*.o\n!keep\n/a/**/b/\n\\#\n[a-\n{x\\ \n")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, rules string) {
		write(t, root+"/.gitignore", rules+"\n/out\n!/kept\n")
		g := NewIgnore(root, []string{"GIT_CONFIG_NOSYSTEM=1"})
		g.excluded([]string{"a", "b", "c.o"}, true)
		if !g.excluded([]string{"out"}, false) || g.excluded([]string{"kept"}, false) {
			t.Error("an earlier rule won")
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add("/a b", "\xff\"\n")
	f.Fuzz(func(t *testing.T, path, value string) {
		_, _ = decodeFacts(factsHeader + value)
		want := facts{{factAbsent, path}: value}
		if got, err := decodeFacts(string(want.encode())); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
