package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/remembered"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// runFlags returns the flags of every key that a native run enforces.
func runFlags() [][]keyFlag {
	return [][]keyFlag{sandboxFlags, hostViewFlags, fileFlags, networkFlags, limitFlags, shellFlags, auditFlags}
}

// policyFlags collects the flags that make up a policy.
type policyFlags struct {
	// skipFile leaves out a file that no flag names, and what the workspace remembers.
	// skipRemembered leaves out only the latter.
	skipFile, skipRemembered bool
	// record is the remembered policy that load used, or nil.
	record *remembered.Record

	file, preset string
	remember     bool
	// json, unless it is empty, is a policy that takes the place of a named file.
	json []byte
	// settings are in the order of the command line.
	settings []policy.Setting
}

// addPolicyFlags gives cmd --policy, --preset and the flags of the tables.
func addPolicyFlags(cmd *cobra.Command, tables ...[]keyFlag) *policyFlags {
	f, flags := new(policyFlags), cmd.Flags()
	flags.SortFlags = false
	flags.Func("policy", "read the policy `FILE` (default: $ISOLATE_POLICY, else ~/.config/isolate/policy.toml)", nonEmpty(&f.file))
	flags.Func("preset", "start from the built-in policy `NAME`", nonEmpty(&f.preset))
	for _, table := range tables {
		for _, row := range table {
			if flag := flags.VarPF(&keyValue{row, f}, row.name, "", row.usage); row.value == "" {
				flag.NoOptDefVal = "true"
			}
		}
	}
	return f
}

// nonEmpty keeps an unset shell variable from silently selecting the default.
func nonEmpty(to *string) func(string) error {
	return func(value string) error {
		*to = value
		if value == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

// keyValue is the pflag.Value of a [keyFlag].
type keyValue struct {
	keyFlag
	into *policyFlags
}

func (v *keyValue) String() string { return "" }

func (v *keyValue) Type() string {
	if v.value == "" {
		return "bool"
	}
	return v.value
}

func (v *keyValue) Set(value string) error {
	key := v.key
	switch {
	case v.value == "":
		on, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("want true or false")
		}
		value = strconv.FormatBool(on != strings.HasPrefix(v.name, "no-"))
	case key == "env.pass" && strings.Contains(value, "="):
		key = "env.set"
	}
	v.into.settings = append(v.into.settings, policy.Setting{Key: key, Value: value, Source: "--" + v.name})
	return nil
}

// addRememberFlag gives cmd --remember.
func (f *policyFlags) addRememberFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.remember, "remember", false, "keep these flags, and a copy of --policy, for later runs in this workspace")
}

// load returns the policy: what the workspace remembers, then the preset, the file and
// the flags. Under --remember it also stores them.
func (f *policyFlags) load() (p *policy.Policy, err error) {
	run := remembered.Run{Preset: f.preset != "", NamedFile: f.file != "" || len(f.json) > 0, Flags: f.settings, Warn: say}
	if len(f.json) > 0 {
		run.Base, run.Layers, err = policy.ParseLayersJSON(f.preset, f.json)
	} else {
		run.Base, run.Layers, err = policy.LoadLayers(f.preset, f.fileName())
	}
	if err != nil {
		return nil, err
	}
	if run.Caller, err = site.Current(""); err != nil {
		return nil, err
	}
	switch {
	case f.skipFile || f.skipRemembered:
		return run.Alone()
	case f.remember:
		p, f.record, err = remembered.Remember(run, func(p *policy.Policy) error {
			_, err := launcher.NewPreview(p)
			return err
		})
		if err == nil {
			say(f.record.Summary())
		}
	default:
		p, f.record, err = remembered.Load(run)
	}
	return p, err
}

// fileName returns the policy file to read, if there is one. It is never looked
// for in the workspace.
func (f *policyFlags) fileName() string {
	if f.file != "" || f.skipFile {
		return f.file
	}
	if file := os.Getenv("ISOLATE_POLICY"); file != "" {
		return file
	}
	dir, err := xdg.Config()
	if err != nil {
		return ""
	}
	// A dangling symlink is an error to report, not a reason to run unrestricted. So
	// is a locked folder, unless it is another user's, as after su.
	file := filepath.Join(dir, "policy.toml")
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return ""
	} else if way, dirErr := hostpath.Resolve(dir); err != nil && way.Foreign(dirErr) {
		return ""
	}
	return file
}
