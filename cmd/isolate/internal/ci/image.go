package ci

import "github.com/isolate/isolate/policy"

// InImage reports whether p runs in an image or a root folder, and not on the host's system.
func InImage(p *policy.Policy) bool {
	s := p.Sandbox()
	return s.Image != "" || s.Rootfs != ""
}

// imageShell runs a script with the image's bash, or with its sh if it has none, as
// runners do in a container. Its arguments are what goes before PATH, the options for
// bash, those for sh, and the script.
const imageShell = `shell=$(command -v bash) && shell="$shell --noprofile --norc $2" || shell="/bin/sh $3"
PATH=$1$PATH
exec $shell "$4"`

// ImageShell returns the argv that runs a script in an image. The folders in front, each
// with a colon after it, go before the image's PATH. With stopAtError, the script ends at
// the first command that fails.
func ImageShell(script, front string, stopAtError bool) []string {
	forBash, forSh := "", ""
	if stopAtError {
		forBash, forSh = "-eo pipefail", "-e"
	}
	return []string{"/bin/sh", "-c", imageShell, "sh", front, forBash, forSh, script}
}
