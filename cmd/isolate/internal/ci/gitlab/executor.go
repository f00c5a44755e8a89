// Package gitlab is a driver for GitLab Runner's custom executor. The runner
// starts a process for each call, so what lasts for a job is on disk.
package gitlab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Executor is the operator's configuration.
type Executor struct {
	// Policy returns the ceiling for every job's script.
	Policy func() (*policy.Policy, error)
	// Dir holds builds, caches and homes. The default is beside the state folder,
	// which itself no sandbox can mount.
	Dir string
	// StageHosts are what the runner's own stages reach besides the GitLab server.
	StageHosts []string
	// Say writes a message to the job's log, and SayOutcome how a script ended.
	Say        func(string)
	SayOutcome func(*report.Report)
}

// buildFailure is the job's fault. Any other error is the system's, and the runner
// may try again.
type buildFailure struct {
	code int
	// cause is nil if the log has it already.
	cause error
}

func (f buildFailure) Error() string { return fmt.Sprint("exit status ", f.code) }

// Exit tells the runner how a call ended, and returns the code to exit with.
func (e *Executor) Exit(err error) int {
	if err == nil {
		return 0
	}
	var failure buildFailure
	if !errors.As(err, &failure) {
		e.Say(message.Of(err))
		return runnerCode("SYSTEM_FAILURE_EXIT_CODE", report.ExitFailure)
	}
	if failure.cause != nil {
		e.Say(message.Of(failure.cause))
	}
	if path := os.Getenv("BUILD_EXIT_CODE_FILE"); path != "" {
		if err := os.WriteFile(path, []byte(strconv.Itoa(failure.code)), 0o600); err != nil {
			e.Say("BUILD_EXIT_CODE_FILE: " + err.Error())
		}
	}
	return runnerCode("BUILD_FAILURE_EXIT_CODE", 1)
}

// runnerCode never returns a code that would read as success.
func runnerCode(name string, otherwise int) int {
	if code, err := strconv.ParseUint(os.Getenv(name), 10, 8); err == nil && code != 0 {
		return int(code)
	}
	return otherwise
}

func (e *Executor) locate() (*job, project, error) {
	j, err := readJob()
	if err != nil {
		return nil, "", err
	}
	if e.Dir == "" {
		if e.Dir, err = xdg.State(); err != nil {
			return nil, "", fmt.Errorf("%w\n  name a folder for builds with: --dir DIR", err)
		}
		e.Dir += "-gitlab"
	}
	if !filepath.IsAbs(e.Dir) {
		return nil, "", fmt.Errorf("--dir %s is not absolute, and the runner starts its driver in a temporary folder", e.Dir)
	}
	e.Dir = ci.Real(e.Dir)
	key, err := j.projectKey()
	return j, project(e.Dir + "/" + key), err
}

// Config gives the job its folders, and writes the runner's settings to out.
func (e *Executor) Config(out io.Writer, version string) error {
	j, p, err := e.locate()
	if err != nil {
		return err
	}
	p.removeAbandonedNeighbours()
	s, err := p.take(j, e.Say)
	if err != nil {
		return err
	}
	type driver struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	return json.NewEncoder(out).Encode(struct {
		Builds string `json:"builds_dir"`
		Cache  string `json:"cache_dir"`
		Shared bool   `json:"builds_dir_is_shared"`
		Shell  string `json:"shell"`
		Driver driver `json:"driver"`
	}{Builds: s.builds(), Cache: s.cache(), Shell: "bash", Driver: driver{"isolate", version}})
}

// Prepare fails now for a job that could not run, before anything is fetched.
func (e *Executor) Prepare() error {
	c, err := e.resume()
	if err != nil {
		return err
	}
	if c.job.image() != "" && !c.usesJobImage() {
		system := cmp.Or(c.ceiling.Sandbox().Image, c.ceiling.Sandbox().Rootfs, "the runner's host")
		e.Say("warning: image: is ignored. The job runs in a sandbox, with the programs of " + system +
			"\n  the runner's operator can allow images with: --allow-image")
	}
	if why := c.job.whyUnshared(); why != "" {
		e.Say("warning: this job starts with no earlier build and no local cache, and leaves none: " + why)
	}
	if _, err := c.stagePolicy(true); err != nil {
		return err
	}
	p, err := c.scriptPolicy()
	if err != nil {
		return err
	}
	if reference := p.Sandbox().Image; reference != "" {
		if err := c.pull(reference); err != nil {
			return err
		}
	}
	// Only a real start shows that this host can enforce the policy.
	argv, err := shell(p, os.DevNull)
	if err != nil {
		return err
	}
	return e.outcome(ci.Run(p, launcher.Command{Args: argv}, c.places(p)...))
}

