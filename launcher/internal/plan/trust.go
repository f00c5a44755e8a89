package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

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

// TrustFolder holds the files that [Plan.TrustAuthority] makes up. Variables, and one of the
// files, name it in the middle of their text.
const TrustFolder = "/etc/isolate-tls"

// TrustAuthority has the programs inside trust a, beside the authorities that they would trust
// anyway. It returns those of the system and of the caller's own environment, in PEM, but none
// from a file that [CommandsCanChange] with the untrusted folders.
func (l *Plan) TrustAuthority(a *authority.Authority, untrusted []string) (callers []string) {
	var files pemFiles
	for _, path := range systemBundles {
		if text := files.add(path); text != "" {
			callers = append(callers, text)
			break
		}
	}
	variables := slices.Concat(bundleVariables[:], extraVariables[:])
	var extra []string
	add := func(variable, path string) (text string) {
		text = files.add(path)
		if text != "" && slices.Contains(extraVariables[:], variable) && !slices.Contains(extra, text) {
			extra = append(extra, text)
		}
		return text
	}
	for _, name := range variables {
		path := l.Caller.Environ.Get(name)
		if text := add(name, path); text != "" && !slices.Contains(callers, text) && !CommandsCanChange(path, untrusted) {
			callers = append(callers, text)
		}
	}

	// A policy's own setting counts only inside, and only for a file that commands can read.
	for _, name := range variables {
		if path := l.Env.Get(name); path != l.Caller.Environ.Get(name) && l.mayRead(path) {
			add(name, l.Inside(path))
		}
	}
	files.texts = append(files.texts, l.trustInImage(a.PEM())...)
	// Ours comes first, since some programs stop at a certificate that they cannot read.
	bundle, bundlePath := strings.Join(append([]string{a.PEM()}, files.texts...), ""), ""
	if !l.WithoutMounts {
		for _, bundlePath = range l.shownFiles(systemBundles[:]) {
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: bundlePath, Source: bundle})
		}
	}
	if bundlePath == "" {
		// wget reads no variable for its authorities.
		bundlePath = l.addTrustFile("bundle.pem", bundle)
		l.Env.Set("SYSTEM_WGETRC", l.addTrustFile("wgetrc", "ca_certificate="+bundlePath+"\n"))
	}
	for _, name := range bundleVariables {
		l.Env.Set(name, bundlePath)
	}
	extraPath := bundlePath
	if !slices.Equal(extra, files.texts) {
		extraPath = l.addTrustFile("extra.pem", a.PEM()+strings.Join(extra, ""))
	}
	for _, name := range extraVariables {
		l.Env.Set(name, extraPath)
	}
	l.trustInJava(a)
	return callers
}

// CommandsCanChange reports whether a host's file, or a symlink on the way to it, lies in one of
// the untrusted folders. It also reports true for a path that it cannot follow.
func CommandsCanChange(path string, untrusted []string) bool {
	if !filepath.IsAbs(path) {
		path = "/proc/self/cwd/" + path // filepath.Abs would drop a symlink that comes before ".."
	}
	r, err := hostpath.Resolve(path)
	return err != nil || r.Touches(untrusted)
}

func (l *Plan) addTrustFile(name, content string) (path string) {
	path = TrustFolder + "/" + name
	l.Add(nsinit.Mount{Kind: nsinit.File, Target: path, Source: content, Optional: l.WithoutMounts})
	return path
}

func (l *Plan) mayRead(path string) bool {
	r, err := hostpath.Resolve(l.Inside(path))
	return path != "" && err == nil && l.Visible(r.Path) && l.Policy.CheckFile(policy.Capability{Kind: policy.FileRead, Value: r.Path}, false).Allowed
}

// shownFiles returns where the paths lead, each once. It leaves out what commands do not see, or can write.
func (l *Plan) shownFiles(paths []string) (shown []string) {
	var seen []os.FileInfo
	for _, path := range paths {
		// Most are missing or are links to one file, and this is the quickest way to tell.
		info, err := os.Stat(path)
		if err != nil || slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		if r, err := hostpath.Resolve(path); err == nil && l.Visible(r.Path) && !l.Writable(r.Path) {
			shown, seen = append(shown, r.Path), append(seen, info)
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
	var programs []string
	for _, dir := range filepath.SplitList(l.Env.Get("PATH")) {
		programs = append(programs, dir+"/java")
	}
	for _, program := range l.shownFiles(programs) {
		homes = append(homes, filepath.Dir(filepath.Dir(program)))
	}
	stores := javaStores[:]
	for i, home := range homes {
		if filepath.IsAbs(home) && slices.Index(homes, home) == i {
			stores = append(stores, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
		}
	}
	for _, path := range l.shownFiles(stores) {
		switch store, ok := a.JavaStore(readBounded(path)); {
		case ok && l.WithoutMounts:
			// Java announces this variable at each start, so it is the last resort.
			option := "-Djavax.net.ssl.trustStore=" + l.addTrustFile("cacerts", store)
			l.Env.Set("JAVA_TOOL_OPTIONS", strings.TrimSpace(option+" "+l.Env.Get("JAVA_TOOL_OPTIONS")))
			return
		case ok:
			l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: path, Source: store, Optional: true})
		}
	}
}

// pemFiles collects the certificates of several files, each of which it reads once.
type pemFiles struct {
	read []pemFile
	// texts has each different text once.
	texts []string
}

type pemFile struct {
	info os.FileInfo
	text string
}

// add returns the file's certificates, or "" if it has none or is not there.
func (f *pemFiles) add(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	if i := slices.IndexFunc(f.read, func(file pemFile) bool { return os.SameFile(file.info, info) }); i >= 0 {
		return f.read[i].text
	}
	text := authority.Certificates(readBounded(path))
	if f.read = append(f.read, pemFile{info, text}); text != "" && !slices.Contains(f.texts, text) {
		f.texts = append(f.texts, text)
	}
	return text
}

// readBounded returns the content of a regular file of the size that a trust store may have, or else "".
// Each copy of such a file shows in the time of a start, so it makes only one.
func readBounded(path string) string {
	const maxSize = 8 << 20
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSize {
		return ""
	}
	data, _ := os.ReadFile(path) // what cannot be read is trusted by no program either
	return unsafe.String(unsafe.SliceData(data), len(data))
}

// trustInImage adds a certificate to an image's bundles, and returns what those held.
func (l *Plan) trustInImage(certificate string) (held []string) {
	if l.System == nil {
		return nil
	}
	for _, path := range systemBundles {
		if text, ok := l.System.ReadFile(path); ok {
			l.addDefault(nsinit.Mount{Kind: nsinit.File, Target: path, Source: certificate + text})
			held = append(held, authority.Certificates(text))
		}
	}
	return held
}
