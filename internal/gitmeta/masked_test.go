package gitmeta

import (
	"os"
	"strings"
	"testing"
)

func TestForgetSizesChangesNothingElse(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		for _, version := range []string{"2", "4"} {
			dir := newRepo(t, "--object-format="+format)
			for _, name := range []string{"a", "b/.env", "b/.env2", "c"} {
				write(t, dir+"/"+name, "12345")
			}
			git(t, dir, "add", ".")
			git(t, dir, "update-index", "--index-version", version)
			before := git(t, dir, "ls-files", "--stage", "--debug")
			tree, _ := OpenWorkTree(dir)

			write(t, dir+"/.git/index.lock", "")
			if err := tree.ForgetSizes(map[string]bool{"b/.env": true}); !os.IsExist(err) {
				t.Errorf("while git holds its lock: %v", err)
			}
			must(t, os.Remove(dir+"/.git/index.lock"), tree.ForgetSizes(map[string]bool{"b/.env": true}))
			head, rest, _ := strings.Cut(before, "b/.env\n")
			if got, want := git(t, dir, "ls-files", "--stage", "--debug"), head+"b/.env\n"+strings.Replace(rest, "size: 5", "size: 0", 1); got != want || got == before {
				t.Errorf("got %s, want %s", got, want)
			}
			git(t, dir, "fsck") // it verifies the index's checksum
		}
	}
}
