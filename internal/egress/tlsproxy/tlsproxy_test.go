package tlsproxy

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/internal/egress/authority"
	"github.com/isolate/isolate/internal/egress/credential"
	"github.com/isolate/isolate/policy"
)

const (
	value = "MadeUpValue0123456789abcdefXYZ"
	// host is in the certificate of package httptest.
	host = "example.com"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a client whose connections go through a proxy to a server on the loopback.
type rig struct {
	*http.Client
	placeholder string
	dial        func() net.Conn
	trust       *tls.Config
	// told gets each denial and failure.
	told chan string
}

func newRig(t *testing.T, http2 bool, handler http.HandlerFunc, rules ...string) *rig {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	settings := []policy.Setting{{Key: "network.credentials", Value: "KEY=" + host}}
	for _, rule := range rules {
		settings = append(settings, policy.Setting{Key: "network.http", Value: rule})
	}
	p, roots := must(policy.Default().With(settings...)), x509.NewCertPool()
	roots.AddCert(server.Certificate())
	proxy := &Proxy{
		Network: p.Network(), Authority: must(authority.New([]string{host})), Roots: func() *x509.CertPool { return roots },
		Credentials: must(credential.NewSet(p.Credentials(), func(string) string { return value }, "")),
	}
	r := &rig{told: make(chan string, 100), trust: &tls.Config{ServerName: host, RootCAs: x509.NewCertPool()}}
	r.trust.RootCAs.AppendCertsFromPEM([]byte(proxy.Authority.PEM()))
	proxy.Credentials.Each(func(_ policy.Credential, placeholder string) { r.placeholder = placeholder })
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
	var sessions sync.WaitGroup
	r.dial = func() net.Conn {
		l := must(net.Listen("tcp", "127.0.0.1:0"))
		defer l.Close()
		client, accepted := must(net.Dial("tcp", l.Addr().String())), must(l.Accept())
		context.AfterFunc(t.Context(), func() { client.Close() })
		sessions.Go(func() {
			defer accepted.Close()
			proxy.Serve(accepted, bufio.NewReader(accepted), Route{
				Host: host, Port: 443, First: must(dial(t.Context())), Dial: dial,
				Denied: func(d *egress.Denial) { r.told <- d.Detail }, Failed: func(err error) { r.told <- err.Error() },
			})
		})
		return client
	}
	r.Client = &http.Client{Transport: &http.Transport{
		ForceAttemptHTTP2: http2, DisableCompression: true, TLSClientConfig: r.trust.Clone(),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return r.dial(), nil },
	}}
	t.Cleanup(func() { sessions.Wait(); server.Close() })
	return r
}

func (r *rig) request(method, path string, body io.Reader, header ...string) *http.Request {
	request := must(http.NewRequest(method, "https://"+host+path, body))
	request.Header.Set("X-Api-Key", r.placeholder)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return request
}

func (r *rig) get(path string, header ...string) (status int, head http.Header, body string) {
	answer := must(r.Do(r.request(http.MethodGet, path, nil, header...))) //nolint:bodyclose // the linter cannot follow the answer through must
	defer answer.Body.Close()
	return answer.StatusCode, answer.Header, string(must(io.ReadAll(answer.Body)))
}

func inBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func TestEveryPartOfAnAnswerIsScrubbed(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("X-Api-Key")
			w.Header().Set("X-Echo", key)
			w.Header().Set("X-"+key, "in a name")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "X-Announced")
			for _, b := range []byte(fmt.Sprint(key, " ", key == value, r.ProtoMajor == 2)) {
				_, _ = w.Write([]byte{b})
				w.(http.Flusher).Flush()
			}
			w.Header().Set("X-Announced", key)
			w.Header().Set(http.TrailerPrefix+"X-Late", key)
		})
		var early string
		trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { early = fmt.Sprint(header); return nil }}
		answer := must(r.Do(r.request(http.MethodGet, "/", nil).WithContext(httptrace.WithClientTrace(t.Context(), trace)))) //nolint:bodyclose // the linter cannot follow the answer through must
		defer answer.Body.Close()
		body := string(must(io.ReadAll(answer.Body)))
		all := fmt.Sprint(early, answer.Header, body, answer.Trailer)
		if body != fmt.Sprint(r.placeholder, " ", true, http2) || strings.Count(all, r.placeholder) != 5 || strings.Contains(strings.ToLower(all), "madeup") {
			t.Error(all)
		}
	})
}

