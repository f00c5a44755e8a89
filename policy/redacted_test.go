package policy_test

import (
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
)

func TestAMarshalledPolicyIsItsOwnChild(t *testing.T) {
	for _, preset := range policy.Presets() {
		parent, err := policy.Parse([]byte("extends = '" + preset + "'\nenv.set.MODE = 'fast'\nsandbox.config_files.'/etc/tool' = 'text'"))
		if err != nil {
			t.Fatal(err)
		}
		document, _ := parent.MarshalJSON()
		child, err := parent.NarrowJSON(document)
		if err != nil {
			t.Errorf("%s: %v", preset, err)
			continue
		}
		want, _ := parent.MarshalTOML()
		if got, _ := child.MarshalTOML(); string(got) != string(want) {
			t.Errorf("%s: got\n%s\nwant\n%s", preset, got, want)
		}
	}
}

func TestARedactedValueThatTheParentLacksIsRefused(t *testing.T) {
	for _, document := range []string{"env.set.MODE = '<redacted>'", "sandbox.config_files.'/etc/tool' = '<redacted>'"} {
		if _, err := policy.Default().Narrow([]byte(document)); err == nil || !strings.Contains(err.Error(), "the parent has none") {
			t.Errorf("%s: got %v", document, err)
		}
	}
}
