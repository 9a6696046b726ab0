package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// These tests cover how each tool waits and replies.

func TestServeReadsRepeatNothing(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w,
		`child out "\nName:" await a out "Ann\n1/2" await b out "\r2/2" await c err end exit 4`, args{})
	for _, step := range []struct{ until, want, then string }{
		{"^Name:$", "\nName:", "a"},
		{"1/2", "Ann\n1/2", "b"},
		{"2/2", "2/2", "c"},
	} {
		res := c.readUntil(id, step.until)
		equal(t, "stdout", res.Stdout, step.want)
		holds(t, "running, with no exit code", res.Running && res.ExitCode == nil, res)
		w.touch(step.then)
	}
	res := c.readUntil(id, "never")
	equal(t, "the rest", res.Stdout+"|"+res.Stderr, "|end")
	equal(t, "exit code", *res.ExitCode, 4)
	contains(t, notesOf(res), "ended before its output matched")

	res = c.result("stop_job", args{"job_id": id})
	equal(t, "after the end", res.Stdout+res.Stderr+res.Notes[0], "The job had already ended.")
	contains(t, c.failure("write_job", args{"job_id": id, "input": "x"}), "has ended")
	contains(t, c.failure("read_job", args{"job_id": "other"}), id)
}

func TestServeReadsAddUpToTheOutput(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child count 60000", args{"truncate_bytes": maxReply})
	var text string
	for running := true; running; {
		res := c.result("read_job", args{"job_id": id, "wait_seconds": 0.002})
		text += res.Stdout
		running = res.Running
	}
	equal(t, "output", text, numberedLines(60000))
}

func TestServeUntilSeesWhatIsCut(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	whole := numberedLines(300_000)
	check(os.WriteFile(w.path("whole"), []byte(whole), 0o600))
	id := c.background(w, "child copy - live flooded <whole", args{"truncate_bytes": 1000})
	w.awaitAlive(t, "flooded")
	res := c.readUntil(id, `^100000\n100001$`)
	holds(t, "running, and cut to the job's limit", res.Running && len(res.Stdout) <= 1000, res)
	equal(t, "notes", notesOf(res), "The awaited text came, in a line that is not shown: 100001")
}

func TestServeQuotesTheAwaitedLineOnlyIfItIsCut(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	wide := strings.Repeat("中", 2000)
	check(os.WriteFile(w.path("whole"), []byte(wide+" on port 4711. "+wide+"\nready\n"), 0o600))
	notes := func(until string) string {
		c := connect(t, w) // a new server each time, or the reply might also report an earlier job's end
		return notesOf(c.result("run_command", args{
			"command": "child copy - <whole", "until": until, "wait_seconds": 50, "truncate_bytes": 500,
		}))
	}
	contains(t, notes("port"), "not shown: 中中", "中 on port 4711. 中")
	holds(t, "no character is cut", !strings.ContainsRune(notes("port "), '\ufffd'), notes("port "))
	equal(t, "notes", notes("ready"), "")
}

func TestServeReadReturnsAtAPause(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	id := c.background(w, "child out news live it", args{"cwd": w})
	res := c.result("read_job", args{"job_id": id})
	equal(t, "result", fmt.Sprint(res.Stdout, " ", res.Running), "news true")
}

func TestServeReadWaitsNoLongerThanTheSetting(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w, "SHELLPROXY_WAIT=0.3")
	id := c.result("run_command", args{"command": "child live it", "background": true}).JobID
	res := c.result("read_job", args{"job_id": id, "until": "never", "wait_seconds": 3600})
	contains(t, notesOf(res), "wait of 300ms", "lowered to 0.3")
	contains(t, notesOf(c.result("read_job", args{"job_id": id, "wait_seconds": 3600})), "lowered to 0.3")
	equal(t, "notes of a wait that is allowed",
		len(c.result("read_job", args{"job_id": id, "wait_seconds": 0.3}).Notes), 0)
}

func TestServeTimeoutOfABackgroundJobDoesNotAdviseBackground(t *testing.T) {
	t.Parallel()
	res := connect(t, newWorkplace(t)).result("run_command", args{
		"command": "child live it", "until": "never", "wait_seconds": 50, "timeout_seconds": 0.2,
	})
	contains(t, notesOf(res), "Raise timeout_seconds, or leave it out")
}

