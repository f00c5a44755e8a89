// Package profile holds the built-in seccomp profiles as tables. Only the
// generator and tests import it; the product embeds what they compile to.
package profile

import (
	"fmt"
	"math"
	"strings"

	"golang.org/x/sys/unix"
)

// Verdict is what a filter returns: a SECCOMP_RET_* action and its data.
type Verdict uint32

// The verdicts in use.
const (
	Allow      Verdict = unix.SECCOMP_RET_ALLOW
	Notify     Verdict = unix.SECCOMP_RET_USER_NOTIF
	Kill       Verdict = unix.SECCOMP_RET_KILL_PROCESS
	Errno      Verdict = unix.SECCOMP_RET_ERRNO
	Refuse             = Errno | Verdict(unix.EPERM)
	Absent             = Errno | Verdict(unix.ENOSYS)
	NoFamily           = Errno | Verdict(unix.EAFNOSUPPORT)
	NoProtocol         = Errno | Verdict(unix.EPROTONOSUPPORT)
)

// Profile is one filter. Whatever it says, a call that has no number in
// numbers.txt gets ENOSYS, and a call through a foreign ABI kills the process.
type Profile struct {
	Name      string
	Rules     []Rule  // a later rule for a call replaces an earlier one
	Otherwise Verdict // for the calls that no rule names
}

// Rule judges some calls.
type Rule struct {
	Calls   string // names, with white space between; an architecture may lack some
	Except  []Case // the first that matches overrides Verdict
	Verdict Verdict
}

// Case gives a verdict when all of its tests hold.
type Case struct {
	Verdict Verdict
	Tests   []Test
}

// Test looks at one argument: a Word or a Wide.
type Test interface{ test() }

// Word tests the low 32 bits. The kernel drops the rest from an int, so
// comparing them would let a caller dodge a rule.
type Word struct {
	Arg   int
	Mask  uint32
	OneOf []uint32 // what the bits under Mask may be; nil for anything but zero
}

// Wide tests all 64 bits, unsigned.
type Wide struct {
	Arg         int
	Mask, Value uint64
	Relation    Relation // of the bits under Mask to Value
	Not         bool
}

func (Word) test() {}
func (Wide) test() {}

// Relation is a way to compare two numbers.
type Relation int

// The relations; Wide.Not gives the other three.
const (
	Equal Relation = iota
	Above
	AtLeast
)

const allBits uint32 = math.MaxUint32

func when(v Verdict, tests ...Test) Case { return Case{v, tests} }
func is(arg int, values ...uint32) Test  { return Word{arg, allBits, values} }
func hasAny(arg int, bits uint32) Test   { return Word{Arg: arg, Mask: bits} }
func notNull(arg int) Test               { return Wide{Arg: arg, Mask: math.MaxUint64, Not: true} }

// All lists the profiles that the product embeds.
func All() []Profile {
	return []Profile{standard, debug, nested, guard, guardModes, guardSharedHost, execNotify}
}

// ByNumber returns the rule for each call that arch has.
func (p Profile) ByNumber(arch Arch) (map[uint32]Rule, error) {
	rules := map[uint32]Rule{}
	for _, nr := range arch.Numbers {
		rules[nr] = Rule{Verdict: p.Otherwise}
	}
	for _, rule := range p.Rules {
		for name := range strings.FieldsSeq(rule.Calls) {
			if !Known(name) {
				return nil, fmt.Errorf("profile %s: unknown system call %q", p.Name, name)
			}
			if nr, ok := arch.Numbers[name]; ok {
				rules[nr] = rule
			}
		}
	}
	return rules, nil
}
