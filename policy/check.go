package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy/internal/hostname"
	"github.com/isolate/isolate/report"
)

// Verdict is the answer to a request. Its text may come from the request: pass
// it through [report.Printable] before it reaches a terminal.
type Verdict struct {
	Allowed bool
	// Rule is what decided, in words.
	Rule string
	// Flag would allow a denied request, and is quoted for a shell. It is ""
	// where no flag would.
	Flag string
	// Kind classifies a denial.
	Kind report.Kind
	// Request is what was asked.
	Request Capability
}

// Violation returns a denial as a report holds it.
func (v Verdict) Violation() report.Violation {
	violation := report.Violation{Kind: v.Kind, Category: string(v.Request.Kind), Target: v.Request.Value, Detail: v.Rule}
	if v.Flag != "" {
		violation.Hint = "allow it with: " + v.Flag
	}
	return violation
}

func allow(c Capability, rule string) Verdict { return Verdict{Allowed: true, Rule: rule, Request: c} }

func deny(c Capability, kind report.Kind, rule, flag string) Verdict {
	return Verdict{Rule: rule, Flag: flag, Kind: kind, Request: c}
}

func shellQuote(s string) string {
	if s != "" && madeOf(s, "_-./:=@,+") {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Check judges a request by the ring, the grants and the file rules, without
// touching the file system. Paths must be absolute, with symlinks resolved, and
// the workspace counts only in a policy that is [Policy.Rooted]. A path is
// judged as both a file and a folder, unless it ends in "/". NetConnect takes
// HOST:PORT, and HOST alone means port 443.
func (p *Policy) Check(c Capability) Verdict {
	if c.Kind.operand() == operandPath {
		v := p.CheckFile(c, true)
		if v.Allowed && !strings.HasSuffix(c.Value, "/") {
			return p.CheckFile(c, false)
		}
		return v
	}
	if v, denied := p.checkRing(c); denied {
		return v
	}
	switch c.Kind {
	case ShellExec:
		return p.checkProgram(c)
	case NetConnect:
		return p.checkHost(c)
	case EnvRead:
		return p.checkVariable(c)
	}
	if c.Kind.operand() == 0 {
		return deny(c, report.KindCapability, "there is no such capability", "")
	}
	return p.checkGrants(c, c.Value)
}

func (p *Policy) checkRing(c Capability) (Verdict, bool) {
	need, flag, what := 2, "--trust 0.6", ""
	switch c.Kind {
	case AgentSpawn:
		need, flag, what = 1, "--trust 0.8", "spawn guests"
	case FileWrite, MemoryWrite:
		what = "write"
	case NetConnect, NetListen, OfpConnect, OfpDiscover, OfpAdvertise:
		what = "use the network"
	case ShellExec:
		what = "start further programs"
	}
	if what == "" || p.Ring() <= need {
		return Verdict{}, false
	}
	return deny(c, report.KindRing, fmt.Sprintf("ring %d may not %s", p.Ring(), what), flag), true
}

// grantsFor returns the grants that can allow a request of one kind.
func (p *Policy) grantsFor(kind Kind) []Capability {
	var mounted map[string]bool
	if kind == FileRead && p.guest {
		mounted = map[string]bool{}
		for _, path := range p.mounts.readWrite {
			mounted[treePattern(path)] = true
		}
	}
	return slices.DeleteFunc(p.Grants(), func(c Capability) bool {
		switch {
		case kind == ToolInvoke && c.Kind == ToolAll:
			return false
		case kind == FileRead && c.Kind == FileWrite:
			// No mount is write-only, but a guest can be.
			return p.guest && !mounted[c.Value]
		}
		return c.Kind != kind
	})
}

// matches reports whether the grant covers a request's value.
func (c Capability) matches(value string) bool {
	switch c.Kind.operand() {
	case operandNone:
		return true
	case operandPath:
		return glob.Path(c.Value).Match(value)
	case operandPort:
		port, err := strconv.Atoi(value)
		return err == nil && validPort(port) && (c.Value == "*" || c.Value == strconv.Itoa(port))
	case operandCount, operandAmount:
		asked, err := strconv.ParseFloat(value, 64)
		most, _ := strconv.ParseFloat(c.Value, 64)
		return err == nil && asked >= 0 && (c.Value == "*" || asked <= most)
	case operandProgram:
		if filepath.IsAbs(c.Value) {
			return filepath.IsAbs(value) && glob.Path(c.Value).Match(filepath.Clean(value))
		}
		// "git" is the program that PATH finds, not any file of that name.
		if c.Value != "*" && strings.Contains(value, "/") {
			return false
		}
	}
	return matchText(c.Value, value)
}

func (p *Policy) checkGrants(c Capability, value string) Verdict {
	for _, grant := range p.grantsFor(c.Kind) {
		if grant.matches(value) {
			return allow(c, "granted by "+grant.String())
		}
	}
	return deny(c, report.KindCapability, "no "+string(c.Kind)+" grant covers it", grantFlag(c.Kind, value))
}

// grantFlag returns the flag that grants just that value, or "" if there is none.
func grantFlag(kind Kind, value string) string {
	// Guests and clients choose the value, and trying a grant on it takes quadratic time.
	const longest = 512
	if len(value) > longest {
		return ""
	}
	needed := Capability{kind, glob.Quote(value)}
	parsed, err := parseCapability(needed.String(), origin{child: true})
	switch {
	case err != nil || !parsed.matches(value):
		return ""
	case kind == NetListen:
		return "--publish " + parsed.Value
	}
	return "--grant " + shellQuote(needed.String())
}

// RestrictsExec reports whether only the programs that ShellExec grants name
// may run. A native command may run any until the policy names one.
func (p *Policy) RestrictsExec() bool {
	grants := p.grantsOf(ShellExec)
	return (p.guest || len(grants) > 0) && !slices.Contains(grants, Capability{ShellExec, "*"})
}

// RestrictsTools reports whether an agent is offered only the tools that ToolInvoke
// grants name. It is offered all until the policy, or one that it was narrowed from,
// names one.
func (p *Policy) RestrictsTools() bool {
	grants := p.grantsFor(ToolInvoke)
	return (len(grants) > 0 || p.narrowed != nil && p.narrowed.parent.RestrictsTools()) && !slices.ContainsFunc(grants, Capability.matchesAll)
}

func (p *Policy) checkProgram(c Capability) Verdict {
	switch {
	case !p.guest && len(p.grantsOf(ShellExec)) == 0:
		return allow(c, "any program may run until the policy names a ShellExec")
	case hasDotDot(c.Value):
		return deny(c, report.KindPath, `the program's path holds ".."`, "")
	}
	return p.checkGrants(c, c.Value)
}

// CheckCommand judges the program that a sandbox is started with, by its name
// or its path. Unlike a ShellExec request, ring 3 allows it unless it is a shell.
func (p *Policy) CheckCommand(program string) Verdict {
	c := Capability{ShellExec, program}
	if p.Ring() == 3 {
		switch filepath.Base(program) {
		case "sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "yash", "csh", "tcsh", "fish", "nu", "pwsh":
			return deny(c, report.KindRing, "ring 3 may not use a shell", "--trust 0.6")
		}
	}
	return p.checkProgram(c)
}

func (p *Policy) checkHost(c Capability) Verdict {
	asked, _, err := hostname.Parse(c.Value)
	if err != nil || asked.Port == hostname.AnyPort || strings.Contains(asked.Host, "*") {
		c.Value = withoutPassword(c.Value)
		return deny(c, report.KindNetwork, "it is not HOST or HOST:PORT", "")
	}
	port := asked.Port
	if port == hostname.WebPorts {
		port = 443
	}
	c.Value = hostname.Entry{Host: asked.Host, Port: port}.String()
	if entry, denied := (&Network{table: p.network}).Denies(asked.Host, port); denied {
		return deny(c, report.KindNetwork, "network.deny lists "+entry, "")
	}
	for _, e := range hostEntries(p.Grants()) {
		if e.Takes(port) && matchText(e.Host, asked.Host) {
			return allow(c, "granted by "+Capability{NetConnect, e.String()}.String()+p.describeInspection(asked.Host, port))
		}
	}
	if asked.Host == "localhost" {
		return deny(c, report.KindNetwork, "the host's loopback is not the sandbox's", "--host-port "+strconv.Itoa(port))
	}
	if port == 80 || port == 443 {
		asked.Port = hostname.WebPorts
	}
	return deny(c, report.KindNetwork, "not on the allowlist", "--allow-host "+shellQuote(asked.String()))
}

func (p *Policy) checkVariable(c Capability) Verdict {
	switch {
	case p.env.sets(c.Value):
		return allow(c, "env.set gives it a value, in place of the host's")
	case p.isCredential(c.Value):
		return deny(c, report.KindCapability, "it is a credential: commands get a placeholder, and the value stays outside", "")
	case slices.Contains(p.env.secrets, c.Value):
		return allow(c, "passed as a secret")
	case safeVariable(c.Value) && !p.guest:
		return allow(c, "on the safe list")
	}
	v := p.checkGrants(c, c.Value)
	if v.Flag != "" {
		v.Flag = "--env " + shellQuote(c.Value)
	}
	return v
}

// CheckFile is [Policy.Check] for a FileRead or FileWrite request whose path is
// known to be a folder, or not to be one.
func (p *Policy) CheckFile(c Capability, isDir bool) Verdict {
	if c.Kind.operand() != operandPath {
		return deny(c, report.KindCapability, "it is not a request for a file", "")
	}
	if v, denied := p.checkRing(c); denied {
		return v
	}
	if !filepath.IsAbs(c.Value) || strings.ContainsRune(c.Value, 0) {
		return deny(c, report.KindPath, "the path is not absolute", "")
	}
	path := filepath.Clean(c.Value)
	v := p.checkGrants(c, path)
	if !v.Allowed {
		v.Flag = mountFlag(c.Kind, path)
	}
	if !p.guest {
		v = p.checkMounts(v, path)
	}
	switch {
	case !v.Allowed:
		return p.withRulesDenial(v, path, isDir)
	case hasDotDot(c.Value):
		return deny(c, report.KindPath, `the path holds ".."`, "")
	case p.restrictsFiles() && p.sandbox.Root == "":
		return deny(c, report.KindPath, "file rules cannot be judged until the workspace is known", "")
	}
	return p.checkRulesAndMasks(v, path, isDir)
}

// checkRulesAndMasks corrects a verdict that allows a path.
func (p *Policy) checkRulesAndMasks(v Verdict, path string, isDir bool) Verdict {
	for _, root := range p.rootNames() {
		if hostpath.Within(path, root) && len(p.rules) > 0 {
			v = p.checkRules(v, strings.TrimPrefix(path[len(root):], "/"), isDir)
			break
		}
	}
	return p.checkMasks(v, path, isDir)
}

// withRulesDenial adds to a denial by the grants or the mounts the file rule or mask that
// would deny the path even if it were granted. The grant is then not offered.
func (p *Policy) withRulesDenial(v Verdict, path string, isDir bool) Verdict {
	granted := p.checkRulesAndMasks(allow(v.Request, ""), path, isDir)
	if !granted.Allowed && granted.Flag != v.Flag {
		v.Rule, v.Flag = v.Rule+"; if granted, it would still be denied: "+granted.Rule, ""
	}
	return v
}

// mountFlag returns the flag that mounts a path for a FileRead or a FileWrite request.
func mountFlag(kind Kind, path string) string {
	if kind == FileWrite {
		return "--rw " + shellQuote(path)
	}
	return "--ro " + shellQuote(path)
}

// checkMounts corrects a verdict on grants for the way mounts lie over one
// another: the deepest decides.
func (p *Policy) checkMounts(v Verdict, path string) Verdict {
	c := v.Request
	mounts, _ := p.plainMounts() // grants that cannot be mounted are in v
	m, mounted := deepest(mounts, path)
	switch {
	case hasRootBetween(p.rootNames(), m.Path, path):
		return allow(c, FileRule{}.String())
	case mounted && c.Kind == FileWrite && !m.Writable:
		return deny(c, report.KindPath, m.Path+" is mounted read-only", "--rw "+shellQuote(path))
	case mounted && !v.Allowed:
		return allow(c, m.Path+" is mounted")
	case !v.Allowed:
		v.Kind, v.Rule = report.KindPath, "outside the workspace, and no "+string(c.Kind)+" grant covers it"
	}
	return v
}

func (p *Policy) checkRules(v Verdict, rel string, isDir bool) Verdict {
	c, rules := v.Request, p.compiled()
	need := LevelRead
	switch {
	case c.Kind == FileWrite:
		need = LevelWrite
	case isDir:
		need = LevelView // listing a folder shows only names
	}
	winner := rules.lookup(rel, isDir)
	if winner.Level >= need {
		if winner.Pattern != "" {
			v.Rule = winner.String()
		}
		return v
	}
	// --file has priority 0, so it helps only where it would win.
	level, pattern := max(need, LevelRead), pathrules.Anchored(rel)
	trial := *p
	trial.rules = append(slices.Clip(p.rules), FileRule{Pattern: pattern, Level: level})
	if trial.compileRules().Level(rel, isDir) < need {
		return deny(c, report.KindPath, winner.String()+", which only a rule of higher priority overrides", "")
	}
	return deny(c, report.KindPath, winner.String(), "--file "+shellQuote(level.String()+":"+pattern))
}
