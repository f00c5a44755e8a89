package gitlab

import (
	"errors"
	"fmt"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// policyVariable holds a job's own policy, as TOML or JSON.
const policyVariable = "ISOLATE_POLICY"

// scriptStage prepares a stage that runs what the job's author wrote.
func (c *call) scriptStage(script, text, stage string) (l launch, err error) {
	if l.policy, err = c.scriptPolicy(); err != nil {
		return l, err
	}
	// The runner's wrapping is mostly the job's variables, secrets among them.
	if written, ok := c.job.script(stage); ok {
		text = written
	}
	l.command = launcher.Command{Source: text, Env: environ(func(name string) bool { return !l.policy.NamesVariable(name) })}
	if err := c.addLogin(&l); err != nil {
		return l, err
	}
	l.command.Args, err = shell(l.policy, script)
	return l, err
}

// shell returns the argv that runs a script of the job's under p.
func shell(p *policy.Policy, script string) ([]string, error) {
	if ci.InImage(p) {
		return ci.ImageShell(script, "", false), nil
	}
	return ci.Bash(script)
}

// scriptPolicy returns the operator's policy as the job has narrowed it, with the
// checkout as its workspace.
func (c *call) scriptPolicy() (*policy.Policy, error) {
	checkout := c.job.checkout()
	// Newer runners add this for GIT_STRATEGY: empty.
	if variable("CI_PROJECT_DIR") == c.slot.builds()+"/"+checkout+"-empty" && variable("GIT_STRATEGY") == "empty" {
		checkout += "-empty"
	}
	dirs, err := c.slot.makeCheckout(checkout)
	if err != nil {
		return nil, err
	}
	root := dirs[len(dirs)-1]
	add := c.label()
	add.Add("sandbox.root", root)
	p, err := c.ceiling.With(add...)
	if err == nil {
		p, err = c.withJobImage(p)
	}
	if err != nil {
		return nil, err
	}
	if p, err = narrow(p, root); err != nil {
		return nil, buildFailure{report.ExitFailure, fmt.Errorf("the job's %s: %w", policyVariable, err)}
	}
	// The runner keeps file variables beside the checkout. Each folder on the way
	// is a mount, so none can be renamed to take the checkout away from its rules.
	add = nil
	add.Add("sandbox.read_write", dirs[:len(dirs)-1]...)
	return p.With(add...)
}

func narrow(ceiling *policy.Policy, root string) (p *policy.Policy, err error) {
	switch text := strings.TrimSpace(variable(policyVariable)); {
	case text == "":
		return ceiling, nil
	case text[0] == '{':
		p, err = ceiling.NarrowJSON([]byte(text))
	default:
		p, err = ceiling.Narrow([]byte(text))
	}
	switch {
	case err != nil:
		return nil, err
	case p.Sandbox().Root != root:
		return nil, errors.New("sandbox.root cannot be changed: the job runs in its checkout")
	case p.Label() != ceiling.Label():
		return nil, errors.New("label cannot be changed: it names the job in the operator's audit log")
	}
	_, err = site.Root(p, root)
	return p, err
}

// label names the job in the audit log, unless the operator has chosen a name.
func (c *call) label() (add ci.Settings) {
	if label := c.ceiling.Label(); label != "" {
		add.Add("label", label)
	} else {
		add.Add("label", fmt.Sprintf("gitlab-project-%d-job-%d", c.job.Info.ProjectID, c.job.ID))
	}
	return add
}
