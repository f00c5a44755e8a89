package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/isolate/isolate/internal/image/imagetest"
)

func init() { scriptCommands["image"] = imageCommand }

// busybox is a small system with no bash.
var busybox = sync.OnceValues(func() ([]imagetest.Entry, error) {
	program, err := os.ReadFile("/bin/busybox")
	names, listErr := exec.Command("/bin/busybox", "--list").Output()
	entries := []imagetest.Entry{
		imagetest.File("bin/busybox", string(program)),
		imagetest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nservice:x:7:7::/:/bin/false\n"),
		imagetest.File("root/installed", "in root's home\n"),
	}
	for name := range strings.FieldsSeq(string(names)) {
		if name != "busybox" {
			entries = append(entries, imagetest.Symlink("bin/"+name, "busybox"))
		}
	}
	return entries, errors.Join(err, listErr)
})

// writeImage writes a layout with busybox and one more layer for each text. A text lists,
// with spaces between, NAME=CONTENT for a file, NAME/ for a folder and NAME->TARGET for a symlink.
func writeImage(t testing.TB, dir string, texts ...string) {
	base, err := busybox()
	if err != nil {
		t.Fatal(err)
	}
	layers := []v1.Layer{imagetest.Layer(t, imagetest.Tar(t, base...))}
	for _, text := range texts {
		var entries []imagetest.Entry
		for word := range strings.FieldsSeq(text) {
			if name, target, ok := strings.Cut(word, "->"); ok {
				entries = append(entries, imagetest.Symlink(name, target))
			} else if name, content, ok := strings.Cut(word, "="); ok {
				entries = append(entries, imagetest.File(name, content))
			} else {
				entries = append(entries, imagetest.Folder(word))
			}
		}
		layers = append(layers, imagetest.Layer(t, imagetest.Tar(t, entries...)))
	}
	path, err := layout.Write(dir, empty.Index)
	if err == nil {
		err = path.AppendImage(imagetest.Image(t, []string{"PATH=/tools:/bin", "FROM_IMAGE=yes"}, layers...))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// scriptTest lets a script's command use helpers that fail a test.
type scriptTest struct {
	testing.TB
	ts *testscript.TestScript
}

func (s scriptTest) Helper()           {}
func (s scriptTest) Fatal(args ...any) { s.ts.Fatalf("%v", args) }

// image DIR [LAYER...] is [writeImage].
func imageCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 1 {
		ts.Fatalf("usage: image DIR [LAYER...]")
	}
	writeImage(scriptTest{ts: ts}, ts.MkAbs(args[0]), args[1:]...)
}

func TestAnImageWithTheMostLayersRuns(t *testing.T) {
	t.Parallel()
	dir, layers := t.TempDir(), make([]string, 126)
	for i := range layers {
		layers[i] = fmt.Sprintf("files/%d= top=%[1]d", i)
	}
	writeImage(t, dir, layers...)
	out, err := isolate(t, "run", "--image", "oci:"+dir, "-c", "ls /files | wc -l; cat /top").Output()
	if string(out) != "126\n125" || err != nil {
		t.Errorf("got %q and %v", out, err)
	}
}

func TestGitLabJobRunsInItsImage(t *testing.T) {
	images := t.TempDir()
	writeImage(t, images+"/listed/app")
	writeImage(t, images+"/other")
	r := newGitLabRunner(t, "--allow-image", "oci:"+images+"/listed/*")
	// The runner's script is made for sh too, as an image may have no bash.
	stage := func(j *gitLabJob, name, commands string) *exec.Cmd {
		script := filepath.Join(t.TempDir(), "script.sh")
		j.write(script, "set -e; cd "+j.checkout+"\n"+commands)
		return j.command("run", script, name)
	}
	j := r.job(1, 7, "", "CI_JOB_IMAGE=oci:"+images+"/listed/app").configure()
	if out := j.want(j.command("prepare"), 0); strings.Contains(out, "ignored") {
		t.Errorf("prepare said: %s", out)
	}
	j.want(j.stage("get_sources", "echo from the host: ${FROM_IMAGE-no} >file"), 0)
	j.want(stage(j, "build_script", "id -u; echo $FROM_IMAGE; cat file ~/installed; echo installed >/bin/tool; adduser -D -H bob 2>&1 || true; rm /bin/yes"),
		0, "0\nyes\nfrom the host: no\nin root's home\n")
	// The job keeps its image, whatever the name comes to mean.
	writeImage(t, images+"/listed/app", "newer=")
	j.want(stage(j, "after_script", "cat /bin/tool; test ! -e /bin/yes; test ! -e /newer"), 0, "installed")
	j.want(j.command("cleanup"), 0)

	next := r.job(2, 7, "", j.variables...).configure()
	next.want(next.command("prepare"), 0)
	next.want(stage(next, "build_script", "test ! -e /bin/tool; test -e /bin/yes; test -e /newer"), 0)

	for id, reference := range []string{"oci:" + images + "/other", "oci:" + images + "/listed/../other", "oci:" + images + "/listed/..", "example.com/app"} {
		refused := r.job(3+id, 7, "", "CI_JOB_IMAGE="+reference).configure()
		if out := refused.want(refused.command("prepare"), buildFailure, "image: "); slices.Contains(strings.Fields(out), "pulling") {
			t.Errorf("%s was pulled: %s", reference, out)
		}
	}
}

func TestGitLabJobIsNotRootInAnImageThatIsNotListed(t *testing.T) {
	own := t.TempDir()
	writeImage(t, own)
	r := newGitLabRunner(t, "--image", "oci:"+own, "--allow-image", "registry.test/*")
	j := r.job(1, 7, "", "CI_JOB_IMAGE=oci:"+own).configure()
	j.want(j.command("prepare"), 0)
	script := filepath.Join(t.TempDir(), "script.sh")
	j.write(script, "echo $FROM_IMAGE; touch /bin/new 2>&1 || true")
	j.want(j.command("run", script, "build_script"), 0, "yes\ntouch: /bin/new: Read-only file system")
}

func TestServeAndMCPOfferTheImagesThatAreListed(t *testing.T) {
	t.Parallel()
	images := t.TempDir()
	writeImage(t, images+"/listed/app")
	writeImage(t, images+"/other")
	listed, other := `"oci:`+images+`/listed/app"`, `"oci:`+images+`/other"`

	s := serve(t, "--allow-image", "oci:"+images+"/listed/*")
	s.do(403, "POST /api/sandboxes", `{"policy": {"sandbox": {"image": `+other+`}}}`)
	s.do(403, "POST /api/sandboxes", `{"policy": {"sandbox": {"rootfs": "`+images+`"}}}`)
	sandbox := s.create(`{"sandbox": {"image": ` + listed + `, "as_root": true}}`)
	s.do(200, "POST "+sandbox+"/exec", asCommand("echo $FROM_IMAGE >/installed")).has("exit_code", "0")
	s.do(200, "POST "+sandbox+"/exec", asCommand("cat /installed; id -u")).has("stdout", "yes\n0\n")

	a := connectAgent(t, mcpServer(t, "--allow-image", "oci:"+images+"/listed/*"))
	a.want(true, "run_code", `{"language": "shell", "code": "true", "image": `+other+`}`, ".*is not allowed.*--allow-image")
	if hasCgroup() {
		a.want(false, "run_code", `{"language": "shell", "code": "echo $FROM_IMAGE", "image": `+listed+`}`, ".*\nyes$")
	}
}
