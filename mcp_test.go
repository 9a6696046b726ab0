package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"
)

// This file tests the MCP session with fake tools: invalid messages, panics, and clients that do
// not read.

// converse sends input to a session with fake tools, and returns the lines of its output.
func converse(input string) []string {
	s := newSession(service{tools: []tool{
		{Name: "echo", run: func(c *call) toolResult { return toolResult{text: string(c.arguments["a"])} }},
		{Name: "panic", run: func(*call) toolResult { panic("oops") }},
		{Name: "panic later", run: func(c *call) toolResult {
			c.suspend(func() { panic("oops") })
			return toolResult{}
		}},
	}})
	var out strings.Builder
	written := spawn(func() { s.write(&out) })
	go s.read(strings.NewReader(input))
	s.answer()
	<-written
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' })
}

const ping = `{"jsonrpc":"2.0","id":"next","method":"ping"}`

func TestMCPServesTheNextRequest(t *testing.T) {
	huge := strings.Repeat("x", maxMessage)
	for _, c := range []struct{ name, line, want string }{
		{"panic", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"panic"}}`,
			`"id":1,"error":{"code":-32603`},
		{"panic in a wait", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"panic later"}}`,
			`"id":1,"error":{"code":-32603`},
		{"oversized", `{"params":{"id":7,"a":"\"},\"id\":8,` + huge + `"},"id":"last"}`,
			`"id":"last","error":{"code":-32600`},
		{"oversized, with its id first", `{"jsonrpc":"2.0", "id":5,"params":{"a":"` + huge + `","id":7}}`,
			`"id":5,"error":{"code":-32600`},
		{"oversized, with no id", `{"params":{"id":6,"a":"` + huge + `","id":7}}`,
			`"id":null,"error":{"code":-32600`},
		{"the largest size", `{"jsonrpc":"2.0","id":4,"method":"ping","a":"` + huge[47:] + "\"}\r",
			`"id":4,"result":{}`},
		{"not UTF-8", "{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"\xff\"}", `"id":2,"error":{"code":-32700`},
		{"byte-order mark and CRLF", "\ufeff" + `{"jsonrpc":"2.0","id":3,"method":"ping"}` + "\r",
			`"id":3,"result":{}`},
		{"huge batch", "[" + strings.Repeat("1,", maxBatch) + "1]", `"id":null,"error":{"code":-32600`},
	} {
		replies := converse(c.line + "\n" + ping)
		equal(t, c.name+": replies", len(replies), 2)
		contains(t, strings.Join(replies, "\n"), c.want, `"id":"next","result"`)
	}
}

// For any input, the output is valid JSON-RPC, and the next request is still served.
func FuzzMCP(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"echo","arguments":{"a":"b"},"_meta":{"progressToken":1}}}`)
	f.Add(`[{"jsonrpc":"2.0","id":"a","method":"initialize"},` +
		`{"method":"notifications/cancelled","params":{"requestId":"a"}},7]`)
	f.Add(`{"jsonrpc":"2.0","id":1e2,"method":"tools/list",` +
		`"params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}`)
	f.Fuzz(func(t *testing.T, input string) {
		replies := converse(input + "\n" + ping)
		contains(t, strings.Join(replies, "\n"), `"id":"next","result":{}`)
		for _, line := range replies {
			var batch []response
			if line[0] != '[' {
				line = "[" + line + "]"
			}
			err := json.Unmarshal([]byte(line), &batch)
			holds(t, "it is JSON in UTF-8", err == nil && utf8.ValidString(line), line)
			for _, r := range batch {
				hasOneOutcome := (r.Result == nil) != (r.Error == nil)
				holds(t, "it has a result or an error", r.Version == "2.0" && hasOneOutcome, line)
			}
		}
	})
}

// awaitFull returns once a queue is over its limit.
func awaitFull(t *testing.T, q *queue) {
	eventually(t, "the queue to fill", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.size > q.limit
	})
}

// For every kind of request, the session pauses while the client does not read, and no reply is
// lost.
func TestMCPHoldsWorkBackFromAClientThatDoesNotRead(t *testing.T) {
	const (
		callFormat  = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s"}}`
		requests    = 400
		outboxLimit = 4 << 10
	)
	list := `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	for name, line := range map[string]string{
		"a method":          list,
		"a batch":           "[" + list + "," + list + "]",
		"a tool":            fmt.Sprintf(callFormat, "quick"),
		"a tool that waits": fmt.Sprintf(callFormat, "slow"),
	} {
		var begun, built atomic.Int32
		long := strings.Repeat("x", 2*outboxLimit)
		s := newSession(service{tools: []tool{
			{Name: "quick", Description: long, run: func(*call) toolResult {
				begun.Add(1)
				return toolResult{text: long}
			}},
			{Name: "slow", run: func(c *call) toolResult {
				c.suspend(func() {})
				built.Add(1)
				return toolResult{text: long}
			}},
		}})
		s.outbox.limit = outboxLimit
		s.read(strings.NewReader(strings.Repeat(line+"\n", requests)))
		answered := spawn(s.answer)
		awaitFull(t, s.outbox)

		// Taking one message from the outbox lets the session produce only one more.
		var out strings.Builder
		for taken := 0; ; taken++ {
			s.outbox.mu.Lock()
			size := s.outbox.size
			s.outbox.mu.Unlock()
			holds(t, name+": the outbox is small", size < 8*len(long), size)
			holds(t, name+": little is done ahead", max(begun.Load(), built.Load()) <= int32(taken)+2, []int32{begun.Load(), built.Load()})
			text, ok := s.outbox.take()
			if !ok || t.Failed() {
				break
			}
			out.Write(text)
		}
		if t.Failed() {
			return
		}
		<-answered
		equal(t, name+": replies", strings.Count(out.String(), "\n"), requests)
	}
}

func TestMCPReadsOnlySoFarAhead(t *testing.T) {
	s := newSession(service{})
	s.inbox.limit = 1 << 10
	in := strings.NewReader(strings.Repeat(ping+"\n", 10_000))
	read := spawn(func() { s.read(in) })
	awaitFull(t, s.inbox)
	s.stopReading()
	<-read
	holds(t, "few messages were kept", len(s.inbox.items) < 20, len(s.inbox.items))
}
