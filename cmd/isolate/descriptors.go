package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxNamedDescriptor is above what shells choose for <(...), and bounds the command's table.
const maxNamedDescriptor = 255

// namedFiles returns the caller's descriptors that the arguments name, as
// launcher.Command.ExtraFiles. A script is not an argument in this sense, as it may
// mean a descriptor of its own; the notices say where that could surprise.
func namedFiles(args []string, script string) (files []*os.File, notices []string) {
	for _, arg := range args {
		if fd, ok := namedDescriptor(arg); ok && isInherited(fd) {
			files = append(files, make([]*os.File, max(0, fd-2-len(files)))...)
			if files[fd-3] == nil {
				files[fd-3] = os.NewFile(uintptr(fd), "/dev/fd/"+strconv.Itoa(fd))
			}
		}
	}
	for word := range strings.FieldsFuncSeq(script, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"", r) }) {
		if fd, ok := namedDescriptor(word); ok && isInherited(fd) {
			notices = append(notices, fmt.Sprintf("your descriptor %d is not passed to a script\n  give it as an argument: -- bash -c SCRIPT bash /dev/fd/%[1]d", fd))
		}
	}
	return files, notices
}

// namedDescriptor returns N for a word that is /dev/fd/N or /proc/self/fd/N, alone or as
// the value of an option, as in --file=/dev/fd/63, -f/dev/fd/63 and @/dev/fd/63. The
// standard streams do not count.
func namedDescriptor(word string) (fd int, ok bool) {
	option, path, _ := strings.Cut(word, "/")
	isOption := option == "" || len(option) == 2 && option[0] == '-' || strings.ContainsAny(option[len(option)-1:], "=@:")
	number, found := strings.CutPrefix(path, "dev/fd/")
	if !found {
		number, found = strings.CutPrefix(path, "proc/self/fd/")
	}
	fd, err := strconv.Atoi(number)
	isPlain := err == nil && strconv.Itoa(fd) == number && !strings.ContainsAny(option, " \t\n")
	return fd, found && isOption && isPlain && fd > 2 && fd <= maxNamedDescriptor
}

// isInherited tells a descriptor of the caller's from those that this process opened, all
// of which close on exec.
func isInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}
