package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

// onBothBackends runs a test with the flag for each back end.
func onBothBackends(t *testing.T, test func(t *testing.T, flag string)) {
	t.Parallel()
	for _, name := range []string{"namespaces", "landlock"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, "--backend="+name)
		})
	}
}

func (s *served) rename(status int, sandbox, from, to string) reply {
	s.t.Helper()
	return s.do(status, "POST "+sandbox+"/rename", fmt.Sprintf(`{"from": %q, "to": %q}`, from, to))
}

// ranged reads a range of bytes, such as "2-5".
func (s *served) ranged(status int, line, bytes string) reply {
	s.t.Helper()
	s.header.Set("Range", "bytes="+bytes)
	defer s.header.Del("Range")
	return s.do(status, line, "")
}

// archive returns a tar archive. An entry is "FOLDER/", "NAME=CONTENT", "NAME->TARGET" for a
// symlink, or "NAME=>OTHER" for a hard link.
func archive(t *testing.T, entries ...string) string {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		header, content := tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o4755, ModTime: time.Unix(1e9, 0)}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, other, ok := strings.Cut(entry, "=>"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, other
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			header.Typeflag, header.Name, header.Size, content = tar.TypeReg, name, int64(len(text)), text
		}
		must(t, w.WriteHeader(&header))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, w.Close())
	return out.String()
}

// holds wants the reply to be an archive of exactly these entries, written as for [archive].
func (r reply) holds(want ...string) {
	r.t.Helper()
	var got []string
	for in := tar.NewReader(strings.NewReader(r.body)); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(r.t, err)
		content, err := io.ReadAll(in)
		must(r.t, err)
		got = append(got, header.Name+map[byte]string{tar.TypeReg: "=" + string(content), tar.TypeSymlink: "->" + header.Linkname}[header.Typeflag])
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the archive holds %q, want %q", got, want)
	}
}

// plant writes files on the host, each given as "NAME=CONTENT".
func plant(t *testing.T, dir string, files ...string) {
	t.Helper()
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		must(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		must(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
	}
}

// wantFiles wants exactly these regular files beneath a host folder, written as for [plant].
func wantFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	found := map[string]bool{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			found[path[len(dir)+1:]+"="+contentOf(path)] = true
		}
		return err
	}))
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the host has %q, want %q", got, want)
	}
}

func TestServeManagesFiles(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend string) {
		s := serve(t, backend)
		a := s.create("")
		s.do(200, "POST "+a+"/dir?path=a/b", "").has("path", s.file("a/b"), "violations", `\[\]`)
		s.do(200, "POST "+a+"/dir?path=a/b", "")
		s.do(200, "PUT "+a+"/tar?path=a", archive(t, "./", "b/f=text", "empty/", "link->b/f", "twin=>b/f")).has("size", "8")
		s.sh(a, "test -x a/b/f && test ! -u a/b/f && test $(stat -c %Y a/b/f) = 1000000000 && chmod 640 a/b/f && mkfifo a/fifo && ln -s gone dangling")
		s.do(200, "GET "+a+"/stat?path=a/b/f", "").has("name", "f", "type", "file", "size", "4", "mode", fmt.Sprint(0o640), "modified", "2001-.*", "target", "")
		s.do(200, "GET "+a+"/stat?path=a/link", "").has("type", "symlink", "target", "b/f")
		s.do(200, "GET "+a+"/stat", "").has("type", "dir")
		s.do(404, "GET "+a+"/stat?path=a/none", "")
		s.do(200, "GET "+a+"/tar?path=a", "").holds("b/", "b/f=text", "empty/", "link->b/f", "twin=text")
		s.do(400, "GET "+a+"/content?path=a/fifo", "")
		s.do(400, "POST "+a+"/dir?path=a/twin", "")
		s.do(409, "POST "+a+"/dir?path=dangling", "")

		s.rename(200, a, "a/twin", "new/twin").has("path", s.file("new/twin"))
		s.rename(409, a, "a/b", "new")
		s.rename(400, a, "a", "a/b/inside")
		s.rename(404, a, "none", "other")
		// A slash at the end names a folder, so it never stands for a file.
		s.rename(400, a, "a/b/f", "out/").has("error", ".*ends in a slash.*")
		s.rename(400, a, "a/b/f", "new/twin/")
		s.rename(400, a, "a/b/f/", "out")
		s.do(400, "DELETE "+a+"/file?path=new/twin/", "")
		s.rename(200, a, "new/", "newer/")
		s.rename(200, a, "newer", "new")
		s.do(200, "DELETE "+a+"/file?path=a/fifo", "")
		// With namespaces, this is another file system.
		away := strings.TrimSpace(s.sh(a, "mktemp -d").get("stdout"))
		s.rename(200, a, "a", away)
		s.do(404, "GET "+a+"/stat?path=a", "")
		s.rename(200, a, away, "back")
		s.do(200, "GET "+a+"/tar?path=back", "").holds("b/", "b/f=text", "empty/", "link->b/f")

		s.do(409, "DELETE "+a+"/file?path=back", "").has("error", ".*recursive=true")
		for _, name := range []string{"", ".", "back/..", "/", s.cmd.Dir} {
			s.do(400, "DELETE "+a+"/file?recursive=true&path="+name, "")
		}
		s.do(200, "DELETE "+a+"/file?path=back/link", "")
		wantFiles(t, s.cmd.Dir, "back/b/f=text", "new/twin=text")
		s.do(200, "DELETE "+a+"/file?recursive=true&path=back", "")
		s.do(404, "DELETE "+a+"/file?path=back", "")
		wantFiles(t, s.cmd.Dir, "new/twin=text")
	})
}

