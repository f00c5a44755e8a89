package audit

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// TestMain turns the test binary into a writer when a test starts it as one.
func TestMain(m *testing.M) {
	path := os.Getenv("AUDIT_TEST_LOG")
	if path == "" {
		os.Exit(m.Run())
	}
	if err := write(Log{Path: path, RotateSize: 20_000}, os.Args[1]); err != nil {
		panic(err)
	}
	syscall.Exit(0) // os.Exit sleeps for a second under the race detector
}

func write(l Log, role string) error {
	switch role {
	case "once":
		return l.Append("", "", run()...)
	case "busy":
		big := Violation{Detail: strings.Repeat("x", 9000)}
		for range 2000 {
			if err := l.Append("", "", big, big, big); err != nil {
				return err
			}
			_, _ = os.Stdout.WriteString(".")
		}
		return nil
	}
	return fillDisk(l.Path)
}

// fillDisk runs in a mount namespace of its own.
func fillDisk(dir string) error {
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"); err != nil {
		return err
	}
	l := Log{Path: dir + "/audit.jsonl", RotateSize: 20_000}
	err := os.WriteFile(dir+"/ballast", make([]byte, 16<<10), 0o600)
	var count uint64
	for ; err == nil && count < 1000; count += 3 {
		err = l.Append("", "", run()...)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		return errors.Join(errors.New("the disk did not fill"), err)
	}
	full, fullErr := l.Verify()
	err = errors.Join(fullErr, os.Remove(dir+"/ballast"), l.Append("", "", run()...))
	freed, freedErr := l.Verify()
	if full.Count != count-3 || freed.Count != count {
		return errors.Join(errors.New("entries were lost"), err, freedErr)
	}
	return errors.Join(err, freedErr)
}

func writer(t *testing.T, path, role string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", role)
	cmd.Env, cmd.Stderr = []string{"AUDIT_TEST_LOG=" + path}, os.Stderr
	return cmd
}

func TestHundredProcesses(t *testing.T) {
	l := filled(t, 1, 0)
	var writers []*exec.Cmd
	for range 100 {
		cmd := writer(t, l.Path, "once")
		must(t, cmd.Start())
		writers = append(writers, cmd)
	}
	_, err := l.Verify() // while they write
	must(t, err)
	for _, cmd := range writers {
		must(t, cmd.Wait())
	}
	wantSound(t, l, 303)
}

func TestKilledWriters(t *testing.T) {
	l := filled(t, 0, 0)
	unfinished := 0
	for i := range 20 {
		cmd := writer(t, l.Path, "busy")
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		_, err = out.Read(make([]byte, 1))
		must(t, err)
		// Aim for a write in progress. A miss is still a fair kill.
		for range 200 * i {
			if bytes.Contains(read(t, l.headPath()), []byte("pending")) {
				break
			}
		}
		must(t, cmd.Process.Kill())
		_ = cmd.Wait()
		if bytes.Contains(read(t, l.headPath()), []byte("pending")) {
			unfinished++
		}
	}
	if got, err := l.Verify(); err != nil || got.Count < 60 || got.Count%3 != 0 {
		t.Errorf("Verify = %d entries, %v", got.Count, err)
	}
	t.Logf("%d of 20 writers died in mid-write", unfinished)
}

func TestFullDisk(t *testing.T) {
	cmd := writer(t, t.TempDir(), "fill")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	must(t, cmd.Run())
}
