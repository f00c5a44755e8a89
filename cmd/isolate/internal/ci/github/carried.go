package github

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// carried is what steps have put in GITHUB_ENV and GITHUB_PATH that the runner may
// not have. It goes to the job's later sandboxed steps alone.
type carried struct {
	Version   int        `json:"version"`
	Variables []variable `json:"variables"`
	// Path has the newest folder first.
	Path []string `json:"path"`
}

const (
	carriedFile = "/carried.json"
	// The kernel starts no program with a longer variable than 128 KiB, and gives
	// all of them together 2 MiB by default.
	maxVariable = 120 << 10
	maxCarried  = 1 << 20
)

func loadCarried(job string) (carried, error) {
	c := carried{Version: 1}
	data, err := os.ReadFile(job + carriedFile)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	if err != nil {
		return c, fmt.Errorf("the variables of earlier steps: %w", err)
	}
	return c, nil
}

func (c *carried) forget(name string) {
	c.Variables = slices.DeleteFunc(c.Variables, func(v variable) bool { return v.Name == name })
}

func (c *carried) prepend(folder string) {
	c.Path = slices.Insert(slices.DeleteFunc(c.Path, func(old string) bool { return old == folder }), 0, folder)
}

// save refuses what would keep later steps from starting.
func (c *carried) save(job string) error {
	path := 0
	for _, folder := range c.Path {
		path += len(folder) + 1
	}
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if len(data) > maxCarried || path > maxVariable/2 ||
		slices.ContainsFunc(c.Variables, func(v variable) bool { return len(v.Name)+len(v.Value) > maxVariable }) {
		return errors.New("GITHUB_ENV and GITHUB_PATH hold more than a later step could be started with")
	}
	return os.WriteFile(job+carriedFile, data, 0o600)
}
