package main

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/isolate/isolate/policy"
)

// helpWidth is the number of columns that help is made for.
const helpWidth = 80

// shortRunHelp is all that `isolate run --help` prints. A test holds it to one screen of
// 24 lines, and to the flags that run has.
const shortRunHelp = `Usage: isolate run [flags] [--] COMMAND [ARG...]     or: ... [flags] -c SCRIPT
Run a command that can write only to this project, and has no network.

Files:
  --ro PATH, --rw PATH    also show PATH, read-only or writable
  --mask GLOB             make matching files empty; --hide makes them invisible
  --writes keep           hold the writes back for review: see isolate delta
Network and variables:
  --allow-host HOST       reach HOST on ports 80 and 443, or HOST:PORT
  --allow-registries      reach the registries of npm, pip, cargo, Go and others
  --publish PORT          let the host reach a server inside, on localhost
  --env NAME[=VALUE]      pass or set a variable
  --credential NAME=HOST  use the key in $NAME at HOST, without showing it
Limits:
  --timeout TIME          such as 90s or 2m
  --memory SIZE           such as 512m
When something is denied:
  --explain               list what was denied, and the flags that allow it
  --ask                   ask you about it while the command waits
Policy:
  --preset NAME           everyday, claude-code, codex, gemini-cli, strict, ...
  --remember              keep these flags for later runs in this project
For every flag, and the exit codes: isolate help run
`

const guestGroup = "WASM guest"

// A flagGroup is a heading in the help.
type flagGroup struct {
	title string
	// keys are patterns for the policy keys whose flags go under the heading.
	keys []string
}

// flagGroups are in the order of the help. A flag goes in the first that has its key, and
// one that sets no key comes before them all.
var flagGroups = []flagGroup{
	{guestGroup, []string{"wasm.*"}},
	{"Files", []string{"sandbox.root", "sandbox.read_*", policy.KeyMask, policy.KeyHide, "files", "sandbox.writes", "sandbox.workdir", "sandbox.devices"}},
	{"Home and tools", []string{"sandbox.home", "sandbox.toolchains", "sandbox.caches"}},
	{"Variables", []string{"env.*"}},
	{"Network", []string{"network.*"}},
	{"Limits", []string{"limits.*"}},
	{"When something is denied", []string{"sandbox.explain", "sandbox.ask"}},
	{"Scanners", []string{"shell.*"}},
	{"Images", []string{"sandbox.image*", "sandbox.rootfs", "sandbox.as_root"}},
	{"Records", []string{"label", "audit.*"}},
	{"Kernel and capabilities", []string{"*"}},
}

// printHelp prints the help of a command that takes a policy: every flag in groups for
// `isolate help COMMAND`, and the few that a user needs first for `isolate COMMAND --help`.
// For any other command it calls fallback. Manual pages and completions are made without it.
func printHelp(cmd *cobra.Command, fallback func()) {
	own, groups := groupFlags(cmd.Flags())
	out, short := cmd.OutOrStdout(), cmd.Flags().Changed("help")
	switch {
	case len(groups) < 2:
		fallback()
		return
	case short && cmd.CommandPath() == "isolate run":
		fmt.Fprint(out, shortRunHelp)
		return
	}
	about := cmd.Long
	if about == "" {
		about = cmd.Short
	}
	fmt.Fprintf(out, "%s\n\nUsage:\n  %s\n\nExamples:\n%s\n", about, cmd.UseLine(), cmd.Example)
	printFlags(out, "Flags", own)
	for _, group := range flagGroups {
		// `isolate run` has no flags for guests, so those are the command's own.
		if flags := groups[group.title]; flags != nil && (!short || group.title == guestGroup) {
			printFlags(out, group.title, flags)
		}
	}
	if short {
		name := strings.TrimPrefix(cmd.CommandPath(), "isolate ")
		fmt.Fprintf(out, "\nIt also takes policy flags, such as --ro and --allow-host.\nFor every flag: isolate help %s\n", name)
	}
}

// groupFlags returns the flags that set no policy key, and the others by the title of their group.
func groupFlags(all *pflag.FlagSet) (own []*pflag.Flag, groups map[string][]*pflag.Flag) {
	groups = map[string][]*pflag.Flag{}
	all.VisitAll(func(flag *pflag.Flag) {
		value, setsKey := flag.Value.(*keyValue)
		switch {
		case flag.Hidden:
		case setsKey:
			title := groupOf(value.key)
			groups[title] = append(groups[title], flag)
		default:
			own = append(own, flag)
		}
	})
	return own, groups
}

// groupOf returns the title of the group that a policy key belongs to.
func groupOf(key string) string {
	i := slices.IndexFunc(flagGroups, func(group flagGroup) bool {
		return slices.ContainsFunc(group.keys, func(pattern string) bool {
			matches, _ := path.Match(pattern, key) // a bad pattern would fail the test of the groups
			return matches
		})
	})
	return flagGroups[i].title
}

// printFlags prints flags under a heading, with their descriptions wrapped to [helpWidth].
func printFlags(out io.Writer, title string, flags []*pflag.Flag) {
	set := pflag.NewFlagSet(title, pflag.ContinueOnError)
	set.SortFlags = false
	for _, flag := range flags {
		set.AddFlag(flag)
	}
	fmt.Fprintf(out, "\n%s:\n%s", title, set.FlagUsagesWrapped(helpWidth))
}
