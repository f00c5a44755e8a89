package gitguard

import "github.com/isolate/isolate/internal/gitmeta"

// Repositories returns those whose index and refs commands can write. It must be called
// before the first command.
func (g *Guard) Repositories() []gitmeta.Repository {
	if g == nil {
		return nil
	}
	return g.survey.Repositories()
}
