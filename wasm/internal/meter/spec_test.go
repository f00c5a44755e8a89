package meter

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// specFolder returns the folder of the spec tests in wazero's module.
func specFolder(t testing.TB) string {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/tetratelabs/wazero").Output()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(strings.TrimSpace(string(out)), "internal/integration_test/spectest")
}

func readFile(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

type specCommand struct {
	Type, Filename, Name, As, Text string
	Line                           int
	ModuleType                     string `json:"module_type"`
	Action                         struct {
		Type, Module, Field string
		Args                []specValue
	}
	Expected []specValue
}

type specValue struct {
	Type     string
	LaneType string `json:"lane_type"`
	Value    json.RawMessage
}

// lanes returns the value's parts, each of so many bits.
func (v specValue) lanes() (lanes []string, bits int) {
	if v.Type == "v128" {
		_ = json.Unmarshal(v.Value, &lanes)
		return lanes, 128 / len(lanes)
	}
	if bits = 64; strings.HasSuffix(v.Type, "32") {
		bits = 32
	}
	return []string{strings.Trim(string(v.Value), `"`)}, bits
}

func (v specValue) slots() []uint64 {
	lanes, bits := v.lanes()
	slots := make([]uint64, (len(lanes)*bits+63)/64)
	for i, lane := range lanes {
		n, err := strconv.ParseUint(lane, 10, 64)
		if v.Type == "externref" && err == nil {
			n++ // zero is null
		}
		slots[i*bits/64] |= n << (i * bits % 64)
	}
	return slots
}

func (v specValue) matches(got []uint64) bool {
	lanes, bits := v.lanes()
	want := v.slots()
	for i, lane := range lanes {
		pick := func(slots []uint64) uint64 { return slots[i*bits/64] >> (i * bits % 64) & (1<<bits - 1) }
		isNaN := bits == 64 && math.IsNaN(api.DecodeF64(pick(got))) || bits == 32 && math.IsNaN(float64(api.DecodeF32(pick(got))))
		if wantNaN := strings.HasPrefix(lane, "nan"); wantNaN && !isNaN || !wantNaN && pick(got) != pick(want) {
			return false
		}
	}
	return true
}

// specSide is one runtime's state in a script.
type specSide struct {
	wazero.Runtime
	named map[string]api.Module // "" is the latest
	all   []api.Module
}

func (s *specSide) load(t *testing.T, binary []byte, name, as string) error {
	module, err := s.InstantiateWithConfig(t.Context(), binary, wazero.NewModuleConfig().WithName(as).WithStartFunctions())
	if err == nil {
		s.named[""], s.named[name], s.all = module, module, append(s.all, module)
	}
	return err
}

func (s *specSide) act(t *testing.T, c specCommand) ([]uint64, error) {
	module := s.named[c.Action.Module]
	if c.Action.Type == "get" {
		return []uint64{module.ExportedGlobal(c.Action.Field).Get()}, nil
	}
	var args []uint64
	for _, arg := range c.Action.Args {
		args = append(args, arg.slots()...)
	}
	return module.ExportedFunction(c.Action.Field).Call(t.Context(), args...)
}

func (s *specSide) tally() (sum uint64) {
	for _, module := range s.all {
		sum += module.ExportedGlobal("tally").Get()
	}
	return sum
}

// TestSpec holds rewritten modules to the specification's results, and their fuel
// to that of [tallied].
func TestSpec(t *testing.T) {
	// Under the race detector, compiling 1,600 modules takes minutes and shows nothing.
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		out, err := exec.Command("go", "test", "-race=false", "-count=1", "-v", "-run", "^TestSpec$").CombinedOutput()
		if err != nil || !strings.Contains(string(out), "--- PASS: TestSpec/simd_lane.json") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	folder := specFolder(t)
	scripts, _ := filepath.Glob(filepath.Join(folder, "v2/testdata/*.json"))
	if len(scripts) < 140 {
		t.Fatalf("only %d scripts in %s", len(scripts), folder)
	}
	for _, path := range scripts {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			runScript(t, path, readFile(t, folder, "testdata/spectest.wasm"))
		})
	}
}

