package policy

import (
	"github.com/isolate/isolate/internal/document"
	"github.com/isolate/isolate/report"
)

// A Layer is a preset, or a copy of one policy file without what it extends. Unlike a
// [Policy], it holds only the keys that were written, and so can go on top of another.
type Layer struct {
	// Preset names a built-in policy. The other fields are then empty.
	Preset string
	// Text is the file's content, and Folder what its relative paths are relative to.
	Text, Folder string
	// Name names the file in errors.
	Name string
	// File is listed in [Policy.Files], unless it is empty.
	File string
	// json is set if Text is JSON, and not TOML.
	json bool
}

// LoadLayers is [LoadOver] where the preset, the path or both may be empty. It also
// returns what it read, the most basic layer first.
func LoadLayers(preset, path string) (*Policy, []Layer, error) {
	l := loader{policy: *Default()}
	name, err := preset, error(nil)
	if preset != "" {
		err = l.preset(preset, origin{})
	}
	if err == nil && path != "" {
		l.over = preset
		name, err = path, l.file(path, origin{})
	}
	p, err := l.finish(name, err)
	return p, l.layers, err
}

// ParseLayersJSON is [LoadLayers] with a JSON object in the place of the file. Relative paths
// in it are relative to the current folder. It may grant anything, so it must be trusted.
func ParseLayersJSON(preset string, json []byte) (*Policy, []Layer, error) {
	l, layer := loader{policy: *Default()}, Layer{Name: "policy", Text: string(json), json: true}
	if preset != "" {
		if err := l.preset(preset, origin{}); err != nil {
			return nil, nil, err
		}
		l.over = preset
	}
	p, err := l.finish(layer.Name, l.layerText(layer))
	return p, append(l.layers, layer), err
}

// layerText applies a layer that is no preset.
func (l *loader) layerText(layer Layer) error {
	name, from := report.Printable(layer.Name), origin{folder: layer.Folder}
	if !layer.json {
		return l.text(name, []byte(layer.Text), from)
	}
	doc, err := document.JSON(name, []byte(layer.Text))
	if err != nil {
		return err
	}
	return l.document(doc, from)
}

// WithLayers returns p with the layers applied in order: lists add up and single values
// replace. It reads no file, and passes over a text's extends key, for which an earlier
// layer stands. Layers may widen p, so they must be trusted.
func (p *Policy) WithLayers(layers ...Layer) (*Policy, error) {
	l := loader{policy: *p}
	for _, layer := range layers {
		var err error
		l.copied = layer.Preset == ""
		if l.copied {
			err = l.layerText(layer)
		} else {
			err = l.preset(layer.Preset, origin{})
		}
		if err != nil {
			return nil, err
		}
		if layer.File != "" {
			l.policy.sources = added(l.policy.sources, layer.File)
		}
	}
	if l.policy.sandbox.Root != p.sandbox.Root {
		l.policy.aliases = nil
	}
	return l.finish("", nil)
}

// RelativeTo returns p with an absolute folder at which [Policy.With] starts relative
// paths. An empty one stands for the current folder again.
func (p *Policy) RelativeTo(folder string) *Policy {
	q := *p
	q.folder = folder
	return &q
}
