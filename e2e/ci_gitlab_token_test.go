package e2e

import (
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"
)

func TestGitLabScriptFetchesFromOrigin(t *testing.T) {
	origin := t.TempDir()
	create := exec.Command("sh", "-ec", `git init -q app; cd app; git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first
		git clone -q --bare . ../group/app.git; git -C ../group/app.git update-server-info`)
	create.Dir, create.Env = origin, []string{"PATH=/usr/bin:/bin"}
	if out, err := create.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	const token = "made-up-job-token-0123456789"
	files := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "gitlab-ci-token" || password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(origin)).ServeHTTP(w, r)
	})
	for scheme, server := range map[string]*httptest.Server{"https": httptest.NewTLSServer(files), "http": httptest.NewServer(files)} {
		t.Cleanup(server.Close)
		t.Run(scheme, func(t *testing.T) {
			// The test server's certificate is for this name.
			_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
			host := "example.com:" + port
			r := newGitLabRunner(t, "--resolve", "example.com=127.0.0.1", "--allow-private")
			r.server = scheme + "://gitlab-ci-token:" + token + "@" + host
			var variables []string
			if scheme == "https" {
				r.write(r.home+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
			} else {
				variables = []string{"CI_JOB_TOKEN=" + token} // through the proxy, git needs none
			}
			j := r.job(1, 7, "", variables...).configure()
			j.want(j.stage("get_sources", "git init -q; git remote add origin "+r.server+"/group/app.git"), 0)
			fetch := func() *exec.Cmd {
				cmd := j.stage("build_script", "git fetch -q origin; git log --all --format=%s")
				cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+r.home+"/ca.pem")
				return cmd
			}
			j.want(fetch(), buildFailure, "--allow-host example.com")
			r.flags = append(r.flags, "--allow-host", host)
			j.want(fetch(), 0, "first")
		})
	}
}
