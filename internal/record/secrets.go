package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Secrets are the variables whose values appear in nothing that isolate writes.
type Secrets []namedSecret

type namedSecret struct {
	name string
	// credential is set for a value that commands must not get.
	credential bool
	// value returns a copy of the secret, which is empty after wipe. These are functions,
	// because fmt prints unexported fields, and follows pointers for some verbs.
	value func() []byte
	wipe  func()
}

func newSecret(name string, credential bool, value []byte) namedSecret {
	var mu sync.Mutex
	return namedSecret{name, credential, func() []byte {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(value)
	}, func() {
		mu.Lock()
		defer mu.Unlock()
		clear(value)
		value = nil
	}}
}

// FindSecrets returns those of p's secrets and credentials that have a value. That comes from
// given, which may be nil, or else from this process's environment.
func FindSecrets(p *policy.Policy, given map[string]string) (found Secrets) {
	add := func(name string, credential bool) {
		value, isGiven := given[name]
		if !isGiven {
			value = os.Getenv(name)
		}
		if value != "" && !found.Has(name) {
			found = append(found, newSecret(name, credential, []byte(value)))
		}
	}
	for _, c := range p.Credentials() {
		add(c.Env, true)
	}
	for _, name := range p.Secrets() {
		add(name, false)
	}
	return found
}

// CheckGiven refuses values that [FindSecrets] would not use, or that no variable can hold.
func CheckGiven(p *policy.Policy, given map[string]string) error {
	for name, value := range given {
		if !slices.Contains(p.Secrets(), name) && !slices.ContainsFunc(p.Credentials(), func(c policy.Credential) bool { return c.Env == name }) {
			return fmt.Errorf("a value was given for %.80q, which is neither a secret nor a credential of the policy", name)
		}
		if strings.ContainsRune(value, 0) {
			return fmt.Errorf("the value of %s holds a NUL character", name)
		}
	}
	return nil
}

// Has reports whether a secret or a credential has a value.
func (s Secrets) Has(name string) bool {
	return slices.ContainsFunc(s, func(one namedSecret) bool { return one.name == name })
}

// Credential returns the value of a credential, or "" if it has none.
func (s Secrets) Credential(name string) string {
	for _, one := range s {
		if one.credential && one.name == name {
			return string(one.value())
		}
	}
	return ""
}

// Reveal calls use with each secret, to put it in a command's environment. It leaves out the credentials.
func (s Secrets) Reveal(use func(name, value string)) {
	for _, one := range s {
		if one.credential {
			continue
		}
		value := one.value()
		use(one.name, string(value))
		clear(value)
	}
}

// Wipe overwrites the values. Nothing is masked afterwards.
func (s Secrets) Wipe() {
	for _, one := range s {
		one.wipe()
	}
}

// copies returns the values, and a function that wipes those copies.
func (s Secrets) copies() (values [][]byte, wipe func()) {
	for _, one := range s {
		values = append(values, one.value())
	}
	return values, func() {
		for _, value := range values {
			clear(value)
		}
	}
}

// Mask returns text with a mark in the place of each secret, however it is quoted.
func (s Secrets) Mask(text string) string {
	if len(s) == 0 {
		return text
	}
	values, wipe := s.copies()
	defer wipe()
	return capture.Mask(text, values...)
}

// MaskJSON is [Secrets.Mask] for JSON. It returns nil if the result would not be JSON,
// as happens with a secret that is as short as a digit.
func (s Secrets) MaskJSON(data []byte) json.RawMessage {
	if masked := []byte(s.Mask(string(data))); len(s) == 0 || json.Valid(masked) {
		return masked
	}
	return nil
}

// MaskViolation returns v without the secrets.
func (s Secrets) MaskViolation(v report.Violation) report.Violation {
	v.Target, v.Detail, v.Hint = s.Mask(v.Target), s.Mask(v.Detail), s.Mask(v.Hint)
	return v
}

// MaskReport takes the secrets out of every text in r.
func (s Secrets) MaskReport(r *report.Report) {
	r.Label, r.Error = s.Mask(r.Label), s.Mask(r.Error)
	for i, word := range r.Command {
		r.Command[i] = s.Mask(word)
	}
	for i, v := range r.Violations {
		r.Violations[i] = s.MaskViolation(v)
	}
	for i, c := range r.Connections {
		r.Connections[i].Host = s.Mask(c.Host)
	}
}

// MaskError returns an error that [errors.Is] takes for err, and whose text has no secret.
func (s Secrets) MaskError(err error) error {
	if err == nil {
		return nil
	}
	if text := s.Mask(err.Error()); text != err.Error() {
		return maskedError{err, text}
	}
	return err
}

// maskedError has no Unwrap, through which the secret could be had.
type maskedError struct {
	error
	text string
}

func (e maskedError) Error() string        { return e.text }
func (e maskedError) Is(target error) bool { return errors.Is(e.error, target) }

// MaskWriter returns a writer that masks on the way to w, and a function to call after
// the last write. It also knows a secret of several lines as a terminal shows it.
func (s Secrets) MaskWriter(w io.Writer) (masked io.Writer, flush func() error) {
	values, wipe := s.copies()
	var shown [][]byte
	for _, value := range values {
		if bytes.IndexByte(value, '\n') >= 0 {
			shown = append(shown, bytes.ReplaceAll(value, []byte("\n"), []byte("\r\n")))
		}
	}
	masker := capture.NewMasker(w, slices.Concat(values, shown)...)
	return masker, func() error {
		defer wipe()
		for _, value := range shown {
			defer clear(value)
		}
		return masker.Close()
	}
}
