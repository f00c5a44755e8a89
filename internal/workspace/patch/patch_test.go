package patch

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// One patch holds every random change, so that git starts only once.
func TestGitAppliesRandomChanges(t *testing.T) {
	pieces := []string{"a\n", "b\n", "c\n", "\n", "no end", "\r\n", "-- a\n", "++ b\n", "@@ -1 +1 @@\n", "\\ No newline at end of file\n", "\xff"}
	contents := rapid.Custom(func(t *rapid.T) string {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30).Draw(t, "pieces"), "")
		if rapid.IntRange(0, 4).Draw(t, "binary") == 4 {
			text += "\x00" + string(rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "bytes"))
		}
		return text
	})
	modes := []uint32{0, Regular, Regular, Executable}
	names := []string{"plain", "a space", "tab\t", `quote"\`, "é\xff\n"}
	dir, want := t.TempDir(), map[string]Version{}
	var text bytes.Buffer
	w := bufio.NewWriter(&text)
	for i := range 400 {
		name := fmt.Sprint(i, names[i%len(names)])
		var sides [2]Version
		for side := range sides {
			content := contents.Example(2*i + side)
			sides[side] = Version{modes[i>>(2*side)%4], io.NewSectionReader(strings.NewReader(content), 0, int64(len(content)))}
			if side == 0 && sides[0].Mode != 0 {
				if err := os.WriteFile(dir+"/"+name, []byte(content), os.FileMode(sides[0].Mode&0o777)); err != nil {
					t.Fatal(err)
				}
			}
		}
		if err := Write(w, name, sides[0], sides[1]); err != nil {
			t.Fatal(err)
		}
		want[name] = sides[1]
	}
	w.Flush()
	git := exec.Command("git", "apply", "--whitespace=nowarn")
	git.Dir, git.Env, git.Stdin = dir, []string{"PATH=/usr/bin:/bin"}, &text
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("git apply: %v\n%s", err, out)
	}
	for name, v := range want {
		info, err := os.Stat(dir + "/" + name)
		if (err != nil) != (v.Mode == 0) {
			t.Fatalf("%q should have mode %o: %v", name, v.Mode, err)
		} else if err != nil {
			continue
		}
		got, _ := os.ReadFile(dir + "/" + name)
		content, _ := io.ReadAll(v.Content)
		if !bytes.Equal(got, content) || uint32(info.Mode())&0o100 != v.Mode&0o100 {
			t.Errorf("%q has mode %o and %q, want %o and %q", name, info.Mode(), got, v.Mode, content)
		}
	}
}
