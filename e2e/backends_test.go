package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var (
	// notOnLandlock matches the line by which a script says why it does not run there.
	notOnLandlock = regexp.MustCompile(`(?m)^# Not on Landlock: \S.{19,}$`)
	setsPolicy    = regexp.MustCompile(`(?m)^env ISOLATE_POLICY=(.*)$`)
)

// landlockTwins returns the scripts to run with $BARE set to the Landlock back end. These are
// those named landlock_* or contain_landlock_*, and a copy named NAME_landlock of each other
// contain_ or wasm_contain_ script that does not say why not. The virtual machines run no wasm_
// script, since they have no compilers for the guests.
func landlockTwins(t *testing.T, files []string) (twins []string) {
	t.Helper()
	dir := t.TempDir()
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txtar")
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if isForLandlock(file) {
			twins = append(twins, file)
			continue
		}
		if !strings.HasPrefix(strings.TrimPrefix(name, "wasm_"), "contain_") || notOnLandlock.Match(script) {
			continue
		}
		policies := setsPolicy.FindAllSubmatch(script, -1)
		if len(policies) == 0 || slices.ContainsFunc(policies, func(match [][]byte) bool { return string(match[1]) != "$BARE" }) {
			t.Errorf("%s must have $BARE as its only policy, so that it runs on both back ends, or a line \"# Not on Landlock: REASON\"", file)
		}
		twins = append(twins, dir+"/"+name+"_landlock.txtar")
		if err := os.WriteFile(twins[len(twins)-1], script, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return twins
}

func isForLandlock(file string) bool {
	return strings.HasPrefix(strings.TrimPrefix(filepath.Base(file), "contain_"), "landlock_")
}

// setUpBackend sets $BARE, and the patterns of the errors for a file that is read-only and
// for one that is not in the sandbox.
func setUpBackend(env *testscript.Env, landlock bool) {
	policy, readOnly, notShown := "/bare.toml", "Read-only", "No such file"
	if landlock {
		policy, readOnly, notShown = "/landlock.toml", "Permission denied", "Permission denied"
	}
	env.Setenv("BARE", bin+policy)
	env.Setenv("READ_ONLY", readOnly)
	env.Setenv("NOT_SHOWN", notShown)
	if abi, ok := os.LookupEnv("ISOLATE_LANDLOCK_ABI"); ok {
		env.Setenv("ISOLATE_LANDLOCK_ABI", abi)
	}
}

// Outside a PID namespace, PID 1's kill(-1) would end all of the user's processes. So nothing
// that the supervisor is made of may import that package, or signal by number at all.
func TestTheSupervisorCannotSignalByNumber(t *testing.T) {
	forbidden := []string{"Kill", "Tgkill", "FindProcess", "SYS_KILL", "SYS_TKILL", "SYS_TGKILL", "SYS_RT_SIGQUEUEINFO", "SYS_RT_TGSIGQUEUEINFO"}
	seen := map[string]bool{}
	for queue := []string{"nsinit/internal/supervisor"}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if seen[dir] {
			continue
		}
		seen[dir] = true
		files, _ := filepath.Glob("../" + dir + "/*.go")
		for _, file := range slices.DeleteFunc(files, func(f string) bool { return strings.HasSuffix(f, "_test.go") }) {
			parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for _, spec := range parsed.Imports {
				if path, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
					queue = append(queue, path)
				}
			}
			for node := range ast.Preorder(parsed) {
				if use, ok := node.(*ast.SelectorExpr); ok && slices.Contains(forbidden, use.Sel.Name) {
					if from, ok := use.X.(*ast.Ident); !ok || from.Name != "wire" {
						t.Errorf("%s uses %s", file, use.Sel.Name)
					}
				}
			}
		}
	}
	if seen["nsinit/internal/pid1"] || !seen["nsinit/internal/serve"] {
		t.Errorf("the supervisor is made of %v", seen)
	}
}
