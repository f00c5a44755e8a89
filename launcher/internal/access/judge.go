package access

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Judge reports whether the sandbox, as it is now, denies a request that the host would
// allow. A path that the host lacks too, or that the caller could not use there, is not denied.
func (j *Judge) Judge(r Request) (d Denial, denied bool) {
	if d, denied = j.judge(r); denied {
		d.Harmless = j.isHarmless(r, d)
	}
	return d, denied
}

func (j *Judge) judge(r Request) (Denial, bool) {
	switch {
	case strings.HasPrefix(r.Path, "@"):
		return judgeAbstractSocket(r)
	case j.IsCacheRead(r), j.settled.has(r):
		return Denial{}, false
	case j.isPlainRead(r):
		j.settle(r, filepath.Clean(r.Path))
		return Denial{}, false
	}
	at, err := walk(r, j.lookInside)
	c := j.coverOf(at.path)
	switch {
	case c.Kind == nsinit.Mask:
		return j.judgeMasked(r, at.path, c)
	case err != nil && !j.hasRulesFor(at.path):
		return Denial{}, false
	case !c.showsHost():
		return j.judgePrivate(r, at, c)
	}
	d, denied := j.judgeShown(r, at, c)
	if !denied && r.Op == Execute && at.kind == unix.S_IFREG {
		d, denied = j.judgeInterpreter(at.path)
	}
	if !denied {
		j.settle(r, at.path)
	}
	return d, denied
}

// isPlainRead settles most requests with at most one system call: those that read a path
// without symlinks, in a folder that is shown whole.
func (j *Judge) isPlainRead(r Request) bool {
	path := filepath.Clean(r.Path)
	if r.Op > Read || strings.Contains(r.Path, "/..") || j.hasRulesFor(path) || !j.coverOf(path).showsHost() {
		return false
	}
	if r.Op != Look && j.modeKeepsRootOut(path, unix.R_OK, j.coverOf(path)) {
		return false
	}
	fd, err := j.openInside(path, unix.O_PATH)
	if err == nil {
		unix.Close(fd)
	}
	return !errors.Is(err, unix.ELOOP)
}

// IsCacheRead reports whether a request reads from a tool's cache, where nothing is denied.
// It looks at no file, and so spares the judging of half the requests of some builds.
func (j *Judge) IsCacheRead(r Request) bool {
	return r.Op <= Read && hostpath.WithinAny(r.Path, j.caches) && !strings.Contains(r.Path, "/..")
}

func (j *Judge) hasRulesFor(path string) bool {
	return j.rules != nil && hostpath.Within(path, j.plan.Root)
}

