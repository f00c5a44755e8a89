package warm

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/longscript"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// DefaultTimeout bounds a captured call that names no timeout of its own.
const DefaultTimeout = 60 * time.Second

// Call is a command as a client asks for it.
type Call struct {
	Argv    []string          `json:"argv,omitempty"`
	Command string            `json:"command,omitempty"`
	Stdin   string            `json:"stdin,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	Timeout Timeout           `json:"timeout,omitempty"`
}

// Timeout is in JSON a number of seconds, or a time as policies write it.
type Timeout time.Duration

// ParseTimeout reads a time as policies and flags write it.
func ParseTimeout(text string) (Timeout, error) {
	p, err := policy.Default().With(policy.Setting{Key: "limits.timeout", Value: text})
	if err != nil {
		// Without the key's name, since the time may be a lifetime or a grace too.
		return 0, Invalid(cmp.Or(errors.Unwrap(err), err).Error())
	}
	return Timeout(p.Limits().Timeout), nil
}

// UnmarshalJSON takes null and 0 for no timeout of the call's own. Its error is of the type to
// which the decoder adds the field's name, and has the reason in Value.
func (t *Timeout) UnmarshalJSON(data []byte) (err error) {
	text := string(data)
	if text == "null" {
		return nil
	}
	var seconds float64
	if json.Unmarshal(data, &seconds) == nil {
		text = strconv.FormatFloat(seconds, 'f', -1, 64) // JSON may have an exponent
	} else {
		_ = json.Unmarshal(data, &text) // anything but a string is refused as it is written
	}
	if *t, err = ParseTimeout(text); err != nil {
		return &json.UnmarshalTypeError{Value: err.Error(), Type: reflect.TypeFor[Timeout]()}
	}
	return nil
}

// MarshalJSON writes a time as policies do.
func (t Timeout) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(t).String()) }

// Launchable checks the call's form, and returns it as the launcher takes it.
func (c Call) Launchable() (launcher.Command, error) {
	command := launcher.Command{Args: c.Argv, Script: c.Command, Dir: c.Workdir, Timeout: time.Duration(c.Timeout)}
	if (c.Command == "") == (len(c.Argv) == 0) {
		return command, Invalid(`give either "command", a shell script, or "argv", a program and its arguments`)
	}
	if c.Command == "" && c.Argv[0] == "" {
		return command, Invalid(`the first item of "argv" is empty`)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return command, Invalid(`a name in "env" is empty or holds "="`)
		}
		command.Env = append(command.Env, name+"="+c.Env[name])
	}
	for _, text := range slices.Concat(c.Argv, command.Env, []string{c.Command}) {
		if strings.ContainsRune(text, 0) {
			return command, Invalid("a script, argument or variable holds a NUL character")
		}
	}
	for _, text := range slices.Concat(longscript.Fit(c.Argv), command.Env) {
		if len(text) > longscript.MaxArgument {
			return command, Invalidf("an argument or variable has %d bytes, and the kernel takes %d: pass it as stdin or in a file", len(text), longscript.MaxArgument)
		}
	}
	if c.Stdin != "" {
		command.Stdin = strings.NewReader(c.Stdin)
	}
	return command, nil
}

// Prepare is [Call.Launchable] for a call that must also fit this sandbox.
func (s *Sandbox) Prepare(c Call) (launcher.Command, error) {
	command, err := c.Launchable()
	if err != nil {
		return command, err
	}
	if v, found := Smuggled(s.Policy, command.Env); found {
		return command, s.Deny(v)
	}
	if c.Workdir == "" {
		return command, nil
	}
	// Unlike chdir, this follows no link in /proc.
	dir, err := s.Launcher.OpenFile(c.Workdir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if failure := new(fs.PathError); errors.As(err, &failure) && !errors.Is(err, launcher.ErrClosed) {
		return command, Invalidf("the workdir %q is no folder in the sandbox: %v", s.Mask(c.Workdir), failure.Err)
	} else if err != nil {
		return command, err
	}
	return command, dir.Close()
}

// Smuggled finds a NAME=VALUE pair that would run code which p's checks of a command
// never see.
func Smuggled(p *policy.Policy, env []string) (report.Violation, bool) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		v := report.Violation{Kind: report.KindCapability, Category: string(policy.ShellExec), Target: name}
		switch {
		case name == "BASH_ENV", strings.HasPrefix(name, "BASH_FUNC_"), name == "PS4" && evaluates(value):
			v.Detail, v.Hint = name+" would have bash run code that the scanner has not read", "put that code in the command"
		case (strings.HasPrefix(name, "LD_") || name == "GCONV_PATH") && (p.RestrictsExec() || p.Ring() == 3):
			v.Detail, v.Hint = name+" would load code that the policy does not let run", "set it in the server's policy"
		default:
			continue
		}
		return v, true
	}
	return report.Violation{}, false
}

// evaluates reports whether bash could run a command to expand a prompt. An octal escape
// can spell any character, and ${…} and $[…] can evaluate another variable's value.
func evaluates(prompt string) bool {
	return slices.ContainsFunc([]string{"`", `\`, "$(", "${", "$["}, func(mark string) bool { return strings.Contains(prompt, mark) })
}
