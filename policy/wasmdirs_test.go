package policy

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestWasmDirsAreSpeltAsInWasmtime(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	for text, want := range map[string]WasmDir{
		".":             {Host: "/ws", Guest: "."},
		"data:ro":       {Host: "/ws/data", Guest: "data", ReadOnly: true},
		"/a/::/":        {Host: "/a", Guest: "/"},
		"../a::/in:ro":  {Host: "/a", Guest: "/in", ReadOnly: true},
		"~/a":           {Host: "/home/ada/a", Guest: "/home/ada/a"},
		"ro::ro":        {Host: "/ws/ro", Guest: "ro"},
		"a:b":           {Host: "/ws/a:b", Guest: "a:b"},
		"odd:ro/::/odd": {Host: "/ws/odd:ro", Guest: "/odd"},
	} {
		if got, err := parseWasmDir(text, origin{folder: "/ws"}); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", ":ro", "::/a", "a::", "a::ro", "a::/a::ro", "a::/a:RO", "a::/a:readonly", "a::/a:ro,z"} {
		if got, err := parseWasmDir(text, origin{folder: "/ws"}); err == nil {
			t.Errorf("%q was taken as %+v", text, got)
		}
	}
}

func TestWasmDirsGrantOnlyGuests(t *testing.T) {
	p := with("wasm.dirs=/in:ro", "wasm.dirs=/out")
	for request, want := range map[Capability]bool{
		{FileRead, "/in/a"}: true, {FileWrite, "/in/a"}: false, {FileRead, "/out/a"}: true, {FileWrite, "/out/a"}: true,
	} {
		if got := p.Guest().Check(request).Allowed; got != want || p.Check(request).Allowed {
			t.Errorf("%v: a guest gets %v, and a command %v", request, got, p.Check(request).Allowed)
		}
	}
}

func TestAChildPreopensOnlyWhatItsParentGrants(t *testing.T) {
	parent := with("wasm.dirs=/in:ro", "wasm.dirs=/out", "sandbox.read_write=/shared")
	for child, allowed := range map[string]bool{
		"wasm.dirs = ['/in/a::/x:ro', '/out::.', '/shared/a']": true,
		"wasm.dirs = ['/in']":           false,
		"wasm.dirs = ['/other:ro']":     false,
		"sandbox.read_write = ['/out']": false,
	} {
		if _, err := parent.Narrow([]byte(child)); allowed && err != nil || !allowed && !errors.Is(err, ErrEscalation) {
			t.Errorf("%s: %v", child, err)
		}
	}
	child, err := parent.Narrow([]byte("wasm.dirs = ['/out/a']"))
	if err != nil {
		t.Fatal(err)
	}
	if mounts, err := child.Guest().Mounts(); err != nil || !slices.Contains(mounts, Mount{Path: "/out/a", Writable: true, Beneath: "/out"}) {
		t.Errorf("the child's choice passes for the caller's: %+v, %v", mounts, err)
	}
	if bare, err := parent.Guest().NarrowGrants(nil); err != nil || len(bare.Grants()) > 0 {
		t.Errorf("a skill keeps what it did not request: %v", err)
	}
}

func FuzzAWasmDirReadsBack(f *testing.F) {
	for _, seed := range []string{".", "a::/b:ro", ":a", "a:::b", "a:ro:ro", "ro", "ro:ro"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dir, err := parseWasmDir(text, origin{folder: "/odd::ws"})
		if err != nil || strings.HasPrefix(text, "~") || strings.Contains(dir.Host, "${") {
			return
		}
		if again, err := parseWasmDir(formatWasmDir(dir), origin{}); err != nil || again != dir {
			t.Errorf("%+v reads back as %+v, %v", dir, again, err)
		}
	})
}
