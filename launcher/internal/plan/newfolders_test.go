package plan

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
)

func TestOnlyTheCallersOwnGrantCreatesAFolder(t *testing.T) {
	top := newHost(t, "ws", "out")
	parent, err := policy.Default().With(policy.Setting{Key: "sandbox.read_write", Value: top + "/out"})
	if err != nil {
		t.Fatal(err)
	}
	own, ownErr := parent.With(policy.Setting{Key: "sandbox.read_write", Value: top + "/out/own"})
	child, childErr := parent.Narrow([]byte("sandbox.read_write = ['" + top + "/out/child']"))
	if err := errors.Join(ownErr, childErr); err != nil {
		t.Fatal(err)
	}
	for name, p := range map[string]*policy.Policy{"own": own, "child": child} {
		at, err := site.Locate(p, site.Caller{Dir: top + "/ws", Environ: []string{"HOME=" + top + "/home"}})
		if err != nil {
			t.Fatal(err)
		}
		l, err := New(at)
		if err == nil {
			t.Cleanup(l.Close)
			err = l.CreateFolders()
		}
		_, statErr := os.Stat(top + "/out/" + name)
		if refused := name == "child"; errors.Is(err, fs.ErrNotExist) != refused || (statErr != nil) != refused {
			t.Errorf("%s: got %v, and the folder gives %v", name, err, statErr)
		}
	}
}

func TestAFolderIsNotCreatedThroughASymlinkThatCameLate(t *testing.T) {
	top := newHost(t, "project/sub", "victim")
	l, err := layOut(t, top, "project", "sandbox.read_write="+top+"/project/sub/new")
	if err := errors.Join(err, os.Remove(top+"/project/sub"), os.Symlink("../victim", top+"/project/sub")); err != nil {
		t.Fatal(err)
	}
	err = l.CreateFolders()
	if _, statErr := os.Stat(top + "/victim/new"); err == nil || statErr == nil {
		t.Errorf("got %v, and the folder gives %v", err, statErr)
	}
}
