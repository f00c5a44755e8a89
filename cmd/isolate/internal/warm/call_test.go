package warm

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/policy"
)

func TestTimeoutTakesAnyJSONNumber(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`1e3`: 1000 * time.Second, `2.5E-1`: 250 * time.Millisecond, `60.0`: time.Minute, `"2m"`: 2 * time.Minute, `null`: 0,
		`-1`: -1, `1e30`: -1, `1e999`: -1, `true`: -1,
	} {
		var got Timeout
		if err := json.Unmarshal([]byte(text), &got); (err != nil) != (want < 0) || err == nil && time.Duration(got) != want {
			t.Errorf("%s gives %v (%v), want %v", text, time.Duration(got), err, want)
		}
	}
}

func TestPromptsThatRunCodeAreRefused(t *testing.T) {
	for prompt, want := range map[string]bool{
		"+$BASH_SOURCE:$LINENO:": false, "$(id)": true, "`id`": true, `\044(id)`: true, "${CODE@P}": true, "$[CODE]": true,
	} {
		if _, got := Smuggled(policy.Default(), []string{"PS4=" + prompt}); got != want {
			t.Errorf("PS4=%s: refused is %t", prompt, got)
		}
	}
}

func FuzzCall(f *testing.F) {
	f.Add(`{"argv": ["ls"], "env": {"A": "b"}, "timeout": 1.5}`)
	f.Add(`{"command": "a\u0000", "env": {"A=": ""}, "timeout": "2m"}`)
	f.Fuzz(func(t *testing.T, body string) {
		var call Call
		if json.Unmarshal([]byte(body), &call) != nil {
			return
		}
		c, err := call.Launchable()
		if err != nil {
			return
		}
		if c.Timeout < 0 || (c.Script == "") == (len(c.Args) == 0) || strings.ContainsRune(strings.Join(append(c.Args, c.Script), ""), 0) {
			t.Fatalf("it would launch %+v", c)
		}
		for _, pair := range c.Env {
			name, value, _ := strings.Cut(pair, "=")
			if given, ok := call.Env[name]; !ok || given != value || strings.ContainsRune(pair, 0) {
				t.Fatalf("%q is not one of %q", pair, call.Env)
			}
		}
	})
}
