// Package store keeps what outlasts a guest: its key-value data, and compiled code.
package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/isolate/isolate/internal/xdg"
)

// valuesVersion is the format of a record.
const valuesVersion = 1

// quota bounds one label's data. Each record counts as at least a block of the disk.
const quota, block = 64 << 20, 4 << 10

// Values is the key-value data of one label. Each key is a file, so that runs need
// no lock and a crash loses nothing but the write in progress.
type Values struct {
	label, folder string
	// used is counted at the first write, and so misses what other runs add later.
	used    int64
	counted bool
}

type record struct {
	Version int             `json:"version"`
	Label   string          `json:"label"`
	Key     string          `json:"key"`
	Value   json.RawMessage `json:"value"`
}

// digest makes any text a file's name.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// OpenValues creates nothing until a value is set.
func OpenValues(label string) (*Values, error) {
	state, err := xdg.State()
	return &Values{label: label, folder: filepath.Join(state, "kv", digest(label))}, err
}

func (v *Values) path(key string) string { return filepath.Join(v.folder, digest(key)+".json") }

// Get returns a key's value, or nil.
func (v *Values) Get(key string) (json.RawMessage, error) {
	text, err := os.ReadFile(v.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, withoutPath(err)
	}
	var r record
	switch err := json.Unmarshal(text, &r); {
	case r.Version > valuesVersion:
		return nil, newerError(r.Version)
	case err != nil || r.Version < 1 || r.Key != key:
		return nil, errors.New("the stored value is damaged")
	}
	return r.Value, nil
}

type newerError int

func (e newerError) Error() string {
	return fmt.Sprintf("the value was stored in format %d by a newer isolate, and this one reads up to %d", int(e), valuesVersion)
}

// Set stores a value. Null removes the key.
func (v *Values) Set(key string, value json.RawMessage) error {
	if _, err := v.Get(key); errors.As(err, new(newerError)) {
		return err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(record{valuesVersion, v.label, key, value}); err != nil {
		return err
	}
	if !v.counted {
		for _, info := range list(v.folder) {
			v.used += max(info.Size(), block)
		}
		v.counted = true
	}
	path, others := v.path(key), v.used
	if info, err := os.Stat(path); err == nil {
		others -= max(info.Size(), block)
	}
	if string(value) == "null" {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return withoutPath(err)
		}
		v.used = others
		return nil
	}
	used := others + max(int64(text.Len()), block)
	if used > quota {
		return fmt.Errorf("the store is full: the limit is %d MiB for each label", quota>>20)
	}
	if err := replace(path, text.Bytes(), true); err != nil {
		return withoutPath(err)
	}
	v.used = used
	return nil
}

// withoutPath keeps the host's folders from the guest.
func withoutPath(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func list(folder string) (infos []fs.FileInfo) {
	entries, _ := os.ReadDir(folder) // a missing folder is an empty one
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

const partial = "partial-"

// replace writes a file whole or not at all.
func replace(path string, content []byte, durable bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), partial)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err = f.Write(content); err == nil && durable {
		err = f.Sync()
	}
	if err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
