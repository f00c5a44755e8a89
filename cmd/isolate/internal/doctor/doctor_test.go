package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/diagnose"
)

func ending(err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return "seen", err }
}

func TestStatuses(t *testing.T) {
	bad := errors.New("bad")
	for name, c := range map[string]struct {
		kernel, sandbox, limit error
		ok                     bool
		want                   []Status
	}{
		"all is well":          {nil, nil, nil, true, []Status{OK, OK, OK}},
		"no limits":            {nil, nil, bad, true, []Status{OK, OK, Unavailable}},
		"no namespaces":        {nil, fallenBack{bad}, nil, true, []Status{OK, Unavailable, OK}},
		"no sandbox":           {nil, bad, nil, false, []Status{OK, Failed, Untried}},
		"old kernel, but runs": {bad, nil, nil, false, []Status{Failed, OK, OK}},
	} {
		r := examine(t.Context(), []check{
			{required: true, try: ending(c.kernel)},
			{required: true, inside: true, try: ending(c.sandbox)},
			{inside: true, try: ending(c.limit)},
		})
		var got []Status
		for _, f := range r.Checks {
			got = append(got, f.Status)
		}
		if r.OK != c.ok || !slices.Equal(got, c.want) {
			t.Errorf("%s: ok %v, %v", name, r.OK, got)
		}
	}
}

func TestCauseAndFix(t *testing.T) {
	r := examine(t.Context(), []check{{name: "n", try: ending(&diagnose.Error{Err: errors.New("clone \x1b[2J"), Diagnosis: diagnose.Diagnosis{Cause: "why", Fix: "how"}})}})
	if want := (Finding{"n", Unavailable, "clone \x1b[2J", "why", "how"}); r.Checks[0] != want {
		t.Errorf("got %+v", r.Checks[0])
	}
	var out strings.Builder
	if err := r.Print(&out); err != nil || strings.Contains(out.String(), "\x1b") || !strings.HasSuffix(out.String(), "fix:       how\n") {
		t.Errorf("%v: %q", err, &out)
	}
}
