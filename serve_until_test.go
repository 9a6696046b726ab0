package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// This file tests the wait for a match or a pause. It starts no process: each test writes a job's output itself.

// testJob returns a job that has an output but no process.
func testJob(o *output) *job {
	return &job{dialogue: dialogue{execution: &execution{output: o, began: time.Now()}}}
}

// look reports whether a watch finds what it waits for in the output so far.
func look(w *watch) bool {
	return w.poll(context.Background()).matched
}

// checkMatch checks whether a watch finds what it waits for in the output so far.
func checkMatch(t *testing.T, what string, w *watch, want bool) {
	t.Helper()
	text := w.job.output.snapshot(allRows).texts[stdout]
	holds(t, fmt.Sprint(what, ": a match is ", want), look(w) == want, string(text.tail(1000)))
}

// watchUntil returns a watch that waits for j's output to match the pattern source.
func watchUntil(j *job, source string) *watch {
	return &watch{job: j, until: must(compilePattern(source))}
}

// typeAndWatch is like watchUntil, but first records that input was typed, so that only the answer counts.
func typeAndWatch(j *job, input string, echo echoMode, source string) *watch {
	w := watchUntil(j, source)
	w.awaitAnswer(input, echo)
	return w
}

// pipeJob returns a job on pipes that has written text to its stdout.
func pipeJob(t *testing.T, text string) *job {
	return testJob(testOutput(t, text))
}

// says writes text to the job's stdout, as its command would.
func (j *job) says(text string) {
	j.pipes.clock.countWrite(len(text))
	j.output.write(stdout, []byte(text))
}

// terminalJob returns a job on a terminal that has written text.
func terminalJob(text string) *job {
	j := testJob(newOutput(keepBoth, onTerminal, nil))
	j.says(text)
	return j
}

func TestServeUntilSeesNewText(t *testing.T) {
	o := pipeJob(t, "starting\n")
	w := watchUntil(o, "ready")
	checkMatch(t, "a match before", w, false)
	// This write does not update the job's clock. On Windows, the clock can stand still for 15 ms.
	o.output.write(stdout, []byte("ready\n"))
	checkMatch(t, "a match after", w, true)
}

func TestServeUntilSpansPieces(t *testing.T) {
	// The first text is all in memory, and most of the second is in a file.
	for _, pieces := range []int{1, 4} {
		filler := strings.Repeat("filler.\n", pieces*matchPiece/8)
		o := pipeJob(t, filler+filler+"the end\nof it\n"+filler[8:])
		checkMatch(t, fmt.Sprint("a match before ", pieces, " pieces"), watchUntil(o, `^the end\nof it$`), true)
		checkMatch(t, "a match of a line's middle", watchUntil(o, `^iller|fille$`), false)
	}
}

func TestServeAnchorsHoldInALongLine(t *testing.T) {
	line := "b" + strings.Repeat("a", matchOverlap-2) + "c"
	for source, want := range map[string]bool{
		`^a`: false, `a$`: false, `^.aa`: true, `^..b`: false, `^b`: true, `c$`: true, `\ba`: false,
	} {
		text := strings.Repeat("x\n", matchPiece/3) + line + strings.Repeat("\nx", matchPiece/3)
		checkMatch(t, source, watchUntil(pipeJob(t, text), source), want)
	}
	o := pipeJob(t, line)
	readRunning(o)
	o.says("d\n")
	equal(t, "after a read of its start",
		fmt.Sprint(look(watchUntil(o, `^[^b]`)), look(watchUntil(o, `acd$`))), "false true")
}

func TestServeUntilMayBeginInALineThatWasRead(t *testing.T) {
	for _, c := range []struct {
		first, second, source string
		want                  bool
	}{
		{"server...", " ready\n", `^server\.\.\. ready$`, true},
		{"server...", " ready\n", `^ ready`, false},
		{"ready> ", "more\n", `ready> `, false},
		{"ready> ", "more\nready> ", `ready> `, true},
		{"1/2", "\r2/2", `^2/2`, true},
		{"1/2", "\r2/2", `1/22`, false},
		{"", "a\n", `^$`, false},
		{"", "a\n\n", `^$`, true},
		{"one\n", "two\n", `one\ntwo`, false},
	} {
		o := pipeJob(t, c.first)
		readRunning(o)
		readRunning(o)
		o.says(c.second)
		checkMatch(t, fmt.Sprintf("%q, %q, %s", c.first, c.second, c.source), watchUntil(o, c.source), c.want)
	}
}

