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

const (
	// maxBatch keeps a batch of tiny mistakes from growing into a huge reply.
	maxBatch = 1024
	// outboxSize is how many messages wait for a client that reads only after
	// it has written, before we stop reading too.
	outboxSize = 1024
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

func refusal(id json.RawMessage, err *rpcError) *response {
	if _, ok := idKey(id); !ok {
		id = nil
	}
	return &response{Version: "2.0", ID: id, Error: err}
}

// An answer is a response that is ready, or a call that will give one. With
// neither, the message needs none.
type answer struct {
	ready *response
	call  *call
}

// A call is a request that is served in its own goroutine.
type call struct {
	id, key string
	work    func(context.Context) *response
	ctx     context.Context
	cancel  context.CancelFunc
}

// A session serves one client. Calls run concurrently, and one goroutine writes.
type session struct {
	service service
	outbox  chan []byte
	queues  queues

	mu      sync.Mutex
	calls   map[*call]bool
	closed  bool           // no more messages are taken
	working sync.WaitGroup // what may still send to the outbox
}

func newSession(s service) *session {
	return &session{service: s, outbox: make(chan []byte, outboxSize), calls: make(map[*call]bool)}
}

// write sends messages to the client until the session is closed.
func (s *session) write(out io.Writer) {
	for message := range s.outbox {
		out.Write(message)
	}
}

// read takes messages until in ends, or the session is closed.
func (s *session) read(in io.Reader) {
	for lines := bufio.NewReader(in); ; {
		line, err := readMessage(lines)
		if !s.receive(line) || err != nil {
			return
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

// receive takes a line, unless the session is closed. Its calls can be
// cancelled from the moment that it returns.
func (s *session) receive(line message) bool {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return false
	}
	s.working.Add(1)
	s.mu.Unlock()

	answers, batch := s.answers(line)
	reply := func() {
		defer s.working.Done()
		if responses := s.complete(answers); len(responses) == 0 {
			return
		} else if batch {
			s.outbox <- encodeJSON(responses, "")
		} else {
			s.outbox <- encodeJSON(responses[0], "")
		}
	}
	if batch || len(answers) == 1 && answers[0].call != nil {
		go reply()
	} else {
		reply()
	}
	return true
}

func (s *session) answers(line message) (answers []answer, batch bool) {
	refuse := func(id json.RawMessage, code int, format string, args ...any) ([]answer, bool) {
		return []answer{{ready: refusal(id, rpcErrorf(code, format, args...))}}, false
	}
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
	case line.text[0] != '[':
		return []answer{s.answer(line.text)}, false
	}
	var members []json.RawMessage
	if json.Unmarshal(line.text, &members); len(members) == 0 || len(members) > maxBatch {
		return refuse(nil, codeRequest, "a batch must have from 1 to %d messages", maxBatch)
	}
	for _, member := range members {
		answers = append(answers, s.answer(member))
	}
	return answers, true
}

func (s *session) answer(text []byte) answer {
	var m incoming
	json.Unmarshal(text, &m) // what is not an object has no fields, and is refused below
	version, _ := stringText(m.Version)
	method, _ := stringText(m.Method)
	key, validID := idKey(m.ID)
	switch {
	case m.Method == nil && (m.Result != nil || m.Error != nil):
		return answer{} // a response, though we ask nothing
	case method != "" && m.ID == nil:
		if method == "notifications/cancelled" {
			s.cancel(m.Params)
		}
		return answer{}
	case version != "2.0" || method == "" || !validID:
		return answer{ready: refusal(m.ID, rpcErrorf(codeRequest, `a request is an object with "jsonrpc": "2.0", a "method", and an "id" that is a string or an integer`))}
	}
	ready, work := s.dispatch(m.ID, method, m.Params)
	if work == nil {
		return answer{ready: ready}
	}
	c := &call{id: string(m.ID), key: key, work: work}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[c] = true
	return answer{call: c}
}

// complete runs the calls among answers side by side, and returns the responses that are due.
func (s *session) complete(answers []answer) (responses []*response) {
	var calls sync.WaitGroup
	for i, a := range answers {
		switch {
		case a.call == nil:
		case len(answers) == 1:
			answers[i].ready = s.run(a.call)
		default:
			calls.Add(1)
			go func() {
				defer calls.Done()
				answers[i].ready = s.run(a.call)
			}()
		}
	}
	calls.Wait()
	for _, a := range answers {
		if due := a.call == nil || s.retire(a.call); due && a.ready != nil {
			responses = append(responses, a.ready)
		}
	}
	return responses
}

// run does a call's work. A panic fails that call alone.
func (s *session) run(c *call) (r *response) {
	defer func() {
		if fault := recover(); fault != nil {
			r = refusal(json.RawMessage(c.id), rpcErrorf(codeInternal, "internal error: %v", fault))
		}
	}()
	return c.work(c.ctx)
}

// retire forgets a call, and reports whether its response is still wanted.
func (s *session) retire(c *call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer c.cancel()
	delete(s.calls, c)
	return c.ctx.Err() == nil
}

func (s *session) cancel(params json.RawMessage) {
	var p struct {
		RequestID json.RawMessage `json:"requestId"`
	}
	json.Unmarshal(params, &p)
	key, _ := idKey(p.RequestID)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.calls {
		if c.key == key {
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
	oversized bool            // text was dropped,
	id        json.RawMessage // but this was found in it
}

// readMessage returns the next line. It may come with an error, at the end.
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
