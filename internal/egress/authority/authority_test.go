package authority

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

func newAuthority(t testing.TB, hosts ...string) *Authority {
	a, err := New(hosts)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestAnAuthorityIsGoodOnlyForItsHosts(t *testing.T) {
	for hosts, trusted := range map[string]map[string]bool{
		"a.test *.b.test": {"a.test": true, "x.b.test": true, "c.test": false, "192.0.2.1": false, "2001:db8::1": false},
		"192.0.2.1":       {"192.0.2.1": true, "192.0.2.2": false, "a.test": false},
		"api-*.b.test":    {"api-1.b.test": true, "c.test": false},
		"a.test *":        {"c.test": true, "192.0.2.1": true},
	} {
		a, roots := newAuthority(t, strings.Fields(hosts)...), x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(a.PEM()))
		for host, want := range trusted {
			leaf, err := a.Leaf(host)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := leaf.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != want || len(leaf.Leaf.AuthorityKeyId) == 0 {
				t.Errorf("%s under %s: %v", host, hosts, err)
			}
		}
	}
}

func TestABundleKeepsNothingButCertificates(t *testing.T) {
	one, key := newAuthority(t, "a.test").PEM(), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("made-up")}))
	for _, text := range []string{one + one, "# name\n" + one + key + one + key, one + one[:100] + key + strings.TrimSpace(one)} {
		if got := Certificates(text); got != one+one {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestAJavaStoreKeepsItsEntries(t *testing.T) {
	theirs, ours := newAuthority(t, "a.test"), newAuthority(t, "b.test")
	bag := cryptobyte.NewBuilder([]byte("start" + certificateBag))
	bag.AddASN1(asn1.Tag(0).Constructed().ContextSpecific(), func(b *cryptobyte.Builder) { b.AddASN1OctetString(theirs.DER()) })
	store := string(bag.BytesOrPanic())
	for _, want := range []uint32{2, 3} {
		store, _ = ours.JavaStore(store)
		if got := binary.BigEndian.Uint32([]byte(store[len(jksStart):])); got != want || !bytes.Contains([]byte(store), theirs.DER()) {
			t.Errorf("it has %d entries, want %d", got, want)
		}
	}
	if _, ok := ours.JavaStore("encrypted"); ok {
		t.Error("a store that cannot be read was replaced")
	}
}

func FuzzStores(f *testing.F) {
	a := newAuthority(f, "a.test")
	f.Add(a.PEM() + "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----")
	f.Add(jksStart + certificateBag + "\xa0\x02\x04\x00")
	f.Fuzz(func(t *testing.T, text string) {
		if kept := Certificates(text); strings.Contains(kept, "KEY-----\n") || Certificates(kept) != kept {
			t.Errorf("%q became %q", text, kept)
		}
		a.JavaStore(text)
	})
}
