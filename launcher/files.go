package launcher

import (
	"errors"
	"io/fs"
	"os"

	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// OpenFile is like [os.OpenFile] for a path as the sandbox's commands see it, with
// their permissions. A relative name starts at [Sandbox.Workdir]. Nothing in /proc
// can be opened, nor anything through it.
func (s *Sandbox) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	f, err := s.backend.Open(s.plan.Inside(name), flag, perm)
	return f, asClosed("open", name, err)
}

// Remove is like [os.Remove], on the terms of [Sandbox.OpenFile].
func (s *Sandbox) Remove(name string) error {
	return asClosed("remove", name, s.backend.Remove(s.plan.Inside(name)))
}

// Rename is rename(2), on the terms of [Sandbox.OpenFile]. It fails with EXDEV between two
// mounts, and for most folders in a workspace that has a delta.
func (s *Sandbox) Rename(from, to string) error {
	return asClosed("rename", to, s.backend.Rename(s.plan.Inside(from), s.plan.Inside(to)))
}

// Symlink is like [os.Symlink], on the terms of [Sandbox.OpenFile].
func (s *Sandbox) Symlink(target, name string) error {
	return asClosed("symlink", name, s.backend.Symlink(target, s.plan.Inside(name)))
}

// asClosed turns the back end's error for a sandbox that has ended into [ErrClosed].
func asClosed(op, name string, err error) error {
	if errors.Is(err, nsinit.ErrGone) {
		return &fs.PathError{Op: op, Path: name, Err: ErrClosed}
	}
	return err
}

// ChangeFiles calls change, which may use the sandbox's methods for files, and then makes the
// checks that follow each command, as for a hook that was left for git. It returns what those
// found, and change's error. Without it, the checks wait for the next command or for Close.
//
// Close waits for change, so change must not call it, nor wait for long.
func (s *Sandbox) ChangeFiles(change func() error) ([]report.Violation, error) {
	if !s.enter() {
		return nil, ErrClosed
	}
	defer s.running.Done()
	s.plan.KeepFolders()
	err := change()
	s.limits.MakeRoom()
	return s.recorder.Collect(func() {
		s.git.Check()
		s.asked.Check()
		s.masks.CheckGit()
		s.history.Check()
	}), err
}
