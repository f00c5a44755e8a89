package github

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// commandFiles are the variables that name the files which the runner reads after
// a step. Nothing is taken from GITHUB_STATE, which is for an action's post step.
var commandFiles = [...]string{"GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ARTIFACTS", "GITHUB_STATE"}

const (
	maxFile    = 16 << 20
	maxEntries = 1000 // in GITHUB_ENV, and in GITHUB_PATH
)

func (s *step) standIn(name string) string { return s.files + "/" + strings.ToLower(name) }

// handOver gives the runner what it may have of the step's files, and adds what
// was held back to r. No process of the step's is left by now.
func (s *step) handOver(r *report.Report) error {
	logged := len(r.Violations) // by the launcher
	r.Violations = append(r.Violations, s.log.finish()...)
	err := errors.Join(
		s.take("GITHUB_OUTPUT", maxFile, filterOutputs),
		s.take("GITHUB_ENV", maxFile, func(text string) (string, error) { return s.filterEnv(text, r) }),
		s.take("GITHUB_PATH", maxFile, func(text string) (string, error) { return s.filterPath(text, r) }),
		s.take("GITHUB_ARTIFACTS", maxArtifacts, s.filterArtifacts),
		s.carried.save(s.job))
	// Ours comes first, where an unclosed comment or code fence cannot hide it.
	table := summaryTable(r.Violations)
	return errors.Join(err, s.record(r, r.Violations[logged:]),
		appendTo("GITHUB_STEP_SUMMARY", table),
		s.take("GITHUB_STEP_SUMMARY", int64(maxSummary-len(table)), func(text string) (string, error) { return text, nil }))
}

// record adds what was kept from the runner to the audit log.
func (s *step) record(r *report.Report, violations []report.Violation) error {
	// As in the launcher, only a log that was asked for fails a run.
	logged := record.Attach(r.ID, s.policy, nil, s.log.say).Log(violations...)
	if path := s.policy.Audit().Path; !logged && path != "" {
		return fmt.Errorf("the audit log %s is incomplete", path)
	}
	return nil
}

// mask takes the policy's secrets out of a text of the step's that we are to repeat.
func (s *step) mask(text string) string {
	var values [][]byte
	record.FindSecrets(s.given, nil).Reveal(func(_, value string) {
		// GITHUB_PATH and GITHUB_ENV are taken apart at line ends.
		for line := range strings.FieldsFuncSeq(value, isLineEnd) {
			values = append(values, []byte(line))
		}
	})
	return capture.Mask(text, values...)
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

// take passes a stand-in through filter to the runner's file: all of it or none.
func (s *step) take(name string, limit int64, filter func(string) (string, error)) error {
	text, err := ci.ReadFile(s.standIn(name), unix.O_NOFOLLOW, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		text, err = filter(text)
	}
	if err != nil {
		return fmt.Errorf("$%s was not passed on: %w", name, err)
	}
	return appendTo(name, text)
}

func appendTo(name, text string) error {
	path := os.Getenv(name)
	if path == "" || text == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = f.WriteString(text)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("the runner's $%s: %w", name, err)
	}
	return nil
}

func filterOutputs(text string) (string, error) {
	list, err := parseVariables(text)
	return formatVariables(list), err
}

func (s *step) filterEnv(text string, r *report.Report) (string, error) {
	list, err := parseVariables(text)
	if err != nil {
		return "", err
	}
	if len(list) > maxEntries {
		return "", fmt.Errorf("it has over %d entries", maxEntries)
	}
	var named []variable
	var held []string
	for _, v := range list {
		s.carried.forget(v.Name)
		if s.given.NamesVariable(v.Name) {
			named = append(named, v)
		} else if !slices.Contains(held, v.Name) {
			held = append(held, v.Name)
		}
		// A later step that does not name it would not get it from the runner.
		s.carried.Variables = append(s.carried.Variables, v)
	}
	for _, name := range held {
		name = s.mask(name)
		r.Violations = append(r.Violations, heldBack(heldEnv, name, "GITHUB_ENV: "+name))
	}
	return formatVariables(named), nil
}

func (s *step) filterPath(text string, r *report.Report) (string, error) {
	folders := strings.FieldsFunc(text, isLineEnd)
	switch {
	case len(folders) == 0:
		return "", nil
	case strings.ContainsRune(text, 0):
		return "", errors.New("it has a NUL byte")
	case len(folders) > maxEntries:
		return "", fmt.Errorf("it has over %d entries", maxEntries)
	case s.given.NamesVariable("PATH"):
		return strings.Join(folders, "\n") + "\n", nil
	}
	for _, folder := range folders {
		s.carried.prepend(folder)
	}
	r.Violations = append(r.Violations, heldBack(heldPath, "PATH", "GITHUB_PATH: "+s.mask(strings.Join(folders, ", "))))
	return "", nil
}

func heldBack(category, name, what string) report.Violation {
	v := report.Violation{
		Kind: report.KindCapability, Category: category, Target: excerpt(name),
		Detail: excerpt(what) + " reaches only later sandboxed steps",
	}
	// The hint gets pasted, so it holds only what the flag takes as one name.
	_, err := policy.Default().With(policy.Setting{Key: "env.secrets", Value: name})
	if err == nil && !strings.Contains(name, " ") && !strings.Contains(name, capture.Redacted) {
		v.Hint = "let it reach every step with: --env " + excerpt(name)
	}
	return v
}
