package xdg

import (
	"errors"
	"os"
	"path/filepath"
)

// WriteRecord replaces a private file whole, since other runs may be reading it.
func WriteRecord(name string, text []byte) error { return writeRecord(name, text, false) }

// WriteLastingRecord is [WriteRecord] for a file that cannot be made again, and so must not
// be left empty by a crash.
func WriteLastingRecord(name string, text []byte) error { return writeRecord(name, text, true) }

func writeRecord(name string, text []byte, sync bool) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(name), "new")
	if err != nil {
		return err
	}
	if _, err = f.Write(text); err == nil && sync {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
