package launcher_test

import (
	"sync"
	"testing"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// Short commands free their namespaces' numbers for the slow ones to get.
func TestTimeoutsKillAmongManyCommands(t *testing.T) {
	s := start(t, "audit.path", "off")
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 60 {
				for range 3 {
					run(t, s, launcher.Command{Args: []string{"true"}})
				}
				_, r := run(t, s, launcher.Command{Args: []string{"sleep", "20"}, Timeout: 5 * time.Millisecond})
				if r.Status != report.Timeout || r.Signal == nil {
					t.Errorf("it was not killed: %+v", r)
					return
				}
			}
		})
	}
	wg.Wait()
}
