package egress

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const proxyURL = "http://user:made-up@10.0.0.9:8080"

// answering returns a server that gives one reply, and where its requests arrive.
func answering(reply string) (func(net.Conn), chan *http.Request) {
	requests := make(chan *http.Request, 10)
	return func(c net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			requests <- r
			_, _ = io.WriteString(c, reply)
		}
	}, requests
}

func TestWhatTheProxyIsAskedFor(t *testing.T) {
	for _, c := range []struct{ allow, host, want, verdict string }{
		{"a.test", "a.test", "a.test:443", ""},
		{"gone.test", "gone.test", "gone.test:443", ""},
		{"inner.test", "inner.test", "", "private"},
		{"a.test", "b.test", "", "allowlist"},
		{"*", "a.test", public + ":443", ""},
		{"*", "gone.test", "", "error"},
	} {
		serve, requests := answering("HTTP/1.1 200 OK\r\n\r\nserver first")
		f := &fakeHost{serve: serve, env: map[string]string{"HTTPS_PROXY": proxyURL}, answers: map[string][]string{"a.test": {public}, "inner.test": {"10.0.0.1"}}}
		d := f.dialer(t, "allow = ['"+c.allow+"']")
		if c.verdict != "" {
			if got := verdict(d, c.host, 443); got != c.verdict || len(f.connected) > 0 {
				t.Errorf("%v: got %q after %v", c, got, f.connected)
			}
			continue
		}
		conn, err := d.Dial(t.Context(), c.host, 443)
		if err != nil {
			t.Fatal(err)
		}
		first, _ := io.ReadAll(conn)
		if r := <-requests; r.RequestURI != c.want || r.Header.Get("Proxy-Authorization") != "Basic dXNlcjptYWRlLXVw" ||
			string(first) != "server first" || !slices.Equal(f.connected, []string{"10.0.0.9:8080"}) {
			t.Errorf("%v: asked %v for %s %v, and read %q", c, f.connected, r.RequestURI, r.Header, first)
		}
	}
}

func TestProxyFailuresNeverGoDirectOrShowThePassword(t *testing.T) {
	for _, setting := range []string{proxyURL, "ftp://user:made-up@10.0.0.9", "http://user:made-up@10.0.0.9:port", "http://user:made-up%zz@10.0.0.9"} {
		serve, _ := answering("HTTP/1.1 407 made-up is wrong\r\n\r\n")
		f := &fakeHost{serve: serve, env: map[string]string{"https_proxy": setting}, answers: map[string][]string{"a.test": {public}}}
		_, err := f.dialer(t, "allow = ['a.test']").Dial(t.Context(), "a.test", 443)
		if err == nil || strings.Contains(err.Error(), "made-up") || slices.Contains(f.connected, public+":443") {
			t.Errorf("%s: got %v after %v", setting, err, f.connected)
		}
	}
}

func TestSOCKS(t *testing.T) {
	f := &fakeHost{env: map[string]string{"ALL_PROXY": "socks5h://10.0.0.9"}, serve: func(c net.Conn) {
		asked := make([]byte, 100)
		_, _ = c.Read(asked)
		_, _ = c.Write([]byte{5, 0})
		n, _ := c.Read(asked)
		_, _ = c.Write(append([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0}, asked[5:n]...))
	}}
	conn, err := f.dialer(t, "allow = ['a.test:22']").Dial(t.Context(), "a.test", 22)
	if err != nil {
		t.Fatal(err)
	}
	if echo, _ := io.ReadAll(conn); string(echo) != "a.test\x00\x16" || f.connected[0] != "10.0.0.9:1080" {
		t.Errorf("asked %v for %q", f.connected, echo)
	}
}

func TestRoundTripChecksEachRedirect(t *testing.T) {
	for _, env := range []map[string]string{nil, {"HTTP_PROXY": proxyURL}} {
		serve, requests := answering("HTTP/1.1 302 Found\r\nLocation: http://inner.test/\r\nContent-Length: 0\r\n\r\n")
		f := &fakeHost{serve: serve, env: env, answers: map[string][]string{"a.test": {public}, "inner.test": {"10.0.0.1"}}}
		client := http.Client{Transport: f.dialer(t, "allow = ['a.test', 'inner.test']")}
		resp, err := client.Get("http://a.test/x?y")
		if err == nil {
			resp.Body.Close()
		}
		want := "/x?y"
		if env != nil {
			want = "http://a.test:80/x?y"
		}
		var denial *Denial
		if r := <-requests; !errors.As(err, &denial) || denial.Target != "inner.test:80" || len(f.connected) != 1 || r.RequestURI != want {
			t.Errorf("got %v after asking %v for %s", err, f.connected, r.RequestURI)
		}
	}
}
