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

// This file is the MCP protocol: JSON-RPC messages on lines, and the methods of each
// revision. It knows nothing of shells. It ends with the helpers by which goroutines
// wait for each other, which the later families use too.

const (
	// maxMessage bounds the memory that one line can take.
	maxMessage = 16 << 20
	// maxBatch keeps a batch of tiny mistakes from growing into a huge reply.
	maxBatch = 1024
	// maxQueued is how many bytes of messages wait in each direction. A client may
	// write this much before it reads, and we still see the end of its input.
	maxQueued = 16 << 20
	// idReach is how near to the start or the end of an oversized message its id must be.
	idReach = 1 << 10
	// listLifetimeMS is how long a client may cache our descriptions. They name the
	// working directory, which the next server may not share.
	listLifetimeMS = 60_000
)

// revisions are the versions of MCP that we serve, newest first. The first is stateless:
// it has no handshake, and each request names it.
var revisions = []string{"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// The error codes of JSON-RPC, and one that MCP adds.
const (
	codeParse       = -32700
	codeRequest     = -32600
	codeMethod      = -32601
	codeParams      = -32602
	codeInternal    = -32603
	codeUnsupported = -32022
)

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

// params has the parameters of every method that we serve.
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

type response struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  *methodResult   `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

// A methodResult has the fields of every method's result. Each method sets only its own.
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

	// The stateless revision adds these.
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

type implementation struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// A tool is an entry of tools/list, and the function that serves its calls.
type tool struct {
	Name        string      `json:"name"`
	Title       string      `json:"title"`
	Description string      `json:"description"`
	InputSchema schema      `json:"inputSchema"`
	Annotations annotations `json:"annotations"`

	unlisted bool // it can be called, but tools/list leaves it out

	// run serves a call. Calls start in the order of their arrival, and only one runs
	// at a time, so run must do anything slow through call.suspend.
	run func(*call) toolResult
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

// A toolResult is a tool's reply. structured may be nil.
type toolResult struct {
	text       string
	structured json.RawMessage
	isError    bool
}

// A call is one request, from its arrival until its response is sent.
//
// Its method runs as a coroutine, so that a tool can be written as one function that
// starts something, waits, and replies. The session runs the method until it suspends
// itself, then runs the slow work beside other calls, and then resumes the method.
type call struct {
	// A tool uses these.
	ctx       context.Context // ends if the client cancels the call, and in any case after the response
	arguments map[string]json.RawMessage
	// suspend runs work while other calls go on, and may be called once. work must return
	// soon after ctx has ended. If suspend returns true, the reply is sure to be sent. If it
	// returns false, the call was cancelled.
	suspend func(work func()) bool
	// progress sends a notification, and only work may call it. It is nil if the client wants none.
	progress func(message string)

	// The session uses these.
	response
	cancel  context.CancelFunc
	work    func()                // what the method passed to suspend; nil if it did not call that
	resume  func() (func(), bool) // runs the method until it suspends itself or returns
	abandon func()                // makes suspend return false
}

// A session serves one client. Its methods read, answer and write each run in a
// goroutine of their own, and so does the slow work of each call.
//
// All other work is done in turns, one at a time. A message that finds the outbox full keeps
// the turn until there is room. That holds all work back from a client that does not read.
type session struct {
	service service
	inbox   *queue[[]byte]
	outbox  *queue[[]byte]
	turn    chan struct{} // holds a value during a turn; unlike a mutex, it goes to whoever has waited longest

	mu          sync.Mutex
	cancellable map[*call]bool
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

// read takes lines until in ends. Of an oversized line it keeps only enough to tell
// that it is oversized, and the end, where the id may be.
func (s *session) read(in io.Reader) {
	defer s.stopReading()
	lines := bufio.NewReader(in)
	var line []byte
	for {
		part, err := lines.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > maxMessage+idReach {
			line = slices.Delete(line, maxMessage, len(line)-idReach)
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

// answer returns once reading has stopped, and every request has been answered.
func (s *session) answer() {
	defer s.outbox.close()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for line := range s.inbox.all {
		calls, isBatch := s.beginLine(line)
		var working []<-chan struct{}
		for _, c := range calls {
			if c.work != nil {
				working = append(working, spawn(func() { c.try(c.work) }))
			}
		}
		if working == nil {
			s.finish(calls, isBatch)
			continue
		}
		waiting.Add(1)
		go func() {
			for _, done := range working {
				<-done
			}
			s.finish(calls, isBatch)
			waiting.Done()
		}()
	}
}

// write sends messages to the client, until answer has returned and all are sent.
func (s *session) write(out io.Writer) {
	for text := range s.outbox.all {
		out.Write(text)
	}
}

// inTurn runs work when no other work has the turn.
func (s *session) inTurn(work func()) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	work()
}

// send queues a message, or a part of one. The caller must have the turn.
func (s *session) send(text []byte) {
	s.outbox.put(text, cap(text))
}

// edgeIDPattern matches a message's id, if only strings come before it or after it.
// Some clients put the id last, and hang up on an error that lacks it.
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
		if found := edgeIDPattern().FindSubmatch(slices.Concat(line[:idReach], line[len(line)-idReach:])); found != nil {
			m.ID = slices.Concat(found[1], found[2])
		}
		return refuse(m.ID, rpcErrorf(codeRequest, "the message is over %d MiB; pass large data in a file", maxMessage>>20))
	case !json.Valid(line):
		return refuse(nil, rpcErrorf(codeParse, "the line is not JSON: %v", json.Unmarshal(line, &m)))
	case !utf8.Valid(line): // decoding would change the command
		json.Unmarshal(line, &m)
		return refuse(m.ID, rpcErrorf(codeParse, "the line is not UTF-8"))
	case line[0] == '[':
		members = nil
		json.Unmarshal(line, &members)
		if len(members) == 0 || len(members) > maxBatch {
			return refuse(nil, rpcErrorf(codeRequest, "a batch must have from 1 to %d messages", maxBatch))
		}
	}
	for _, member := range members {
		var m message
		json.Unmarshal(member, &m) // what is not an object has no fields, and handle refuses it
		switch method, _ := stringText(m.Method); {
		case m.Method == nil && (m.Result != nil || m.Error != nil): // a response, though we send no requests
		case method == "" || m.ID != nil:
			calls = append(calls, s.begin(m.ID, func(c *call) { c.Result, c.Error = s.handle(c, m) }))
		case method == "notifications/cancelled":
			s.cancel(m.Params)
		}
	}
	return calls, line[0] == '['
}

// begin runs a call's method until that suspends itself or returns.
func (s *session) begin(id json.RawMessage, method func(*call)) *call {
	c := &call{response: response{Version: "2.0"}}
	if idKey(id) != "" {
		c.ID = id
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.resume, c.abandon = iter.Pull(func(suspend func(func()) bool) {
		c.suspend = suspend
		c.try(func() { method(c) })
	})
	s.inTurn(func() { c.work, _ = c.resume() })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancellable[c] = true
	return c
}

// try runs one part of a call. A panic becomes the call's error, and so fails this call alone.
func (c *call) try(part func()) {
	defer func() {
		if fault := recover(); fault != nil {
			c.Error = rpcErrorf(codeInternal, "internal error: %v", fault)
		}
	}()
	part()
}

// finish resumes the calls of one line, and sends the responses of those that were not
// cancelled. A reply takes output away from a job, and so must be sent. That is why no
// call of a batch is resumed until the work of all of them is done.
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
			c.Result = nil // a batch is sent piece by piece, since the whole may be huge
			if isBatch {
				text = append([]byte(separator), bytes.TrimSpace(text)...)
				separator = ","
			}
			s.send(text)
		}
		if separator == "," {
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

func (s *session) cancel(params json.RawMessage) {
	var p struct{ RequestID json.RawMessage }
	json.Unmarshal(params, &p)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.cancellable {
		if idKey(c.ID) == idKey(p.RequestID) {
			c.cancel()
		}
	}
}

// handle serves one request.
func (s *session) handle(c *call, m message) (*methodResult, *rpcError) {
	version, _ := stringText(m.JSONRPC)
	method, _ := stringText(m.Method)
	if version != "2.0" || method == "" || c.ID == nil {
		return nil, rpcErrorf(codeRequest,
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
		res.ProtocolVersion = revisions[max(1, slices.Index(revisions, p.ProtocolVersion))]
	case "tools/list":
		res.Tools = slices.DeleteFunc(slices.Clone(s.service.tools), func(t tool) bool { return t.unlisted })
	case "tools/call":
		i := slices.IndexFunc(s.service.tools, func(t tool) bool { return t.Name == p.Name })
		if i < 0 {
			return nil, rpcErrorf(codeParams, "unknown tool %.80q; tools/list has the names", p.Name)
		}
		c.arguments = p.Arguments
		c.progress = s.progress(c.ctx, p.Meta.ProgressToken)
		reply := s.service.tools[i].run(c)
		res.Content = []textContent{{"text", reply.text}}
		res.Structured = reply.structured
		res.IsError = &reply.isError
	default:
		return nil, rpcErrorf(codeMethod, "unknown method %.80q", method)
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
		return p, rpcErrorf(codeParams, "params, arguments and _meta must be objects, and name and protocolVersion strings")
	}
	switch revision := p.Meta.Revision; {
	case revision == nil:
	case !slices.Contains(revisions, *revision):
		err = rpcErrorf(codeUnsupported, "unsupported protocol version")
		err.Data = fmt.Appendf(nil, `{"supported":%s,"requested":%s}`, encodeJSON(revisions, ""), encodeJSON(revision, ""))
	case *revision == revisions[0] && p.Meta.Capabilities == nil:
		err = rpcErrorf(codeParams, "_meta lacks io.modelcontextprotocol/clientCapabilities")
	}
	return p, err
}

// progress returns the function with which a call reports progress, or nil if token is not valid.
func (s *session) progress(ctx context.Context, token json.RawMessage) func(string) {
	if idKey(token) == "" {
		return nil
	}
	const form = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%d,"message":%s}}` + "\n"
	count := 0
	return func(message string) {
		count++
		s.inTurn(func() {
			if ctx.Err() == nil {
				s.send(fmt.Appendf(nil, form, token, count, bytes.TrimSpace(encodeJSON(message, ""))))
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

func stringText(value json.RawMessage) (text string, err error) {
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("it must be a string")
	}
	return text, nil
}

// encodeJSON returns one JSON value and a newline, with text left readable.
func encodeJSON[T any](value T, indent string) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		panic(err) // all our types encode
	}
	return text.Bytes()
}

// spawn runs work in a goroutine, and returns a channel that its end closes.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		work()
		close(done) // not deferred: after a panic, whoever waits must not go on to exit normally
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

// closesWithin waits for c to be closed, but for no longer than limit.
func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// after is time.After, for a limit in which 0 means none.
func after(limit time.Duration) <-chan time.Time {
	if limit == 0 {
		return nil
	}
	return time.After(limit)
}

// A queue passes items from some goroutines to another, in bounded memory.
type queue[T any] struct {
	limit int // put waits while the items have more bytes than this

	mu      sync.Mutex
	changed sync.Cond
	items   []queued[T]
	size    int
	closed  bool
}

type queued[T any] struct {
	item T
	size int
}

// itemMemory is what an item costs beside its bytes, so that tiny ones are bounded too.
const itemMemory = 128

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
		q.items = append(q.items, queued[T]{item, size + itemMemory})
		q.size += size + itemMemory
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

// close lets no more items in. Those that are there can still be taken.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