// judgeInterpreter judges the file that the kernel opens to run the program at path.
func (j *Judge) judgeInterpreter(path string) (Denial, bool) {
	fd, err := j.openInside(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return Denial{}, false
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	header := program.ReadHeader(f)
	interpreter := header.Loader
	if header.Format == program.Script && header.Env == "" {
		interpreter = header.Interpreter[0]
	}
	if !filepath.IsAbs(interpreter) {
		return Denial{}, false
	}
	d, denied := j.judge(Request{Op: Read, Path: interpreter})
	d.Op = Execute
	return d, denied
}

// judgeShown judges a place in a folder of the host's that is mounted.
func (j *Judge) judgeShown(r Request, at place, c cover) (Denial, bool) {
	unreadable := (r.Op == Read || r.Op == List) && j.modeKeepsRootOut(at.path, unix.R_OK, c)
	if !r.Op.Writes() && !j.hasRulesFor(at.path) && !unreadable {
		return Denial{}, false
	}
	host, err := walk(Request{Path: at.path, NoFollow: true}, j.host.look)
	if err != nil || !j.hostAllows(r.Op, host) || !j.hasOwnTree() && r.Op == Look {
		return Denial{}, false
	}
	isDir, writable := host.kind == unix.S_IFDIR || r.Op == MakeFolder, c.Writable && !c.pinned
	d := Denial{Path: at.path, Op: r.Op, Level: j.levelOf(at.path, isDir, writable)}
	kind := policy.FileRead
	if r.Op.Writes() {
		kind = policy.FileWrite
	}
	verdict := j.plan.Policy.CheckFile(policy.Capability{Kind: kind, Value: at.path}, isDir)
	switch {
	case (r.Op == Write || r.Op == Create) && isSpecial(host.kind) && d.Level >= policy.LevelRead:
		return d, false // a read-only mount does not keep these from being written
	case verdict.Kind == report.KindRing:
		d.Cause, d.Reason, d.Flags = Ring, verdict.Rule, verdict.Flag
	case !verdict.Allowed && j.hasRulesFor(at.path):
		return j.judgeByRule(d, verdict, host, c)
	case unreadable:
		return deniedByMode(d)
	case !r.Op.Writes():
		return d, false
	case writable && r.Op != Write && j.modeKeepsRootOut(writtenBy(r.Op, host), unix.W_OK, c):
		return deniedByMode(d) // a Write may be a chmod or a touch, which the mode does not decide
	case writable:
		return j.judgeMove(d, host, c)
	case verdict.Allowed || c.pinned:
		d.Cause, d.Reason = Protected, "it is protected, because the host would run or obey what is written there"
	default:
		d.Cause, d.Mount, d.Reason = ReadOnly, c.Target, c.Target+" is read-only"
		j.offer(&d, at.path, host)
	}
	return d, true
}

// judgeByRule completes d for a path to which a file rule gives too low a level.
func (j *Judge) judgeByRule(d Denial, verdict policy.Verdict, host place, c cover) (Denial, bool) {
	switch {
	case d.Op == Look && d.Level >= policy.LevelView:
		return d, false
	case d.Op <= Read && host.kind == unix.S_IFDIR && j.hasOwnTree() && j.served == "" && j.hasInside(d.Path):
		return d, false // it is there for the sake of something in it
	case host.kind == 0 && (c.Kind == nsinit.Fuse && d.Level < policy.LevelRead || c.Kind == nsinit.Overlay && c.Writable && !c.pinned):
		return d, false // the FUSE server or the merge reports this itself
	}
	d.Cause, d.Reason, d.Flags = FileRule, verdict.Rule, verdict.Flag
	if dir := filepath.Dir(d.Path); changesFolder(d.Op, host) && d.Level == policy.LevelRead && dir != j.plan.Root {
		// A program that makes one name in a folder makes others, which differ from run to run.
		if folder := j.plan.Policy.CheckFile(policy.Capability{Kind: policy.FileWrite, Value: dir}, true); folder.Flag != "" {
			d.Flags = folder.Flag
		}
	}
	if d.Flags == "" {
		d.Advice = "if the command needs it, leave out that rule"
	}
	j.withholdKeys(&d, d.Path)
	return d, true
}

func (j *Judge) hasInside(path string) bool {
	_, _, err := j.lookInside(path)
	return err == nil
}

// judgeMove completes d for a writable path that cannot be renamed or removed all the same.
func (j *Judge) judgeMove(d Denial, host place, c cover) (Denial, bool) {
	switch {
	case !j.hasOwnTree() || d.Op != Remove && d.Op != MoveAway && d.Op != MoveOnto:
		return d, false
	case c.Target == d.Path:
		d.Cause, d.Reason = MountPoint, "it is mounted by itself, so it can be written but not replaced or removed"
		if dir := filepath.Dir(d.Path); host.kind == unix.S_IFREG && j.Fit(dir) && !hostpath.Within(dir, j.plan.Root) {
			d.Grant = Grant{Path: dir, Resolved: dir, Writable: true, Folder: true}
			d.Flags = d.Grant.Flag()
		}
	case j.isPinned(d.Path):
		d.Cause, d.Reason = Protected, "it is kept in its place, because something in it is protected"
	case c.Kind == nsinit.Overlay && d.Op == MoveAway && host.kind == unix.S_IFDIR:
		d.Cause, d.Reason = Overlay, "an overlay cannot rename a folder of the host's, though mv can copy it"
		if c.Target == j.plan.Root {
			d.Flags = "--writes direct"
		}
	default:
		return d, false
	}
	return d, true
}

func (j *Judge) isPinned(path string) bool {
	_, pinned := j.pins[path]
	return pinned
}

// judgeMasked judges a path at or beneath a mask.
func (j *Judge) judgeMasked(r Request, path string, c cover) (Denial, bool) {
	isCopy := c.Source != "" // of the host's settings, without their logins
	if isCopy && !r.Op.Writes() || path == c.Target && r.Op <= List && j.hasOwnTree() || hostpath.Within(path, "/proc") {
		return Denial{}, false
	}
	host, err := walk(Request{Path: path, NoFollow: true}, j.host.look)
	if err != nil || !j.hostAllows(r.Op, host) {
		return Denial{}, false
	}
	d := Denial{Path: path, Op: r.Op, Level: policy.LevelView, Cause: Masked}
	if path != c.Target {
		d.Level = policy.LevelNone
	}
	kind := policy.FileRead
	if r.Op.Writes() {
		kind = policy.FileWrite
	}
	switch {
	case slices.ContainsFunc(j.plan.Masks, func(m masks.Mask) bool { return m.Path == c.Target }):
		verdict := j.plan.Policy.CheckFile(policy.Capability{Kind: kind, Value: path}, host.kind == unix.S_IFDIR)
		d.Reason, d.Flags = verdict.Rule, verdict.Flag
		if r.Op >= Remove && path == c.Target {
			d.Flags, d.Advice = "", "do that outside the sandbox" // a grant is a mount too, and cannot be replaced
		} else if d.Flags == "" {
			d.Advice = "if the command needs it, leave out that mask"
		}
	case host.kind == unix.S_IFSOCK:
		d.Cause, d.Reason = Socket, "it is a socket of the host's"
		j.offer(&d, path, host)
	default:
		d.Cause, d.Reason = Protected, "isolate covers it, because it holds logins or isolate's own files"
	}
	j.withholdKeys(&d, path)
	return d, true
}

// judgePrivate judges a place where the sandbox has a folder of its own, or nothing.
func (j *Judge) judgePrivate(r Request, at place, c cover) (Denial, bool) {
	if j.plan.System != nil && c.Target == "" {
		if d, denied, decided := j.judgeImage(r, at); decided {
			return d, denied
		}
	}
	if j.worksPrivately(r.Op, at, c) {
		return Denial{}, false
	}
	host, err := walk(Request{Path: at.path, NoFollow: r.NoFollow}, j.host.look)
	d := Denial{Path: host.path, Op: r.Op, Cause: NotShown, Reason: "it is not in the sandbox"}
	if r.Op == MakeFolder && at.kind == 0 && host.kind == unix.S_IFDIR {
		d.Op = Write // the program is about to fill it
	} else if r.Op == MakeFolder && host.missing != "" && host.path == at.path {
		host.path, at.path = host.missing, host.missing
	}
	switch {
	case errors.Is(err, errNotLookedUp) && !hostpath.Within(host.path, "/proc") && at.kind == 0:
		d.Reason += ", and was not looked for on the host, where it would be on an automount or on FUSE"
	case err != nil || !j.hostAllows(d.Op, host):
		return d, false
	case hostpath.WithinAny(host.path, j.plan.UnshownMasks):
		// Granting the path by name would let it out of the mask.
		d.Cause, d.Reason, d.Advice = Masked, "a masked symlink leads there", "if the command needs it, leave out that mask"
		j.withholdKeys(&d, at.path)
		return d, true
	case isDevice(host.kind):
		d.Cause, d.Reason = Device, "the device is not in the sandbox"
	case host.kind == unix.S_IFSOCK:
		d.Cause, d.Reason = Socket, "the socket is not in the sandbox"
	case at.kind != 0 && j.hasOwnTree():
		d.Cause, d.Level, d.Reason = ReadOnly, policy.LevelRead, "the sandbox has a read-only stand-in for it"
	case host.kind == 0:
		d.Reason = "its folder is not in the sandbox"
	}
	j.offer(&d, at.path, host)
	return d, true
}

// worksPrivately reports whether the sandbox's own files are enough for an operation.
func (j *Judge) worksPrivately(op Op, at place, c cover) bool {
	switch {
	case c.Kind == nsinit.Divert || c.Kind == nsinit.Proc:
		return true
	case !j.hasOwnTree():
		return op == Look || c.Target != ""
	case at.kind != 0:
		return !op.Writes() || c.Writable || op == CreateNew || op == MakeFolder || isSpecial(at.kind)
	}
	return op.Creates() && at.canBeCreated() && c.Writable
}

// hostAllows reports whether the operation could succeed outside the sandbox.
func (j *Judge) hostAllows(op Op, host place) bool {
	switch {
	case host.kind == 0 && (!op.Creates() || !host.canBeCreated()), host.kind != 0 && (op == CreateNew || op == MakeFolder):
		return false
	case changesFolder(op, host):
		return j.host.allows(filepath.Dir(host.path), unix.W_OK)
	case host.kind == unix.S_IFLNK || op == Look:
		return true
	case op == Connect:
		return host.kind == unix.S_IFSOCK && j.host.allows(host.path, unix.W_OK)
	case op.Writes():
		return j.host.allows(host.path, unix.W_OK)
	case op == Execute:
		return j.host.allows(host.path, unix.X_OK)
	}
	return (op != List || host.kind == unix.S_IFDIR) && j.host.allows(host.path, unix.R_OK)
}

// changesFolder reports whether an operation adds a name to the place's folder, or takes one from it.
func changesFolder(op Op, host place) bool { return op > Create || op == Create && host.kind == 0 }

// writtenBy returns the path whose mode decides an operation that writes.
func writtenBy(op Op, host place) string {
	if changesFolder(op, host) {
		return filepath.Dir(host.path)
	}
	return host.path
}

// levelOf returns the level of a path that is shown.
func (j *Judge) levelOf(path string, isDir, writable bool) policy.Level {
	level := policy.LevelRead
	if writable {
		level = policy.LevelWrite
	}
	if rel, ok := j.plan.Relative(path); ok && j.rules != nil {
		level = min(level, j.rules.Level(rel, isDir))
	}
	return level
}

func isDevice(kind uint32) bool { return kind == unix.S_IFCHR || kind == unix.S_IFBLK }

func isSpecial(kind uint32) bool {
	return isDevice(kind) || kind == unix.S_IFIFO || kind == unix.S_IFSOCK
}

// judgeAbstractSocket denies the names that the host has bound, since the sandbox has a
// network namespace of its own.
func judgeAbstractSocket(r Request) (Denial, bool) {
	table, _ := os.ReadFile("/proc/self/net/unix") // it is missing only where there are no Unix sockets
	return Denial{
		Path: r.Path, Op: r.Op, Cause: Socket, Reason: "the host's abstract sockets are not in the sandbox",
		Advice: "have the server listen on a path, and show that with --ro",
	}, strings.Contains(string(table), " "+r.Path+"\n")
}
