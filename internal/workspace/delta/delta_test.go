package delta

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// create returns a delta of a new workspace, with its upper layer written by hand.
func create(t *testing.T, host, upper string) (Store, *Delta) {
	t.Helper()
	store, root := Store(t.TempDir()), t.TempDir()
	shell(t, root, host)
	p, err := policy.Default().With(policy.Setting{Key: policy.KeyHide, Value: ".env"})
	check(t, err)
	guard, err := workspace.NewGuard(p, root)
	check(t, err)
	dir, err := beneath.Open(root)
	check(t, err)
	defer dir.Close()
	d, _, err := store.Create(Config{ID: "id", Guard: guard, Root: dir})
	check(t, err)
	t.Cleanup(d.Close)
	shell(t, d.Upper(), upper)
	return store, d
}

func TestNothingPrivilegedIsMerged(t *testing.T) {
	_, d := create(t, ":", "echo x >program; chmod 6755 program; mkfifo pipe")
	check(t, unix.Setxattr(d.Upper()+"/program", "user.overlay.redirect", []byte("/.env"), 0))
	check(t, unix.Setxattr(d.Upper()+"/program", "user.note", []byte("kept"), 0))
	out, err := d.Commit(false)
	check(t, err)
	if got := shell(t, d.Root(), "stat -c '%n %a' *"); got != "program 755" || out.Kept || len(out.Dropped) != 1 {
		t.Errorf("got %q, %+v", got, out)
	}
	f, err := os.Open(d.Root() + "/program")
	check(t, err)
	defer f.Close()
	if got := strings.Join(attributes(int(f.Fd())), " "); strings.Contains(got, "overlay") || !strings.Contains(got, "user.note") {
		t.Errorf("the attributes are %q", got)
	}
}

func TestAChangeOfAttributesAloneIsMerged(t *testing.T) {
	const write = "echo same >f; touch -d @1000000000 f"
	_, d := create(t, write, write)
	check(t, unix.Setxattr(d.Upper()+"/f", "user.note", []byte("new"), 0))
	_, err := d.Commit(false)
	check(t, err)
	if size, err := unix.Getxattr(d.Root()+"/f", "user.note", nil); size != len("new") {
		t.Errorf("the attribute has %d bytes: %v", size, err)
	}
}

func TestDiscardedWritesAreSweptAfterAnAttemptToCommit(t *testing.T) {
	deltas, d := create(t, ":", "echo x >f")
	d.Disposable = true
	check(t, store(d, manifestFile, d.manifest))
	if _, err := d.Commit(true); !errors.Is(err, errDisposable) {
		t.Errorf("got %v", err)
	}
	check(t, deltas.Sweep())
	if ids, _ := deltas.IDs(); len(ids) > 0 {
		t.Errorf("%v is left", ids)
	}
}

// A merge that accepted a right guess would be an oracle.
func TestARightGuessAtAHiddenFileIsRefusedToo(t *testing.T) {
	_, d := create(t, "echo secret >.env", "echo secret >.env")
	var patch bytes.Buffer
	_, err := d.Patch(&patch)
	check(t, err)
	out, err := d.Commit(true)
	check(t, err)
	if len(out.Violations) != 1 || !out.Kept || patch.Len() > 0 {
		t.Errorf("got %+v and the patch %q", out, patch.String())
	}
}

