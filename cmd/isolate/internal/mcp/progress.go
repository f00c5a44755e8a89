package mcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// progressInterval is well within the time after which clients give up on a silent call.
const progressInterval = time.Second

// reportProgress tells a client that asked for it how long its call has been running, until
// stop is called. No notification follows stop, as the protocol demands of an answered call.
func reportProgress(ctx context.Context, call *sdk.CallToolRequest) (stop func()) {
	token := call.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() {
		began := time.Now()
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
			}
			elapsed := time.Since(began).Truncate(time.Second)
			progress := &sdk.ProgressNotificationParams{ProgressToken: token, Progress: elapsed.Seconds(), Message: fmt.Sprint("running for ", elapsed)}
			_ = call.Session.NotifyProgress(ctx, progress) // the answer meets the same failure
		}
	})
	return func() {
		cancel()
		reporting.Wait()
	}
}
