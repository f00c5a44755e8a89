package warm

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTenRunAndAHundredWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, finish := NewQueue(DefaultRunning, DefaultWaiting), make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		var entered, busy, cancelled atomic.Int32
		expect := func(want [3]int32) {
			t.Helper()
			synctest.Wait()
			if got := [3]int32{entered.Load(), busy.Load(), cancelled.Load()}; got != want {
				t.Errorf("entered, busy, cancelled: %v, want %v", got, want)
			}
		}
		for range 115 {
			go func() {
				switch leave, err := q.Enter(ctx); {
				case err == nil:
					entered.Add(1)
					<-finish
					leave()
				case errors.Is(err, ErrBusy):
					busy.Add(1)
				default:
					cancelled.Add(1)
				}
			}()
		}
		expect([3]int32{10, 5, 0})
		finish <- struct{}{}
		expect([3]int32{11, 5, 0})
		cancel()
		expect([3]int32{11, 5, 99})
		close(finish)
		if synctest.Wait(); len(q.admitted)+len(q.running) != 0 {
			t.Error("places are still taken")
		}
	})
}

func TestTheWaitForATurnIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, began := NewQueue(1, 1), time.Now()
		leave, _ := q.Enter(t.Context())
		if _, err := q.Enter(t.Context()); !errors.Is(err, ErrBusy) || time.Since(began) != DefaultPatience {
			t.Errorf("after %v it gives %v", time.Since(began), err)
		}
		time.AfterFunc(time.Hour, leave)
		if _, err := q.WithPatience(0).Enter(t.Context()); err != nil {
			t.Errorf("with no bound it gives %v", err)
		}
	})
}
