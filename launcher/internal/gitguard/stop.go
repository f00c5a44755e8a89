package gitguard

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
)

// stopPatience is how long git gets to remove its locks.
const stopPatience = time.Second

// StopGit asks each git that is still running in the sandbox to end, and waits for that. Git
// then removes its lock files. Killed with the sandbox, a gc in the background would leave
// them, and they would stop git on the host.
func (g *Guard) StopGit() {
	if g == nil || g.backend == nil {
		return
	}
	proc, ok := openProc(g.backend)
	if !ok {
		return
	}
	defer proc.Close()
	asked, known := map[string]bool{}, map[string]bool{}
	for began := time.Now(); time.Since(began) < stopPatience; time.Sleep(5 * time.Millisecond) {
		// A process that was still starting may have become git since the last look.
		running := runningGits(proc)
		if len(running) == 0 {
			return
		}
		g.gitMayHaveDied.Store(true)
		running = slices.DeleteFunc(running, func(pid string) bool { return asked[pid] })
		// All are paused first. A gc that saw its child die would log a failure, and no
		// automatic gc would run for a day.
		pause(proc, running)
		// Git forgets a lock that it is just making when the signal comes, so that can wait.
		if anyNew := noteLocks(proc, running, known); !anyNew || time.Since(began) > stopPatience/2 {
			signal(proc, running, unix.SIGTERM)
			for _, pid := range running {
				asked[pid] = true
			}
		}
		signal(proc, running, unix.SIGCONT)
	}
}

// procFolder is a /proc that lists a sandbox's processes.
type procFolder struct {
	*os.Root
	// owns tells them from the host's, if it lists those too.
	owns func(pid string) bool
}

func openProc(b backend.Backend) (proc procFolder, ok bool) {
	if shared, isShared := b.(backend.AmongHostProcesses); isShared {
		root, err := os.OpenRoot("/proc")
		return procFolder{root, func(name string) bool {
			pid, err := strconv.Atoi(name)
			return err == nil && shared.Supervises(pid)
		}}, err == nil
	}
	root, err := os.OpenRoot("/proc/" + strconv.Itoa(b.PID()) + "/root/proc")
	if err != nil {
		return proc, false
	}
	// Had the sandbox ended, its number could be another process's, and this the host's list.
	// Only a list that does not have this process lacks "self".
	if _, err := root.Readlink("self"); !errors.Is(err, fs.ErrNotExist) || hasEnded(b) {
		root.Close()
		return proc, false
	}
	return procFolder{root, func(string) bool { return true }}, true
}

func runningGits(proc procFolder) []string {
	entries, _ := fs.ReadDir(proc.FS(), ".") // what is not listed is killed
	var pids []string
	for _, e := range entries {
		if state := gitState(proc, e.Name()); state != 0 && state != 'Z' {
			pids = append(pids, e.Name())
		}
	}
	return pids
}

// gitState returns the letter for a process's state, or 0 if it is not git or has gone.
func gitState(proc procFolder, pid string) byte {
	if pid[0] > '9' || !proc.owns(pid) {
		return 0
	}
	stat, _ := proc.ReadFile(pid + "/stat")
	if state, isGit := strings.CutPrefix(string(stat), pid+" (git) "); isGit && state != "" {
		return state[0]
	}
	return 0
}

// pause stops the processes, and waits a little for each to finish its system call.
func pause(proc procFolder, pids []string) {
	signal(proc, pids, unix.SIGSTOP)
	isBusy := func(pid string) bool { return strings.IndexByte("RSD", gitState(proc, pid)) >= 0 }
	for began := time.Now(); time.Since(began) < stopPatience/10 && slices.ContainsFunc(pids, isBusy); {
		time.Sleep(time.Millisecond)
	}
}

// noteLocks adds the lock files that the processes have open to known, and reports whether any was new.
func noteLocks(proc procFolder, pids []string, known map[string]bool) (anyNew bool) {
	for _, pid := range pids {
		descriptors, _ := fs.ReadDir(proc.FS(), pid+"/fd") // it may have ended
		for _, fd := range descriptors {
			if path, _ := proc.Readlink(pid + "/fd/" + fd.Name()); strings.HasSuffix(path, ".lock") && !known[pid+path] {
				known[pid+path], anyNew = true, true
			}
		}
	}
	return anyNew
}

// signal goes through each process's folder, since its number means another on the host.
func signal(proc procFolder, pids []string, sig unix.Signal) {
	for _, pid := range pids {
		if dir, err := proc.Open(pid); err == nil {
			if proc.owns(pid) {
				_ = unix.PidfdSendSignal(int(dir.Fd()), sig, nil, 0) // it may have ended
			}
			dir.Close()
		}
	}
}

func hasEnded(b backend.Backend) bool {
	select {
	case <-b.Gone():
		return true
	default:
		return false
	}
}

// clearGCLock removes the gc.pid of a gc that was killed in a sandbox, as by a memory limit. It
// names the sandbox as its machine, so git on the host would believe it for twelve hours.
func clearGCLock(gitFolder string) {
	dir, err := hostpath.Open(gitFolder, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer dir.Close()
	if text, _ := gitmeta.ReadIn(dir, "gc.pid"); strings.HasSuffix(strings.TrimSpace(text), " "+plan.Hostname) {
		_ = unix.Unlinkat(int(dir.Fd()), "gc.pid", 0) // if it stays, git names it
	}
}
