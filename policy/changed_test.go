package policy

import (
	"slices"
	"testing"
)

func TestChangedNamesEachKeyThatIsSet(t *testing.T) {
	for setting, want := range map[string][]string{
		"sandbox.caches=true":  nil,
		"sandbox.caches=false": {"sandbox.caches"},
		"hide=*.key":           {"files"},
		"sandbox.mask=*.key":   {"sandbox.mask"},
		"limits.tmp_size=1m":   {"limits.tmp_size"},
	} {
		if got := with(setting).Changed(); !slices.Equal(got, want) {
			t.Errorf("%s changed %v, want %v", setting, got, want)
		}
	}
}
