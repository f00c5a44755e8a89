package egress

import (
	"strconv"
	"strings"
	"testing"
)

func TestTheDenyListWinsInEverySpelling(t *testing.T) {
	const open = "allow = ['*', '*.test:*', '127.*:*', 'localhost.test:*', '0.0.0.0:*', '[::1]:*', '[::ffff:93.184.215.14]:*', '[64:ff9b::5db8:d70e]:*']\n" +
		"allow_private = true\nresolve = {'pinned.test' = '" + public + "'}\n"
	for _, c := range []struct{ entry, denied, spared string }{
		{"a.test", "a.test/443 A.Test./80 a.test/22", "b.a.test/443"},
		{"A.TEST.:22", "a.test/22", "a.test/443"},
		{"*.a.test", "b.a.test/1", "a.test/443"},
		{"bücher.test", "xn--bcher-kva.test/443 BÜCHER.test/443", "a.test/443"},
		{"*:25", "a.test/25 " + public + "/25", "a.test/26"},
		{"pinned.test", "pinned.test/443", "a.test/443"},
		{public, public + "/443 a.test/443 pinned.test/443 ::ffff:" + public + "/443 64:ff9b::5db8:d70e/443", "six.test/443"},
		{"[::ffff:" + public + "]", public + "/443", "six.test/443"},
		{"93.184.*", "a.test/443", "six.test/443"},
		{"[2606:2800:0::1]:443", "six.test/443 " + otherPublic + "/443", "six.test/80"},
		{"*f*", "", "::ffff:" + public + "/443"},
		{"localhost:80", "127.0.0.1/80 127.0.0.9/80 ::1/80 0.0.0.0/80 localhost.test/80", "127.0.0.1/81"},
		{"127.0.0.1", "0.0.0.0/80 localhost.test/80", "127.0.0.2/80"},
	} {
		try := func(network, target string) (category string, connected int) {
			f := &fakeHost{answers: map[string][]string{
				"a.test": {public}, "b.a.test": {public}, "xn--bcher-kva.test": {public}, "six.test": {otherPublic}, "localhost.test": {"127.0.0.1"},
			}}
			host, digits, _ := strings.Cut(target, "/")
			port, _ := strconv.Atoi(digits)
			category = verdict(f.dialer(t, network), host, port)
			return category, len(f.connected)
		}
		denying := open + "deny = ['" + c.entry + "']"
		for target := range strings.FieldsSeq(c.denied) {
			if category, _ := try(open, target); category != "" {
				t.Errorf("%s without a deny list: got %q", target, category)
			}
			if category, connected := try(denying, target); category != CategoryDenyList || connected > 0 {
				t.Errorf("%s under %s: got %q and %d connections", target, c.entry, category, connected)
			}
		}
		if category, _ := try(denying, c.spared); category != "" {
			t.Errorf("%s under %s: got %q", c.spared, c.entry, category)
		}
	}
}

func TestTheDenyListWinsOverExtraHosts(t *testing.T) {
	f := &fakeHost{answers: map[string][]string{"a.test": {public}, "b.test": {public}}}
	d := f.dialer(t, "deny = ['a.test', 'b.test:443']")
	d.Extend(Extra{
		Lists: func(string, int) (bool, bool) { return true, true },
		Discover: func(host string) {
			if host == "a.test" {
				t.Error("a denied host was asked about")
			}
		},
	})
	if _, denial := d.CheckName("A.test."); denial == nil || denial.Detail != "denied: look up a.test: network.deny lists a.test" || denial.Hint != "" {
		t.Errorf("the lookup got %+v", denial)
	}
	if _, denial := d.CheckName("b.test"); denial != nil {
		t.Errorf("a name that is denied on one port got %v", denial)
	}
	if a, b := verdict(d, "a.test", 443), verdict(d, "b.test", 443); a != CategoryDenyList || b != CategoryDenyList || len(f.looked) > 0 {
		t.Errorf("got %q and %q after looking up %v", a, b, f.looked)
	}
	if got := verdict(d, "b.test", 80); got != "" {
		t.Errorf("another port got %q", got)
	}
}
