package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"
)

// This file is JSON-RPC over lines: it reads messages, runs calls side by side,
// and writes their responses. What the MCP methods mean is in mcp_methods.go.

const (
	// maxBatch keeps a batch of tiny mistakes from growing into a huge reply.
	maxBatch = 1024
	// maxQueued is how many bytes of messages wait in each direction. A client may
	// write this much before it reads, and we still see the end of its input.
	maxQueued = 16 << 20
)

// The error codes of JSON-RPC, and MCP's own.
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

// incoming is any message. Its fields stay raw, so that one of the wrong type
// does not hide the id, and the id goes back exactly as it came.
type incoming struct {
	Version json.RawMessage `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  json.RawMessage `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`
}

type response struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

func success[T any](id json.RawMessage, result T) *response {
	return &response{Version: "2.0", ID: id, Result: encodeJSON(result, "")}
}

// refusal returns an error response. It carries the id only if that is a valid
// one.
func refusal(id json.RawMessage, err *rpcError) *response {
	if _, ok := idKey(id); !ok {
		id = nil
	}
	return &response{Version: "2.0", ID: id, Error: err}
}

// A call is one request on its way to a response.
type call struct {
	id json.RawMessage
	// respond builds the response. It is not called before that can be sent, since
	// a response takes far more memory than its request.
	respond func() *response

	// These are set only for a tool call.
	work   toolWork
	ctx    context.Context // ends when the client cancels, or after the response
	cancel context.CancelFunc
}

// refusedCall returns a call whose response is an error.
func refusedCall(id json.RawMessage, err *rpcError) *call {
	return &call{id: id, respond: func() *response { return refusal(id, err) }}
}

// A session serves one client. Its methods read, answer and write each run in a
// goroutine of their own, as does each line whose calls have to wait.
//
// One thing holds work back from a client that does not read. Calls begin, and
// messages are built, only in turn; and a message that finds the outbox full
// keeps the turn until there is room.
type session struct {
	service service
	inbox   *queue[message]
	outbox  *queue[[]byte]
	turn    chan struct{} // holds a value during a turn; unlike a mutex, it goes to whoever has waited longest

	mu    sync.Mutex
	calls map[*call]bool // those that can still be cancelled
}

func newSession(s service) *session {
	return &session{
		service: s,
		inbox:   newQueue[message](maxQueued),
		outbox:  newQueue[[]byte](maxQueued),
		turn:    make(chan struct{}, 1),
		calls:   make(map[*call]bool),
	}
}

// read takes messages until in ends.
func (s *session) read(in io.Reader) {
	defer s.stopReading()
	lines := bufio.NewReader(in)
	for {
		line, err := readMessage(lines)
		s.inbox.put(line, len(line.text))
		if err != nil {
			return
		}
	}
}

// stopReading makes the session ignore any further messages.
func (s *session) stopReading() {
	s.inbox.close()
}

// answer returns once reading has stopped, and all that was read is answered.
func (s *session) answer() {
	defer s.outbox.close()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for line, ok := s.inbox.take(); ok; line, ok = s.inbox.take() {
		calls := s.parseLine(line)
		if !slices.ContainsFunc(calls.list, func(c *call) bool { return c.work.wait != nil }) {
			s.finish(calls)
			continue
		}
		waiting.Add(1)
		go func() {
			defer waiting.Done()
			waitSideBySide(calls.list)
			s.finish(calls)
		}()
	}
}

// write sends messages to the client, until answer has returned and all are sent.
func (s *session) write(out io.Writer) {
	for text, ok := s.outbox.take(); ok; text, ok = s.outbox.take() {
		out.Write(text)
	}
}

// inTurn runs work when no other work of the session is running, or waiting for the client.
func (s *session) inTurn(work func()) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	work()
}

// send queues a message, or a part of one. Only work that has the turn may call it.
func (s *session) send(text []byte) {
	s.outbox.put(text, cap(text))
}

// lineCalls are the calls in one line.
type lineCalls struct {
	list    []*call
	isBatch bool // their responses go in an array
}

// parseLine returns a call for each request in a line. They have begun, and can
// be cancelled, by the time that it returns.
func (s *session) parseLine(line message) (calls lineCalls) {
	refuse := func(id json.RawMessage, err *rpcError) lineCalls {
		return lineCalls{list: []*call{refusedCall(id, err)}}
	}
	members := []json.RawMessage{line.text}
	switch {
	case line.oversized:
		const tooLarge = "the message is over %d MiB; pass large data in a file"
		return refuse(line.id, rpcErrorf(codeRequest, tooLarge, maxMessage>>20))
	case len(line.text) == 0:
		return calls
	case !json.Valid(line.text):
		return refuse(nil, rpcErrorf(codeParse, "the line is not JSON: %v", json.Unmarshal(line.text, new(json.RawMessage))))
	case !utf8.Valid(line.text): // decoding would change the command
		var m incoming
		json.Unmarshal(line.text, &m)
		return refuse(m.ID, rpcErrorf(codeParse, "the line is not UTF-8"))
	case line.text[0] == '[':
		calls.isBatch = true
		members = nil
		json.Unmarshal(line.text, &members)
		if len(members) == 0 || len(members) > maxBatch {
			return refuse(nil, rpcErrorf(codeRequest, "a batch must have from 1 to %d messages", maxBatch))
		}
	}
	for _, member := range members {
		if c := s.parseMessage(member); c != nil {
			calls.list = append(calls.list, c)
		}
	}
	return calls
}

// parseMessage returns the call for a request, and nil for a message that gets no response.
func (s *session) parseMessage(text []byte) *call {
	var m incoming
	json.Unmarshal(text, &m) // what is not an object has no fields, and is refused below
	version, _ := stringText(m.Version)
	method, _ := stringText(m.Method)
	_, validID := idKey(m.ID)
	switch {
	case m.Method == nil && (m.Result != nil || m.Error != nil):
		return nil // a response, though we send no requests
	case method != "" && m.ID == nil:
		if method == "notifications/cancelled" {
			s.cancel(m.Params)
		}
		return nil
	case version != "2.0" || method == "" || !validID:
		const form = `a request is an object with "jsonrpc": "2.0", a "method", and an "id" that is a string or an integer`
		return refusedCall(m.ID, rpcErrorf(codeRequest, form))
	}
	c := &call{id: m.ID}
	s.inTurn(func() {
		c.try(func() { s.begin(c, method, m.Params) })
	})
	return c
}

// try does one part of a call, which may be nil. A panic becomes the call's
// response, and so fails this call alone.
func (c *call) try(part func()) {
	defer func() {
		if fault := recover(); fault != nil {
			c.respond = refusedCall(c.id, rpcErrorf(codeInternal, "internal error: %v", fault)).respond
		}
	}()
	if part != nil {
		part()
	}
}

// waitSideBySide returns when each of the calls, of which there is at least one, has finished waiting.
func waitSideBySide(calls []*call) {
	var waits []<-chan struct{}
	for _, c := range calls[1:] {
		waits = append(waits, spawn(func() { c.try(c.work.wait) }))
	}
	calls[0].try(calls[0].work.wait)
	for _, done := range waits {
		<-done
	}
}

// finish sends the responses of the calls that were not cancelled, and releases
// them all. A reply takes output away from a job, and so has to be sent. That is
// why none is built until every call of a batch has finished waiting.
func (s *session) finish(calls lineCalls) {
	if len(calls.list) == 0 {
		return
	}
	s.inTurn(func() {
		separator := "["
		for _, c := range calls.list {
			if !s.commit(c) {
				continue
			}
			text := c.encodeResponse()
			if calls.isBatch { // piece by piece, since the whole may be huge
				s.send([]byte(separator))
				separator = ","
				text = bytes.TrimSpace(text)
			}
			s.send(text)
		}
		if separator == "," {
			s.send([]byte("]\n"))
		}
	})
	for _, c := range calls.list {
		if c.cancel != nil {
			c.cancel()
		}
		c.try(c.work.release)
	}
}

func (c *call) encodeResponse() []byte {
	var built *response
	c.try(func() { built = c.respond() })
	if built == nil { // it panicked, and now has an error to send
		built = c.respond()
	}
	return encodeJSON(built, "")
}

// allowCancel gives a call its context, which the client can end until commit.
func (s *session) allowCancel(c *call) {
	c.ctx, c.cancel = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[c] = true
}

// commit makes it too late to cancel a call, and reports whether it is still wanted.
func (s *session) commit(c *call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, c)
	return c.ctx == nil || c.ctx.Err() == nil
}

func (s *session) cancel(params json.RawMessage) {
	var p struct {
		RequestID json.RawMessage `json:"requestId"`
	}
	json.Unmarshal(params, &p)
	wanted, _ := idKey(p.RequestID)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.calls {
		if key, _ := idKey(c.id); key == wanted {
			c.cancel()
		}
	}
}

// idKey returns the form in which ids compare, and whether this is an id at all.
func idKey(id json.RawMessage) (string, bool) {
	if isNull(id) {
		return "", false
	}
	if text, err := stringText(id); err == nil {
		return `"` + text, utf8.Valid(id)
	}
	n, err := strconv.ParseFloat(string(id), 64)
	return string(id), err == nil && n == math.Trunc(n)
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

