package identity

import (
	"strings"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/signs"
	"github.com/isolate/isolate/report"
)

// userSwitchers run a command as another user, as do the scripts that service starts.
var userSwitchers = [...]string{"su", "runuser", "gosu", "su-exec", "setpriv", "service", "pg_ctlcluster"}

// packageManagers change the system.
var packageManagers = [...]string{"apt-get", "apt", "dpkg", "apk", "dnf", "yum", "microdnf", "zypper", "pacman"}

// RootHints explain a failure, in an image, of a command that names a program which needs
// root, or one which needs more users than root.
func RootHints(l *plan.Plan, args []string, script string) []report.Violation {
	if l.System == nil {
		return nil
	}
	switch text, asRoot := strings.Join(args, " ")+" "+script, l.Policy.Sandbox().AsRoot; {
	case asRoot && signs.HasWord(text, userSwitchers[:]):
		return []report.Violation{{
			Kind: report.KindCapability, Category: "user",
			Detail: "root is the sandbox's only user, so no program can switch to another",
			Hint:   "run a program that refuses root without --as-root, in an image that has it installed",
		}}
	case !asRoot && signs.HasWord(text, packageManagers[:]):
		return []report.Violation{{
			Kind: report.KindCapability, Category: "user",
			Detail: "the image is read-only, so no package can be installed",
			Hint:   "allow it with: --as-root",
		}}
	}
	return nil
}
