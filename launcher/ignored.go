package launcher

import "github.com/isolate/isolate/nsinit"

func (s *Sandbox) ignored(string) bool { return false }

func (e *execution) resolveShim(path string, _ *nsinit.Command) (string, bool) { return path, false }