func TestNoLinkOrArchiveLeadsOutOfTheSandbox(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend string) {
		outside, shown := t.TempDir(), t.TempDir()
		plant(t, outside, "f=host")
		plant(t, shown, "f=shown")
		s := serve(t, backend, "--rw", shown)
		must(t, os.Symlink(outside, s.file("out")))
		must(t, os.Symlink(shown, s.file("granted")))
		must(t, os.Symlink("/proc/1/root"+outside, s.file("proc")))
		plant(t, s.cmd.Dir, "mine=mine")
		a := s.create("")
		attempts := func(dir string) []reply {
			return []reply{
				s.try("GET "+a+"/stat?path="+dir+"/f", ""), s.try("GET "+a+"/content?path="+dir+"/f", ""), s.try("GET "+a+"/tar?path="+dir, ""),
				s.try("PUT "+a+"/tar?path="+dir, archive(t, "new=x")), s.try("POST "+a+"/dir?path="+dir+"/made", ""),
				s.try("POST "+a+"/rename", `{"from": "`+dir+`/f", "to": "taken"}`), s.try("POST "+a+"/rename", `{"from": "taken", "to": "`+dir+`/f"}`),
				s.try("DELETE "+a+"/file?path="+dir+"/f", ""),
			}
		}
		for i, r := range attempts("granted") {
			if r.status != http.StatusOK {
				t.Errorf("attempt %d in a granted folder: %d %s", i, r.status, r.body)
			}
		}
		for i, r := range append(attempts("out"), attempts("proc")...) {
			if r.status < 400 || r.status > 409 {
				t.Errorf("attempt %d outside: %d %s", i, r.status, r.body)
			}
		}

		// An entry may not leave its folder, even for a place that commands can write.
		into := "PUT " + a + "/tar?path=in"
		s.do(400, into, archive(t, "first=x", "../up=x")).has("error", ".*outside the folder")
		s.do(400, into, archive(t, shown+"/new=changed")).has("error", ".*outside the folder")
		s.do(400, into, archive(t, "twin=>../mine")).has("error", ".*outside the folder")
		s.do(400, into, archive(t, "first=x", "cut="+strings.Repeat("x", 2000))[:2000]).has("error", ".*not a whole tar.*")
		s.do(404, "GET "+a+"/stat?path=in", "")
		s.do(400, into, archive(t, "l->"+shown, "l/new=changed")).has("error", ".*out of the folder")
		s.do(400, into, archive(t, "twin=>l/new")).has("error", ".*out of the folder")
		s.do(200, into, archive(t, "m->../mine", "m=replaced"))
		s.do(200, "GET "+a+"/tar?path=in", "").holds("l->"+shown, "m=replaced")
		s.do(200, "DELETE "+a+"/file?recursive=true&path=in", "")
		s.do(400, "DELETE "+a+"/file?recursive=true&path=granted/", "").has("error", ".*ends in a slash.*")
		s.do(200, "DELETE "+a+"/file?recursive=true&path=granted", "")
		wantFiles(t, s.cmd.Dir, "mine=mine")
		wantFiles(t, shown, "new=x")
		wantFiles(t, outside, "f=host")
	})
}

