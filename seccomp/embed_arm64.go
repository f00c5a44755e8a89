package seccomp

import _ "embed" // for the compiled profiles

var (
	//go:embed bpf/arm64/default.bpf
	defaultBPF string
	//go:embed bpf/arm64/debug.bpf
	debugBPF string
	//go:embed bpf/arm64/nested.bpf
	nestedBPF string
	//go:embed bpf/arm64/guard.bpf
	guardBPF string
	//go:embed bpf/arm64/guardmodes.bpf
	guardModesBPF string
	//go:embed bpf/arm64/guardsharedhost.bpf
	guardSharedHostBPF string
	//go:embed bpf/arm64/execnotify.bpf
	execNotifyBPF string
)
