package policy

import "strings"

// Audit says where the audit log goes.
type Audit struct {
	// Path is absolute, or "" for the default place.
	Path string
	// Off is set when no log is kept.
	Off bool
}

// Audit returns the [audit] table.
func (p *Policy) Audit() Audit { return p.audit }

func auditKeys() []key {
	return []key{
		single("audit.path", codec[Audit]{shapeText, parseAudit, formatAudit}, func(p *Policy) *Audit { return &p.audit }, fixed),
	}
}

func parseAudit(s string, from origin) (Audit, error) {
	if strings.EqualFold(strings.TrimSpace(s), "off") {
		return Audit{Off: true}, nil
	}
	if from.child {
		return Audit{}, errNamesFile(s)
	}
	path, err := parsePath(s, from)
	return Audit{Path: path}, err
}

func formatAudit(a Audit) string {
	if a.Off {
		return "off"
	}
	return a.Path
}
