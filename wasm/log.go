package wasm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/files"
)

// writable returns folders that hold all that the guest may write.
func (r *run) writable() (folders []string) {
	workspace := r.policy.Check(policy.Capability{Kind: policy.ToolInvoke, Value: "file_write"}).Allowed
	for _, base := range files.Bases(r.policy) {
		if base.Write && base.Path != "/" {
			folders = append(folders, r.view.Real(base.Path))
		}
		workspace = workspace || base.Write && base.Path == "/"
	}
	if workspace && r.view.Root != "" {
		folders = append(folders, r.view.Root)
	}
	return folders
}

func (r *run) secrets() (values [][]byte) {
	for _, name := range r.base.Secrets() {
		values = append(values, []byte(os.Getenv(name)))
	}
	return values
}

// openLog does for a run without a sandbox what the launcher does for the others. The
// returned function masks the secrets in the report, and logs it.
func (r *run) openLog(id string) (finish func(*report.Report), err error) {
	secrets := r.secrets()
	settings, label := r.base.Audit(), capture.Mask(r.base.Label(), secrets...)
	var log audit.Log
	if !settings.Off {
		if log, err = r.logCreation(id, label, secrets); err != nil && settings.Path != "" {
			return nil, err
		} else if err != nil {
			r.notify(fmt.Sprint("this run is not logged: ", err))
		}
	}
	logged := !settings.Off && err == nil
	return func(rep *report.Report) {
		capture.MaskReport(rep, secrets...)
		if !logged {
			return
		}
		if err := log.Append(id, label, append(audit.Outcome(rep), audit.Closed{})...); err != nil {
			r.notify(fmt.Sprint("an entry is missing from the audit log: ", err))
		}
	}, nil
}

func (r *run) logCreation(id, label string, secrets [][]byte) (audit.Log, error) {
	path := r.base.Audit().Path
	log, err := audit.Open(path)
	if err == nil && path != "" {
		if r.policy == nil {
			return log, errors.New("the workspace is unknown, so the audit log may be in it")
		}
		hostile := r.writable()
		if r.view.Root != "" {
			hostile = append(hostile, r.view.Root)
		}
		err = log.CheckOutside(hostile)
	}
	if err != nil {
		return log, err
	}
	text, err := cmp.Or(r.policy, r.base).MarshalJSON()
	if err != nil {
		return log, err
	}
	if text = []byte(capture.Mask(string(text), secrets...)); !json.Valid(text) {
		text = []byte("null") // a secret as short as a digit
	}
	return log, log.Append(id, label, audit.Created{Policy: text})
}
