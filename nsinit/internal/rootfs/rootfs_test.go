package rootfs_test

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/rootfs"
	"github.com/isolate/isolate/nsinit/internal/wire"
)

// hostVariable holds the host folder of a test that has been re-executed.
const hostVariable = "ROOTFS_TEST_HOST"

// host is a temporary folder that stands for the host's files. It is held open, so a
// test can still look at it after Enter has replaced the root.
type host struct {
	*os.Root
	path string
}

// inNamespaces re-executes the test in user and mount namespaces of its own, since Enter
// changes the root of the whole process. There, body gets a host folder with these files:
//
//	ws/file  ws/sub/file  outside/file  link -> outside  ws/link -> ../outside
//
// Each file holds its own name.
func inNamespaces(t *testing.T, body func(*testing.T, host)) {
	t.Helper()
	if dir := os.Getenv(hostVariable); dir != "" {
		root, err := os.OpenRoot(dir)
		must(t, err)
		body(t, host{root, dir})
		return
	}
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, name := range []string{"ws/file", "ws/sub/file", "outside/file"} {
		must(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755), os.WriteFile(dir+"/"+name, []byte(name), 0o644))
	}
	must(t, os.Symlink("outside", dir+"/link"), os.Symlink("../outside", dir+"/ws/link"))

	child := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = []string{hostVariable + "=" + dir, "GORACE=atexit_sleep_ms=0"}
	if counters := coverageFolder(); counters != "" {
		child.Args = append(child.Args, "-test.gocoverdir="+counters)
	}
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Errorf("%v\n%s", err, out)
	}
}

// coverageFolder returns where go test -cover wants the counters, or "".
func coverageFolder() string { return flag.Lookup("test.gocoverdir").Value.String() }

// enter builds a tree from the spec. The folder for coverage counters comes along, as
// they are written when the process ends.
func enter(spec wire.Spec) error { return enterWith(new(rootfs.Builder), spec) }

func enterWith(b *rootfs.Builder, spec wire.Spec) error {
	if counters := coverageFolder(); counters != "" {
		spec.Mounts = append(spec.Mounts, wire.Mount{Kind: wire.Bind, Source: counters, Target: counters, Writable: true})
	}
	return b.Enter(&spec)
}

func mounts(list ...wire.Mount) wire.Spec { return wire.Spec{Mounts: list} }

// workspace returns the step that binds the host's ws, writable, at /ws.
func (h host) workspace() wire.Mount {
	return wire.Mount{Kind: wire.Bind, Source: h.path + "/ws", Target: "/ws", Writable: true}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, action string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gives %v, want %v", action, got, want)
	}
}

func wantContent(t *testing.T, read func(string) ([]byte, error), name, want string) {
	t.Helper()
	if got, err := read(name); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func wantNames(t *testing.T, open func(string) (*os.File, error), folder string, want ...string) {
	t.Helper()
	f, err := open(folder)
	must(t, err)
	defer f.Close()
	got, err := f.Readdirnames(0)
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%s holds %q (%v), want %q", folder, got, err, want)
	}
}

func write(name string) error { return os.WriteFile(name, []byte("new"), 0o644) }

func TestTheTreeHoldsOnlyWhatTheSpecLists(t *testing.T) {
	inNamespaces(t, func(t *testing.T, h host) {
		wantContent(t, os.ReadFile, h.path+"/outside/file", "outside/file")
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.File, Target: "/made/motd", Source: "hello"},
			wire.Mount{Kind: wire.Symlink, Target: "/made/alias", Source: "motd"},
			wire.Mount{Kind: wire.Folder, Target: "/made/empty"})))

		wantNames(t, os.Open, "/made", "alias", "empty", "motd")
		wantContent(t, os.ReadFile, "/made/alias", "hello")
		for _, name := range []string{h.path + "/outside", "/.." + h.path + "/outside", "/ws/link/file"} {
			wantError(t, "reaching "+name, unix.Access(name, unix.F_OK), unix.ENOENT)
		}
		for _, name := range []string{"/new", "/made/motd", "/made/empty/new"} {
			wantError(t, "writing "+name, write(name), unix.EROFS)
		}
		must(t, write("/ws/file"))
		wantContent(t, h.ReadFile, "ws/file", "new")
	})
}

