// Package authority is the certificate authority of one sandbox. Its key exists only in the
// launcher's memory, and its certificate is good only for the hosts that it was made for.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// backdating allows for a client whose clock is behind.
	backdating = 24 * time.Hour
	// A sandbox may last long, and clients refuse a server's certificate that lasts over 398 days.
	authorityLife = 10 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour
	// maxLeaves bounds the cache, since under a wildcard a command chooses the names.
	maxLeaves = 256
)

// An Authority signs certificates for servers. It is safe for many goroutines.
type Authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// New returns an authority for hosts, which are normalized names, patterns with "*", or addresses.
func New(hosts []string) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "isolate sandbox " + rand.Text()[:12]},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	constrain(template, hosts)
	a := &Authority{key: key, leaves: map[string]*tls.Certificate{}}
	a.certificate, err = a.sign(template, template, &key.PublicKey)
	return a, err
}

// constrain limits an authority to hosts, as far as name constraints can say it: a name
// stands for all names beneath it too. A pattern that names no domain leaves it unlimited.
func constrain(c *x509.Certificate, hosts []string) {
	var domains []string
	var ranges []*net.IPNet
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			ranges = append(ranges, rangeOf(addr.Unmap()))
			continue
		}
		if star := strings.LastIndexByte(host, '*'); star >= 0 {
			if _, host, _ = strings.Cut(host[star:], "."); strings.Trim(host, "0123456789.") == "" {
				return
			}
		}
		if !slices.Contains(domains, host) {
			domains = append(domains, host)
		}
	}
	// A kind of name with no constraint would be free, so each gets one that nothing real meets.
	if len(domains) == 0 {
		domains = []string{"invalid"}
	}
	if len(ranges) == 0 {
		ranges = []*net.IPNet{rangeOf(netip.IPv4Unspecified())}
	}
	c.PermittedDNSDomainsCritical, c.PermittedDNSDomains, c.PermittedIPRanges = true, domains, ranges
}

func rangeOf(addr netip.Addr) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}
}

func (a *Authority) sign(template, parent *x509.Certificate, key *ecdsa.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// DER returns the authority's certificate.
func (a *Authority) DER() []byte { return a.certificate.Raw }

// PEM returns the authority's certificate as a bundle holds it.
func (a *Authority) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw}))
}

// Leaf returns a server's certificate for a normalized name or address.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.leaves[host]; known != nil && time.Until(known.Leaf.NotAfter) > leafLife/2 {
		return known, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"isolate"}},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(leafLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.sign(template, a.certificate, &key.PublicKey)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
	return a.leaves[host], nil
}
