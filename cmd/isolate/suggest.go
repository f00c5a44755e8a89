package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func policySuggestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "suggest REPORT",
		Short: "Print the policy lines that a run needed",
		Long: `Print the policy lines that a run needed, from the file of its --report ("-" is
stdin): the hosts that it reached, and what would lift each denial. The command
chose what to ask for, so read the lines before you use them.`,
		Example: "  isolate run --allow-host example.com --report run.json -- ./build\n  isolate policy suggest run.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := readReport(args[0], cmd.InOrStdin())
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			text, err := suggest(r)
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
}

const (
	maxReport = 16 << 20
	// maxSuggested is above what a real report holds of each list.
	maxSuggested = 2500
)

func readReport(name string, from io.Reader) (*report.Report, error) {
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer f.Close()
		from = f
	}
	data, err := io.ReadAll(io.LimitReader(from, maxReport+1))
	if err != nil {
		return nil, err
	}
	r := new(report.Report)
	if len(data) > maxReport {
		return nil, errors.New("not a report: it is larger than 16 MiB")
	} else if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("not a report: %w", err)
	}
	switch {
	case r.Version < 1:
		return nil, errors.New("not a report: it has no version")
	case r.Version > report.Version:
		return nil, fmt.Errorf("the report has version %d, and this isolate reads up to %d", r.Version, report.Version)
	case len(r.Violations) > maxSuggested || len(r.Connections) > maxSuggested:
		return nil, fmt.Errorf("not a report: it has more than %d violations or connections", maxSuggested)
	}
	return r, nil
}

// A remedyKey is the policy key of a flag that hints name.
type remedyKey struct {
	flag, key string
	// list is set for a key that takes many values, and quoted for one that takes text.
	list, quoted bool
	// narrow refuses a value that stands for more than one thing that was denied.
	narrow func(value string) bool
}

// remedyKeys is in the order of a policy file.
var remedyKeys = []remedyKey{
	{"--trust", "trust", false, false, func(v string) bool { return v == "0.6" || v == "0.8" }},
	{"--grant", "capabilities", true, true, isOneCapability},
	{"--ro", "sandbox.read_only", true, true, isOnePath},
	{"--rw", "sandbox.read_write", true, true, isOnePath},
	{"--device", "sandbox.devices", true, true, func(v string) bool { return isOnePath(v) && filepath.Clean(v) != "/dev" }},
	{"--seccomp", "sandbox.seccomp", false, true, func(v string) bool { return v == "debug" || v == "nested" }},
	{"--writes", "sandbox.writes", false, true, func(v string) bool { return v == "direct" }},
	{"--as-root", "sandbox.as_root", false, false, nil},
	{"--env", "env.pass", true, true, func(v string) bool { return !strings.ContainsAny(v, "=*?[") }},
	{"--allow-command", "shell.allow", true, true, nil},
	{"--allow-category", "shell.allow_categories", true, true, nil},
	{"--allow-host", "network.allow", true, true, func(v string) bool { return !strings.ContainsAny(v, "*$/") }},
	{"--allow-registries", "network.registries", false, false, nil},
	{"--allow-private", "network.allow_private", false, false, nil},
	{"--publish", "network.publish", true, false, isNumber},
	{"--host-port", "network.host_ports", true, false, isNumber},
	{"--file", "files", true, true, func(v string) bool { return !hasWildcard(v) && !strings.ContainsAny(v, "$~") }},
}

// drasticRemedies are taken only from what --explain recorded, and come with a warning.
var drasticRemedies = [...]struct{ flag, warning string }{
	{"--device", "a device exposes its driver to the command"},
	{"--seccomp", "that seccomp profile exposes more of the kernel to the command"},
	{"--writes", "direct writes reach the host at once, with no review"},
}

func (r remedy) isDrastic() bool {
	return slices.ContainsFunc(drasticRemedies[:], func(d struct{ flag, warning string }) bool { return d.flag == r.flag })
}

func hasWildcard(pattern string) bool {
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '\\' {
			i++
		} else if strings.IndexByte("*?[{", pattern[i]) >= 0 {
			return true
		}
	}
	return false
}

func isOneCapability(v string) bool {
	c, err := policy.ParseCapability(v)
	return err == nil && c.String() == v && c.Broad() == "" && !strings.Contains(strings.ReplaceAll(v, `\*`, ""), "*")
}

func isOnePath(v string) bool {
	return filepath.IsAbs(v) && filepath.Clean(v) != "/" && !strings.Contains(v, "$")
}

func isNumber(v string) bool {
	n, err := strconv.Atoi(v)
	return err == nil && strconv.Itoa(n) == v
}

// A suggestion is a policy being put together.
type suggestion struct {
	values map[string][]string // by flag
	notes  []string
}

