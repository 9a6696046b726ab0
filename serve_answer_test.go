package main

import (
	"strings"
	"testing"
)

// These tests cover telling an answer from earlier output and from echoed input.

func TestServeOnlyTheAnswerCounts(t *testing.T) {
	for _, c := range []struct {
		name, before, input string
		echo                echoMode
		notYet, answer      string // output that must not match, and then output that must
		pattern             string
	}{
		{"an older prompt", ">>> ", "70\n", noEcho, "", "4900\r\n>>> ", ">>> "},
		{"older lines", "DONE 1\r\n" + strings.Repeat("more\r\n", 99) + "DONE 2\r\n",
			"x\n", noEcho, "", "DONE 3", "(?s)DONE.*"},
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
		{"after an unfinished line", "working", "echo DONE\n",
			terminalEcho, "echo DONE\r\n% echo DONE\r\n", "DONE", "DONE"},
		{"in a nested terminal", "", "echo DONE\n", programEcho, "echo DONE\r\nλ echo DONE\r\n", "DONE", "DONE"},
		{"two lines ahead", "", "a ONE\nb TWO\n", terminalEcho,
			"a ONE\r\nb TWO\r\n% a ONE\r\n% b TWO\r\n", "TWO", "ONE|TWO"},
		{"a program that does not echo", "", "Ann\n", programEcho, "", "got Ann\r\n", "got Ann"},
		{"an answer that ends in the input", "name? ", "Ada\n", terminalEcho, "Ada\r\n", "Hello Ada\r\n", "Hello Ada"},
		{"an answer that ends as the prompt and the input", "> ", "5\n", programEcho, "5\r\n", "=> 5\r\n", "=> 5"},
		{"the longer of two matches", "Ready", "\n", noEcho, "", " on 8080", "Ready|Ready on"},
		{"the newline of the echo", "> ", "x\n", programEcho, "x\r\n", "> ", `\n> $`},
		{"a password", "Password: ", "same\n", noEcho, "\r\n", "same\r\n", "same"},
		{"the alternate screen", "\x1b[?1049h\x1b[HSaved\r\n", "Saved\n",
			programEcho, "\x1b[5Hother", "\x1b[9HSaved\r\n", "Saved"},
	} {
		for _, wasRead := range []bool{false, true} {
			o := terminalJob(c.before)
			if wasRead {
				readRunning(o)
			}
			w := typeAndWatch(o, c.input, c.echo, c.pattern)
			checkMatch(t, c.name+": a match at once", w, false)
			for _, piece := range bytewise(c.notYet) {
				o.says(piece)
				checkMatch(t, c.name+": a match before the answer", w, false)
			}
			o.says(c.answer)
			checkMatch(t, c.name+": a match of the answer", w, true)
		}
	}
}

func TestServeCopiesOfEarlierInputAreNoAnswer(t *testing.T) {
	o := terminalJob("")
	typeAndWatch(o, "say one\n", terminalEcho, "one")
	w := typeAndWatch(o, "say two\n", terminalEcho, "one|two")
	o.says("say one\r\nsay two\r\n")
	checkMatch(t, "a match of the echoes", w, false)
	readRunning(o)
	o.says("% say one\r\n% say two\r\n")
	checkMatch(t, "a later read's match of the second copies", watchUntil(o, "one|two"), false)
	readRunning(o)
	o.says("they say two\r\n")
	checkMatch(t, "a match once the program has moved on", watchUntil(o, "two"), true)
}

func TestServeRemembersFewEnteredLines(t *testing.T) {
	o := terminalJob("")
	for range 3 * maxEnteredLines {
		o.markInput("line\n", programEcho)
	}
	equal(t, "lines", len(o.echoes.lines), maxEnteredLines)
}

func TestServeAnAnswerMayEndWithALineThatWasReadAtOnce(t *testing.T) {
	o := terminalJob("port: ")
	watch := typeAndWatch(o, "8080\n", terminalEcho, "8080")
	o.markIfReadAtOnce()
	o.says("8080\r\n")
	checkMatch(t, "the echo", watch, false)
	o.says("port: 8080\r\n") // if the line had been typed ahead, this would be its second copy
	checkMatch(t, "the answer", watch, true)
}