// Each step here is refused. Its control is the same step with the path that the
// symlink leads to, or with a target that exists.
func TestRefusedStepsLeaveTheHostAlone(t *testing.T) {
	for name, c := range map[string]struct {
		step             wire.Mount
		refused, control string
		want             error
	}{
		"source_is_a_symlink":      {wire.Mount{Kind: wire.Bind, Target: "/x"}, "link", "outside", unix.ELOOP},
		"source_behind_a_symlink":  {wire.Mount{Kind: wire.Bind, Target: "/x", Optional: true}, "link/file", "outside/file", unix.ELOOP},
		"source_is_missing":        {wire.Mount{Kind: wire.Bind, Target: "/x"}, "missing", "outside", unix.ENOENT},
		"mask_behind_a_symlink":    {wire.Mount{Kind: wire.Mask, Optional: true}, "/ws/link/file", "/ws/sub/file", unix.ELOOP},
		"pin_behind_a_symlink":     {wire.Mount{Kind: wire.Pin}, "/ws/link/file", "/ws/sub/file", unix.ELOOP},
		"file_behind_a_symlink":    {wire.Mount{Kind: wire.File}, "/ws/link/new", "/ws/sub/file", unix.ENOENT}, // The link itself counts as the host folder.
		"folder_in_a_host_folder":  {wire.Mount{Kind: wire.Folder}, "/ws/new/deep", "/ws/sub", unix.ENOENT},
		"scratch_in_a_host_folder": {wire.Mount{Kind: wire.Scratch}, "/ws/new", "/ws/sub", unix.ENOENT},
		"symlink_in_a_host_folder": {wire.Mount{Kind: wire.Symlink, Source: "x"}, "/ws/new", "/new", unix.ENOENT},
	} {
		// try carries out the step with path as its target, or else as its source.
		try := func(h host, path string) error {
			step := c.step
			if step.Target == "" {
				step.Target = path
			} else {
				step.Source = h.path + "/" + path
			}
			return enter(mounts(h.workspace(), wire.Mount{Kind: wire.Bind, Source: h.path + "/outside", Target: "/outside", Writable: true}, step))
		}
		t.Run(name+"_control", func(t *testing.T) {
			inNamespaces(t, func(t *testing.T, h host) { must(t, try(h, c.control)) })
		})
		t.Run(name, func(t *testing.T) {
			inNamespaces(t, func(t *testing.T, h host) {
				wantError(t, c.refused, try(h, c.refused), c.want)
				wantNames(t, h.Open, "ws", "file", "link", "sub")
				wantNames(t, h.Open, "outside", "file")
			})
		})
	}
}

func TestTargetsAreCreatedInAPrivateFolder(t *testing.T) {
	inNamespaces(t, func(t *testing.T, h host) {
		private := h.workspace()
		private.Private = true
		must(t, enter(mounts(private,
			wire.Mount{Kind: wire.File, Target: "/ws/new/file", Source: "made"},
			wire.Mount{Kind: wire.File, Target: "/ws/file", Source: "made"})))
		wantContent(t, h.ReadFile, "ws/new/file", "made")
		wantContent(t, h.ReadFile, "ws/file", "ws/file")
	})
}

