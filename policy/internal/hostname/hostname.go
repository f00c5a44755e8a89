// Package hostname reads host names and the entries of a network allowlist.
package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Normalize returns the one spelling of a host: lower case, in ASCII, with no
// trailing dot, and an IP address in its canonical form without brackets.
func Normalize(host string) (string, error) { return normalize(host, false) }

func normalize(host string, wildcards bool) (string, error) {
	if strings.ContainsAny(host, ":[") {
		bare := host
		if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
			bare = host[1 : len(host)-1]
		}
		addr, err := netip.ParseAddr(bare)
		if err != nil || addr.Zone() != "" {
			return "", errors.New("it is not an IPv6 address (write one with a port as [2001:db8::1]:443)")
		}
		return addr.String(), nil
	}
	if len(host) > 1024 || !utf8.ValidString(host) {
		return "", errors.New("the name is too long or not UTF-8")
	}
	if !ascii(host) {
		var err error
		if host, err = toASCII(host); err != nil {
			return "", err
		}
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if len(host) > 253 {
		return "", errors.New("a name has at most 253 characters")
	}
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || len(label) > 63 {
			return "", errors.New("each part of a name has 1 to 63 characters")
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && (c != '*' || !wildcards) {
				return "", fmt.Errorf("a name cannot hold %q", c)
			}
		}
	}
	return host, nil
}

func ascii(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

// toASCII goes label by label, since IDNA refuses "*" and "_".
func toASCII(host string) (string, error) {
	labels := strings.Split(host, ".")
	for i, label := range labels {
		if ascii(label) {
			continue
		}
		var err error
		if labels[i], err = idna.Lookup.ToASCII(label); err != nil {
			return "", errors.New("it is not a valid international name")
		}
	}
	return strings.Join(labels, "."), nil
}

// The ports of an [Entry] that are not numbers.
const (
	WebPorts = 0  // 80 and 443
	AnyPort  = -1 // "*"
)

// Entry is a host, or a pattern for hosts, and its ports.
type Entry struct {
	Host string
	Port int
}

// String returns the canonical text of e.
func (e Entry) String() string {
	host := e.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	switch {
	case e.Port > 0:
		return host + ":" + strconv.Itoa(e.Port)
	case e.Port == AnyPort && host != "*":
		return host + ":*"
	}
	return host
}

// Ports returns the entry's ports, with [AnyPort] standing for itself.
func (e Entry) Ports() []int {
	if e.Port == WebPorts {
		return []int{80, 443}
	}
	return []int{e.Port}
}

// Takes reports whether the entry covers a port.
func (e Entry) Takes(port int) bool {
	return e.Port == AnyPort || e.Port == WebPorts && (port == 80 || port == 443) || e.Port > 0 && e.Port == port
}

// Named reports whether the entry says something of the host's name. "*" and
// "*.*" do not: they stand for the public hosts.
func (e Entry) Named() bool { return strings.Trim(e.Host, "*.") != "" }

// Parse reads HOST, HOST:PORT, HOST:* or a URL. It reports whether it left out
// a URL's path. Errors never quote the text, which may hold a password.
func Parse(text string) (e Entry, hadPath bool, err error) {
	text = strings.TrimSpace(text)
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		rest = text
	}
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		rest, hadPath = rest[:i], rest[i:] != "/"
	}
	switch {
	case strings.Contains(rest, "@"):
		return e, false, errors.New("leave out the user name and password: write HOST, or HOST:22 for ssh")
	case hadPath && !isURL:
		return e, false, errors.New("paths and address ranges are not supported: write HOST or HOST:PORT")
	case rest == "":
		return e, false, errors.New("the host is empty")
	case strings.ContainsAny(rest, ", \t"):
		return e, false, errors.New("give each host by itself")
	case rest[0] == '.':
		return e, false, errors.New(`write "*." before a domain to allow the hosts in it`)
	}
	host, port := rest, ""
	if i := strings.LastIndexByte(rest, ':'); i > 0 && (strings.IndexByte(rest, ':') == i || rest[i-1] == ']') {
		host, port = rest[:i], rest[i+1:]
		if port == "" {
			return e, false, errors.New("the port is empty")
		}
	}
	if e.Host, err = normalize(host, true); err != nil {
		return e, false, err
	}
	switch {
	case port == "*", port == "" && !isURL && e.Host == "*":
		e.Port = AnyPort
	case port != "":
		n, err := strconv.ParseUint(port, 10, 16)
		e.Port = int(n)
		if err != nil || n == 0 {
			return e, false, errors.New("the port must be a number from 1 to 65535, or *")
		}
	case isURL:
		if e.Port = schemePort(scheme); e.Port == 0 {
			return e, false, errors.New("the URL's scheme has no known port: write HOST:PORT")
		}
	}
	return e, hadPath, nil
}

func schemePort(scheme string) int {
	switch strings.TrimPrefix(strings.ToLower(scheme), "git+") {
	case "http", "ws":
		return 80
	case "https", "wss":
		return 443
	case "ssh", "sftp":
		return 22
	case "git":
		return 9418
	}
	return 0
}
