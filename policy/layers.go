package policy

import "github.com/isolate/isolate/report"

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

// WithLayers returns p with the layers applied in order: lists add up and single values
// replace. It reads no file, and passes over a text's extends key, for which an earlier
// layer stands. Layers may widen p, so they must be trusted.
func (p *Policy) WithLayers(layers ...Layer) (*Policy, error) {
	l := loader{policy: *p}
	for _, layer := range layers {
		var err error
		l.copied = layer.Preset == ""
		if l.copied {
			err = l.text(report.Printable(layer.Name), []byte(layer.Text), origin{folder: layer.Folder})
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
