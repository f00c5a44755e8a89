package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/egress/authority"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// systemBundles are where distributions keep their authorities in one file.
var systemBundles = [...]string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// bundleVariables each name a file that takes the place of some programs' own authorities.
var bundleVariables = [...]string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO",
	"NIX_SSL_CERT_FILE", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS",
}

// extraVariables each name a file that adds to a program's own. Node parses it at every
// start, so it is kept short.
var extraVariables = [...]string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}

// javaStores are the places of trust stores. A JDK's often is a link to the system's.
var javaStores = [...]string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}

const trustFolder = "/etc/isolate-tls"

// TrustAuthority has the programs inside trust a, beside the authorities that they would trust
// anyway. It returns those of the system and of the caller's own environment, in PEM.
func (l *Plan) TrustAuthority(a *authority.Authority) (callers string) {
	var files pemFiles
	system := l.shownFiles(systemBundles[:])
	for _, path := range systemBundles {
		if files.add(path) {
			break
		}
	}
	var extra pemFiles
	for _, name := range extraVariables {
		extra.add(l.Caller.Environ.Get(name))
	}
	for _, name := range slices.Concat(bundleVariables[:], extraVariables[:]) {
		files.add(l.Caller.Environ.Get(name))
	}
	callers = strings.Join(files.texts, "")

	// A policy's own setting counts only inside, and only for a file that commands can read.
	for _, name := range slices.Concat(bundleVariables[:], extraVariables[:]) {
		if path := l.Env.Get(name); path != l.Caller.Environ.Get(name) && l.mayRead(path) {
			files.add(l.Inside(path))
			if slices.Contains(extraVariables[:], name) {
				extra.add(l.Inside(path))
			}
		}
	}
	// Ours comes first, since some programs stop at a certificate that they cannot read.
	bundle, bundlePath := strings.Join(append([]string{a.PEM()}, files.texts...), ""), ""
	for _, path := range system {
		l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: path, Source: bundle})
		bundlePath = path
	}
	if bundlePath == "" {
		bundlePath = l.addTrustFile("bundle.pem", bundle)
	}
	for _, name := range bundleVariables {
		l.Env.Set(name, bundlePath)
	}
	extraPath := l.addTrustFile("extra.pem", a.PEM()+strings.Join(extra.texts, ""))
	for _, name := range extraVariables {
		l.Env.Set(name, extraPath)
	}
	l.trustInJava(a)
	return callers
}

func (l *Plan) addTrustFile(name, content string) (path string) {
	path = trustFolder + "/" + name
	l.Add(nsinit.Mount{Kind: nsinit.File, Target: path, Source: content})
	return path
}

func (l *Plan) mayRead(path string) bool {
	r, err := hostpath.Resolve(l.Inside(path))
	return path != "" && err == nil && l.Visible(r.Path) && l.Policy.CheckFile(policy.Capability{Kind: policy.FileRead, Value: r.Path}, false).Allowed
}

// shownFiles returns where the paths lead, each once. It leaves out what commands do not see, or can write.
func (l *Plan) shownFiles(paths []string) (shown []string) {
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			continue // most are not there, and this is the quickest way to tell
		}
		if r, err := hostpath.Resolve(path); err == nil && l.Visible(r.Path) && !l.Writable(r.Path) && !slices.Contains(shown, r.Path) {
			shown = append(shown, r.Path)
		}
	}
	return shown
}

// trustInJava covers the trust store of each JDK that is likely to be used.
func (l *Plan) trustInJava(a *authority.Authority) {
	homes := []string{l.Env.Get("JAVA_HOME")}
	for _, e := range hostpath.List("/usr/lib/jvm") {
		if e.IsDir() {
			homes = append(homes, "/usr/lib/jvm/"+e.Name())
		}
	}
	for _, dir := range filepath.SplitList(l.Env.Get("PATH")) {
		for _, program := range l.shownFiles([]string{dir + "/java"}) {
			homes = append(homes, filepath.Dir(filepath.Dir(program)))
		}
	}
	stores := javaStores[:]
	for _, home := range homes {
		if filepath.IsAbs(home) {
			stores = append(stores, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
		}
	}
	for _, path := range l.shownFiles(stores) {
		if store, ok := a.JavaStore(readBounded(path)); ok {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: path, Source: string(store), Optional: true})
		}
	}
}

// pemFiles collects the certificates of several files, each of which it reads once.
type pemFiles struct {
	seen  []os.FileInfo
	texts []string
}

// add reports whether the file is there.
func (f *pemFiles) add(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	if !slices.ContainsFunc(f.seen, func(seen os.FileInfo) bool { return os.SameFile(seen, info) }) {
		f.seen = append(f.seen, info)
		if text := authority.Certificates(string(readBounded(path))); !slices.Contains(f.texts, text) {
			f.texts = append(f.texts, text)
		}
	}
	return true
}

// readBounded returns the content of a regular file of the size that a trust store may have, or else nil.
func readBounded(path string) []byte {
	const maxSize = 8 << 20
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil
	}
	data, _ := os.ReadFile(path) // what cannot be read is trusted by no program either
	return data
}