func TestOptionalStepsAreSkippedWhenAPathIsMissing(t *testing.T) {
	inNamespaces(t, func(t *testing.T, h host) {
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.Bind, Source: h.path + "/missing", Target: "/opt/missing", Optional: true},
			wire.Mount{Kind: wire.Mask, Target: "/ws/missing", Optional: true},
			wire.Mount{Kind: wire.Pin, Target: "/ws/file/beneath", Optional: true},
			wire.Mount{Kind: wire.Bind, Source: h.path + "/outside", Target: "/opt/there", Optional: true})))
		wantNames(t, os.Open, "/opt", "there")
		wantContent(t, os.ReadFile, "/opt/there/file", "outside/file")
		wantNames(t, h.Open, "ws", "file", "link", "sub")
	})
}

// bothWays runs a test with mounts made by descriptor, and again with mounts made by name.
func bothWays(t *testing.T, body func(t *testing.T, h host, system bool)) {
	for name, system := range map[string]bool{"by_descriptor": false, "by_name": true} {
		t.Run(name, func(t *testing.T) {
			inNamespaces(t, func(t *testing.T, h host) { body(t, h, system) })
		})
	}
}

func TestAMaskShowsNothingAndTakesNoWrites(t *testing.T) {
	bothWays(t, func(t *testing.T, h host, system bool) {
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.Mask, Target: "/ws/file", System: system},
			wire.Mount{Kind: wire.Mask, Target: "/ws/sub", System: system})))
		wantContent(t, os.ReadFile, "/ws/file", "")
		wantNames(t, os.Open, "/ws/sub")
		must(t, write("/ws/control"))
		wantError(t, "writing the masked file", write("/ws/file"), unix.EROFS)
		wantError(t, "writing in the masked folder", write("/ws/sub/new"), unix.EROFS)
		wantContent(t, h.ReadFile, "ws/file", "ws/file")
	})
}

func TestAPinHoldsAPathInPlace(t *testing.T) {
	bothWays(t, func(t *testing.T, h host, system bool) {
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.Pin, Target: "/ws/file", System: system},
			wire.Mount{Kind: wire.Pin, Target: "/ws/sub", Writable: true, System: system},
			wire.Mount{Kind: wire.Bind, Source: h.path + "/outside", Target: "/outside"},
			wire.Mount{Kind: wire.Pin, Target: "/outside/file", Writable: true, System: system})))
		must(t, os.Rename("/ws/link", "/ws/control"), write("/ws/sub/file"))
		wantError(t, "renaming a pinned folder", os.Rename("/ws/sub", "/ws/moved"), unix.EBUSY)
		wantError(t, "removing a pinned file", unix.Unlink("/ws/file"), unix.EBUSY)
		wantError(t, "writing a read-only pin", write("/ws/file"), unix.EROFS)
		wantError(t, "writing a writable pin in a read-only mount", write("/outside/file"), unix.EROFS)
		wantContent(t, h.ReadFile, "ws/file", "ws/file")
	})
}

func TestReadOnlyReachesTheMountsBeneath(t *testing.T) {
	bothWays(t, func(t *testing.T, h host, system bool) {
		must(t, unix.Mount("none", h.path+"/ws/sub", "tmpfs", 0, ""))
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.Bind, Source: h.path + "/ws", Target: "/ro", System: system, Mode: unix.S_IFDIR})))
		must(t, write("/ws/sub/control"))
		wantError(t, "writing in the submount", write("/ro/sub/new"), unix.EROFS)
		wantNames(t, os.Open, "/ro/sub", "control")
	})
}

func TestReopenMakesOneFolderWritableAgain(t *testing.T) {
	inNamespaces(t, func(t *testing.T, h host) {
		must(t, enter(mounts(wire.Mount{Kind: wire.Bind, Source: h.path + "/ws", Target: "/ws"}, wire.Mount{Kind: wire.Reopen, Target: "/ws/sub"})))
		must(t, write("/ws/sub/file"))
		wantContent(t, h.ReadFile, "ws/sub/file", "new")
		wantError(t, "writing beside it", write("/ws/file"), unix.EROFS)
	})
}

