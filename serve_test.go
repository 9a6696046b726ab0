package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// This file tests the MCP server as a whole: its list of tools, arguments, replies
// and shutdown. It also has the client that the other tests of the server use.

func TestServeToolList(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	list := string(c.reply(c.send("tools/list", nil)).Result.Tools)
	longest := len(list) + 2*(maxQuote-len(w)+maxWriteLimitText+20)
	holds(t, fmt.Sprint(longest, " bytes with a long directory and many writable folders are under 6 KiB"), longest < 6<<10, longest)
	contains(t, list, filepath.Base(string(w)), "new shell", "literal",
		"cursor keys", `"_meta":{"anthropic/alwaysLoad":true}`, `"required":["command"]`, `"readOnlyHint":true`)
	for _, word := range []string{"anyOf", "oneOf", "$ref", "additionalProperties", `"type":[`} {
		lacks(t, list, word)
	}
}

func TestServeRunCommand(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	res := c.result("run_command", args{
		"command": "child copy - env A env B err 错 exit 3", "stdin": "输入\n", "env": `{"A": 1.50, "B": true, "C": null}`,
		"timeout_seconds": "90", "strip_ansi": "true", "truncate_bytes": "",
		"shell": "", "cwd": nil, "description": "why",
	})
	equal(t, "output", res.Stdout+res.Stderr+res.JobID, "输入\n1.50\ntrue\n错")
	equal(t, "exit code", *res.ExitCode, 3)

	equal(t, "unread input",
		c.result("run_command", args{"command": "child out a", "stdin": strings.Repeat("x", 2<<20)}).Stdout, "a")

	res = c.result("run_command", args{"command": "child live slow", "timeout_seconds": 0.2})
	holds(t, "timed out", res.TimedOut, res)
	contains(t, notesOf(res), "timeout_seconds", "background")

	if !onWindows {
		contains(t, notesOf(c.result("run_command", args{"command": "no-such-program"})),
			"new shell", "start-up files", "exported functions", "PATH was /")
	}
}

func TestServeErrorsSayHowToFixTheCall(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	for want, a := range map[string]args{
		"command: it is required":     {"command": nil},
		"command: it must be a":       {"command": []string{"ls"}},
		"takes only [command":         {"workdir": "/"},
		"one of [auto cmd":            {"shell": "fish"},
		"directory that exists":       {"cwd": "nowhere"},
		"timeout_seconds: ":           {"timeout_seconds": -1},
		"env: it must be an object":   {"env": []string{"A=1"}},
		"cannot name a variable":      {"env": args{"A=B": "1"}},
		"cannot hold a NUL":           {"env": args{"A": "\x00"}},
		"give true or false":          {"background": "perhaps"},
		"until: error parsing regexp": {"until": "(?=x)"},
	} {
		if _, given := a["command"]; !given {
			a["command"] = "echo >ran"
		}
		contains(t, c.failure("run_command", a), want)
	}
	contains(t, c.failure("run_command_stream", args{"command": "echo >ran", "pty": true}), `unknown argument "pty"`)
	w.hasFile(t, "ran", false)
}

func TestServeBoundsReplies(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	whole := numberedLines(100_000)
	check(os.WriteFile(w.path("whole"), []byte(whole), 0o600))
	for asked, limit := range map[int]int{0: cutReply, 1 << 30: maxReply} {
		res := c.result("run_command", args{"command": "child copy - <whole", "truncate_bytes": asked})
		holds(t, "size is near the limit", limit*9/10 < len(res.Stdout) && len(res.Stdout) <= limit, res)
		checkExcerpt(t, res.Stdout, whole)
		equal(t, "saved", string(must(os.ReadFile(res.StdoutFile))), whole)
	}
	c.in.Close()
	c.server.Wait()
	equal(t, "files after the server's exit", len(must(os.ReadDir(string(w)))), 1)
}

func TestServeDefaultRepliesFitTheClients(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	for _, tool := range []string{"run_command", "run_command_stream"} {
		for text, wantWhole := range map[string]bool{
			strings.Repeat(strings.Repeat("x", 499)+"\n", 64):                  true,  // 32,000 bytes
			strings.Repeat(strings.Repeat("x", 499)+"\n", 66):                  false, // over 32 KiB
			strings.ReplaceAll(numberedLines(1500), "\n", `""""""""""""`+"\n"): false, // under it, but not as JSON
			strings.Repeat("\x01", 9000):                                       false,
		} {
			check(os.WriteFile(w.path("text"), []byte(text), 0o600))
			reply := c.reply(c.begin(tool, args{"command": "child copy - <text"})).text()
			holds(t, fmt.Sprintf("%s of %.9q is whole", tool, text), (!strings.Contains(reply, "bytes omitted")) == wantWhole, reply)
			holds(t, fmt.Sprint(len(reply), " bytes fit"), len(reply) <= 24_000 || wantWhole && len(reply) <= 39_000, reply)
		}
	}
}

