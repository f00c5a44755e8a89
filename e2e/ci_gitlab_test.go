package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// The runner's codes may change in any release, so the tests do not use today's.
const buildFailure, systemFailure = 41, 42

// gitLabRunner calls the driver as GitLab Runner's custom executor does.
type gitLabRunner struct {
	*testing.T
	home, server string
	flags        []string
}

func newGitLabRunner(t *testing.T, flags ...string) *gitLabRunner {
	t.Parallel()
	return &gitLabRunner{T: t, home: t.TempDir(), server: "https://gitlab.test", flags: flags}
}

type gitLabJob struct {
	*gitLabRunner
	temp, checkout string
	variables      []string
	config         struct {
		Builds string `json:"builds_dir"`
		Cache  string `json:"cache_dir"`
	}
}

// job writes a job response. more holds further members, each with a comma before it.
func (r *gitLabRunner) job(id, project int, more string, variables ...string) *gitLabJob {
	j := &gitLabJob{gitLabRunner: r, temp: r.TempDir(), variables: variables}
	r.write(j.temp+"/response.json", fmt.Sprintf(`{"id": %d, "token": "made-up-token", "job_info": {"project_id": %d},
		"git_info": {"repo_url": "%s/group/app.git"}, "image": {"name": ""}, "services": null,
		"variables": [{"key": "CI_COMMIT_REF_PROTECTED", "value": "false"}]%s}`, id, project, r.server, more))
	return j
}

func (r *gitLabRunner) write(path, text string) {
	r.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		r.Fatal(err)
	}
}

func (j *gitLabJob) command(call string, args ...string) *exec.Cmd {
	cmd := exec.Command(bin+"/isolate", slices.Concat([]string{"ci", "gitlab", call}, j.flags, args)...)
	cmd.Dir, cmd.SysProcAttr = j.temp, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{
		"PATH=" + j.home + "/bin:/usr/bin:/bin", "HOME=" + j.home, "TMPDIR=" + j.temp, "RUNNER_SECRET=made-up-host",
		"JOB_RESPONSE_FILE=" + j.temp + "/response.json", "BUILD_EXIT_CODE_FILE=" + j.temp + "/code",
		fmt.Sprint("BUILD_FAILURE_EXIT_CODE=", buildFailure), fmt.Sprint("SYSTEM_FAILURE_EXIT_CODE=", systemFailure),
	}
	for _, pair := range j.variables {
		cmd.Env = append(cmd.Env, "CUSTOM_ENV_"+pair)
	}
	return cmd
}

// want runs cmd, and wants an exit code and each text in its output.
func (j *gitLabJob) want(cmd *exec.Cmd, code int, texts ...string) string {
	j.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(string(out), text) }) {
		j.Fatalf("%v: %v, want exit code %d and %q in:\n%s", cmd.Args[3:], err, code, texts, out)
	}
	return string(out)
}

func (j *gitLabJob) configure() *gitLabJob {
	out, err := j.command("config").Output()
	if err = errors.Join(err, json.Unmarshal(out, &j.config)); err != nil {
		j.Errorf("config: %v in %s", err, out)
	}
	j.checkout = j.config.Builds + "/group/app"
	return j
}

// stage wraps commands as the runner does: it exports the variables and what is in
// $GITLAB_ENV, and runs all through eval, with no input.
func (j *gitLabJob) stage(name, commands string) *exec.Cmd {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var body strings.Builder
	for _, pair := range append([]string{"CI_PROJECT_DIR=" + j.checkout, "GITLAB_ENV=" + j.checkout + ".tmp/env"}, j.variables...) {
		name, value, _ := strings.Cut(pair, "=")
		fmt.Fprintf(&body, "export %s=%s\n", name, quote(value))
	}
	fmt.Fprintf(&body, `mkdir -p %[1]q %[1]q.tmp; touch "$GITLAB_ENV"; while read -r line; do export "$line"; done <"$GITLAB_ENV"; cd %[1]q`, j.checkout)
	script := j.TempDir() + "/script.sh"
	j.write(script, "#!/usr/bin/env bash\n\ntrap exit 1 TERM\nset -eo pipefail\n: | (eval "+quote(body.String()+"\n"+commands)+")\nexit 0\n")
	return j.command("run", script, name)
}

