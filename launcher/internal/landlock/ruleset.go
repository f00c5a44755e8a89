package landlock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	kernel "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// The rights that a tree can have, and those that only some ABIs know.
const (
	reading = kernel.AccessFSExecute | kernel.AccessFSReadFile | kernel.AccessFSReadDir
	writing = reading | kernel.AccessFSWriteFile | truncate | resolveUnix | kernel.AccessFSRefer |
		kernel.AccessFSRemoveDir | kernel.AccessFSRemoveFile |
		kernel.AccessFSMakeDir | kernel.AccessFSMakeReg | kernel.AccessFSMakeSock | kernel.AccessFSMakeFifo | kernel.AccessFSMakeSym
	driving = kernel.AccessFSReadFile | kernel.AccessFSReadDir | kernel.AccessFSWriteFile | truncate | kernel.AccessFSIoctlDev
	// ofFiles are the rights that a rule for anything but a folder may name.
	ofFiles = kernel.AccessFSExecute | kernel.AccessFSReadFile | kernel.AccessFSWriteFile | truncate | kernel.AccessFSIoctlDev | resolveUnix

	truncate     = kernel.AccessFSTruncate
	resolveUnix  = kernel.AccessFSResolveUnix
	scopeSignals = kernel.ScopeSignal
)

// handledBy returns all that a ruleset denies unless a rule allows it. The network is not
// among it, since Landlock knows ports and no addresses.
func handledBy(abi int, single bool) (attr kernel.RulesetAttr) {
	for _, row := range [...]struct {
		abi           int
		files, scopes uint64
		// parts is set for what would part the commands of one sandbox from each other too,
		// as each has a domain of its own.
		parts bool
	}{
		{abi: 2, files: kernel.AccessFSRefer<<1 - 1},
		{abi: 3, files: truncate},
		{abi: 5, files: kernel.AccessFSIoctlDev},
		{abi: 6, scopes: scopeSignals | kernel.ScopeAbstractUnixSocket, parts: true},
		{abi: 9, files: resolveUnix, parts: true},
	} {
		if abi >= row.abi && (single || !row.parts) {
			attr.HandledAccessFS |= row.files
			attr.Scoped |= row.scopes
		}
	}
	return attr
}

// A ruleset is what commands are restricted by.
type ruleset struct {
	file    *os.File
	handled kernel.RulesetAttr
	// trees are those that exist, each with its resolved path.
	trees []tree
}

func newRuleset(abi int, single bool, trees []tree) (*ruleset, error) {
	r := &ruleset{handled: handledBy(abi, single)}
	fd, err := kernel.LandlockCreateRuleset(&r.handled, 0)
	if err != nil {
		return nil, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	r.file = os.NewFile(uintptr(fd), "landlock")
	for _, t := range trees {
		if err := r.addTree(t); err != nil && (!t.mount.Optional || !isOutOfReach(err)) {
			r.file.Close()
			return nil, fmt.Errorf("cannot allow %s: %w", report.Printable(t.path), err)
		}
	}
	return r, nil
}

func isOutOfReach(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, fs.ErrPermission)
}

func (r *ruleset) addTree(t tree) error {
	fd, err := hostpath.OpenAt(unix.AT_FDCWD, t.path, unix.O_PATH)
	if t.mount.System && errors.Is(err, unix.ELOOP) {
		var way hostpath.Resolved
		if way, err = hostpath.Resolve(t.path); err == nil {
			t.path = way.Path
			fd, err = hostpath.OpenAt(unix.AT_FDCWD, t.path, unix.O_PATH)
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if m := t.mount; m.Dev|m.Ino != 0 && (m.Dev != st.Dev || m.Ino != st.Ino) {
		return errors.New("it was replaced while the sandbox was starting")
	}
	r.trees = append(r.trees, t)
	return r.allowExcept(fd, st.Mode, t.path, t)
}

// allowExcept allows what fd has open at path, but for the holes of t. Around a hole each
// entry gets its own rule, so one that the host adds there later is not allowed.
func (r *ruleset) allowExcept(fd int, mode uint32, path string, t tree) error {
	if mode&unix.S_IFMT != unix.S_IFDIR {
		return r.allow(fd, t.access&ofFiles)
	}
	if !slices.ContainsFunc(t.holes, func(hole string) bool { return hostpath.Within(hole, path) }) {
		return r.allow(fd, t.access)
	}
	// The right to list reaches into the holes too.
	if !slices.ContainsFunc(t.unlisted, func(hole string) bool { return hostpath.Within(hole, path) }) {
		if err := r.allow(fd, kernel.AccessFSReadDir); err != nil {
			return err
		}
	}
	for _, e := range hostpath.List(path) {
		if inner := path + "/" + e.Name(); e.Type() != fs.ModeSymlink && !slices.Contains(t.holes, inner) {
			if err := r.allowEntry(fd, e.Name(), inner, t); err != nil && !isOutOfReach(err) {
				return err
			}
		}
	}
	return nil
}

func (r *ruleset) allowEntry(dir int, name, path string, t tree) error {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	return r.allowExcept(fd, st.Mode, path, t)
}

func (r *ruleset) allow(fd int, access uint64) error {
	return kernel.LandlockAddPathBeneathRule(int(r.file.Fd()), &kernel.PathBeneathAttr{AllowedAccess: access & r.handled.HandledAccessFS, ParentFd: fd}, 0)
}

// allowStreams lets later commands open c's terminal, the files that c is given to read, and
// this program if c is to run it. After a failure they cannot, which is safe.
func (r *ruleset) allowStreams(c *nsinit.Command) {
	allow := func(path string, kind uint32, access uint64) {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		defer unix.Close(fd)
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == kind {
			_ = r.allow(fd, access&ofFiles)
		}
	}
	if c.Terminal != nil {
		allow(procPath(c.Terminal), unix.S_IFCHR, driving)
	}
	for _, f := range c.Files {
		if f != nil {
			allow(procPath(f), unix.S_IFREG, kernel.AccessFSReadFile) // a file to write is never passed itself
		}
	}
	if c.Program == "/proc/self/exe" {
		allow(c.Program, unix.S_IFREG, reading)
	}
}

// leadsTo reports whether a resolved path is in a tree, or is a folder above one.
func (r *ruleset) leadsTo(path string) bool {
	return slices.ContainsFunc(r.trees, func(t tree) bool {
		return hostpath.Within(t.path, path) || hostpath.Within(path, t.path) && !hostpath.WithinAny(path, t.holes)
	})
}
