package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// helpFor returns what isolate prints for these arguments.
func helpFor(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := rootCommand(args)
	root.SetArgs(args)
	root.SetOut(&out)
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestRunsHelpFitsOneScreen(t *testing.T) {
	help := helpFor(t, "run", "--help")
	// The prompt takes the last of the 24 lines.
	if lines := strings.Count(help, "\n"); lines > 23 {
		t.Errorf("it has %d lines", lines)
	}
	for line := range strings.Lines(help) {
		if len(strings.TrimSuffix(line, "\n")) > helpWidth {
			t.Errorf("too wide: %s", line)
		}
	}
	for _, match := range regexp.MustCompile(`--([a-z-]+)`).FindAllStringSubmatch(help, -1) {
		if runCommand().Flags().Lookup(match[1]) == nil {
			t.Errorf("run has no flag %s", match[0])
		}
	}
}

func TestTheWholeHelpHasEveryFlagOnce(t *testing.T) {
	eachCommand(rootCommand(nil), func(cmd *cobra.Command) {
		path := strings.Fields(cmd.CommandPath())[1:]
		whole, short := helpFor(t, append([]string{"help"}, path...)...), helpFor(t, append(path, "--help")...)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			entry := regexp.MustCompile(`(?m)^  (-\w, |    )--` + flag.Name + ` `)
			if n := len(entry.FindAllString(whole, -1)); n != 1 && !flag.Hidden {
				t.Errorf("%s lists --%s %d times", cmd.CommandPath(), flag.Name, n)
			}
		})
		if way := "isolate help " + strings.Join(path, " "); short != whole && !strings.Contains(short, way) {
			t.Errorf("%s --help leaves flags out, and does not name %q", cmd.CommandPath(), way)
		}
	})
}

func TestEveryGroupHasAFlag(t *testing.T) {
	_, groups := groupFlags(wasmRunCommand().Flags())
	_, native := groupFlags(runCommand().Flags())
	for _, group := range flagGroups {
		if len(groups[group.title])+len(native[group.title]) == 0 {
			t.Errorf("no flag is in %q", group.title)
		}
	}
}
