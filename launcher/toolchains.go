package launcher

import "github.com/isolate/isolate/nsinit"

func (e *execution) noticeOtherProgram(*nsinit.Command) {}

func (s *Sandbox) showToolchains() error { return nil }