// Run runs the script that the runner made for a stage.
func (e *Executor) Run(script, stage string) error {
	c, err := e.resume()
	if err != nil {
		return err
	}
	script, text, err := ci.ReadScript(script)
	if err != nil {
		return err
	}
	var l launch
	if runners, online := classify(stage); runners {
		l, err = c.runnerStage(script, online)
	} else {
		l, err = c.scriptStage(script, text, stage)
	}
	if err != nil {
		return err
	}
	var add ci.Settings
	add.Add("sandbox.read_only", script)
	if l.policy, err = l.policy.With(add...); err != nil {
		return err
	}
	l.command.Stdout, l.command.Stderr = os.Stdout, os.Stderr
	l.options = append(l.options, append(c.places(l.policy), launcher.WithNotices(e.Say))...)
	return e.outcome(ci.Run(l.policy, l.command, l.options...))
}

// Cleanup removes the job's home and what it installed, and frees its folders for the project's next job.
func (e *Executor) Cleanup() error {
	j, p, err := e.locate()
	if err != nil {
		return err
	}
	return p.free(j)
}

func (e *Executor) outcome(r *report.Report) error {
	if r.Status == report.Error {
		return errors.New(r.Error)
	}
	e.SayOutcome(r)
	if r.ExitCode != 0 {
		return buildFailure{code: r.ExitCode}
	}
	return nil
}

// call is a call for a job that has its slot.
type call struct {
	*Executor
	job     *job
	slot    slot
	ceiling *policy.Policy
}

// launch is a stage that is ready to run.
type launch struct {
	policy  *policy.Policy
	command launcher.Command
	options []launcher.Option
}

func (e *Executor) resume() (*call, error) {
	j, p, err := e.locate()
	if err != nil {
		return nil, err
	}
	if err := j.unsupported(); err != nil {
		return nil, buildFailure{report.ExitFailure, err}
	}
	c := &call{Executor: e, job: j}
	var found bool
	if c.slot, found = p.find(j); !found {
		return nil, fmt.Errorf("job %d has no folder in %s\n  set config_exec to run `isolate ci gitlab config`, with the same --dir", j.ID, e.Dir)
	}
	if c.ceiling, err = e.Policy(); err != nil {
		return nil, err
	}
	return c, errors.Join(c.guardOtherProjects(), ci.MakeFolder(c.slot.home()), ci.MakeFolder(c.slot.system()), ci.MakeFolder(c.slot.cache()))
}

// guardOtherProjects refuses a set-up in which every job would see every other's
// files, or its job response with the token in it.
func (c *call) guardOtherProjects() error {
	if root := c.ceiling.Sandbox().Root; root != "" {
		return fmt.Errorf("the policy sets sandbox.root to %s, but the workspace is each job's own checkout", root)
	}
	mounts, err := ci.Mounts(c.ceiling)
	if err != nil {
		return err
	}
	for _, system := range ci.SystemFolders() {
		mounts = append(mounts, policy.Mount{Path: system})
	}
	for _, m := range mounts {
		if hostpath.Within(c.Dir, m.Path) || hostpath.Within(m.Path, c.Dir) {
			return fmt.Errorf("jobs see %s, and so would see other projects' files in %s\n  keep them elsewhere with: --dir DIR", m.Path, c.Dir)
		}
		if hostpath.Within(ci.Real(c.job.file), m.Path) {
			return fmt.Errorf("jobs see %s, where the runner keeps every job's token\n  mount less, or give the runner another TMPDIR", m.Path)
		}
	}
	return nil
}
