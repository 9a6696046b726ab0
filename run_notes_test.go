package main

import (
	"fmt"
	"io"
	"testing"
)

// These tests cover the notes on a command.

// afterSilence makes a job write text and then be silent. It returns what the job seems to be waiting for.
func afterSilence(j *job, text string) string {
	j.says(text)
	j.pipes.clock.lastWrite -= promptSilence
	return j.describeWaiting("answer it")
}

func TestRunNoticesAQuestion(t *testing.T) {
	for line, want := range map[string]bool{
		"Ok to proceed? (y) ": true, "Password: ": true, "? Pick one > ": true, ">>> ": true, "db=> ": true,
		"(gdb) ": true, "package name: (shop) ": true, "Overwrite [Y/n] ": true, "root@box:/# ": true,
		"box% ": true, "bash-5.2# ": true, "是否继续？": true,
		"Press any key to continue . . . ": true, "--Type <RET> for more, q to quit, c to continue without paging--": true,

		"": false, "compiling": false, "Downloading...": false, " 42% ": false, "[=====>": false, "#### ": false,
		"Building: [###   ]": false, "Step: (3/9)": false, "Linking (release)": false, "<p>hi</p>": false,
	} {
		equal(t, line, afterSilence(pipeJob(t, ""), line) != "", want)
	}
	j := pipeJob(t, "")
	j.says("Password: ")
	j.pipes.clock.pause()
	j.pipes.clock.lastWrite = j.pipes.clock.elapsed() - promptSilence + 1
	equal(t, "before the silence", j.describeWaiting(""), "")
}

func TestRunNoticesWhatAProgramWaitsFor(t *testing.T) {
	j := pipeJob(t, "")
	j.says("first\nName: ")
	readRunning(j)
	contains(t, afterSilence(j, ""), `"Name:": answer it`)
	j.answeredAt.Store(j.activity().bytes)
	equal(t, "after its answer", afterSilence(j, ""), "")
	contains(t, afterSilence(j, "Ann\n\x1b[?1049h"), "needs a terminal")
	equal(t, "after the full screen", afterSilence(j, "\x1b[?1049l"), "")
	contains(t, afterSilence(j, "\x1b[24;1Hstatus\x1b[1;1H"), "needs a terminal")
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
		"\x1b[38:2::1:2:7ma\x1b[7mb\x1b[4:0;38:2::0:0:0mc": "&{1 4 [bc]}",
		"a\x1b[0;38;2;1;2;3;48;2;4;5;6;7mb":                "&{1 3 [b]}",
		"\x1b[7mgone\x1b[m\x1b[2J":                         "&{1 5 []}",
		"\x1b[7mgone\x1b[?1049l":                           "<nil>",
	} {
		for _, pieces := range [][]string{{alternate + drawn}, bytewise(alternate + drawn)} {
			c := newCleaner(onTerminal, io.Discard)
			for _, piece := range pieces {
				io.WriteString(c, piece)
			}
			equal(t, fmt.Sprintf("%q", drawn), fmt.Sprint(c.selection()), want)
		}
	}
}
