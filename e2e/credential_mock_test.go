package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["api"] = apiCommand }

// api [-plain] NAME starts an HTTPS server for api.mock.test and other.mock.test, and sets $NAME to its
// port. Its authority is $WORK/api-ca.pem. It adds a line for each request to $WORK/NAME.log,
// and answers 401 unless the request holds $KEY in a header or in Basic. It serves:
//
//	/echo     the request's headers, compressed if that is accepted
//	/away     a redirect to other.mock.test
//	/open     "open", with no login
//	/git/     the repositories in $WORK/repos, through git http-backend
//	/npm/     a registry with the package @scope/pad
//	/simple/  an index with the package pad
func apiCommand(ts *testscript.TestScript, negated bool, args []string) {
	plain := len(args) == 2 && args[0] == "-plain"
	if plain {
		args = args[1:]
	}
	if negated || len(args) != 1 {
		ts.Fatalf("usage: api [-plain] NAME")
	}
	work, key := ts.Getenv("WORK"), ts.Getenv("KEY")
	file, err := os.OpenFile(work+"/"+args[0]+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	ts.Check(err)
	git, err := exec.LookPath("git")
	ts.Check(err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git", Dir: work, Stderr: file,
		Env: []string{"GIT_PROJECT_ROOT=" + work + "/repos", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=someone"},
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		user, password, isBasic := r.BasicAuth()
		login := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key")
		if isBasic {
			login = user + ":" + password
		}
		fmt.Fprintln(file, r.Proto, r.Method, strings.Split(r.Host, ":")[0], r.RequestURI, len(body), login)
		switch path := r.URL.Path; {
		case path == "/open":
			fmt.Fprintln(w, "open")
		case !strings.Contains(login, key):
			w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
			http.Error(w, "wrong key", http.StatusUnauthorized)
		case path == "/away":
			http.Redirect(w, r, "https://"+strings.Replace(r.Host, "api.", "other.", 1)+"/echo", http.StatusFound)
		case strings.HasPrefix(path, "/git/"):
			// Package cgi takes no chunked body.
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			backend.ServeHTTP(w, r)
		case path == "/echo":
			echoHeaders(w, r)
		default:
			servePackages(w, r)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	if plain {
		server.Start()
	} else {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{newChain(ts, work+"/api-ca.pem")}, NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
	}
	ts.Defer(func() { server.Close(); file.Close() })
	ts.Setenv(args[0], fmt.Sprint(server.Listener.Addr().(*net.TCPAddr).Port))
}

func echoHeaders(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Echo", r.Header.Get("Authorization"))
	var to io.Writer = w
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressed := gzip.NewWriter(w)
		defer compressed.Close()
		to = compressed
	}
	_ = r.Header.Write(to)
}

func servePackages(w http.ResponseWriter, r *http.Request) {
	const manifest = `"name": "@scope/pad", "version": "1.0.0"`
	switch r.URL.Path {
	case "/npm/@scope/pad":
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"name": "@scope/pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/npm/pad.tgz"}}}}`, manifest, r.Host)
	case "/npm/pad.tgz":
		compressed := gzip.NewWriter(w)
		archive := tar.NewWriter(compressed)
		_ = archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest) + 2)})
		fmt.Fprint(archive, "{"+manifest+"}")
		archive.Close()
		compressed.Close()
	case "/simple/pad/":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<!DOCTYPE html><a href="/pad-1.0-py3-none-any.whl">pad-1.0-py3-none-any.whl</a>`)
	case "/pad-1.0-py3-none-any.whl":
		archive := zip.NewWriter(w)
		for name, text := range map[string]string{
			"METADATA": "Metadata-Version: 2.1\nName: pad\nVersion: 1.0\n", "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", "RECORD": "",
		} {
			entry, _ := archive.Create("pad-1.0.dist-info/" + name)
			fmt.Fprint(entry, text)
		}
		archive.Close()
	default:
		fmt.Fprintln(w, "{}")
	}
}

// newChain returns a server's certificate from an authority of its own, which it writes to a file.
func newChain(ts *testscript.TestScript, authorityFile string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	from, to := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock authority"}, NotBefore: from, NotAfter: to, SubjectKeyId: []byte("mock"),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	ts.Check(err)
	ts.Check(os.WriteFile(authorityFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "mock"}, DNSNames: []string{"*.mock.test"}, NotBefore: from, NotAfter: to}
	der, err = x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), key)
	ts.Check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}
