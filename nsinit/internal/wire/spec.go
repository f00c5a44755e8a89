package wire

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp"
)

// OwnFolder holds what backs masks and scratch layers. Commands cannot enter it, as its
// mode is 0.
const OwnFolder = "/.isolate"

// Spec describes a sandbox as plain data.
type Spec struct {
	Hostname string
	// Image, if set, is an Overlay that is the root, in the place of an empty folder. What
	// it has in the way of a mount is replaced.
	Image *Mount
	// Mounts are carried out in order, so parents come before their children.
	Mounts []Mount
	// ScratchSize caps the bytes in all Scratch folders together; 0 leaves the
	// kernel's default of half the memory.
	ScratchSize int64
	Filters     seccomp.Filters
	// Network is nil for a sandbox that has only its loopback.
	Network *Network
	// Ruleset is the Landlock ruleset of a sandbox without namespaces, for which only Filters
	// and Private count besides. A rule that is added to it later holds for later commands.
	Ruleset *os.File
	// Private, if set, is a host folder that the supervisor keeps open, and removes when the
	// sandbox ends.
	Private *os.File
	// Mark is a multiple of 1<<32 that no other sandbox has. See [MarkResource].
	Mark uint64
}

// MarkResource is a resource limit that the kernel no longer applies, and that processes
// inherit. Without namespaces it says whose a process is: its value is [Spec.Mark] plus the
// number of the command. The filter must keep commands from changing it.
const MarkResource = unix.RLIMIT_LOCKS

func codeSpec(c *codec, s *Spec) {
	text(c, &s.Hostname)
	optional(c, &s.Image, codeMount)
	list(c, &s.Mounts, codeMount)
	number(c, &s.ScratchSize)
	text(c, &s.Filters.Init)
	list(c, &s.Filters.Command, text)
	optional(c, &s.Network, codeNetwork)
	file(c, &s.Ruleset)
	file(c, &s.Private)
	number(c, &s.Mark)
}

// MountKind says what a [Mount] puts at its target.
type MountKind uint8

// The kinds of [Mount].
const (
	Bind    MountKind = iota // the host path Source, with the mounts beneath it
	Device                   // the same, where device nodes work
	Scratch                  // a private writable folder with permissions Mode
	Folder                   // an empty folder
	File                     // a file that holds Source, with permissions Mode unless that is 0
	Symlink                  // a link to Source
	Proc                     // the sandbox's own /proc
	Ptys                     // the sandbox's own /dev/pts
	Pin                      // what is there, made impossible to rename or remove
	Mask                     // something empty, or a file that holds Source, over what is there
	Overlay                  // the host folders Lower, with writes going to Upper
	Fuse                     // a FUSE filesystem, whose device is sent over Channel to be served
	Reopen                   // what is there, writable although the mount around it is not
	Divert                   // a link to Source, over the file that is there
)

// Mount is one step in building the sandbox's file tree. Its paths are absolute,
// and no symlink in them is followed.
type Mount struct {
	Kind   MountKind
	Target string
	Source string
	// Mode holds the permissions of a Scratch, or of a Mask on a file, which has 0644 by default.
	Mode uint32
	// Writable applies to Bind, Proc, Pin and Overlay. A Pin never adds write access.
	Writable bool
	// Optional skips the step when its source or its target does not exist.
	Optional bool
	// Private allows later steps to create their targets in this Bind or Overlay.
	// In any other host folder, nothing is ever created.
	Private bool
	// System says that only the host's root controls the paths of a Bind, Device,
	// Pin or Mask, so that they may be mounted by name, following symlinks. Mode
	// must then be S_IFDIR if Source is a folder.
	System bool
	// Dev and Ino, unless both are 0, are what Source must turn out to be.
	Dev, Ino uint64
	// Lower, topmost first, Upper and Work are the layers of an Overlay. With no
	// Upper, writes go to scratch space.
	Lower       []string
	Upper, Work string
	// Channel is a Unix socket.
	Channel *os.File
}

