package store

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func open(t *testing.T, state, label string) *Values {
	t.Setenv("XDG_STATE_HOME", state)
	v, err := OpenValues(label)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestFormat1(t *testing.T) {
	sample, _ := filepath.Abs("testdata/v1")
	old := open(t, sample, "agent")
	value, err := old.Get("visits.Ada")
	if string(value) != `{"count":2}` || err != nil {
		t.Fatalf("got %s, %v", value, err)
	}
	v := open(t, t.TempDir(), "agent")
	if err := v.Set("visits.Ada", value); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(v.path("visits.Ada"))
	want, _ := os.ReadFile(old.path("visits.Ada"))
	if info, _ := os.Stat(v.path("visits.Ada")); string(got) != string(want) || info.Mode() != 0o600 {
		t.Errorf("wrote %s with mode %v", got, info.Mode())
	}
}

func TestANewerFormatIsKept(t *testing.T) {
	v := open(t, t.TempDir(), "")
	if err := replace(v.path("k"), []byte(`{"version":2,"key":["k"]}`), false); err != nil {
		t.Fatal(err)
	}
	if _, err := v.Get("k"); err == nil || !strings.Contains(err.Error(), "format 2") || v.Set("k", []byte("1")) == nil {
		t.Errorf("got %v", err)
	}
}

func TestQuota(t *testing.T) {
	state := t.TempDir()
	v := open(t, state, "../label")
	if err := v.Set("../key", []byte("1")); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(v.path("../key"), quota-2*block); err != nil {
		t.Fatal(err)
	}
	v = open(t, state, "../label")
	for i, fits := range []bool{true, true, false} {
		if err := v.Set(strconv.Itoa(i), []byte("1")); (err == nil) != fits {
			t.Errorf("value %d: %v", i, err)
		}
	}
	for _, step := range [][2]string{{"0", "2"}, {"1", "null"}, {"2", "3"}} {
		if err := v.Set(step[0], []byte(step[1])); err != nil {
			t.Errorf("%v: %v", step, err)
		}
	}
}

func TestCode(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Cleanup(func() { ranGuest.Store(false) })
	held := func(module string) string {
		f := CodeFor([]byte(module)).Open()
		defer f.Close()
		entry, _ := io.ReadAll(f)
		return string(entry)
	}
	for _, module := range []string{"a", "b"} {
		CodeFor([]byte(module)).Save([]byte("code " + module))
	}
	if err := os.Chmod(CodeFor([]byte("b")).path, 0o666); err != nil {
		t.Fatal(err)
	}
	Taint()
	CodeFor([]byte("c")).Save([]byte("code c"))
	if got := held("a") + held("b") + held("c"); got != "code a" {
		t.Errorf("the cache gives %q", got)
	}
	if freed, err := SweepCode(); freed != 12 || err != nil || held("a") != "" {
		t.Errorf("freed %d, %v", freed, err)
	}
}
