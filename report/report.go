// Package report describes how a sandboxed command ended: its status, its exit
// code, what it used and what it was denied.
//
// A [Report] is what `isolate run --report` writes as JSON. Later versions may
// add fields, statuses and kinds of violation, and never remove one.
package report

// Version is the format version that every [Report] carries.
const Version = 1

// Status says why a command ended.
type Status string

// The ways in which a command can end.
const (
	Exited        Status = "exited"         // by itself, with any exit code
	Signaled      Status = "signaled"       // by a signal that no limit sent
	Timeout       Status = "timeout"        // wall time ran out
	CPULimit      Status = "cpu_limit"      // CPU time ran out
	OOM           Status = "oom"            // memory ran out
	OutputLimit   Status = "output_limit"   // it wrote more than it may
	FuelExhausted Status = "fuel_exhausted" // a WASM guest's fuel ran out
	Trap          Status = "trap"           // a WASM guest trapped
	Denied        Status = "denied"         // the policy kept it from starting
	Error         Status = "error"          // it could not be started or supervised
)

// Exit codes that are not the command's own.
const (
	ExitUnmerged   = 123 // the command succeeded, but not all its writes were merged, or git took a hidden file for deleted
	ExitLimit      = 124 // time, CPU time, fuel or output ran out
	ExitFailure    = 125 // isolate itself failed, or the policy is bad
	ExitDenied     = 126 // denied, or not executable
	ExitNotFound   = 127 // no such command
	ExitSignalBase = 128 // plus the number of the signal
	ExitTrap       = 134 // a WASM trap
	ExitOOM        = 137 // out of memory
)

// Report is the outcome of one command. Usage is that of the command and its
// descendants, without the sandbox's PID 1, and nil where it was not measured.
type Report struct {
	Version int `json:"version"`
	// ID names the sandbox that the command ran in.
	ID      string   `json:"id"`
	Label   string   `json:"label"`
	Command []string `json:"command"`
	Status  Status   `json:"status"`
	// ExitCode is what `isolate run` exits with.
	ExitCode int `json:"exit_code"`
	// Signal is the number of the signal that ended the command, if one did.
	Signal *int `json:"signal"`
	// Cancelled is set if the caller ended the command. Status says how it then went: it may
	// have exited by itself, even with 0, after cleaning up.
	Cancelled bool `json:"cancelled,omitempty"`
	// Error gives the cause when Status is [Error].
	Error string `json:"error,omitempty"`

	DurationMS      float64  `json:"duration_ms"`
	CPUMS           *float64 `json:"cpu_ms"`
	PeakMemoryBytes *int64   `json:"peak_memory_bytes"`

	Ring         int     `json:"ring"`
	FuelConsumed *uint64 `json:"fuel_consumed"`
	// Delta is the id of the writes that were kept for review, if any were.
	Delta    *string  `json:"delta"`
	Enforced Enforced `json:"enforced"`
	// Published are the ports at which the host could reach the command.
	Published   []PublishedPort `json:"published,omitempty"`
	Connections []Connection    `json:"connections"`
	Violations  []Violation     `json:"violations"`
}

// New returns the report of a command that has not run yet. Its lists are
// empty rather than nil, so that they never encode as null.
func New(id, label string, command []string) *Report {
	return &Report{
		Version:     Version,
		ID:          id,
		Label:       label,
		Command:     append([]string{}, command...),
		Connections: []Connection{},
		Violations:  []Violation{},
	}
}

// Enforced names the mechanisms that were in force. Its fields are empty when
// no sandbox was started.
type Enforced struct {
	// Backend is "namespaces" or "landlock".
	Backend string `json:"backend,omitempty"`
	// Seccomp is the name of a built-in profile or the path of a custom one.
	Seccomp string `json:"seccomp"`
	// Cgroup is "v2", "v1" or "none".
	Cgroup string `json:"cgroup"`
	// Pids is the cap on processes and threads, or 0 if the host allows none.
	Pids int64 `json:"pids"`
	// System is the id of the image that the command ran in, or the path of its root folder.
	// It is empty for the host's system.
	System string `json:"system,omitempty"`
	// Search is "complete" if every writable folder was searched for what the host would
	// run later, "partial" if some were not, and empty if there was nothing to search.
	Search string `json:"search,omitempty"`
}

// Connection is a host that the command reached.
type Connection struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}
