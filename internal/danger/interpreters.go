package danger

import "strings"

// interpreter is a program that runs code in another language.
type interpreter struct {
	programs string
	inline   string // options whose value is the code
	module   string // options with which the code comes from elsewhere
	operand  bool   // the first operand is the code
	ticks    bool   // backquotes run a shell
}

var interpreters = []interpreter{
	{programs: "python pypy", inline: "-c", module: "-m"},
	{programs: "node nodejs bun deno", inline: "-e -p -pe --eval --print"},
	{programs: "perl ruby", inline: "-e -E", ticks: true},
	{programs: "php", inline: "-r -R", module: "-f -l", ticks: true},
	{programs: "lua luajit Rscript julia osascript tclsh", inline: "-e"},
	{programs: "pwsh powershell", inline: "-c -Command"},
	{programs: "awk gawk mawk", module: "-f", operand: true},
}

// codeRules match inline code, outside its strings, that mentions something
// from each list.
var codeRules = []struct{ first, second, category, why string }{
	{"Remove-Item", "-Recurse", FilesystemDeletion, whyTree},
	{"iex Invoke-Expression", "iwr irm Invoke-WebRequest Invoke-RestMethod DownloadString FromBase64String", ArbitraryCodeExecution, whyFetched},
	{"rmtree remove_tree( rm_rf rm_r( remove_dir( remove_entry rimraf(", "", FilesystemDeletion, whyTree},
	{"rmSync( rmdirSync( .rm( .rmdir( removeSync(", "recursive", FilesystemDeletion, whyTree},
	{"setuid(0) seteuid(0) setreuid(0 setresuid(0", "", PrivilegeEscalation, "it tries to become root"},
	{"kill(", "SIGKILL ,9) (9,", ProcessKill, whyKill},
	{"forkwhile whilefork while(fork loop{fork loopdofork", "", ForkBomb, whyBomb},
	{"fork( fork; fork}", "whileTrue while1 while(1) while(true) for(;;) iter(int,1)", ForkBomb, whyBomb},
	{evaluators, fetchers + " " + unpackers, ArbitraryCodeExecution, whyFetched},
	{"socket", "dup2( pty.spawn", ArbitraryCodeExecution, whyRemoteShell},
}

const (
	whyFetched = "it runs a download or a decoded blob as code"
	fetchers   = "urlopen requests.get httpx fetch( Net::HTTP URI.open LWP file_get_contents http.get https.get"
	unpackers  = "b64decode b32decode b85decode fromhex decompress decode64 decode_base64 base64_decode atob( Buffer.from( codecs.decode marshal.loads"
	evaluators = "exec( eval( eval$ evalget evaldecode evalNet evalBase64 Function("
	// What stands before a string says how it is used.
	shellCalls = "system( system exec( exec execSync( spawnSync( spawn( popen( Popen( run( call( check_output( getoutput( passthru( execute("
	sqlCalls   = "execute( executescript( exec( query( do("
)

// interpret scans the code that c runs, and returns the origin of its output.
func (s *scan) interpret(c *call) string {
	var code string
	lang := c.interpreter
	if c.name == "deno" && c.operand(0) == "run" {
		c.operands = c.operands[len(c.operands)-1:]
	}
	switch inline := c.values(lang.inline); {
	case len(inline) > 0:
		code = joined(inline)
	case joined(c.values("-m")) == "base64":
		return decoded
	case c.has(lang.module), len(c.args) == 1 && listed("-V -v -h", c.args[0].text):
		return ""
	case c.name == "deno" && c.operand(0) == "eval":
		code = c.operand(len(c.operands) - 1)
	case lang.operand:
		code = c.operand(0)
	case len(c.operands) == 0, c.name == "php" && c.dashes == 0:
		code = s.content("-")
	default:
		code = s.content(c.operand(0))
	}
	if code == unknown || !s.spend(4*len(code)) {
		return ""
	}
	skeleton, literals := splitCode(code)
	if s.flagForeign(skeleton, false) {
		return ""
	}
	// A method named exec or eval is a regular expression's, or a model's.
	plain := strings.NewReplacer(".exec(", "", ".eval(", "", "literal_eval(", "").Replace(skeleton)
	if mentions(plain, evaluators) {
		s.flagForeign(s.stdin, false)
	}
	for _, r := range codeRules {
		if r.category == ForkBomb && mentions(plain, "wait exit break sleep") {
			continue
		}
		if mentions(plain, r.first) && (r.second == "" || mentions(plain, r.second)) {
			s.flag(finding{category: r.category, why: r.why, grave: r.category == ForkBomb, contained: r.category == ProcessKill})
		}
	}
	s.subshell(func() string {
		s.dirs, s.checkPaths, s.stdin = nil, false, unknown
		s.useLiterals(literals, lang)
		return ""
	})
	switch {
	case mentions(plain, fetchers):
		return downloaded
	case mentions(plain, unpackers):
		return decoded
	}
	return ""
}

