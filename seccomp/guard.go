package seccomp

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// GuardOptions describe one command's guard. The zero value stands for the guard in
// [Filters.Command].
type GuardOptions struct {
	// NotifyModes hands each chmod that has a set-id bit to a listener, where the plain
	// guard refuses it. The listener must never let such a call continue. Without a
	// listener it fails, and the command can add none.
	NotifyModes bool
	// Notify lists more calls to hand to the listener, where the guard allows them. It
	// implies NotifyModes.
	Notify []Notified
	// SharedHost is for a command that has no namespaces. The guard then also refuses the
	// ways to the host that neither Landlock nor a listener can check. It implies NotifyModes.
	SharedHost bool

	// AnswerChown has the guard answer a chown to any id but UID and GID, which are the
	// only ones mapped, so that the kernel would say EINVAL. Nothing is changed. The
	// call succeeds if UID is root's or if it names one of Groups, and else gets EPERM.
	AnswerChown bool
	UID, GID    int
	Groups      []int
}

// Guard returns the guard that o describes.
func Guard(o GuardOptions) Program {
	guard := Program(guardBPF)
	switch {
	case o.SharedHost:
		guard = alsoNotifying(Program(guardSharedHostBPF), o.Notify)
	case len(o.Notify) > 0:
		guard = alsoNotifying(Program(guardModesBPF), o.Notify)
	case o.NotifyModes:
		guard = Program(guardModesBPF)
	}
	if !o.AnswerChown {
		return guard
	}
	// Loading a filter costs more than its instructions do, so the two are one program.
	return append(program(answerChown(o)), guard...)
}

// The parts of the programs that are put together for each command.
const (
	// Offsets in struct seccomp_data. An argument's low half comes first.
	numberOffset, abiOffset, argsOffset = 0, 4, 16

	load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	save    = unix.BPF_MISC | unix.BPF_TAX
	restore = unix.BPF_MISC | unix.BPF_TXA
	skip    = unix.BPF_JMP | unix.BPF_JA
	ifEqual = unix.BPF_JMP | unix.BPF_JEQ
	ifAnyOf = unix.BPF_JMP | unix.BPF_JSET
)

// chownCall is a call of the chown family. The group follows the owner in its arguments.
type chownCall struct{ number, ownerArg uint32 }

// maxGroups keeps the program well within the kernel's 4096 instructions. A caller
// with more groups is taken to be in every group.
const maxGroups = 1024

// answerChown returns instructions that judge a chown to an id that is not mapped, and
// run on past their end for every other call.
func answerChown(o GuardOptions) []unix.SockFilter {
	type code = []unix.SockFilter
	const unchanged = math.MaxUint32
	succeed := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO}
	refuse := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}

	// The program is built from its end, so that the distance of each jump is known.
	otherOwner, otherGroup := refuse, code{succeed}
	if o.UID == 0 {
		otherOwner = succeed
	} else if len(o.Groups) <= maxGroups {
		otherGroup = nil
		for _, group := range o.Groups {
			otherGroup = append(otherGroup, unix.SockFilter{Code: ifEqual, K: uint32(group), Jf: 1}, succeed)
		}
		otherGroup = append(otherGroup, refuse)
	}
	// This part starts with the owner loaded and the group saved.
	judge := slices.Concat(code{
		{Code: ifEqual, K: unchanged, Jt: 2},
		{Code: ifEqual, K: uint32(o.UID), Jt: 1},
		otherOwner,
		{Code: restore},
		{Code: ifEqual, K: unchanged, Jt: 1},
		{Code: ifEqual, K: uint32(o.GID), Jf: 1},
		{Code: skip, K: uint32(len(otherGroup))},
	}, otherGroup)
	dispatch := code{{Code: skip, K: uint32(len(judge))}}
	for _, call := range chownCalls {
		dispatch = slices.Concat(code{
			{Code: ifEqual, K: call.number, Jf: 4},
			{Code: load, K: argsOffset + 8*(call.ownerArg+1)},
			{Code: save},
			{Code: load, K: argsOffset + 8*call.ownerArg},
			{Code: skip, K: uint32(len(dispatch))},
		}, dispatch)
	}
	return slices.Concat(code{
		{Code: load, K: abiOffset},
		{Code: ifEqual, K: nativeABI, Jt: 1},
		{Code: skip, K: uint32(1 + len(dispatch) + len(judge))},
		{Code: load, K: numberOffset},
	}, dispatch, judge)
}
