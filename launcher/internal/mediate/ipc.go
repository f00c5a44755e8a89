package mediate

import (
	"maps"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// An ipcKind is one of System V's three kinds of object.
type ipcKind struct {
	getCall, controlCall int
	// flagsArg is an argument of getCall, and commandArg one of controlCall.
	flagsArg, commandArg int
}

var (
	sharedMemory  = ipcKind{unix.SYS_SHMGET, unix.SYS_SHMCTL, 2, 1}
	semaphores    = ipcKind{unix.SYS_SEMGET, unix.SYS_SEMCTL, 2, 2}
	messageQueues = ipcKind{unix.SYS_MSGGET, unix.SYS_MSGCTL, 1, 1}
)

// maxIPCObjects leaves most of the host's ids to others.
const maxIPCObjects = 1024

// An ipcName is a key or an id.
type ipcName struct {
	kind   ipcKind
	number int
}

// ipcObjects are those that the sandbox made. To the kernel they are all private, and their
// keys are known only here, so the host's keys neither show nor collide.
type ipcObjects struct {
	mu    sync.Mutex
	byKey map[ipcName]int
	// removed has each id. Shared memory can be attached after its removal, until its last use.
	removed map[ipcName]bool
}

// get carries out shmget, semget or msgget.
func (k ipcKind) get(r request) intercept.Answer {
	o, key, flags := &r.ipc, ipcName{k, r.int(0)}, r.int(k.flagsArg)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byKey == nil {
		o.byKey, o.removed = map[ipcName]int{}, map[ipcName]bool{}
	}
	maps.DeleteFunc(o.removed, func(id ipcName, removed bool) bool { return removed && !lingers(id) })
	switch id, exists := o.byKey[key]; {
	case exists && flags&unix.IPC_CREAT != 0 && flags&unix.IPC_EXCL != 0:
		return result(unix.EEXIST)
	case exists:
		return value(id, nil)
	case key.number != unix.IPC_PRIVATE && flags&unix.IPC_CREAT == 0:
		return result(unix.ENOENT)
	case len(o.removed) >= maxIPCObjects:
		return result(unix.ENOSPC)
	}
	// Other users get no access, as they would get none to a namespace's objects.
	args := r.Args
	args[k.flagsArg] &^= 0o077
	id, _, errno := unix.Syscall(uintptr(k.getCall), unix.IPC_PRIVATE, uintptr(args[1]), uintptr(args[2]))
	if errno != 0 {
		return result(errno)
	}
	o.removed[ipcName{k, int(id)}] = false
	if key.number != unix.IPC_PRIVATE {
		o.byKey[key] = int(id)
	}
	return value(int(id), nil)
}

// use allows a call whose first argument is the id of one of the sandbox's objects.
func (k ipcKind) use(r request) intercept.Answer {
	o, id := &r.ipc, ipcName{k, r.int(0)}
	o.mu.Lock()
	defer o.mu.Unlock()
	if removed, own := o.removed[id]; !own || removed && !lingers(id) {
		return result(unix.EINVAL)
	}
	if r.Number != k.controlCall || r.int(k.commandArg) != unix.IPC_RMID {
		return intercept.Pass
	}
	o.removed[id] = true
	maps.DeleteFunc(o.byKey, func(key ipcName, number int) bool { return ipcName{key.kind, number} == id })
	return result(remove(id))
}

// lingers reports whether an id that was removed still stands for the same shared memory.
func lingers(id ipcName) bool {
	if id.kind != sharedMemory {
		return false
	}
	var facts unix.SysvShmDesc
	_, err := unix.SysvShmCtl(id.number, unix.IPC_STAT, &facts)
	return err == nil && int(facts.Cpid) == os.Getpid()
}

func remove(id ipcName) error {
	args := [3]uintptr{uintptr(id.number)}
	args[id.kind.commandArg] = unix.IPC_RMID
	_, _, errno := unix.Syscall(uintptr(id.kind.controlCall), args[0], args[1], args[2])
	return asError(errno)
}

func (o *ipcObjects) removeAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, removed := range o.removed {
		if !removed {
			_ = remove(id) // it fails only if the host has removed it
		}
	}
	o.byKey, o.removed = nil, nil
}
