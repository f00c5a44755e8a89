package explain

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher/internal/access"
)

func TestTheQueueIsBoundedWhileTheJudgeHangs(t *testing.T) {
	e := &Explainer{working: true}
	w, long := &Watch{explainer: e}, strings.Repeat("x", 4000)
	for i := range 3 * maxQueued / len(long) {
		e.add(job{watch: w, request: access.Request{Path: long + strconv.Itoa(i)}})
	}
	if len(e.queue)*len(long) > maxQueued || len(e.seen) > len(e.queue) || !w.missedSome {
		t.Errorf("%d are queued and %d remembered, and missedSome is %v", len(e.queue), len(e.seen), w.missedSome)
	}
}

func TestVariablesAreFoundWhereTheyAreRead(t *testing.T) {
	for text, want := range map[string]bool{
		`echo $KEY`: true, `echo "${KEY:-x}"`: true, `all: ; echo $(KEY)`: true, `printenv KEY`: true,
		`os.environ["KEY"]`: true, `os.environ.get('KEY')`: true, `KEY = os.getenv("KEY")`: true, `process.env.KEY`: true,
		`$ENV{KEY}`: true, `ENV.fetch("KEY")`: true, `os.LookupEnv("KEY")`: true, `env::var("KEY")`: true, `if KEY == getenv("KEY")`: true,
		`echo KEY`: false, `echo $KEYS`: false, `KEY=1; echo $KEY`: false, "KEY := 1\nall: ; echo $(KEY)": false, `table["KEY"]`: false, `env KEY`: false,
	} {
		if got := variablesIn(text, func(name string) bool { return name == "KEY" }); slices.Contains(got, "KEY") != want {
			t.Errorf("%s gave %v", text, got)
		}
	}
}

func FuzzVariablesIn(f *testing.F) {
	f.Add(`A=1; echo $A ${B} os.environ.get("C")`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range variablesIn(text, func(string) bool { return true }) {
			if name == "" || !strings.Contains(text, name) {
				t.Errorf("got %q", name)
			}
		}
	})
}