func TestServeReadHasItsOwnLimit(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child count 2000 out one await a count 2000 out two live it", args{"truncate_bytes": 1000})
	read := func(pattern string, limit int) result {
		return c.result("read_job", args{
			"job_id": id, "until": pattern, "truncate_bytes": limit, "wait_seconds": patience.Seconds(),
		})
	}
	equal(t, "with a larger limit", read("one", 100_000).Stdout, numberedLines(2000)+"one")
	w.touch("a")
	res := read("two", 300)
	holds(t, "cut to a smaller one", res.Truncated && len(res.Stdout) <= 300, res)
}

func TestServeCancelledReadLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child await a out news live it", args{})
	c.cancel(c.begin("read_job", args{"job_id": id, "until": "news", "wait_seconds": 600}))
	c.reply(c.send("ping", nil))
	w.touch("a")
	w.awaitAlive(t, "it")

	// In a batch, a read that has finished waiting can still be cancelled.
	inBatch := func(id, tool string, a args) args {
		return args{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": args{"name": tool, "arguments": a}}
	}
	c.in.Write(encodeJSON([]args{
		inBatch("read", "read_job", args{"job_id": id, "until": "news"}),
		inBatch("run", "run_command", args{"command": "child live slow"}),
	}, ""))
	w.awaitAlive(t, "slow")
	for _, id := range []string{"read", "run"} {
		c.in.Write(encodeJSON(args{"jsonrpc": "2.0",
			"method": "notifications/cancelled", "params": args{"requestId": id}}, ""))
	}
	w.awaitGone(t, "slow")
	equal(t, "what the cancelled reads left", c.readUntil(id, "news").Stdout, "news")
}

func TestServeListsAndStopsJobs(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child live it", args{})
	w.awaitAlive(t, "it")
	var list struct{ Jobs []args }
	check(json.Unmarshal(c.reply(c.begin("list_jobs", nil)).Result.StructuredContent, &list))
	contains(t, fmt.Sprint(list.Jobs), "job_id:"+id, "live it", "running:true", "age_seconds:")

	equal(t, "exit code", *c.result("stop_job", args{"job_id": id}).ExitCode, 143)
	w.awaitGone(t, "it")
}

func TestServeAdoptedChildEndsByItself(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	res := c.result("run_command", args{"command": "child spawn - await a out last"})
	holds(t, "running at first", res.Running, res)
	w.touch("a")
	res = c.readUntil(res.JobID, "never")
	equal(t, "result", fmt.Sprint(res.Stdout, " ", res.Running, *res.ExitCode), "last false 0")
}

func TestServeSlowCallBecomesAJob(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w, "SHELLPROXY_WAIT=0.3")
	res := c.result("run_command", args{"command": "child await a out late", "timeout_seconds": 600})
	contains(t, notesOf(res), "of its timeout left")
	contains(t, c.failure("write_job", args{"job_id": res.JobID, "input": "x"}), "background: true")
	trailer := regexp.MustCompile(`\n--- running \| job_id: (\S+) \| duration: \d+ms \| shell: \w+ ---\n$`)
	streamed := trailer.FindStringSubmatch(c.reply(c.begin("run_command_stream",
		args{"command": "child await a out late"})).text())[1]
	w.touch("a")
	for _, id := range []string{res.JobID, streamed} {
		var text string
		for res.Running = true; res.Running; text += res.Stdout {
			res = c.readUntil(id, "never")
		}
		equal(t, "stdout", text, "late")
	}
}

