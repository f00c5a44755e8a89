package policy

import (
	"strings"
	"testing"

	"github.com/isolate/isolate/report"
)

func TestAPublishedPortMayLeadToAnother(t *testing.T) {
	p := with("network.publish=8080:80", "network.publish=3000:3000", "capabilities=NetListen(8080)")
	equal(t, p.Network().Published(), []report.PublishedPort{{Host: 8080, Inside: 80}, {Host: 3000, Inside: 3000}})
	equal(t, p.Network().Publish(), []int{80, 3000})
	equal(t, p.Check(Capability{NetListen, "80"}).Allowed, false)
	text, _ := p.MarshalTOML()
	again, err := Parse(text)
	if err != nil || !strings.Contains(string(text), `publish = ["8080:80", 3000]`) {
		t.Fatalf("%v in:\n%s", err, text)
	}
	equal(t, show(again), show(p))
	for _, bad := range []string{"8080:", ":80", "0:80", "1:65536", "127.0.0.1:1:2", "8080:81"} {
		if _, err := p.With(Setting{Key: "network.publish", Value: bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestChildrenOfPublishedPortsAndRegistries(t *testing.T) {
	parent := with("network.publish=8080:80", "network.registries=true", "network.resolve=mirror.test=192.0.2.1")
	for child, accepted := range map[string]bool{
		"network.publish = ['8080:80']": true,
		"network.publish = []":          true,
		"network.publish = [80]":        false,
		"network.publish = [8080]":      false,
		"network.publish = ['9090:80']": false,
		"network.resolve = {}":          false,

		"network.publish = []\ncapabilities = ['NetListen(8080)']": false,
		"network = {resolve = {}, registries = false}":             true,
	} {
		if _, err := parent.Narrow([]byte(child)); (err == nil) != accepted {
			t.Errorf("%s: %v", child, err)
		}
	}
	child, err := parent.NarrowGrants(nil)
	if err != nil || !child.Network().Empty() {
		t.Errorf("a child that asks for nothing has a network: %v", err)
	}
}