func TestServeStreamCutsBinaryShort(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	check(os.WriteFile(w.path("data"), bytes.Repeat([]byte("\x00\x00\xff\n"), 50_000), 0o600))
	c := connect(t, w)
	text := c.reply(c.begin("run_command_stream", args{"command": "child copy - err why <data"})).text()
	contains(t, text, "[stdout] ␀␀", "is binary")
	holds(t, fmt.Sprint(len(text), " bytes are few"), len(text) < 2*maxBinary, text)
	equal(t, "files", len(must(os.ReadDir(string(w)))), 2)
}

func TestServeCancellation(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	command, names := commandWithChildren(t)
	id := c.begin("run_command", args{"command": command})
	w.awaitAlive(t, names...)
	fmt.Fprintf(c.in, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"%d"}}`+"\n", id)
	c.result("run_command", args{"command": "child count 1"})
	holds(t, "alive after another id's cancellation", isAlive(w.path("plain")), w.path("plain"))
	c.cancel(id)
	w.awaitGone(t, names...)
	c.in.Close()
	for c.receive() {
	}
	equal(t, "replies", len(c.replies), 0)
}

func TestServeStopsAllCommandsWhenItEnds(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *client){
		"stdin closed": func(_ *testing.T, c *client) { c.in.Close() },
		"stdout closed": func(_ *testing.T, c *client) {
			c.out.Close()
			c.send("ping", nil)
		},
		"terminated": func(_ *testing.T, c *client) { c.server.Process.Signal(syscall.SIGTERM) },
		"killed": func(t *testing.T, c *client) {
			awaitGuard(t, c.server.Process.Pid, 2)
			c.server.Process.Kill()
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "terminated" || name == "stdout closed" {
				unixOnly(t) // Windows has no such signal, and closes no pipe that is being read
			}
			t.Parallel()
			w := newWorkplace(t)
			c := connect(t, w)
			command, names := commandWithChildren(t)
			c.result("run_command", args{"command": "child live job", "background": true})
			id := c.begin("run_command", args{"command": command})
			w.awaitAlive(t, append(names, "job")...)
			end(t, c)
			if name == "stdin closed" || name == "terminated" {
				contains(t, notesOf(c.resultOf(id)), "shutting down")
			}
			equal(t, "a clean exit", c.server.Wait() == nil, name != "killed")
			w.awaitGone(t, append(names, "job")...)
		})
	}
}

func TestServeRefusesTooManyCommands(t *testing.T) {
	srv := testServer(newWorkplace(t))
	srv.shutDown(errShutdown) // so that no command runs
	for range maxCommands {
		srv.jobs.list = append(srv.jobs.list, testJob(nil))
	}
	contains(t, srv.newToolCall(nil).startJob().Error(), "the most at once")
	srv.jobs.list[0].done = make(chan struct{})
	close(srv.jobs.list[0].done)
	equal(t, "once one has ended", srv.newToolCall(nil).startJob(), errShutdown)
}

// The server runs in this process, so that what it leaks can be counted.
func TestServeLeaksNothing(t *testing.T) {
	linuxOnly(t) // it counts in /proc
	c := connectInProcess(t, testServer(newWorkplace(t)))
	c.reply(c.send("ping", nil))
	usage := func() [3]int {
		var children int // zombies too
		for _, list := range must(filepath.Glob("/proc/self/task/*/children")) {
			pids, _ := os.ReadFile(list)
			children += len(strings.Fields(string(pids)))
		}
		return [3]int{runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd"))), children}
	}
	before := usage()

	for range rounds(10) {
		var ids []int
		for i := range 200 {
			ids = append(ids, c.begin("run_command", args{
				"command": fmt.Sprintf("read -r a; echo ${a}%d", c.lastID+1),
				"stdin":   "x\n", "shell": "sh", "pty": i%50 == 0,
			}))
		}
		for _, id := range ids {
			got := c.resultOf(id).Stdout
			if strings.TrimPrefix(got, "x\n") != fmt.Sprintf("x%d\n", id) { // a terminal echoes the input
				t.Fatalf("call %d gave %q", id, got)
			}
		}
		c.cancel(c.begin("run_command", args{"command": "yes"}))
		c.result("run_command", args{"command": "seq 20000"})
		c.failure("run_command", args{"command": "true", "env": args{"HUGE": strings.Repeat("x", 3<<20)}})
	}
	eventually(t, "goroutines, descriptors and children to be as before", func() bool {
		now := usage()
		return now[0] <= before[0] && now[1] <= before[1] && now[2] <= before[2]
	})
}

// args holds a tool's arguments. Values may have any type, so that tests can send invalid arguments too.
type args map[string]any

// A serverMessage is a response or a notification from the server.
type serverMessage struct {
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

func (m serverMessage) text() string {
	return m.Result.Content[0].Text
}

// A client talks to an MCP server. It is not safe for concurrent use.
type client struct {
	t             testing.TB
	server        *exec.Cmd
	in            io.WriteCloser
	out           io.ReadCloser
	messages      chan []byte
	replies       map[int]serverMessage
	notifications []serverMessage // notifications, oldest first
	lastID        int
}

func newClient(t testing.TB, in io.WriteCloser, out io.ReadCloser) *client {
	c := &client{t: t, in: in, out: out, messages: make(chan []byte, 1<<12), replies: map[int]serverMessage{}}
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

// connect starts the real binary as a server, with vars added to its environment.
// A slow call does not become a job, unless vars sets SHELLPROXY_WAIT.
func connect(t testing.TB, w workplace, vars ...string) *client {
	cmd := w.command("serve")
	cmd.Env = append(append(cmd.Env, "SHELLPROXY_WAIT=0"), vars...)
	return connectTo(t, cmd)
}

// connectTo starts cmd, which must be a server, and returns its client.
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

// testServer returns a server with no timeout and practically no limit on waits,
// so that a test of what ends a wait does not depend on timing.
func testServer(w workplace) *server {
	r := must(newRunner(newEnvironment(runtime.GOOS, testVariables(string(w))), settings{}))
	r.store = newStore(string(w))
	s := defaultSettings()
	s.Timeout = 0
	s.Wait = 0
	if onWindows {
		s.Shell = "cmd"
	}
	srv := newServer(s, r)
	srv.defaultWait = seconds(10 * patience.Seconds())
	return srv
}

func jobsOf(srv *server) []*job {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return slices.Clone(srv.jobs.list)
}

// connectInProcess runs srv in the test's own process, so that the test can inspect it and
// count the resources that it uses. Its commands start in the test's working directory.
func connectInProcess(t testing.TB, srv *server) *client {
	theirIn, in := io.Pipe()
	out, theirOut := io.Pipe()
	served := spawn(func() { srv.serve(context.Background(), "test", theirIn, theirOut) })
	t.Cleanup(func() {
		in.Close()
		<-served
		srv.runner.close()
		theirOut.Close()
	})
	return newClient(t, in, out)
}

// send sends a request, and returns its id without waiting for the response.
func (c *client) send(method string, params args) (id int) {
	c.lastID++
	c.in.Write(encodeJSON(args{"jsonrpc": "2.0", "id": c.lastID, "method": method, "params": params}, ""))
	return c.lastID
}

// begin sends a tool call, and returns its id without waiting for the response.
func (c *client) begin(tool string, a args) (id int) {
	return c.send("tools/call", args{"name": tool, "arguments": a})
}

func (c *client) cancel(id int) {
	fmt.Fprintf(c.in, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`+"\n", id)
}

