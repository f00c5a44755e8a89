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
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
)

// runFlags returns the flags of every key that a native run enforces.
func runFlags() [][]keyFlag {
	return [][]keyFlag{sandboxFlags, hostViewFlags, fileFlags, networkFlags, limitFlags, shellFlags, auditFlags}
}

// policyFlags collects the flags that make up a policy.
type policyFlags struct {
	// skipFile leaves out a file that no flag names.
	skipFile bool

	file, preset string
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

// load returns the policy: the preset, then the file, then the flags.
func (f *policyFlags) load() (*policy.Policy, error) {
	p, err := f.base()
	if err != nil {
		return nil, err
	}
	caller, err := site.Current("")
	if err != nil {
		return nil, err
	}
	p, warnings, err := site.WithFlags(p, caller, f.settings)
	for _, warning := range warnings {
		say(warning)
	}
	return p, err
}

func (f *policyFlags) base() (*policy.Policy, error) {
	switch file := f.fileName(); {
	case file != "" && f.preset != "":
		return policy.LoadOver(f.preset, file)
	case file != "":
		return policy.Load(file)
	case f.preset != "":
		return policy.Preset(f.preset)
	}
	return policy.Default(), nil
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