func (j *gitLabJob) wantCode(want string) {
	j.Helper()
	if got, err := os.ReadFile(j.temp + "/code"); string(got) != want {
		j.Errorf("BUILD_EXIT_CODE_FILE has %q (%v), want %s", got, err, want)
	}
}

func TestGitLabJob(t *testing.T) {
	r := newGitLabRunner(t)
	origin := t.TempDir()
	r.write(origin+"/app/file", "from the server\n")
	create := exec.Command("sh", "-ec", `git init -q app; cd app; git add file; git -c user.name=t -c user.email=t@example.com commit -qm first
		git clone -q --bare . ../group/app.git; git -C ../group/app.git update-server-info`)
	create.Dir, create.Env = origin, []string{"PATH=/usr/bin:/bin"}
	if out, err := create.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	server := httptest.NewServer(http.FileServer(http.Dir(origin)))
	defer server.Close()
	r.server = strings.Replace(server.URL, "//", "//gitlab-ci-token:made-up-token@", 1)
	r.write(r.home+"/bin/gitlab-runner", "#!/bin/sh\necho helper ran \"$@\"\n")
	fetch := "git ls-remote " + server.URL + "/group/app.git"
	clone := `cd /; rm -rf "$CI_PROJECT_DIR"; git clone -q ` + server.URL + `/group/app.git "$CI_PROJECT_DIR"; cd "$CI_PROJECT_DIR"
		rm -rf .git/hooks; git config core.fsmonitor false; echo from sources >~/note`

	j := r.job(1, 7, "", "GREETING=hello").configure()
	if out := j.want(j.command("prepare"), 0); out != "" {
		t.Errorf("prepare said: %s", out)
	}
	j.want(j.stage("get_sources", clone), 0)
	j.want(j.stage("get_sources", clone), 0)
	j.want(j.stage("restore_cache", "touch "+j.config.Cache+"/cache.zip; gitlab-runner cache-extractor; "+fetch), 0, "helper ran", "HEAD")

	// The script has the sources, its variables and the home, but none of the stages' rights.
	out := j.want(j.stage("build_script", `cat file ~/note; env; echo from script >~/note; echo built >out; ! ls `+j.config.Cache+`/cache.zip
		if cat `+j.temp+`/response.json; then exit 1; fi
		git config core.fsmonitor ./evil`), 0, "not known to be harmless: core.fsmonitor", "from the server", "from sources", "GREETING=hello", "cache.zip': No such file")
	if strings.Contains(out, "made-up") {
		t.Errorf("the script saw a secret of the runner's:\n%s", out)
	}
	j.want(j.stage("step_release", fetch), buildFailure, "unable to access")
	j.wantCode("128")
	j.want(j.stage("a_future_stage", fetch), buildFailure, "unable to access")
	j.want(j.stage("after_script", "cat ~/note; exit 7"), buildFailure, "from script")
	j.wantCode("7")
	j.want(j.stage("upload_artifacts_on_failure", "cat out ~/note; "+fetch), 0, "built", "from script", "HEAD")
	j.want(j.stage("cleanup_file_variables", "rm -rf .git; echo removed; "+fetch), buildFailure, "removed", "unable to access")

	// The next job has the sources to fetch into, and a new home.
	j.want(j.stage("after_script", "mkdir -p ~/locked/in; chmod 0 ~/locked"), 0)
	j.want(j.command("cleanup"), 0)
	j.want(j.command("cleanup"), 0)
	next := r.job(2, 7, "").configure()
	next.want(next.stage("build_script", "test -e out; test ! -e ~/note; test ! -e ~/locked"), 0)
}

func TestGitLabStagesReachPrivateHosts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "reached ", r.Host) }))
	t.Cleanup(server.Close)
	port := server.URL[strings.LastIndexByte(server.URL, ':'):]
	r := newGitLabRunner(t, "--stage-host", "cache.test"+port, "--allow-host", "listed.test"+port)
	for _, name := range []string{"gitlab", "cache", "listed", "forged"} {
		r.flags = append(r.flags, "--resolve", name+".test=127.0.0.1")
	}
	r.server = "http://gitlab.test" + port
	j := r.job(1, 7, "", "CI_SERVER_URL=http://forged.test"+port, "CI_SERVER_HOST=forged.test").configure()
	try := "for name in gitlab cache listed forged; do curl -fs http://$name.test" + port + " || true; done"
	if out := j.want(j.stage("get_sources", try), 0, "reached gitlab.test", "reached cache.test"); strings.Count(out, "reached ") != 2 {
		t.Errorf("a stage reached more:\n%s", out)
	}
	if out := j.want(j.stage("build_script", try), 0, "denied: connect to gitlab.test"); strings.Contains(out, "reached ") {
		t.Errorf("the script reached a private host:\n%s", out)
	}
}

