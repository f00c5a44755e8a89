// Package probe is a program for tests to run inside and outside a sandbox. Each
// action is bounded, and harmless if it succeeds.
package probe

import (
	"fmt"
	"os"
	"strconv"
)

// actions print "ok", or else the error, and exit 0 or 1.
var actions = map[string]func(args []string) error{
	"alloc":   alloc,
	"memfd":   fillMemfd,
	"spin":    spin,
	"forks":   forks,
	"call":    call,
	"listen":  listen,
	"connect": connect,
	"keyring": keyring,

	"listener":    listener,
	"race_setgid": raceSetgid,

	"change_file":   changeFile,
	"race_chmod":    raceChmod,
	"touch_process": touchProcess,
}

// Main runs the action named by args[0].
func Main(args []string) int {
	if len(args) == 0 || actions[args[0]] == nil {
		fmt.Fprintln(os.Stderr, "probe: unknown action", args)
		return 2
	}
	if err := actions[args[0]](args[1:]); err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Println("ok")
	return 0
}

// number returns the first argument, which must be a number.
func number(args []string) int {
	n, err := strconv.Atoi(args[0])
	if err != nil {
		panic(err)
	}
	return n
}
