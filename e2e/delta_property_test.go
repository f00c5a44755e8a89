package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// Few names make operations meet: on old files, on each other, on other types.
func randomPath(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3).Draw(t, "path"), "/")
}

func randomScript(t *rapid.T, least, most int, operations ...string) string {
	step := rapid.Custom(func(t *rapid.T) string {
		operation := rapid.SampledFrom(operations).Draw(t, "operation")
		return strings.NewReplacer("P", randomPath(t), "Q", randomPath(t), "N", fmt.Sprint(rapid.IntRange(0, 99).Draw(t, "n"))).Replace(operation)
	})
	return strings.Join(rapid.SliceOfN(step, least, most).Draw(t, "script"), "\n") + "\n"
}

// describeTree returns all about a tree, and the part of that which a patch can carry. It
// opens up each folder and file once it has noted its mode.
func describeTree(t *rapid.T, root string) (whole, patchable string) {
	var b, files strings.Builder
	err := filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(name, &st)
		}
		if err != nil {
			return err
		}
		content, linkErr := os.Readlink(name)
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = os.Chmod(name, 0o700)
		} else if linkErr != nil {
			err = unix.Chmod(name, st.Mode|0o400) // another hard link may be yet to be noted
		}
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			data, readErr := os.ReadFile(name)
			content, err = fmt.Sprintf("%d %q", st.Nlink, data), readErr
			fmt.Fprintf(&files, "%s %o %q\n", name[len(root):], st.Mode&unix.S_IXUSR, data)
		} else if linkErr == nil {
			fmt.Fprintf(&files, "%s -> %s\n", name[len(root):], content)
		}
		// The scripts set times of up to 99 seconds. Any other is that of the run.
		fmt.Fprintf(&b, "%s %o @%d %s\n", name[len(root):], st.Mode, min(st.Mtim.Sec, 100), content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return b.String(), files.String()
}

func TestRandomOperationsGiveTheSameTree(t *testing.T) {
	for name, value := range map[string]string{"rapid.checks": "30", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		given := false
		flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
		if !given {
			if err := flag.Set(name, value); err != nil {
				t.Fatal(err)
			}
		}
	}
	elsewhere, err := os.MkdirTemp("/dev/shm", "isolate-e2e-state-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(elsewhere)
	patchWay := `isolate run --writes keep -c "$0"; for id in $(isolate delta list | tail -n +2 | cut -d' ' -f1); do
		isolate delta diff $id >../patch; isolate delta discard $id; if grep -q ^diff ../patch; then git apply ../patch; fi; done`
	ways := []string{
		`isolate run -c "$0"`,
		`isolate run --writes apply --hide .env -c "$0"`,
		`export XDG_STATE_HOME=` + elsewhere + `; isolate run --writes keep -c "$0"; for id in $(ls $XDG_STATE_HOME/isolate/deltas); do isolate delta commit $id; done`,
		patchWay,
	}
	if device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
		device.Close()
		ways = append(ways, `isolate run --writes direct --hide .env -c "$0"`)
	}
	env := isolate(t).Env
	rapid.Check(t, func(rt *rapid.T) {
		before := "mkdir -p a/a b/a/a; echo 1 >a/b; echo 2 >a/a/a; echo 3 >b/c\n" + randomScript(rt, 2, 8, "mkdir -p P", "echo N >P", "ln -sT Q P") +
			// git apply refuses any path beneath a loop of symlinks, even one that the patch removes.
			"for link in $(find . -type l); do LC_ALL=C stat -L $link 2>&1 | grep -q 'Too many' && rm $link; done\n" +
			"find . -exec touch -h -d @1 {} +\n"
		// An overlay copies a file when it is first written or its folder is moved, so
		// hard links and modes that forbid reading come last.
		script := randomScript(rt, 10, 40, "echo N >P", "echo N >>P", "mkdir -p P", "rm -f P", "rm -rf P", "rmdir P", "rm -rf P; mkdir P",
			"mv -T P Q", "cp -aT P Q", "ln -sT Q P", "truncate -s N P", "touch P", "chmod 750 P", "rm -rf P; echo N >P",
			"chmod 700 P", "touch -ch -d @N P", "rm -rf P; ln -sT Q P") +
			randomScript(rt, 0, 5, "test -f P && ln -T P Q", "chmod 0 P", "chmod 500 P", "touch -ch -d @N P")
		var want, wantPatched string
		for i, way := range ways {
			dir := t.TempDir()
			cmd := exec.Command("sh", "-ec", `sh -c "$1" 2>/dev/null; `+way, "exec 2>/dev/null\n"+script+"true", before+"true")
			cmd.Dir, cmd.Env = dir, env
			out, err := cmd.CombinedOutput()
			switch got, patched := describeTree(rt, dir); {
			case err != nil:
				rt.Fatalf("%s: %v\n%s", way, err, out)
			case i == 0:
				want, wantPatched = got, patched
			case way == patchWay && patched != wantPatched:
				rt.Fatalf("the patch gives:\n%s\nwant:\n%s", patched, wantPatched)
			case way != patchWay && got != want:
				rt.Fatalf("%s gives:\n%s\nwant:\n%s", way, got, want)
			}
		}
	})
}
