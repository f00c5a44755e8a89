package danger

import (
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

const downloaders = "curl wget wget2 fetch aria2c http https xh lynx w3m links elinks GET lwp-request lwp-download " +
	"nc ncat netcat socat telnet ftp tftp axel"

// decoders turn a blob into text, given one of the options or always.
var decoders = []struct{ programs, options string }{
	{"base64 base32 basenc", "-d -D --decode"},
	{"xxd", "-r"},
	{"gzip bzip2 xz zstd lz4 brotli lzma", "-d --decompress"},
	{"openssl gpg gpg2 age", "-d --decrypt"},
	{"zcat gunzip bzcat bunzip2 xzcat unxz zstdcat unzstd uudecode rev rot13", ""},
}

// These print settings that their manuals tell users to evaluate.
const setupTools = "ssh-agent gpg-agent keychain dircolors lesspipe direnv pyenv rbenv nodenv goenv jenv plenv fnm mise " +
	"asdf opam brew conda mamba micromamba pixi starship zoxide minikube docker-machine luarocks getopt resize dbus-launch " +
	"register-python-argcomplete thefuck atuin fzf"

// scratchDir stands for the fresh path that mktemp prints.
const scratchDir = "/tmp/tmp.XXXXXXXXXX"

// output returns what is known of a command's standard output.
func (s *scan) output(c *call) string {
	switch c.name {
	case "echo":
		args := c.args
		for len(args) > 0 && listed("-n -e -E -ne -en", args[0].text) {
			args = args[1:]
		}
		return printed(joined(args)) + "\n"
	case "printf":
		if len(c.args) > 1 && strings.HasPrefix(c.args[0].text, "-v") {
			s.unsureVars = true
			s.assign(c.args[1].text, word{text: printf(c.args[2:])}, true)
			return ""
		}
		return printf(c.operands)
	case "which", "realpath":
		return c.operand(0)
	case "mktemp":
		if len(c.operands) == 0 && !c.has("-p --tmpdir") {
			return scratchDir
		}
	case "tee":
		return s.stdin
	case "cat":
		if len(c.operands) == 0 {
			return s.stdin
		}
		var out strings.Builder
		for _, w := range c.operands {
			s.lastRead = w
			out.WriteString(s.content(w.text))
		}
		return out.String()
	case "tr":
		if strings.Contains(strings.ToLower(joined(c.operands)), "n-za-m") {
			return decoded
		}
	case "fd", "fdfind":
		return found
	}
	if listed(downloaders, c.name) {
		s.saveDownload(c)
		return downloaded
	}
	if listed(setupTools, c.name) || listed("completion completions shellenv", c.operand(0)) {
		return setup
	}
	origins := s.stdin
	if (c.files == nil || c.files.data) && c.anyOperand(isAddress) || c.name == "gh" && c.startsWith("api|gist") {
		origins += downloaded
	}
	for _, d := range decoders {
		if listed(d.programs, c.name) && (d.options == "" || c.has(d.options)) {
			origins += decoded
		}
	}
	for i := 0; len(s.files) > 0 && i < len(c.operands); i++ {
		origins = unknownFrom(origins + s.content(c.operands[i].text))
	}
	if listed("sed tr head tail sort uniq envsubst", c.name) && known(s.stdin) {
		return s.stdin + unknownFrom(origins) // most of it comes through
	}
	return unknownFrom(origins)
}

// printed decodes what echo or printf is given. Text spelt in hex is a blob.
func printed(text string) string {
	if strings.Count(text, `\x`) > 3 {
		return unescape(text) + "\n" + decoded
	}
	return unescape(text)
}

func printf(args []word) string {
	if len(args) == 0 {
		return ""
	}
	format, args := printed(args[0].text), args[1:]
	var out strings.Builder
	for len(args) > 0 {
		before, after, ok := strings.Cut(format, "%")
		if !ok || after == "" {
			break
		}
		out.WriteString(before + printed(args[0].text))
		format, args = after[1:], args[1:]
	}
	out.WriteString(format + joined(args))
	return out.String()
}

// saveDownload notes the files that a download is named after.
func (s *scan) saveDownload(c *call) {
	if c.name == "curl" && !c.has("-O --remote-name") {
		return
	}
	for _, w := range c.operands {
		address, _, _ := strings.Cut(w.text, "?")
		if name := baseName(address); name != address && known(name) {
			set(&s.files, name, downloaded)
			for _, dir := range c.values("-P --directory-prefix --output-dir") {
				s.spend(stepCost)
				set(&s.files, path.Join(dir.text, name), downloaded)
				break
			}
		}
	}
}

func isAddress(text string) bool {
	scheme, _, ok := strings.Cut(text, "://")
	return ok && listed("http https ftp s3 gs", scheme)
}

func isSocket(file string) bool {
	return hostpath.Within(file, "/dev/tcp") || hostpath.Within(file, "/dev/udp")
}

// content returns what the script has put in a file.
func (s *scan) content(file string) string {
	text, ok := s.files[path.Clean(file)]
	switch {
	case slices.Contains([]string{"-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"}, file):
		text = s.stdin
	case isSocket(file):
		return downloaded
	case !ok:
		return unknown
	}
	if !s.spend(len(text)) {
		return unknown
	}
	return text
}
