package wasm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
)

const (
	maxBody = 10 << 20
	maxURL  = 64 << 10

	ssrfPrefix = "SSRF blocked: "
)

type response struct {
	Status int    `json:"status"`
	Body   string `json:"body"`
}

func (b *broker) fetch(ctx context.Context, params *engine.Params) (*response, error) {
	address := params.Text("url")
	var method, body string
	params.Optional("method", &method)
	params.Optional("body", &body)
	if params.Err != nil {
		return nil, params.Err
	} else if len(address) > maxURL {
		return nil, errors.New("the URL is longer than 64 KiB")
	}
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(cmp.Or(method, http.MethodGet)), address, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	// Each redirect comes through RoundTrip too.
	answer, err := (&http.Client{Transport: b}).Do(request)
	if wrapped := (*url.Error)(nil); errors.As(err, &wrapped) {
		return nil, wrapped.Err
	} else if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	content, err := io.ReadAll(io.LimitReader(answer.Body, maxBody+1))
	if len(content) > maxBody {
		return nil, fmt.Errorf("the body is larger than %d MiB", maxBody>>20)
	}
	return &response{answer.StatusCode, string(content)}, err
}

// RoundTrip sends one request through the egress guard, and records what became of it.
func (b *broker) RoundTrip(request *http.Request) (*http.Response, error) {
	host, port := request.URL.Hostname(), egress.URLPort(request.URL)
	if scheme := request.URL.Scheme; scheme != "http" && scheme != "https" {
		why := "only http and https URLs can be fetched"
		b.violated(report.Violation{Kind: report.KindSSRF, Category: "scheme", Target: fmt.Sprintf("%.100s:", scheme), Detail: fmt.Sprintf("denied: a URL of the scheme %.100q: %s", scheme, why)})
		return nil, engine.Refusal(ssrfPrefix + why)
	}
	if len(host) > maxTarget {
		return nil, errors.New("the host's name is too long")
	}
	normal, _ := policy.NormalizeHost(host) // a host that has no normal form is refused below
	// With no host allowed there is nothing for the guard to refine.
	network, wanted := b.policy.Network(), policy.Capability{Kind: policy.NetConnect, Value: egress.HostPort(host, port)}
	if v := b.policy.Check(wanted); !v.Allowed && len(network.Hosts()) == 0 {
		denied := violation(v)
		if normal == "localhost" && v.Kind == report.KindNetwork && v.Flag != "" {
			denied.Hint = loopbackHint(port)
		}
		b.violated(denied)
		return nil, engine.Refuse(v)
	}
	answer, err := b.sendRequest(network, request, normal, port)
	var denial *egress.Denial
	switch {
	case err == nil:
		b.connected(report.Connection{Host: normal, Port: port})
	case errors.As(err, &denial):
		if denial.HostLoopback {
			denial.Hint = loopbackHint(port)
		}
		b.violated(denial.Violation)
		if denial.Kind == report.KindSSRF {
			return nil, engine.Refusal(ssrfPrefix + denial.Summary())
		}
		return nil, engine.Refuse(policy.Verdict{Request: wanted, Rule: denial.Summary()})
	}
	return answer, err
}

// sendRequest refuses a request to a credential's host. A fetch has no headers that could hold a
// placeholder, so it would go out without the credential, and its answer would not be scrubbed.
func (b *broker) sendRequest(network *policy.Network, request *http.Request, host string, port int) (*http.Response, error) {
	for _, c := range b.base.Credentials() {
		if c.GoesTo(host, port) {
			return nil, egress.Refuse("credential", host, port, "it gets the credential "+c.Env+", which a WASM guest cannot use")
		}
	}
	return egress.NewDialer(network, egress.Host{}).RoundTrip(request)
}

// loopbackHint says how a guest can reach a port on the host's loopback. --host-port
// would not help: a guest has no loopback of its own for the port to appear on.
func loopbackHint(port int) string {
	return fmt.Sprintf("fetch from 127.0.0.1, with: --allow-private --allow-host 127.0.0.1:%d", port)
}
