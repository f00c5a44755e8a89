package access

import (
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
)

// systemFolders are those in which an image takes the place of the host. What the host has
// there and the image lacks is not denied: it would not fit the image's programs.
var systemFolders = [...]string{"/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/sbin", "/usr", "/var/cache", "/var/lib", "/var/log"}

// judgeImage judges a place on an image's own files. It does not decide on a path that
// the image lacks and that may be meant for the host's.
func (j *Judge) judgeImage(r Request, at place) (d Denial, denied, decided bool) {
	isNew := at.kind == 0 && r.Op.Creates() && at.canBeCreated()
	switch {
	case j.plan.Policy.Sandbox().AsRoot && (at.kind != 0 || isNew):
		return d, false, true
	case !hostpath.WithinAny(at.path, systemFolders[:]):
		return d, false, false
	case isNew || at.kind != 0 && !j.worksPrivately(r.Op, at, cover{}):
		return Denial{Path: at.path, Op: r.Op, Cause: Image, Level: policy.LevelRead, Reason: "the image is read-only", Flags: "--as-root"}, true, true
	}
	return d, false, true
}
