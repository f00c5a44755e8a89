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
	b := g.backend
	proc, err := os.OpenRoot("/proc/" + strconv.Itoa(b.PID()) + "/root/proc")
	if err != nil {
		return
	}
	defer proc.Close()
	// Had the sandbox ended, its number could be another process's, and this the host's list.
	// Only a list that does not have this process lacks "self".
	if _, err := proc.Readlink("self"); !errors.Is(err, fs.ErrNotExist) || hasEnded(b) {
		return
	}
	asked := map[int]bool{}
	for deadline := time.Now().Add(stopPatience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		// A process that was still starting may have become git since the last look.
		running := runningGits(proc)
		if len(running) == 0 {
			return
		}
		for _, pid := range running {
			if !asked[pid] {
				asked[pid] = true
				terminate(proc, pid)
			}
		}
	}
}

// runningGits lists parents first. A gc that saw its child die would log a failure, and no
// automatic gc would run for a day.
func runningGits(proc *os.Root) (pids []int) {
	dir, err := proc.Open(".")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // what is not listed is killed
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			stat, _ := proc.ReadFile(name + "/stat") // it may have ended
			if state, isGit := strings.CutPrefix(string(stat), name+" (git) "); isGit && !strings.HasPrefix(state, "Z") {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return pids
}

// terminate signals through the process's folder, since its number means another on the host.
func terminate(proc *os.Root, pid int) {
	if dir, err := proc.Open(strconv.Itoa(pid)); err == nil {
		_ = unix.PidfdSendSignal(int(dir.Fd()), unix.SIGTERM, nil, 0) // it may have ended
		dir.Close()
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
