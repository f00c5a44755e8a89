package guest

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/engine"
)

func TestCacheEntries(t *testing.T) {
	module, err := os.ReadFile("../../testdata/fuel/fib.wasm")
	if err != nil {
		t.Fatal(err)
	}
	// run compiles with an entry, checks the guest's result, and returns the new entry.
	run := func(old []byte) []byte {
		t.Helper()
		path := filepath.Join(t.TempDir(), "entry")
		if err := os.WriteFile(path, old, 0o600); err != nil {
			t.Fatal(err)
		}
		cached, _ := os.Open(path)
		p := policy.Default().Guest()
		program, _ := engine.Prepare(module, engine.Job{Args: [][]byte{[]byte("fib"), []byte("20")}, Invoke: "run", Limits: p.Wasm()})
		fresh, failure := compile(program, cached)
		if failure != nil {
			t.Fatal(failure)
		}
		defer program.Close()
		if _, err := cached.Stat(); err == nil {
			t.Error("the cache's file is open while the guest runs")
		}
		var out bytes.Buffer
		if outcome := program.Run(t.Context(), engine.Host{Policy: p, Broker: new(worker), Stdout: &out}); outcome.Fuel != 229852 || out.String() != "6765\n" {
			t.Errorf("got %q, %+v", &out, outcome)
		}
		return fresh
	}
	good := run(nil)
	if good == nil || run(good) != nil {
		t.Fatal("the first run must make an entry, and the second use it")
	}
	flipped := bytes.Clone(good)
	flipped[100] ^= 1
	elsewhere, stale := decodeEntry(bytes.Clone(good)), decodeEntry(bytes.Clone(good))
	elsewhere.name = []byte("named-for-another-processor")
	stale.code[8] ^= 1 // in wazero's version
	for name, bad := range map[string][]byte{"damaged": flipped, "cut": good[:len(good)/2], "misnamed": elsewhere.encode(), "stale": stale.encode()} {
		if run(bad) == nil {
			t.Errorf("a %s entry was not replaced", name)
		}
	}
}
