package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["mock"] = mockCommand }

// mock KIND NAME starts a server on the loopback and sets $NAME to its port. It adds
// a line to $WORK/NAME.log for each connection and each request. The kinds are:
//
//	http      serves the files in $WORK/www
//	tls       the same, for *.mock.test; its certificate is ca.pem
//	ssh       speaks first, and no more
//	count     says how many bytes it got, once the client has ended its direction
//	proxy     answers a plain request itself, and tunnels to the port on the loopback
//	tlsproxy  the same over TLS, for 127.0.0.1; its certificate is ca.pem
//	free      is a port where nothing listens
func mockCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: mock KIND NAME")
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Setenv(args[1], strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	file, err := os.OpenFile(ts.Getenv("WORK")+"/"+args[1]+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	ts.Check(err)
	ts.Defer(func() { l.Close(); file.Close() })
	l = loggedListener{l, file}
	files := http.FileServer(http.Dir(ts.Getenv("WORK") + "/www"))
	web := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(file, r.Method, r.Host, r.RequestURI, size)
		files.ServeHTTP(w, r)
	})}
	switch args[0] {
	case "tls":
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{newCertificate(ts)}})
		fallthrough
	case "http":
		go func() { _ = web.Serve(l) }()
	case "ssh":
		go serveEach(l, func(c net.Conn) {
			fmt.Fprint(c, "SSH-2.0-mock\r\n")
			_, _ = bufio.NewReader(c).ReadString('\n')
		})
	case "count":
		go serveEach(l, func(c net.Conn) {
			n, err := io.Copy(io.Discard, c)
			fmt.Fprintln(io.MultiWriter(file, c), "got", n, err)
		})
	case "tlsproxy":
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{newCertificate(ts)}})
		fallthrough
	case "proxy":
		go serveEach(l, func(c net.Conn) { serveProxy(c, file) })
	case "free":
		l.Close()
	default:
		ts.Fatalf("unknown kind %q", args[0])
	}
}

type loggedListener struct {
	net.Listener
	log io.Writer
}

func (l loggedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		fmt.Fprintln(l.log, "connection")
	}
	return c, err
}

func serveEach(l net.Listener, serve func(net.Conn)) {
	for {
		c, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer c.Close()
			serve(c)
		}()
	}
}

func serveProxy(c net.Conn, log io.Writer) {
	from := bufio.NewReader(c)
	for {
		r, err := http.ReadRequest(from)
		if err != nil {
			return
		}
		fmt.Fprintln(log, r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
		if r.Method != http.MethodConnect {
			fmt.Fprint(c, "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nproxied\n")
			continue
		}
		server, err := net.Dial("tcp", "127.0.0.1:"+r.URL.Port())
		if err != nil {
			return
		}
		fmt.Fprint(c, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, from)
			_ = server.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(c, server)
		server.Close()
		return
	}
}

func newCertificate(ts *testscript.TestScript) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	template := &x509.Certificate{
		DNSNames: []string{"*.mock.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = "mock"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs("ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}
