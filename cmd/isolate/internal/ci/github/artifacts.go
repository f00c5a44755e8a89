package github

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// artifactsList names the file that lists what earlier steps have declared. A step gets a copy.
const artifactsList = "GITHUB_ARTIFACTS_LIST"

// maxArtifacts is the runner's own limit on the size of GITHUB_ARTIFACTS.
const maxArtifacts = 1 << 20

// An artifact is a line of GITHUB_ARTIFACTS. One of its fields is set.
type artifact struct{ file, image string }

// parseArtifacts reads what a step has declared: on each line a file, or an image with
// its digest, with or without file:// or oci:// in front.
func parseArtifacts(text string) (list []artifact, err error) {
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\ufeff"), isLineEnd) {
		line = strings.TrimSpace(line)
		scheme, rest, hasScheme := strings.Cut(line, "://")
		switch {
		case line == "" || line[0] == '#':
		case line != report.Printable(line):
			return nil, errors.New("it has a character that cannot be printed")
		case hasScheme && strings.EqualFold(scheme, "file") && rest != "":
			list = append(list, artifact{file: rest})
		case hasScheme && strings.EqualFold(scheme, "oci") && endsInDigest(rest):
			list = append(list, artifact{image: rest})
		case hasScheme:
			return nil, errors.New("a line is neither file://PATH nor oci://NAME@DIGEST")
		case endsInDigest(line):
			list = append(list, artifact{image: line})
		default:
			list = append(list, artifact{file: line})
		}
	}
	return list, nil
}

func endsInDigest(text string) bool {
	at := strings.LastIndexByte(text, '@')
	algorithm, hex, _ := strings.Cut(text[at+1:], ":")
	digits := map[string]int{"sha256": 64, "sha384": 96, "sha512": 128}[algorithm]
	return at > 0 && digits > 0 && len(hex) == digits && strings.Trim(hex, "0123456789abcdefABCDEF") == ""
}

// filterArtifacts lets a step declare only files that it could read. The runner publishes
// each one's hash, which would confirm a guess at any secret on the host.
func (s *step) filterArtifacts(text string) (string, error) {
	list, err := parseArtifacts(text)
	if err != nil || len(list) == 0 {
		return "", err
	}
	rules, err := site.Root(s.policy, s.root)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, a := range list {
		if a.image != "" {
			out.WriteString("oci://" + a.image + "\n")
			continue
		}
		path := a.file
		if !filepath.IsAbs(path) {
			path = filepath.Join(os.Getenv("GITHUB_WORKSPACE"), path)
		}
		// The runner would trim a space that cleaning has brought to the end.
		if path = filepath.Clean(path); path != strings.TrimSpace(path) || !s.mayDeclare(rules, path) {
			return "", fmt.Errorf("%s is not a regular file that the step can read, in the workspace or its $RUNNER_TEMP", excerpt(s.mask(a.file)))
		}
		out.WriteString("file://" + path + "\n")
	}
	return out.String(), nil
}

func (s *step) mayDeclare(rules *policy.Policy, path string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false
	}
	if info, err := os.Lstat(resolved); err != nil || !info.Mode().IsRegular() {
		return false
	}
	if hostpath.Within(resolved, s.temp()) {
		return true
	}
	// Git's config is shown without its logins, so the step has not seen the host's.
	return s.root != "" && hostpath.Within(resolved, s.root) && !strings.Contains(resolved[len(s.root):]+"/", "/.git/") &&
		rules.Check(policy.Capability{Kind: policy.FileRead, Value: resolved}).Allowed
}