func TestOnlyADeviceStepOpensADevice(t *testing.T) {
	inNamespaces(t, func(t *testing.T, _ host) {
		must(t, enter(mounts(
			wire.Mount{Kind: wire.Device, Source: "/dev/null", Target: "/device"},
			wire.Mount{Kind: wire.Bind, Source: "/dev/null", Target: "/bound", Writable: true})))
		must(t, write("/device"))
		wantError(t, "writing a device in a plain bind", write("/bound"), unix.EACCES)
	})
}

func TestScratchAndOverlayKeepWritesFromTheHost(t *testing.T) {
	inNamespaces(t, func(t *testing.T, h host) {
		must(t, enter(mounts(h.workspace(),
			wire.Mount{Kind: wire.Scratch, Target: "/ws/sub", Mode: 0o700},
			wire.Mount{Kind: wire.Overlay, Target: "/layered", Lower: []string{h.path + "/outside"}, Writable: true})))
		wantContent(t, os.ReadFile, "/layered/file", "outside/file")
		must(t, write("/ws/sub/new"), write("/layered/file"))
		wantNames(t, os.Open, "/ws/sub", "new")
		wantContent(t, os.ReadFile, "/layered/file", "new")
		wantNames(t, h.Open, "ws/sub", "file")
		wantContent(t, h.ReadFile, "outside/file", "outside/file")
	})
}

func TestScratchFoldersShareOneLimit(t *testing.T) {
	inNamespaces(t, func(t *testing.T, _ host) {
		const limit = 1 << 20
		must(t, enter(wire.Spec{ScratchSize: limit, Mounts: []wire.Mount{
			{Kind: wire.Scratch, Target: "/a", Mode: 0o755},
			{Kind: wire.Scratch, Target: "/b", Mode: 0o755},
			{Kind: wire.File, Target: "/uncounted", Source: strings.Repeat("x", limit/2)},
		}}))
		must(t, os.WriteFile("/a/full", make([]byte, limit), 0o644))
		wantError(t, "writing past the limit in another folder", write("/b/more"), unix.ENOSPC)
		must(t, os.Remove("/a/full"), write("/b/more"))

		// Empty files take no space, so their number has a limit of its own.
		var err error
		for i := 0; i < 4096 && err == nil; i++ {
			err = unix.Mknod("/a/"+strconv.Itoa(i), unix.S_IFREG, 0)
		}
		wantError(t, "creating 4,096 empty files", err, unix.ENOSPC)
	})
}

func TestMountsMadeAheadOfTimeCountOnlyIfTheSpecStartsWithThem(t *testing.T) {
	motd := wire.Mount{Kind: wire.File, Target: "/motd", Source: "hello"}
	for name, begun := range map[string]func(h host) []wire.Mount{
		"the same": func(h host) []wire.Mount { return []wire.Mount{h.readOnlyWorkspace()} },
		"writable": func(h host) []wire.Mount { return []wire.Mount{h.workspace()} },
		"one more": func(h host) []wire.Mount {
			return []wire.Mount{h.readOnlyWorkspace(), {Kind: wire.Bind, Source: h.path + "/outside", Target: "/outside"}}
		},
		"failing": func(h host) []wire.Mount {
			return []wire.Mount{h.workspace(), {Kind: wire.Bind, Source: h.path + "/none", Target: "/outside"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inNamespaces(t, func(t *testing.T, h host) {
				var b rootfs.Builder
				b.Begin(begun(h))
				must(t, enterWith(&b, mounts(h.readOnlyWorkspace(), motd)))
				wantContent(t, os.ReadFile, "/motd", "hello")
				wantError(t, "writing the workspace", write("/ws/new"), unix.EROFS)
				for _, name := range []string{"/outside", "/../outside", h.path + "/outside"} {
					wantError(t, "reaching "+name, unix.Access(name, unix.F_OK), unix.ENOENT)
				}
			})
		})
	}
}

func (h host) readOnlyWorkspace() wire.Mount {
	m := h.workspace()
	m.Writable = false
	return m
}
