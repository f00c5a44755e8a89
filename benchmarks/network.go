package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"
)

const (
	networkWorkerEnv = "ISOLATE_BENCHMARK_NETWORK_WORKER"
	direct           = "direct loopback"
	downloadSize     = 1 << 30
	heldConnections  = 1000
	// A client asks with one byte.
	askDownload, askByte = 0xf1, 0xf2
)

// networkSuite runs a client, in a sandbox and out, against a server on the loopback.
func networkSuite(l *lab) ([]result, error) {
	worker, err := l.install("/proc/self/exe", "network-worker")
	if err != nil {
		return nil, err
	}
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer server.Close()
	go serveClients(server)
	target := "server.test:" + strconv.Itoa(server.Addr().(*net.TCPAddr).Port)
	pinned := []string{program, "run", "--resolve", "server.test=127.0.0.1", "--allow-private"}

	client := func(name, action string, measure func(*exec.Cmd) (float64, error)) contender {
		argv := []string{worker, action, server.Addr().String()}
		if name != direct {
			argv = append(slices.Clone(pinned), "--allow-host", target, "--ro", worker, "--env", networkWorkerEnv, "--", worker, action, target)
		}
		return contender{name: name, sample: func() (float64, error) {
			cmd := l.command(l.uid, argv...)
			cmd.Env = append(slices.Clone(cmd.Env), networkWorkerEnv+"=1")
			return l.explained(cmd, measure)
		}}
	}
	both := func(action string) []contender {
		return []contender{client(isolate.name, action, printedNumber), client(direct, action, printedNumber)}
	}
	starting := func(name string, flags ...string) contender {
		return contender{name: name, sample: func() (float64, error) {
			return l.explained(l.command(l.uid, slices.Concat(pinned, flags, []string{"--", "/bin/true"})...), wallTime)
		}}
	}
	return l.compare(append(networkTables(both, client(isolate.name, "hold", launcherPeak)), comparison{
		name: "run /bin/true", unit: "ms", rounds: 40, warmups: 2, baseline: "no host", pause: 50 * time.Millisecond,
		contenders: []contender{starting("no host"), starting("one host", "--allow-host", target), starting("any port", "--allow-host", "server.test:*")},
	})...)
}

func networkTables(both func(action string) []contender, holding contender) []comparison {
	return []comparison{{
		name: "download 1 GiB; 0.75 of the speed is a ratio of 1.33", unit: "ms", rounds: 9, warmups: 1, baseline: direct,
		contenders: both("download"), target: &target{Contender: isolate.name, MaxRatio: 1.33},
	}, {
		name: "connect and exchange a byte", unit: "µs", rounds: 9, warmups: 1, baseline: direct,
		contenders: withDifference(both("connect")), target: &target{Contender: difference, MaxMedian: 500},
	}, {
		name: "the launcher's peak resident memory with 1,000 connections", unit: "MiB", rounds: 5, baseline: isolate.name,
		contenders: []contender{holding}, target: &target{Contender: isolate.name, MaxMedian: 64},
	}}
}

// difference names the row that [withDifference] adds.
const difference = "added"

// withDifference adds to two contenders a third, which is what the first takes beyond the second.
func withDifference(pair []contender) []contender {
	return append(pair, contender{name: difference, sample: func() (float64, error) {
		first, err := pair[0].sample()
		if err != nil {
			return 0, err
		}
		second, err := pair[1].sample()
		return first - second, err
	}})
}

func serveClients(l net.Listener) {
	block := make([]byte, 1<<20)
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			// A failed write shows in the client.
			for asked := make([]byte, 1); ; {
				if _, err := conn.Read(asked); err != nil {
					return
				}
				if asked[0] == askByte {
					_, _ = conn.Write(asked)
					continue
				}
				for range downloadSize / len(block) {
					_, _ = conn.Write(block)
				}
			}
		}()
	}
}

// launcherPeak measures cmd while its client holds all its connections.
func launcherPeak(cmd *exec.Cmd) (float64, error) {
	return whileCatRuns(cmd, func() (float64, error) {
		var kiB float64
		_, err := fmt.Sscan(field("/proc/"+strconv.Itoa(cmd.Process.Pid)+"/status", "VmHWM"), &kiB)
		return kiB / 1024, err
	})
}

// networkWorker is the client. It looks the name up once, before the clock starts.
func networkWorker(args []string) error {
	if len(args) != 2 {
		return errors.New("want an action and an address")
	}
	server, err := net.ResolveTCPAddr("tcp4", args[1])
	if err != nil {
		return err
	}
	switch args[0] {
	case "download":
		return printMedian(1, time.Millisecond, asking(server, askDownload, downloadSize))
	case "connect":
		return printMedian(500, time.Microsecond, asking(server, askByte, 1))
	}
	var held []net.Conn
	for range heldConnections {
		conn, err := ask(server, askByte, 1)
		if err != nil {
			return err
		}
		held = append(held, conn)
	}
	_, err = io.Copy(os.Stdout, os.Stdin)
	for _, conn := range held {
		conn.Close()
	}
	return err
}

// asking returns [ask] for a connection that is closed at once.
func asking(server *net.TCPAddr, what byte, size int) func() error {
	return func() error {
		conn, err := ask(server, what, size)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

func printMedian(times int, unit time.Duration, action func() error) error {
	samples := make([]float64, times)
	for i := range samples {
		start := time.Now()
		if err := action(); err != nil {
			return err
		}
		samples[i] = float64(time.Since(start)) / float64(unit)
	}
	_, err := fmt.Print(quantile(samples, 0.5))
	return err
}

// ask connects, sends a byte and reads an answer of some size.
func ask(server *net.TCPAddr, what byte, size int) (net.Conn, error) {
	conn, err := net.DialTCP("tcp", nil, server)
	if err != nil {
		return nil, err
	}
	_, err = conn.Write([]byte{what})
	for buffer := make([]byte, min(size, 1<<20)); size > 0 && err == nil; {
		var n int
		n, err = io.ReadAtLeast(conn, buffer, 1)
		size -= n
	}
	return conn, err
}