func TestGitLabHiddenFiles(t *testing.T) {
	j := newGitLabRunner(t, "--writes", "apply", "--hide", "/deploy.key").job(1, 7, "").configure()
	j.want(j.stage("get_sources", "echo made-up >deploy.key"), 0)
	j.want(j.stage("build_script", `test -z "$(find ../.. -name deploy.key)"; echo built >out`), 0)
	j.want(j.stage("upload_artifacts_on_success", "cat deploy.key out"), 0, "made-up\nbuilt")
}

func TestGitLabScriptCannotSteerStages(t *testing.T) {
	r := newGitLabRunner(t)
	r.write(r.home+"/bin/gitlab-runner", "#!/bin/bash\ngit ls-files -o >/dev/null; echo helper has $PLAIN\n")
	j := r.job(1, 7, "").configure()
	j.want(j.stage("get_sources", "git init -q; touch a; git add a"), 0)
	j.want(j.stage("build_script", `mkdir bin; printf '#!/bin/sh\necho >>%s/steered\n' "$PWD" >bin/gitlab-runner; chmod +x bin/*
		git config --global core.fsmonitor "$PWD/bin/gitlab-runner"
		printf '%s\n' PLAIN=value "PATH=$PWD/bin:$PATH" "PATH+=:/x" "BASH_ENV=$PWD/bin/gitlab-runner" GIT_CONFIG_COUNT=0 >"$GITLAB_ENV"`), 0)
	j.variables = []string{"BASH_ENV=" + j.checkout + "/bin/gitlab-runner"}
	j.want(j.stage("archive_cache", "gitlab-runner cache-archiver; test ! -e steered"), 0, "helper has value")
	j.variables = nil
	j.want(j.stage("after_script", "gitlab-runner cache-archiver; test -e steered"), 0)
}

func TestGitLabKeepsJobsApart(t *testing.T) {
	r := newGitLabRunner(t, "--dangerous", "off")
	victim := r.job(1, 7, "").configure()
	victim.want(victim.stage("archive_cache", "touch built ~/kept "+victim.config.Cache+"/zip"), 0)
	look := fmt.Sprintf("ls %s/built %s/zip 2>&1 || true", victim.checkout, victim.config.Cache)
	if out := victim.want(victim.stage("restore_cache", look), 0); strings.Contains(out, "No such file") {
		t.Fatalf("a job cannot see its own files: %s", out)
	}

	forged := []string{"CI_PROJECT_ID=7", "CI_JOB_ID=1", "CI_PROJECT_DIR=" + victim.checkout, "CI_BUILDS_DIR=" + victim.config.Builds}
	protected := `, "git_info": {"protected": true}`
	for _, j := range []*gitLabJob{r.job(2, 8, "", forged...), r.job(3, 7, protected, forged...)} {
		j.configure()
		for _, stage := range []string{"get_sources", "build_script"} {
			j.want(j.stage(stage, look+"; test ! -e ~/kept"), 0, "built': No such file", "zip': No such file")
		}
		// A symlink in the place of the checkout is not followed.
		j.want(j.stage("get_sources", fmt.Sprintf("cd ../..; rm -rf group; ln -s %s/group group", victim.config.Builds)), 0)
		j.want(j.stage("build_script", "test ! -e built"), 0)
		j.want(j.command("cleanup"), 0)
	}
	victim.want(victim.stage("after_script", "test -e built; test -e ~/kept"), 0)

	// Concurrent jobs of one project share its cache and nothing else.
	jobs, builds := make([]*gitLabJob, 4), []string{victim.config.Builds}
	var configs sync.WaitGroup
	for i := range jobs {
		jobs[i] = r.job(10+i, 7, "", "CI_CONCURRENT_PROJECT_ID=0")
		configs.Go(func() { jobs[i].configure() })
	}
	configs.Wait()
	for _, j := range jobs {
		if slices.Contains(builds, j.config.Builds) || j.config.Cache != victim.config.Cache {
			t.Errorf("a job has %+v, beside %q", j.config, builds)
		}
		builds = append(builds, j.config.Builds)
	}

	// The folders of a job that had no cleanup are used again, but not its home.
	if err := os.Remove(victim.temp + "/response.json"); err != nil {
		t.Fatal(err)
	}
	heir := r.job(20, 7, "").configure()
	heir.want(heir.stage("build_script", "test -e built; test ! -e ~/kept"), 0)
}