func TestEveryFileRouteObeysRulesMasksAndRings(t *testing.T) {
	t.Parallel()
	const rules = `"files": [{"pattern": "*.key", "permission": "none"}, {"pattern": "seen", "permission": "view"}, {"pattern": "fixed", "permission": "read"}]`
	policies := map[string]string{"overlay": `{` + rules + `}`}
	if device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
		device.Close()
		policies["fuse"] = `{` + rules + `, "sandbox": {"writes": "direct"}}`
	}
	files := []string{"d/a.key=hidden", "d/fixed=fixed", "d/free=free", "d/seen=seen", "plain/f=f"}
	for name, policy := range policies {
		t.Run(name, func(t *testing.T) {
			s := serve(t)
			plant(t, s.cmd.Dir, files...)
			s.do(200, "GET "+s.create("")+"/tar?path=d", "").holds("a.key=hidden", "fixed=fixed", "free=free", "seen=seen")
			a := s.create(policy)
			s.do(200, "GET "+a+"/tar?path=d", "").holds("fixed=fixed", "free=free")
			s.do(200, "GET "+a+"/stat?path=d/seen", "").has("size", "4")
			s.do(404, "GET "+a+"/stat?path=d/a.key", "")
			for _, name := range []string{"d/a.key", "d/absent.key", "d/seen", "d/fixed"} {
				s.do(403, "DELETE "+a+"/file?path="+name, "").has("violations.0.kind", "path")
				s.rename(403, a, name, "taken")
				s.rename(403, a, "d/free", name)
				s.do(403, "PUT "+a+"/tar", archive(t, "first=x", name+"=x"))
			}
			s.do(403, "GET "+a+"/content?path=d/seen", "")
			s.do(403, "PUT "+a+"/tar", archive(t, "twin=>d/seen"))
			s.do(403, "POST "+a+"/dir?path=new.key", "")
			s.rename(403, a, "d", "moved")
			s.rename(200, a, "plain", "renamed")
			s.do(403, "DELETE "+a+"/file?recursive=true&path=d", "").has("error", ".*d/fixed.*")
			s.do(200, "DELETE "+a, "")
			wantFiles(t, s.cmd.Dir, "d/a.key=hidden", "d/fixed=fixed", "d/seen=seen", "renamed/f=f")
		})
	}

	s := serve(t)
	plant(t, s.cmd.Dir, files...)
	masked := s.create(`{"sandbox": {"mask": ["a.key"]}}`)
	s.do(200, "GET "+masked+"/tar?path=d", "").holds("fixed=fixed", "free=free", "seen=seen")
	s.do(403, "GET "+masked+"/content?path=d/a.key", "").has("error", ".*mask.*")
	s.do(403, "DELETE "+masked+"/file?path=d/a.key", "").has("error", ".*mask.*")
	s.rename(403, masked, "d/a.key", "taken").has("error", ".*mask.*")
	s.rename(403, masked, "d", "/tmp/d").has("error", ".*mask.*")

	reader := s.create(`{"trust": 0.3}`)
	s.do(200, "GET "+reader+"/tar?path=plain", "").holds("f=f")
	s.do(403, "DELETE "+reader+"/file?path=plain/f", "").has("kind", "ring")
	s.do(403, "POST "+reader+"/dir?path=/tmp/d", "").has("kind", "ring")
	s.do(403, "PUT "+reader+"/tar?path=/tmp", archive(t, "f=x")).has("kind", "ring")
	s.rename(403, reader, "plain", "other").has("kind", "ring")

	kept := s.create(`{"sandbox": {"writes": "keep"}}`)
	s.rename(200, kept, "plain", "renamed")
	s.do(200, "DELETE "+kept+"/file?recursive=true&path=d", "")
	wantFiles(t, s.cmd.Dir, files...)
	s.do(200, "POST "+kept+"/commit", "")
	wantFiles(t, s.cmd.Dir, "renamed/f=f")
}