// receive waits for one message and stores it. It returns false if the server has closed its output.
func (c *client) receive() bool {
	select {
	case line, ok := <-c.messages:
		if !ok {
			return false
		}
		var m serverMessage
		check(json.Unmarshal(line, &m))
		if m.ID == nil {
			c.notifications = append(c.notifications, m)
		} else {
			c.replies[*m.ID] = m
		}
	case <-time.After(2 * patience):
		c.t.Fatal("the server says nothing")
	}
	return true
}

// reply waits for the response to the request id.
func (c *client) reply(id int) serverMessage {
	for {
		if m, ok := c.replies[id]; ok {
			delete(c.replies, id)
			return m
		}
		if !c.receive() {
			c.t.Fatalf("the server left without answering %d", id)
		}
	}
}

// resultOf waits for the response to the tool call id, and decodes its result.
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

// result calls a tool and returns its result.
func (c *client) result(tool string, a args) result {
	c.t.Helper()
	return c.resultOf(c.begin(tool, a))
}

// failure calls a tool, checks that the call fails, and returns the error's text.
func (c *client) failure(tool string, a args) string {
	c.t.Helper()
	m := c.reply(c.begin(tool, a))
	holds(c.t, "isError", m.Result.IsError, m.text())
	return m.text()
}

// readUntil reads a job until its output matches, or it ends.
func (c *client) readUntil(id, pattern string) result {
	c.t.Helper()
	return c.result("read_job", args{"job_id": id, "until": pattern, "wait_seconds": patience.Seconds()})
}

