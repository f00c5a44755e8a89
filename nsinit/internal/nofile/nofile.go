// Package nofile remembers the limit on open files that the process started with.
//
// Package syscall raises the soft limit when it is initialised and keeps the old
// one to itself, yet a command should inherit the caller's. This package must
// import nothing: packages that are ready are initialised in the order of their
// import paths, which puts it before syscall.
package nofile

// Original holds the soft and the hard limit.
var Original [2]uint64

func init() { getrlimit(&Original) }

//go:noescape
func getrlimit(limit *[2]uint64)