func TestFileRoutesLeaveNothingForGitToRun(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend string) {
		s := serve(t, backend)
		must(t, exec.Command("git", "init", "-q", "--template=", s.cmd.Dir).Run())
		plant(t, s.cmd.Dir, ".git/hooks/pre-push=mine")
		config := contentOf(s.file(".git/config"))
		a := s.create("")
		s.do(200, "PUT "+a+"/tar?path=.git", archive(t, "description=harmless")).has("violations", `\[\]`)
		for _, attempt := range [][2]string{
			{"PUT " + a + "/file?path=.git/hooks/pre-commit", "true"},
			{"PUT " + a + "/tar?path=.git", archive(t, "hooks/pre-commit=true")},
			{"PUT " + a + "/tar?path=.git", archive(t, "config=[core]\nfsmonitor = true")},
			{"POST " + a + "/rename", `{"from": ".git/description", "to": ".git/hooks/pre-commit"}`},
			{"DELETE " + a + "/file?path=.git/hooks/pre-push", ""},
		} {
			// With mounts it is refused or reaches a copy. Without, it is undone at once and reported.
			if r := s.try(attempt[0], attempt[1]); strings.HasSuffix(backend, "landlock") {
				r.has("violations.0.kind", "protected_file")
			}
			if _, err := os.Lstat(s.file(".git/hooks/pre-commit")); err == nil || contentOf(s.file(".git/hooks/pre-push")) != "mine" || contentOf(s.file(".git/config")) != config {
				t.Fatalf("%s has changed git's files", attempt[0])
			}
		}
	})
}

func TestNoRangeOrArchiveShowsASecret(t *testing.T) {
	t.Parallel()
	cmd := isolate(t, "serve", "--secret", "KEY")
	cmd.Env = append(cmd.Env, "KEY=made-up")
	s := serveWith(t, cmd)
	a := s.create("")
	s.sh(a, "printf '<%s>' $KEY > f && ln -s $KEY $KEY")
	const want = "<*******>"
	get := "GET " + a + "/content?path=f"
	if got := s.do(200, get, "").body; got != want || contentOf(s.file("f")) != "<made-up>" {
		t.Errorf("the content is %q", got)
	}
	for i := range len(want) {
		if got := s.ranged(206, get, fmt.Sprint(i, "-", i)).body + s.ranged(206, get, fmt.Sprint(i, "-")).body; got != want[i:i+1]+want[i:] {
			t.Errorf("the ranges from %d are %q", i, got)
		}
	}
	s.ranged(416, get, "9-")
	s.do(200, "GET "+a+"/tar", "").holds("f="+want, "<redacted>-><redacted>")
}

func TestAFailedUploadKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	s := serve(t, "--max-file-size", "12m", "--tmp-size", "1m")
	a := s.create("")
	put, large := "PUT "+a+"/file?path=f", strings.Repeat("0123456789ab", 1<<20)
	s.do(200, put, large).has("size", fmt.Sprint(len(large)))
	if s.do(200, "GET "+a+"/content?path=f", "").body != large {
		t.Error("a large file comes back changed")
	}
	s.do(413, "GET "+a+"/file?path=f", "").has("error", ".*stream it with: .*/content")
	s.do(413, "GET "+a+"/tar", "").has("error", ".*--max-file-size.*")
	s.sh(a, "truncate -s 1T f")
	s.do(413, "GET "+a+"/content?path=f", "").has("error", ".*in ranges")
	s.ranged(206, "GET "+a+"/content?path=f", "-5")

	s.do(200, put, "old")
	s.do(413, put, large+"x").has("error", ".*--max-file-size.*")
	// These bodies have no known length.
	response, err := s.open(t.Context(), put, io.MultiReader(strings.NewReader(large+"x")))
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("a body over the limit gets %s", response.Status)
	}
	if _, err := s.open(t.Context(), put, io.MultiReader(strings.NewReader(large[:1<<20]), iotest.ErrReader(io.ErrClosedPipe))); err == nil { //nolint:bodyclose // there is none
		t.Error("a broken upload was answered")
	}
	s.do(413, "PUT "+s.create(`{"limits": {"rlimits": {"fsize": 1000}}}`)+"/file?path=f", large[:1001]).has("error", ".*fsize.*")

	s.do(200, "PUT "+a+"/file?path=/tmp/f", "old")
	s.do(507, "PUT "+a+"/file?path=/tmp/f", large[:2<<20])
	s.do(507, "PUT "+a+"/tar?path=/tmp", archive(t, "f="+large[:2<<20]))
	s.sh(a, "grep -qx old /tmp/f")
	s.do(200, "DELETE "+a, "")
	wantFiles(t, s.cmd.Dir, "f=old")
}

