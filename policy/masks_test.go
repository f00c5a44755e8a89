package policy

import "testing"

func TestMasksSurviveWritingAndReading(t *testing.T) {
	p := parse(`extends = "everyday"` + "\n" + `sandbox.mask = ["a b", {pattern = "*.tfstate", except = ["demo/"]}]`)
	equal(t, len(p.masks), 7)
	equal(t, parse(string(must(p.MarshalTOML()))).masks, p.masks)
	equal(t, must(p.NarrowJSON(must(p.MarshalJSON()))).masks, p.masks)
}

func TestBadMasks(t *testing.T) {
	for text, want := range map[string]string{
		`"a"`:                                 "a list in [brackets]",
		`[1]`:                                 "text, or a table with a pattern",
		`[{except = ["a"]}]`:                  "text, or a table with a pattern",
		`[{pattern = "a", permission = "x"}]`: `unknown key "sandbox.mask.permission"`,
		`["sub/.git/config"]`:                 "--hide",
		`["/"]`:                               "--root none",
	} {
		_, err := Parse([]byte("sandbox.mask = " + text))
		wantError(t, err, want)
	}
}

func TestAChildKeepsItsParentsMasks(t *testing.T) {
	parent := parse(`sandbox = {root = "/ws", read_only = ["/ws/docs"], mask = [".env", {pattern = "*.key", except = ["a.key"]}]}`)
	for child, refusal := range map[string]string{
		``: "",
		`sandbox.mask = ["*.key", ".env", "more"]`:                               "",
		`sandbox.mask = [".env"]`:                                                `masks "*.key"`,
		`sandbox.mask = [".env", {pattern = "*.key", except = ["a.key", "b*"]}]`: `masks "*.key"`,
		`sandbox.mask = ["*.key", {pattern = ".env", except_source = true}]`:     `masks ".env"`,
		`sandbox.read_only = ["/ws/docs", "/ws/docs/b.key"]`:                     "bypass",
		`sandbox.root = "none"`:                                                  "without its protections",
	} {
		if _, err := parent.Narrow([]byte(child)); refusal != "" {
			wantError(t, err, refusal)
		} else if err != nil {
			t.Errorf("%s: %v", child, err)
		}
	}
}

func TestCheckKnowsMasks(t *testing.T) {
	readable := func(p *Policy, path string) bool { return p.Check(Capability{FileRead, path}).Allowed }
	p := must(with("sandbox.mask=.env").Rooted("/ws", "/alias"))
	equal(t, []bool{readable(p, "/ws/a/.env"), readable(p, "/alias/.env"), readable(p, "/ws/twin")}, []bool{false, false, true})
	p = p.Masking([]Masked{{"/ws/twin", ".env"}})
	equal(t, []bool{readable(p, "/ws/a/.env"), readable(p, "/alias/twin"), readable(p, "/ws/twin")}, []bool{true, false, false})
	equal(t, readable(must(p.With(Setting{Key: KeyMask, Value: "new"})), "/ws/new"), false)
}
