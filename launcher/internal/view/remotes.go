package view

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/launcher/internal/signs"
	"github.com/isolate/isolate/report"
)

// transfers are the subcommands of git that open a remote.
var transfers = [...]string{"push", "fetch", "pull", "ls-remote"}

// remoteHints explain a failure of git to reach a remote that is a folder outside the
// sandbox. Git says only that the folder is no repository.
func (v View) remoteHints(argv []string) (hints []report.Violation) {
	text := strings.Join(argv, " ")
	if v.Plan.Root == "" || !signs.HasWord(text, []string{"git"}) || !signs.HasWord(text, transfers[:]) {
		return nil
	}
	remotes := gitmeta.Remotes(v.Plan.Root, v.Plan.GitConfigs)
	isNamed := func(r gitmeta.Remote) bool { return signs.HasWord(text, []string{r.Name}) }
	namesOne := slices.ContainsFunc(remotes, isNamed)
	flag := "--ro "
	if signs.HasWord(text, []string{"push"}) {
		flag = "--rw "
	}
	for _, r := range remotes {
		if r.Path == "" || namesOne && !isNamed(r) || v.Has(r.Path) || len(hints) == maxNamedPaths {
			continue
		}
		hints = append(hints, report.Violation{
			Kind: report.KindPath, Target: r.Path, Detail: "git's remote " + r.Name + " is " + r.Path + ", which is outside the sandbox",
			Hint: "if the command needs it, add: " + flag + danger.Quote(r.Path),
		})
	}
	return hints
}
