package seccomp

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestI386CallKillsTheProcess(t *testing.T) {
	if os.Getenv(childEnv) == "" {
		out, err := child(t).CombinedOutput()
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !strings.Contains(string(out), "control passed") || !ok || exit.Sys().(syscall.WaitStatus).Signal() != unix.SIGSYS {
			t.Errorf("got %v, want SIGSYS after the control\n%s", err, out)
		}
		return
	}
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE|unix.PROT_EXEC, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	copy(page, []byte{0xb8, 20, 0, 0, 0, 0xcd, 0x80, 0xc3}) // mov eax, 20; int 0x80; ret
	closure := &struct{ code *byte }{&page[0]}
	getpid := *(*func() int32)(unsafe.Pointer(&closure))
	if got := getpid(); int(got) != os.Getpid() {
		t.Fatalf("control: i386 getpid gave %d", got)
	}
	fmt.Println("control passed")
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil { // no core file
		t.Fatal(err)
	}
	mustLoad(t, embeddedStack(t, "guard")...)
	getpid()
}
