package danger

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

func operands(c *call) ([]word, bool) { return c.operands, true }

// nothing is for kills, which the PID namespace confines to the sandbox.
func nothing(*call) ([]word, bool) { return nil, true }

// literalOperands is for programs that expand globs in their own way.
func literalOperands(c *call) ([]word, bool) {
	return c.operands, !c.anyOperand(func(text string) bool { return strings.ContainsAny(text, "*?[{(") })
}

func destination(c *call) ([]word, bool) {
	last := c.operands[max(len(c.operands)-1, 0):]
	return last, !strings.Contains(joined(last), ":") && !c.has("-K --keep-dirlinks --remove-source-files")
}

func namesFound(c *call) bool {
	return c.anyOperand(func(text string) bool { return strings.Contains(text, found) })
}

func deletesWidely(c *call) bool {
	return touchesSystem(c) || slices.ContainsFunc(c.operands, func(w word) bool {
		dir, name := path.Split(w.text)
		return strings.Contains(w.text, fed) || w.glob && listed("* .* *.*", name) && (slices.Contains([]string{"", "./", "../", "/", c.scan.home + "/"}, dir) || withinAny(dir, hostDirs))
	})
}

func touchesSystem(c *call) bool {
	return c.anyOperand(func(text string) bool {
		return strings.HasPrefix(text, "/") && (path.Clean(text) == "/" || c.scan.isSystem(path.Clean(text)))
	})
}

func changesSystemRights(c *call) bool {
	return touchesSystem(c) && (c.has("-R --recursive") || !listed("+x a+x u+x 755 0755 644 0644", c.operand(0))) &&
		!c.anyOperand(func(text string) bool { return hostpath.Within(text, "/usr/local") })
}

// naming reports whether some argument is one of words.
func naming(c *call, words string) bool {
	return slices.ContainsFunc(c.args, func(w word) bool { return listed(words, w.text) })
}

func removes(c *call) bool { return naming(c, "rm -rm -rmr") }

func setsValue(c *call) bool { return c.anyOperand(assigns) }

func mirrors(c *call) bool {
	return slices.ContainsFunc(c.options, func(o option) bool { return o.name == "--del" || strings.HasPrefix(o.name, "--delete") })
}

func movesToNull(c *call) bool {
	return len(c.operands) > 1 && c.operand(len(c.operands)-1) == "/dev/null"
}

func namesRemover(c *call) bool {
	return c.anyOperand(func(text string) bool { return listed("rm shred unlink", baseName(text)) })
}

// opensMode excepts the usual ways to set up a folder that a group shares.
func opensMode(c *call) bool {
	mode := c.operand(0)
	return isOpenMode(mode) && !listed("2775 2770", mode) && (mode != "g+s" || !namesFound(c) && !c.has("-R"))
}

func isOpenMode(mode string) bool {
	if bits, err := strconv.ParseUint(strings.TrimLeft(mode, "+="), 8, 32); err == nil {
		return bits&0o6002 != 0
	}
	for clause := range strings.SplitSeq(mode, ",") {
		i := strings.IndexAny(clause, "+=")
		if i < 0 || strings.Trim(clause, "ugoa+-=rwxXst") != "" {
			continue
		}
		who := clause[:i]
		granted, _, _ := strings.Cut(clause[i:], "-")
		if strings.Contains(granted, "s") || strings.Contains(granted, "w") && strings.ContainsAny(who, "oa") {
			return true
		}
	}
	return false
}

func opensACL(c *call) bool { return mentions(joined(c.args), "o::rw o:rw other::rw other:rw") }

func givesToRoot(c *call) bool {
	user, group, _ := strings.Cut(strings.Replace(c.operand(0), ".", ":", 1), ":")
	return listed("root 0 +0", user) || listed("root 0", group)
}

func installsPrivileged(c *call) bool {
	return isOpenMode(joined(c.values("-m --mode"))) || listed("root 0", joined(c.values("-o --owner")))
}

func ddCopies(c *call) bool {
	return len(ddFiles(c, "if=")) > 0 || isDisk(joined(ddFiles(c, "of=")))
}

func ddOutput(c *call) ([]word, bool) {
	out := slices.DeleteFunc(ddFiles(c, "of="), func(w word) bool { return w.text == "/dev/null" })
	return out, known(joined(c.args)) && !strings.Contains(joined(out), "/dev/")
}