func TestServeChoosesTheWaitAndTheTimeout(t *testing.T) {
	own := func(wait seconds) *seconds { return &wait }
	for _, c := range []struct {
		name                  string
		timeout, setting      seconds
		timeoutGiven          bool
		waitArg               *seconds
		wantTimeout, wantWait seconds
	}{
		{"the default timeout moves to the end of the wait", 60, 58, false, nil, 58, forever},
		{"a given timeout is never early", 60, 58, true, nil, 60, 58},
		{"a short timeout is waited for", 5, 58, true, nil, 5, forever},
		{"a long timeout makes a job", 600, 58, false, nil, 600, 58},
		{"the call's shorter wait", 60, 58, false, own(3), 60, 3},
		{"the call's wait does not move the timeout", 2, 58, false, own(0), 2, 0},
		{"the call's longer wait is ignored", 600, 58, false, own(300), 600, 58},
		{"the call's wait, where the setting has none", 60, 0, false, own(3), 60, 3},
	} {
		a := toolCall{
			given:   map[string]bool{"timeout_seconds": c.timeoutGiven, "wait_seconds": c.waitArg != nil},
			waitArg: *cmp.Or(c.waitArg, own(10)),
		}
		a.Timeout = c.timeout
		a.Wait = c.setting
		a.chooseTimeLimits()
		equal(t, c.name+": wait", a.maxWait, c.wantWait.duration())
		equal(t, c.name+": timeout", a.Timeout, c.wantTimeout)
	}
}

func TestServeChoosesTheWaitOfABackgroundCall(t *testing.T) {
	for arguments, want := range map[string]seconds{
		`{"background": true}`: 1, `{"background": true, "wait_seconds": 15}`: 15, `{"background": true, "wait_seconds": 0}`: 0,
		`{"until": "up"}`: 58, `{"until": "up", "wait_seconds": 3}`: 3, `{"until": "up", "wait_seconds": 99}`: 58,
	} {
		c := newServer(defaultSettings(), new(runner)).newToolCall(new(call))
		check(json.Unmarshal([]byte(arguments), &c.arguments))
		c.given["command"] = true
		c.serve("run_command", []string{"command", "background", "until", "wait_seconds"}, func(c *toolCall) (toolResult, error) {
			c.interactive = true
			c.chooseTimeLimits()
			return toolResult{}, nil
		})
		equal(t, arguments, c.maxWait, want.duration())
	}
}

func TestServeBackgroundCallWaitsPastAPause(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	res := connect(t, newWorkplace(t)).result("run_command", args{
		"command": "echo one; sleep 1.2; echo two", "background": true, "wait_seconds": 50,
	})
	equal(t, "stdout", res.Stdout, "one\ntwo\n")
}

func TestServeCallSetsItsOwnWait(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	for _, until := range []string{"", "never"} {
		res := c.result("run_command", args{
			"command": "child live it" + until, "cwd": w, "until": until, "wait_seconds": 0.1,
		})
		holds(t, "running", res.Running, res)
	}
}

func TestServeListsAndStopsAWaitingCall(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	c.readUntil(c.background(w, "child exit 4", args{}), "never")
	for _, tool := range []string{"run_command", "run_command_stream"} {
		call := c.begin(tool, args{"command": "child count 999 out started live " + tool})
		w.awaitAlive(t, tool)
		var list struct{ Jobs []result }
		check(json.Unmarshal(c.reply(c.begin("list_jobs", nil)).Result.StructuredContent, &list))
		equal(t, "the list", fmt.Sprint(len(list.Jobs), *list.Jobs[0].ExitCode,
			list.Jobs[1].ExitCode, list.Jobs[1].Running), "2 4 <nil> true")
		res := c.result("stop_job", args{"job_id": list.Jobs[1].JobID, "truncate_bytes": 300})
		holds(t, "within its limit", len(res.Stdout) <= 300, res)
		contains(t, fmt.Sprint(*res.ExitCode, res.Stdout), "143", "started")
		contains(t, c.reply(call).text(), "143", "started", "stop_job was called")
	}
}

func TestServeWaitsForAShellsAnswer(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.result("run_command", args{"command": "PS1='> ' bash --norc", "cwd": w, "pty": true, "until": "> $"}).JobID
	for gate, until := range map[string]string{"a": "DONE.*\n> $", "b": "DONE", "c": ""} {
		call := c.begin("write_job", args{
			"job_id": id, "input": "child touch began" + gate + " await " + gate + "; echo DONE $?\n", "until": until,
		})
		w.await(t, "began"+gate)
		// A pause after the echo must not end the wait.
		eventually(t, "a pause", func() bool { return jobsOf(srv)[0].activity().silence > 2*pause })
		w.touch(gate)
		said := c.resultOf(call).Stdout
		contains(t, said, "\nDONE 0")
		if !strings.HasSuffix(said, "> ") {
			c.readUntil(id, " $") // a late prompt would be an answer to the next line
		}
	}
}

