package github

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
)

// shown are the runner's variables that hold no secret. They are listed by name
// because workflows put their own secrets in GITHUB_TOKEN, GITHUB_PAT and the like.
var shown = [...]string{
	"CI", "GITHUB_ACTION", "GITHUB_ACTION_PATH", "GITHUB_ACTION_REF", "GITHUB_ACTION_REPOSITORY", "GITHUB_ACTIONS",
	"GITHUB_ACTOR", "GITHUB_ACTOR_ID", "GITHUB_API_URL", "GITHUB_BASE_REF", "GITHUB_EVENT_NAME", "GITHUB_EVENT_PATH",
	"GITHUB_GRAPHQL_URL", "GITHUB_HEAD_REF", "GITHUB_JOB", "GITHUB_REF", "GITHUB_REF_NAME", "GITHUB_REF_PROTECTED",
	"GITHUB_REF_TYPE", "GITHUB_REPOSITORY", "GITHUB_REPOSITORY_ID", "GITHUB_REPOSITORY_OWNER", "GITHUB_REPOSITORY_OWNER_ID",
	"GITHUB_RETENTION_DAYS", "GITHUB_RUN_ATTEMPT", "GITHUB_RUN_ID", "GITHUB_RUN_NUMBER", "GITHUB_SERVER_URL", "GITHUB_SHA",
	"GITHUB_TRIGGERING_ACTOR", "GITHUB_WORKFLOW", "GITHUB_WORKFLOW_REF", "GITHUB_WORKFLOW_SHA", "GITHUB_WORKSPACE",
	"RUNNER_ARCH", "RUNNER_DEBUG", "RUNNER_ENVIRONMENT", "RUNNER_NAME", "RUNNER_OS", "RUNNER_TOOL_CACHE",
	"AGENT_TOOLSDIRECTORY", "ImageOS", "ImageVersion",
}

// environ returns what the step gets beyond its policy's variables.
func (s *step) environ() (env []string) {
	for _, v := range s.carried.Variables {
		// What this step's policy names comes from the workflow, not from a step.
		if !s.given.NamesVariable(v.Name) {
			env = append(env, v.Name+"="+v.Value)
		}
	}
	for _, name := range shown {
		if value, ok := os.LookupEnv(name); ok && !s.given.NamesVariable(name) {
			env = append(env, name+"="+value)
		}
	}
	if len(s.carried.Path) > 0 && !ci.InImage(s.policy) { // there, the shell adds to the image's
		rest := cmp.Or(lookUp(env, "PATH"), lookUp(s.given.Environ(os.Environ()), "PATH"), "/usr/bin:/bin")
		env = append(env, "PATH="+strings.Join(s.carried.Path, ":")+":"+rest)
	}
	for _, name := range commandFiles {
		env = append(env, name+"="+s.standIn(name))
	}
	return append(env, artifactsList+"="+s.standIn(artifactsList), "RUNNER_TEMP="+s.temp())
}

func lookUp(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// nameDropped tells of the runner's variables that the script seems to want.
func (s *step) nameDropped(has func(name string) bool) {
	names := slices.DeleteFunc(mentioned(s.text), func(name string) bool {
		return os.Getenv(name) == "" || has(name) || slices.Contains(s.given.Secrets(), name) || slices.Contains(setByBash[:], name)
	})
	if len(names) > 0 {
		s.log.say("the script mentions variables that the sandbox dropped: " + strings.Join(names, ", ") +
			"\npass them with: --env " + strings.Join(names, " --env ") + " (or --secret NAME)")
	}
}

var setByBash = [...]string{"_", "OLDPWD", "PWD", "SHELL", "SHLVL", "HOSTNAME"}

// mentioned returns the words of a script that may name a variable, sorted: those
// after $ or ${, and those in capitals, as in process.env.TOKEN.
func mentioned(script string) (names []string) {
	for end := 0; end < len(script); end++ {
		start := end
		for end < len(script) && isNameByte(script[end]) {
			end++
		}
		word, before := script[start:end], strings.TrimRight(script[max(0, start-3):start], "{#!")
		if word != "" && (strings.HasSuffix(before, "$") || word == strings.ToUpper(word)) {
			names = append(names, word)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