// literal is a string in inline code.
type literal struct {
	before string // the code since the last string, without spaces
	text   string
	ticks  bool
}

func (l literal) follows(calls string) bool {
	before := strings.TrimRight(l.before, "[fr")
	for name := range strings.FieldsSeq(calls) {
		if strings.HasSuffix(before, name) {
			return true
		}
	}
	return false
}

func (s *scan) useLiterals(literals []literal, lang *interpreter) {
	printing := false // in awk, > redirects only there
	for i, l := range literals {
		if at, end := strings.LastIndex(l.before, "print"), strings.LastIndexAny(l.before, ";}"); at != end {
			printing = at > end
		}
		args := []word{{text: l.text}}
		if l.before == "," {
			continue
		}
		for _, next := range literals[i+1:] {
			if next.before != "," && (next.before != ",[" || len(args) > 1) {
				break
			}
			args = append(args, word{text: next.text})
		}
		switch {
		case l.follows(sqlCalls) && destructiveSQL(l.text):
			s.flag(finding{category: SQLDrop, why: whyData})
		case l.follows(shellCalls) && len(args) > 1:
			s.run(args)
		case l.follows(shellCalls) && !l.follows(".execute(") || l.follows("os.execute(") || l.ticks && lang.ticks:
			s.childShell(l.text, nil)
		case lang.operand && printing && l.follows(">"), l.follows("open(") && len(args) > 1 && strings.ContainsAny(args[1].text, "wa+") && len(args[1].text) < 4,
			l.follows("writeFileSync( appendFileSync( writeFile( File.write( file_put_contents("):
			s.write(args[0], unknown)
		}
	}
}

// splitCode parts code from its strings and drops its spaces and comment lines,
// in a way that fits most languages.
func splitCode(code string) (skeleton string, literals []literal) {
	var out strings.Builder
	last, lineStart := 0, true
	for i := 0; i < len(code); i++ {
		switch ch := code[i]; {
		case ch == '\n':
			lineStart = true
		case ch == ' ' || ch == '\t':
		case lineStart && (ch == '#' || strings.HasPrefix(code[i:], "//")):
			for i+1 < len(code) && code[i+1] != '\n' {
				i++
			}
		case strings.HasPrefix(code[i:], "qx{") || strings.HasPrefix(code[i:], "%x{") || strings.HasPrefix(code[i:], "qx(") || strings.HasPrefix(code[i:], "%x("):
			text, _, _ := strings.Cut(code[i+3:], strings.NewReplacer("{", "}", "(", ")").Replace(code[i+2:i+3]))
			literals = append(literals, literal{text: text, ticks: true})
			i += len(text) + 3
		case ch == '/' && startsPattern(out.String()):
			if end := strings.IndexAny(code[i+1:], "/\n"); end >= 0 && code[i+1+end] == '/' {
				i += end + 1
			}
			out.WriteByte(ch)
		case ch == '"' || ch == '\'' || ch == '`':
			closer := code[i : i+1]
			if triple := strings.Repeat(closer, 3); strings.HasPrefix(code[i:], triple) {
				closer = triple
			}
			start := i + len(closer)
			for i = start; i < len(code) && !strings.HasPrefix(code[i:], closer); i++ {
				if code[i] == '\\' {
					i++
				}
			}
			literals = append(literals, literal{out.String()[last:], unescape(code[start:min(i, len(code))]), ch == '`'})
			last, lineStart = out.Len(), false
			i += len(closer) - 1
		default:
			lineStart = false
			out.WriteByte(ch)
		}
	}
	return out.String(), literals
}

// startsPattern reports whether a slash after code opens a regular expression.
func startsPattern(code string) bool {
	return code == "" || strings.IndexByte("~(,!{};&|=", code[len(code)-1]) >= 0 ||
		strings.HasSuffix(code, "if") || strings.HasSuffix(code, "unless")
}
