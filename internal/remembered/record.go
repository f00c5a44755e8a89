// Package remembered keeps a policy for each workspace, as `isolate run --remember` asks.
// [Remember] stores a run's flags, [Load] puts a later run's on top of them, and [Forget]
// drops them.
//
// The records lie in isolate's state folder, which no command can see. They are found by
// the workspace's path alone, so nothing that a command leaves in it hides one.
package remembered

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/report"
)

const (
	version = 1
	maxSize = 8 << 20 // of a record, in bytes
)

// A Record is the remembered policy of one workspace, as it is stored.
type Record struct {
	Version int `json:"version"`
	// Workspace is absolute, and has no symlinks.
	Workspace string `json:"workspace"`
	// Identity tells that folder from a later one at its path.
	Identity string `json:"identity"`
	// Preset is that of --preset.
	Preset string `json:"preset,omitempty"`
	// Policy holds the file of --policy, after all that it extends.
	Policy []Copy `json:"policy,omitempty"`
	// Flags are in the order in which they were given.
	Flags []Flag `json:"flags"`
	// Paths says where each host path in the above led when it was given.
	Paths map[string]string `json:"paths"`
	// Sum shows damage that leaves valid JSON, such as the loss of one flag.
	Sum string `json:"sha256"`
}

// A Copy is a policy file with the folder that held it, or a preset that one extends.
type Copy struct {
	Preset string `json:"preset,omitempty"`
	Name   string `json:"name,omitempty"`
	Folder string `json:"folder,omitempty"`
	Text   string `json:"text,omitempty"`
}

// A Flag is a value for a policy key, with the flag that gave it and the folder in which
// that was typed.
type Flag struct {
	Name   string `json:"name"`
	Key    string `json:"key"`
	Value  string `json:"value"`
	Folder string `json:"folder"`
}

// decode reads a record. It refuses a field that it does not know, which could hold a
// restriction.
func decode(data []byte) (*Record, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	var head struct{ Version int }
	if err == nil {
		err = json.Unmarshal(data, &head)
	}
	if err == nil && head.Version > version {
		return nil, fmt.Errorf("it has version %d, and this isolate reads up to %d", head.Version, version)
	}
	r := new(Record)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(r)
	}
	switch {
	case err != nil:
	case !utf8.Valid(data):
		err = errors.New("it is not UTF-8")
	case r.Version < 1 || !filepath.IsAbs(r.Workspace) || r.Identity == "" || r.Flags == nil || r.Paths == nil:
		err = errors.New("it lacks one of version, workspace, identity, flags and paths")
	case slices.ContainsFunc(r.Flags, func(f Flag) bool { return !filepath.IsAbs(f.Folder) }),
		slices.ContainsFunc(r.Policy, func(c Copy) bool { return c.Preset == "" && !filepath.IsAbs(c.Folder) }):
		err = errors.New("a flag or a file has no folder")
	default:
		return r, nil
	}
	return nil, fmt.Errorf("it is damaged: %s", report.Printable(err.Error()))
}

func (r *Record) encode(to io.Writer) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// texts returns r's values, in the order that is a part of the format.
func (r *Record) texts() []string {
	texts := []string{r.Workspace, r.Identity, r.Preset}
	for _, c := range r.Policy {
		texts = append(texts, c.Preset, c.Name, c.Folder, c.Text)
	}
	for _, f := range r.Flags {
		texts = append(texts, f.Name, f.Key, f.Value, f.Folder)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Paths)) {
		texts = append(texts, path, r.Paths[path])
	}
	return texts
}

// sum does not depend on how the JSON is laid out.
func (r *Record) sum() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(r.texts(), "\x00"))))
}

// Summary says what is remembered and how to drop it, in lines that are safe to print.
// It leaves out the values of variables.
func (r *Record) Summary() string {
	return "remembered for " + report.Printable(r.Workspace) + ": " + r.commandLine() + "\n" + r.forgetHint()
}

func (r *Record) forgetHint() string {
	return "  drop it with: isolate policy forget --root " + danger.Quote(r.Workspace)
}

func (r *Record) commandLine() string {
	var words []string
	if r.Preset != "" {
		words = append(words, "--preset", r.Preset)
	}
	if len(r.Policy) > 0 {
		words = append(words, "--policy", danger.Quote(r.Policy[len(r.Policy)-1].Name), "(a copy)")
	}
	for _, f := range r.Flags {
		switch {
		case f.Key == keySet:
			words = append(words, f.Name, variableOf(f.Value)+"=…")
		case f.Value == "true" || f.Value == "false":
			on := (f.Value == "true") != strings.HasPrefix(f.Name, "--no-")
			words = append(words, strings.TrimSuffix(fmt.Sprintf("%s=%t", f.Name, on), "=true"))
		default:
			words = append(words, f.Name, danger.Quote(f.Value))
		}
	}
	if len(words) == 0 {
		return "no flags"
	}
	return report.Printable(strings.Join(words, " "))
}
