package seccomp

import "golang.org/x/sys/unix"

const nativeABI = unix.AUDIT_ARCH_AARCH64

var chownCalls = [...]chownCall{{unix.SYS_FCHOWN, 1}, {unix.SYS_FCHOWNAT, 2}}