func TestServeCursorKeysFollowTheProgram(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	for _, strip := range []bool{true, false} {
		const script = `{ stty -icanon -echo; for mode in l h l; do printf "\033[?1$mode[$mode]"; read -rn6 keys; ` +
			`printf %s "$keys" | cat -v; done; echo end; }`
		id := c.background(w, script, args{"pty": true, "strip_ansi": strip})
		c.readUntil(id, `\[l\]`)
		contains(t, c.typeUntil(id, "\x1b[B\x1b[H", `\[h\]`).Stdout, "^[[B^[[H")
		contains(t, c.typeUntil(id, "\x1b[B\x1b[H", `\[l\]`).Stdout, "^[OB^[OH")
		contains(t, c.typeUntil(id, "\x1b[B\x1b[H", "end").Stdout, "^[[B^[[H")
	}
}

func TestServeChildHoldingThePipesIsAJob(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	res := c.result("run_command", args{"command": "child out started spawn - await a out late live it"})
	equal(t, "first result", fmt.Sprint(res.Stdout, res.Running, *res.ExitCode), "startedtrue 0")
	contains(t, notesOf(res), "exited with code 0", "redirect both outputs")
	w.touch("a")
	equal(t, "later", c.readUntil(res.JobID, "late").Stdout, "late")
	w.awaitAlive(t, "it")
	equal(t, "the shell's exit code", *c.result("stop_job", args{"job_id": res.JobID}).ExitCode, 0)
	w.awaitGone(t, "it")
}

func TestServeInputOnAPipe(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child copy - out EOF live it", args{"stdin": "first "})
	equal(t, "echo", c.typeUntil(id, "第二\n", "二\n").Stdout, "first 第二\n")
	equal(t, "end", c.result("write_job",
		args{"job_id": id, "close_stdin": true, "until": "EOF", "wait_seconds": 60}).Stdout, "EOF")
	contains(t, c.failure("write_job", args{"job_id": id, "input": "x"}), "stdin is closed")

	deaf := c.background(w, "child live deaf", args{})
	contains(t, notesOf(c.result("write_job", args{"job_id": deaf, "input": "\x03", "wait_seconds": 0})),
		"stop_job", "pty")
	res := c.result("write_job", args{"job_id": deaf, "input": strings.Repeat("x", 4<<20), "wait_seconds": 0.1})
	contains(t, notesOf(res), "took only", "not reading")
}

func TestServeInputKeepsItsOrder(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child copy - >copied", args{})
	const lines = 50
	var calls []int
	for i := 1; i <= lines; i++ {
		calls = append(calls, c.begin("write_job", args{
			"job_id": id, "input": fmt.Sprintln(i), "close_stdin": i == lines, "wait_seconds": 60,
		}))
	}
	for _, call := range calls {
		c.reply(call)
	}
	equal(t, "input", string(must(os.ReadFile(w.path("copied")))), numberedLines(lines))
}

func TestServeStopKeepsTheAlternateScreen(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, `{ trap 'printf "\033[?1049lbye"; exit' TERM; `+
		`printf '\033[?1049h\033[Hmenu'; child live it & wait; }`, args{"pty": true})
	w.awaitAlive(t, "it")
	equal(t, "output", c.result("stop_job", args{"job_id": id}).Stdout, "menu\nbye")
}

func TestServeRawKeysDoNotCountTowardsTheLineLimit(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, `{ stty -icanon -echo; echo keys; read -d q; `+
		`stty icanon; echo line; read a; echo "got $a"; }`, args{"pty": true})
	c.readUntil(id, "keys")
	c.typeUntil(id, strings.Repeat("j", maxTypedLine)+"q", "line")
	contains(t, c.typeUntil(id, "Ann\n", "got Ann").Stdout, "got Ann")
}