func TestGitLabJobMayOnlyNarrow(t *testing.T) {
	r := newGitLabRunner(t, "--timeout", "10m", "--file", "read:/locked")
	j := r.job(1, 7, `, "steps": [{"name": "after_script", "script": ["echo one", "git push --force"]}]`).configure()
	j.want(j.stage("get_sources", "mkdir locked; touch locked/file"), 0)
	j.want(j.stage("build_script", "touch free; touch locked/new"), buildFailure, "Read-only")
	j.want(j.stage("build_script", "cd ../..; mv group moved"), buildFailure, "busy")
	j.want(j.stage("after_script", "echo one; git push --force"), buildFailure, "denied: destructive_git")
	j.wantCode("126")
	for _, narrower := range []string{`limits.timeout = "50ms"`, `{"limits": {"timeout": "50ms"}}`} {
		j.variables = []string{"ISOLATE_POLICY=" + narrower}
		j.want(j.stage("build_script", "sleep 60"), buildFailure, "timed out")
		j.wantCode("124")
	}
	for wider, cause := range map[string]string{
		`limits.timeout = "1h"`: "not a subset", `network.allow = ["*"]`: "not a subset", `files = []`: "not a subset",
		`sandbox.read_only = ["/etc"]`: "not a subset", `sandbox.root = "none"`: "sandbox.root", `label = "other"`: "label", "/a/file": "policy:1",
	} {
		j.variables = []string{"ISOLATE_POLICY=" + wider}
		j.want(j.command("prepare"), buildFailure, "the job's ISOLATE_POLICY", cause)
		j.want(j.stage("build_script", "true"), buildFailure, cause)
	}
}

func TestGitLabFailures(t *testing.T) {
	r := newGitLabRunner(t)
	j := r.job(1, 7, `, "services": [{"name": "redis"}]`, "CI_JOB_SERVICES=").configure()
	j.want(j.command("prepare"), buildFailure, "services: is not supported")
	j = r.job(2, 7, `, "hooks": [{"name": "pre_get_sources_script", "script": ["true"]}]`).configure()
	j.want(j.stage("get_sources", "true"), buildFailure, "hooks: is not supported")
	j = r.job(3, 7, `, "image": {"name": "alpine"}`)
	j.want(j.command("prepare"), systemFailure, "set config_exec")
	j.want(j.command("cleanup"), 0)
	j.configure().want(j.command("prepare"), 0, "warning: image: is ignored")

	for cause, flags := range map[string][]string{
		"unknown flag": {"--memroy"}, "--timeout": {"--timeout", "soon"}, "not absolute": {"--dir", "builds"},
		"other projects' files": {"--ro", r.home}, "every job's token": {"--ro", j.temp}, "sandbox.root": {"--root", "none"},
		"--stage-host": {"--stage-host", "a b"},
	} {
		j.want(j.command("prepare", flags...), systemFailure, cause)
	}
	j.want(j.command("run", "only-a-script"), systemFailure, "2 arg")
	j.want(j.command("run", "missing", "build_script"), systemFailure, "no such file")
	r.write(j.temp+"/response.json", `{"id": 3}`)
	j.want(j.command("config"), systemFailure, "project_id")
}

func TestGitLabCancellation(t *testing.T) {
	j := newGitLabRunner(t, "--kill-after", "100ms").job(1, 7, "").configure()
	// The lock is held for as long as any process of the job's lives.
	cmd := j.stage("build_script", `trap "" TERM; exec 9>lock; flock 9; setsid sleep 600 & touch started; sleep 600`)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	started := eventually(func() bool { _, err := os.Stat(j.checkout + "/started"); return !errors.Is(err, fs.ErrNotExist) })
	held := exec.Command("flock", "-n", j.checkout+"/lock", "true").Run() != nil
	if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM); err != nil || !started || !held {
		t.Errorf("started: %v, lock held: %v, SIGTERM: %v", started, held, err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != buildFailure {
		t.Errorf("the cancelled stage ended with %v", err)
	}
	j.want(j.stage("after_script", "flock -n lock true"), 0)
}
