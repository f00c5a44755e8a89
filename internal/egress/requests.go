package egress

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// CategoryHTTPRule is the category of a denial by a host's HTTP rules.
const CategoryHTTPRule = "http_rule"

// methodOverrides make some servers take a request for one of another method.
var methodOverrides = [...]string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// pathOverrides make some servers take a request for one of another path.
var pathOverrides = [...]string{"X-Original-Url", "X-Rewrite-Url"}

// CheckRequest judges a request that goes to a normalized host by that host's HTTP rules. The
// denial leaves out the query, which may hold a token.
func CheckRequest(n *policy.Network, host string, port int, r *http.Request) *Denial {
	if !n.HasRules(host) {
		return nil
	}
	// The escaped path is what a Transport sends on.
	path, methods := cmp.Or(r.URL.EscapedPath(), "/"), []string{r.Method}
	if IsWebSocket(r) && r.Method == http.MethodGet {
		methods[0] = "WEBSOCKET"
	} else if IsWebSocket(r) {
		methods = append(methods, "WEBSOCKET") // some servers open one whatever the method
	}
	methods = append(methods, methodsInQuery(r.URL.RawQuery)...)
	for name, values := range r.Header {
		// CGI and its heirs read "_" in a name as "-", and PHP reads "." so too.
		name = http.CanonicalHeaderKey(strings.ReplaceAll(strings.ReplaceAll(name, "_", "-"), ".", "-"))
		if slices.Contains(methodOverrides[:], name) {
			methods = append(methods, values...)
		} else if slices.Contains(pathOverrides[:], name) {
			return refuseRequest(r.Method, host, port, path, "its "+name+" header could make the server use a path that the HTTP rules have not judged")
		}
	}
	for _, method := range methods {
		if v := n.CheckRequest(method, host, port, path); !v.Allowed {
			d := refuseRequest(method, host, port, path, v.Rule)
			if v.Flag != "" {
				d.allowWith(v.Flag)
			}
			return d
		}
	}
	return nil
}

// methodsInQuery returns the values that a server may take for those of _method. Unlike package
// url, some servers divide a query at ";" too. PHP drops the spaces before a name, and reads "." as "_".
func methodsInQuery(query string) (methods []string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name) // one with a bad escape is another name
		if name = strings.TrimLeft(name, " "); name == "_method" || name == ".method" {
			if plain, err := url.QueryUnescape(value); err == nil {
				value = plain
			}
			methods = append(methods, value)
		}
	}
	return methods
}

func refuseRequest(method, host string, port int, path, why string) *Denial {
	request := report.Printable(fmt.Sprintf("%.20s %s%.300s", method, HostPort(host, port), path))
	d := Refuse(CategoryHTTPRule, host, port, why)
	d.Detail = "denied: " + request + ": " + why
	return d
}

// IsWebSocket reports whether a request asks to open a WebSocket.
func IsWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}
