package main

import (
	"fmt"
	"strings"
	"testing"
)

// These tests cover the notes on a tool call.

// notesOf returns a result's notes as one string.
func notesOf(res result) string {
	return strings.Join(res.Notes, " ")
}

func TestServeNoticesASpelledKey(t *testing.T) {
	for _, input := range []string{
		"C-c", "^C", "Ctrl+C\n", `\x03`, `\u0003`, `\003`, "<C-d>", "Enter", "Esc", "Down", `\x1b[A`, `6*7\n`,
	} {
		equal(t, input, keyNamePattern().MatchString(input), true)
	}
	for _, input := range []string{
		"", "\x03", "y\n", "press C-c to quit\n", "c-d\n", "Down\n", "up", `print("a\n")` + "\n", "<>",
	} {
		equal(t, input, keyNamePattern().MatchString(input), false)
	}
}

func TestServeNoticesAChangeThatWillNotLast(t *testing.T) {
	for command, want := range map[string]bool{
		"cd sub": true, "cd 'a;b'\n": true, `export A="x|y" B=2`: true,
		"source .venv/bin/activate": true, ". ./env": true,
		"cd api && export A=1": true, "cd venv; . ./activate": true, "export A=1\nexport B=2\n": true,
		"cd a && export A=1 && ls": false, "export A && make B=1": false,
		"cd sub && ls": false, "cd sub\npwd": false, "export": false,
		"export -p": false, "echo cd a": false, "./run": false,
	} {
		equal(t, command, shellOnlyPattern().MatchString(command), want)
	}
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
		return notesOf(c.result("read_job", args{
			"job_id": id, "until": "done", "wait_seconds": promptSilence.Seconds(),
		}))
	}
	contains(t, wait(asking), `an answer to "Proceed?": send that with write_job`)
	contains(t, wait(busy), "until. Call read_job to wait again.")
	contains(t, notesOf(c.result("write_job", args{"job_id": busy, "input": `y\n`, "wait_seconds": 0})),
		"sent as letters")
	contains(t, notesOf(c.result("write_job", args{"job_id": busy, "input": "^C", "wait_seconds": 0})), "stop_job")
	contains(t, notesOf(c.result("run_command", args{"command": "cd ."})), "cwd or env")
	equal(t, "after a cd that failed", notesOf(c.result("run_command", args{"command": "cd nowhere"})), "")
}

func TestServeSaysWhenACommandsWaitWasLowered(t *testing.T) {
	t.Parallel()
	c := connect(t, newWorkplace(t), "SHELLPROXY_WAIT=0.3")
	for asked, want := range map[float64]bool{3600: true, 0.3: false, 0.1: false} {
		res := c.result("run_command", args{"command": "child live it", "wait_seconds": asked})
		holds(t, "running", res.Running, res)
		holds(t, fmt.Sprint("a note for a wait of ", asked), (strings.Contains(notesOf(res), "lowered to 0.3")) == want, notesOf(res))
	}
}

func TestServeSaysThatAFilterHoldsTheOutput(t *testing.T) {
	linuxOnly(t)
	t.Parallel()
	c := connect(t, newWorkplace(t))
	res := c.result("run_command", args{"command": "child await never 2>&1 | tail -40", "wait_seconds": 0.1})
	contains(t, notesOf(res), "| tail, which prints only at its end", "stop_job")
}

func TestServeBlamesNoFilterBeforeTheWaitHasRunOut(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	res := connect(t, newWorkplace(t)).result("run_command", args{"command": "child live it & true | tail"})
	contains(t, notesOf(res), "still holds the output")
	lacks(t, notesOf(res), "prints only at its end")
}
