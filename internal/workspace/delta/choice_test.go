package delta

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func commitPaths(t *testing.T, deltas Store, paths ...string) (Outcome, error) {
	t.Helper()
	d, err := deltas.Acquire("id")
	check(t, err)
	check(t, d.Choose(paths...))
	return d.Commit(false)
}

func TestPathsMergedOneByOneGiveTheWholeMerge(t *testing.T) {
	const (
		host  = "mkdir -p gone/sub tofile replaced; touch gone/sub/f gone/g tofile/f replaced/old edited; ln gone/g twin"
		upper = "mknod gone c 0 0; mknod twin c 0 0; mkdir -p replaced new/sub; echo 2 | tee tofile edited replaced/a replaced/b new/sub/a new/sub/b; chmod 555 new/sub; ln -s a link"
		tree  = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; cat edited tofile new/sub/* replaced/*; chmod -R u+w .`
	)
	prepare := func() (Store, *Delta) {
		deltas, d := create(t, host, upper)
		check(t, unix.Setxattr(d.Upper()+"/replaced", opaqueAttribute, []byte("y"), 0))
		d.Close()
		return deltas, d
	}
	deltas, whole := prepare()
	_, err := commitPaths(t, deltas)
	check(t, err)
	want := shell(t, whole.Root(), tree)

	paths := strings.Fields("replaced/a gone/sub/f new/sub/a replaced/old twin edited link tofile new/sub/b replaced/b")
	for first := range paths {
		deltas, d := prepare()
		for _, path := range slices.Concat(paths[first:], paths[:first], []string{"gone"}) {
			if out, err := commitPaths(t, deltas, path); err != nil || len(out.Violations) > 0 || out.Kept != (path != "gone") {
				t.Fatalf("from %s on, %s: got %+v and %v", paths[first], path, out, err)
			}
		}
		if got := shell(t, d.Root(), tree); got != want {
			t.Errorf("from %s on, got\n%s\nwant\n%s", paths[first], got, want)
		}
	}
}

func TestAFileThatWasNotChosenDoesNotMakeWayForAFolder(t *testing.T) {
	deltas, d := create(t, "echo host >name", "mkdir name; touch name/inner")
	d.Close()
	if _, err := commitPaths(t, deltas, "name/inner"); err == nil || shell(t, d.Root(), "cat name") != "host" {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedMergeOfPathsHidesNoConflictElsewhere(t *testing.T) {
	deltas, d := create(t, "touch a b", "echo 2 | tee a b")
	check(t, d.Choose("a"))
	r, err := d.read()
	check(t, err)
	check(t, d.begin(r, nil))
	shell(t, d.Root(), "rm b; mv "+d.Upper()+"/a a")
	d.Close()
	if out, err := commitPaths(t, deltas, "a"); err != nil || len(out.Violations) > 0 {
		t.Errorf("finishing gave %+v and %v", out, err)
	}
	if d, err := deltas.Open("id"); err != nil || d.Interrupted() {
		t.Errorf("it is still interrupted, or: %v", err)
	}
	if out, err := commitPaths(t, deltas); err != nil || len(out.Violations) != 1 || out.Violations[0].Category != "removed" {
		t.Errorf("got %+v and %v", out, err)
	}
}