func TestCompressedAnswersAreScrubbedOrWithheld(t *testing.T) {
	r := newRig(t, true, func(w http.ResponseWriter, r *http.Request) {
		coding := r.URL.Path[1:]
		w.Header().Set("X-Asked", r.Header.Get("Accept-Encoding"))
		w.Header().Set("Content-Encoding", strings.TrimPrefix(coding, "raw-"))
		var to io.WriteCloser = gzip.NewWriter(w)
		switch coding {
		case "deflate":
			to = zlib.NewWriter(w)
		case "raw-deflate":
			to = must(flate.NewWriter(w, flate.BestCompression))
		}
		fmt.Fprint(to, strings.Repeat(value, 100))
		to.Close()
	})
	for _, coding := range []string{"gzip", "deflate", "raw-deflate"} {
		_, header, body := r.get("/"+coding, "Accept-Encoding", "br, zstd, gzip")
		if body != strings.Repeat(r.placeholder, 100) || header.Get("Content-Encoding") != "" || header.Get("X-Asked") != "gzip" {
			t.Errorf("%s: got %v, %.60q", coding, header, body)
		}
	}
	for _, coding := range []string{"br", "zstd", "gzip,gzip"} {
		if status, _, body := r.get("/" + coding); status != http.StatusBadGateway || !strings.Contains(body, "withheld") || !strings.Contains(<-r.told, "withheld") {
			t.Errorf("%s: got %d, %q", coding, status, body)
		}
	}
}

func TestAStoredValueCannotBeFetchedInRanges(t *testing.T) {
	stored := func(key string) string { return strings.Repeat(".", 100) + key + strings.Repeat(",", 100) + key }
	serve := func(key string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(stored(key)))
		}
	}
	r := newRig(t, false, serve(value))
	ranges := []string{"0-", "110-", "-5", "-9999", "0-9999", "260-", "270-280"}
	for first := 0; first < len(stored(value)); first += 3 {
		ranges = append(ranges, fmt.Sprintf("%d-%d", first, first+2))
	}
	for _, wanted := range ranges {
		want := httptest.NewRecorder()
		serve(r.placeholder)(want, r.request(http.MethodGet, "/", nil, "Range", "bytes="+wanted))
		status, header, body := r.get("/", "Range", "bytes="+wanted)
		if status != want.Code || header.Get("Content-Range") != want.Header().Get("Content-Range") || status == http.StatusPartialContent && body != want.Body.String() {
			t.Errorf("%s: got %d, %s, %q; want %d, %q", wanted, status, header.Get("Content-Range"), body, want.Code, want.Body)
		}
	}
	if status, _, body := r.get("/", "Range", "bytes=100-105,106-130"); status != http.StatusOK || body != stored(r.placeholder) {
		t.Errorf("several ranges: got %d, %q", status, body)
	}
}

func TestAPartThatWasNotAskedForIsWithheld(t *testing.T) {
	r := newRig(t, false, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Range", "bytes 100-105/200")
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, value[:6])
	})
	for _, header := range [][]string{nil, {"Range", "bytes=100-105"}} {
		if status, _, body := r.get("/", header...); status != http.StatusBadGateway {
			t.Errorf("got %d, %q", status, body)
		}
	}
}

// The server sends each event only once the client has the one before, so a delay would hang the test.
func TestEachEventArrivesBeforeTheNextIsSent(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		received, events := make(chan struct{}), []string{"first", value[:1], value[:10], value}
		r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			to, flush := io.Writer(w), func() error { return nil }
			if r.Header.Get("Accept-Encoding") == "gzip" {
				w.Header().Set("Content-Encoding", "gzip")
				compressed := gzip.NewWriter(w)
				to, flush = compressed, compressed.Flush
			}
			w.(http.Flusher).Flush()
			for _, event := range events {
				<-received
				fmt.Fprintf(to, "data: %s\n\n", event)
				_ = flush()
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
		for _, coding := range []string{"identity", "gzip"} {
			answer := must(r.Do(r.request(http.MethodGet, "/", nil, "Accept-Encoding", coding))) //nolint:bodyclose // the linter cannot follow the answer through must
			for _, event := range events {
				received <- struct{}{}
				want := "data: " + strings.ReplaceAll(event, value, r.placeholder) + "\n\n"
				if got := must(io.ReadAll(io.LimitReader(answer.Body, int64(len(want))))); string(got) != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
			answer.Body.Close()
		}
	})
}

func TestALargeUploadIsStreamedUnchanged(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		started := make(chan struct{})
		r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
			start := must(io.ReadAll(io.LimitReader(r.Body, int64(len(value)))))
			close(started)
			fmt.Fprint(w, string(start) == value, must(io.Copy(io.Discard, r.Body)))
		})
		from, to := io.Pipe()
		go func() {
			fmt.Fprint(to, r.placeholder)
			<-started
			_, _ = to.Write(make([]byte, 16<<20))
			to.Close()
		}()
		answer := must(r.Do(r.request(http.MethodPut, "/", from, "Expect", "100-continue"))) //nolint:bodyclose // the linter cannot follow the answer through must
		defer answer.Body.Close()
		if got := string(must(io.ReadAll(answer.Body))); got != fmt.Sprint(false, 16<<20) {
			t.Error(got)
		}
	})
}

// hijack answers with raw bytes, and then echoes what the client sends.
func hijack(answer func(r *http.Request) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, from, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, answer(r))
		_, _ = io.Copy(conn, from)
	}
}

