package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"
)

// This file implements the MCP protocol: JSON-RPC messages, one per line, and the methods of each
// protocol revision. It knows nothing about shells. It ends with helpers for JSON and for waiting
// on goroutines, which the rest of the program also uses.

const (
	// maxMessage bounds the memory that one line can take.
	maxMessage = 16 << 20
	// maxBatch limits the messages in a batch, so that many tiny invalid messages cannot cause a
	// huge reply.
	maxBatch = 1024
	// maxQueued is how many bytes of messages can wait in each direction. A client can write this
	// much without reading any reply, and the server still notices the end of its input.
	maxQueued = 16 << 20
	// idSearchBytes is how many bytes at each end of an oversized message are searched for its id.
	idSearchBytes = 1 << 10
	// listLifetimeMS is how long, in milliseconds, a client may cache the results of tools/list and
	// server/discover. It is short because the tool descriptions name the working directory, which
	// may be different for the next server.
	listLifetimeMS = 60_000
)

// revisions are the supported versions of MCP, newest first. revisions[0] is stateless: it has no
// handshake, and each request names the revision in its _meta.
var revisions = []string{"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// The error codes of JSON-RPC, and one that MCP adds.
const (
	codeParseError         = -32700
	codeInvalidRequest     = -32600
	codeMethodNotFound     = -32601
	codeInvalidParams      = -32602
	codeInternalError      = -32603
	codeUnsupportedVersion = -32022
)

// An rpcError is the error object of a JSON-RPC response.
type rpcError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func rpcErrorf(code int, format string, args ...any) *rpcError {
	return &rpcError{Code: code, Message: fmt.Sprintf(format, args...)}
}

// A message is anything that a client sends. Its fields stay raw, so that a field of the
// wrong type does not hide the id, and the id goes back exactly as it came.
type message struct {
	JSONRPC, ID, Method, Params, Result, Error json.RawMessage
}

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

// A response answers one request. It has either a Result or an Error.
type response struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  *methodResult   `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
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

// A call is one request, from its arrival until its response is sent.
//
// The request's method runs as a coroutine, so that a tool can be written as one function that
// starts something, waits, and replies. The session runs the method until it calls suspend, then
// runs the slow work concurrently with other calls, and then resumes the method.
type call struct {
	// These fields are for the tool.
	ctx       context.Context // ends if the client cancels the call, and in any case after the response
	arguments map[string]json.RawMessage
	// suspend runs work while other calls continue. It may be called at most once, and work must
	// return soon after ctx ends. If suspend returns true, the reply is sure to be sent. If it
	// returns false, the call was cancelled or work panicked, and the reply is discarded.
	suspend func(work func()) bool
	// progress sends a progress notification. Only the work passed to suspend may call it. It is
	// nil if the client did not ask for progress.
	progress func(message string)

	// These fields are for the session.
	response
	cancel   context.CancelFunc
	slowWork func()                // the function that the method passed to suspend; nil if it did not suspend
	resume   func() (func(), bool) // runs the method until it suspends itself or returns
	abandon  func()                // makes suspend return false
}

// A session serves one client. Its methods read, answer and write each run in a goroutine of their
// own, and so does the slow work of each call.
//
// All other work runs under a lock called the turn; see inTurn. A goroutine that finds the outbox
// full keeps the turn until there is room. So if the client stops reading, the session stops
// starting and finishing calls, and replies do not pile up in memory.
type session struct {
	service service
	inbox   *queue[[]byte] // lines from the client
	outbox  *queue[[]byte] // messages for the client
	turn    chan struct{}  // holds a value while locked; unlike a mutex, it serves waiters in order

	mu          sync.Mutex
	cancellable map[*call]bool // the calls that the client can still cancel; guarded by mu
}

func newSession(s service) *session {
	return &session{
		service:     s,
		inbox:       newQueue[[]byte](maxQueued),
		outbox:      newQueue[[]byte](maxQueued),
		turn:        make(chan struct{}, 1),
		cancellable: make(map[*call]bool),
	}
}

// read puts the lines of in into the inbox until in ends. If a line is oversized, it keeps only the
// first maxMessage bytes and the last idSearchBytes, where the id may be.
func (s *session) read(in io.Reader) {
	defer s.stopReading()
	lines := bufio.NewReader(in)
	var line []byte
	for {
		part, err := lines.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > maxMessage+idSearchBytes {
			line = slices.Delete(line, maxMessage, len(line)-idSearchBytes)
		}
		if err == bufio.ErrBufferFull {
			continue
		}
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if len(line) <= maxMessage {
			line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
		}
		s.inbox.put(line, len(line))
		if err != nil {
			return
		}
		line = nil
	}
}

// stopReading makes the session ignore any further messages.
func (s *session) stopReading() {
	s.inbox.close()
}

// answer serves the requests in the inbox. It returns once reading has stopped and every request
// has been answered.
func (s *session) answer() {
	defer s.outbox.close()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for line := range s.inbox.all {
		calls, isBatch := s.beginLine(line)
		var workDone []<-chan struct{}
		for _, c := range calls {
			if c.slowWork != nil {
				workDone = append(workDone, spawn(func() { c.runRecovering(c.slowWork) }))
			}
		}
		if workDone == nil {
			s.finish(calls, isBatch)
			continue
		}
		waiting.Add(1)
		go func() {
			for _, done := range workDone {
				<-done
			}
			s.finish(calls, isBatch)
			waiting.Done()
		}()
	}
}

// write sends the messages in the outbox to the client. It returns once answer has returned and the
// outbox is empty.
func (s *session) write(out io.Writer) {
	for text := range s.outbox.all {
		out.Write(text)
	}
}

// inTurn waits for the turn, and holds it while work runs.
func (s *session) inTurn(work func()) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	work()
}

// send queues a message, or a part of a batch, for the client. The caller must hold the turn.
func (s *session) send(text []byte) {
	s.outbox.put(text, cap(text))
}

// edgeIDPattern finds the id of an oversized message without parsing the message. It matches an id
// that has only string fields between it and the start or the end of the message. Some clients put
// the id last, and disconnect if an error response has no id.
var edgeIDPattern = lazyPattern(
	`^\W*\{(?:\s*"\w+"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(-?\d+|"[^"]*")`,
	`"id"\s*:\s*(-?\d+|"[^"]*")(?:\s*,\s*"\w+"\s*:\s*"[^"]*")*\s*\}\s*$`,
)

// beginLine begins a call for each request in a line, and reports whether the line is a batch.
func (s *session) beginLine(line []byte) (calls []*call, isBatch bool) {
	refuse := func(id json.RawMessage, err *rpcError) ([]*call, bool) {
		return []*call{s.begin(id, func(c *call) { c.Error = err })}, false
	}
	members := []json.RawMessage{line}
	var m message
	switch {
	case len(line) == 0:
		return nil, false
	case len(line) > maxMessage:
		edges := slices.Concat(line[:idSearchBytes], line[len(line)-idSearchBytes:])
		if found := edgeIDPattern().FindSubmatch(edges); found != nil {
			m.ID = slices.Concat(found[1], found[2])
		}
		return refuse(m.ID, rpcErrorf(codeInvalidRequest,
			"the message is over %d MiB; pass large data in a file", maxMessage>>20))
	case !json.Valid(line):
		return refuse(nil, rpcErrorf(codeParseError, "the line is not JSON: %v", json.Unmarshal(line, &m)))
	case !utf8.Valid(line): // decoding would replace the invalid bytes, and so change the command
		json.Unmarshal(line, &m)
		return refuse(m.ID, rpcErrorf(codeParseError, "the line is not UTF-8"))
	case line[0] == '[':
		members = nil
		json.Unmarshal(line, &members)
		if len(members) == 0 || len(members) > maxBatch {
			return refuse(nil, rpcErrorf(codeInvalidRequest, "a batch must have from 1 to %d messages", maxBatch))
		}
	}
	for _, member := range members {
		var m message
		json.Unmarshal(member, &m) // if member is not an object, m stays empty and handle refuses it
		switch method, _ := stringText(m.Method); {
		case m.Method == nil && (m.Result != nil || m.Error != nil): // ignore responses: we send no requests
		case method == "" || m.ID != nil:
			calls = append(calls, s.begin(m.ID, func(c *call) { c.Result, c.Error = s.handle(c, m) }))
		case method == "notifications/cancelled":
			s.cancel(m.Params)
		}
	}
	return calls, line[0] == '['
}

// begin creates a call, and runs its method until the method suspends itself or returns.
func (s *session) begin(id json.RawMessage, method func(*call)) *call {
	c := &call{response: response{Version: "2.0"}}
	if idKey(id) != "" {
		c.ID = id
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.resume, c.abandon = iter.Pull(func(suspend func(func()) bool) {
		c.suspend = suspend
		c.runRecovering(func() { method(c) })
	})
	s.inTurn(func() { c.slowWork, _ = c.resume() })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancellable[c] = true
	return c
}

// runRecovering runs one part of a call. A panic becomes the call's error, so it fails only this
// call.
func (c *call) runRecovering(part func()) {
	defer func() {
		if panicValue := recover(); panicValue != nil {
			c.Error = rpcErrorf(codeInternalError, "internal error: %v", panicValue)
		}
	}()
	part()
}

// finish resumes the calls of one line, and sends the response of each call that was not cancelled.
//
// Building a reply consumes a job's output, so a reply that has been built must be sent. For that
// reason, no call of a batch is resumed until the slow work of every call in the batch is done.
func (s *session) finish(calls []*call, isBatch bool) {
	if len(calls) == 0 {
		return
	}
	s.inTurn(func() {
		separator := "["
		for _, c := range calls {
			isWanted := s.commit(c)
			failure := c.Error // work may have panicked
			if isWanted && failure == nil {
				c.resume()
			}
			c.abandon()
			c.cancel()
			if !isWanted {
				continue
			}
			if failure != nil {
				c.response = response{Version: c.Version, ID: c.ID, Error: failure}
			}
			text := encodeJSON(c.response, "")
			c.Result = nil // free the result now, since all the results of a batch together may be huge
			if isBatch {
				text = append([]byte(separator), bytes.TrimSpace(text)...)
				separator = ","
			}
			s.send(text)
		}
		if separator == "," { // a batch had at least one response
			s.send([]byte("]\n"))
		}
	})
}

// commit makes it too late to cancel a call, and reports whether the client still wants its response.
func (s *session) commit(c *call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.cancellable, c)
	return c.ctx.Err() == nil
}

// cancel handles a notifications/cancelled message. An unknown request id is ignored.
func (s *session) cancel(params json.RawMessage) {
	var p struct{ RequestID json.RawMessage }
	json.Unmarshal(params, &p)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.cancellable {
		if c.ID != nil && idKey(c.ID) == idKey(p.RequestID) {
			c.cancel()
		}
	}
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
		res.Meta.ServerInfo = s.service.info
	}
	switch method {
	case "ping":
	case "initialize", "server/discover":
		res.Capabilities = json.RawMessage(`{"tools":{}}`)
		res.Instructions = s.service.instructions
		if method == "server/discover" {
			res.SupportedVersions = revisions
			break
		}
		res.ServerInfo = s.service.info
		// Accept the client's revision if it is supported and has a handshake. Otherwise offer the
		// newest revision that has a handshake.
		res.ProtocolVersion = revisions[max(1, slices.Index(revisions, p.ProtocolVersion))]
	case "tools/list":
		res.Tools = slices.DeleteFunc(slices.Clone(s.service.tools), func(t tool) bool { return t.unlisted })
	case "tools/call":
		i := slices.IndexFunc(s.service.tools, func(t tool) bool { return t.Name == p.Name })
		if i < 0 {
			return nil, rpcErrorf(codeInvalidParams, "unknown tool %.80q; tools/list has the names", p.Name)
		}
		c.arguments = p.Arguments
		c.progress = s.progress(c.ctx, p.Meta.ProgressToken)
		reply := s.service.tools[i].run(c) // if the tool suspends itself, this returns only after finish resumes it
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
				s.send(fmt.Appendf(nil, format, token, count, bytes.TrimSpace(encodeJSON(message, ""))))
			}
		})
	}
}

