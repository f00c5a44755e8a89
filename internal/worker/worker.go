// Package worker lets package wasm have the launcher run this very program as a
// command, without making that a part of the launcher's public API.
package worker

import (
	"os"

	"github.com/isolate/isolate/report"
)

// Spec describes a worker. The command's Args only name it in the report, and are
// not scanned. The worker can execute no other program.
type Spec struct {
	// Name is the worker's only argument, argv[0].
	Name string
	// Files become descriptors 3, 4 and so on.
	Files []*os.File
	// Amend completes the report after the worker has ended, before it is logged.
	Amend func(*report.Report)
}
