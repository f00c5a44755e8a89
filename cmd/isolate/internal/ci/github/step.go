// Package github runs one step of a GitHub Actions job in a sandbox.
//
// The runner takes orders from a step through files and through its output. The
// step gets files of its own, and both channels are filtered on the way out.
package github

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// step is one run of a script.
type step struct {
	// given is the user's policy, and policy that with the step's own mounts.
	given, policy *policy.Policy
	script, text  string
	// root is the workspace, or empty.
	root string
	// job holds what lasts from step to step. Only its subfolders are mounted.
	job string
	// files holds the step's stand-ins for the runner's command files.
	files   string
	carried carried
	log     *log
}

// Step runs the script at path under p, and writes a report to reportPath unless
// that is empty. It returns the exit code, or an error if it has printed nothing.
func Step(p *policy.Policy, path, reportPath string) (code int, err error) {
	s := &step{given: p, log: newLog(os.Stdout, os.Stderr)}
	if s.script, s.text, err = ci.ReadScript(path); err != nil {
		return 0, err
	}
	if err := s.makeFolders(); err != nil {
		return 0, err
	}
	defer ci.RemoveFolder(s.files) //nolint:errcheck // the runner empties RUNNER_TEMP after the job
	if err := s.grant(); err != nil {
		return 0, err
	}
	var file *launcher.ReportFile
	if reportPath != "" {
		if file, err = launcher.CreateReport(s.policy, reportPath); err != nil {
			return 0, err
		}
	}
	r, err := s.run()
	if err != nil {
		return 0, err
	}
	if file != nil {
		if err := file.Write(r); err != nil {
			fail(r, err)
		}
	}
	s.log.annotate(r)
	return r.ExitCode, nil
}

func (s *step) home() string { return s.job + "/home" }
func (s *step) temp() string { return s.job + "/temp" }

// makeFolders works in RUNNER_TEMP, which the runner empties before and after each
// job. The name is the job's own, should that have failed.
func (s *step) makeFolders() (err error) {
	temp := os.Getenv("RUNNER_TEMP")
	if !filepath.IsAbs(temp) {
		return errors.New("RUNNER_TEMP is not set, so this is not a step of GitHub Actions\n  elsewhere, use: isolate run --preset ci")
	}
	id := sha256.New()
	for _, name := range [...]string{"GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB"} {
		_, _ = io.WriteString(id, os.Getenv(name)+"\x00") // a hash takes all
	}
	s.job = fmt.Sprintf("%s/isolate-%x", ci.Real(temp), id.Sum(nil)[:6])
	for _, dir := range [...]string{s.job, s.home(), s.temp()} {
		if err := ci.MakeFolder(dir); err != nil {
			return err
		}
	}
	if s.carried, err = loadCarried(s.job); err != nil {
		return err
	}
	if s.files, err = os.MkdirTemp(s.job, "step-"); err != nil {
		return err
	}
	for _, name := range commandFiles {
		err = errors.Join(err, os.WriteFile(s.standIn(name), nil, 0o600))
	}
	list, _ := os.ReadFile(os.Getenv(artifactsList)) // an older runner has none
	return errors.Join(err, os.WriteFile(s.standIn(artifactsList), list, 0o400))
}

// grant adds what every step sees to the user's policy.
func (s *step) grant() (err error) {
	var add ci.Settings
	if workspace := os.Getenv("GITHUB_WORKSPACE"); workspace != "" && s.given.Sandbox().Root == "" {
		add.Add("sandbox.root", workspace)
	}
	if s.policy, err = s.given.With(add...); err != nil {
		return err
	}
	root, err := launcher.Workspace(s.policy)
	if err != nil {
		return err
	}
	s.root = root
	if err := guardRunnerFiles(s.policy, root); err != nil {
		return err
	}
	// A step that cannot start in its working-directory must not run in another.
	if dir, err := os.Getwd(); err == nil && root != "" && s.given.Sandbox().Root == "" && s.given.Sandbox().Workdir == "" {
		add.Add("sandbox.workdir", dir)
	}
	add.Add("sandbox.read_write", s.temp(), s.files)
	for _, path := range [...]string{s.script, os.Getenv("RUNNER_TOOL_CACHE"), os.Getenv("GITHUB_EVENT_PATH"), os.Getenv("GITHUB_ACTION_PATH")} {
		if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) && !hostpath.Within(ci.Real(path), root) {
			add.Add("sandbox.read_only", path)
		}
	}
	s.policy, err = s.given.With(add...)
	return err
}

func (s *step) run() (*report.Report, error) {
	argv, options, err := s.shell()
	if err != nil {
		return nil, err
	}
	c := launcher.Command{Args: argv, Source: s.text, Env: s.environ(), Stdout: s.log.stdout, Stderr: s.log.stderr}
	hidden, err := exposedRunnerFiles(s.policy, ci.SystemFolders())
	if err != nil {
		return nil, err
	}
	r := ci.Run(s.policy, c, append(options, launcher.WithHidden(hidden...), launcher.WithNotices(s.log.say))...)
	if err := s.handOver(r); err != nil {
		fail(r, err)
	}
	if r.ExitCode != 0 && r.Status == report.Exited {
		if view, err := launcher.NewPreview(s.policy); err == nil {
			s.nameDropped(func(name string) bool { return view.Sets(name) || lookUp(c.Env, name) != "" })
		}
	}
	return r, nil
}

// shell returns the argv that runs the script, and the options that say what lasts for the job.
func (s *step) shell() (argv []string, options []launcher.Option, err error) {
	config := s.policy.Sandbox()
	// Root has the image's own home.
	if !config.AsRoot {
		options = append(options, launcher.WithHomeDir(s.home()))
	}
	if !ci.InImage(s.policy) {
		argv, err = ci.Bash("-eo", "pipefail", s.script)
		return argv, options, err
	}
	// Each image has a folder of its own, which the job's steps in that image share.
	system := fmt.Sprintf("%s/system-%.6x", s.job, sha256.Sum256([]byte(config.Image+"\x00"+config.Rootfs)))
	front := ""
	for _, dir := range s.carried.Path {
		front += dir + ":"
	}
	return ci.ImageShell(s.script, front, true), append(options, launcher.WithSystemDir(system)), ci.MakeFolder(system)
}

// fail adds a failure of ours to r, and keeps the script's own exit code.
func fail(r *report.Report, err error) {
	if r.ExitCode == 0 {
		r.Status, r.ExitCode = report.Error, report.ExitFailure
	}
	r.Error = strings.TrimPrefix(r.Error+"\n"+err.Error(), "\n")
}
