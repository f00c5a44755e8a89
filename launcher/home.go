package launcher

func (s *Sandbox) keepHome() error { return nil }
