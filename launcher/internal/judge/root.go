package judge

import (
	"slices"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher/internal/plan"
)

// allowedForRoot returns the categories that the smart scanner lets pass for root in an
// image, whose accounts, services and system files are thrown away. It returns none if a
// grant makes such files of the host's writable.
func allowedForRoot(l *plan.Plan) []string {
	if !l.Policy.Sandbox().AsRoot || slices.ContainsFunc(l.WritableMounts(), func(path string) bool {
		// A project in a place like /usr/src/app is not the system.
		return (path != l.Root || path == l.Home) && danger.HoldsSystemFiles(path, l.Home)
	}) {
		return nil
	}
	return []string{danger.PrivilegeEscalation, danger.ServiceManagement, danger.SystemFileOverwrite}
}
