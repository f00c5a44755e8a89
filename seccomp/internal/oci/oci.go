//go:build libseccomp

// Package oci turns an OCI, Docker or Podman seccomp profile into a table.
package oci

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

// Read returns the profile in file, and warnings on where it had to interpret.
func Read(file []byte, arch profile.Arch) (profile.Profile, []string, error) {
	doc, err := parse(file)
	if err != nil {
		return profile.Profile{}, nil, err
	}
	r := reader{arch: arch, cases: map[string][]profile.Case{}}
	if err := r.readDefault(doc); err != nil {
		return profile.Profile{}, nil, err
	}
	for i, e := range doc.Syscalls {
		r.place = fmt.Sprintf("syscalls[%d]", i)
		if err := r.readEntry(e); err != nil {
			return profile.Profile{}, nil, fmt.Errorf("%s: %w", r.place, err)
		}
	}
	if !mayRun(r.rule("execve")) {
		return profile.Profile{}, nil, errors.New("the profile does not allow execve, so no command could start")
	}
	p := profile.Profile{Name: "custom", Otherwise: r.otherwise}
	for _, name := range slices.Sorted(maps.Keys(arch.Numbers)) {
		p.Rules = append(p.Rules, r.rule(name))
	}
	return p, r.warnings, nil
}

// A reader gathers a profile's entries into cases for each system call.
type reader struct {
	arch      profile.Arch
	otherwise profile.Verdict
	cases     map[string][]profile.Case
	newest    uint32 // the highest number named
	place     string
	warnings  []string
}

func (r *reader) warn(format string, args ...any) {
	r.warnings = append(r.warnings, r.place+": "+fmt.Sprintf(format, args...))
}

func (r *reader) readDefault(doc document) error {
	if len(doc.Flags) > 0 {
		r.place = "flags"
		r.warn("%q ignored; flags change no verdict", doc.Flags)
	}
	config, err := specconv.SetupSeccomp(&specs.LinuxSeccomp{DefaultAction: doc.DefaultAction, Architectures: doc.Architectures})
	if err != nil {
		return err
	}
	errno, err := errnoOf(doc.DefaultErrno, doc.DefaultErrnoRet)
	if err != nil {
		return err
	}
	r.otherwise, err = verdictOf(config.DefaultAction, errno)
	return err
}

func (r *reader) readEntry(e entry) error {
	scope, err := e.scope(r.arch.Name)
	if err != nil || scope == never {
		return err
	}
	if e.Name != "" {
		e.Names = append(e.Names, e.Name)
	}
	if len(e.Names) == 0 {
		return errors.New("names no system call")
	}
	config, err := specconv.SetupSeccomp(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{e.LinuxSyscall}})
	if err != nil {
		return err
	}
	errno, err := errnoOf(e.Errno, e.ErrnoRet)
	if err != nil {
		return err
	}
	call := config.Syscalls[0] // the rest differ only in name
	verdict, err := verdictOf(call.Action, errno)
	if err != nil {
		return err
	}
	if scope == onSomeKernels {
		r.warn("depends on the kernel's version, so it is taken the stricter way")
		if verdict == profile.Allow {
			return nil
		}
		verdict = slices.MinFunc([]profile.Verdict{verdict, r.otherwise}, strictestFirst)
	}
	cases, err := r.casesOf(verdict, call.Args)
	if err != nil {
		return err
	}
	for _, name := range e.Names {
		if err := r.add(name, cases); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) add(name string, cases []profile.Case) error {
	if nr, ok := r.arch.Numbers[name]; ok {
		r.cases[name] = append(r.cases[name], cases...)
		r.newest = max(r.newest, nr)
		return nil
	}
	_, err := libseccomp.GetSyscallFromName(name)
	switch {
	case err == nil || profile.Known(name):
		// Another architecture's.
	case strictestFirst(cases[0].Verdict, r.otherwise) < 0:
		return fmt.Errorf("unknown system call %q: if it is misspelt, the one that was meant would get through", name)
	default:
		r.warn("unknown system call %q ignored", name)
	}
	return nil
}