// suggest returns TOML that loads. What no line can allow becomes a comment.
func suggest(r *report.Report) (string, error) {
	s := suggestion{values: map[string][]string{}}
	for _, c := range r.Connections {
		if !s.add(hostRemedy(c.Host, c.Port)) {
			s.note(fmt.Sprintf("not a host and port: %s:%d", c.Host, c.Port))
		}
	}
	for _, v := range r.Violations {
		remedies := remediesIn(v.Hint)
		if v.Kind == report.KindNetwork && v.Hint == "" && (v.Category == "" || v.Category == "allowlist") {
			host, digits, _ := net.SplitHostPort(v.Target)
			port, _ := strconv.Atoi(digits) // add refuses port 0
			remedies = []remedy{hostRemedy(host, port)}
		}
		if slices.ContainsFunc(remedies, remedy.isDrastic) && !record.Explained(v) {
			remedies = nil
		}
		if !s.add(remedies...) {
			s.note(explainViolation(v))
		}
	}
	lines := s.lines()
	p, err := policy.Parse([]byte(lines))
	if err != nil {
		return "", fmt.Errorf("the report leads to no valid policy: %w", err)
	}
	if len(s.values["--allow-private"]) > 0 {
		s.note("warning: allow_private lets every host in network.allow lead into your own network")
	}
	for _, drastic := range drasticRemedies {
		if len(s.values[drastic.flag]) > 0 {
			s.note("warning: " + drastic.warning)
		}
	}
	for _, warning := range p.Warnings() {
		s.note("warning: " + warning)
	}
	header := "# What the run asked for. The command chose it, so read each line before you use it.\n"
	if len(s.values) == 0 {
		header = "# The run needed no policy line.\n"
	}
	return header + strings.Join(s.notes, "") + lines, nil
}

func hostRemedy(host string, port int) remedy {
	entry := net.JoinHostPort(host, strconv.Itoa(port))
	switch {
	case host == "localhost":
		return remedy{flag: "--host-port", value: strconv.Itoa(port)}
	case port == 80 || port == 443:
		entry = entry[:strings.LastIndexByte(entry, ':')]
	}
	return remedy{flag: "--allow-host", value: entry}
}

// add takes all of the remedies, or none if one is not fit for a policy.
func (s *suggestion) add(remedies ...remedy) bool {
	for _, r := range remedies {
		k := remedyKeys[slices.IndexFunc(remedyKeys, func(k remedyKey) bool { return k.flag == r.flag })]
		if k.narrow != nil && !k.narrow(r.value) || strings.ToValidUTF8(r.value, "") != r.value {
			return false
		}
		alone := suggestion{values: map[string][]string{r.flag: {r.value}}}
		if _, err := policy.Parse([]byte(alone.lines())); err != nil {
			return false
		}
	}
	for _, r := range remedies {
		if !slices.Contains(s.values[r.flag], r.value) {
			s.values[r.flag] = append(s.values[r.flag], r.value)
		}
	}
	return len(remedies) > 0
}

func (s *suggestion) note(text string) {
	if line := "# " + report.Printable(fmt.Sprintf("%.400s", text)) + "\n"; !slices.Contains(s.notes, line) {
		s.notes = append(s.notes, line)
	}
}

// explainViolation names a limit's key, but no value: a report does not say how much
// would have been enough.
func explainViolation(v report.Violation) string {
	if flags, ok := strings.CutPrefix(v.Hint, "raise it with: --"); ok {
		// Only a guest's hints have a value, and there --timeout and --memory set other keys.
		flag, _, ofGuest := strings.Cut(flags, " ")
		rows := limitFlags
		if ofGuest {
			rows = slices.Concat(guestFlags, limitFlags)
		}
		if i := slices.IndexFunc(rows, func(f keyFlag) bool { return f.name == flag }); i >= 0 {
			return "raise " + rows[i].key + ": " + v.Detail
		}
	}
	text := "no line for this (" + string(v.Kind) + "): " + v.Detail
	if v.Hint != "" && !strings.HasPrefix(v.Hint, "allow it with: ") {
		text += "; " + v.Hint
	}
	return text
}

func (s *suggestion) lines() string {
	var out strings.Builder
	out.WriteString("version = 1\n")
	current := ""
	for _, k := range remedyKeys {
		values := slices.Sorted(slices.Values(s.values[k.flag]))
		if k.key == "files" {
			for _, rule := range values {
				level, pattern, _ := strings.Cut(rule, ":")
				fmt.Fprintf(&out, "\n[[files]]\npattern = %s\npermission = %s\n", tomlString(pattern), tomlString(level))
			}
		}
		if len(values) == 0 || k.key == "files" {
			continue
		}
		table, name, nested := strings.Cut(k.key, ".")
		if !nested {
			name = k.key
		} else if table != current {
			current = table
			fmt.Fprintf(&out, "\n[%s]\n", table)
		}
		for i := range values {
			if k.quoted {
				values[i] = tomlString(values[i])
			}
		}
		switch short := strings.Join(values, ", "); {
		case !k.list:
			fmt.Fprintf(&out, "%s = %s\n", name, values[len(values)-1])
		case len(short) <= 70:
			fmt.Fprintf(&out, "%s = [%s]\n", name, short)
		default:
			fmt.Fprintf(&out, "%s = [\n  %s,\n]\n", name, strings.Join(values, ",\n  "))
		}
	}
	return out.String()
}

// tomlString also escapes what is invisible, which TOML libraries leave as it is.
func tomlString(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case r == '\n':
			out.WriteString(`\n`)
		case !unicode.IsGraphic(r):
			fmt.Fprintf(&out, `\U%08X`, r)
		default:
			out.WriteRune(r)
		}
	}
	return `"` + out.String() + `"`
}
