package remembered

import (
	"os"
	"testing"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
)

func TestAnAnswerJoinsTheRecordThatApplies(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	workspace, data := t.TempDir(), t.TempDir()
	if err := os.Mkdir(workspace+"/sub", 0o755); err != nil {
		t.Fatal(err)
	}
	if _, _, err := Remember(runIn(workspace, policy.Setting{Key: policy.KeyHide, Value: ".env", Source: "--hide"}), accept); err != nil {
		t.Fatal(err)
	}
	at := site.Site{Caller: site.Caller{Dir: workspace + "/sub"}, Root: workspace + "/sub", Policy: policy.Default()}
	flag := policy.Setting{Key: "sandbox.read_only", Value: data, Source: "--ro"}
	if err := Add(at, flag, "/elsewhere"); err == nil {
		t.Error("a path that leads elsewhere was remembered")
	}
	if err := Add(at, flag, data); err != nil {
		t.Fatal(err)
	}
	if _, r, err := Load(runIn(workspace + "/sub")); err != nil || r.commandLine() != "--hide .env --ro "+data {
		t.Errorf("got %+v, %v", r, err)
	}
}
