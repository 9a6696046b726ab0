package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

func TestRunNoticesAQuestion(t *testing.T) {
	for line, want := range map[string]bool{
		"Ok to proceed? (y) ": true, "Password: ": true, "? Pick one > ": true, ">>> ": true, "db=> ": true, "(gdb) ": true,
		"package name: (shop) ": true, "Overwrite [Y/n] ": true, "root@box:/# ": true, "box% ": true, "bash-5.2# ": true, "是否继续？": true,
		"Press any key to continue . . . ": true, "--Type <RET> for more, q to quit, c to continue without paging--": true,

		"": false, "compiling": false, "Downloading...": false, " 42% ": false, "[=====>": false, "#### ": false,
		"Building: [###   ]": false, "Step: (3/9)": false, "Linking (release)": false, "<p>hi</p>": false,
	} {
		equal(t, line, scene{silence: askingSilence, lastLine: line}.seemsToAsk(), want)
	}
	equal(t, "before the silence", scene{silence: askingSilence - 1, lastLine: "Password: "}.seemsToAsk(), false)
}

func TestRunSceneHasTheUnfinishedLine(t *testing.T) {
	o := testOutput(t, "first\nName: ")
	o.read(result{Running: true})
	equal(t, "after a read", o.scene().lastLine, "Name: ")
	o.markInput("Ann\n", noEcho)
	equal(t, "after its answer", o.scene().lastLine, "")
	o.write(stdout, []byte("Ann\n\x1b[?1049h"))
	equal(t, "later", fmt.Sprintf("%q %v", o.scene().lastLine, o.scene().wantsTerminal), `"" true`)
	o.write(stdout, []byte("\x1b[?1049l"))
	equal(t, "after the full screen", o.scene().wantsTerminal, false)
	o.write(stdout, []byte("\x1b[24;1Hstatus\x1b[1;1H"))
	equal(t, "after moves from row to row", o.scene().wantsTerminal, true)
}

func TestRunNoticesTheSelection(t *testing.T) {
	const alternate = "\x1b[?1049h\x1b[H"
	for drawn, want := range map[string]string{
		"a\r\n  \x1b[7m香蕉 b\x1b[27m c\x1b[2;3H":            "&{2 3 [香蕉 b]}",
		"\x1b[1;7mone\x1b[m\r\ntwo\x1b[Hone\r\n\x1b[7mtwo": "&{2 4 [two]}",
		"\x1b[38;5;7ma\x1b[48;2;7;7;7mb\x1b[38;5;0;7mc":    "&{1 4 [c]}",
		"\x1b[7mabcd\x1b[m\x1b[1;3H\x1b[Kxy":               "&{1 5 [ab]}",
		"x\x1b[7mabc\x1b[m\x1b[H\x1b[P":                    "&{1 1 [abc]}",
		"\x1b[7m1\r\n2\r\n3\r\n4\r\n5\x1b[4H":              "&{4 1 [3 4 5]}",
		"\x1b[7mgone\x1b[m\x1b[2J":                         "&{1 5 []}",
		"\x1b[7mgone\x1b[?1049l":                           "<nil>",
	} {
		for _, pieces := range [][]string{{alternate + drawn}, bytewise(alternate + drawn)} {
			c := newCleaner(io.Discard, onTerminal)
			for _, piece := range pieces {
				io.WriteString(c, piece)
			}
			equal(t, fmt.Sprintf("%q", drawn), fmt.Sprint(c.selection()), want)
		}
	}
}

func TestRunNoticesASpelledKey(t *testing.T) {
	for input, want := range map[string]string{
		"C-c": `Ctrl-C, send the character itself: in JSON "\u0003"`, "^C": "Ctrl-C", "Ctrl+C\n": "Ctrl-C", `\x03`: "Ctrl-C",
		`\u0003`: "Ctrl-C", `\003`: "Ctrl-C", "<C-d>": `"\u0004"`, "Enter": `Enter, send the character itself: in JSON "\n"`,
		"Esc": `"\u001b"`, "Down": `"\u001b[B"`, `\x1b[A`: `"\u001b[A"`, `6*7\n`: "real newline",
	} {
		contains(t, noteOfSpelledKey(input), want)
	}
	for _, input := range []string{"", "\x03", "y\n", "press C-c to quit\n", "c-d\n", "Down\n", "up", `print("a\n")` + "\n", "<>"} {
		equal(t, input, noteOfSpelledKey(input), "")
	}
}

func TestRunNoticesAChangeThatWillNotLast(t *testing.T) {
	for command, want := range map[string]bool{
		"cd sub": true, "cd 'a;b'\n": true, `export A="x|y" B=2`: true, "source .venv/bin/activate": true, ". ./env": true,
		"cd sub && ls": false, "cd sub\npwd": false, "export": false, "export -p": false, "echo cd a": false, "./run": false,
	} {
		equal(t, command, noteOfPassingChange(command) != "", want)
	}
}

func notesOf(res result) string {
	return strings.Join(res.Notes, " ")
}

