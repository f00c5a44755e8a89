//go:build libseccomp

package compile

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp/internal/profile"
)

// Each architecture's own numbers end somewhere below this one, from which all
// share theirs.
const firstSharedNumber = 424

// Profile compiles p for arch.
//
// Loading costs time for each instruction, and an allowlist allows most calls.
// So the program lists the complement: it turns away the numbers outside the
// table's two ranges, then each number within them that is not plainly allowed.
func Profile(p profile.Profile, arch profile.Arch) ([]byte, error) {
	rules, err := p.ByNumber(arch)
	if err != nil {
		return nil, err
	}
	numbers := slices.Sorted(maps.Keys(rules))
	shared, _ := slices.BinarySearch(numbers, firstSharedNumber)
	lastOwn, highest := numbers[shared-1], numbers[len(numbers)-1]

	var leaves []code
	var branches []branch
	for nr := range highest + 1 {
		rule, ok := rules[nr]
		switch {
		case nr > lastOwn && nr < firstSharedNumber, rule.Verdict == profile.Allow && len(rule.Except) == 0:
			continue
		case !ok:
			rule.Verdict = profile.Absent
		}
		leaf, err := checkArguments(rule)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(leaves, func(other code) bool { return slices.Equal(other, leaf) })
		if i < 0 {
			i, leaves = len(leaves), append(leaves, leaf)
		}
		branches = append(branches, branch{nr, int16(i)})
	}
	body, err := tree(branches)
	if err != nil {
		return nil, err
	}
	return link(arch, highest, slices.Concat(code{
		{Code: jumpGreater, K: lastOwn, Jf: 2},
		{Code: jumpGreater, K: firstSharedNumber - 1, Jt: 1},
		ret(profile.Absent),
	}, graft(body, leaves)))
}

// graft replaces each "return TRACE(i)" with leaves[i], or with a jump to it.
func graft(body code, leaves []code) code {
	for at, instruction := range slices.Clone(body) {
		if instruction.Code != unix.BPF_RET || instruction.K&unix.SECCOMP_RET_ACTION_FULL != unix.SECCOMP_RET_TRACE {
			continue
		}
		leaf := leaves[instruction.K&unix.SECCOMP_RET_DATA]
		if len(leaf) == 1 {
			body[at] = leaf[0]
			continue
		}
		body[at] = unix.SockFilter{Code: jumpAlways, K: uint32(len(body) - at - 1)}
		body = append(body, leaf...)
	}
	return body
}