func TestServeUntilLooksAtTheNewestTextFirst(t *testing.T) {
	w := watchUntil(pipeJob(t, "READY early\n"+numberedLines(200_000)+"READY late\n"), "(?i)ready|error")
	equal(t, "the line", string(w.poll(context.Background()).line), "READY late")
}

func TestServeUntilClaimsOnlyWhatItSearched(t *testing.T) {
	const matched, unmatched, unsure = "true false", "false false", "false true"
	searchOutcome := func(j *job, source string, limit time.Duration) string {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		w := watchUntil(j, source)
		w.take(ctx).close()
		return fmt.Sprint(w.found.matched, w.found.incomplete)
	}
	equal(t, "text that came after the wait", searchOutcome(pipeJob(t, "late"), "late", patience), matched)
	equal(t, "no match", searchOutcome(pipeJob(t, "other"), "late", patience), unmatched)
	long := "START\n" + strings.Repeat("\n", matchPiece+matchOverlap) + "END"
	equal(t, "a match longer than a piece", searchOutcome(pipeJob(t, long), `START\n+END`, patience), matched)
	// This search would take many minutes to finish.
	slow := strings.Repeat("(?s:.{900})", 20) + "zz"
	equal(t, "a slow pattern", searchOutcome(pipeJob(t, numberedLines(1_000_000)), slow, finalSearchTime), unsure)
	unsaved := newOutput(keepBoth, onPipe, newStore(filepath.Join(t.TempDir(), "missing")))
	unsaved.write(stdout, []byte(numberedLines(300_000)))
	equal(t, "text that was not kept", searchOutcome(testJob(unsaved), "never", patience), unsure)
}

func TestServeAPauseNeedsAnAnswer(t *testing.T) {
	checkPause := func(t *testing.T, what string, w *watch, want bool) {
		t.Helper()
		w.job.pipes.clock.lastWrite -= pause // as if the job had been silent for that long
		checkMatch(t, what, w, want)
	}
	o := terminalJob("old\r\n% ")
	o.terminal = true
	checkPause(t, "a plain read", &watch{job: o, forPause: true}, true)
	o.markInput("sleep 9\n", programEcho)
	o.says("sleep 9\r\n")
	w := &watch{job: o, forPause: true}
	w.awaitAnswer("date\n", terminalEcho)
	for _, noAnswer := range []string{"", "date\r\n", "% date\r\n", "\r\n"} {
		o.says(noAnswer)
		checkPause(t, fmt.Sprintf("after %q", noAnswer), w, false)
	}
	o.says("Monday")
	checkPause(t, "after the answer", w, true)
}

func TestServeACursorBeyondTheTextCountsAsBlanks(t *testing.T) {
	for _, screen := range []string{"", "\x1b[?1049h"} {
		checkMatch(t, "the prompt", watchUntil(terminalJob(screen+"(gdb)\x1b[1C"), `\(gdb\) $`), true)
	}
	o := terminalJob("(gdb)\x1b[1C")
	equal(t, "the text", readRunning(o), "(gdb)")
	checkMatch(t, "the old prompt", watchUntil(o, `\(gdb\) $`), false)
	w := typeAndWatch(o, "next\n", programEcho, `\(gdb\) `)
	o.says("next\r\n")
	checkMatch(t, "the old prompt, with an echo", w, false)
	o.says("(gdb)\x1b[1C")
	checkMatch(t, "the new prompt", w, true)
}

// readRunning reads the job's unread output as read_job would, and returns its stdout.
func readRunning(j *job) string {
	r, _ := j.take(allRows)
	defer r.close()
	return r.cut(maxReply).Stdout
}
