package policy

import (
	"errors"
	"testing"
)

func TestAnAdditionKeepsToTheParent(t *testing.T) {
	parent := with("sandbox.read_write=/out", "sandbox.read_only=/out/keep", "sandbox.read_only=/data", "network.allow=*.example.com")
	child, err := parent.Narrow([]byte("sandbox = { read_only = [], read_write = [] }\nnetwork.allow = []"))
	if err != nil {
		t.Fatal(err)
	}
	for addition, within := range map[Setting]bool{
		{Key: "sandbox.read_only", Value: "/data/a"}:       true,
		{Key: "sandbox.read_write", Value: "/out/a"}:       true,
		{Key: "network.allow", Value: "a.example.com:443"}: true,
		{Key: "sandbox.read_only", Value: "/other"}:        false,
		{Key: "sandbox.read_write", Value: "/data/a"}:      false,
		{Key: "sandbox.read_write", Value: "/out"}:         false,
		{Key: "network.allow", Value: "a.example.com:22"}:  false,
		{Key: "shell.allow", Value: "rm -rf a"}:            false,
	} {
		if err := child.CheckAddition(addition); within && err != nil || !within && !errors.Is(err, ErrEscalation) {
			t.Errorf("%v: %v", addition, err)
		}
		if err := parent.CheckAddition(addition); err != nil {
			t.Errorf("%v, with no parent: %v", addition, err)
		}
	}
}