func TestWebSocketMessagesAreScrubbedAcrossFragments(t *testing.T) {
	frame := func(head byte, payload string) string { return string([]byte{head, byte(len(payload))}) + payload }
	large := strings.Repeat(".", 1<<20-10) + value
	r := newRig(t, false, hijack(func(r *http.Request) string {
		key := r.Header.Get("X-Api-Key")
		return "HTTP/1.1 101 " + key + "\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Offered: " + r.Header.Get("Sec-WebSocket-Extensions") + "\r\n\r\n" +
			frame(0x01, key[:7]) + frame(0x89, key) + frame(0x80, key[7:]) + "\x82\x7f\x00\x00\x00\x00\x00\x10\x00\x14" + large
	}), "WEBSOCKET "+host+"/socket")
	answer := must(r.Do(r.request(http.MethodGet, "/socket", nil, "Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Extensions", "permessage-deflate"))) //nolint:bodyclose // the linter cannot follow the answer through must
	defer answer.Body.Close()
	if answer.Status != "101 Switching Protocols" || answer.Header.Get("X-Offered") != "" {
		t.Fatal(answer.Status, answer.Header)
	}
	fmt.Fprint(answer.Body.(io.Writer), frame(0x81, "from the client"))
	var data []byte
	from := bufio.NewReader(answer.Body)
	for _, want := range []string{r.placeholder, r.placeholder, strings.Replace(large, value, r.placeholder, 1), "from the client"} {
		if got := readMessage(from, &data); got != want {
			t.Errorf("got %.80q, want %.80q", got, want)
		}
	}
}

// readMessage returns the next whole message or control frame. data keeps the fragments so far.
func readMessage(from *bufio.Reader, data *[]byte) string {
	for {
		head, size := must(from.ReadByte()), int64(must(from.ReadByte()))
		if digits := map[int64]int{126: 2, 127: 8}[size]; digits > 0 {
			for size = 0; digits > 0; digits-- {
				size = size<<8 | int64(must(from.ReadByte()))
			}
		}
		payload := must(io.ReadAll(io.LimitReader(from, size)))
		if head&0x08 != 0 {
			return string(payload)
		}
		if *data = append(*data, payload...); head&0x80 != 0 {
			message := string(*data)
			*data = nil
			return message
		}
	}
}

func TestAnAnswerThatCannotBeReadIsNotQuoted(t *testing.T) {
	for _, raw := range []string{
		value[:20] + "\r\n\r\n",
		"HTTP/1.1 200 OK\r\n" + value[:20] + "\r\n\r\n",
		"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: " + value[:20] + "\r\n\r\n",
		"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n",
	} {
		r := newRig(t, false, hijack(func(*http.Request) string { return raw }))
		status, _, body := r.get("/", "Connection", "Upgrade", "Upgrade", "websocket")
		if told := <-r.told; status != http.StatusBadGateway || strings.Contains(body+told, "MadeUp") {
			t.Errorf("%q: got %d, %q, %q", raw, status, body, told)
		}
	}
}

func TestBytesBeyondAnAnswerAreNotLogged(t *testing.T) {
	defer log.SetOutput(log.Writer())
	// A program may set the logger's output at any time.
	for range 2 {
		var logged bytes.Buffer
		log.SetOutput(&logged)
		dropped := make(chan struct{})
		r := newRig(t, false, func(w http.ResponseWriter, req *http.Request) {
			hijack(func(*http.Request) string { return "HTTP/1.1 204 No Content\r\n\r\n" + value })(w, req)
			close(dropped)
		})
		r.get("/")
		<-dropped
		log.Print("another line")
		if text := logged.String(); strings.Contains(text, value) || !strings.Contains(text, "another line") {
			t.Error(text)
		}
	}
}

func TestWhatIsNotForTheHostIsRefused(t *testing.T) {
	r := newRig(t, false, func(http.ResponseWriter, *http.Request) { t.Error("the server got a request") })
	for _, c := range []struct{ serverName, protocol, sent, want string }{
		{host, "", "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n", "another host"},
		{host, "", "GET https://other.test/ HTTP/1.1\r\nHost: " + host + "\r\n\r\n", "another host"},
		{host, "", "GET / HTTP/1.1\r\nHost: " + host + ":8443\r\n\r\n", "another port"},
		{host, "", "CONNECT " + host + ":443 HTTP/1.1\r\nHost: " + host + "\r\n\r\n", "only well-formed HTTP"},
		{host, "", "EHLO other.test\r\n", "only well-formed HTTP"},
		{host, "imap", "", "only well-formed HTTP"},
		{"other.test", "", "", "another host"},
		{"", "", "", "no TLS server name"},
	} {
		conn := tls.Client(r.dial(), &tls.Config{ServerName: c.serverName, NextProtos: strings.Fields(c.protocol), InsecureSkipVerify: true})
		fmt.Fprint(conn, c.sent)
		if told := <-r.told; !strings.Contains(told, c.want) {
			t.Errorf("%+v: %s", c, told)
		}
		conn.Close()
	}
}
