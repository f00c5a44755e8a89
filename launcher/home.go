package launcher

func (s *Sandbox) keepHome() error { return nil }

func (s *Sandbox) clearKeptHome() error { return nil }
