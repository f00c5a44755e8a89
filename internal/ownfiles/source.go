package ownfiles

import (
	"path"
	"strings"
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
