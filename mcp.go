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
	// outboxSize is how many messages wait for a client that reads only after
	// it has written, before we stop reading too.
	outboxSize = 1024
	// maxUnread is how many bytes of messages wait for the client before new
	// commands and replies wait too.
	maxUnread = 20 << 20
	// While they do, we take this many more bytes of requests, so as to see a
	// cancellation or the end of stdin. Each also counts as callMemory.
	maxBacklogged, callMemory = 16 << 20, 8 << 10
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

// A call is one request on its way to a response. Most methods are answered at
// once, and have only a response. A tool call has work to do first.
type call struct {
	response *response // nil until it is known

	id     json.RawMessage
	work   toolWork
	stamp  stamp
	ctx    context.Context // nil without work; ends when the client cancels, or after the response
	cancel context.CancelFunc
}

// A session serves one client. One goroutine runs read and one runs write. Each
// line that has a tool call gets a goroutine of its own.
type session struct {
	service service
	outbox  chan []byte // messages that write has yet to send

	catchingUp sync.Mutex // held by the one reply or command that is next to go, once the client has room

	mu      sync.Mutex
	calls   map[*call]bool // those that can still be cancelled
	unread  int            // the bytes in the outbox
	drained chan struct{}  // not nil while unread is over maxUnread; closed when that ends
	closed  bool           // no more messages are taken
	working sync.WaitGroup // the lines that may still send to the outbox
}

func newSession(s service) *session {
	return &session{service: s, outbox: make(chan []byte, outboxSize), calls: make(map[*call]bool)}
}

// write sends messages to the client until the session is closed.
func (s *session) write(out io.Writer) {
	for message := range s.outbox {
		out.Write(message)
		s.mu.Lock()
		s.addUnread(-len(message))
		s.mu.Unlock()
	}
}

func (s *session) send(message []byte) {
	s.mu.Lock()
	s.addUnread(len(message))
	s.mu.Unlock()
	s.outbox <- message
}

// addUnread counts bytes that enter or leave the outbox. The lock is held.
func (s *session) addUnread(n int) {
	switch s.unread += n; {
	case s.unread > maxUnread && s.drained == nil:
		s.drained = make(chan struct{})
	case s.unread <= maxUnread && s.drained != nil:
		close(s.drained)
		s.drained = nil
	}
}

// behind returns nil if the client keeps up with its messages, and otherwise a
// channel that is closed when it does again.
func (s *session) behind() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drained
}

// waitForClient returns when the client keeps up with its messages, or ctx has ended.
func (s *session) waitForClient(ctx context.Context) {
	for drained := s.behind(); drained != nil && ctx.Err() == nil; drained = s.behind() {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
}

// waitToBegin is waitForClient for new work, which lets the replies that are waiting go first.
func (s *session) waitToBegin(ctx context.Context) {
	s.catchingUp.Lock()
	defer s.catchingUp.Unlock()
	s.waitForClient(ctx)
}

// read takes messages until in ends, or the session is closed.
func (s *session) read(in io.Reader) {
	for lines, backlogged := bufio.NewReader(in), 0; ; {
		line, err := readMessage(lines)
		if !s.receive(line) || err != nil {
			return
		}
		if backlogged += len(line.text) + callMemory; s.behind() == nil {
			backlogged = 0
		} else if backlogged > maxBacklogged {
			s.waitForClient(context.Background())
		}
	}
}

// close takes no more messages, and returns once all that it took are answered.
func (s *session) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.working.Wait()
	close(s.outbox)
}

// receive takes a line, and reports false if the session is closed. The line's
// calls have begun, and can be cancelled, by the time that it returns.
func (s *session) receive(line message) bool {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return false
	}
	s.working.Add(1)
	s.mu.Unlock()

	calls, batch := s.parseLine(line)
	hasWork := slices.ContainsFunc(calls, func(c *call) bool { return c.ctx != nil })
	reply := func() {
		defer s.working.Done()
		waitSideBySide(calls)
		if hasWork && s.behind() != nil {
			// One at a time, or all would see the same room and overfill it.
			s.catchingUp.Lock()
			defer s.catchingUp.Unlock()
		}
		switch responses := s.respond(calls); {
		case len(responses) == 0:
		case batch:
			s.send(encodeJSON(responses, ""))
		default:
			s.send(encodeJSON(responses[0], ""))
		}
	}
	if hasWork {
		go reply()
	} else {
		reply()
	}
	return true
}

