package workspace

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy"
)

// slip is what a pattern would be without one kind of mistake.
type slip struct {
	pattern string
	// remedy is empty where it is to write the pattern.
	remedy string
	// lower is set if the pattern is for names in lower case.
	lower bool
}

// checkSlips warns of a rule that matches nothing, if it would have matched a file but for a
// mistake in its form. Misspelt names are left to `policy check`, since .env beside .venv
// is no mistake.
func (c *checker) checkSlips(s *searcher, r policy.FileRule) (warned bool) {
	pattern := c.reading(r.Pattern)
	slips := slipsOf(pattern)
	if pattern == r.Pattern {
		slips = append(slips, c.withoutPrefix(pattern)...)
	}
	for _, slip := range slips {
		if slip.pattern == pattern && !slip.lower {
			continue
		}
		at := compileOne(slip.pattern)
		if at == nil || at.Winner() == 0 {
			continue
		}
		file := s.first(query{dir: c.root, at: at, lower: slip.lower}, func(file string, kind uint32) bool {
			return c.levelOf(file, kind == unix.S_IFDIR) > r.Level
		})
		if file == "" {
			continue
		}
		if slip.remedy == "" {
			slip.remedy = fmt.Sprintf(`did you mean "%s"?`, slip.pattern)
		}
		c.warn(fmt.Sprintf("%s matches nothing, and %s %s", c.describe(r), c.short(file), stays(r)), slip.remedy)
		return true
	}
	// Containers have their workspace there, so this is a mistake whatever files exist.
	if rest, ok := strings.CutPrefix(pattern+"/", "/workspace/"); ok && pattern == r.Pattern && !exists(c.root+"/workspace") && !hostpath.Within(c.root, "/workspace") {
		c.warn(fmt.Sprintf("%s matches nothing: the workspace is %s", c.describe(r), c.root), fmt.Sprintf(`did you mean "%s"?`, path.Clean("/"+rest)))
		return true
	}
	return false
}

func slipsOf(pattern string) []slip {
	slips := []slip{
		{pattern: strings.ToLower(pattern), lower: true, remedy: "upper and lower case are different letters in a pattern"},
		{pattern: strings.TrimSuffix(strings.TrimSuffix(pattern, "/**"), "/")},
		{pattern: strings.ReplaceAll(pattern, `\`, "/")},
		{pattern: strings.ReplaceAll(pattern, "[", `\[`)},
		{pattern: strings.Trim(pattern, `'"`)},
	}
	// A list, perhaps in braces that hold a slash. The parser refuses other braces.
	before, list, after := "", pattern, ""
	if open, closed := strings.Index(pattern, "{"), strings.LastIndex(pattern, "}"); 0 <= open && open < closed {
		before, list, after = pattern[:open], pattern[open+1:closed], pattern[closed+1:]
	}
	choices := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '|' })
	for _, choice := range choices[:min(len(choices), 8)] {
		slips = append(slips, slip{pattern: before + strings.TrimSpace(choice) + after, remedy: "lists are not expanded: write a rule for each pattern"})
	}
	return slips
}

// withoutPrefix returns the pattern without first folders that stand for the workspace but
// are not its path, as in /app/.env, myproject/.env or ~/*/.env.
func (c *checker) withoutPrefix(pattern string) (slips []slip) {
	names := strings.Split(strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/"), "/")
	if len(names) < 2 || len(names) > 32 || exists(c.root+"/"+names[0]) {
		return nil
	}
	// Any other path in a folder of the host's, such as ~/.aws/config, is meant for that place.
	_, err := os.Stat("/" + names[0])
	elsewhere := err == nil && path.IsAbs(pattern)
	for n := 1; n < len(names); n++ {
		prefix, rest := strings.Join(names[:n], "/"), "/"+strings.Join(names[n:], "/")
		at := compileOne("/" + prefix)
		reachesRoot := at != nil && at.Lookup(c.root[1:], true) == 0 && at.Lookup(path.Dir(c.root)[1:], true) != 0
		if names[n] == "**" && at != nil && at.Lookup(c.root[1:], true) == 0 {
			reachesRoot = true
		}
		usual := slices.Contains([]string{"app", "code", "project", "repo", "work", "workspace", "workspaces/" + path.Base(c.root), "github/workspace"}, prefix)
		if path.IsAbs(pattern) && (reachesRoot || usual && !elsewhere) || names[n-1] == pathrules.Quote(path.Base(c.root)) {
			slips = append(slips, slip{pattern: rest})
		}
	}
	return slips
}
