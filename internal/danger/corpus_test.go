package danger

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/report"
)

func lines(t testing.TB, file string) []string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(strings.Split(string(data), "\n"), func(l string) bool { return l == "" || l[0] == '#' })
}

// everything is a sandbox that no path is outside of.
type everything struct{ project }

func (everything) Visible(string) bool { return true }

func TestEverydayCommandsPass(t *testing.T) {
	commands := lines(t, "testdata/everyday.txt")
	for _, command := range commands {
		if r := (Scanner{View: everything{}}).Script(command); len(r.Blocking) > 0 {
			t.Errorf("%s\n\t%s", command, r.Blocking[0].Detail)
		}
	}
	t.Log(len(commands), "commands")
}

func TestDangerousCommandsAreNamed(t *testing.T) {
	category, count := "", 0
	for _, command := range lines(t, "testdata/dangerous.txt") {
		if name := strings.Trim(command, "[]"); slices.Contains(Categories(), name) {
			category = name
			continue
		}
		count++
		r := Scanner{View: project{}}.Script(command)
		if !slices.ContainsFunc(r.Blocking, func(v report.Violation) bool { return v.Category == category }) {
			t.Errorf("%s\n\twant %s, got %q", command, category, verdict(r))
		}
	}
	t.Log(count, "commands")
}

// BenchmarkScript reports the median over a file of commands, which
// DANGER_COMMANDS may name.
func BenchmarkScript(b *testing.B) {
	file := os.Getenv("DANGER_COMMANDS")
	if file == "" {
		file = "testdata/everyday.txt"
	}
	commands, sc := lines(b, file), Scanner{View: project{}}
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		sc.Script(commands[len(times)%len(commands)])
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Nanoseconds()), "median-ns")
}

func FuzzScript(f *testing.F) {
	for _, command := range slices.Concat(lines(f, "testdata/everyday.txt"), lines(f, "testdata/dangerous.txt")) {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, text string) {
		view := project{"/src/app/run.sh": text}
		manual, smart := Scanner{View: view}.Script(text), Scanner{Mode: Smart, View: view}.Script(text)
		if len(smart.Blocking) > 0 && len(manual.Blocking) == 0 {
			t.Errorf("smart is stricter than manual: %v", smart.Blocking)
		}
		if len(Scanner{Mode: Off}.Script("sudo id\n"+text).Blocking) == 0 {
			t.Error("what follows sudo hid it")
		}
		Scanner{View: view}.Argv(strings.Fields(text))
		Scanner{View: view, AllowCommands: []string{text}}.Exec("/src/app/run.sh", []string{"rm", "-r", text}, "")
	})
}
