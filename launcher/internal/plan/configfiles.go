package plan

import (
	"strings"

	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// AddConfigFiles adds the files of sandbox.config_files. It must follow [Plan.AddHome] and
// [Plan.AddToolchains], since a policy's file takes the place of a copy of the user's settings.
func (l *Plan) AddConfigFiles() {
	for _, f := range l.Policy.ConfigFiles() {
		path := f.Path
		if rest, inHome := strings.CutPrefix(path, "~"); inHome {
			path = l.HomeInside + rest
		}
		if l.Visible(path) {
			l.Noticef("sandbox.config_files: %s is left out, since the host's own is shown there", report.Printable(f.Path))
		} else {
			l.Add(nsinit.Mount{Kind: nsinit.File, Target: path, Source: f.Text})
		}
	}
}
