package nsinit

import (
	"errors"
	"io/fs"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// Remove removes the file, symlink or empty folder at an absolute path, as a command would.
// Like [Init.Open], it reaches nothing in or through /proc.
func (i *Init) Remove(path string) error { return i.changeName("remove", wire.Remove, "", path) }

// Rename is rename(2) for absolute paths, on the terms of [Init.Remove].
func (i *Init) Rename(from, to string) error { return i.changeName("rename", wire.Rename, from, to) }

// Symlink makes a symlink at an absolute path, on the terms of [Init.Remove].
func (i *Init) Symlink(target, path string) error {
	return i.changeName("symlink", wire.Link, target, path)
}

func (i *Init) changeName(verb string, op wire.Op, source, path string) error {
	_, err := i.call(&wire.Message{Op: op, Source: source, Path: path}).Wait()
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*Failure](err); ok && failure.Errno != 0 {
		err = failure.Errno
	}
	return &fs.PathError{Op: verb, Path: path, Err: err}
}
