//go:build images

package e2e

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"

	"github.com/isolate/isolate/internal/image/imagetest"
)

// ISOLATE_TEST_DEBIAN names a folder with Debian's docker-registry, and debian.tar, a
// small Debian system. scripts/test makes it.

const registryConfig = `version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %[1]s/data}}
http: {net: unix, addr: %[1]s/socket, secret: made-up, relativeurls: true}
auth: {htpasswd: {realm: test, path: %[1]s/passwords}}
`

// debianRegistry is the real registry, behind a port that can stall its downloads.
type debianRegistry struct {
	host string
	// stall, while it is set, is told of each download of a large blob, which then hangs halfway.
	stall atomic.Pointer[chan struct{}]
}

func startDebianRegistry(t *testing.T) *debianRegistry {
	dir := t.TempDir()
	hash, err := bcrypt.GenerateFromPassword([]byte("made-up"), bcrypt.MinCost)
	must(t, err)
	must(t, os.WriteFile(dir+"/passwords", fmt.Appendf(nil, "user:%s\n", hash), 0o600))
	must(t, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, registryConfig, dir), 0o600))
	cmd := exec.CommandContext(t.Context(), os.Getenv("ISOLATE_TEST_DEBIAN")+"/docker-registry", "serve", dir+"/config.yml")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	if !eventually(func() bool { _, err := os.Stat(dir + "/socket"); return err == nil }) {
		t.Fatal("the registry did not start")
	}
	r := new(debianRegistry)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "registry.test"})
	proxy.Transport = &http.Transport{Dial: func(_, _ string) (net.Conn, error) { return net.Dial("unix", dir+"/socket") }}
	proxy.ModifyResponse = func(answer *http.Response) error {
		if stall := r.stall.Load(); stall != nil && answer.ContentLength > 1<<20 {
			answer.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(answer.Body, answer.ContentLength/2), stalled{*stall, answer.Request}), answer.Body}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	return r
}

type stalled struct {
	tell    chan struct{}
	request *http.Request
}

func (s stalled) Read([]byte) (int, error) {
	close(s.tell)
	<-s.request.Context().Done()
	return 0, s.request.Context().Err()
}

// makePackages writes an apt repository. Its package does what a root with no capability
// finds hard: it has a setuid program, a read-only file, another owner and an account.
const makePackages = `mkdir -p p/DEBIAN p/usr/bin p/usr/share/greeter
printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: A <a@example.com>\nDescription: greets\n' >p/DEBIAN/control
printf '#!/bin/sh -e\nuseradd --system greeter\nchown greeter:mail /usr/share/greeter/text\n' >p/DEBIAN/postinst
printf '#!/bin/sh\ncat /usr/share/greeter/text\n' >p/usr/bin/greet
echo hello from the package >p/usr/share/greeter/text
chmod -R go=rX p; chmod 755 p/DEBIAN/postinst; chmod 4755 p/usr/bin/greet; chmod 444 p/usr/share/greeter/text
dpkg-deb --root-owner-group --build p greeter.deb
{ cat p/DEBIAN/control; echo Filename: ./greeter.deb; echo Size: $(wc -c <greeter.deb); echo SHA256: $(sha256sum <greeter.deb | cut -c-64); } >Packages`

func TestDebianFromARealRegistry(t *testing.T) {
	registry := startDebianRegistry(t)
	reference := registry.host + "/debian:12"
	layer, err := tarball.LayerFromFile(os.Getenv("ISOLATE_TEST_DEBIAN")+"/debian.tar", tarball.WithCompressionLevel(gzip.BestSpeed), tarball.WithCompressedCaching)
	must(t, err)
	img := imagetest.Image(t, nil, layer)
	tag, err := name.NewTag(reference)
	must(t, err)
	must(t, remote.Write(tag, img, remote.WithAuth(&authn.Basic{Username: "user", Password: "made-up"})))

	repository := t.TempDir()
	build := exec.Command("sh", "-ec", makePackages)
	build.Dir = repository
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	packages := httptest.NewServer(http.FileServer(http.Dir(repository)))
	defer packages.Close()
	_, port, _ := net.SplitHostPort(packages.Listener.Addr().String())

	home := t.TempDir()
	command := func(args ...string) *exec.Cmd {
		cmd := isolate(t, args...)
		cmd.Env = append(cmd.Env, "HOME="+home)
		return cmd
	}
	want := func(code int, text string, args ...string) {
		t.Helper()
		cmd := command(args...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), text) {
			t.Errorf("%q: %v, want exit code %d and %q in:\n%s", args, cmd.ProcessState, code, text, out)
		}
	}
	want(125, "docker login "+registry.host, "image", "pull", reference)
	must(t, os.Mkdir(home+"/.docker", 0o700))
	login := base64.StdEncoding.EncodeToString([]byte("user:made-up"))
	must(t, os.WriteFile(home+"/.docker/config.json", fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, registry.host, login), 0o600))

	// A pull that is killed halfway leaves no image, and the next ones clear up after it.
	halfway := make(chan struct{})
	registry.stall.Store(&halfway)
	killed := command("image", "pull", reference)
	must(t, killed.Start())
	<-halfway
	must(t, killed.Process.Kill())
	_ = killed.Wait()
	registry.stall.Store(nil)
	want(125, "no such image", "image", "rm", reference)
	other := command("image", "pull", reference)
	must(t, other.Start())
	want(0, "sha256:", "image", "pull", reference)
	must(t, other.Wait())
	if left, _ := filepath.Glob(home + "/.cache/isolate/images/1/work/*"); len(left) > 0 {
		t.Errorf("left over: %q", left)
	}

	install := "echo deb [trusted=yes] http://localhost:" + port + " ./ >/etc/apt/sources.list && rm -f /etc/apt/sources.list.d/* && " +
		"apt-get -qq update && apt-get -qq install greeter && greet && stat -c %a /usr/bin/greet"
	want(0, "hello from the package\n755\n", "run", "--image", reference, "--as-root", "--host-port", port, "--dangerous", "smart", "-c", install)
	want(1, "allow it with: --as-root", "run", "--image", reference, "--host-port", port, "-c", install)
	digest, err := img.Digest()
	must(t, err)
	want(127, "greet: command not found", "run", "--image", registry.host+"/debian@"+digest.String(), "-c", "greet")
}