// typeUntil sends input to a job, and then reads as readUntil does.
func (c *client) typeUntil(id, input, pattern string) result {
	c.t.Helper()
	return c.result("write_job", args{
		"job_id": id, "input": input, "until": pattern, "wait_seconds": patience.Seconds(),
	})
}

// background starts command as a job with the arguments a, and returns its id. The command is
// held back until run_command has replied, so that all of its output is still unread.
func (c *client) background(w workplace, command string, a args) (id string) {
	c.t.Helper()
	gate := fmt.Sprint("gate", c.lastID)
	a["command"] = "child out ready await " + gate + "&& " + command
	a["until"] = "ready"
	res := c.result("run_command", a)
	if res.Stdout != "ready" { // on a very busy machine
		c.readUntil(res.JobID, "ready")
	}
	w.touch(gate)
	return res.JobID
}

func TestServeSurvivesAPanicInCleaning(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	srv.runner.oem = func([]byte) ([]byte, bool) { panic("a bug") }
	c := connectInProcess(t, srv)
	other := c.background(w, "child await a out fine", args{"cwd": w})
	res := c.result("run_command", args{
		"command": `child spawn - out before await it out "\xff\n"&& child live it`, "cwd": w,
	})
	equal(t, "the output so far", res.Stdout, "before")
	contains(t, notesOf(res), "failed while cleaning", "a bug")
	w.awaitGone(t, "it")
	w.touch("a")
	equal(t, "another command", c.readUntil(other, "fine").Stdout, "fine")
}

func TestServeAddsTheUsualFoldersToPath(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	check(os.MkdirAll(w.path("go/bin"), 0o700))
	check(os.Symlink(must(exec.LookPath("echo")), w.path("go/bin/installed-tool")))
	contains(t, connect(t, w).result("run_command", args{"command": "command -v installed-tool"}).Stdout,
		w.path("go/bin"))
}

func TestServeTakesItsSettingsAsFlags(t *testing.T) {
	t.Parallel()
	c := connectTo(t, newWorkplace(t).command("serve", "--truncate", "300", "--wait", "0.2", "--timeout", "10m"))
	res := c.result("run_command", args{"command": "child await never"})
	contains(t, notesOf(res), "of its timeout left")
	contains(t, string(c.reply(c.send("tools/list", nil)).Result.Tools), "Default 300.")
}

func TestServeNullRemovesAVariable(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	res := connect(t, newWorkplace(t), "A=1").result("run_command", args{
		"command": "echo ${A-no} ${PAGER-no}", "env": args{"A": nil, "PAGER": nil},
	})
	equal(t, "stdout", res.Stdout, "no no\n")
}

func TestServeFollowsItsFolderByPath(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	check(os.Mkdir(w.path("tree"), 0o700))
	cmd := w.command("serve", "--wait", "0")
	cmd.Dir = w.path("tree")
	c := connectTo(t, cmd)
	c.reply(c.send("ping", nil))
	check(os.Remove(w.path("tree")))
	contains(t, c.failure("run_command", args{"command": "ls"}), filepath.Base(string(w))+"/tree")
	check(os.MkdirAll(w.path("tree/new"), 0o700))
	w.touch("tree/new/file")
	equal(t, "its own folder", c.result("run_command", args{"command": "ls"}).Stdout, "new\n")
	equal(t, "a relative cwd", c.result("run_command", args{"command": "ls", "cwd": "new"}).Stdout, "file\n")
}

func TestServeAnswersASlowReaderAfterStdinCloses(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	check(os.WriteFile(w.path("text"), []byte(numberedLines(50_000)), 0o600))
	cmd := w.command("serve")
	cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command",` +
		`"arguments":{"command":"child copy - <text","truncate_bytes":400000}}}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}`)
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	time.Sleep(stdinCloseGrace + exitGrace + time.Second) // read only after every grace period is over
	equal(t, "whole replies", bytes.Count(must(io.ReadAll(out)), []byte{'\n'}), 2)
	equal(t, "the server's end", cmd.Wait(), nil)
}