// parseLine returns a call for each request in a line, and whether they came as a batch.
func (s *session) parseLine(line message) (calls []*call, batch bool) {
	refuse := func(id json.RawMessage, code int, format string, args ...any) ([]*call, bool) {
		return []*call{{response: refusal(id, rpcErrorf(code, format, args...))}}, false
	}
	members := []json.RawMessage{line.text}
	switch {
	case line.oversized:
		return refuse(line.id, codeRequest, "the message is over %d MiB; pass large data in a file", maxMessage>>20)
	case len(line.text) == 0:
		return nil, false
	case !json.Valid(line.text):
		return refuse(nil, codeParse, "the line is not JSON: %v", json.Unmarshal(line.text, new(json.RawMessage)))
	case !utf8.Valid(line.text): // decoding would change the command
		var m incoming
		json.Unmarshal(line.text, &m)
		return refuse(m.ID, codeParse, "the line is not UTF-8")
	case line.text[0] == '[':
		members, batch = nil, true
		if json.Unmarshal(line.text, &members); len(members) == 0 || len(members) > maxBatch {
			return refuse(nil, codeRequest, "a batch must have from 1 to %d messages", maxBatch)
		}
	}
	for _, member := range members {
		if c := s.parseMessage(member); c != nil {
			calls = append(calls, c)
		}
	}
	return calls, batch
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
		return &call{response: refusal(m.ID, rpcErrorf(codeRequest, `a request is an object with "jsonrpc": "2.0", a "method", and an "id" that is a string or an integer`))}
	}
	c := &call{id: m.ID}
	c.step(func() { c.response = s.dispatch(c, method, m.Params) })
	return c
}

// step does one part of a call, unless it already has a response. A panic
// becomes that response, and so fails this call alone.
func (c *call) step(part func()) {
	defer func() {
		if fault := recover(); fault != nil {
			c.response = refusal(c.id, rpcErrorf(codeInternal, "internal error: %v", fault))
		}
	}()
	if c.response == nil && part != nil {
		part()
	}
}

func waitSideBySide(calls []*call) {
	var waits []<-chan struct{}
	for i, c := range calls {
		if i == len(calls)-1 {
			c.step(c.work.wait)
		} else {
			waits = append(waits, spawn(func() { c.step(c.work.wait) }))
		}
	}
	for _, done := range waits {
		<-done
	}
}

// respond returns the responses of the calls that were not cancelled. A reply
// takes output away from a job, and so has to be sent. That is why none is asked
// for until every call of a batch has finished waiting.
func (s *session) respond(calls []*call) (responses []*response) {
	for _, c := range calls {
		if c.ctx == nil {
			responses = append(responses, c.response)
			continue
		}
		if s.waitForClient(c.ctx); s.commit(c) {
			c.step(func() { c.response = toolResponse(c.id, c.work.reply(), c.stamp) })
			responses = append(responses, c.response)
		}
		c.cancel()
	}
	return responses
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
	return c.ctx.Err() == nil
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
			if m.oversized = len(bytes.TrimSuffix(bytes.TrimSuffix(m.text, []byte{'\n'}), []byte{'\r'})) > maxMessage; !m.oversized {
				continue
			}
			part, m.text = m.text, nil
		}
		finder.scan(part)
	}
	m.text, m.id = bytes.TrimSpace(bytes.TrimPrefix(m.text, []byte(byteOrderMark))), finder.id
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

func (f *idFinder) scan(text []byte) {
	const maxMember = 1 << 10 // far more than any real id takes
	for _, b := range text {
		switch {
		case f.escaped:
			f.escaped = false
		case f.inString:
			f.inString, f.escaped = b != '"', b == '\\'
		case b == '"':
			f.inString = true
		case b == '{' || b == '[':
			if f.depth++; f.depth == 1 {
				f.member = f.member[:0]
				continue
			}
		case f.depth == 1 && (b == ',' || b == '}'):
			var m incoming
			if f.id == nil && len(f.member) < maxMember && json.Unmarshal(slices.Concat([]byte{'{'}, f.member, []byte{'}'}), &m) == nil {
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
