package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"testing"
	"time"
)

// args are a tool's arguments, which tests send in shapes that are wrong too.
type args map[string]any

// A heard message is any that the server sends.
type heard struct {
	ID     *int
	Error  *rpcError
	Params struct {
		Progress int
		Message  string
	}
	Result struct {
		Tools             json.RawMessage
		Content           []struct{ Text string }
		StructuredContent json.RawMessage
		IsError           bool
	}
}

func (m heard) text() string {
	return m.Result.Content[0].Text
}

// A client talks to a server, from one goroutine.
type client struct {
	t        testing.TB
	server   *exec.Cmd
	in       io.WriteCloser
	out      io.ReadCloser
	messages chan []byte
	replies  map[int]heard
	notices  []heard
	lastID   int
}

func newClient(t testing.TB, in io.WriteCloser, out io.ReadCloser) *client {
	c := &client{t: t, in: in, out: out, messages: make(chan []byte, 1<<12), replies: map[int]heard{}}
	go func() {
		defer close(c.messages)
		for lines := bufio.NewReader(out); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			c.messages <- line
		}
	}()
	return c
}

// connect starts the real binary as a server. No call becomes a job by being
// slow, unless vars say so.
func connect(t testing.TB, w workplace, vars ...string) *client {
	cmd := w.command("serve")
	cmd.Env = append(append(cmd.Env, "SHELLPROXY_WAIT=0"), vars...)
	return connectTo(t, cmd)
}

func connectTo(t testing.TB, cmd *exec.Cmd) *client {
	c := newClient(t, must(cmd.StdinPipe()), must(cmd.StdoutPipe()))
	check(cmd.Start())
	c.server = cmd
	t.Cleanup(func() {
		c.in.Close()
		cmd.Wait()
	})
	return c
}

func (c *client) send(method string, params args) (id int) {
	c.lastID++
	c.in.Write(encodeJSON(args{"jsonrpc": "2.0", "id": c.lastID, "method": method, "params": params}, ""))
	return c.lastID
}

func (c *client) begin(tool string, a args) (id int) {
	return c.send("tools/call", args{"name": tool, "arguments": a})
}

func (c *client) cancel(id int) {
	fmt.Fprintf(c.in, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`+"\n", id)
}

// hear takes one message, and reports false if there will be no more.
func (c *client) hear() bool {
	select {
	case line, ok := <-c.messages:
		var m heard
		if !ok {
			return false
		} else if check(json.Unmarshal(line, &m)); m.ID == nil {
			c.notices = append(c.notices, m)
		} else {
			c.replies[*m.ID] = m
		}
	case <-time.After(2 * patience):
		c.t.Fatal("the server says nothing")
	}
	return true
}

func (c *client) reply(id int) heard {
	for {
		if m, ok := c.replies[id]; ok {
			delete(c.replies, id)
			return m
		}
		if !c.hear() {
			c.t.Fatalf("the server left without answering %d", id)
		}
	}
}

func (c *client) resultOf(id int) (res result) {
	c.t.Helper()
	m := c.reply(id)
	if err := json.Unmarshal(m.Result.StructuredContent, &res); err != nil {
		c.t.Fatalf("no result in %+v", m)
	}
	equal(c.t, "text", m.text(), string(m.Result.StructuredContent))
	equal(c.t, "isError", m.Result.IsError, res.TimedOut)
	return res
}

func (c *client) result(tool string, a args) result {
	c.t.Helper()
	return c.resultOf(c.begin(tool, a))
}

// failure returns the text of a call that must fail.
func (c *client) failure(tool string, a args) string {
	c.t.Helper()
	m := c.reply(c.begin(tool, a))
	equal(c.t, "isError of "+m.text(), m.Result.IsError, true)
	return m.text()
}

// readUntil reads a job until its output matches, or it ends.
func (c *client) readUntil(id, pattern string) result {
	c.t.Helper()
	return c.result("read_job", args{"job_id": id, "until": pattern, "wait_seconds": patience.Seconds()})
}

// typeUntil is readUntil after sending input.
func (c *client) typeUntil(id, input, pattern string) result {
	c.t.Helper()
	return c.result("write_job", args{"job_id": id, "input": input, "until": pattern, "wait_seconds": patience.Seconds()})
}

// background starts a job that has written nothing yet, and then lets it go on.
func (c *client) background(w workplace, command string, a args) (id string) {
	c.t.Helper()
	gate := fmt.Sprint("gate", c.lastID)
	a["command"], a["until"] = "child out ready await "+gate+"&& "+command, "ready"
	res := c.result("run_command", a)
	if res.Stdout != "ready" { // on a very busy machine
		c.readUntil(res.JobID, "ready")
	}
	w.touch(gate)
	return res.JobID
}
