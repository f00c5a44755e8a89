package network

import (
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/egress/authority"
	"github.com/isolate/isolate/internal/egress/credential"
	"github.com/isolate/isolate/internal/egress/tlsproxy"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/policy"
)

// planOpening gives commands their placeholders, and has them trust an authority for the hosts
// that have a credential or an HTTP rule. It returns the proxy for those hosts, or nil if
// there is none.
func (w *Network) planOpening(l *plan.Plan) (*tlsproxy.Proxy, error) {
	hosts, credentials := w.allowed.RuledHosts(), l.Policy.Credentials()
	if len(hosts)+len(credentials) == 0 {
		return nil, nil
	}
	// Tools store their keys in a kept home, so there a placeholder must stay the same.
	set, err := credential.NewSet(credentials, w.recorder.Secrets.Credential, l.Policy.Sandbox().Home)
	if err != nil {
		return nil, err
	}
	w.credentials = set
	// An authority that a command has planted could vouch for a server that then gets a value.
	// Under rules alone that gains nothing, since a command may skip the check of a certificate.
	var untrusted []string
	set.Each(func(c policy.Credential, placeholder string) {
		untrusted = l.Untrusted()
		l.Env.Set(c.Env, placeholder)
		if len(placeholder) < credential.DistinctLength {
			l.Noticef("the credential %s is so short that other text in its hosts' answers may be taken for it, and be changed", c.Env)
		}
		for _, entry := range c.Hosts {
			host, _, _ := net.SplitHostPort(entry) // each has its port
			hosts = append(hosts, host)
		}
		offerToGit(l, c, placeholder)
	})
	if len(hosts) == 0 || w.allowed.Empty() && w.asker == nil {
		return nil, nil
	}
	a, err := authority.New(hosts)
	if err != nil {
		return nil, err
	}
	trusted, folders := l.TrustAuthority(a, untrusted), l.Caller.Environ.Get("SSL_CERT_DIR")
	roots := sync.OnceValue(func() *x509.CertPool { return readRoots(trusted, folders, l.Untrusted()) })
	return &tlsproxy.Proxy{Network: w.allowed, Credentials: set, Authority: a, Roots: roots}, nil
}

// Conceal returns texts with the placeholder wherever one has a credential's value, as when
// the caller's shell has expanded the variable in an argument. It does not change texts.
func (w *Network) Conceal(texts []string) []string {
	if w.credentials == nil {
		return texts
	}
	concealed := make([]string, len(texts))
	for i, text := range texts {
		concealed[i] = w.credentials.Conceal(text)
	}
	return concealed
}

// readRoots returns the authorities in some bundles, and in the files of a list of folders.
// Commands are running by then, so it passes over the files that they can change.
func readRoots(bundles []string, folders string, untrusted []string) *x509.CertPool {
	roots := x509.NewCertPool()
	for _, bundle := range bundles {
		roots.AppendCertsFromPEM([]byte(bundle))
	}
	for _, folder := range filepath.SplitList(folders) {
		// The system's folder holds what its bundle does, and takes long to read.
		if len(bundles) > 0 && hostpath.SameFile(folder, "/etc/ssl/certs") || plan.CommandsCanChange(folder, untrusted) {
			continue
		}
		for _, e := range hostpath.List(folder) {
			if file := folder + "/" + e.Name(); !plan.CommandsCanChange(file, untrusted) {
				text, _ := os.ReadFile(file) // a subfolder, or another user's file
				roots.AppendCertsFromPEM(text)
			}
		}
	}
	return roots
}

// offerToGit makes git answer a request for a login, from one of c's hosts, with the
// placeholder. A user name in the remote's URL is kept.
func offerToGit(l *plan.Plan, c policy.Credential, placeholder string) {
	if c.Header != "" && c.Header != "authorization" {
		return
	}
	answer := "grep -q ^username= || echo username=x-access-token; printf '%s\\n' " + danger.Quote("password="+placeholder)
	if user, password, both := strings.Cut(placeholder, ":"); both {
		answer = "printf '%s\\n' " + danger.Quote("username="+user) + " " + danger.Quote("password="+password)
	}
	// Not GIT_CONFIG_KEY_0, since some agents take every variable with KEY in its name from their commands.
	const variable = "GIT_CONFIG_PARAMETERS"
	for _, host := range c.Hosts {
		setting := "credential.https://" + strings.TrimSuffix(host, ":443") + `.helper=!f() { test "$1" = get || return 0; ` + answer + "; }; f"
		quoted := "'" + strings.ReplaceAll(setting, "'", `'\''`) + "'"
		l.Env.Set(variable, strings.TrimSpace(l.Env.Get(variable)+" "+quoted))
	}
}
