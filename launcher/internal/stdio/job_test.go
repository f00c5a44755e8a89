package stdio

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const signalerName = "signaler"

// The kernel drops an ignored signal only if the main thread does not block it, as
// it does while it is in a handler. During init, this goroutine has that thread.
func init() {
	if os.Args[0] != signalerName {
		return
	}
	runtime.LockOSThread()
	var set unix.Sigset_t
	set.Val[0] = 1 << (unix.SIGTERM - 1)
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil); err != nil {
		panic(err)
	}
	for range 1000 {
		signalRestOfJob(unix.SIGTERM)
	}
	os.Exit(0)
}

func TestSignalingTheRestOfTheJobSparesThisProcess(t *testing.T) {
	other := exec.Command("sleep", "60")
	other.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	signaler := &exec.Cmd{Path: "/proc/self/exe", Args: []string{signalerName}}
	signaler.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: other.Process.Pid}
	if err := signaler.Run(); err != nil {
		t.Errorf("the sender: %v", err)
	}
	if err := other.Wait(); other.ProcessState.Sys().(syscall.WaitStatus).Signal() != unix.SIGTERM {
		t.Errorf("the other process: %v", err)
	}
}
