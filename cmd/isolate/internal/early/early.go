// Package early starts PID 1, or becomes it, before most of the binary is initialised.
//
// Go initialises a package once its imports are, and then in the order of the paths.
// That puts x/sys/unix, and so nsinit, behind all of crypto and encoding, which is a
// sixth of a start. This package imports only os, and reaches nsinit by name.
//
// What it calls must therefore work before its own package is initialised.
// TestWhatRunsEarlyNeedsNoInitialisation checks that.
package early

import (
	"os"
	_ "unsafe" // for linkname
)

func init() {
	takeOver()
	supervise()
	if len(os.Args) > 2 && os.Args[1] == "run" {
		start(asksForLandlock(os.Args), asksForRoot(os.Args))
	}
}

// asksForLandlock guesses which back end a run will use. A wrong guess only costs time.
func asksForLandlock(args []string) bool {
	for i, arg := range args[:len(args)-1] {
		if arg == "--backend=landlock" || arg == "--backend" && args[i+1] == "landlock" {
			return true
		}
	}
	return false
}

// asksForRoot guesses in the same way whether commands will be root.
func asksForRoot(args []string) bool {
	for _, arg := range args {
		if arg == "--as-root" || arg == "--" {
			return arg == "--as-root"
		}
	}
	return false
}

//go:linkname supervise github.com/isolate/isolate/nsinit/internal/supervisor.takeOver
func supervise()

//go:linkname takeOver github.com/isolate/isolate/nsinit/internal/pid1.takeOver
func takeOver()

//go:linkname start github.com/isolate/isolate/nsinit.startEarly
func start(supervises, asRoot bool)

// Discard ends a PID 1 that no sandbox took.
//
//go:linkname Discard github.com/isolate/isolate/nsinit.discardEarly
func Discard()
