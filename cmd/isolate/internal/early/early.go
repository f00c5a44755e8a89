// Package early gives `isolate run` a head start. It imports little, so it is
// initialised before most of the binary.
package early

import (
	"os"

	"github.com/isolate/isolate/internal/headstart"
)

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		headstart.Begin()
	}
}
