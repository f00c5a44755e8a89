package egress

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// hanging makes the resolver give no answer for names that start with "hang".
func hanging(d *Dialer) *Dialer {
	answer := d.host.Lookup
	d.host.Lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
		if strings.HasPrefix(name, "hang") {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return answer(ctx, name)
	}
	return d
}

// crowd starts more dials than there are places for lookups. They end with the test.
func crowd(t *testing.T, d *Dialer, name func(int) string) {
	for i := range 2 * maxLookups {
		go func() { _, _ = d.Dial(t.Context(), name(i), 443) }()
	}
	synctest.Wait()
}

func TestANameThatHangsDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeHost{answers: map[string][]string{"a.test": {public}}}
		d := hanging(f.dialer(t, "allow = ['a.test', 'hang.test']"))
		crowd(t, d, func(int) string { return "hang.test" })
		start := time.Now()
		if got := verdict(d, "a.test", 443); got != "" || time.Since(start) > 0 {
			t.Errorf("got %q after %v", got, time.Since(start))
		}
		time.Sleep(2 * dialTimeout)
		synctest.Wait()
		if len(d.lookups.places)+len(d.lookups.waiting) > 0 {
			t.Errorf("%d places are still taken, for %v", len(d.lookups.places), d.lookups.waiting)
		}
	})
}

func TestAProxyWorksWhereLookupsGetNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		serve, _ := answering("HTTP/1.1 200 OK\r\n\r\n")
		f := &fakeHost{serve: serve, env: map[string]string{"HTTPS_PROXY": proxyURL}}
		start := time.Now()
		if got := verdict(hanging(f.dialer(t, "allow = ['hang.test']")), "hang.test", 443); got != "" || time.Since(start) > optionalLookup {
			t.Errorf("got %q after %v", got, time.Since(start))
		}
	})
}

func TestAFloodOfLookupsTakesNoNamePastTheGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeHost{down: []string{"10.0.0.9"}, env: map[string]string{"HTTPS_PROXY": proxyURL}, answers: map[string][]string{"inner.a.test": {"10.0.0.1"}}}
		d := hanging(f.dialer(t, "allow = ['*.a.test']"))
		crowd(t, d, func(i int) string { return fmt.Sprint("hang", i, ".a.test") })
		if got := verdict(d, "inner.a.test", 443); got != "private" {
			t.Errorf("got %q", got)
		}
	})
}
