package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// negatedExec matches a script's "! exec" of isolate, directly or behind another program.
	negatedExec = regexp.MustCompile(`^\s*(\[[^]]*\]\s*)*!\s*exec\s(.*[\s/'";(])?isolate(\s|$)`)
	// negatedInShell matches a shell's "! isolate", in a line or in one of the script's files.
	negatedInShell = regexp.MustCompile(`(^|[\s'";(])!\s+(env\s+)?(\w+=\S*\s+)*(\S*/)?isolate\s`)
	inBackground   = regexp.MustCompile(`\s&(\w+&)?$`)
)

// weakLines returns the numbers of the lines that accept any failure of isolate. Such
// a line also passes when isolate refuses its flags, or cannot start a sandbox.
func weakLines(script string) (numbers []int) {
	lines := strings.Split(script, "\n")
	for i, line := range lines {
		if strings.HasPrefix(line, "#") {
			continue
		}
		// A background command can only be negated, so its status is asserted afterwards.
		assertedLater := inBackground.MatchString(line) &&
			slices.ContainsFunc(lines[i:], func(later string) bool { return strings.HasPrefix(later, "ended ") })
		if negatedExec.MatchString(line) && !assertedLater || negatedInShell.MatchString(line) {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

func TestEveryScriptSaysHowIsolateFails(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range weakLines(string(script)) {
			t.Errorf(`%s:%d accepts any failure of isolate: write "status CODE isolate …", and assert the cause`, file, line)
		}
	}
}

func TestWeakLinesAreRecognised(t *testing.T) {
	for script, weak := range map[string]bool{
		"! exec isolate run -- false":                       true,
		"[!root] [fuse] ! exec ./bin/isolate run -- false":  true,
		"! exec env A=1 isolate run -- false":               true,
		"! exec sh -c 'isolate run -- false'":               true,
		"exec sh -c 'true && ! isolate run -- false'":       true,
		"-- file.sh --\n! A=1 $BIN/isolate run -- false":    true,
		"! exec isolate serve &server&\nwait server":        true,
		"! exec isolate serve &server&\nwait\nended killed": false,
		"status 1 isolate run -- false":                     false,
		"exec isolate run -c '! cat .env'":                  false,
		"! exec grep -r x $HOME/.local/state/isolate/log":   false,
		"! stderr isolate:":                                 false,
		"# ! exec isolate run":                              false,
	} {
		if got := weakLines(script); (len(got) > 0) != weak {
			t.Errorf("%q has the weak lines %v", script, got)
		}
	}
}
