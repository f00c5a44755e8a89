package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

const idleSandboxes = 200

// warmSuite times a command in a sandbox that is already running, and weighs idle ones.
func warmSuite(l *lab) (results []result, err error) {
	embedder, stopEmbedder, err := l.startEmbedder()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stopEmbedder()) }()
	server, err := l.startServer()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	id, err := server.create()
	if err != nil {
		return nil, err
	}

	weight := comparison{
		name: fmt.Sprintf("each of %d idle sandboxes, with its share of the server; shared pages count once", idleSandboxes),
		unit: "MiB", rounds: 1, contenders: []contender{{name: isolate.name, sample: l.idleMiB}},
		baseline: isolate.name, target: &target{Contender: isolate.name, MaxMedian: 10},
	}
	if results, err = l.compare(
		l.warmCall(contender{name: "Go API", sample: embedder}, 0.2),
		l.warmCall(contender{name: "HTTP", sample: func() (float64, error) { return server.timeTrue(id) }}, 0.3),
	); err != nil {
		return results, err
	}
	// Not through compare, whose -rounds would start thousands of sandboxes.
	idle, err := weight.run(l.ctx)
	if err != nil {
		return results, err
	}
	return append(results, idle), nil
}

// warmCall compares one way to run /bin/true in a warm sandbox with bubblewrap's whole start.
func (l *lab) warmCall(who contender, maxRatio float64) comparison {
	peers := l.contenders([]string{"/bin/true"}, wallTime, bubblewrap, bare)
	return comparison{
		name: "/bin/true in a warm sandbox, " + who.name + ", against a whole start", unit: "ms", rounds: 300, warmups: 5,
		contenders: append([]contender{who}, peers...), baseline: bubblewrap.name,
		target: &target{Contender: who.name, MaxRatio: maxRatio},
	}
}

// warmWorkerEnv makes this program an embedder, so that it runs in the lab as the peers do.
const warmWorkerEnv = "ISOLATE_BENCHMARK_EMBEDDER"

// warmWorker runs /bin/true for each line of stdin, and prints the milliseconds.
func warmWorker() (err error) {
	launcher.Init()
	sandbox, err := launcher.Start(context.Background(), policy.Default())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Close()) }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		start := time.Now()
		r, err := sandbox.Run(context.Background(), launcher.Command{Args: []string{"/bin/true"}})
		if err != nil || r.ExitCode != 0 {
			return errors.Join(fmt.Errorf("exit code %d", r.ExitCode), err)
		}
		fmt.Println(float64(time.Since(start)) / float64(time.Millisecond))
	}
	return nil
}

func (l *lab) startEmbedder() (sample func() (float64, error), stop func() error, err error) {
	program, err := l.install("/proc/self/exe", "embedder")
	if err != nil {
		return nil, nil, err
	}
	cmd := l.command(l.uid, program)
	cmd.Env = append([]string{warmWorkerEnv + "=1"}, l.env...)
	return startSampler(cmd)
}

// startSampler starts a program that answers each line of its stdin with a measurement.
func startSampler(cmd *exec.Cmd) (sample func() (float64, error), stop func() error, err error) {
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	answers := bufio.NewReader(pipe)
	sample = func() (ms float64, err error) {
		if _, err = io.WriteString(requests, "\n"); err == nil {
			_, err = fmt.Fscanln(answers, &ms)
		}
		return ms, err
	}
	return sample, func() error { return errors.Join(requests.Close(), cmd.Wait()) }, cmd.Start()
}

// warmServer is an `isolate serve`, and a client that keeps its connection.
type warmServer struct {
	cmd    *exec.Cmd
	client http.Client
}

func (l *lab) startServer() (*warmServer, error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	dir, err := l.folder("server", l.uid)
	if err != nil {
		return nil, err
	}
	s := &warmServer{cmd: l.command(l.uid, program, "serve", "--socket", dir+"/socket")}
	s.client.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", dir+"/socket")
	}}
	stderr, err := s.cmd.StderrPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, "listening") {
		return nil, errors.Join(errors.New(line), s.stop())
	}
	go io.Copy(os.Stderr, stderr) //nolint:errcheck // it ends with the server
	return s, nil
}

func (s *warmServer) stop() error {
	s.client.CloseIdleConnections()
	return errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait())
}

// post returns the id in the answer.
func (s *warmServer) post(path, body string) (string, error) {
	response, err := s.client.Post("http://localhost/api/sandboxes"+path, "application/json", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	var answer struct {
		ID       string
		ExitCode int `json:"exit_code"`
	}
	if err != nil || json.Unmarshal(text, &answer) != nil || answer.ID == "" || answer.ExitCode != 0 {
		return "", errors.Join(fmt.Errorf("%s: %s", response.Status, text), err)
	}
	return answer.ID, nil
}

func (s *warmServer) create() (string, error) { return s.post("", "") }

func (s *warmServer) timeTrue(id string) (float64, error) {
	start := time.Now()
	_, err := s.post("/"+id+"/exec", `{"argv": ["/bin/true"]}`)
	return float64(time.Since(start)) / float64(time.Millisecond), err
}

// idleMiB weighs a new server whose sandboxes have each run one command.
func (l *lab) idleMiB() (each float64, err error) {
	server, err := l.startServer()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	for i := range idleSandboxes {
		id, err := server.create()
		if err == nil {
			_, err = server.timeTrue(id)
		}
		if err != nil {
			return 0, fmt.Errorf("sandbox %d: %w", i+1, err)
		}
	}
	total, err := supervisorsMiB(server.cmd.Process.Pid, "smaps_rollup", "Pss:")
	return total / idleSandboxes, err
}
