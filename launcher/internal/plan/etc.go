package plan

import (
	"fmt"
	"os"
	"strings"

	"github.com/isolate/isolate/nsinit"
)

// etcPaths are what programs need of /etc. None holds a secret or a private key,
// which a root caller's command could read.
var etcPaths = [...]string{
	// The dynamic linker, and the symlinks behind cc, awk and java.
	"ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives",
	// Certificate authorities, as each distribution keeps them.
	"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted",
	"pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust", "pki/java", "crypto-policies",
	// Time, and which system this is.
	"localtime", "timezone", "os-release", "lsb-release", "debian_version", "redhat-release", "alpine-release", "arch-release",
	// Tables of the C library and of terminal programs.
	"services", "protocols", "mime.types", "terminfo", "inputrc", "fonts", "groff", "manpath.config", "vim",
	// The flags that Debian's Chromium cannot start without.
	"chromium.d",
	// Parts of language runtimes. Maven's settings.xml may hold passwords.
	"perl", "php", "R", "texmf", "clang", "java", "maven/m2.conf", "maven/logging",
}

// etcPrefixes name versioned folders of runtimes.
var etcPrefixes = [...]string{"java-", "python3"}

func (l *Plan) addEtc() {
	dir, err := os.Open("/etc")
	if err == nil {
		names, _ := dir.Readdirnames(-1) // what cannot be listed is left out
		dir.Close()
		for _, name := range names {
			l.addEtcEntry(name)
		}
	}
	for _, file := range l.madeUpFiles() {
		l.addDefault(file)
	}
	l.addDefault(nsinit.Mount{Kind: nsinit.Symlink, Target: "/etc/mtab", Source: "/proc/self/mounts"})
}

func (l *Plan) addEtcEntry(name string) {
	for _, prefix := range etcPrefixes {
		if strings.HasPrefix(name, prefix) {
			l.addSystemPath("/etc/" + name)
		}
	}
	for _, path := range etcPaths {
		if rest, ok := strings.CutPrefix(path, name); ok && (rest == "" || rest[0] == '/') {
			l.addSystemPath("/etc/" + path)
		}
	}
}

func (l *Plan) madeUpFiles() []nsinit.Mount {
	user, shell := l.account()
	uid, gid := l.IDs()
	home := l.Home
	if strings.ContainsAny(home, ":\n") {
		home = "/"
	}
	passwd := fmt.Sprintf("%s:x:%d:%d::%s:%s\n", user, uid, gid, home, shell)
	group := fmt.Sprintf("%s:x:%d:\n", user, gid)
	if uid != 0 {
		passwd = "root:x:0:0::/root:/bin/sh\n" + passwd
	}
	if gid != 0 {
		group = "root:x:0:\n" + group
	}
	// Every other owner shows as the kernel's overflow id.
	const overflow = 65534
	if uid != overflow {
		passwd += "nobody:x:65534:65534::/nonexistent:/bin/false\n"
	}
	if gid != overflow {
		group += "nogroup:x:65534:\n"
	}
	file := func(name, content string) nsinit.Mount {
		return nsinit.Mount{Kind: nsinit.File, Target: "/etc/" + name, Source: content}
	}
	return []nsinit.Mount{
		file("passwd", passwd),
		file("group", group),
		file("hosts", "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 "+Hostname+"\n"),
		file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
	}
}