// maxMessage bounds the memory that one line can take.
const maxMessage = 16 << 20

// A message is one line from the client.
type message struct {
	text      []byte
	oversized bool            // it was over maxMessage, so text is nil
	id        json.RawMessage // the id that was found in an oversized line
}

// readMessage returns the next line. The last one comes together with the error
// that ended the input.
func readMessage(lines *bufio.Reader) (m message, err error) {
	var finder idFinder
	for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; {
		var part []byte
		part, err = lines.ReadSlice('\n')
		if !m.oversized {
			m.text = append(m.text, part...)
			content := bytes.TrimSuffix(bytes.TrimSuffix(m.text, []byte{'\n'}), []byte{'\r'})
			if len(content) <= maxMessage {
				continue
			}
			part = m.text
			m = message{oversized: true}
		}
		finder.scan(part)
	}
	m.text = bytes.TrimSpace(bytes.TrimPrefix(m.text, []byte(byteOrderMark)))
	m.id = finder.id
	return m, err
}

// An idFinder picks the id out of an object that is too large to hold. Some
// clients put it last, and hang up on an error that lacks it.
type idFinder struct {
	depth             int
	inString, escaped bool
	member            []byte // the start of the object's current member
	id                json.RawMessage
}

// scan takes the next bytes of the object.
func (f *idFinder) scan(text []byte) {
	const maxMember = 1 << 10 // far more than any real id takes
	for _, b := range text {
		switch {
		case f.escaped:
			f.escaped = false
		case f.inString:
			f.inString = b != '"'
			f.escaped = b == '\\'
		case b == '"':
			f.inString = true
		case b == '{' || b == '[':
			f.depth++
			if f.depth == 1 {
				f.member = f.member[:0]
				continue
			}
		case f.depth == 1 && (b == ',' || b == '}'):
			var m incoming
			object := slices.Concat([]byte{'{'}, f.member, []byte{'}'})
			if f.id == nil && len(f.member) < maxMember && json.Unmarshal(object, &m) == nil {
				f.id = m.ID
			}
			f.member = f.member[:0]
			continue
		case b == '}' || b == ']':
			f.depth--
		}
		if len(f.member) < maxMember {
			f.member = append(f.member, b)
		}
	}
}
