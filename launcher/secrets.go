package launcher

import (
	"io"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/internal/secret"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// secrets are the variables whose values appear in nothing that we write.
type secrets []namedSecret

type namedSecret struct {
	name  string
	value secret.Value
}

// findSecrets reads the policy's secrets from what a command would be given.
func findSecrets(p *policy.Policy, host []string) (found secrets) {
	names := p.Secrets()
	if len(names) == 0 {
		return nil
	}
	env := site.Environ(p.Environ(host))
	for _, name := range names {
		if value := env.Get(name); value != "" {
			found = append(found, namedSecret{name, secret.New(value)})
		}
	}
	return found
}

// removeFrom takes them out of env, so that only s holds them between commands.
func (s secrets) removeFrom(env *site.Environ) {
	for _, one := range s {
		*env = slices.DeleteFunc(*env, func(pair string) bool { return strings.HasPrefix(pair, one.name+"=") })
	}
}

func (s secrets) addTo(env *site.Environ) {
	for _, one := range s {
		one.value.Use(func(value []byte) { env.Set(one.name, string(value)) })
	}
}

func (s secrets) wipe() {
	for _, one := range s {
		one.value.Wipe()
	}
}

// copies returns the values, and a function that wipes those copies.
func (s secrets) copies() (values [][]byte, wipe func()) {
	for _, one := range s {
		one.value.Use(func(value []byte) { values = append(values, slices.Clone(value)) })
	}
	return values, func() {
		for _, value := range values {
			clear(value)
		}
	}
}

func (s secrets) mask(texts ...*string) {
	if len(s) == 0 {
		return
	}
	values, wipe := s.copies()
	defer wipe()
	for _, text := range texts {
		*text = capture.Mask(*text, values...)
	}
}

// withhold takes the command's text out of what the scanner found in it, if that
// holds a secret. The scanner splits, unquotes and cuts, which no mask can follow.
func (s secrets) withhold(command []string, lists ...[]report.Violation) {
	text := strings.Join(command, " ")
	masked := text
	if s.mask(&masked); masked == text {
		return
	}
	for _, list := range lists {
		for i := range list {
			if v := &list[i]; v.Kind == report.KindDangerousCommand {
				v.Target, v.Hint = capture.Redacted, categoryHint(*v)
			}
		}
	}
}

// maskWriter returns a writer to w, and a function to call after the last write.
func (s secrets) maskWriter(w io.Writer) (io.Writer, func() error) {
	values, wipe := s.copies()
	masker := capture.NewMasker(w, values...)
	return masker, func() error {
		defer wipe()
		return masker.Close()
	}
}

func (s secrets) maskViolation(v *report.Violation) { s.mask(&v.Target, &v.Detail, &v.Hint) }

func (s secrets) maskViolations(list []report.Violation) {
	for i := range list {
		s.maskViolation(&list[i])
	}
}

func (s secrets) maskReport(r *report.Report) {
	if len(s) == 0 {
		return
	}
	values, wipe := s.copies()
	defer wipe()
	capture.MaskReport(r, values...)
}

func (s secrets) maskError(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if s.mask(&text); text != err.Error() {
		return secret.MaskedError(err, text)
	}
	return err
}
