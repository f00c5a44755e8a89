// Package longscript gets a script to its interpreter when it is longer than the kernel lets
// one argument be. The script goes in several arguments, and a short one joins and runs them.
// That takes no file, no descriptor and no other program, so it works under every policy.
package longscript

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// MaxArgument is the kernel's limit on one argument or variable, less its NUL.
const MaxArgument = 128<<10 - 1

// Fit returns argv unchanged, unless it is a shell, Python or Node with a script that is too
// long. It then returns a command that does the same.
func Fit(argv []string) []string {
	if len(argv) != 3 || len(argv[2]) <= MaxArgument {
		return argv
	}
	parts := split(argv[2])
	var joiner []string
	// Each joiner takes the parts out of the arguments before the script can see them.
	switch strings.TrimRight(path.Base(argv[0]), "0123456789.") + " " + argv[1] {
	case "bash -c", "sh -c", "dash -c":
		script := `eval "set --;`
		for i := range parts {
			script += fmt.Sprintf("${%d}", i+1)
		}
		joiner = []string{script + `"`, argv[0]}
	case "python -c":
		joiner = []string{fmt.Sprintf(`exec(compile("".join([__import__("sys").argv.pop(1) for _ in range(%d)]), "<string>", "exec"))`, len(parts))}
	case "node -e":
		joiner = []string{`(0, eval)(process.argv.splice(1).join(""))`, "--"}
	default:
		return argv
	}
	return slices.Concat(argv[:2], joiner, parts)
}

// split cuts between characters, since Python and Node decode each argument by itself.
func split(script string) (parts []string) {
	for len(script) > MaxArgument {
		end := MaxArgument
		for end > MaxArgument-utf8.UTFMax && !utf8.RuneStart(script[end]) {
			end--
		}
		parts, script = append(parts, script[:end]), script[end:]
	}
	return append(parts, script)
}
