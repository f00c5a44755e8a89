package gitlab

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/isolate/isolate/policy"
)

// variablePrefix marks the job's variables in a driver's environment. A job can
// set any of them, so none decides what it may reach.
const variablePrefix = "CUSTOM_ENV_"

func variable(name string) string { return os.Getenv(variablePrefix + name) }

// job is the part of the server's job response that the executor uses.
type job struct {
	ID   int64 `json:"id"`
	Info struct {
		ProjectID int64 `json:"project_id"`
	} `json:"job_info"`
	Git struct {
		URL       string `json:"repo_url"`
		Protected *bool  `json:"protected"` // GitLab sends it from 18.3 on
	} `json:"git_info"`
	Runner struct {
		Timeout int64 `json:"timeout"`
	} `json:"runner_info"`
	Variables []struct {
		Key   string `json:"key"`
		Value string `json:"value"`
	} `json:"variables"`
	Steps    []named `json:"steps"`
	Hooks    []named `json:"hooks"`
	Services []named `json:"services"`
	Image    named   `json:"image"`

	file string
	repo *url.URL
}

type named struct {
	Name   string   `json:"name"`
	Script []string `json:"script"`
}

func readJob() (*job, error) {
	j := &job{file: os.Getenv("JOB_RESPONSE_FILE")}
	if j.file == "" {
		return nil, errors.New("JOB_RESPONSE_FILE is not set: this command is for GitLab Runner's custom executor to call")
	}
	data, err := os.ReadFile(j.file)
	if err == nil {
		err = json.Unmarshal(data, j)
	}
	if err == nil {
		j.file, err = filepath.Abs(j.file)
	}
	if err != nil {
		return nil, fmt.Errorf("JOB_RESPONSE_FILE: %w", err)
	}
	if j.ID <= 0 || j.Info.ProjectID <= 0 {
		return nil, errors.New("JOB_RESPONSE_FILE has no id, or no job_info.project_id")
	}
	if j.repo, err = url.Parse(j.Git.URL); err != nil {
		return nil, errors.New("JOB_RESPONSE_FILE: git_info.repo_url is not a URL") // err would quote its token
	}
	return j, nil
}

// protected reports whether the job's ref is protected, and whether the response says.
func (j *job) protected() (protected, known bool) {
	if j.Git.Protected != nil {
		return *j.Git.Protected, true
	}
	// GitLab lists its own variables first. A later one of this name is the job's.
	for _, v := range j.Variables {
		if v.Key == "CI_COMMIT_REF_PROTECTED" {
			return v.Value == "true", v.Value == "true" || v.Value == "false"
		}
	}
	return false, false
}

// whyUnshared says what the response lacks to tell whose folders the job may share.
// It returns "" if nothing is lacking.
func (j *job) whyUnshared() string {
	if j.repo.Host == "" {
		return "git_info.repo_url names no server"
	}
	if _, known := j.protected(); !known {
		return "neither git_info.protected nor CI_COMMIT_REF_PROTECTED says whether the ref is protected"
	}
	return ""
}

// unsharedMark comes before the job's id in the name of a folder that is one job's alone.
const unsharedMark = "-job-"

// projectKey names the folder of all that the project's jobs share. Jobs of
// protected refs get secrets, so they share nothing with the others. A job that
// could be of either kind, or of any server, shares nothing at all.
func (j *job) projectKey() (string, error) {
	server := "server"
	if j.repo.Host != "" {
		host, err := policy.NormalizeHost(j.repo.Hostname())
		if err != nil {
			return "", fmt.Errorf("git_info.repo_url: %w", err)
		}
		// A colon would split a PATH that holds one of the project's folders.
		server = strings.ReplaceAll(strings.TrimSuffix(host+":"+j.repo.Port(), ":"), ":", "_")
	}
	key := server + "/" + strconv.FormatInt(j.Info.ProjectID, 10)
	if j.whyUnshared() != "" {
		return key + unsharedMark + strconv.FormatInt(j.ID, 10), nil
	}
	if protected, _ := j.protected(); protected {
		key += "-protected"
	}
	return key, nil
}

// checkout returns where in builds_dir the runner puts the sources.
func (j *job) checkout() string {
	slug := strings.TrimPrefix(path.Clean(strings.TrimSuffix(j.repo.Path, ".git")), "/")
	if j.repo.Host == "" || slug == "" || slug == "." || strings.Contains(slug, "..") {
		slug = "project-" + strconv.FormatInt(j.Info.ProjectID, 10)
	}
	return slug
}

// script returns the lines that the job's author wrote for a stage.
func (j *job) script(stage string) (text string, ok bool) {
	name := strings.TrimPrefix(stage, "step_")
	if stage == "build_script" {
		name = "script"
	}
	for _, step := range j.Steps {
		if strings.EqualFold(step.Name, name) {
			return strings.Join(step.Script, "\n") + "\n", true
		}
	}
	return "", false
}

// unsupported returns why the job cannot run as written, if it cannot.
func (j *job) unsupported() error {
	switch services := variable("CI_JOB_SERVICES"); {
	case len(j.Services) > 0 || services != "" && services != "[]" && services != "null":
		return errors.New("services: is not supported, since this runner starts no containers\n" +
			"  start the service in the job's script, or use another runner")
	case len(j.Hooks) > 0:
		return errors.New("hooks: is not supported, since a hook would run with the network of the runner's own stages\n" +
			"  move its lines to before_script")
	case variable("GIT_CLONE_PATH") != "":
		return errors.New("GIT_CLONE_PATH is not supported, since the policy's file rules apply to the usual checkout")
	}
	return nil
}

// environ returns the job's variables that keep accepts, without their prefix.
func environ(keep func(name string) bool) (env []string) {
	for _, pair := range os.Environ() {
		pair, ok := strings.CutPrefix(pair, variablePrefix)
		if name, _, valid := strings.Cut(pair, "="); ok && valid && name != "" && keep(name) {
			env = append(env, pair)
		}
	}
	return env
}
