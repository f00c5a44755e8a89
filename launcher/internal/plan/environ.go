package plan

import (
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// SystemPath is the PATH of a caller that has none.
const SystemPath = "/usr/bin:/bin"

func (l *Plan) setEnv(p *policy.Policy) error {
	l.Env = p.Environ(l.Caller.Environ)
	// The host's values would name folders that are not there.
	replace := func(name, value string, always bool) {
		if !p.NamesVariable(name) && (always || l.Env.Has(name)) {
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
	for _, name := range [...]string{"USER", "LOGNAME"} {
		if value := l.Caller.Environ.Get(name); value != "" {
			replace(name, value, true)
		}
	}
	if l.System != nil {
		l.setImageEnv()
	}
	// Between commands, only the recorder holds the secrets.
	for _, name := range p.Secrets() {
		if l.Env.Get(name) != "" {
			l.Env.Unset(name)
		}
	}
	return nil
}

// ScratchRoot is where commands start when there is no workspace.
const ScratchRoot = "/workspace"

func (l *Plan) findWorkdir(p *policy.Policy) error {
	switch workdir := p.Sandbox().Workdir; {
	case workdir != "":
		l.Workdir = workdir
		// The path is entered inside, where the host's symlinks may be missing.
		if r, err := hostpath.Resolve(workdir); err == nil && l.Visible(r.Path) {
			l.Workdir = r.Path
		}
	case hostpath.Within(l.Caller.Dir, l.Root) && l.Visible(l.Caller.Dir):
		l.Workdir = l.Caller.Dir
	case l.Root != "":
		l.Workdir = l.Root
	default:
		l.Workdir = ScratchRoot
	}
	return nil
}