func TestServeTerminal(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	const script = `stty -echo; printf 'Password: '; read p </dev/tty; echo ${#p}
		printf '\033[?1049h\033[Hmenu\033[3;5H\033(0lqk\033(B'; read; printf '\033[?1049l'; child out back live it`
	id := c.background(w, "{ "+script+"; }", args{"pty": true})
	equal(t, "prompt", c.readUntil(id, "Password: ").Stdout, "Password: ")
	contains(t, c.failure("write_job", args{"job_id": id, "input": strings.Repeat("x", maxTypedLine+1) + "\n"}),
		"nothing was sent")
	equal(t, "screen", c.typeUntil(id, "hunter2\n", "┐").Stdout, "7\nmenu\n\n    ┌─┐\n")
	equal(t, "screen again", c.result("read_job", args{"job_id": id, "wait_seconds": 0}).Stdout, "menu\n\n    ┌─┐\n")
	equal(t, "after it", c.typeUntil(id, "\n", "back").Stdout, "back")
	w.awaitAlive(t, "it")
	equal(t, "after Ctrl-C", *c.typeUntil(id, "\x03", "never").ExitCode, 130)
}

func TestServeListFitsTheClients(t *testing.T) {
	srv := testServer(newWorkplace(t))
	for range maxCommands {
		j := pipeJob(t, "")
		j.id = "job-" + randomWord()
		j.command = strings.Repeat(`"é`, 200)
		srv.jobs.list = append(srv.jobs.list, j)
	}
	text := must(srv.newToolCall(nil).listJobs()).text
	holds(t, fmt.Sprint(len(text), " bytes fit"), len(text) <= wholeReplyJSON, text)
	equal(t, "jobs", strings.Count(text, `"command":"\"é`), maxCommands)
}

func TestServeOwnTimeoutHoldsForAChild(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	res := c.result("run_command", args{
		"command": "child spawn - live it", "until": "never", "wait_seconds": 50, "timeout_seconds": 3,
	})
	holds(t, "timed out", res.TimedOut, res)
	w.awaitGone(t, "it")
}

func TestServeAPasswordHasNoEcho(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, `{ stty -echo; echo Password; read p; echo "$p"; child touch said await never; }`, args{
		"pty": true,
	})
	c.readUntil(id, `Password\n`)
	call := c.begin("write_job", args{"job_id": id, "input": "same\n", "until": "same", "wait_seconds": 10})
	equal(t, "notes", notesOf(c.resultOf(call)), "")
}

func TestServeRefusedWriteChangesNothing(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.background(w, "cat", args{"pty": true, "cwd": w})
	c.failure("write_job", args{"job_id": id, "input": strings.Repeat("x", maxTypedLine+1) + "\n"})
	_, echoes := jobsOf(srv)[0].snapshot(allRows)
	equal(t, "entered lines", len(echoes.lines), 0)
}

func FuzzServeArguments(f *testing.F) {
	f.Add(uint8(0), []byte(`{"command":"a","env":"{\"A\":1}","timeout_seconds":"5",`+
		`"until":"^a$","pty":"true","truncate_bytes":1e9}`))
	f.Add(uint8(3), []byte(`{"job_id":"a","input":"\u0003","wait_seconds":0,"close_stdin":null}`))
	srv := testServer(newWorkplace(f))
	srv.shutDown(errShutdown) // so that no command runs
	tools := srv.tools()
	f.Fuzz(func(t *testing.T, which uint8, text []byte) {
		c := &call{ctx: t.Context(), suspend: func(work func()) bool { work(); return true }}
		if json.Unmarshal(text, &c.arguments) != nil {
			return
		}
		called := tools[int(which)%len(tools)]
		// A call is refused for an argument, or gets as far as starting or finding its job.
		said := called.run(c).text
		cause := regexp.MustCompile(`argument|shutting down|"any"|no job to wait|unknown job_id "[^"]|"jobs"`)
		holds(t, said+" is short, and gives the cause", len(said) < 2000 && cause.MatchString(said), said)
	})
}

