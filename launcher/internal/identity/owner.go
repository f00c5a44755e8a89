package identity

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// maxEntries bounds the look at a folder's entries, which each command pays for.
const maxEntries = 64

// OwnerHints explain the failure of a command that starts in dir, if a writable folder
// has an owner or a group that keeps commands from writing where the caller could.
func OwnerHints(l *plan.Plan, dir string) []report.Violation {
	for _, folder := range append(l.WritableMounts(), dir) {
		if !l.Writable(folder) {
			continue
		}
		paths := []string{folder}
		if m := l.MountAt(folder); m.Kind == nsinit.Overlay && m.Target == folder {
			paths = someEntries(folder) // an overlay's top folder is its own
		}
		for _, path := range paths {
			if detail, hint := obstacle(l, path); detail != "" {
				return []report.Violation{{Kind: report.KindPath, Category: "owner", Target: path, Detail: detail, Hint: hint}}
			}
		}
	}
	return nil
}

func someEntries(folder string) (paths []string) {
	f, err := os.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(maxEntries) // those that were read will do
	for _, name := range names {
		paths = append(paths, folder+"/"+name)
	}
	return paths
}

// obstacle says why commands cannot write to path although the caller can, and the way
// round that. Both are empty if there is no such reason.
func obstacle(l *plan.Plan, path string) (detail, hint string) {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return "", ""
	}
	uid, gid := int(st.Uid), int(st.Gid)
	ownUser, ownGroup := uid == l.Caller.UID, gid == l.Caller.GID
	if ownUser && ownGroup || st.Mode&unix.S_IFMT == unix.S_IFLNK || !l.Writable(path) || unix.Access(path, unix.W_OK) != nil {
		return "", ""
	}
	cannot := "commands cannot write to " + report.Printable(path)
	// An overlay copies a file before a write, and FUSE writes for the command. Neither
	// can for an id that is not mapped, but FUSE shows the caller's files with the caller's group.
	switch kind := l.MountAt(path).Kind; {
	case l.Caller.UID == 0 && !ownUser && !l.Caller.ModeAllows(&st, unix.W_OK):
		return fmt.Sprintf("%s: it belongs to user %d, and root has no special rights in a sandbox", cannot, uid),
			fmt.Sprintf("run as its owner with: setpriv --reuid %d --regid %d --clear-groups isolate ..., or take it over with: chown -R 0:0", uid, gid)
	case kind == nsinit.Overlay && ownUser:
		return fmt.Sprintf("%s while writes are deferred: its group is %d, and the sandbox has only group %d", cannot, gid, l.Caller.GID),
			"write straight to the host with: --writes direct, or run isolate under: newgrp GROUP"
	case kind == nsinit.Overlay || kind == nsinit.Fuse && !ownUser:
		return fmt.Sprintf("%s under file rules or deferred writes: it belongs to user %d, and the sandbox has only user %d", cannot, uid, l.Caller.UID),
			"use --writes direct without file rules, or work in a copy that you own"
	}
	return "", ""
}
