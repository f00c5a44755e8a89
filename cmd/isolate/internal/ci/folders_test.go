package ci

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

func TestRemoveFolder(t *testing.T) {
	job := t.TempDir() + "/job"
	if err := errors.Join(os.MkdirAll(job+"/locked/deep", 0o700), os.Chmod(job+"/locked", 0)); err != nil {
		t.Fatal(err)
	}
	if err := RemoveFolder(job[1:]); err == nil {
		t.Error("a relative path was read from /")
	}
	if _, err := os.Stat(job); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := RemoveFolder(job + "/"); err != nil {
			t.Error(err)
		}
	}
	if _, err := os.Stat(job); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("it is still there: %v", err)
	}
}
