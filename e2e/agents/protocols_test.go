//go:build agents

package agents

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"

	"golang.org/x/net/websocket"
)

func (a *api) serveAnthropic(routes *http.ServeMux) {
	routes.HandleFunc("GET /api/hello", reply(object{}))
	routes.HandleFunc("GET /v1/oauth/hello", reply(object{}))
	routes.HandleFunc("POST api.anthropic.com/v1/messages", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Model    string
			Tools    json.RawMessage
			Messages []struct{ Content json.RawMessage }
		}
		_ = json.NewDecoder(r.Body).Decode(&request) // what is not understood gets the last words
		for _, message := range request.Messages {
			var blocks []struct {
				ID      string `json:"tool_use_id"`
				Content json.RawMessage
			}
			_ = json.Unmarshal(message.Content, &blocks) // it may be plain text
			for _, block := range blocks {
				a.answered(block.ID, block.Content)
			}
		}
		block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": lastWords}, "end_turn"
		if id, command, found := a.next(r); found && strings.Contains(string(request.Tools), `"name":"Bash"`) {
			block, stop = object{"type": "tool_use", "id": id, "name": "Bash", "input": object{}}, "tool_use"
			delta = object{"type": "input_json_delta", "partial_json": encoded(object{"command": command})}
		}
		usage := object{"input_tokens": 1, "output_tokens": 1}
		sendEvents(w,
			object{"type": "message_start", "message": object{"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": request.Model, "content": []any{}, "usage": usage}},
			object{"type": "content_block_start", "index": 0, "content_block": block},
			object{"type": "content_block_delta", "index": 0, "delta": delta},
			object{"type": "content_block_stop", "index": 0},
			object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
			object{"type": "message_stop"})
	})
}

func (a *api) serveOpenAI(routes *http.ServeMux) {
	responses := websocket.Server{Handler: func(conn *websocket.Conn) {
		for {
			var request struct {
				// Generate is false in a request that only warms the connection up.
				Generate *bool
				Input    []struct {
					ID     string `json:"call_id"`
					Output json.RawMessage
				}
			}
			if websocket.JSON.Receive(conn, &request) != nil {
				return
			}
			for _, item := range request.Input {
				if item.Output != nil {
					a.answered(item.ID, item.Output)
				}
			}
			item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": lastWords}}}
			if id, command, found := a.next(conn.Request()); found {
				item = object{"type": "function_call", "call_id": id, "name": "exec_command", "arguments": encoded(object{"cmd": command, "yield_time_ms": 30_000})}
			}
			response := object{"id": "resp_" + rand.Text()}
			events := []object{{"type": "response.created", "response": response}}
			if request.Generate == nil || *request.Generate {
				events = append(events, object{"type": "response.output_item.done", "item": item})
			}
			for _, e := range append(events, object{"type": "response.completed", "response": response}) {
				_ = websocket.JSON.Send(conn, e) // the next Receive fails too
			}
		}
	}}
	routes.Handle("GET chatgpt.com/backend-api/codex/models", reply(object{"models": []any{}}))
	routes.Handle("GET chatgpt.com/backend-api/wham/accounts/check", reply(object{"accounts": []object{
		{"id": "made-up", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"},
	}}))
	routes.Handle("GET api.openai.com/v1/responses", responses)
	routes.Handle("GET chatgpt.com/backend-api/codex/responses", responses)
}

func (a *api) serveGoogle(routes *http.ServeMux) {
	type contents struct {
		Contents []struct {
			Parts []struct {
				FunctionResponse struct {
					ID       string
					Response json.RawMessage
				}
			}
		}
	}
	// A subscription's requests and answers are those of the API, each in an envelope.
	generate := func(r *http.Request) object {
		var request struct {
			contents
			Request contents
		}
		_ = json.NewDecoder(r.Body).Decode(&request) // what is not understood has no results
		for _, content := range append(request.Contents, request.Request.Contents...) {
			for _, part := range content.Parts {
				a.answered(part.FunctionResponse.ID, part.FunctionResponse.Response)
			}
		}
		part := object{"text": lastWords}
		if id, command, found := a.next(r); found {
			part = object{"functionCall": object{"id": id, "name": "run_shell_command", "args": object{"command": command}}}
		}
		return object{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}
	}
	routes.HandleFunc("POST generativelanguage.googleapis.com/v1beta/models/{call}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.PathValue("call"), ":streamGenerateContent") {
			sendEvents(w, generate(r))
		} else {
			http.NotFound(w, r)
		}
	})
	routes.HandleFunc("POST cloudcode-pa.googleapis.com/v1internal:streamGenerateContent", func(w http.ResponseWriter, r *http.Request) {
		sendEvents(w, object{"response": generate(r)})
	})
	routes.Handle("POST cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", reply(object{"currentTier": object{"id": "standard-tier"}, "cloudaicompanionProject": "made-up"}))
	routes.Handle("oauth2.googleapis.com/tokeninfo", reply(object{"expires_in": 3600, "scope": "made-up"}))
}
