package policy

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

func labelKeys() []key {
	return []key{
		single("label", text(parseLabel), func(p *Policy) *string { return &p.label }, fixed).narrowedBy(labelWithin),
	}
}

func trustKeys() []key {
	return []key{
		single("trust", decimal(1), func(p *Policy) *float64 { return &p.trust }, atMost),
		list("capabilities", codec[Capability]{shapeText, parseCapability, Capability.String}, func(p *Policy) *[]Capability { return &p.grants }).
			narrowedBy(capabilitiesWithin),
	}
}

func parseLabel(s string, _ origin) (string, error) {
	if len(s) > 256 || !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
		return "", fmt.Errorf("%.80q is not a label: use one line of up to 256 bytes", s)
	}
	return s, nil
}

func labelWithin(child, parent *Policy) error {
	if child.label != parent.label && len(child.grantsOf(MemoryRead))+len(child.grantsOf(MemoryWrite)) > 0 {
		return errors.New("another label would open another key-value store: keep the parent's, or drop MemoryRead and MemoryWrite")
	}
	return nil
}
