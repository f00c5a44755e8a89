package profile

import "slices"

const tracingCalls = `ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp perf_event_open`

// debug is for gdb, strace, perf and LeakSanitizer.
//
// Warning: a command can read and steer the sandbox's other commands, and can
// reach the kernel's perf code as far as perf_event_paranoid lets it.
var debug = Profile{Name: "debug", Otherwise: Absent, Rules: slices.Concat(standard.Rules, []Rule{
	{Verdict: Allow, Calls: tracingCalls},
	{Verdict: Allow, Calls: "personality"},
})}
