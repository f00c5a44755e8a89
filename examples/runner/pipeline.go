package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// A pipeline comes from the repository, and is as untrusted as its code.
type pipeline struct {
	Jobs []job `json:"jobs"`
}

type job struct {
	Name string `json:"name"`
	// Policy may narrow the runner's, with the keys of a policy file.
	Policy json.RawMessage `json:"policy"`
	// Steps are shell scripts. They share one sandbox.
	Steps []string `json:"steps"`
}

func readPipeline(path string) (*pipeline, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	decoder, p := json.NewDecoder(f), new(pipeline)
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(p); err == nil && len(p.Jobs) == 0 {
		err = errors.New("it has no jobs")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}
