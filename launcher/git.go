package launcher

func (s *Sandbox) protectGit() error { return nil }
