package ask

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A person gives each request the same answer, or none if that is nil.
type person struct {
	*Broker
	answer *Answer

	mu       sync.Mutex
	outcomes []Outcome
	floods   int
}

func newPerson(answer *Answer) *person {
	p := &person{answer: answer}
	p.Broker = NewBroker("0123456789abcdef", Events{
		Asked: func(_ context.Context, r Request) {
			if answer != nil {
				go func() { _, _ = p.Answer(r.ID, *answer, ByAPI) }()
			}
		},
		Settled: func(o Outcome) { p.mu.Lock(); defer p.mu.Unlock(); p.outcomes = append(p.outcomes, o) },
		Flooded: func(string) { p.mu.Lock(); defer p.mu.Unlock(); p.floods++ },
	})
	return p
}

func question(n int) Question {
	return Question{Request: Request{Kind: Path, Target: "/" + strconv.Itoa(n)}, Key: strconv.Itoa(n), Grant: func() error { return nil }}
}

func TestSilenceIsANoThatIsNotAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := newPerson(nil), time.Now()
		first, second := p.Ask(t.Context(), question(1)), p.Ask(t.Context(), question(1))
		if first || second || time.Since(began) != 60*time.Second || len(p.outcomes) != 1 || p.outcomes[0].By != ByTimeout {
			t.Errorf("got %t and %t after %v, with %+v", first, second, time.Since(began), p.outcomes)
		}
		if _, err := p.Answer(p.outcomes[0].ID, Answer{Allow: true}, ByAPI); !errors.Is(err, ErrNotWaiting) {
			t.Errorf("a late yes: %v", err)
		}
	})
}

func TestAFloodIsCutOff(t *testing.T) {
	for answer, limit := range map[Answer]int{{}: maxRefusals, {Allow: true}: maxRequests} {
		p := newPerson(&answer)
		for n := range limit + 5 {
			if got := p.Ask(t.Context(), question(n)); got != (answer.Allow && n < limit) {
				t.Errorf("%+v: request %d got %t", answer, n, got)
			}
		}
		if len(p.outcomes) != limit || p.floods != 5 || p.CutOff() == "" || p.Ask(t.Context(), question(0)) != answer.Allow {
			t.Errorf("%+v: %d were asked, and %d cut off", answer, len(p.outcomes), p.floods)
		}
	}
}

func TestAYesThatFailsIsANo(t *testing.T) {
	p, q := newPerson(&Answer{Allow: true, Remember: true}), question(1)
	q.Grant = func() error { return os.ErrInvalid }
	q.RememberYes = func() error { t.Error("it was remembered"); return nil }
	if p.Ask(t.Context(), q) || !errors.Is(p.outcomes[0].Err, os.ErrInvalid) {
		t.Errorf("got %+v", p.outcomes)
	}
}

func TestTheSocketNeedsItsKey(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	p := newPerson(nil)
	stop, err := Listen(p.Broker)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	defer p.Close()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	p.Ask(gone, question(1))
	requests, err := List()
	if err != nil || len(requests) != 1 {
		t.Fatalf("with the key: %v, %v", requests, err)
	}
	dir, _ := folder()
	if err := os.WriteFile(dir+"/"+p.sandbox+keySuffix, []byte("a guess"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Send(requests[0].ID, Answer{Allow: true}); err == nil || !strings.Contains(err.Error(), "a sandboxed process") || len(p.Waiting()) != 1 {
		t.Errorf("without the key: %v, and %v are waiting", err, p.Waiting())
	}
}

func FuzzCall(f *testing.F) {
	f.Add([]byte(`{"id": "0123abcdef", "answer": {"allow": true}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var c call
		if json.Unmarshal(data, &c) == nil && c.ID != "" && !c.handle(newPerson(nil).Broker).NotWaiting {
			t.Errorf("%q answered a request that was never made", data)
		}
	})
}