// idKey returns the form in which ids are compared, or "" if id is neither a string nor an integer.
func idKey(id json.RawMessage) string {
	if text, err := stringText(id); err == nil && !isNull(id) && utf8.Valid(id) {
		return `"` + text
	}
	if n, err := strconv.ParseFloat(string(id), 64); err == nil && n == math.Trunc(n) && json.Valid(id) {
		return string(id)
	}
	return ""
}

const byteOrderMark = "\ufeff"

// isNull reports whether a JSON value is absent or null.
func isNull(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null"
}

// scalarText returns the text of a JSON string, number or boolean.
func scalarText(value json.RawMessage) (string, error) {
	switch value[0] {
	case '"':
		return stringText(value)
	case '{', '[':
		return "", errors.New("it must be a single value, not a list or an object")
	}
	return string(value), nil
}

// stringText returns the text of a JSON string.
func stringText(value json.RawMessage) (text string, err error) {
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("it must be a string")
	}
	return text, nil
}

// encodeJSON returns value as JSON, followed by a newline. Unlike json.Marshal, it does not escape
// <, > and &.
func encodeJSON[T any](value T, indent string) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		panic(err) // every type that the program passes can be encoded
	}
	return text.Bytes()
}

// spawn runs work in a goroutine, and returns a channel that is closed when work returns.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		work()
		close(done) // not deferred: after a panic, a waiting goroutine must not continue and exit normally
	}()
	return done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// closesWithin waits up to limit for c to be closed, and reports whether it was.
