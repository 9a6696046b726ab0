package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"
)

// This file implements a JSON-RPC session: messages, one per line, and the calls that they start. It
// knows nothing about shells. mcp_methods.go has the methods of MCP.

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
)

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

// A response answers one request. It has either a Result or an Error.
type response struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  *methodResult   `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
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
	service
	inbox  *queue        // lines from the client
	outbox *queue        // messages for the client, and parts of batches; put them only while holding the turn
	turn   chan struct{} // holds a value while locked; unlike a mutex, it serves waiters in order

	mu          sync.Mutex
	cancellable map[*call]bool // the calls that the client can still cancel; guarded by mu
}

func newSession(s service) *session {
	return &session{
		service:     s,
		inbox:       newQueue(),
		outbox:      newQueue(),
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
		line = bytes.TrimRight(line, "\r\n")
		if len(line) <= maxMessage {
			line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
		}
		s.inbox.put(line)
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
	for line, ok := s.inbox.take(); ok; line, ok = s.inbox.take() {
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
	for text, ok := s.outbox.take(); ok; text, ok = s.outbox.take() {
		out.Write(text)
	}
}

// inTurn waits for the turn, and holds it while work runs.
func (s *session) inTurn(work func()) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	work()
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
			s.outbox.put(text)
		}
		if separator == "," { // a batch had at least one response
			s.outbox.put([]byte("]\n"))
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
