package policy

// CheckAddition returns nil if p may be given the settings while it is in use, as by an
// answer under sandbox.ask. A child policy may only if it stays a subset of its parent;
// otherwise the error wraps [ErrEscalation].
func (p *Policy) CheckAddition(settings ...Setting) error {
	if p.narrowed == nil {
		_, err := p.With(settings...)
		return err
	}
	wider, err := p.narrowed.child.With(settings...)
	if err != nil {
		return err
	}
	return wider.SubsetOf(p.narrowed.parent)
}
