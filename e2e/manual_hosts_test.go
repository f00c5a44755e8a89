package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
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
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/ssh"
	sshagent "golang.org/x/crypto/ssh/agent"

	"github.com/isolate/isolate/internal/image/imagetest"
)

// manualGitToken is the token that the manual's git host wants.
const manualGitToken = "MadeUpGitToken0123456789"

// manualAPIKey is the key that the manual's API wants. The examples export it themselves.
const manualAPIKey = "sk-made-up-0123456789"

// startManualHosts stands in for the hosts that the manual names, and returns the variables
// that lead to them. They are behind a proxy on the loopback, so that the examples can use
// the usual ports. The policy in home.txtar pins their names, so that none is looked up.
func startManualHosts(t *testing.T, dir string) (env []string) {
	web := httptest.NewUnstartedServer(manualSites(t, dir))
	web.Config.ErrorLog = log.New(io.Discard, "", 0)
	web.StartTLS() // its certificate is for example.com and the names beneath it
	t.Cleanup(web.Close)
	must(t, os.WriteFile(dir+"/ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o644))

	servers := map[string]string{"443": web.Listener.Addr().String(), "22": startGitOverSSH(t, dir)}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server, err := net.Dial("tcp", servers[r.URL.Port()])
		if err != nil {
			http.Error(w, "no such server", http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, from, _ := w.(http.Hijacker).Hijack() // with HTTP/1 it cannot fail
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, from)
			_ = server.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(client, server)
	}))
	t.Cleanup(proxy.Close)
	return []string{
		"HTTPS_PROXY=" + proxy.URL, "HTTP_PROXY=" + proxy.URL, "SSL_CERT_FILE=" + dir + "/ca.crt", "NODE_EXTRA_CA_CERTS=" + dir + "/ca.crt",
		"CURL_CA_BUNDLE=" + dir + "/ca.crt", "SSH_AUTH_SOCK=" + dir + "/agent", "GIT_TOKEN=" + manualGitToken,
	}
}

// manualSites serves a page, an API, a git host, and a registry for npm and for images.
func manualSites(t *testing.T, dir string) http.Handler {
	sites := http.NewServeMux()
	sites.HandleFunc("example.com/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "<h1>Example Domain</h1>") })

	sites.HandleFunc("api.example.com/v1/me", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+manualAPIKey {
			http.Error(w, "wrong key", http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, `{"name": "Ada"}`)
	})

	sites.HandleFunc("git.example.com/", func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token != manualGitToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		backend := cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Dir: dir}
		backend.Env = []string{"GIT_PROJECT_ROOT=" + dir + "/repos", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=ada"}
		backend.ServeHTTP(w, r)
	})

	const manifest = `"name": "ms", "version": "2.1.3"`
	var tarball bytes.Buffer
	packed := gzip.NewWriter(&tarball)
	_, err := packed.Write(imagetest.Tar(t,
		imagetest.File("package/package.json", "{"+manifest+"}"),
		imagetest.File("package/index.js", "module.exports = minutes => parseInt(minutes) * 60000\n")))
	must(t, errors.Join(err, packed.Close()))
	sites.HandleFunc("registry.example.com/ms", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name": "ms", "dist-tags": {"latest": "2.1.3"}, "versions": {"2.1.3": {%s, "dist": {"tarball": "https://registry.example.com/ms.tgz"}}}}`, manifest)
	})
	sites.HandleFunc("registry.example.com/ms.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })

	// Few examples pull the image, so it is made when one asks for it.
	images := sync.OnceValue(func() http.Handler { return registryWithBusybox(t) })
	sites.HandleFunc("registry.example.com/v2/", func(w http.ResponseWriter, r *http.Request) { images().ServeHTTP(w, r) })
	return sites
}

// registryWithBusybox returns a registry that has the image base:12.
func registryWithBusybox(t *testing.T) http.Handler {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(handler)
	defer server.Close()
	entries, err := busybox()
	tag, tagErr := name.NewTag(server.Listener.Addr().String() + "/base:12")
	if err = errors.Join(err, tagErr); err == nil {
		err = remote.Write(tag, imagetest.Image(t, []string{"PATH=/bin"}, imagetest.Layer(t, imagetest.Tar(t, entries...))))
	}
	if err != nil {
		t.Error(err)
	}
	return handler
}

// startGitOverSSH starts an SSH agent with a new key, and a server that takes pushes from
// that key. It makes the server known to the reader, and returns its address.
func startGitOverSSH(t *testing.T, dir string) string {
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	keys := sshagent.NewKeyring()
	must(t, keys.Add(sshagent.AddedKey{PrivateKey: key}))
	socket, err := net.Listen("unix", dir+"/agent")
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	go serveEach(socket, func(c net.Conn) { _ = sshagent.ServeAgent(keys, c) })

	signer, err := ssh.NewSignerFromKey(key) // the host has the same key, to save making one
	must(t, err)
	must(t, os.Mkdir(dir+"/home/.ssh", 0o700))
	must(t, os.WriteFile(dir+"/home/.ssh/known_hosts", append([]byte("git.example.com "), ssh.MarshalAuthorizedKey(signer.PublicKey())...), 0o600))
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(offered.Marshal(), signer.PublicKey().Marshal()) {
			return nil, errors.New("wrong key")
		}
		return new(ssh.Permissions), nil
	}}
	config.AddHostKey(signer)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	go serveEach(l, func(c net.Conn) {
		_, channels, requests, err := ssh.NewServerConn(c, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for offer := range channels {
			if session, requests, err := offer.Accept(); err == nil {
				receivePush(session, requests, dir+"/repos/team/app.git")
			}
		}
	})
	return l.Addr().String()
}

// receivePush answers a session's request to run git-receive-pack.
func receivePush(session ssh.Channel, requests <-chan *ssh.Request, repository string) {
	defer session.Close()
	for request := range requests {
		isPush := request.Type == "exec" && strings.Contains(string(request.Payload), "git-receive-pack")
		if err := request.Reply(isPush, nil); err != nil || !isPush {
			continue
		}
		git := exec.Command("git", "receive-pack", repository)
		git.Stdin, git.Stdout, git.Stderr = session, session, session.Stderr()
		_ = git.Run() // the client gets the exit code
		_, _ = session.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(git.ProcessState.ExitCode())}))
		return
	}
}