func TestServeCallsCannotWidenTheWriteLimit(t *testing.T) {
	if !haveLandlock() {
		t.Skip("this kernel has no Landlock")
	}
	t.Parallel()
	w := newWorkplace(t)
	for _, folder := range []string{"in/inner", "out", "tmp"} {
		check(os.MkdirAll(w.path(folder), 0o700))
	}
	c := connect(t, w, "TMPDIR="+w.path("tmp"), "SHELLPROXY_WRITABLE=in:in/inner")
	contains(t, string(c.reply(c.send("tools/list", nil)).Result.Tools), filepath.Base(string(w))+"/in/inner")
	contains(t, c.failure("run_command", args{"command": "touch out/x", "writable": "/"}), "unknown argument")
	equal(t, "replacing a folder by a link",
		*c.result("run_command", args{"command": "rmdir in/inner && ln -s ../out in/inner"}).ExitCode, 0)
	var calls []int
	for i := range 20 {
		calls = append(calls, c.begin("run_command", args{
			"command": "touch x", "cwd": "out", "pty": i%2 == 0,
			"env": args{"SHELLPROXY_WRITABLE": "/", "TMPDIR": w.path("out")},
		}))
	}
	for _, id := range calls {
		contains(t, notesOf(c.resultOf(id)), "can write only in")
	}

	shell := c.result("run_command", args{
		"command": "touch out/x; read x", "pty": true, "until": "ermission.*\n", "wait_seconds": 50,
	})
	contains(t, notesOf(shell), "can write only in")

	check(errors.Join(os.RemoveAll(w.path("in")), os.Mkdir(w.path("in"), 0o700)))
	equal(t, "in a folder that was made again",
		*c.result("run_command", args{"command": "touch in/x; touch out/x; test -e in/x"}).ExitCode, 0)
	equal(t, "files outside", len(must(os.ReadDir(w.path("out")))), 0)
}

func TestServeBriefMode(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w, "SHELLPROXY_OUTPUT_MODE=brief")
	list := string(c.reply(c.send("tools/list", nil)).Result.Tools)
	longest := len(list) + maxQuote - len(w) + maxWriteLimitText + 20
	holds(t, fmt.Sprint(longest, " bytes with a long directory and many writable folders are under 4 KiB"), longest < 4<<10, longest)
	lacks(t, list, "run_command_stream")

	text := func(tool string, a args) string {
		reply := c.reply(c.begin(tool, a))
		equal(t, "structuredContent and isError",
			fmt.Sprint(len(reply.Result.StructuredContent), reply.Result.IsError), "0 false")
		return reply.text()
	}
	for _, tool := range []string{"run_command", "run_command_stream"} {
		contains(t, text(tool, args{"command": "child out a err b out c exit 3"}), "abc\n--- exit_code: 3 | duration: ")
	}
	contains(t, text("run_command", args{"command": "child live slow", "timeout_seconds": 0.2}),
		"[note] The command timed out", "--- exit_code: 124 |")

	started := text("run_command", args{"command": "child out up copy -", "until": "up", "wait_seconds": 60})
	id := strings.Fields(started[strings.Index(started, "--- running | job_id: "):])[4]
	contains(t, text("list_jobs", nil), id+" | running | ", "child out up")
	contains(t, text("write_job", args{"job_id": id, "input": "in", "close_stdin": true, "wait_seconds": 60}),
		"in\n--- exit_code: 0 | job_id: "+id+" | ")
	equal(t, "the list at the end", text("list_jobs", nil), "Jobs that have ended and been read: 1\n")
}

func TestServeTakesAFolder(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	check(os.MkdirAll(w.path("my project/src"), 0o700))
	c := connectTo(t, w.command("serve", "--wait", "0", "--cwd", "~/my project"))
	contains(t, string(c.reply(c.send("tools/list", nil)).Result.Tools), "my project.")
	c.result("run_command", args{"command": "child touch a"})
	c.result("run_command", args{"command": "child touch b", "cwd": "src"})
	holds(t, "files", exists(w.path("my project/a")) && exists(w.path("my project/src/b")), must(filepath.Glob(w.path("*/*"))))
}

