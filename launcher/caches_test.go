package launcher_test

import (
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

func TestCacheWritesShareTheFateOfTheDelta(t *testing.T) {
	for name, c := range map[string]struct {
		writes string
		end    func(*launcher.Sandbox) error
		want   string
	}{
		"merged":    {"apply", (*launcher.Sandbox).Close, "edited\n"},
		"discarded": {"apply", (*launcher.Sandbox).Discard, ""},
		"kept":      {"keep", (*launcher.Sandbox).Close, ""},
		"committed": {"keep", func(s *launcher.Sandbox) error { return s.Commit(false) }, "edited\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GOMODCACHE", t.TempDir())
			root := t.TempDir()
			p, err := policy.Default().With(policy.Setting{Key: "sandbox.writes", Value: c.writes})
			if err != nil {
				t.Fatal(err)
			}
			var seen string
			for range 2 {
				s, err := launcher.Start(t.Context(), p, launcher.WithDir(root))
				if err != nil {
					t.Fatal(err)
				}
				out, r := run(t, s, launcher.Command{Script: `ls "$GOMODCACHE" && touch "$GOMODCACHE/edited"`})
				if err := c.end(s); err != nil || r.ExitCode != 0 {
					t.Fatalf("%v: %s", err, out)
				}
				seen = out
			}
			if seen != c.want {
				t.Errorf("the second run saw %q, want %q", seen, c.want)
			}
		})
	}
}
