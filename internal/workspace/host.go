package workspace

import (
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/policy"
)

// IgnoresCase reports whether the folder finds a name in any case, so that .ENV
// would get round a rule for .env.
func IgnoresCase(root beneath.Dir) bool {
	names, _ := root.Names(".") // the walk or the mount reports a folder that cannot be read
	for _, name := range names {
		other := strings.ToUpper(name)
		if other == name {
			other = strings.ToLower(name)
		}
		if !slices.Contains(names, other) {
			_, err := root.Lstat(other)
			return err == nil
		}
	}
	return false
}

// MountInside returns a mount point beneath root, or "". The kernel lets no user
// namespace put an overlay on such a folder, since that would uncover the place.
func MountInside(root string) string {
	mounts, _ := mountinfo.GetMounts(nil) // without them, the mount fails with a poorer message
	for _, m := range mounts {
		if strings.HasPrefix(m.Mountpoint, root+"/") {
			return m.Mountpoint
		}
	}
	return ""
}

// TrackedUnreadable returns the files in git's index that the rules keep from being
// read. It returns none if the history cannot be read either.
func TrackedUnreadable(rules *policy.FileRules, root string) (names []string) {
	if rules.Level(".git/objects", true) < policy.LevelRead {
		return nil
	}
	tracked, _ := gitmeta.Tracked(root) // this is advice, and git will complain of a bad index
	dir, at := "", rules.Root()
	for _, rel := range tracked {
		parent, name := path.Split(rel)
		if parent != dir {
			dir, at = parent, rules.Root()
			for folder := range strings.FieldsFuncSeq(parent, func(r rune) bool { return r == '/' }) {
				at = at.Enter(folder)
			}
		}
		if at.File(name) < policy.LevelRead {
			names = append(names, rel)
		}
	}
	return names
}
