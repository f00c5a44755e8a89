package gitlab

import (
	"crypto/x509"
	"encoding/pem"
	"net"
	"strconv"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

const (
	// loginVariable holds the placeholder for the login in the repository's URL.
	loginVariable = "ISOLATE_GITLAB_LOGIN"
	// authorityVariable holds the server's certificates as the runner saw them.
	authorityVariable = "CI_SERVER_TLS_CA_FILE"
)

// addLogin lets git in a job's script log in to the GitLab server. The runner leaves the
// job's token in .git/config, which commands see without its logins.
func (c *call) addLogin(l *launch) (err error) {
	repo := c.job.repo
	token, hasToken := repo.User.Password()
	if !hasToken {
		return nil
	}
	server := net.JoinHostPort(repo.Hostname(), strconv.Itoa(egress.URLPort(repo)))
	// A credential allows its host, which is for the operator to do.
	allowed := l.policy.Check(policy.Capability{Kind: policy.NetConnect, Value: server}).Allowed
	// The proxy cannot serve plain HTTP, a server that it does not trust, or a client that
	// trusts only the server's own certificates.
	if allowed && repo.Scheme == "https" && isTrusted(variable(authorityVariable)) && !strings.Contains(l.command.Source, authorityVariable) {
		var add ci.Settings
		add.Add("network.credentials", loginVariable+"="+server)
		l.policy, err = l.policy.With(add...)
		l.options = append(l.options, launcher.WithSecrets(map[string]string{loginVariable: repo.User.Username() + ":" + token}))
		return err
	}
	// Then git is given the token itself, which the job has as CI_JOB_TOKEN in any case.
	if variable("GIT_CONFIG_COUNT") == "" {
		l.command.Env = append(l.command.Env, "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=credential."+repo.Scheme+"://"+repo.Host+".helper",
			`GIT_CONFIG_VALUE_0=!f() { test "$1" = get || return 0; echo `+danger.Quote("username="+repo.User.Username())+`; echo "password=$CI_JOB_TOKEN"; }; f`)
	}
	return nil
}

// isTrusted reports whether a chain of certificates leads to one of this host's
// authorities. It does for none, since the runner gives the chain only where it has one.
func isTrusted(chain string) bool {
	var certificates []*x509.Certificate
	intermediates := x509.NewCertPool()
	for block, rest := pem.Decode([]byte(chain)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
			intermediates.AddCert(certificate)
		}
	}
	for _, certificate := range certificates {
		if _, err := certificate.Verify(x509.VerifyOptions{Intermediates: intermediates}); err == nil {
			return true
		}
	}
	return len(certificates) == 0
}
