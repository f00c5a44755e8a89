package launcher

func (s *Sandbox) planNetwork() error { return nil }
