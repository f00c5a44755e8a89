package githistory

import (
	"os"
	"path"
	"slices"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/policy"
)

// WithNested adds to known each other repository beneath root that has a hidden file in its
// work tree, such as a clone in a subfolder. Git's survey leaves those out, so nothing in them
// counts as protected. hiddenFiles lists the files that the rules hide, relative to root.
func WithNested(known []gitmeta.Repository, root string, rules *policy.FileRules, hiddenFiles func(*policy.FileRules) []string) []gitmeta.Repository {
	if _, most := rules.Root().Bounds(); most < policy.LevelWrite {
		return known // no command can commit
	}
	var trees []string
	seen := map[string]bool{".": true}
	for _, file := range hiddenFiles(rules) {
		for dir := path.Dir(file); !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			if _, err := os.Lstat(path.Join(root, dir, ".git")); err == nil {
				trees = append(trees, path.Join(root, dir))
			}
		}
	}
	if len(trees) == 0 {
		return known
	}
	nested := slices.DeleteFunc(Unprotected(gitmeta.Survey(gitmeta.Scope{Root: root, Writable: trees})), func(r gitmeta.Repository) bool {
		return slices.ContainsFunc(known, func(other gitmeta.Repository) bool { return other.Common == r.Common })
	})
	return slices.Concat(known, nested)
}
