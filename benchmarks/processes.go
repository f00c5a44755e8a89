package main

import (
	"errors"
	"fmt"
	"time"
)

// limitedSandbox has the limits that need watching.
const limitedSandbox = `{"policy": {"limits": {"memory": "256m", "cpu_time": "10m"}}}`

// processSuite times a call on a server that holds many idle processes.
func processSuite(l *lab) ([]result, error) {
	// Each sample has a new server. Side by side, the work that idle processes cause would slow both alike.
	beside := func(name string, sandboxes int) contender {
		return contender{name: name, sample: func() (float64, error) { return l.timeCallBeside(sandboxes) }}
	}
	crowded, alone := beside(fmt.Sprintf("beside %d sandboxes", idleSandboxes), idleSandboxes), beside("alone", 0)
	return l.compare(comparison{
		name: "/bin/true over HTTP, beside sandboxes that each have an idle process", unit: "ms", rounds: 9, pause: time.Second,
		contenders: []contender{crowded, alone}, baseline: alone.name, target: &target{Contender: crowded.name, MaxRatio: 1.2},
	})
}

// timeCallBeside returns the median time of a call. The other sandboxes have limits on
// memory and CPU time if the host allows them.
func (l *lab) timeCallBeside(sandboxes int) (ms float64, err error) {
	server, err := l.startServer()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	request := limitedSandbox
	if _, err := server.post("", request); err != nil {
		request = ""
	}
	for i := range sandboxes {
		id, err := server.post("", request)
		if err == nil {
			_, err = server.post("/"+id+"/processes", `{"argv": ["cat"]}`)
		}
		if err != nil {
			return 0, fmt.Errorf("sandbox %d: %w", i+1, err)
		}
	}
	id, err := server.create()
	if err != nil {
		return 0, err
	}
	time.Sleep(time.Second) // the last starts settle
	times := make([]float64, 500)
	for i := range times {
		if times[i], err = server.timeTrue(id); err != nil {
			return 0, err
		}
	}
	return quantile(times, 0.5), nil
}
