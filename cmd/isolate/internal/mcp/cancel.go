package mcp

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// The protocol asks that a cancelled request get no response, and a client has forgotten
// its id by then. The SDK answers every request, so that answer is marked and then dropped.

// cancelledEnd is how the marked answer ends. No text can imitate it, since the quotes
// in a JSON string are escaped.
const cancelledEnd = `,"error":{"code":-32800,"message":"cancelled"}}` + "\n"

func markCancelled(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if _, isCall := request.(*sdk.CallToolRequest); isCall && ctx.Err() != nil {
			return nil, &jsonrpc.Error{Code: -32800, Message: "cancelled"}
		}
		return result, err
	}
}

// answers is the way to the client. Each write is one whole message.
type answers struct {
	mu sync.Mutex
	to io.Writer
}

func (a *answers) Write(message []byte) (int, error) {
	if bytes.HasSuffix(message, []byte(cancelledEnd)) {
		return len(message), nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.to.Write(message)
}

func (*answers) Close() error { return nil }