// The merge is stopped after each of its steps in turn.
func TestAMergeResumesFromAnyStep(t *testing.T) {
	const (
		host  = "mkdir -p gone/sub tofile; echo 1 >gone/sub/f; ln gone/sub/f gone/twin; echo 1 >tofile/f; echo 1 >tofolder; echo 1 >edited; ln -s a link"
		upper = "mknod gone c 0 0; echo 2 >tofile; mkdir -p tofolder/sub; echo 2 >tofolder/sub/f; chmod 555 tofolder/sub; echo 2 >edited; ln -s b link"
		tree  = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; cat edited tofile tofolder/sub/f; chmod -R u+w .`
	)
	_, whole := create(t, host, upper)
	all, err := whole.Commit(false)
	check(t, err)
	want := shell(t, whole.Root(), tree)
	for steps := range all.Merged + 1 {
		deltas, d := create(t, host, upper)
		r, err := d.read()
		check(t, err)
		changes, err := d.changes(r)
		check(t, err)
		check(t, d.begin(r, changes))
		check(t, d.withTrees(func(root, upper beneath.Dir) (err error) {
			m := merger{root: root, upper: upper, staging: d.stagingName()}
			for _, c := range changes[:steps] {
				err = errors.Join(err, root.AsOwner(filepath.Dir(c.Path), func() error { return m.apply(&c) }))
			}
			return err
		}))
		shell(t, d.Root(), "echo half >"+d.stagingName())
		d.Close()
		d, err = deltas.Acquire("id")
		check(t, err)
		out, err := d.Commit(false)
		if err != nil || out.Kept {
			t.Fatalf("after %d steps: %v, %+v", steps, err, out)
		}
		if got := shell(t, d.Root(), tree); got != want {
			t.Errorf("after %d steps:\n%s\nwant:\n%s", steps, got, want)
		}
	}
}

func TestIndexDigestIgnoresOnlyTheCaches(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		for _, version := range []string{"2", "3", "4"} {
			dir := t.TempDir()
			digest := func(script string) []byte {
				shell(t, dir, script)
				return indexDigest(os.Open(dir + "/.git/index"))
			}
			first := digest("git init -q --object-format=" + format + "; mkdir d; echo 1 >d/a; echo 2 >d/another; touch new; git add d; git add -N new; git update-index --index-version " + version)
			if refreshed := digest("touch -d @1000000000 d/a; git status"); first == nil || !bytes.Equal(first, refreshed) {
				t.Errorf("%s, version %s: a refresh gave %x, then %x", format, version, first, refreshed)
			}
			if staged := digest("echo 3 >d/a; git add d"); staged == nil || bytes.Equal(first, staged) {
				t.Errorf("%s, version %s: staging gave %x", format, version, staged)
			}
			data, err := os.ReadFile(dir + "/.git/index")
			check(t, err)
			for size := 12; size < len(data); size++ {
				if bytes.Equal(gitmeta.IndexDigest(bytes.NewReader(data[:size])), first) {
					t.Errorf("%s, version %s: cut to %d bytes, the index passes for the one before staging", format, version, size)
				}
			}
		}
	}
}

// sample returns a copy of the stored delta of format 1, for a copy of its workspace.
func sample(t *testing.T) (Store, string) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	// The copy's files are new, so the run has to be later still.
	shell(t, dir, `chmod -R u=rwX,go=rX workspace; sed -i "s|/project|$PWD/workspace|; s|\"started\":\"20|\"started\":\"21|" deltas/*/delta.json`)
	return Store(dir + "/deltas"), dir + "/workspace"
}

func TestFormat1StillOpens(t *testing.T) {
	store, root := sample(t)
	d, err := store.Acquire("0123456789abcdef")
	check(t, err)
	changes, err := d.Changes()
	check(t, err)
	var got []string
	for _, c := range changes {
		got = append(got, c.String())
	}
	want := "M edited|A link|A new/|A new/tool|D removed|D replaced/old|A replaced/fresh|! secret.key  (refused: denied by file rule none:*.key (priority 1000))"
	if strings.Join(got, "|") != want {
		t.Errorf("the changes are %q", got)
	}
	shell(t, root, "mv edited ../edited")
	if changes, err = d.Changes(); err != nil || changes[0].Conflict != "removed" {
		t.Errorf("the baseline was not understood: %v, %+v", err, changes)
	}
	_, err = d.Commit(true)
	check(t, err)
	if got := shell(t, root, "cat link secret.key; new/tool; ls replaced"); got != "after\nmade up\nran\nfresh" {
		t.Errorf("the workspace has %q", got)
	}
}

func TestDamagedDeltasAreNamedAndCanBeDiscarded(t *testing.T) {
	for damage, want := range map[string]string{
		`sed -i 's/"version":1/"version":2/' delta.json`: "it has format 2",
		`echo '{' >delta.json`:                           "delta.json is damaged",
		`sed -i 's|"edited"|"../edited"|' changes.json`:  "not that of a file",
		`rm upper/edited`:                                "edited in the delta",
		`rm delta.json`:                                  "delta.json is missing",
		`: >baseline`:                                    "baseline is damaged",
		`echo {} >changes.json`:                          "changes is empty",
		`rm baseline`:                                    "baseline",
	} {
		store, root := sample(t)
		shell(t, string(store)+"/0123456789abcdef", damage)
		check(t, store.Sweep())
		d, err := store.Acquire("0123456789abcdef")
		if err == nil {
			_, err = d.Commit(true)
		}
		if err == nil || !strings.Contains(err.Error(), want) || shell(t, root, "cat edited") != "before" {
			t.Errorf("%s: got %v", damage, err)
		}
		check(t, store.Discard("0123456789abcdef"))
	}
}
