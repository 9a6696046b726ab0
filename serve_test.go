package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func TestServeToolList(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	list := string(c.reply(c.send("tools/list", nil)).Result.Tools)
	equal(t, fmt.Sprint(len(list), " bytes leave room for a long directory"), len(list)-2*len(w)+2*maxQuote < 6000, true)
	contains(t, list, filepath.Base(string(w)), "new shell", "literal", `"required":["command"]`, `"readOnlyHint":true`)
	for _, word := range []string{"anyOf", "oneOf", "$ref", "additionalProperties", `"type":[`, "{machine}", "{timeout}", "{limit}"} {
		equal(t, word, strings.Contains(list, word), false)
	}
}

func TestServeRunCommand(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	res := c.result("run_command", args{
		"command": "child copy - env A env B err 错 exit 3", "stdin": "输入\n", "env": `{"A": 1.50, "B": true, "C": null}`,
		"timeout_seconds": "90", "strip_ansi": "true", "truncate_bytes": "", "shell": "", "cwd": nil, "description": "why",
	})
	equal(t, "output", res.Stdout+res.Stderr+res.JobID, "输入\n1.50\ntrue\n错")
	equal(t, "exit code", *res.ExitCode, 3)

	equal(t, "unread input", c.result("run_command", args{"command": "child out a", "stdin": strings.Repeat("x", 2<<20)}).Stdout, "a")

	res = c.result("run_command", args{"command": "child live slow", "timeout_seconds": 0.2})
	equal(t, "timed out", res.TimedOut, true)
	contains(t, strings.Join(res.Notes, ""), "timeout_seconds", "background")

	if !onWindows {
		contains(t, strings.Join(c.result("run_command", args{"command": "no-such-program"}).Notes, ""), "Start-up files", "PATH was /")
	}
}

func TestServeErrorsSayHowToMend(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	for want, a := range map[string]args{
		"command: it is required":     {"command": nil},
		"command: it must be a":       {"command": []string{"ls"}},
		"takes only these: command":   {"workdir": "/"},
		"not one of auto, cmd":        {"shell": "fish"},
		"directory that exists":       {"cwd": "nowhere"},
		"timeout_seconds: \"-1\"":     {"timeout_seconds": -1},
		"env: it must be an object":   {"env": []string{"A=1"}},
		"cannot name a variable":      {"env": args{"A=B": "1"}},
		"cannot hold a NUL":           {"env": args{"A": "\x00"}},
		"neither true nor false":      {"background": "perhaps"},
		"until: error parsing regexp": {"until": "(?=x)"},
	} {
		if _, given := a["command"]; !given {
			a["command"] = "echo >ran"
		}
		contains(t, c.failure("run_command", a), want)
	}
	contains(t, c.failure("run_command_stream", args{"command": "echo >ran", "pty": true}), `unknown argument "pty"`)
	equal(t, "something ran", exists(w.path("ran")), false)
}

func TestServeBoundsReplies(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	whole := numberedLines(100_000)
	check(os.WriteFile(w.path("whole"), []byte(whole), 0o600))
	for asked, limit := range map[int]int{0: defaultReply, 1 << 30: maxReply} {
		res := c.result("run_command", args{"command": "child copy - <whole", "truncate_bytes": asked})
		equal(t, "size is near the limit", limit*9/10 < len(res.Stdout) && len(res.Stdout) <= limit, true)
		checkCut(t, res.Stdout, whole)
		equal(t, "saved", string(must(os.ReadFile(res.StdoutFile))), whole)
	}
	c.in.Close()
	c.server.Wait()
	equal(t, "files after the server's exit", len(must(os.ReadDir(string(w)))), 1)
}

func TestServeStreamsProgress(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.send("tools/call", args{
		"name": "run_command_stream", "arguments": args{"command": "child count 1 await a err two await b"}, "_meta": args{"progressToken": "t"},
	})
	c.hear()
	equal(t, "first message", c.notices[0].Params.Message, "[stdout] 1")
	w.touch("a")
	for c.notices[len(c.notices)-1].Params.Message != "two" { // an unfinished line comes as a heartbeat
		c.hear()
	}
	w.touch("b")
	contains(t, c.reply(id).text(), "[stdout] 1\n[stderr] two\n--- exit_code: 0 | ")
	for i, notice := range c.notices {
		equal(t, "progress", notice.Params.Progress, i+1)
	}
}

func TestServeBacklogIsBounded(t *testing.T) {
	var live backlog
	live.Write([]byte(numberedLines(50_000)))
	var sent string
	for batch := live.next(); batch != ""; batch = live.next() {
		equal(t, "the batch fits", len(batch) <= maxProgress, true)
		sent += batch + "\n"
	}
	var skipped int
	must(fmt.Sscanf(sent, "[... %d bytes skipped", &skipped))
	equal(t, "the rest", sent[strings.Index(sent, "\n")+1:], numberedLines(50_000)[skipped:])
}

func TestServeCancellation(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	command, names := wholeFamily(t)
	id := c.begin("run_command", args{"command": command})
	w.awaitAlive(t, names...)
	fmt.Fprintf(c.in, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"%d"}}`+"\n", id)
	c.result("run_command", args{"command": "child count 1"})
	equal(t, "alive after another id's cancellation", isAlive(w.path("plain")), true)
	c.cancel(id)
	w.awaitGone(t, names...)
	for c.in.Close(); c.hear(); {
	}
	equal(t, "replies", len(c.replies), 0)
}

func TestServeEndsEverythingWithItself(t *testing.T) {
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
			command, names := wholeFamily(t)
			c.result("run_command", args{"command": "child live job", "background": true})
			id := c.begin("run_command", args{"command": command})
			w.awaitAlive(t, append(names, "job")...)
			end(t, c)
			if name == "stdin closed" || name == "terminated" {
				contains(t, strings.Join(c.resultOf(id).Notes, ""), "shutting down")
			}
			equal(t, "a clean exit", c.server.Wait() == nil, name != "killed")
			w.awaitGone(t, append(names, "job")...)
		})
	}
}

func TestServeRefusesTooManyCommands(t *testing.T) {
	var table jobTable
	running := func() (*job, error) { return &job{done: make(chan struct{})}, nil }
	for range maxCommands {
		must(table.admit(running))
	}
	if _, err := table.admit(running); err == nil {
		t.Fatal("one too many was admitted")
	}
	close(table.entries[0].done)
	must(table.admit(running))
}

// The server runs in this process, so that what it leaks can be counted.
func TestServeLeaksNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it counts in /proc")
	}
	theirIn, in, _ := os.Pipe()
	out, theirOut, _ := os.Pipe()
	w := newWorkplace(t)
	r := newRunner(environment{runtime.GOOS, testVariables(string(w))})
	r.store = newStore(string(w))
	s := defaultSettings()
	s.Timeout, s.Wait = 0, 0
	served := spawn(func() { serve(context.Background(), s, r, theirIn, theirOut) })
	c := newClient(t, in, out)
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

	for range 10 {
		var ids []int
		for i := range 200 {
			ids = append(ids, c.begin("run_command", args{"command": fmt.Sprintf("read -r a; echo ${a}%d", c.lastID+1), "stdin": "x\n", "shell": "sh", "pty": i%50 == 0}))
		}
		for _, id := range ids {
			if got := c.resultOf(id).Stdout; strings.TrimPrefix(got, "x\n") != fmt.Sprintf("x%d\n", id) { // a terminal echoes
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
	in.Close()
	<-served
	for _, file := range []*os.File{theirIn, theirOut, out} {
		file.Close()
	}
}