func TestAMoveBetweenTwoMountsOfAFolderLosesNothing(t *testing.T) {
	t.Parallel()
	shell := isolate(t)
	cmd := exec.Command("unshare", "-rm", "sh", "-c", "mkdir a b && echo kept >a/f && mount --bind a b && exec isolate serve --listen 127.0.0.1:0")
	cmd.Dir, cmd.Env = shell.Dir, shell.Env
	cmd.Env = append(cmd.Env, "ISOLATE_TOKEN=made-up-token-0123456789")
	s := serveWith(t, cmd)
	sandbox := s.create("")
	s.rename(200, sandbox, "a/f", "b/g")
	s.rename(400, sandbox, "a/g", "b/g").has("error", ".*/b/g: it is the same file as .*/a/g")
	s.sh(sandbox, "cat a/*").has("stdout", "kept\n")
}

func TestUploadsToOneFileAreNeverMixed(t *testing.T) {
	t.Parallel()
	s := serve(t)
	// Both sandboxes have the server's workspace.
	sandboxes := []string{s.create(""), s.create("")}
	var contents []string
	for i := range 8 {
		contents = append(contents, strings.Repeat(fmt.Sprint(i), (i+1)<<19))
	}
	for range 3 {
		var uploads, sent sync.WaitGroup
		sent.Add(len(contents))
		for i, content := range contents {
			r, w := io.Pipe()
			uploads.Go(func() {
				_, _ = io.WriteString(w, content) // the request reports a failure
				sent.Done()
				sent.Wait() // so that all the bodies end at once
				w.Close()
			})
			uploads.Go(func() {
				response, err := s.open(t.Context(), "PUT "+sandboxes[i%2]+"/file?path=f", r)
				if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
					t.Errorf("an upload gives %v and %v", response, err)
				}
			})
		}
		uploads.Wait()
		if got := contentOf(s.file("f")); !slices.Contains(contents, got) {
			t.Fatalf("the file's %d bytes are not those of any upload", len(got))
		}
	}
}

func TestStalledTransfersHoldUpNothing(t *testing.T) {
	t.Parallel()
	s := serve(t, "--max-running", "1")
	a := s.create("")
	s.sh(a, "truncate -s 1G big")
	const stalled = 4
	statuses := make(chan int, stalled)
	var downloads []io.Reader
	for range stalled {
		response, err := s.open(t.Context(), "GET "+a+"/content?path=big", nil)
		must(t, err)
		defer response.Body.Close()
		downloads = append(downloads, response.Body)
		r, w := io.Pipe()
		defer w.Close()
		go func() {
			status := http.StatusGone // the client may meet the closed connection first
			if response, err := s.open(context.Background(), "PUT "+a+"/file?path=never", r); err == nil {
				response.Body.Close()
				status = response.StatusCode
			}
			statuses <- status
		}()
		_, err = w.Write(make([]byte, 2<<20)) // which returns once the server has read most of it
		must(t, err)
	}
	s.do(200, "PUT "+a+"/file?path=f", strings.Repeat("x", 1<<20))
	s.do(200, "GET "+a+"/dir", "")
	s.sh(a, "test ! -e never")
	s.do(200, "DELETE "+a, "")
	for _, body := range downloads {
		if _, err := io.Copy(io.Discard, body); err == nil {
			t.Error("a download has outlasted its sandbox")
		}
		if status := <-statuses; status != http.StatusGone {
			t.Errorf("an upload to a closed sandbox gets %d", status)
		}
	}
}