func codeMount(c *codec, m *Mount) {
	number(c, &m.Kind)
	text(c, &m.Target)
	text(c, &m.Source)
	number(c, &m.Mode)
	flag(c, &m.Writable)
	flag(c, &m.Optional)
	flag(c, &m.Private)
	flag(c, &m.System)
	number(c, &m.Dev)
	number(c, &m.Ino)
	list(c, &m.Lower, text)
	text(c, &m.Upper)
	text(c, &m.Work)
	file(c, &m.Channel)
}

// SameMounts reports whether two lists have equal mounts in the same order, none of which has a Channel.
func SameMounts(a, b []Mount) bool {
	var first, second codec
	list(&first, &a, codeMount)
	list(&second, &b, codeMount)
	return string(first.data) == string(second.data) && len(first.files) == 0
}

// Command describes one process to start in a sandbox.
type Command struct {
	// Program is looked up on the PATH in Env unless it holds a slash.
	Program string
	Argv    []string
	Env     []string
	Dir     string
	// Files become descriptors 0, 1, 2 and so on. Nil stands for /dev/null in the first
	// three, and after them for a descriptor that is closed.
	Files []*os.File
	// Terminal, if set, becomes the controlling terminal. With Background, the
	// command stops when it first needs it, until it is resumed.
	Terminal   *os.File
	Background bool
	// OwnSession makes the command lead a session, as after a login. Without it, the command is
	// a job that the launcher can stop and resume.
	OwnSession bool
	// FollowLeftovers lets a request to terminate or kill the command reach, even after its
	// end, the processes that it has left running.
	FollowLeftovers bool
	// IgnoredSignals has bit N-1 set for each signal N that starts out ignored.
	IgnoredSignals uint64
	Rlimits        []Rlimit
	// CgroupDir (v2) or CgroupTasks (v1) is the cgroup that the command enters.
	CgroupDir   *os.File
	CgroupTasks []*os.File
	// CgroupRootTasks (v1), if set, is an ancestor of that cgroup, which is to be the root
	// of the command's cgroup namespace in its place.
	CgroupRootTasks []*os.File
	// Landlock, if set, is a ruleset that the command is restricted by.
	Landlock *os.File
	// Guard, if set, takes the place of the first of the spec's filters for commands.
	Guard seccomp.Program
	// ExecGate, if set, is a Unix socket. It is sent a seccomp listener that must answer
	// the calls that Guard hands to it. Without a Guard, those are all execve calls, the
	// first one included.
	ExecGate *os.File
	// After Timeout, unless it is 0, the command's processes get SIGTERM, and
	// KillAfter later SIGKILL.
	Timeout, KillAfter time.Duration
}

func codeCommand(c *codec, m *Command) {
	text(c, &m.Program)
	list(c, &m.Argv, text)
	list(c, &m.Env, text)
	text(c, &m.Dir)
	list(c, &m.Files, file)
	file(c, &m.Terminal)
	flag(c, &m.Background)
	flag(c, &m.OwnSession)
	flag(c, &m.FollowLeftovers)
	number(c, &m.IgnoredSignals)
	list(c, &m.Rlimits, codeRlimit)
	file(c, &m.CgroupDir)
	list(c, &m.CgroupTasks, file)
	list(c, &m.CgroupRootTasks, file)
	file(c, &m.Landlock)
	text(c, &m.Guard)
	file(c, &m.ExecGate)
	number(c, &m.Timeout)
	number(c, &m.KillAfter)
}

// Rlimit is one resource limit of setrlimit(2).
type Rlimit struct {
	Resource   int
	Soft, Hard uint64
}

func codeRlimit(c *codec, r *Rlimit) {
	number(c, &r.Resource)
	number(c, &r.Soft)
	number(c, &r.Hard)
}
