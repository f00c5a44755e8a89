package main

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

func constant(name string, value float64) contender {
	return contender{name: name, sample: func() (float64, error) { return value, nil }}
}

func TestDriftCancelsOut(t *testing.T) {
	var order []string
	drifting := func(name string, cost float64) contender {
		return contender{name: name, sample: func() (float64, error) {
			round := len(order) / 2
			order = append(order, name)
			return cost * float64(round), nil
		}}
	}
	got, err := comparison{
		contenders: []contender{drifting("a", 3), drifting("b", 2)}, baseline: "b", warmups: 1, rounds: 11,
		target: &target{Contender: "a", MaxRatio: 1.4},
	}.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if a := got.Rows[0]; *a.Summary != (summary{18, 6, 30}) || *a.Ratio != (ratio{1.5, 1.5, 1.5}) || *got.Target.Met {
		t.Errorf("got %+v, %+v, met %t", a.Summary, a.Ratio, *got.Target.Met)
	}
	var firsts string
	for round := range slices.Chunk(order, 2) {
		if firsts += round[0]; round[0] == round[1] {
			t.Errorf("not interleaved: %v", order)
		}
	}
	if !strings.Contains(firsts, "a") || !strings.Contains(firsts, "b") {
		t.Errorf("the order never changes: %v", order)
	}
}

func TestFailingContender(t *testing.T) {
	calls := 0
	flaky := contender{name: "peer", peer: true, sample: func() (float64, error) {
		if calls++; calls > 2 {
			return 0, errors.New("it broke")
		}
		return 1, nil
	}}
	c := comparison{contenders: []contender{constant("ours", 1), flaky}, baseline: "peer", rounds: 5, target: &target{Contender: "ours", MaxRatio: 2}}
	got, err := c.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	if err := got.print(&table); err != nil {
		t.Fatal(err)
	}
	if got.Rows[0].Ratio != nil || got.Rows[1].Summary != nil ||
		!strings.Contains(table.String(), `peer was not measured: "it broke"`) || !strings.Contains(table.String(), "not judged") {
		t.Errorf("a failed peer left figures:\n%s", &table)
	}
	c.contenders[1].peer = false
	if _, err := c.run(t.Context()); err == nil {
		t.Error("a failure that is not a peer's went unreported")
	}
}

func TestCommandThatFailsIsNotTimed(t *testing.T) {
	err := run(t.Context(), []string{"-isolate", "/bin/false", "-rounds", "1", "start"}, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "start: isolate: exit status 1") {
		t.Errorf("got %v", err)
	}
}

func TestUnknownSuite(t *testing.T) {
	if err := run(t.Context(), []string{"nonesuch"}, io.Discard); err == nil || !strings.Contains(err.Error(), `"nonesuch"`) {
		t.Errorf("got %v", err)
	}
}
