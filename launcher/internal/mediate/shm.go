package mediate

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// shmFolder is where the C library keeps POSIX shared memory and semaphores, which Python's
// multiprocessing needs. The host's folder has other programs' too, so Landlock closes it.
const shmFolder = "/dev/shm"

// maxSharedObjects bounds the descriptors that they take.
const maxSharedObjects = 1024

// sharedObjects stand in for the files in shmFolder. Each is a memfd, and has its name only
// here. They serve shm_open and sem_open, and cannot be listed.
type sharedObjects struct {
	mu     sync.Mutex
	byName map[string]file
}

// sharedName returns the name in shmFolder that a path argument has, if it is such a path.
func (r request) sharedName(pathArg int) (name string, ok bool) {
	path, errno := r.Path(r.Args[pathArg])
	name, ok = strings.CutPrefix(path, shmFolder+"/")
	return name, errno == 0 && ok && name != "" && !strings.Contains(name, "/")
}

// inSharedFolder has act answer a call on a name in shmFolder, and leaves others to Landlock.
// act runs with the objects locked.
func inSharedFolder(pathArg int, act func(r request, name string) intercept.Answer) answer {
	return func(r request) intercept.Answer {
		name, ok := r.sharedName(pathArg)
		if !ok {
			return intercept.Pass
		}
		return carriedOut(func(r request) intercept.Answer {
			r.shared.mu.Lock()
			defer r.shared.mu.Unlock()
			return act(r, name)
		})(r)
	}
}

func openShared(flagsArg int) func(request, string) intercept.Answer {
	return func(r request, name string) intercept.Answer {
		flags := r.int(flagsArg)
		_, exists := r.shared.byName[name]
		switch creates := flags&unix.O_CREAT != 0; {
		case exists && creates && flags&unix.O_EXCL != 0:
			return result(unix.EEXIST)
		case !exists && !creates:
			return result(unix.ENOENT)
		case !exists:
			if err := r.shared.add(name, func() (int, error) { return unix.MemfdCreate("shm", unix.MFD_CLOEXEC) }); err != nil {
				return result(err)
			}
		}
		fd, err := unix.Open(r.shared.byName[name].path(), flags&(unix.O_ACCMODE|unix.O_TRUNC)|unix.O_CLOEXEC, 0)
		if err != nil {
			return result(err)
		}
		return r.give(fd, flags&unix.O_CLOEXEC != 0)
	}
}

// linkShared gives an object a second name, by which sem_open publishes a new semaphore.
func linkShared(newPathArg int) func(request, string) intercept.Answer {
	return func(r request, name string) intercept.Answer {
		object, exists := r.shared.byName[name]
		newName, ok := r.sharedName(newPathArg)
		switch _, taken := r.shared.byName[newName]; {
		case !exists:
			return result(unix.ENOENT)
		case !ok:
			return result(unix.EXDEV)
		case taken:
			return result(unix.EEXIST)
		}
		return result(r.shared.add(newName, func() (int, error) { return unix.FcntlInt(uintptr(object), unix.F_DUPFD_CLOEXEC, 0) }))
	}
}

func unlinkShared(r request, name string) intercept.Answer {
	object, exists := r.shared.byName[name]
	if !exists {
		return result(unix.ENOENT)
	}
	object.close()
	delete(r.shared.byName, name)
	return result(nil)
}

// add names the descriptor that open returns. The caller has the lock.
func (o *sharedObjects) add(name string, open func() (int, error)) error {
	if len(o.byName) >= maxSharedObjects {
		return unix.ENOSPC
	}
	fd, err := open()
	if err != nil {
		return err
	}
	if o.byName == nil {
		o.byName = map[string]file{}
	}
	o.byName[name] = file(fd)
	return nil
}

func (o *sharedObjects) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, object := range o.byName {
		object.close()
	}
	o.byName = nil
}
