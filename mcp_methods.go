package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// This file implements the methods of each MCP revision, and defines what a service offers.

// revisions are the supported versions of MCP, newest first. revisions[0] is stateless: it has no
// handshake, and each request names the revision in its _meta.
var revisions = []string{"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// listLifetimeMS is how long, in milliseconds, a client may cache the results of tools/list and
// server/discover. It is short because the tool descriptions name the working directory, which
// may be different for the next server.
const listLifetimeMS = 60_000

// params holds the parameters of all supported methods.
type params struct {
	ProtocolVersion string
	Name            string
	Arguments       map[string]json.RawMessage
	Meta            struct {
		Revision      *string   `json:"io.modelcontextprotocol/protocolVersion"`
		Capabilities  *struct{} `json:"io.modelcontextprotocol/clientCapabilities"`
		ProgressToken json.RawMessage
	} `json:"_meta"`
}

// A methodResult has the fields of every method's result. Each method sets only its own fields.
type methodResult struct {
	ProtocolVersion   string          `json:"protocolVersion,omitempty"`
	SupportedVersions []string        `json:"supportedVersions,omitempty"`
	ServerInfo        implementation  `json:"serverInfo,omitzero"`
	Capabilities      json.RawMessage `json:"capabilities,omitempty"`
	Instructions      string          `json:"instructions,omitempty"`
	Tools             []tool          `json:"tools,omitempty"`
	Content           []textContent   `json:"content,omitempty"`
	Structured        json.RawMessage `json:"structuredContent,omitempty"`
	IsError           *bool           `json:"isError,omitempty"`

	// Only the stateless revision has these fields.
	ResultType string `json:"resultType,omitempty"`
	Meta       struct {
		ServerInfo implementation `json:"io.modelcontextprotocol/serverInfo"`
	} `json:"_meta,omitzero"`
	TTL        int    `json:"ttlMs,omitempty"`
	CacheScope string `json:"cacheScope,omitempty"`
}

type textContent struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// A service is what a session offers to its client.
type service struct {
	info         implementation
	instructions string
	tools        []tool
}

// An implementation identifies the server to its client.
type implementation struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// A tool is an entry of tools/list, and the function that serves its calls.
type tool struct {
	Name        string          `json:"name"`
	Title       string          `json:"title"`
	Description string          `json:"description"`
	InputSchema schema          `json:"inputSchema"`
	Annotations annotations     `json:"annotations"`
	Meta        json.RawMessage `json:"_meta"`

	unlisted bool // the tool can be called, but tools/list leaves it out

	// run serves a call. Calls start in the order of their arrival, and only one runs
	// at a time, so run must do anything slow through call.suspend.
	run func(*call) toolResult
}

// A schema is the JSON Schema of a tool's arguments.
type schema struct {
	Type       string              `json:"type"`
	Properties map[string]property `json:"properties"`
	Required   []string            `json:"required,omitempty"`
}

type property struct {
	Type        string   `json:"type"`
	Description string   `json:"description,omitempty"`
	Enum        []string `json:"enum,omitempty"`
}

// annotations are hints to the client about a tool's side effects.
type annotations struct {
	ReadOnly    bool `json:"readOnlyHint"`
	Destructive bool `json:"destructiveHint"`
	OpenWorld   bool `json:"openWorldHint"`
}

// A toolResult is a tool's reply. structured may be nil.
type toolResult struct {
	text       string
	structured json.RawMessage
	isError    bool
}

// handle serves one request.
func (s *session) handle(c *call, m message) (*methodResult, *rpcError) {
	version, _ := stringText(m.JSONRPC)
	method, _ := stringText(m.Method)
	if version != "2.0" || method == "" || c.ID == nil {
		return nil, rpcErrorf(codeInvalidRequest,
			`a request is an object with "jsonrpc": "2.0", a "method", and an "id" that is a string or an integer`)
	}
	p, err := parseParams(m.Params)
	if err != nil && slices.Contains([]string{"initialize", "server/discover", "tools/list", "tools/call"}, method) {
		return nil, err
	}
	res := new(methodResult)
	isStateless := method == "server/discover" || p.Meta.Revision != nil && *p.Meta.Revision == revisions[0]
	if isStateless {
		res.ResultType = "complete"
		res.Meta.ServerInfo = s.info
	}
	switch method {
	case "ping":
	case "initialize", "server/discover":
		res.Capabilities = json.RawMessage(`{"tools":{}}`)
		res.Instructions = s.instructions
		if method == "server/discover" {
			res.SupportedVersions = revisions
			break
		}
		res.ServerInfo = s.info
		// Accept the client's revision if it is supported and has a handshake. Otherwise offer the
		// newest revision that has a handshake.
		res.ProtocolVersion = revisions[max(1, slices.Index(revisions, p.ProtocolVersion))]
	case "tools/list":
		res.Tools = slices.DeleteFunc(slices.Clone(s.tools), func(t tool) bool { return t.unlisted })
	case "tools/call":
		i := slices.IndexFunc(s.tools, func(t tool) bool { return t.Name == p.Name })
		if i < 0 {
			return nil, rpcErrorf(codeInvalidParams, "unknown tool %.80q; tools/list has the names", p.Name)
		}
		c.arguments = p.Arguments
		c.progress = s.progress(c.ctx, p.Meta.ProgressToken)
		reply := s.tools[i].run(c) // if the tool suspends itself, this returns only after finish resumes it
		res.Content = []textContent{{"text", reply.text}}
		res.Structured = reply.structured
		res.IsError = &reply.isError
	default:
		return nil, rpcErrorf(codeMethodNotFound, "unknown method %.80q", method)
	}
	if isStateless && (method == "server/discover" || method == "tools/list") {
		res.TTL = listLifetimeMS
		res.CacheScope = "private"
	}
	return res, nil
}

// parseParams returns a request's parameters, and checks the revision that they name.
func parseParams(raw json.RawMessage) (p params, err *rpcError) {
	if !isNull(raw) && json.Unmarshal(raw, &p) != nil {
		return p, rpcErrorf(codeInvalidParams,
			"params, arguments and _meta must be objects, and name and protocolVersion strings")
	}
	switch revision := p.Meta.Revision; {
	case revision == nil:
	case !slices.Contains(revisions, *revision):
		err = rpcErrorf(codeUnsupportedVersion, "unsupported protocol version")
		err.Data = fmt.Appendf(nil, `{"supported":%s,"requested":%s}`,
			encodeJSON(revisions, ""), encodeJSON(revision, ""))
	case *revision == revisions[0] && p.Meta.Capabilities == nil:
		err = rpcErrorf(codeInvalidParams, "_meta lacks io.modelcontextprotocol/clientCapabilities")
	}
	return p, err
}

// progress returns the function with which a call reports progress, or nil if token is not valid.
func (s *session) progress(ctx context.Context, token json.RawMessage) func(string) {
	if idKey(token) == "" {
		return nil
	}
	const format = `{"jsonrpc":"2.0","method":"notifications/progress",` +
		`"params":{"progressToken":%s,"progress":%d,"message":%s}}` + "\n"
	count := 0
	return func(message string) {
		count++
		s.inTurn(func() {
			if ctx.Err() == nil {
				s.outbox.put(fmt.Appendf(nil, format, token, count, bytes.TrimSpace(encodeJSON(message, ""))))
			}
		})
	}
}