func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// after is like time.After, but a limit of 0 means no limit: the result is nil, which blocks
// forever.
func after(limit time.Duration) <-chan time.Time {
	if limit == 0 {
		return nil
	}
	return time.After(limit)
}

// A queue passes items from any number of goroutines to one receiver, in order and in bounded
// memory.
type queue[T any] struct {
	limit int // put waits while size is greater than limit

	mu      sync.Mutex
	changed sync.Cond
	items   []queued[T]
	size    int // the bytes of all items, including itemOverhead for each
	closed  bool
}

type queued[T any] struct {
	item T
	size int
}

// itemOverhead is added to the size of each item, so that the number of tiny items is bounded too.
const itemOverhead = 128

func newQueue[T any](limit int) *queue[T] {
	q := &queue[T]{limit: limit}
	q.changed.L = &q.mu
	return q
}

// put adds an item of size bytes, once there is room. It reports false if the queue is closed.
func (q *queue[T]) put(item T, size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > q.limit && !q.closed {
		q.changed.Wait()
	}
	if !q.closed {
		q.items = append(q.items, queued[T]{item, size + itemOverhead})
		q.size += size + itemOverhead
		q.changed.Broadcast()
	}
	return !q.closed
}

// all yields each item as it comes, until the queue is closed and empty.
func (q *queue[T]) all(yield func(T) bool) {
	for item, ok := q.take(); ok && yield(item); item, ok = q.take() {
	}
}

// take waits for the oldest item. It reports false once the queue is closed and empty.
func (q *queue[T]) take() (item T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 {
		if q.closed {
			return item, false
		}
		q.changed.Wait()
	}
	first := q.items[0]
	q.items[0] = queued[T]{} // so that its memory can be freed
	q.items = q.items[1:]
	q.size -= first.size
	q.changed.Broadcast()
	return first.item, true
}

// close makes put refuse further items. Items that are already in the queue can still be taken.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