func (r *reader) casesOf(verdict profile.Verdict, args []*configs.Arg) ([]profile.Case, error) {
	var tests []profile.Test
	seen := map[uint]bool{}
	for _, arg := range args {
		test, err := testOf(arg)
		if err != nil {
			return nil, err
		}
		tests, seen[arg.Index] = append(tests, test), true
	}
	if len(seen) == len(args) {
		return []profile.Case{{Verdict: verdict, Tests: tests}}, nil
	}
	r.warn("tests one argument twice, so any one of its tests is enough, as under runc")
	var cases []profile.Case
	for _, test := range tests {
		cases = append(cases, profile.Case{Verdict: verdict, Tests: []profile.Test{test}})
	}
	return cases, nil
}

// rule puts a call's cases in order. Where several match, the strictest wins;
// libseccomp would drop a refusal that overlaps a broader permission.
func (r *reader) rule(name string) profile.Rule {
	rule := profile.Rule{Calls: name, Verdict: r.otherwise}
	cases := slices.SortedStableFunc(slices.Values(r.cases[name]), func(a, b profile.Case) int {
		return strictestFirst(a.Verdict, b.Verdict)
	})
	for _, c := range cases {
		if len(c.Tests) == 0 {
			rule.Verdict = c.Verdict
			break
		}
		rule.Except = append(rule.Except, c)
	}
	// libc falls back to an older call only on ENOSYS. So that is the error for
	// calls newer than the profile, as under runc, and for the two that the
	// guard answers so: of two filters' errors, the later filter's is returned.
	if action(rule.Verdict) == profile.Errno && (r.arch.Numbers[name] > r.newest || name == "clone3" || name == "openat2") {
		rule.Verdict = profile.Absent
	}
	return rule
}

func mayRun(rule profile.Rule) bool {
	runs := func(c profile.Case) bool { return c.Verdict == profile.Allow || c.Verdict == unix.SECCOMP_RET_LOG }
	return runs(profile.Case{Verdict: rule.Verdict}) || slices.ContainsFunc(rule.Except, runs)
}

func action(v profile.Verdict) profile.Verdict { return v & unix.SECCOMP_RET_ACTION_FULL }

// strictestFirst is the kernel's own order of actions.
func strictestFirst(a, b profile.Verdict) int { return cmp.Compare(int32(action(a)), int32(action(b))) }

func verdictOf(act configs.Action, errno *uint) (profile.Verdict, error) {
	data := profile.Verdict(unix.EPERM)
	if errno != nil {
		if *errno > maxErrno {
			return 0, fmt.Errorf("errnoRet %d is over %d", *errno, maxErrno)
		}
		data = profile.Verdict(*errno)
	}
	switch act {
	case configs.Allow:
		return profile.Allow, nil
	case configs.Log:
		return unix.SECCOMP_RET_LOG, nil
	case configs.Trace:
		return unix.SECCOMP_RET_TRACE | data, nil
	case configs.Errno:
		return profile.Errno | data, nil
	case configs.Trap:
		return unix.SECCOMP_RET_TRAP, nil
	case configs.Kill, configs.KillThread:
		return unix.SECCOMP_RET_KILL_THREAD, nil
	case configs.KillProcess:
		return profile.Kill, nil
	case configs.Notify:
		return 0, errors.New("SCMP_ACT_NOTIFY is not supported: isolate hands a listener to no other program")
	}
	return 0, fmt.Errorf("action %d is not supported", act)
}

func testOf(arg *configs.Arg) (profile.Test, error) {
	if arg.Index > 5 {
		return nil, fmt.Errorf("argument index %d is over 5", arg.Index)
	}
	test := profile.Wide{Arg: int(arg.Index), Mask: math.MaxUint64, Value: arg.Value}
	switch arg.Op {
	case configs.EqualTo, configs.NotEqualTo:
		test.Relation, test.Not = profile.Equal, arg.Op == configs.NotEqualTo
	case configs.GreaterThan, configs.LessThanOrEqualTo:
		test.Relation, test.Not = profile.Above, arg.Op == configs.LessThanOrEqualTo
	case configs.GreaterThanOrEqualTo, configs.LessThan:
		test.Relation, test.Not = profile.AtLeast, arg.Op == configs.LessThan
	case configs.MaskEqualTo:
		test.Mask, test.Value = arg.Value, arg.ValueTwo&arg.Value
	default:
		return nil, fmt.Errorf("operator %d is not supported", arg.Op)
	}
	return test, nil
}
