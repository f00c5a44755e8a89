package workspace

import (
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// IsSource reports whether a file's name is that of source code. Shell scripts and
// names that start with a dot are left out: credentials.sh and .env.local.php are
// settings, in a language's syntax.
func IsSource(file string) bool {
	name := path.Base(file)
	switch path.Ext(name) {
	case ".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".m", ".mm", ".go", ".rs", ".zig", ".swift", ".dart",
		".java", ".kt", ".scala", ".clj", ".cs", ".fs", ".hs", ".ml", ".mli", ".erl", ".ex", ".exs",
		".py", ".pyi", ".pyx", ".rb", ".php", ".pl", ".pm", ".lua", ".jl", ".proto",
		".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte":
		return !strings.HasPrefix(name, ".")
	}
	return false
}

func exceptsSource(r Rule) bool { return r.ExceptSource }

// NewSource tells which source files commands may add to a workspace under a hidden name.
// It is not safe for concurrent use. The nil value allows none.
type NewSource struct {
	guard *Guard
	root  beneath.Dir
	// lenient are the rules without those that have except_source.
	lenient *policy.FileRules
}

// NewSource returns the judge of new source files in the workspace, which is open as root.
// It is nil if g's terms allow none.
func (g *Guard) NewSource(root beneath.Dir) (*NewSource, error) {
	if !g.terms.NewSource {
		return nil, nil
	}
	lenient, err := g.terms.compile(slices.DeleteFunc(slices.Clone(g.terms.Rules), exceptsSource))
	if err != nil {
		return nil, err
	}
	return &NewSource{g, root, lenient}, nil
}

// Allows reports whether a regular file may be added at rel although a rule hides that name.
// The caller must make sure that the host has nothing there.
func (n *NewSource) Allows(rel string) bool {
	return IsSource(rel) && n.Excepts(rel) && n.showsHistory(path.Dir(rel))
}

// Excepts reports whether only rules with except_source keep a file from being written.
func (n *NewSource) Excepts(rel string) bool {
	return n != nil && n.guard.rules.Level(rel, false) < policy.LevelWrite &&
		min(n.lenient.Level(rel, false), n.guard.Ceiling(rel)) == policy.LevelWrite
}

// showsHistory reports whether commands can read the nearest .git from the folder dir upwards.
func (n *NewSource) showsHistory(dir string) bool {
	for ; ; dir = path.Dir(dir) {
		git := beneath.Join(dir, ".git")
		if st, err := n.root.Lstat(git); err == nil {
			return min(n.guard.Level(git, beneath.IsDir(st.Mode)), n.guard.Level(git+"/objects", true)) >= policy.LevelRead
		}
		if dir == "." {
			return false
		}
	}
}