func TestServeConversationOnAnySystemsTerminal(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	res := c.result("run_command", args{
		"command": "child ask name ask town spawn - live orphan&& child live plain",
		"cwd":     w, "pty": true, "until": `name\?`,
	})
	contains(t, c.typeUntil(res.JobID, "世界\n", `town\?`).Stdout, `got "世界"`)
	contains(t, c.typeUntil(res.JobID, "Oslo\n", `Oslo`).Stdout, `got "Oslo"`) // the echo does not count
	w.awaitAlive(t, "orphan", "plain")
	last := c.result("stop_job", args{"job_id": res.JobID})
	holds(t, "ended after a stop", !last.Running, last)
	w.awaitGone(t, "orphan", "plain")
}

func TestServeEachCallsNewlineIsAnEnter(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "{ read a; echo first; read b; echo second; }", args{"pty": true})
	c.typeUntil(id, "a\r", "first")
	contains(t, c.typeUntil(id, "\n", "second").Stdout, "second")
}

func TestServeHasNoExitCodeWhileItStopsATree(t *testing.T) {
	j := &execution{exited: make(chan struct{}), done: make(chan struct{}), exit: exit{143, "SIGTERM"}}
	j.stopping.Store(true)
	close(j.exited)
	equal(t, "exit code and signal", fmt.Sprint(j.status().ExitCode, j.status().Signal), "<nil>")
}

func TestServeCtrlCOnAConsole(t *testing.T) {
	if underWine() && os.Getenv("SHELLPROXY_TEST_CTRL_C") == "" {
		t.Skip("Wine's pseudo-console does not deliver Ctrl-C")
	}
	t.Parallel()
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	id := c.result("run_command", args{"command": "child interrupt waiting", "pty": true, "until": `waiting\n`}).JobID
	contains(t, c.typeUntil(id, "\x03", "interrupted").Stdout, "interrupted")
}

func TestServeCtrlCEndsPowerShell(t *testing.T) {
	unixOnly(t)
	need(t, "pwsh")
	t.Parallel()
	c := connectInProcess(t, testServer(newWorkplace(t)))
	id := c.result("run_command", args{
		"command": "'up'; Start-Sleep 600", "shell": "pwsh", "pty": true, "until": "up",
	}).JobID
	last := c.typeUntil(id, "\x03", "never")
	holds(t, "ended", !last.Running, last)
	for end, want := range map[string]int{"": 0, "; exit 3": 3} {
		res := c.result("run_command", args{
			"command": "no-such-command; [pscustomobject]@{a='x'; b='last'}" + end, "shell": "pwsh", "pty": true,
		})
		contains(t, res.Stdout, "x last")
		equal(t, "exit code", *res.ExitCode, want)
	}
}

func TestServeReadsAnyJob(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	contains(t, c.failure("read_job", args{"job_id": "any"}), "no job to wait for")
	first := c.background(w, "child await one out 1 exit 3", args{"cwd": w})
	second := c.background(w, "child await two out 2", args{"cwd": w})
	contains(t, c.failure("read_job", args{"job_id": "any", "until": "x"}), "no until")
	res := c.result("read_job", args{"job_id": "any", "wait_seconds": 0.1})
	equal(t, "while none has ended", fmt.Sprint(res.Running, res.ExitCode, res.Stdout), "true <nil>")
	contains(t, notesOf(res), first, second)

	// Two calls at once get a job each.
	calls := []int{c.begin("read_job", args{"job_id": "any"}), c.begin("read_job", args{"job_id": " ANY "})}
	w.touch("one")
	w.touch("two")
	got := map[string]string{}
	for _, call := range calls {
		res := c.resultOf(call)
		got[res.JobID] = fmt.Sprint(res.Stdout, " ", *res.ExitCode)
	}
	equal(t, "results", got[first]+", "+got[second], "1 3, 2 0")
	contains(t, c.failure("read_job", args{"job_id": "any"}), "no job to wait for")
}

// After a failure, lines that explain nothing are left out. After stop_job they may be data.
func TestServeStoppedJobHasNotFailed(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.background(w, "child count 9000 live it", args{})
	w.awaitAlive(t, "it")
	contains(t, c.result("stop_job", args{"job_id": id, "truncate_bytes": 6000}).Stdout, "\n300\n", "\n8500\n")
}
