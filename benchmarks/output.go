package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"text/tabwriter"
	"time"
)

// document is what -json writes.
type document struct {
	Version int      `json:"version"`
	Host    host     `json:"host"`
	Results []result `json:"results"`
}

type host struct {
	Time   time.Time `json:"time"`
	CPU    string    `json:"cpu"`
	Cores  int       `json:"cores"`
	Arch   string    `json:"arch"`
	Kernel string    `json:"kernel"`
	Go     string    `json:"go"`
	UID    int       `json:"uid"`
	Load   string    `json:"load"` // over the minute before the start
}

func describeHost(uid int) host {
	load, _, _ := strings.Cut(field("/proc/loadavg", ""), " ")
	return host{
		Time: time.Now().UTC().Truncate(time.Second), CPU: field("/proc/cpuinfo", "model name"), Cores: runtime.NumCPU(),
		Arch: runtime.GOARCH, Kernel: field("/proc/sys/kernel/osrelease", ""), Go: runtime.Version(), UID: uid, Load: load,
	}
}

func (h host) String() string {
	return fmt.Sprintf("%d cores %s (%s), Linux %s, %s, uid %d, load %s", h.Cores, h.CPU, h.Arch, h.Kernel, h.Go, h.UID, h.Load)
}

// field returns the rest of the first line that starts with key, or "".
func field(path, key string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return ""
}

func (d document) write(path string, stdout io.Writer) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if path == "-" {
		_, err := stdout.Write(text)
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

func (r result) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s: %s (%d rounds)\n", r.Suite, r.Name, r.Rounds)
	fmt.Fprintf(table, "\t\tmedian, %s\tp10\tp90\tratio to %s (95%% interval)\n", r.Unit, r.Baseline)
	for _, row := range r.Rows {
		if row.Summary == nil {
			continue
		}
		relative := "-"
		if row.Ratio != nil {
			relative = fmt.Sprintf("%.2f (%.2f-%.2f)", row.Ratio.Value, row.Ratio.Low, row.Ratio.High)
		}
		fmt.Fprintf(table, "\t%s\t%.2f\t%.2f\t%.2f\t%s\n", row.Name, row.Summary.Median, row.Summary.P10, row.Summary.P90, relative)
	}
	for _, row := range r.Rows {
		if row.Summary == nil {
			fmt.Fprintf(table, "  %s was not measured: %q\n", row.Name, row.NotMeasured)
		}
	}
	if t := r.Target; t != nil {
		limit, verdict := fmt.Sprintf("%g %s", t.MaxMedian, r.Unit), "not judged"
		if t.MaxRatio > 0 {
			limit = fmt.Sprintf("%g times %s", t.MaxRatio, r.Baseline)
		}
		if t.Met != nil {
			verdict = map[bool]string{true: "met", false: "MISSED"}[*t.Met]
		}
		fmt.Fprintf(table, "  target, %s at most %s: %s\n", t.Contender, limit, verdict)
	}
	return table.Flush()
}
