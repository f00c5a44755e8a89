package policy

import (
	"fmt"
	"slices"
)

// redacted stands for a value that [Policy.MarshalJSON] leaves out.
const redacted = "<redacted>"

// restoreRedacted gives each of child's redacted variables and config files the value that
// it has in parent, so that a policy which was marshalled can be given back as a child.
func restoreRedacted(child, parent *Policy) error {
	child.env.set, child.configFiles = slices.Clone(child.env.set), slices.Clone(child.configFiles)
	for i, v := range child.env.set {
		if v.value != redacted {
			continue
		}
		at := slices.IndexFunc(parent.env.set, func(theirs variable) bool { return theirs.name == v.name })
		if at < 0 {
			return errNothingToRestore("env.set", v.name)
		}
		child.env.set[i] = parent.env.set[at]
	}
	for i, f := range child.configFiles {
		if f.Text != redacted {
			continue
		}
		at := slices.IndexFunc(parent.configFiles, func(theirs ConfigFile) bool { return theirs.Path == f.Path })
		if at < 0 {
			return errNothingToRestore(keyConfigFiles, f.Path)
		}
		child.configFiles[i] = parent.configFiles[at]
	}
	return nil
}

func errNothingToRestore(key, name string) error {
	return fmt.Errorf("%s: %q is %s, which stands for the parent's value, and the parent has none: give the value itself", key, name, redacted)
}
