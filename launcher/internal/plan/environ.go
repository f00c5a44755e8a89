package plan

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/policy"
)

// Environ is a list of NAME=VALUE pairs.
type Environ []string

func (e Environ) index(name string) int {
	return slices.IndexFunc(e, func(pair string) bool {
		return len(pair) > len(name) && pair[len(name)] == '=' && strings.HasPrefix(pair, name)
	})
}

// Get returns a variable's value, which is empty if it is not set.
func (e Environ) Get(name string) string {
	if i := e.index(name); i >= 0 {
		return e[i][len(name)+1:]
	}
	return ""
}

// Set sets a variable.
func (e *Environ) Set(name, value string) {
	if i := e.index(name); i >= 0 {
		(*e)[i] = name + "=" + value
	} else {
		*e = append(*e, name+"="+value)
	}
}

// SystemPath is the PATH of a caller that has none.
const SystemPath = "/usr/bin:/bin"

func (l *Plan) setEnv(p *policy.Policy) error {
	l.Env = p.Environ(l.Host.Environ)
	// The host's values would name folders that are not there.
	replace := func(name, value string, always bool) {
		if !p.NamesVariable(name) && (always || l.Env.index(name) >= 0) {
			l.Env.Set(name, value)
		}
	}
	replace("HOME", l.Home, true)
	replace("TMPDIR", "/tmp", true)
	replace("TMP", "/tmp", false)
	replace("TEMP", "/tmp", false)
	if l.Env.Get("PATH") == "" {
		replace("PATH", SystemPath, true)
	}
	return nil
}
