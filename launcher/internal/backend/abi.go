package backend

import (
	"os"
	"strconv"

	kernel "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// abiVariable makes tests act as on an older kernel. It can only lower the ABI, and that
// weakens nothing: what an ABI lacks is left to the listener, or the run is refused.
const abiVariable = "ISOLATE_LANDLOCK_ABI"

// LandlockABI returns the version of Landlock that is to be used.
func LandlockABI() (int, error) {
	abi, err := kernel.LandlockGetABIVersion()
	if asked, parseErr := strconv.Atoi(os.Getenv(abiVariable)); parseErr == nil {
		abi = min(abi, asked)
	}
	if err == nil && abi < 1 {
		err = unix.ENOSYS
	}
	return abi, err
}
