package authority

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // the format's checksum
	"encoding/binary"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// Certificates returns the certificates in a PEM text, and nothing else of it: such a file
// may hold a private key too.
func Certificates(text string) string {
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	// Most bundles are nothing but certificates, and then no copy is made.
	var runs []string
	for start, stop := 0, 0; ; {
		at := strings.Index(text[stop:], begin)
		if at < 0 {
			return strings.Join(runs, "")
		}
		if at > 0 || len(runs) == 0 {
			start, runs = stop+at, append(runs, "")
		}
		stop += at + len(begin)
		stop += max(0, strings.IndexByte(text[stop:], '-')) // base64 has none
		switch {
		case strings.HasPrefix(text[stop:], end+"\n"):
			stop += len(end) + 1
			runs[len(runs)-1] = text[start:stop]
		case strings.HasPrefix(text[stop:], end):
			stop += len(end)
			runs[len(runs)-1] = text[start:stop] + "\n"
			fallthrough
		default:
			start, runs = stop, append(runs, "")
		}
	}
}

const (
	// jksStart is the magic number and the version of Java's own format. The number of entries follows.
	jksStart = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	// jksSalt is the usual password of a trust store in UTF-16, and the words that the format adds.
	jksSalt = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"
	// jksTrusted is the tag of an entry that holds a trusted certificate.
	jksTrusted = 2
	// certificateBag is the encoded object identifier that comes before a certificate in PKCS #12.
	certificateBag = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
)

// JavaStore returns a Java trust store with the entries of another, and a's certificate. The
// other may be JKS, or PKCS #12 with no password, as JDKs ship. Of any other it reports false.
func (a *Authority) JavaStore(old string) (string, bool) {
	const headSize = len(jksStart) + 4
	var store []byte
	if strings.HasPrefix(old, jksStart) && len(old) >= headSize+sha1.Size {
		store = append(make([]byte, 0, len(old)+2*len(a.DER())), old[:len(old)-sha1.Size]...)
	} else if certificates := baggedCertificates([]byte(old)); len(certificates) > 0 {
		store = append([]byte(jksStart), 0, 0, 0, 0)
		for i, der := range certificates {
			store = addTrusted(store, strconv.Itoa(i), der)
		}
	} else {
		return "", false
	}
	store = addTrusted(store, strings.ToLower(a.certificate.Subject.CommonName), a.DER())
	sum := sha1.New() //nolint:gosec // see above
	sum.Write([]byte(jksSalt))
	sum.Write(store)
	store = sum.Sum(store)
	return unsafe.String(unsafe.SliceData(store), len(store)), true // a copy would show in the time of a start
}

func addTrusted(store []byte, alias string, der []byte) []byte {
	order, count := binary.BigEndian, store[len(jksStart):]
	order.PutUint32(count, order.Uint32(count)+1)
	store = order.AppendUint32(store, jksTrusted)
	store = append(order.AppendUint16(store, uint16(len(alias))), alias...)
	store = order.AppendUint64(store, uint64(time.Now().UnixMilli()))
	store = append(order.AppendUint16(store, uint16(len("X.509"))), "X.509"...)
	return append(order.AppendUint32(store, uint32(len(der))), der...)
}

// baggedCertificates returns the certificates that a PKCS #12 file holds unencrypted.
func baggedCertificates(store []byte) (certificates [][]byte) {
	for {
		_, rest, found := bytes.Cut(store, []byte(certificateBag))
		if !found {
			return certificates
		}
		input := cryptobyte.String(rest)
		var value, der cryptobyte.String
		if input.ReadASN1(&value, asn1.Tag(0).Constructed().ContextSpecific()) && value.ReadASN1(&der, asn1.OCTET_STRING) {
			certificates = append(certificates, der)
		}
		store = input
	}
}
