package remembered

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Add adds one flag to the record that a run at the site would use, or else to a new one
// for its workspace. If the flag's value is a path, leadsTo is where it must lead.
func Add(at site.Site, flag policy.Setting, leadsTo string) error {
	if err := add(at, flag, leadsTo); err != nil {
		return fmt.Errorf("nothing was remembered: %w", err)
	}
	return nil
}

func add(at site.Site, flag policy.Setting, leadsTo string) error {
	if at.Root == "" {
		return errors.New("the sandbox has no workspace")
	}
	run := Run{Caller: at.Caller, Base: policy.Default(), Flags: []policy.Setting{flag}, Warn: func(string) {}}
	held, err := lock(run.Warn)
	if err != nil {
		return err
	}
	defer held.Close()
	s, err := list()
	if err != nil {
		return err
	}
	// A new record inside the folder of an old one would take the place of its restrictions.
	workspace := s.nearest(at.Root)
	if workspace == "" {
		if workspace, err = at.Root, checkOneProject(at, at.Root); err != nil {
			return err
		}
	}
	r, err := s.openAt(workspace, run.Warn)
	if err == nil {
		err = r.add(run)
	}
	if err != nil {
		return err
	}
	// This also catches a name that a flag would read as something else, such as ${HOME}.
	if filepath.IsAbs(leadsTo) && r.Paths[flag.Value] != leadsTo {
		return fmt.Errorf("%s would not lead to %s", report.Printable(flag.Source+" "+flag.Value), report.Printable(leadsTo))
	}
	if _, err := r.apply(Run{Caller: run.Caller, Base: run.Base, Warn: run.Warn}); err != nil {
		return err
	}
	if err := r.checkTexts(at.Policy, at.Caller); err != nil {
		return err
	}
	return s.write(r)
}
