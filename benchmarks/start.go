package main

import "time"

// startSuite times a whole run of a command that does nothing.
func startSuite(l *lab) ([]result, error) {
	backToBack := comparison{
		name: "/bin/true, back to back", unit: "ms", rounds: 200, warmups: 3,
		contenders: l.contenders([]string{"/bin/true"}, wallTime, isolate, release, bubblewrap, fullBubblewrap, runc, srt, bare),
		baseline:   bubblewrap.name,
		target:     &target{Contender: isolate.name, MaxRatio: 1.5},
	}
	// Some kernel paths stall only after an idle spell, which is how people run commands.
	paused := backToBack
	paused.name, paused.pause, paused.rounds = "/bin/true, after a 100 ms pause", 100*time.Millisecond, 50
	return l.compare(backToBack, paused)
}
