package site

// TopLevel returns the folder of the repository around dir, or "". A command may have made
// its .git.
func TopLevel(dir string) string { return topLevel(dir) }

// CanBeWorkspace reports whether dir may be a workspace without being named.
func (s *Site) CanBeWorkspace(dir string) bool { return s.canBeWorkspace(dir) }
