package gitlab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/image"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// image returns the job's image:, with its variables expanded by the runner.
func (j *job) image() string { return cmp.Or(variable("CI_JOB_IMAGE"), j.Image.Name) }

// usesJobImage reports whether the job names an image, and the operator lets jobs do so.
func (c *call) usesJobImage() bool {
	return c.job.image() != "" && len(c.ceiling.Sandbox().Images) > 0
}

// withJobImage returns p in the job's image, as root, which is what such jobs expect.
func (c *call) withJobImage(p *policy.Policy) (*policy.Policy, error) {
	if !c.usesJobImage() {
		return p, nil
	}
	if !p.AllowsImage(c.job.image()) {
		return nil, buildFailure{report.ExitFailure, fmt.Errorf("image: %.200q is not allowed on this runner, which allows: %s\n  its operator can add it with: --allow-image",
			c.job.image(), strings.Join(p.Sandbox().Images, ", "))}
	}
	document, err := json.Marshal(map[string]any{"sandbox": map[string]any{"image": c.job.image(), "rootfs": "", "as_root": true}})
	if err != nil {
		return nil, err
	}
	narrowed, err := p.NarrowJSON(document)
	switch {
	case errors.Is(err, policy.ErrEscalation) && c.job.image() == p.Sandbox().Image:
		return p, nil // the operator's own image, which is not among those that jobs may be root in
	case err != nil:
		return nil, buildFailure{report.ExitFailure, fmt.Errorf("image: %w", err)}
	}
	return narrowed, nil
}

// pull fetches the image anew for each job, since a tag may have moved. If that fails, the
// stored one will do.
func (c *call) pull(reference string) error {
	ref, err := image.Parse(reference)
	if err != nil {
		return buildFailure{report.ExitFailure, err}
	}
	store, err := image.UserStore()
	if err != nil || ref.Path != "" {
		return err
	}
	img, err := store.Pull(context.Background(), ref, image.EachLayer(ref, c.Say))
	if err != nil {
		var notStored error
		if img, notStored = store.Open(ref); notStored != nil {
			return buildFailure{report.ExitFailure, &image.Error{Reference: reference, Err: err}}
		}
		c.Say(fmt.Sprintf("warning: using the stored copy of %s, as it cannot be pulled: %v", ref, err))
	}
	img.Close()
	return nil
}

// places returns the options that say what lasts from one of the job's stages to the next.
func (c *call) places(p *policy.Policy) []launcher.Option {
	options := []launcher.Option{launcher.WithDir(c.slot.builds())}
	if ci.InImage(p) {
		options = append(options, launcher.WithSystemDir(c.slot.system()))
	}
	// Root has the image's own home.
	if !p.Sandbox().AsRoot {
		options = append(options, launcher.WithHomeDir(c.slot.home()))
	}
	return options
}
