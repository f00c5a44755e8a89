package inspect

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

var errOther = errors.New("another host")

func onlyA(_ Field, claimed string) error {
	if claimed != "a.test" {
		return errOther
	}
	return nil
}

// pass returns all that the server would get.
func pass(src io.Reader) (string, error) {
	var out strings.Builder
	from := bufio.NewReader(src)
	err := Pass(&out, from, onlyA)
	if err == nil {
		_, err = from.WriteTo(&out)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return out.String(), err
}

func hello(name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	b := make([]byte, maxHead)
	n, _ := server.Read(b)
	return string(b[:n])
}

// fragmented puts each byte of a hello in a record of its own.
func fragmented(hello string) (records string) {
	for i := recordHeader; i < len(hello); i++ {
		records += "\x16\x03\x01\x00\x01" + hello[i:i+1]
	}
	return records
}

func h2(authorities ...string) string {
	out, block := bytes.NewBufferString(h2Preface), new(bytes.Buffer)
	framer, encoder := http2.NewFramer(out, nil), hpack.NewEncoder(block)
	_ = framer.WriteSettings()
	for i, authority := range authorities {
		block.Reset()
		stream := uint32(2*i + 1)
		_ = encoder.WriteField(hpack.HeaderField{Name: ":authority", Value: authority})
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Next(1), PadLength: 3, Priority: http2.PriorityParam{Weight: 1}})
		_ = framer.WriteContinuation(stream, true, block.Bytes())
		_ = framer.WriteData(stream, true, []byte("body"))
	}
	return out.String()
}

const (
	get     = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nhost: a.test\r\n"
	fronted = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n"
)

func passing() []string {
	return []string{
		"", "x", "SSH-2.0-client\r\n" + fronted, "*1\r\n$4\r\nPING\r\n", "get /key\r\n", "\x00\x00\x00\x08\x04\xd2\x16\x2f", "\x16\x01\x00\x00\x07\x00\x00\x00",
		"web1 - - \"GET / HTTP/1.1\" 200\n", "say " + strings.Repeat("a", 2*maxHead), get + get, "\r\n" + get, "GET / HTTP/1.0\r\n\r\n", "GET http://a.test/x HTTP/1.1\r\n\r\n",
		post + "Content-Length: 32\r\n\r\n" + fronted + get, post + "Transfer-Encoding: chunked\r\n\r\n20\r\n" + fronted + "\r\n0\r\nX-Sum: 1\r\n\r\n" + get,
		upgrade + "\x81\x85frame", hello("a.test") + "rest", fragmented(hello("a.test")), hello("127.0.0.1"), h2("a.test", "a.test"),
	}
}

func refused() []string {
	return []string{
		fronted, "\r\n" + fronted, " " + fronted, get + fronted, upgrade + fronted, get + "\x00" + fronted,
		"GET / HTTP/1.1\r\nHost: a.test\r\nHOST: b.test\r\n\r\n", "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "GET http://b.test/\r\n",
		"GET /\r\nHost: b.test\r\n\r\n", "GET\t/\thttp/1.1\r\nHost: b.test\r\n\r\n", "GET / HTTP/1.1\nHost: b.test\n\n", "CONNECT b.test:443 HTTP/1.1\r\n\r\n",
		post + "Host : b.test\r\n\r\n", post + " b.test\r\n\r\n", post + "X: y\rHost: b.test\r\n\r\n", "GET / HTTP/1.1\r\n\r\n",
		post + "Content-Length: 32\r\nContent-Length: 0\r\n\r\n" + fronted, post + "Content-Length: +32\r\n\r\n" + fronted,
		post + "Content-Length: 37\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + fronted, post + "Transfer-Encoding: xchunked\r\n\r\n" + fronted,
		"POST /" + strings.Repeat("a", maxHead) + " HTTP/1.1\r\nHost: b.test\r\n\r\n", post + strings.Repeat("X: y\r\n", maxHead) + "Host: b.test\r\n\r\n",
		hello("b.test"), fragmented(hello("b.test")), "\x15\x03\x01\x00\x02\x01\x5a" + hello("b.test"), "\x16\x00\x00" + hello("b.test")[3:],
		strings.Repeat("A", 500) + fronted, "POST /a b HTTP/1.1\r\nHost: b.test\r\n\r\n", h2("b.test"), h2("a.test", "b.test"), upgrade + h2("b.test"),
	}
}

func bothWays(stream string) []io.Reader {
	return []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))}
}

func TestWhatNamesNoOtherHostPassesUnchanged(t *testing.T) {
	for _, stream := range passing() {
		for _, src := range bothWays(stream) {
			if got, err := pass(src); got != stream || err != nil {
				t.Errorf("%.100q: got %.100q, %v", stream, got, err)
			}
		}
	}
}

func TestAnotherHostNeverPasses(t *testing.T) {
	for _, stream := range refused() {
		for _, src := range bothWays(stream) {
			// The line of a CONNECT may pass, but never its end.
			if got, err := pass(src); err == nil || strings.Contains(got, "b.test") && strings.HasSuffix(got, "\n") || len(got) == len(stream) {
				t.Errorf("%.100q: got %.100q, %v", stream, got, err)
			}
		}
	}
}

func TestHalfALineIsNotHeldBack(t *testing.T) {
	client, src := net.Pipe()
	dst, server := net.Pipe()
	defer client.Close()
	go func() { _ = Pass(dst, bufio.NewReader(src), onlyA) }()
	_, _ = io.WriteString(client, "ping")
	got := make([]byte, 4)
	if _, err := io.ReadFull(server, got); err != nil || string(got) != "ping" {
		t.Errorf("got %q, %v", got, err)
	}
}

type recorded struct {
	net.Conn
	from io.Reader
}

func (r recorded) Read(b []byte) (int, error)  { return r.from.Read(b) }
func (r recorded) Write(b []byte) (int, error) { return len(b), nil }

// Go's own servers must find no other host in what passes.
func FuzzPass(f *testing.F) {
	for _, stream := range append(passing(), refused()...) {
		if len(stream) < 4000 {
			f.Add(stream)
		}
	}
	f.Fuzz(func(t *testing.T, stream string) {
		passed, _ := pass(strings.NewReader(stream))
		for from := bufio.NewReader(strings.NewReader(passed)); ; {
			r, err := http.ReadRequest(from)
			if err != nil || r.Method == "PRI" {
				break
			}
			if r.Host != "" && r.Host != "a.test" {
				t.Fatalf("HTTP host %q passed in %q", r.Host, passed)
			}
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				break
			}
		}
		_ = tls.Server(recorded{from: strings.NewReader(passed)}, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			if h.ServerName != "" && h.ServerName != "a.test" {
				t.Errorf("server name %q passed in %q", h.ServerName, passed)
			}
			return nil, errOther
		}}).Handshake()
	})
}
