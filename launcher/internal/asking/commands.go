package asking

import (
	"context"
	"slices"
	"sync"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/policy"
)

// maxCommand is the most bytes of a command that a person can be expected to read.
const maxCommand = 2000

// Commands asks for what the danger scanner blocks. A nil Commands asks for nothing.
type Commands struct {
	asker *Asker

	mu      sync.Mutex
	allowed []string
}

func allowCommand(text string) policy.Setting {
	return policy.Setting{Key: "shell.allow", Value: text, Source: "--allow-command"}
}

// Allowed returns the commands that were allowed, as shell.allow would have them.
func (c *Commands) Allowed() []string {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.allowed)
}

// MayAsk reports whether shell text can be shown whole, and added to the policy.
func (c *Commands) MayAsk(text string) bool {
	return c != nil && len(text) <= maxCommand && c.asker.at.Policy.CheckAddition(allowCommand(text)) == nil
}

// Ask waits for the answer on shell text, or for the end of ctx.
func (c *Commands) Ask(ctx context.Context, text string) {
	c.asker.ask(ctx, proposal{Request: ask.Request{Kind: ask.Command, Target: text}, flag: allowCommand(text), grant: func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.allowed = append(c.allowed, text)
		return nil
	}})
}

// Hold makes an execve wait for the answer on its shell text, and then passes it on.
func (c *Commands) Hold(call *intercept.Call, text string) intercept.Answer {
	return later(call, func(ctx context.Context) { c.Ask(ctx, text) })
}
