package policy

import "slices"

// Changed returns the dotted keys whose values differ from those of [Default]. Whatever
// enforces only a part of a policy can so refuse the rest, even keys that it has never heard of.
func (p *Policy) Changed() (names []string) {
	defaults := Default()
	for _, k := range keys() {
		if k.differs(p, defaults) {
			names = append(names, k.name)
		}
	}
	return names
}

func (k *key) differs(p, defaults *Policy) bool {
	switch {
	case k.get != nil:
		return !slices.Equal(k.get(p), k.get(defaults))
	case k.tables != nil:
		return len(k.tables(p, syntax{})) > 0
	case k.shape == shapeMasks:
		return len(p.masks) > 0
	case k.name == "files":
		return len(p.rules) > 0
	}
	return k.name != KeyHide // that one adds to "files", and any other is not known to be unset
}
