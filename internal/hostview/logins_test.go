package hostview

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestWithoutLogins(t *testing.T) {
	for text, want := range map[string]string{
		"url = https://u:p@q@a.test/x\n":       "url = https://a.test/x\n",
		`https\://u\:p@a.test/.lastUpdated=1`:  `https\://a.test/.lastUpdated=1`,
		`"https://a.test/t/ab-12345678/c"`:     `"https://a.test/t/c"`,
		"https://a.test/x?v=1&access_token=pq": "https://a.test/x?v=1&access_token=",
		"\x00\x14https://u:p@a.test/\x00":      "\x00\x14https://xxx@a.test/\x00",
		"ssh://git@a.test/x":                   "",
		"https://a.test/@scope/x@1":            "",
		"https://a.test/t/-/t-1.0.0.tgz":       "",
		`"https://a.test","me@b.test"`:         "",
	} {
		if want == "" {
			want = text
		}
		if got := string(withoutLogins([]byte(text))); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestNpmEntriesWithATokenInThePathAreLeftOut(t *testing.T) {
	for url, want := range map[string]bool{
		"https://a.test/Zx81kPq0sLm2Yt7wAb/dep":           false,
		"https://a.test/Zx81kPq0sLm2Yt7wAb/dep/-/dep.tgz": false,
		"https://a.test/base64arraybuffer2/-/a.tgz":       true,
		"https://a.test/@base64arraybuffer2/a/-/a.tgz":    true,
	} {
		if got := publicNpmIndex([]byte("\n0\t{\"key\":\"" + url + "\"}")); len(got) > 0 != want {
			t.Errorf("%s: got %q", url, got)
		}
	}
}

func TestASavedSearchGoesOutOfDate(t *testing.T) {
	home := newHome(t, "cache/db/a/config")
	var s search
	s.glob(home+"/cache", "db/*/config")
	if err := s.save(home, time.Now()); err != nil {
		t.Fatal(err)
	}
	if _, ok := savedSearch(home, time.Hour); ok {
		t.Error("a search of a folder that had just changed was believed")
	}
	s.watched = nil
	if err := s.save(home, time.Now()); err != nil {
		t.Fatal(err)
	}
	if found, ok := savedSearch(home, time.Hour); !ok || !slices.Equal(found, []string{home + "/cache/db/a/config"}) {
		t.Errorf("got %v, %v", found, ok)
	}
	if _, ok := savedSearch(home, 0); ok {
		t.Error("a search outlived its lifetime")
	}
}

func TestAFewFoldersAreAllWatched(t *testing.T) {
	home := newHome(t, "cache/a/b/c/file")
	var s search
	s.glob(home+"/cache", "**/*.lastUpdated")
	s.watchAllIfFew()
	if !slices.Contains(s.watched, home+"/cache/a/b/c") {
		t.Errorf("only %v are watched", s.watched)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add("0\t{\"key\":\"https://a.test/x\"}", "0000: 2 0 1 1 01 7 /opt/a b\n0000: 2 0 1 1 01 8 @a /b\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text, table string) {
		record := []byte(text + " https://u:MADEUP@a.test/ ")
		if got := string(withoutLogins(record)) + string(publicNpmIndex(record)); strings.Contains(got, "MADEUP") && !strings.Contains(text, "MADEUP") {
			t.Errorf("got %q", got)
		}
		for _, name := range socketNames(table) {
			if name[0] != '/' {
				t.Errorf("got the socket %q", name)
			}
		}
		if err := os.WriteFile(dir+"/search", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		savedSearch(dir, time.Hour)
	})
}
