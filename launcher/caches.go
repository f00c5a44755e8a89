package launcher

func (s *Sandbox) overlayCaches() error { return nil }
