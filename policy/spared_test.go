package policy_test

import (
	"errors"
	"testing"

	"github.com/isolate/isolate/policy"
)

func sparing(t *testing.T, p *policy.Policy, files ...string) *policy.FileRules {
	t.Helper()
	rooted, err := p.Rooted("/ws")
	if err != nil {
		t.Fatal(err)
	}
	rules, err := rooted.Sparing(files).FileRules("/ws")
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func parsed(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestASparedFileKeepsEveryOtherRule(t *testing.T) {
	p := parsed(t, `extends = "review"`+"\n"+`files = [{pattern = "own.key", permission = "none"}]`)
	rules := sparing(t, p, "secrets/a.go", "own.key", "b.key")
	secrets := rules.Root().Enter("secrets")
	for name, c := range map[string]struct{ got, want policy.Level }{
		"a spared file":            {rules.Level("secrets/a.go", false), policy.LevelRead},
		"the same in a walk":       {secrets.File("a.go"), policy.LevelRead},
		"its folder":               {rules.Level("secrets", true), policy.LevelRead},
		"its folder in a walk":     {secrets.Level(), policy.LevelRead},
		"its neighbour":            {rules.Level("secrets/token", false), policy.LevelNone},
		"its neighbour in a walk":  {secrets.File("token"), policy.LevelNone},
		"a folder beside it":       {secrets.Enter("sub").Level(), policy.LevelNone},
		"a folder in its place":    {rules.Level("b.key/x", false), policy.LevelNone},
		"one that the user hides":  {rules.Level("own.key", false), policy.LevelNone},
		"its name in other places": {rules.Level("sub/b.key", false), policy.LevelNone},
	} {
		if c.got != c.want {
			t.Errorf("%s is %s, want %s", name, c.got, c.want)
		}
	}
	if secrets.Uniform() {
		t.Error("a walk would stop at a folder with both spared and hidden files")
	}
}

func TestSparedFilesAreForOneWorkspace(t *testing.T) {
	p, err := parsed(t, `extends = "development"`).Rooted("/ws")
	if err != nil {
		t.Fatal(err)
	}
	rules, err := p.Sparing([]string{".env"}).FileRules("/other")
	if err != nil || rules.Level(".env", false) != policy.LevelNone {
		t.Errorf(".env is spared in another workspace (%v)", err)
	}
}

func TestAChildSparesNoMoreThanItsParent(t *testing.T) {
	const smart = "shell.dangerous_commands = 'smart'\n"
	const preset, strict = `extends = "development"`, `files = [{pattern = "/.env", permission = "none"}]`
	for parent, want := range map[string]policy.Level{``: policy.LevelWrite, preset: policy.LevelWrite, strict: policy.LevelNone} {
		child, err := parsed(t, smart+parent).Narrow([]byte(preset))
		if err != nil {
			t.Fatal(err)
		}
		if got := sparing(t, child, ".env").Level(".env", false); got != want {
			t.Errorf("under the parent %q, .env is %s, want %s", parent, got, want)
		}
	}
	if err := parsed(t, preset).SubsetOf(parsed(t, smart+strict)); !errors.Is(err, policy.ErrEscalation) {
		t.Errorf("the preset is a subset of a rule that spares nothing: %v", err)
	}

	// Only in the workspace /ws does the parent's rule mean .env.
	child, err := parsed(t, smart+`files = [{pattern = "/ws/.env", permission = "none"}]`).Narrow([]byte(preset + "\n" + `files = [{pattern = "/w[s]/.env", permission = "none"}]`))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := child.Rooted("/ws"); !errors.Is(err, policy.ErrEscalation) {
		t.Errorf("the child may spare what its parent hides by a host path: %v", err)
	}
}
