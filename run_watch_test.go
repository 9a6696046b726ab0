package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// look reports whether a watch finds what it waits for in the output so far.
func look(w *watch) bool {
	return w.look(context.Background()).verdict == matched
}

func watchUntil(o *output, source string) *watch {
	return newWatch(o, condition{until: must(compilePattern(source))})
}

// typeAndWatch is watchUntil for the answer to some input.
func typeAndWatch(o *output, input string, echo echoMode, source string) *watch {
	w := watchUntil(o, source)
	w.awaitAnswer(input, echo)
	return w
}

func terminalOutput(text string) *output {
	o := newOutput(outputOptions{}, onTerminal, nil, shell{})
	o.write(stdout, []byte(text))
	return o
}

func TestRunUntilNeedsNoClock(t *testing.T) {
	o := testOutput(t, "starting\n")
	w := watchUntil(o, "ready")
	tick := o.lastWrite.Load()
	equal(t, "a match before", look(w), false)
	o.write(stdout, []byte("ready\n"))
	o.lastWrite.Store(tick) // as on Windows, whose clock can stand still for 15 ms
	equal(t, "a match after", look(w), true)
}

func TestRunUntilSpansPieces(t *testing.T) {
	// The first text is all in memory, and most of the second is in a file.
	for _, pieces := range []int{1, 4} {
		filler := strings.Repeat("filler.\n", pieces*matchPiece/8)
		o := testOutput(t, filler+filler+"the end\nof it\n"+filler[8:])
		equal(t, fmt.Sprint("a match before ", pieces, " pieces"), look(watchUntil(o, `^the end\nof it$`)), true)
		equal(t, "a match of a line's middle", look(watchUntil(o, `^iller|fille$`)), false)
	}
}

func TestRunAnchorsHoldInALongLine(t *testing.T) {
	line := "b" + strings.Repeat("a", 2*matchPiece) + "c"
	for source, want := range map[string]bool{`^a`: false, `a$`: false, `^.aa`: true, `^..b`: false, `\Ab`: true, `c\z`: true, `\ba`: false} {
		equal(t, source, look(watchUntil(testOutput(t, line), source)), want)
	}
	o := testOutput(t, line)
	o.read(result{Running: true}).close()
	o.write(stdout, []byte("d\n"))
	equal(t, "after a read of its start", fmt.Sprint(look(watchUntil(o, `^[^b]`)), look(watchUntil(o, `acd$`))), "false true")
}

func TestRunUntilMayBeginInALineThatWasRead(t *testing.T) {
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
		o := testOutput(t, c.first)
		o.read(result{Running: true})
		o.read(result{Running: true})
		o.write(stdout, []byte(c.second))
		equal(t, fmt.Sprintf("%q, %q, %s", c.first, c.second, c.source), look(watchUntil(o, c.source)), c.want)
	}
}

func TestRunUntilLooksAtTheNewestTextFirst(t *testing.T) {
	w := watchUntil(testOutput(t, "READY early\n"+numberedLines(200_000)+"READY late\n"), "(?i)ready|error")
	equal(t, "the line", string(w.look(context.Background()).line), "READY late")
}

func TestRunUntilClaimsOnlyWhatItSearched(t *testing.T) {
	verdictOn := func(o *output, source string, limit time.Duration) verdict {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		r, v := watchUntil(o, source).read(ctx, result{Running: true}, finding{})
		r.close()
		return v
	}
	equal(t, "text that came after the wait", verdictOn(testOutput(t, "late"), "late", patience), matched)
	equal(t, "no match", verdictOn(testOutput(t, "other"), "late", patience), unmatched)
	long := "START\n" + strings.Repeat("\n", matchPiece+matchOverlap) + "END"
	equal(t, "a match longer than a piece", verdictOn(testOutput(t, long), `START\n+END`, patience), matched)
	// To the end, this search would take many minutes.
	slow := strings.Repeat("(?s:.{900})", 20) + "zz"
	equal(t, "a slow pattern", verdictOn(testOutput(t, numberedLines(1_000_000)), slow, lastSearch), unsure)
	unsaved := newOutput(outputOptions{}, onPipe, newStore(filepath.Join(t.TempDir(), "missing")), shell{})
	unsaved.write(stdout, []byte(numberedLines(300_000)))
	equal(t, "text that was not kept", verdictOn(unsaved, "never", patience), unsure)
}

