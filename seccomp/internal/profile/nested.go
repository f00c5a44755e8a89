package profile

import "slices"

const mountCalls = `mount umount2 pivot_root chroot open_tree open_tree_attr move_mount mount_setattr
	fsopen fsconfig fsmount fspick setns sethostname setdomainname`

// nested is for programs that make sandboxes of their own.
//
// Warning: in a user namespace of its own a command has every capability, and
// so reaches file system and network code that is otherwise root's alone.
var nested = Profile{Name: "nested", Otherwise: Absent, Rules: slices.Concat(standard.Rules, []Rule{
	{Verdict: Allow, Calls: "clone unshare"},
	{Verdict: Allow, Calls: mountCalls},
})}
