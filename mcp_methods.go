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

	// begin is called for one call at a time, in the order of their arrival, so
	// it must not block. The context ends if the client cancels the call, and in
	// any case after the reply.
	begin func(context.Context, toolCall) toolWork
}

// toolWork is what is left of a tool call once it has begun.
type toolWork struct {
	// wait, which may be nil, does the slow part. It must return soon after the
	// call's context has ended.
	wait func()
	// reply is called after wait, and only if its result is going to be sent.
	reply func() toolResult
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

type toolCall struct {
	arguments map[string]json.RawMessage
	// progress is nil if the client wants none. One goroutine at a time may use
	// it, until wait returns.
	progress func(message string)
}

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
	st.ResultType, st.Meta.ServerInfo = "complete", s.service.info
	return st
}

func (st stamp) cacheable() stamp {
	if st.ResultType != "" {
		st.TTL, st.CacheScope = listLifetimeMS, "private"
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
		return p, st, rpcErrorf(codeParams, "params, arguments and _meta must be objects, and name and protocolVersion strings")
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
		if st = s.newStamp(); p.Meta.Capabilities == nil {
			fault = rpcErrorf(codeParams, "_meta lacks io.modelcontextprotocol/clientCapabilities")
		}
	}
	return p, st, fault
}

// dispatch returns a request's response. For a tool call it begins the work
// instead, and returns nil.
func (s *session) dispatch(c *call, method string, raw json.RawMessage) *response {
	id := c.id
	p, st, fault := s.parseParams(raw)
	var reply *response
	switch method {
	case "ping":
		return success(id, st)
	case "initialize":
		if !slices.Contains(revisions[1:], p.ProtocolVersion) {
			p.ProtocolVersion = revisions[1]
		}
		reply = success(id, struct {
			ProtocolVersion string         `json:"protocolVersion"`
			ServerInfo      implementation `json:"serverInfo"`
			serverFeatures
		}{p.ProtocolVersion, s.service.info, serverFeatures{Instructions: s.service.instructions}})
	case "server/discover":
		reply = success(id, struct {
			SupportedVersions []string `json:"supportedVersions"`
			serverFeatures
			stamp
		}{revisions, serverFeatures{Instructions: s.service.instructions}, s.newStamp().cacheable()})
	case "tools/list":
		reply = success(id, struct {
			Tools []tool `json:"tools"`
			stamp
		}{s.service.listed(), st.cacheable()})
	case "tools/call":
		i := slices.IndexFunc(s.service.tools, func(t tool) bool { return t.Name == p.Name })
		if i >= 0 && fault == nil {
			s.allowCancel(c)
			c.stamp, c.work = st, s.service.tools[i].begin(c.ctx, toolCall{p.Arguments, s.progress(c.ctx, p.Meta.ProgressToken)})
			return nil
		}
		reply = refusal(id, rpcErrorf(codeParams, "unknown tool %.80q; tools/list has the names", p.Name))
	default:
		return refusal(id, rpcErrorf(codeMethod, "unknown method %.80q", method))
	}
	if fault != nil {
		return refusal(id, fault)
	}
	return reply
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
	notice.Version, notice.Method, notice.Params.Token = "2.0", "notifications/progress", token
	return func(message string) {
		notice.Params.Progress, notice.Params.Message = notice.Params.Progress+1, message
		line := encodeJSON(notice, "")
		s.mu.Lock() // so that none is sent once a cancellation has been read
		defer s.mu.Unlock()
		if ctx.Err() == nil && s.drained == nil {
			select {
			case s.outbox <- line:
				s.addUnread(len(line))
			default: // a client this far behind can do without
			}
		}
	}
}
