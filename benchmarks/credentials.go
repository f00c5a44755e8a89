package main

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/isolate/isolate/internal/egress/authority"
)

const (
	credentialWorkerEnv = "ISOLATE_BENCHMARK_CREDENTIAL_WORKER"
	directTLS           = "direct TLS"
	madeUpKey           = "sk-MadeUpValue0123456789abcdefghijklmnopqrstuvwxyz"
	tlsDownloadSize     = 256 << 20
)

// credentialSuite runs an HTTPS client, with a credential and outside any sandbox, against a
// server on the loopback.
func credentialSuite(l *lab) ([]result, error) {
	worker, err := l.install("/proc/self/exe", "credential-worker")
	if err != nil {
		return nil, err
	}
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	authorityFile := filepath.Join(filepath.Dir(worker), "server-authority.pem")
	server, err := startTLSServer(authorityFile)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	target := "server.test:" + strconv.Itoa(server.Addr().(*net.TCPAddr).Port)
	pinned := []string{program, "run", "--resolve", "server.test=127.0.0.1", "--allow-private"}
	contend := func(name string, measure func(*exec.Cmd) (float64, error), argv ...[]string) contender {
		return contender{name: name, sample: func() (float64, error) {
			cmd := l.command(l.uid, slices.Concat(argv...)...)
			cmd.Env = append(slices.Clone(cmd.Env), credentialWorkerEnv+"=1", "KEY="+madeUpKey, "SSL_CERT_FILE="+authorityFile)
			return l.explained(cmd, measure)
		}}
	}
	withKey := []string{"--credential", "KEY=" + target}
	both := func(action, version string) []contender {
		return []contender{
			contend(isolate.name, printedNumber, pinned, withKey, []string{"--ro", worker, "--env", credentialWorkerEnv, "--", worker, action, version, target}),
			contend(directTLS, printedNumber, []string{worker, action, version, server.Addr().String()}),
		}
	}
	return l.compare(credentialTables(both, []contender{
		contend("a credential", wallTime, pinned, withKey, []string{"--", "/bin/true"}),
		contend("one host", wallTime, pinned, []string{"--allow-host", target, "--", "/bin/true"}),
	})...)
}

func credentialTables(both func(action, version string) []contender, starting []contender) []comparison {
	tables := []comparison{{
		name: "run /bin/true", unit: "ms", rounds: 60, warmups: 2, baseline: starting[1].name, pause: 50 * time.Millisecond,
		contenders: withDifference(starting), target: &target{Contender: difference, MaxMedian: 3},
	}}
	for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
		tables = append(tables, comparison{
			name: "a request on an open connection, in " + version, unit: "µs", rounds: 5, warmups: 1, baseline: directTLS,
			contenders: withDifference(both("request", version)), target: &target{Contender: difference, MaxMedian: 500},
		}, comparison{
			name: "download 256 MiB in " + version + "; half the speed is a ratio of 2", unit: "ms", rounds: 7, warmups: 1, baseline: directTLS,
			contenders: both("download", version), target: &target{Contender: isolate.name, MaxRatio: 2},
		})
	}
	return tables
}

// startTLSServer serves as server.test, and writes its authority to a file.
func startTLSServer(authorityFile string) (net.Listener, error) {
	a, err := authority.New([]string{"server.test"})
	if err != nil {
		return nil, err
	}
	leaf, err := a.Leaf("server.test")
	if err := errors.Join(err, os.WriteFile(authorityFile, []byte(a.PEM()), 0o644)); err != nil {
		return nil, err
	}
	l, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS13})
	if err != nil {
		return nil, err
	}
	// Random bytes, as in an archive. Zeros would flatter the search for the value.
	block := make([]byte, 1<<20)
	rand.Read(block)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Api-Key") != madeUpKey:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/request":
			_, _ = w.Write(block[:100]) // a failed write shows in the client
		default:
			w.Header().Set("Content-Length", strconv.Itoa(tlsDownloadSize))
			for range tlsDownloadSize / len(block) {
				_, _ = w.Write(block)
			}
		}
	})}
	go func() { _ = server.Serve(l) }()
	return l, nil
}

// credentialWorker is the client. It opens its connection before the clock starts.
func credentialWorker(args []string) error {
	if len(args) != 3 {
		return errors.New("want an action, a version of HTTP and an address")
	}
	transport := &http.Transport{ForceAttemptHTTP2: args[1] == "HTTP/2", TLSClientConfig: &tls.Config{ServerName: "server.test", MinVersion: tls.VersionTLS13}}
	buffer := make([]byte, 1<<20)
	get := func(path string) error {
		request, err := http.NewRequest(http.MethodGet, "https://"+args[2]+"/"+path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("X-Api-Key", os.Getenv("KEY"))
		answer, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if answer.StatusCode != http.StatusOK {
			return fmt.Errorf("the server answered %s", answer.Status)
		}
		_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, answer.Body, buffer)
		return err
	}
	if err := get("request"); err != nil {
		return err
	}
	times, unit := 500, time.Microsecond
	if args[0] == "download" {
		times, unit = 1, time.Millisecond
	}
	return printMedian(times, unit, func() error { return get(args[0]) })
}
