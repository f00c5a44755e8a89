package ownfiles

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/xdg"
)

// The records lie in the folder "ignored" of the state folder. Each is named after the
// hash of an absolute path, so that runs with different workspaces share them.
const (
	// privateFile is empty. It marks source code that was hidden as a possible secret.
	privateFile = ".private"
	// ignoresFile holds a workspace's ignore patterns, as of the start of its last run.
	ignoresFile = ".json"

	version = 1
	// maxIgnoreText bounds the patterns in one record.
	maxIgnoreText = 16 << 20
)

type ignoresRecord struct {
	Version int                    `json:"version"`
	Folders map[string]ignoreTexts `json:"folders"`
}

func recordOf(path, kind string) (string, error) {
	state, err := xdg.State()
	return fmt.Sprintf("%s/ignored/%x%s", state, sha256.Sum256([]byte(path)), kind), err
}

// checkWritable fails if no record can be written. A missing record then means nothing.
func checkWritable() error {
	name, err := recordOf("", "")
	if err != nil {
		return err
	}
	for dir := filepath.Dir(name); ; dir = filepath.Dir(dir) {
		if err := unix.Access(dir, unix.W_OK); err == nil {
			return nil
		} else if !errors.Is(err, fs.ErrNotExist) || dir == "/" {
			return &fs.PathError{Op: "write", Path: dir, Err: err}
		}
	}
}

// wasPrivate reports true in any doubt.
func wasPrivate(file string) bool {
	record, err := recordOf(file, privateFile)
	if err != nil {
		return true
	}
	_, err = os.Lstat(record)
	return !errors.Is(err, fs.ErrNotExist)
}

func readIgnores(root string) (map[string]ignoreTexts, error) {
	name, err := recordOf(root, ignoresFile)
	if err != nil {
		return nil, err
	}
	if err := checkWritable(); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return map[string]ignoreTexts{}, nil
	}
	var record ignoresRecord
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	if err == nil && record.Version != version {
		err = fmt.Errorf("%s has format %d, and this isolate reads format %d", name, record.Version, version)
	}
	return record.Folders, err
}

// Remember records what a later decision must not learn from files that commands can
// change. Source code that may hold a secret stays hidden from now on, until its content
// is in git's index.
//
// ignoreFolders are the workspace's folders that have a .gitignore or a .git. Their
// patterns are recorded too. Give nil unless d judged all that the presets match.
func (d *Decision) Remember(ignoreFolders []string) error {
	if writable := checkWritable() == nil; !writable {
		return nil // later decisions will be in doubt, and spare no source code
	}
	if err := d.markFiles(); err != nil || ignoreFolders == nil {
		return err
	}
	return d.saveIgnores(ignoreFolders)
}

func (d *Decision) markFiles() error {
	for _, file := range d.proven {
		if record, err := recordOf(d.root+"/"+file, privateFile); err == nil && workspace.IsSource(file) {
			_ = os.Remove(record) // there is seldom one, and one that stays only hides
		}
	}
	for _, file := range d.private {
		record, err := recordOf(d.root+"/"+file, privateFile)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(record); err != nil {
			if err := xdg.WriteRecord(record, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Decision) saveIgnores(folders []string) error {
	record, size := ignoresRecord{version, map[string]ignoreTexts{}}, 0
	for _, dir := range folders {
		texts := d.ignores.currentAt(dir)
		if size += len(texts.Own) + len(texts.General); size > maxIgnoreText {
			return fmt.Errorf("the workspace's .gitignore files hold more than %d MiB", maxIgnoreText>>20)
		}
		record.Folders[dir] = texts
	}
	d.ignores.readLast()
	same := func(a, b ignoreTexts) bool { return bytes.Equal(a.Own, b.Own) && bytes.Equal(a.General, b.General) }
	if d.ignores.lastErr == nil && maps.EqualFunc(record.Folders, d.ignores.last, same) {
		return nil
	}
	name, err := recordOf(d.root, ignoresFile)
	if err != nil {
		return err
	}
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return xdg.WriteRecord(name, text)
}
