package policy

import (
	"strings"
	"testing"
)

func TestAChildCannotRedirectOrReadACredential(t *testing.T) {
	const key = "network.credentials = [{env = 'KEY', hosts = ['a.test', '*.b.test']}]\n"
	const open = key + "network.allow = ['*']\nenv.pass = ['*']\n"
	for _, c := range []struct{ parent, child, refusal string }{
		{open, "", ""},
		{open, "network.credentials = [{env = 'KEY', hosts = ['x.b.test']}]", ""},
		{open, "network.credentials = []\nenv.pass = ['OTHER']", ""},
		{open, "network.credentials = [{env = 'KEY', hosts = ['c.test']}]", "does not send KEY to c.test:443"},
		{open, "network.credentials = [{env = 'KEY', hosts = ['a.test:8443']}]", "does not send KEY"},
		{open, "network.credentials = [{env = 'KEY', hosts = ['a.test'], header = 'User-Agent'}]", "in that header"},
		{open, "network.resolve = {'a.test' = '192.0.2.1'}", "does not pin"},
		{open, "network.credentials = []", "would get its value"},
		{open, "network.credentials = []\nenv = {pass = [], secrets = ['KEY']}", "would get its value"},
		{open, "network.credentials = []\nenv.pass = []\ncapabilities = ['EnvRead(K*)']", "would get its value"},
		{key, "env.pass = ['KEY']", "does not grant"},
		{key, "env.secrets = ['KEY']", "does not pass"},
		{key, "network.credentials = [{env = 'OTHER', hosts = ['a.test']}]", "no credential or variable OTHER"},
		{"env.secrets = ['KEY']\nnetwork.allow = ['a.test']", "network.credentials = [{env = 'KEY', hosts = ['a.test']}]", ""},
		{"env.secrets = ['KEY']", "network.credentials = [{env = 'KEY', hosts = ['a.test']}]", "does not grant"},
	} {
		child, err := parse(c.parent).Narrow([]byte(c.child))
		if c.refusal != "" {
			wantError(t, err, c.refusal)
		} else if err != nil || len(child.Environ([]string{"KEY=made-up"})) > 0 {
			t.Errorf("%q under %q: %v", c.child, c.parent, err)
		}
	}
	for _, request := range []string{"EnvRead(*)", "EnvRead(KEY)", "NetConnect(a.test:443)"} {
		equal(t, len(must(parse(open).Guest().NarrowGrants([]string{request})).Environ([]string{"KEY=made-up"})), 0)
	}
}

func TestAChildKeepsToItsParentsHTTPRules(t *testing.T) {
	const rule = "network.http = [{methods = ['GET', 'HEAD'], host = '*.a.test', paths = ['/docs/**']}]\n"
	const open = rule + "network.allow = ['*']\n"
	child := func(method, host, path string) string {
		return "network.http = [{methods = ['" + method + "'], host = '" + host + "', paths = ['" + path + "']}]\n"
	}
	for _, c := range []struct{ parent, child, refusal string }{
		{rule, "network.http = []", ""},
		{rule, child("GET", "x.a.test", "/docs/a/*"), ""},
		{open, "network.http = []\nnetwork.allow = ['b.test']", ""},
		{open, "network.http = []", "keep at least one"},
		{open, child("GET", "x.a.test", "/docs/**"), "keep at least one"},
		{rule, "network.http = []\nnetwork.allow = ['x.a.test']", "keep at least one"},
		{rule + "network.registries = true", "network.http = []", "keep at least one"},
		{rule, child("*", "x.a.test", "/docs/**"), "do not cover"},
		{rule, child("GET", "x.a.test", "/**"), "do not cover"},
		{rule, child("GET", "x.a.test", "/docs/a%2Fb"), "do not cover"},
		{open, child("GET", "*.a.test:8080", "/docs/**"), "do not cover"},
		{open, child("GET", "*", "/**"), "do not cover"},
		{rule, child("GET", "b.test", "/**"), "does not grant"},
	} {
		if _, err := parse(c.parent).Narrow([]byte(c.child)); c.refusal != "" {
			wantError(t, err, c.refusal)
		} else if err != nil {
			t.Errorf("%q under %q: %v", c.child, c.parent, err)
		}
	}
	// A guest keeps the rules, which allow it no host that it has not requested.
	guest := must(parse(rule).Guest().NarrowGrants([]string{"NetConnect(x.a.test)"})).Network()
	equal(t, guest.Hosts(), []string{"x.a.test"})
	equal(t, guest.CheckRequest("POST", "x.a.test", 443, "/docs/a").Allowed, false)
}

func TestTheHintOfARefusedRequestAllowsIt(t *testing.T) {
	p := with("network.http=GET,HEAD a.test/docs/**")
	equal(t, p.Network().CheckRequest("HEAD", "A.test.", 80, "/docs/a").Allowed, true)
	equal(t, p.Network().CheckRequest("GET", "a.test", 8080, "/docs/a").Allowed, false)
	v := p.Network().CheckRequest("PUT", "a.test", 8080, "/a%20b%2fc")
	wider := must(p.With(Setting{Key: keyHTTP, Value: strings.Trim(strings.TrimPrefix(v.Flag, "--allow-http "), "'")}))
	equal(t, wider.Network().CheckRequest("PUT", "a.test", 8080, "/a%20b%2fc").Allowed, true)
}

func TestCredentialsAndRulesThatCannotWorkAreRefused(t *testing.T) {
	for _, c := range [][3]string{
		{keyCredentials, "KEY", "expected NAME=HOST"},
		{keyCredentials, "KEY=*", "anyone could own"},
		{keyCredentials, "KEY=*.com", "anyone could own"},
		{keyCredentials, "KEY=http://a.test", "plain HTTP"},
		{keyCredentials, "KEY=a.test:*", "name each port"},
		{keyCredentials, "KEY=https://a.test/v1", "a whole host"},
		{keyCredentials, "PATH=a.test", "real value"},
		{keyHTTP, "a.test/**", "is not METHODS"},
		{keyHTTP, "GET a.test", "has no path"},
		{keyHTTP, "GET a.test/a?b=c", "query"},
		{keyHTTP, "GET a.test/a/../b", "dot segment"},
		{keyHTTP, "GET localhost/**", "--host-port"},
	} {
		_, err := Default().With(Setting{Key: c[0], Value: c[1]})
		wantError(t, err, c[2])
	}
}
