package wasm

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
)

const entryLines = "[runtime]\nentry = 'skill.wasm'\n"

// manifestFaults maps a skill.toml to its error or its warning.
var manifestFaults = map[string]string{
	"":                                "1:1: runtime.entry is missing",
	"[runtime]\nentyr = 'a.wasm'":     `2:1: unknown key "runtime.entyr" (did you mean "entry"?)`,
	"[runtme]\nentry = 'a.wasm'":      `1:2: unknown key "runtme" (did you mean "runtime"?)`,
	"[runtime]\nentry = skill.wasm":   "(text needs quotes",
	"[runtime]\nentry = “skill.wasm”": "(use straight quotes",
	"runtime:\n  entry: skill.wasm":   "(a manifest is TOML",
	"\xff\xfe[\x00":                   "1:1: the text is UTF-16",
	"runtime = 'wasm'":                "1:11: runtime: expected a table, written [runtime], found text",
	"[runtime]\nentry = 3":            "2:9: runtime.entry: expected text, found a number",
	"[runtime]\nentry = 'a.rb'":       `2:9: runtime.entry: "a.rb" is not a .wasm`,
	"[runtime]\nentry = 'skil.wasm'":  `2:9: runtime.entry: there is no "skil.wasm" in the skill's folder (did you mean "skill.wasm"?)`,

	entryLines + "[requirements]\ncapabilities = 'AgentSpawn'":       "4:16: requirements.capabilities: expected a list in [brackets], found text",
	entryLines + "[requirements]\ntools = [1]":                       "4:10: requirements.tools: expected text, found a number",
	entryLines + "[requirements]\ncapabilities = [\n 'FileRaed(a)']": `5:2: requirements.capabilities: unknown capability "FileRaed" (did you mean "FileRead"?)`,
	entryLines + "[requirements]\ncapabilites = []":                  `4:1: unknown key "requirements.capabilites" (did you mean "capabilities"?)`, //nolint:misspell // on purpose
	entryLines + "capabilities = []":                                 `3:1: unknown key "runtime.capabilities" (capabilities belongs under [requirements])`,
	entryLines + "[limits]\nfuel = 1":                                `4:1: unknown key "limits.fuel" (fuel belongs under [wasm])`,
	entryLines + "[wasm]\nfuel = '1GB'":                              `4:8: wasm.fuel: "1GB" is not a whole number`,
	entryLines + "[wasm]\nfuel = true":                               "4:8: wasm.fuel: expected a number, found true or false",
}

func skillFolder(t *testing.T, manifest string) string {
	t.Helper()
	folder := t.TempDir()
	for name, content := range map[string]string{manifestName: manifest, "skill.wasm": "\x00asm\x01\x00\x00\x00"} {
		if err := os.WriteFile(folder+"/"+name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestAFaultInAManifestHasItsPlaceAndAHint(t *testing.T) {
	for manifest, want := range manifestFaults {
		folder := skillFolder(t, manifest)
		var said []string
		r := &run{options: options{dir: folder, notify: func(text string) { said = append(said, text) }}, base: policy.Default(), guest: Guest{Path: "."}}
		if err := r.prepare(); err != nil {
			said = append(said, err.Error())
		}
		d, err := Inspect(folder)
		if err != nil {
			d = &Description{Warnings: []string{err.Error()}}
		}
		for _, got := range [][]string{said, d.Warnings} {
			if len(got) != 1 || !strings.Contains(got[0], want) || !strings.Contains(got[0], manifestName+":") {
				t.Errorf("%q: got %q, want %s", manifest, got, want)
			}
		}
	}
}

func TestAManifestMayHoldWhatOtherProgramsRead(t *testing.T) {
	d, err := Inspect(skillFolder(t, "\ufeff"+`[Skill]
name = "reader"
tags = ["a"]
released = 2026-01-02
[runtime]
type = "wasm"
Entry = "skill.wasm"
[[tools.provided]]
input_schema = { type = "object", properties = { fuel = { type = "string" } } }
[requirements]
capabilities = ["AgentSpawn"]
`))
	if err != nil || d.Name != "reader" || d.Entry != "skill.wasm" || len(d.Requests) != 1 || d.Warnings != nil {
		t.Errorf("got %+v, %v", d, err)
	}
}

func FuzzManifest(f *testing.F) {
	for manifest := range manifestFaults {
		f.Add(manifest)
	}
	placed := regexp.MustCompile(`^skill\.toml:(\d+:\d+: | a manifest may )`)
	f.Fuzz(func(t *testing.T, text string) {
		var s skill
		if _, err := s.parse(manifestName, []byte(text)); err != nil {
			if !placed.MatchString(err.Error()) || strings.ContainsRune(err.Error(), '\x1b') {
				t.Errorf("got %q", err)
			}
		} else if len(s.capabilities) != len(s.capabilityAt) || slices.ContainsFunc(s.manifest.typos, func(typo string) bool { return !placed.MatchString(typo) }) {
			t.Errorf("got %+v", s)
		}
	})
}
