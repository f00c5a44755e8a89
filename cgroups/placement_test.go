//go:build cgroup2

package cgroups

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// These tests build cgroup trees from the top, so they are for root in the
// virtual machine of `go run ./e2e/vm v2`.

const callerEnv = "CGROUPS_TEST_OPTIONS"

// TestMain lets the test binary play the caller: it creates two groups, and
// prints where they went and where a process that enters one finds itself.
func TestMain(m *testing.M) {
	var o Options
	if json.Unmarshal([]byte(os.Getenv(callerEnv)), &o) != nil {
		os.Exit(m.Run())
	}
	var groups []*Group
	for _, o.Name = range []string{"isolate-a", "isolate-b"} {
		g, err := Create(o)
		if err != nil {
			fmt.Println(err)
			return
		}
		groups = append(groups, g)
		dir, _, _ := g.Entry()
		cat := exec.Command("cat", "/proc/self/cgroup")
		cat.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
		fmt.Printf("%s pids=%d\n", strings.TrimSpace(string(must(cat.Output()))), g.Pids())
	}
	for _, g := range groups {
		if err := g.Remove(); err != nil {
			panic(err)
		}
	}
	// As a server does: the first and the last group come and go at any time.
	var clients sync.WaitGroup
	for range 3 {
		clients.Go(func() {
			for range 4 {
				o := o
				o.Name = newName()
				g := must(Create(o))
				if o.Limits.Memory > 0 && must(readNumber(g.folders[0].path, "memory.max", "")) != o.Limits.Memory {
					panic("the limit was lost")
				}
				if err := g.Remove(); err != nil {
					panic(err)
				}
			}
		})
	}
	clients.Wait()
}

func TestPlacement(t *testing.T) {
	limited := Options{Limits: Limits{Memory: 64 * mib}, DefaultPids: 100}
	plain := Options{DefaultPids: 100}
	const (
		all             = "echo +pids +memory +cpu >cgroup.subtree_control; "
		stranger, alone = true, false
	)
	for _, c := range []struct {
		name, setup, own string
		company          bool
		uid              uint32
		Options
		want string // where the groups go, or the error
	}{
		{"alone in its cgroup", all + "mkdir a", "a", alone, 0, limited, "/a/isolate-b pids=100"},
		{"alone under a limit", all + "mkdir a; echo 1G >a/memory.max", "a", alone, 0, limited, "/a/isolate-b pids=100"},
		{"in company", "mkdir a", "a", stranger, 0, limited, "TOP/isolate-b pids=100"},
		{"in company under a pids cap", all + "mkdir a; echo 50 >a/pids.max", "a", stranger, 0, limited, "TOP/isolate-b pids=50"},
		{"in company under a memory limit", all + "mkdir a; echo 1G >a/memory.max", "a", stranger, 0, limited, "would not bind the sandbox"},
		{"in company under a CPU limit", all + "mkdir a; echo 90000 >a/cpu.max", "a", stranger, 0, limited, "would not bind the sandbox"},
		{"in company under a limit, asking nothing", all + "mkdir a; echo 1G >a/memory.max", "a", stranger, 0, plain, "/a/isolate-b pids=0"},
		{"systemd's unit", all + "mkdir a.service", "a.service", alone, 0, limited, "has not delegated it"},
		{"systemd's unit, asking nothing", all + "mkdir a.service", "a.service", alone, 0, plain, "no cgroup is available"},
		{"delegated unit", all + "mkdir -p marked.service/a", "marked.service/a", stranger, 0, limited, "/marked.service/isolate-b pids=100"},
		{"delegated unit, in company", all + "mkdir marked.service", "marked.service", stranger, 0, limited, "holds other processes"},
		{"user's systemd", all + "mkdir -p user@1000.service/a.scope; chown -R 1000 user@*", "user@1000.service/a.scope", alone, 1000, limited, "has not delegated it"},
		{"unit given to a user", all + "mkdir a.service; chown -R 1000 a.service", "a.service", alone, 1000, limited, "/a.service/isolate-b pids=100"},
		{"not the user's", all + "mkdir a", "a", alone, 1000, limited, "not delegated to this user"},
		{"controller withheld", "echo +pids >cgroup.subtree_control; mkdir a; chown -R 1000 a", "a", alone, 1000, limited, "memory controller is not available"},
		{"named parent", all + "mkdir a b", "a", alone, 0, Options{Parent: "../b", Limits: Limits{Pids: 7}}, "/b/isolate-b pids=7"},
		{"named parent out of reach", all + "mkdir a b; chown -R 1000 a b", "a", alone, 1000, Options{Parent: "../b"}, "may not move processes"},
	} {
		t.Run(c.name, func(t *testing.T) {
			top := must(os.MkdirTemp(usualMount, "placement"))
			check(t, os.Chmod(top, 0o755))
			defer func() { check(t, must(lockFolder(top, true, 0)).remove(patience)) }()
			setup := exec.Command("sh", "-ec", c.setup)
			setup.Dir = top
			check(t, setup.Run())
			_ = unix.Setxattr(top+"/marked.service", "user.delegate", []byte("1"), 0) // where there is one
			own := must(os.Open(path.Join(top, c.own)))
			defer own.Close()
			attr := &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(own.Fd())}
			if c.company {
				sleep := exec.Command("sleep", "60")
				sleep.SysProcAttr = attr
				check(t, sleep.Start())
				go sleep.Wait() //nolint:errcheck // it is killed with the tree
			}

			attr.Credential = &syscall.Credential{Uid: c.uid, Gid: c.uid}
			caller := exec.Command(must(os.Executable()))
			caller.SysProcAttr = attr
			caller.Env = append(os.Environ(), fmt.Sprintf(`%s={"Parent":%q,"DefaultPids":%d,"Limits":%s}`, callerEnv, c.Parent, c.DefaultPids, must(json.Marshal(c.Limits))))
			out, err := caller.CombinedOutput()
			if want := strings.Replace(c.want, "TOP", path.Base(top), 1); err != nil || !strings.Contains(string(out), want) {
				t.Errorf("%v: %swant %q", err, out, want)
			}
			if left, on := countChildren(own.Name()), must(readText(own.Name(), "cgroup.subtree_control")); left != 0 || on != "" {
				t.Errorf("the caller's cgroup was left with %d children and controllers %q", left, on)
			}
		})
	}
}
