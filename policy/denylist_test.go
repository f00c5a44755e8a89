package policy

import "testing"

func TestAChildOnlyAddsToTheDenyList(t *testing.T) {
	parent := with("network.allow=*", "network.deny=a.test")
	for child, denied := range map[*Policy][]string{
		must(parent.Narrow([]byte("network.deny = []"))):                  {"a.test"},
		must(parent.Narrow([]byte("network.deny = ['b.test']"))):          {"a.test", "b.test"},
		must(parent.NarrowJSON([]byte(`{"network": {"deny": ["b.*"]}}`))): {"a.test", "b.test"},
		must(parent.NarrowGrants([]string{"NetConnect(*.test)"})):         {"a.test"},
	} {
		for _, host := range denied {
			equal(t, child.Check(Capability{NetConnect, host}).Allowed, false)
			equal(t, child.Network().Allows(host, 443), false)
		}
		equal(t, child.Check(Capability{NetConnect, "c.test"}).Allowed, true)
	}
	wantError(t, with("network.allow=*").SubsetOf(parent), "the parent denies a.test")
	wantError(t, with("network.deny=*1*").SubsetOf(with("network.deny=[::1]")), "the parent denies [::1]")
}

func TestADenialThatWouldMissItsHostIsRefused(t *testing.T) {
	for entry, want := range map[string]string{
		"https://a.test/private": "a path cannot be denied",
		"192.0.2.0/24":           "ranges are not supported",
		"2130706433":             "four decimal numbers",
		"0x7f.1":                 "four decimal numbers",
		"127.0.0.01":             "four decimal numbers",
		"${UNSET}":               "cannot hold",
		"a.test,b.test":          "each host by itself",
	} {
		_, err := Default().With(Setting{Key: "network.deny", Value: entry})
		wantError(t, err, want)
	}
}

func FuzzADeniedEntryReadsBack(f *testing.F) {
	for _, seed := range []string{"a.test", "*:25", "*", "[::ffff:192.0.2.1]:80", "ssh://A.test."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		if e, err := parseDenied(written, origin{}); err == nil {
			equal(t, must(parseDenied(formatDenied(e), origin{})), e)
		}
	})
}
