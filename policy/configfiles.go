package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

const keyConfigFiles = "sandbox.config_files"

// A ConfigFile is a file that a sandbox starts with, to set up a program for it.
type ConfigFile struct {
	// Path is clean, and starts with "/etc/" or with "~/", the sandbox's own home.
	Path string
	Text string
}

// ConfigFiles returns the files of sandbox.config_files, sorted by path.
func (p *Policy) ConfigFiles() []ConfigFile { return slices.Clone(p.configFiles) }

func configFilesKey() key {
	return key{
		name: keyConfigFiles, shape: shapeTable, set: setConfigFile, subset: configFilesWithin,
		reset: func(p *Policy) { p.configFiles = nil },
		get: func(p *Policy) (items []string) {
			for _, f := range p.configFiles {
				items = append(items, f.Path+"="+f.Text)
			}
			return items
		},
		validate: func(p *Policy) error {
			p.configFiles = sortedTable(p.configFiles, func(f ConfigFile) string { return f.Path })
			return nil
		},
	}
}

func setConfigFile(p *Policy, s string, _ origin) error {
	name, text, ok := strings.Cut(s, "=")
	switch {
	case !ok:
		return errors.New("expected PATH=TEXT")
	case name != path.Clean(name) || !strings.HasPrefix(name, "/etc/") && !strings.HasPrefix(name, "~/"):
		return fmt.Errorf("%q is not a plain path that starts with /etc/ or ~/", name)
	}
	p.configFiles = append(p.configFiles, ConfigFile{name, text})
	return nil
}

// configFilesWithin lets a child only leave files out. One of its own could have a program
// that the parent grants run others, or outlast the child in a kept home.
func configFilesWithin(child, parent *Policy) error {
	for _, f := range child.configFiles {
		if !slices.Contains(parent.configFiles, f) {
			return fmt.Errorf("the parent does not give %s that text", f.Path)
		}
	}
	return nil
}
