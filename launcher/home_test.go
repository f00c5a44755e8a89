package launcher_test

import (
	"os"
	"testing"

	"github.com/isolate/isolate/launcher"
)

func TestWithHomeDir(t *testing.T) {
	host, home := t.TempDir(), t.TempDir()
	t.Setenv("HOME", host)
	if err := os.WriteFile(host+"/secret", []byte("made up"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{`echo kept > "$HOME/note"`, `grep -q kept "$HOME/note" && test ! -e "$HOME/secret"`} {
		s := startInRepository(t, launcher.WithHomeDir(home))
		if r, err := s.Run(t.Context(), launcher.Command{Args: []string{"sh", "-c", script}}); err != nil || r.ExitCode != 0 {
			t.Fatalf("%s: got %+v, %v", script, r, err)
		}
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if text, err := os.ReadFile(home + "/note"); string(text) != "kept\n" {
		t.Errorf("the folder holds %q, %v", text, err)
	}
	if _, err := os.Lstat(host + "/note"); err == nil {
		t.Error("the host's home was written")
	}
	if s, err := launcher.Start(t.Context(), nil, launcher.WithDir(t.TempDir()), launcher.WithHomeDir(home+"/missing")); err == nil {
		s.Close()
		t.Error("a folder that does not exist was accepted")
	}
}
