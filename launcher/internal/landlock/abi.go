package landlock

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	kernel "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/diagnose"
)

// abiVariable makes tests act as on an older kernel. It can only lower the ABI, and that
// weakens nothing: what an ABI lacks is left to the listener, or the run is refused.
const abiVariable = "ISOLATE_LANDLOCK_ABI"

// leastABI is that of Linux 5.19. Under the one before, no file can move to another folder.
const leastABI = 2

// ABI returns the version of Landlock that is to be used.
func ABI() (int, error) {
	abi, err := kernel.LandlockGetABIVersion()
	if asked, parseErr := strconv.Atoi(os.Getenv(abiVariable)); parseErr == nil {
		abi = min(abi, asked)
	}
	if err == nil && abi < 1 {
		err = unix.ENOSYS
	}
	return abi, err
}

// usableABI is [ABI] for the back end, with the cause and the fix of a failure.
func usableABI() (int, error) {
	abi, err := ABI()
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
