package wasm

import (
	"testing"

	"github.com/isolate/isolate/policy"
)

func TestAWorkerGetsNoneOfThePolicysNetwork(t *testing.T) {
	p, err := policy.Parse([]byte(`network = { allow = ["a.test"], registries = true, publish = ["8080:80"], host_ports = [81] }`))
	if err != nil || p.Network().Empty() {
		t.Fatalf("the policy has no network to take away: %v", err)
	}
	worker, err := (&run{base: p, policy: p.Guest()}).policyFor(layout{})
	if err != nil {
		t.Fatal(err)
	}
	if !worker.Network().Empty() {
		t.Error("the worker has a network")
	}
}
