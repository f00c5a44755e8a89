package launcher

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// guardLog keeps a log that the policy names out of commands' reach. The default
// one is in a folder that is always hidden.
func (s *Sandbox) guardLog() error {
	settings := s.policy.Audit()
	if settings.Off || settings.Path == "" {
		return nil
	}
	r, err := hostpath.Resolve(settings.Path)
	if err != nil {
		return fmt.Errorf("audit log: %w", err)
	}
	if s.plan.MountAt(r.Path).Kind == nsinit.Mask && len(r.Links) == 0 {
		return nil
	}
	if err := (audit.Log{Path: settings.Path}).CheckOutside(s.plan.WritableMounts()); err != nil {
		return err
	}
	if _, err := s.plan.Resolve(settings.Path); err != nil {
		return fmt.Errorf("audit log: %w", err)
	}
	if s.plan.Visible(r.Path) {
		return fmt.Errorf("the audit log %s would be visible in the sandbox\n  keep it outside %s", settings.Path, s.plan.MountAt(r.Path).Target)
	}
	return nil
}

// openLog records the sandbox's creation. A log that was asked for and cannot be
// written stops the run. The default one does not, as a home may be read-only.
func (s *Sandbox) openLog() error {
	settings := s.policy.Audit()
	if settings.Off {
		return nil
	}
	log, err := audit.Open(settings.Path)
	if err == nil {
		err = s.logCreation(log)
	}
	switch {
	case err == nil:
		s.log = &log
	case settings.Path != "":
		return err
	default:
		s.notify(fmt.Sprintf("this run is not logged: %v\n  log elsewhere with --audit FILE, or nowhere with --audit off", err))
	}
	return nil
}

// openLogAfterRefusal lets a start that was refused be logged too, unless the log
// may be what was wrong.
func (s *Sandbox) openLogAfterRefusal() {
	if path := s.policy.Audit().Path; path != "" {
		if at, _ := site.Here(s.policy, s.dir); at.Caller.Dir == "" || (audit.Log{Path: path}).CheckOutside(at.Untrusted()) != nil {
			return
		}
	}
	_ = s.openLog() // the refusal is the error to report
}

func (s *Sandbox) logCreation(log audit.Log) error {
	encoded, err := s.policy.MarshalJSON()
	if err != nil {
		return err
	}
	text := string(encoded)
	if s.secrets.mask(&text); len(s.secrets) > 0 && !json.Valid([]byte(text)) {
		text = "null" // a secret as short as a digit
	}
	command := slices.Clone(s.only)
	for i := range command {
		s.secrets.mask(&command[i])
	}
	return log.Append(s.id, s.label(), audit.Created{Policy: json.RawMessage(text), Command: command})
}

func (s *Sandbox) label() string {
	label := s.policy.Label()
	s.secrets.mask(&label)
	return label
}

// record appends to the log. By then the command has run, so a failure is told to
// the user and does not replace the command's result.
func (s *Sandbox) record(details ...audit.Details) {
	if s.log == nil {
		return
	}
	if err := s.log.Append(s.id, s.label(), details...); err != nil {
		s.notify(fmt.Sprint("an entry is missing from the audit log: ", err))
	}
}

// outcome returns the entries for a command. Only the first of its violations are
// its own; the rest were logged as they happened.
func outcome(r report.Report, own int) []audit.Details {
	r.Violations = r.Violations[:own]
	return audit.Outcome(&r)
}