func TestServeRepeatsItsWarningsOnce(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	check(os.WriteFile(w.path(".shellproxy.json"), []byte(`{"timeout_secs": 600}`), 0o600))
	cmd := w.command("serve", "--wait", "0")
	cmd.Env = append(cmd.Env, "PATH=/opt/tools/bin:${PATH}")
	cmd.Stderr = nil
	c := connectTo(t, cmd)
	res := c.result("run_command", args{"command": "ls -d /"})
	equal(t, "stdout", res.Stdout, "/\n")
	contains(t, notesOf(res), "timeout_secs", "${PATH}")
	equal(t, "the next notes", notesOf(c.result("run_command", args{"command": "true"})), "")
}

func TestServeMasksSecretsEverywhere(t *testing.T) {
	t.Parallel()
	const value = "made-up-4f9a1c77d2e0"
	w := newWorkplace(t)
	srv := testServer(w)
	srv.runner.environment = srv.runner.with("API_KEY=" + value)
	srv.runner.secrets = findSecrets(srv.runner.list())
	c := connectInProcess(t, srv)
	contains(t, c.failure("run_command", args{"command": "child env API_KEY", "mask_secrets": false}),
		"unknown argument")
	res := c.result("run_command", args{
		"command": "child count 999 env API_KEY count 999 touch said copy - args " + value,
		"cwd":     w, "until": `(made|masked).*\n(?s:.*)999`, "truncate_bytes": 200,
	})
	contains(t, readFile(t, res.StdoutFile), "\n[masked:API_KEY]\n")
	contains(t, notesOf(res), "use the variable: API_KEY.")
	for _, a := range []args{
		{"command": "child out [masked:API_KEY]"},
		{"command": "child copy -", "stdin": "[masked:API_KEY]"},
	} {
		contains(t, c.failure("run_command", a), "use $API_KEY")
	}
	contains(t, c.failure("write_job", args{"job_id": res.JobID, "input": "[masked:API_KEY]"}), "use $API_KEY")
	contains(t, c.failure("run_command", args{"command": "child out a", "cwd": value}), "[masked:API_KEY]")
	lacks(t, c.reply(c.begin("list_jobs", nil)).text(), value)

	// Progress shows an unfinished line, but not what may be the start of a secret.
	o := newOutput(keepBoth, cleanOptions{strip: true, secrets: srv.runner.secrets}, nil)
	o.write(stdout, []byte(value+" and "+value[:9]))
	equal(t, "the last line", testJob(o).latestLine(), "[masked:API_KEY] and")
}

func TestServeBriefReadsOfAJob(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	check(os.WriteFile(w.path("passes"), []byte(expand(500, "--- PASS: Test@ (0.00s)")), 0o600))
	check(os.WriteFile(w.path("log"), []byte("Error: cold cache\n"+expand(500, "GET /items/@ 200 #ms")), 0o600))
	c := connect(t, w, "SHELLPROXY_OUTPUT_MODE=brief")
	text := func(tool string, a args) string { return c.reply(c.begin(tool, a)).text() }
	started := text("run_command", args{"command": "echo up; sh", "until": "up", "wait_seconds": 60})
	id := strings.Fields(started[strings.Index(started, "job_id: "):])[1]
	typed := func(input string) string {
		return text("write_job", args{
			"job_id": id, "input": input + "; echo done\n", "until": "done", "wait_seconds": 60,
		})
	}
	contains(t, typed("tee <passes"), "bytes omitted", "of this read only", "saved file")
	equal(t, "passes after a reader was typed", strings.Count(typed("cat passes"), "PASS"), 500)

	text("write_job", args{"job_id": id, "input": "child await go; tee <log; child live it\n", "wait_seconds": 0})
	w.touch("go")
	w.awaitAlive(t, "it")
	equal(t, "requests after a stop", strings.Count(text("stop_job", args{"job_id": id}), "GET"), 500)
}

func TestServeRemembersTheSecretsOfDotenv(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child await go out made-up-4f9a1c77", args{})
	check(os.WriteFile(w.path("moved"), []byte("made-up-4f9a1c77"), 0o600))
	check(os.WriteFile(w.path(".env"), []byte("API_KEY=made-up-4f9a1c77"), 0o600))
	c.result("run_command", args{"command": "child touch go"})
	check(os.Remove(w.path(".env")))
	equal(t, "a later command", c.result("run_command", args{"command": "child copy - <moved"}).Stdout, "[masked:API_KEY]")
	equal(t, "an earlier job", c.readUntil(id, "never").Stdout, "[masked:API_KEY]")
}