func TestServeTellsOfAJobsEndOnce(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	other := func() string { return notesOf(c.result("run_command", args{"command": "child exit 0"})) }
	id := c.background(w, "child out broke exit 3", args{"cwd": w})
	srv.jobs.waitForAll()
	contains(t, other(), id+" (child out ready", "exit code 3")
	equal(t, "the second time", other(), "")
	equal(t, "its output", c.result("read_job", args{"job_id": id}).Stdout, "broke")

	c.readUntil(c.background(w, "child exit 1", args{"cwd": w}), "never")
	c.result("stop_job", args{"job_id": c.background(w, "child await never", args{"cwd": w})})
	c.background(w, "child exit 1", args{"cwd": w})
	srv.jobs.waitForAll()
	c.reply(c.begin("list_jobs", nil))
	equal(t, "ends that replies have shown", other(), "")

	for range maxEndsNamed + 2 {
		c.background(w, "child await all", args{"cwd": w})
	}
	w.touch("all")
	srv.jobs.waitForAll()
	said := other()
	equal(t, "jobs that are named", strings.Count(said, "job-"), maxEndsNamed)
	contains(t, said, "2 more jobs")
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

func TestServeSaysHowToAnswer(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	asking := c.background(w, `child out "\nProceed? " await never`, args{"cwd": w})
	busy := c.background(w, `child out "\nworking" await never`, args{"cwd": w})
	c.readUntil(asking, "Proceed")
	c.readUntil(busy, "working")
	wait := func(id string) string {
		return notesOf(c.result("read_job", args{"job_id": id, "until": "done", "wait_seconds": askingSilence.Seconds()}))
	}
	contains(t, wait(asking), `an answer to "Proceed?": send that with write_job`)
	contains(t, wait(busy), "until; call read_job to wait again.")
	contains(t, notesOf(c.result("write_job", args{"job_id": busy, "input": `y\n`, "wait_seconds": 0})), "real newline")
	contains(t, notesOf(c.result("write_job", args{"job_id": busy, "input": "^C", "wait_seconds": 0})), "stop_job")
	contains(t, notesOf(c.result("run_command", args{"command": "cd ."})), "cwd or env")
	equal(t, "after a cd that failed", notesOf(c.result("run_command", args{"command": "cd nowhere"})), "")
}

func TestServeReadsEndedJobsInOrder(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	late := c.background(w, "child await late out 1", args{"cwd": w})
	early := c.background(w, "child await early out 2", args{"cwd": w})
	w.touch("early")
	<-srv.jobs.list()[1].done
	time.Sleep(50 * time.Millisecond) // longer than a tick of Windows' clock
	w.touch("late")
	srv.jobs.waitForAll()
	for _, want := range []string{early, late} {
		equal(t, "the job", c.result("read_job", args{"job_id": "any"}).JobID, want)
	}
}

func TestServeAnyJobIsNeverAStaleOne(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	silent := c.background(w, "child exit 0", args{"cwd": w})
	srv.jobs.waitForAll()
	said := notesOf(c.result("run_command", args{"command": "child exit 0"}))
	contains(t, said, silent)
	equal(t, said+" offers output", strings.Contains(said, "read_job"), false)

	// This job's first call has not replied when the read begins.
	c.begin("run_command", args{"command": "child await go", "cwd": w, "until": "never", "wait_seconds": 0.5})
	res := c.result("read_job", args{"job_id": "any", "wait_seconds": 0.1})
	contains(t, notesOf(res), "Still running", "child await go")
}

func TestServeLeavesAnEndToTheCallThatShowsIt(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.background(w, "child out last", args{"cwd": w})
	srv.jobs.waitForAll()
	j := must(srv.jobs.acquire(id))
	equal(t, "while a call has the job", srv.jobs.noteOfEnds(), "")
	srv.jobs.release(j)
	contains(t, srv.jobs.noteOfEnds(), id, "read_job")
}

func TestServeLabelsAJobByWhatItDoes(t *testing.T) {
	for command, want := range map[string]string{
		"cd web && export PATH='a;b':$PATH; npm  test": "npm test",
		"export A=1\nmake": "make",
		"cd web":           "cd web",
	} {
		j := job{execution: &execution{command: command}, id: "1"}
		equal(t, command, j.label(), "1 ("+want+")")
	}
}

func TestServeGivesNoExitCodeForAChild(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.result("run_command", args{"command": "child spawn - await a out crashed exit 3", "cwd": w}).JobID
	w.touch("a")
	srv.jobs.waitForAll()
	contains(t, notesOf(c.result("run_command", args{"command": "child exit 0"})), id, "has ended; read_job")
	contains(t, notesOf(c.result("read_job", args{"job_id": id})), "exit_code is the shell's")
}

func TestServeStopShowsWhatAFilterHolds(t *testing.T) {
	linuxOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	stopped := func(name, command string) result {
		res := c.result("run_command", args{"command": fmt.Sprintf(command, `child out "b\na\n" live `+name), "wait_seconds": 0.1})
		w.awaitAlive(t, name)
		time.Sleep(100 * time.Millisecond) // the stages after the first may still be starting
		if name == "tail" {
			contains(t, notesOf(res), "| tail, which prints only at its end", "stop_job")
		}
		return c.result("stop_job", args{"job_id": res.JobID})
	}
	equal(t, "tail", stopped("tail", "%s 2>&1 | tail -40").Stdout, "b\na\n")
	equal(t, "two filters", stopped("two", "%s | grep . | sort && touch ran").Stdout, "a\nb\n")

	check(os.WriteFile(w.path("data"), []byte("old"), 0o600))
	stopped("sort", "%s | sort -o data")
	equal(t, "a file that a filter writes", readFile(t, w.path("data")), "old")
	stopped("awk", `%s | awk 'END { print "half" >"data" }'`)
	stopped("redirect", "%s | tail >>data")
	equal(t, "a file that is a filter's output", readFile(t, w.path("data")), "old")
	stopped("trap", "trap 'touch trapped' TERM; %s | tail && touch ran")
	equal(t, "the trap ran", exists(w.path("trapped")), true)
	equal(t, "a later command ran", exists(w.path("ran")), false)
}
