package landlock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/launcher/internal/backend"
)

// leastABI is that of Linux 5.19. Under the one before, no file can move to another folder.
const leastABI = 2

// usableABI is [backend.LandlockABI] for the back end, with the cause and the fix of a failure.
func usableABI() (int, error) {
	abi, err := backend.LandlockABI()
	var d diagnose.Diagnosis
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		d = diagnose.Diagnosis{Cause: "this kernel has Landlock turned off", Fix: "add landlock to the kernel's lsm= option"}
	case err != nil:
		d = diagnose.Diagnosis{Cause: "this kernel lacks Landlock, or a seccomp filter hides it", Fix: "use Linux 6.1 or later, and in a container a runtime from 2023 or later"}
	case abi < leastABI:
		err = fmt.Errorf("the kernel has ABI %d", abi)
		d = diagnose.Diagnosis{Cause: "before Linux 5.19, Landlock lets no file move to another folder", Fix: "use Linux 6.1 or later"}
	default:
		return abi, nil
	}
	return 0, &diagnose.Error{Err: fmt.Errorf("cannot use Landlock: %w", err), Diagnosis: d}
}
