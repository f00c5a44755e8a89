package launcher

func (s *Sandbox) applyFileRules() error { return nil }
