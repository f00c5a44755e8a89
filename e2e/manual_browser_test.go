//go:build images

package e2e

import "testing"

// This needs Debian's Chromium, and a user who is not root.
func TestDebianChromiumFollowsItsRecipe(t *testing.T) {
	newReader(t).follow(readRecipes(t)[browserRecipe])
}
