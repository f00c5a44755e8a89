package site

import (
	"testing"

	"github.com/isolate/isolate/policy"
)

// No flag may show a path that it would not at the top of the workspace.
func FuzzAFlagFromASubfolderOnlyRestricts(f *testing.F) {
	for _, seed := range []string{"read:./a", "view:a/**", "none:a/b", "read:./", "read: a/*.key", `none:a/b\ `, "none:../a"} {
		f.Add(seed)
	}
	base, err := policy.Default().With(policy.Setting{Key: "sandbox.root", Value: f.TempDir()}, policy.Setting{Key: "files", Value: "none:*.key"})
	if err != nil {
		f.Fatal(err)
	}
	root := base.Sandbox().Root
	f.Fuzz(func(t *testing.T, value string) {
		flag := policy.Setting{Key: "files", Value: value}
		got, _, err := WithFlags(base, Caller{Dir: root + "/sub"}, []policy.Setting{flag})
		plain, plainErr := base.With(flag)
		if err != nil || plainErr != nil {
			return
		}
		after, _ := got.FileRules(root)
		before, _ := plain.FileRules(root)
		for _, file := range []string{"a", "a/b", "sub/a", "sub/a/b", "sub/a/c.key", "sub/c.key"} {
			if after.Level(file, false) > before.Level(file, false) {
				t.Errorf("%s is %s, and would be %s", file, after.Level(file, false), before.Level(file, false))
			}
		}
	})
}
