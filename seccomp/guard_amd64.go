package seccomp

import "golang.org/x/sys/unix"

const nativeABI = unix.AUDIT_ARCH_X86_64

var chownCalls = [...]chownCall{{unix.SYS_CHOWN, 1}, {unix.SYS_FCHOWN, 1}, {unix.SYS_LCHOWN, 1}, {unix.SYS_FCHOWNAT, 2}}
