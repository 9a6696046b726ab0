package main

import (
	"context"
	"encoding/json"
	"slices"
)

// This file has the MCP methods of every revision that we serve, and the types
// through which a server offers its tools. It knows nothing of shells.

// revisions are those of MCP that we serve, newest first. The first has no
// handshake: each of its requests names it.
var revisions = []string{"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// listLifetimeMS is how long a client may cache our descriptions. They name the
// working directory, which the next server may not share.
const listLifetimeMS = 60_000

// A service is what a session offers.
type service struct {
	info         implementation
	instructions string
	tools        []tool
}

func (s service) listed() []tool {
	return slices.DeleteFunc(slices.Clone(s.tools), func(t tool) bool { return t.unlisted })
}

type implementation struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// A tool is what tools/list says of it, and the function that serves its calls.
type tool struct {
	Name        string      `json:"name"`
	Title       string      `json:"title"`
	Description string      `json:"description"`
	InputSchema schema      `json:"inputSchema"`
	Annotations annotations `json:"annotations"`

	unlisted bool // it can be called, but tools/list leaves it out

	// begin is called in the order of the calls' arrival. It and reply run in the
	// session's turn, so never beside each other, and must not wait for anything.
	// The context ends if the client cancels the call, and in any case after the reply.
	begin func(context.Context, toolCall) toolWork
}

// toolWork is what is left of a tool call once it has begun.
type toolWork struct {
	// wait, which may be nil, does the slow part. It must return soon after the
	// call's context has ended.
	wait func()
	// reply is called after wait, and only if its result is going to be sent.
	reply func() toolResult
	// release, which may be nil, is called last, whether or not there was a reply.
	release func()
}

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

type annotations struct {
	ReadOnly    bool `json:"readOnlyHint"`
	Destructive bool `json:"destructiveHint"`
	OpenWorld   bool `json:"openWorldHint"`
}

// A toolCall is what a tool gets of a request.
type toolCall struct {
	arguments map[string]json.RawMessage
	// progress is nil if the client wants none. One goroutine at a time may use
	// it, until wait returns.
	progress func(message string)
}

// A toolResult is what a tool replies. structured may be nil.
type toolResult struct {
	text       string
	structured json.RawMessage
	isError    bool
}

// A stamp is what the stateless revision adds to every result.
type stamp struct {
	ResultType string `json:"resultType,omitempty"`
	Meta       struct {
		ServerInfo implementation `json:"io.modelcontextprotocol/serverInfo"`
	} `json:"_meta,omitzero"`
	TTL        int    `json:"ttlMs,omitempty"`
	CacheScope string `json:"cacheScope,omitempty"`
}

func (s *session) newStamp() (st stamp) {
	st.ResultType = "complete"
	st.Meta.ServerInfo = s.service.info
	return st
}

// cacheable returns the stamp for a result that a client may keep.
func (st stamp) cacheable() stamp {
	if st.ResultType != "" {
		st.TTL = listLifetimeMS
		st.CacheScope = "private"
	}
	return st
}

// serverFeatures is the part that the results of initialize and server/discover
// share.
type serverFeatures struct {
	Capabilities struct {
		Tools struct{} `json:"tools"`
	} `json:"capabilities"`
	Instructions string `json:"instructions"`
}

// params has those of every method that we serve.
type params struct {
	ProtocolVersion string                     `json:"protocolVersion"`
	Name            string                     `json:"name"`
	Arguments       map[string]json.RawMessage `json:"arguments"`
	Meta            struct {
		Revision      *string         `json:"io.modelcontextprotocol/protocolVersion"`
		Capabilities  *struct{}       `json:"io.modelcontextprotocol/clientCapabilities"`
		ProgressToken json.RawMessage `json:"progressToken"`
	} `json:"_meta"`
}

// parseParams returns a request's params, and the stamp that its result needs.
func (s *session) parseParams(raw json.RawMessage) (p params, st stamp, fault *rpcError) {
	if !isNull(raw) && json.Unmarshal(raw, &p) != nil {
		const form = "params, arguments and _meta must be objects, and name and protocolVersion strings"
		return p, st, rpcErrorf(codeParams, form)
	}
	switch revision := p.Meta.Revision; {
	case revision == nil:
	case !slices.Contains(revisions, *revision):
		fault = rpcErrorf(codeUnsupported, "unsupported protocol version")
		fault.Data = encodeJSON(struct {
			Supported []string `json:"supported"`
			Requested string   `json:"requested"`
		}{revisions, *revision}, "")
	case *revision == revisions[0]:
		st = s.newStamp()
		if p.Meta.Capabilities == nil {
			fault = rpcErrorf(codeParams, "_meta lacks io.modelcontextprotocol/clientCapabilities")
		}
	}
	return p, st, fault
}

// begin sets how a call is answered. For a tool call, it also begins the work.
func (s *session) begin(c *call, method string, raw json.RawMessage) {
	p, st, fault := s.parseParams(raw)
	features := serverFeatures{Instructions: s.service.instructions}
	switch method {
	case "ping":
		fault = nil
		respondWith(c, st)
	case "initialize":
		if !slices.Contains(revisions[1:], p.ProtocolVersion) {
			p.ProtocolVersion = revisions[1]
		}
		respondWith(c, struct {
			ProtocolVersion string         `json:"protocolVersion"`
			ServerInfo      implementation `json:"serverInfo"`
			serverFeatures
		}{p.ProtocolVersion, s.service.info, features})
	case "server/discover":
		respondWith(c, struct {
			SupportedVersions []string `json:"supportedVersions"`
			serverFeatures
			stamp
		}{revisions, features, s.newStamp().cacheable()})
	case "tools/list":
		respondWith(c, struct {
			Tools []tool `json:"tools"`
			stamp
		}{s.service.listed(), st.cacheable()})
	case "tools/call":
		if fault == nil {
			fault = s.beginTool(c, p, st)
		}
	default:
		fault = rpcErrorf(codeMethod, "unknown method %.80q", method)
	}
	if fault != nil {
		c.respond = refusedCall(c.id, fault).respond
	}
}

func respondWith[T any](c *call, result T) {
	c.respond = func() *response { return success(c.id, result) }
}

func (s *session) beginTool(c *call, p params, st stamp) *rpcError {
	i := slices.IndexFunc(s.service.tools, func(t tool) bool { return t.Name == p.Name })
	if i < 0 {
		return rpcErrorf(codeParams, "unknown tool %.80q; tools/list has the names", p.Name)
	}
	s.allowCancel(c)
	c.work = s.service.tools[i].begin(c.ctx, toolCall{p.Arguments, s.progress(c.ctx, p.Meta.ProgressToken)})
	c.respond = func() *response { return toolResponse(c.id, c.work.reply(), st) }
	return nil
}

func toolResponse(id json.RawMessage, result toolResult, st stamp) *response {
	type content struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	return success(id, struct {
		Content    []content       `json:"content"`
		Structured json.RawMessage `json:"structuredContent,omitempty"`
		IsError    bool            `json:"isError"`
		stamp
	}{[]content{{"text", result.text}}, result.structured, result.isError, st})
}

// progress returns a call's way to report, or nil if token is not one.
func (s *session) progress(ctx context.Context, token json.RawMessage) func(string) {
	if _, ok := idKey(token); !ok {
		return nil
	}
	var notice struct {
		Version string `json:"jsonrpc"`
		Method  string `json:"method"`
		Params  struct {
			Token    json.RawMessage `json:"progressToken"`
			Progress int             `json:"progress"`
			Message  string          `json:"message"`
		} `json:"params"`
	}
	notice.Version = "2.0"
	notice.Method = "notifications/progress"
	notice.Params.Token = token
	return func(message string) {
		notice.Params.Progress++
		notice.Params.Message = message
		s.inTurn(func() {
			if ctx.Err() == nil {
				s.send(encodeJSON(notice, ""))
			}
		})
	}
}