func TestRunOnlyTheAnswerCounts(t *testing.T) {
	for _, c := range []struct {
		name, before, input string
		echo                echoMode
		notYet, answer      string // what comes first, and what then matches
		pattern             string
	}{
		{"an older prompt", ">>> ", "70\n", noEcho, "", "4900\r\n>>> ", ">>> "},
		{"older lines", "DONE 1\r\n" + strings.Repeat("more\r\n", 99) + "DONE 2\r\n", "x\n", noEcho, "", "DONE 3", "(?s)DONE.*"},
		{"the terminal's echo", "", "DONE\n", terminalEcho, "DONE\r\n", "DONE\r\n", "DONE"},
		{"an echo amid output", "", "DONE\n", terminalEcho, "tick DONE\r\n", "got DONE!", "DONE"},
		{"a line editor's echo", "$ ", "echo DONE $?\n", programEcho, "echo DONE $?\r\n", "DONE 0", "DONE"},
		{"a redrawn echo", "$ ", "echo DONE $?\n", programEcho, "e\r\x1b[K$ echo DONE $?\r\n", "DONE 0", "DONE"},
		{"a wrapped echo", "$ ", strings.Repeat("y", 130) + "DONE\n", programEcho,
			strings.Repeat("y", 118) + " \r" + strings.Repeat("y", 12) + "DONE\r\n", "DONE", "DONE"},
		{"several lines", ">>> ", "if a:\n  DONE()\n", programEcho, "if a:\r\n...   DONE()\r\n", "DONE", "DONE"},
		{"completion", "$ ", "ech\tDONE\n", programEcho, "\r$ echo DONE\r\n", "DONE\r\n", "DONE"},
		{"a line from the history", "$ ", "\x1b[A\n", programEcho, "sleep 1; echo DONE\r\n", "DONE\r\n", "DONE"},
		{"a menu", "  b", "\x1b[B\n", programEcho, "", "\r? Pick: banana\r\n", "banana"},
		{"typing ahead", "", "echo DONE\n", terminalEcho, "echo DONE\r\ndb=> echo DONE\r\n", "DONE", "DONE"},
		{"after an unfinished line", "working", "echo DONE\n", terminalEcho, "echo DONE\r\n% echo DONE\r\n", "DONE", "DONE"},
		{"in a nested terminal", "", "echo DONE\n", programEcho, "echo DONE\r\nλ echo DONE\r\n", "DONE", "DONE"},
		{"two lines ahead", "", "a ONE\nb TWO\n", terminalEcho, "a ONE\r\nb TWO\r\n% a ONE\r\n% b TWO\r\n", "TWO", "ONE|TWO"},
		{"a program that does not echo", "", "Ann\n", programEcho, "", "got Ann\r\n", "got Ann"},
		{"an answer that ends in the input", "name? ", "Ada\n", terminalEcho, "Ada\r\n", "Hello Ada\r\n", "Hello Ada"},
		{"an answer that ends as the prompt and the input", "> ", "5\n", programEcho, "5\r\n", "=> 5\r\n", "=> 5"},
		{"the longer of two matches", "Ready", "\n", noEcho, "", " on 8080", "Ready|Ready on"},
		{"the newline of the echo", "> ", "x\n", programEcho, "x\r\n", "> ", `\n> $`},
		{"a password", "Password: ", "same\n", noEcho, "\r\n", "same\r\n", "same"},
		{"the alternate screen", "\x1b[?1049h\x1b[HSaved\r\n", "Saved\n", programEcho, "\x1b[5Hother", "\x1b[9HSaved\r\n", "Saved"},
	} {
		for _, wasRead := range []bool{false, true} {
			o := terminalOutput(c.before)
			if wasRead {
				o.read(result{Running: true})
			}
			w := typeAndWatch(o, c.input, c.echo, c.pattern)
			equal(t, c.name+": a match at once", look(w), false)
			for _, piece := range bytewise(c.notYet) {
				o.write(stdout, []byte(piece))
				equal(t, c.name+": a match before the answer", look(w), false)
			}
			o.write(stdout, []byte(c.answer))
			equal(t, c.name+": a match of the answer", look(w), true)
		}
	}
}

func TestRunCopiesOfEarlierInputAreNoAnswer(t *testing.T) {
	o := terminalOutput("")
	typeAndWatch(o, "say one\n", terminalEcho, "one")
	w := typeAndWatch(o, "say two\n", terminalEcho, "one|two")
	o.write(stdout, []byte("say one\r\nsay two\r\n"))
	equal(t, "a match of the echoes", look(w), false)
	o.read(result{Running: true})
	o.write(stdout, []byte("% say one\r\n% say two\r\n"))
	equal(t, "a later read's match of the second copies", look(watchUntil(o, "one|two")), false)
	o.read(result{Running: true})
	o.write(stdout, []byte("they say two\r\n"))
	equal(t, "a match once the program has moved on", look(watchUntil(o, "two")), true)
}

func TestRunRemembersFewEnteredLines(t *testing.T) {
	o := terminalOutput("")
	for range 3 * maxEntered {
		o.markInput("line\n", programEcho)
	}
	equal(t, "lines", len(o.echoes.lines), maxEntered)
}

func TestRunAPauseNeedsAnAnswer(t *testing.T) {
	paused := func(w *watch) bool {
		w.output.lastWrite.Store(-int64(pause)) // as if it had been silent since
		return look(w)
	}
	o := terminalOutput("old\r\n% ")
	equal(t, "a plain read", paused(newWatch(o, condition{pause: true})), true)
	o.markInput("sleep 9\n", programEcho)
	o.write(stdout, []byte("sleep 9\r\n"))
	w := newWatch(o, condition{pause: true})
	w.awaitAnswer("date\n", terminalEcho)
	for _, noAnswer := range []string{"", "date\r\n", "% date\r\n", "\r\n"} {
		o.write(stdout, []byte(noAnswer))
		equal(t, fmt.Sprintf("after %q", noAnswer), paused(w), false)
	}
	o.write(stdout, []byte("Monday"))
	equal(t, "after the answer", paused(w), true)
}

func TestRunACursorBeyondTheTextCountsAsBlanks(t *testing.T) {
	for _, screen := range []string{"", "\x1b[?1049h"} {
		equal(t, "the prompt", look(watchUntil(terminalOutput(screen+"(gdb)\x1b[1C"), `\(gdb\) $`)), true)
	}
	o := terminalOutput("(gdb)\x1b[1C")
	equal(t, "the text", readRunning(o), "(gdb)")
	equal(t, "the old prompt", look(watchUntil(o, `\(gdb\) $`)), false)
	w := typeAndWatch(o, "next\n", programEcho, `\(gdb\) `)
	o.write(stdout, []byte("next\r\n"))
	equal(t, "the old prompt, with an echo", look(w), false)
	o.write(stdout, []byte("(gdb)\x1b[1C"))
	equal(t, "the new prompt", look(w), true)
}

func readRunning(o *output) string {
	return o.read(result{Running: true}).cut(maxReply).Stdout
}
