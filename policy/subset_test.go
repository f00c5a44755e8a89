package policy

import "testing"

func TestWhatLooksNarrowerAndIsNot(t *testing.T) {
	const hidden = "files = [{pattern = '/secrets/**', permission = 'none'}]\nsandbox.root = '/ws'\n"
	for _, c := range []struct{ parent, child, refusal string }{
		{"capabilities = ['FileWrite(/data/**)']", "capabilities = ['FileRead(/data/**)']", "for a WASM guest"},
		{"capabilities = ['FileWrite(/data/**)']", "sandbox.read_write = ['/data']", "for a WASM guest"},
		{"", "env.secrets = ['HOME']", "for a WASM guest"},
		{hidden + "capabilities = ['FileRead(/ws/*/*)']", "sandbox.root = 'none'", "without its protections"},
		{"capabilities = ['FileWrite(/ws/*/**)']", "sandbox.root = 'none'", "without its protections"},
	} {
		_, err := parse(c.parent).Narrow([]byte(c.child))
		wantError(t, err, c.refusal)
	}
	must(parse("capabilities = ['FileRead(/a)', 'FileRead(/a/*/**)']").Narrow([]byte("capabilities = ['FileRead(/a/**)']")))
}

func TestPoliciesFromOneParentShareNoItems(t *testing.T) {
	parent := with("env.pass=A", "env.pass=B", "env.pass=A", "env.pass=C")
	first := must(parent.With(Setting{Key: "env.pass", Value: "D"}))
	must(parent.With(Setting{Key: "env.pass", Value: "E"}))
	equal(t, first.env.pass, []string{"A", "B", "C", "D"})
}

func TestDroppingTheLastToolGainsNone(t *testing.T) {
	const text = "capabilities = []"
	parent, file := parse("capabilities = ['ToolInvoke(a)']"), t.TempDir()+"/child.toml"
	equal(t, must(must(parent.Narrow([]byte(text))).Narrow(nil)).RestrictsTools(), true)
	wantError(t, parse(text).SubsetOf(parent), "offered every tool")
	write(t, file, text)
	_, err := parent.NarrowFile(file)
	wantError(t, err, "offered every tool")
	equal(t, must(parse("capabilities = ['ToolInvoke(a)', 'ToolAll']").NarrowFile(file)).RestrictsTools(), false)
}

func TestTheLastEntryOfATableWins(t *testing.T) {
	equal(t, with("env.set=B=1", "env.set=A=1", "env.set=B=2").Environ(nil), []string{"A=1", "B=2"})
}
