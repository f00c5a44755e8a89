package explain

import (
	"hash/maphash"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxPerCause bounds a command's findings. The causes are counted apart, so that a flood
// of one cannot push out a try at the keys.
const maxPerCause = 200

// A Watch follows one command and its descendants. A nil Watch follows nothing.
type Watch struct {
	explainer *Explainer
	spec      *nsinit.Command
	// violated takes what is found after the command has ended.
	violated func(report.Violation)
	// mayChangeRoot is set if the profile can let a process have a tree of its own.
	mayChangeRoot bool
	isWorker      bool

	// The explainer's mutex guards the rest.

	// paths and others have not been reported yet.
	paths  []deniedPath
	others []finding
	// known has all that was ever found, and perCause counts it.
	known    map[findingKey]bool
	perCause map[string]int
	// neededProfile is the sandbox's seccomp profile, or the one that has been suggested.
	neededProfile string
	// sources are files of the workspace that were read, and may name variables.
	sources                       []string
	ended, missedSome, saidMissed bool
}

// A deniedPath is a denial, and the clean path that the command asked for.
type deniedPath struct {
	access.Denial
	asked string
	// byMkdir is set if the command tried to create the path as a folder.
	byMkdir bool
}

// A finding is one denial, as the report and the audit log take it.
type finding struct {
	violation report.Violation
	entry     audit.Denied
}

type findingKey struct{ cause, operation, target string }

// Watch starts to follow the command in spec. What its background processes are denied
// after [Watch.End] goes to violated. Nothing is explained for a WASM worker, whose guest's
// denials are recorded where they are decided.
func (e *Explainer) Watch(spec *nsinit.Command, isWorker bool, violated func(report.Violation)) *Watch {
	if e == nil {
		return nil
	}
	profile := e.view.Plan.Policy.Sandbox().Seccomp
	return &Watch{
		explainer: e, spec: spec, violated: violated, isWorker: isWorker, mayChangeRoot: profile != "default" && profile != "debug",
		neededProfile: profile, known: map[findingKey]bool{}, perCause: map[string]int{},
	}
}

// Handlers returns the command's part of the listener. It must come before any handler
// that answers calls on paths, and after any that waits for a grant.
func (w *Watch) Handlers() []intercept.Handler {
	if w == nil {
		return nil
	}
	if w.isWorker {
		return []intercept.Handler{{Refused: func(*intercept.Call, unix.Errno) {}, Profile: w.explainer.profile}}
	}
	return []intercept.Handler{{Calls: access.Calls(), Handle: w.handle, Refused: w.noteRefusal, Profile: w.explainer.profile}, intercept.RestartAfterChildren()}
}

func (w *Watch) handle(c *intercept.Call) intercept.Answer {
	if w.mayChangeRoot && !hostpath.SameFile(c.Proc("root"), "/proc/"+strconv.Itoa(w.explainer.view.Backend.PID())+"/root") {
		return intercept.Pass // its paths mean other files
	}
	for _, r := range access.Requests(c) {
		if w.explainer.judge.IsCacheRead(r) {
			continue
		}
		j := job{watch: w, request: r}
		if r.Op == access.MakeFolder && !w.explainer.view.Plan.Visible(filepath.Clean(r.Path)) {
			j.goal = goalOfMkdir(c, filepath.Clean(r.Path))
		}
		w.explainer.add(j)
	}
	return intercept.Pass
}

// goalOfMkdir returns the caller's argument that lies beneath dir, or "". mkdir -p starts
// at the top and stops at the first failure, so its calls show only a far wider folder.
func goalOfMkdir(c *intercept.Call, dir string) string {
	f, err := os.Open(c.Proc("cmdline"))
	if err != nil {
		return ""
	}
	defer f.Close()
	start := make([]byte, 4096)
	size, _ := f.Read(start) // what was read will do
	for arg := range strings.SplitSeq(string(start[:size]), "\x00") {
		if strings.HasPrefix(arg, dir+"/") {
			return strings.Clone(filepath.Clean(arg))
		}
	}
	return ""
}

// notePath takes the verdict on a request. The caller holds the mutex.
func (w *Watch) notePath(r access.Request, d access.Denial, denied bool) {
	made, asked := &w.explainer.made, filepath.Clean(r.Path)
	switch {
	case !denied && (r.Op == access.Read || r.Op == access.Execute):
		w.noteSource(r.Op, asked)
	case !denied && r.Op.Creates() && !w.explainer.view.Plan.Visible(asked), !denied && r.Op == access.Remove:
		made.add(asked)
	case !denied, d.Harmless:
	case d.Cause == access.Overlay && made.has(asked): // the host's folder was removed, and this is a new one
	case w.isNew(findingKey{string(d.Cause), d.Op.String(), d.Path}):
		w.paths = append(w.paths, deniedPath{d, asked, r.Op == access.MakeFolder})
	}
}

// isNew counts a finding, unless it is a repeat or one too many. The caller holds the mutex.
func (w *Watch) isNew(key findingKey) bool {
	if w.known[key] {
		return false
	}
	if w.perCause[key.cause] == maxPerCause {
		w.missedSome = true
		return false
	}
	w.known[key] = true
	w.perCause[key.cause]++
	return true
}

// End waits until the command's requests have been judged, logs what it was denied, and
// returns that for its report.
func (w *Watch) End(failed bool) []report.Violation {
	if w == nil || w.isWorker {
		return nil
	}
	e := w.explainer
	complete := e.awaitQueue()
	variables := w.droppedVariables(failed)
	e.mu.Lock()
	w.ended, w.missedSome, w.others, w.sources = true, w.missedSome || !complete, append(w.others, variables...), nil
	e.seen = nil // it would keep w alive
	e.mu.Unlock()
	return w.takeFindings()
}

// reportIfEnded reports what the background processes of a command that has ended were denied.
func (w *Watch) reportIfEnded() {
	w.explainer.mu.Lock()
	late := w.ended && !w.explainer.closed
	w.explainer.mu.Unlock()
	if late {
		for _, v := range w.takeFindings() {
			w.violated(v)
		}
	}
}

// takeFindings logs what has not been reported yet, and returns it.
func (w *Watch) takeFindings() (violations []report.Violation) {
	e := w.explainer
	e.mu.Lock()
	paths, others, sayMissed := e.made.without(w.paths), w.others, w.missedSome && !w.saidMissed
	w.paths, w.others, w.saidMissed = nil, nil, w.missedSome
	e.mu.Unlock()

	var entries []audit.Denied
	for _, f := range append(summarize(paths, e.judge), others...) {
		violations, entries = append(violations, f.violation), append(entries, f.entry)
	}
	e.recorder.LogDenials(entries)
	if sayMissed {
		violations = append(violations, report.Violation{
			Kind: report.KindResource, Category: record.ExplainedPrefix + "incomplete",
			Detail: "there was too much to judge or to list, so more may have been denied",
		})
	}
	return violations
}

// madePaths are the paths that commands have created in the sandbox's own folders, or have
// removed. It holds hashes, and stops growing at a limit. The zero value is empty.
type madePaths struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func (m *madePaths) add(path string) {
	const limit = 200_000
	if m.hashes == nil {
		m.seed, m.hashes = maphash.MakeSeed(), map[uint64]struct{}{}
	}
	if len(m.hashes) < limit {
		m.hashes[maphash.String(m.seed, path)] = struct{}{}
	}
}

func (m *madePaths) has(path string) bool {
	if m.hashes == nil {
		return false
	}
	_, found := m.hashes[maphash.String(m.seed, path)]
	return found
}

// without drops the paths that commands went on to make for themselves, as a program does
// with its cache in the private home. Whether those were judged before or after that is chance.
func (m *madePaths) without(paths []deniedPath) []deniedPath {
	return slices.DeleteFunc(paths, func(p deniedPath) bool {
		return p.Level == policy.LevelNone && p.Cause != access.FileRule && (m.has(p.asked) || p.Op.Creates() && m.has(filepath.Dir(p.asked)))
	})
}