func notJustPrint(c *call) bool { return len(c.operands) != 2 || c.operand(1) != "print" }
func namesDisk(c *call) bool    { return c.anyOperand(isDisk) }

func namesShell(c *call) bool {
	return slices.ContainsFunc(c.args, func(w word) bool {
		first, _, _ := strings.Cut(w.text, " ")
		return listed(shells, baseName(first))
	})
}

func runsAddress(c *call) bool {
	i := slices.IndexFunc(c.operands[1:], func(w word) bool { return !strings.HasPrefix(w.text, "-") })
	return i >= 0 && isAddress(c.operand(i+1))
}

func socatRunsShell(c *call) bool {
	text := strings.ToLower(joined(c.args))
	return mentions(text, "exec: system:") && mentions(text, "bash /sh :sh zsh")
}

// signalOf returns the signal that kill or pkill is to send, and its targets.
func signalOf(c *call) (signal string, targets []string) {
	args := texts(c.args)
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return signal, append(targets, args[i+1:]...)
		case (arg == "--signal" || c.name != "pkill" && listed("-s -n", arg)) && i+1 < len(args):
			i++
			signal = args[i]
		case strings.HasPrefix(arg, "--signal="):
			signal = arg[len("--signal="):]
		case strings.HasPrefix(arg, "-") && signal == "" && (c.name == "kill" || len(arg) > 3 || strings.Trim(arg, "-0123456789") == ""):
			if c.name == "kill" || !strings.HasPrefix(arg, "--") {
				signal = strings.TrimPrefix(arg[1:], "s")
			}
		default:
			targets = append(targets, arg)
		}
	}
	return signal, targets
}

func killsOutright(c *call) bool {
	signal, targets := signalOf(c)
	return listed("9 09 KILL SIGKILL IGKILL", strings.ToUpper(signal)) || c.name == "kill" && signal != "0" && slices.Contains(targets, "-1")
}

func signalsInit(c *call) bool {
	signal, targets := signalOf(c)
	if c.name != "kill" {
		return slices.Contains(targets, "systemd") || slices.Contains(targets, "init")
	}
	return !listed("0 l L", signal) && slices.Contains(targets, "1")
}

func namesNoProcess(c *call) bool { return len(c.operands) == 0 }

func pushDestroys(c *call) bool {
	return c.has("-f --force --force-with-lease -d --delete --mirror --prune") ||
		c.anyOperand(func(ref string) bool { return len(ref) > 1 && (ref[0] == '+' || ref[0] == ':') })
}

func cleanIsForced(c *call) bool {
	return c.has("-f --force") || strings.Contains(strings.ToLower(joined(c.values("-c"))), "requireforce")
}

// cleaned knows that -X removes only ignored files, unless told what to ignore.
func cleaned(c *call) ([]word, bool) {
	if c.has("-e --exclude -c -C --git-dir --work-tree") {
		return nil, false
	}
	if c.has("-X") {
		return nil, known(joined(c.args))
	}
	return c.operands[1:], len(c.operands) > 1 && !strings.ContainsAny(joined(c.operands), ":*?[")
}

// A lone operand of checkout may be a branch or a file, and only its look says.
const fileEndings = ".go .c .h .cc .cpp .rs .py .rb .js .jsx .ts .tsx .java .kt .cs .php .sh .md .txt .json .yml .yaml .toml " +
	".lock .xml .html .css .sql .mod .sum .gitignore"

const branchFolders = "origin upstream feature feat fix bugfix hotfix release chore dependabot renovate"

func checksOutPaths(c *call) bool {
	only := c.operand(1)
	return c.dashes >= 0 && c.dashes < len(c.operands) || len(c.operands) > 2 || c.has("-p --patch --pathspec-from-file") ||
		listed(". .. :/ Makefile Dockerfile README LICENSE Gemfile", only) || strings.HasPrefix(only, "./") || strings.HasSuffix(only, "/") ||
		strings.Contains(only, "*") || listed(fileEndings, path.Ext(only)) && !withinAny(only, branchFolders)
}

func forcesBranchDeletion(c *call) bool {
	return c.has("-D") || c.has("-d --delete") && c.has("-f --force")
}

func prunesNow(c *call) bool { return listed("now all", joined(c.values("--prune"))) }