func runScript(t *testing.T, path string, spectest []byte) {
	var script struct{ Commands []specCommand }
	if err := json.Unmarshal(readFile(t, path), &script); err != nil {
		t.Fatal(err)
	}
	const stack = 1024
	b := NewBudget(0, stack)
	ours := specSide{Runtime: linked(t, b), named: map[string]api.Module{}}
	plain := specSide{Runtime: interpreter(t), named: map[string]api.Module{}}
	load := func(binary []byte, name, as string) (oursErr, plainErr error) {
		rewritten, err := rewrite(binary)
		if err != nil {
			t.Fatal(err)
		}
		return ours.load(t, rewritten, name, as), plain.load(t, tallied(t, binary), name, as)
	}
	if a, b := load(spectest, "", "spectest"); a != nil || b != nil {
		t.Fatal(a, b)
	}
	for i, c := range script.Commands {
		var binary []byte
		if c.ModuleType == "text" || c.Type == "register" {
			continue
		} else if c.Filename != "" {
			binary = readFile(t, filepath.Dir(path), c.Filename)
		}
		switch c.Type {
		case "module":
			as := ""
			if i+1 < len(script.Commands) {
				as = script.Commands[i+1].As
			}
			if a, b := load(binary, c.Name, as); a != nil || b != nil {
				t.Fatalf("line %d: %v; %v", c.Line, a, b)
			}
		case "assert_invalid", "assert_malformed":
			// Without Validate, so that this shows what rewriting alone lets through.
			if rewritten, err := rewrite(binary); err == nil {
				if _, err := plain.CompileModule(t.Context(), rewritten); err == nil {
					t.Errorf("line %d: valid after rewriting, want %s", c.Line, c.Text)
				}
			}
		case "assert_unlinkable", "assert_uninstantiable":
			if a, b := load(binary, "", ""); (a == nil) != (b == nil) {
				t.Errorf("line %d: got %v, want %v", c.Line, a, b)
			}
		default:
			checkAction(t, c, b, &ours, &plain)
		}
		// A trap leaves the depth where it was. The product never calls again after one.
		for _, counter := range b.counters {
			counter.Set(counter.Get()&^(oneFuel-1) | (tooDeep - 1 - stack))
		}
	}
}

func checkAction(t *testing.T, c specCommand, b *Budget, ours, plain *specSide) {
	_ = b.Settle() // there is no limit
	usedBefore, tallyBefore := b.Used(), plain.tally()
	got, err := ours.act(t, c)
	_, plainErr := plain.act(t, c)
	switch c.Type {
	case "assert_exhaustion":
		if err == nil || !strings.Contains(err.Error(), c.Text) && !strings.Contains(err.Error(), "stack overflow") {
			t.Errorf("line %d: got %v, want %s", c.Line, err, c.Text)
		}
		return
	case "assert_trap":
		want, _, _ := strings.Cut(strings.TrimPrefix(plainErr.Error(), "wasm error: "), "\n")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("line %d: got %v, want %s", c.Line, err, want)
		}
		return
	}
	if err != nil {
		t.Fatalf("line %d: %v", c.Line, err)
	}
	for _, want := range c.Expected {
		if want.Value != nil && !want.matches(got) {
			t.Errorf("line %d: got %x, want %s", c.Line, got, want.Value)
		}
		got = got[len(want.slots()):]
	}
	_ = b.Settle()
	// A module whose instantiation failed can still be called, but its tally is out of reach.
	lost := strings.HasSuffix(t.Name(), "linking.json") && c.Action.Module == "$Ms"
	if got, want := b.Used()-usedBefore, plain.tally()-tallyBefore; got != want && !lost {
		t.Errorf("line %d: %d fuel, want %d", c.Line, got, want)
	}
}
