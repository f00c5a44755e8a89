package egress

import "testing"

func TestDenialFieldsAgreeWithItsText(t *testing.T) {
	d := new(fakeHost).dialer(t, "allow = ['pinned.test:81']\nresolve = {'pinned.test' = '127.0.0.1', 'unlisted.test' = '127.0.0.1'}")
	for _, c := range []struct {
		host, reason, flag string
		hostLoopback       bool
	}{
		{"other.test", "not on the allowlist", "--allow-host other.test:81", false},
		{"unlisted.test", "not on the allowlist", "--allow-host unlisted.test:81 --allow-private", false},
		{"pinned.test", "it resolves to 127.0.0.1, " + loopback.noun, "--allow-host pinned.test:81 --allow-private", false},
		{"localhost", "it is " + loopback.noun, "--host-port 81", true},
		{"127.0.0.1", "it is " + loopback.noun, "--host-port 81", true},
	} {
		got := d.CheckIncludingPins(c.host, 81)
		if got == nil {
			t.Fatalf("%s was allowed", c.host)
		}
		if got.Reason != c.reason || got.Flag != c.flag || got.HostLoopback != c.hostLoopback {
			t.Errorf("%s: the fields are %q, %q and %v", c.host, got.Reason, got.Flag, got.HostLoopback)
		}
		if got.Detail != "denied: connect to "+c.host+":81: "+c.reason || got.Hint != "allow it with: "+c.flag {
			t.Errorf("%s: the text is %q and %q", c.host, got.Detail, got.Hint)
		}
	}
}
