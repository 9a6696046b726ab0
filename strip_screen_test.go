package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

// These tests cover redrawing rows, and when they are printed.

func TestStripRedraws(t *testing.T) {
	long := strings.Repeat("x", 3*maxRowBytes)
	hundred := strings.Repeat("row\n", 99)
	testCleaning(t, onPipe, []cleanCase{
		{"CRLF", "a  \r\nb\r\r\nc\r", "a  \nb\nc"},
		{"CR before a semicolon", "apple;3\r;x\n", "apple;3␍;x\n"},
		{"CR in a record", "banana,12\r,x\na\r\tb\ncd: build\r: no\n", "banana,12␍,x\na␍\tb\ncd: build␍: no\n"},
		{"a bar that starts with a separator", "\t10%\r\t99%\n: 1\r: 2\n", "\t99%\n: 2\n"},
		{"a separator in a row that was overwritten", "1\r2\r,\n", ",\n"},
		{"progress", " 1%\r50%\r99%\n", "99%\n"},
		{"residue", "long line\rshort\n", "shortline\n"},
		{"blanked out", "working...\r          \rok\n", "ok\n"},
		{"erase in line", "abcdef\r\x1b[Kx\nabcdef\x1b[3D\x1b[1K\nabc\x1b[2Kd\n", "x\n    ef\n   d\n"},
		{"backspace", "ab\bc\b\b\b\bd\n", "dc\n"},
		{"overstrike", "N\bNA\bA _\bx 日\b日_\b本 語\b\b語\n", "NA x 日本 語\n"},
		{"wide characters", "中文字\rab\n中文\ra\nabcd\r中\n", "ab文字\na 文\n中cd\n"},
		{"combining marks", "e\u0301x\r\x1b[Cy\n", "e\u0301y\n"},
		{"tab moves over text", "0123456789\ra\tb\n", "a1234567b9\n"},
		{"overwritten tab", "a\tb\rxyz\n", "xyz     b\n"},
		{"rows", "keep\na: 0\nb: 0\n\x1b[2Aa: 1\nb: 1\n", "keep\na: 1\nb: 1\n"},
		{"a hundred rows up", "old\n" + hundred + "\x1b[100Anew\x1b[100E", "new\n" + hundred},
		{"erase below", "keep\na\nb\n\x1b[2A\x1b[Jdone\n", "keep\ndone\n"},
		{"columns", "abcdef\x1b[3GX\x1b[5CY\n", "abXdef  Y\n"},
		{"save and restore", "a\x1b7bc\nd\x1b8X\x1b[s-\x1b[uY", "aXY\nd"},
		{"cells", "abcdef\r\x1b[2P\nabc\r\x1b[2@\nabcdef\r\x1b[2X\n", "cdef\n  abc\n  cdef\n"},
		{"insert line", "a\nc\n\x1b[A\x1b[Lb\n\n", "a\nb\nc\n"},
		{"delete line", "a\nb\nc\n\x1b[2A\x1b[M\n", "a\nc\n"},
		{"clear", "one\n\x1b[H\x1b[2J\x1b[3Jtwo\x1bcthree\n", "one\ntwo\nthree\n"},
		{"absolute moves", "one\x1b[5;1Htwo\x1b[5;2HX\x1b[1;1Hthree\n", "one\ntXo\nthree\n"},
		{"clamped count", "\x1b[99999999999Cx", strings.Repeat(" ", maxGap) + "x"},
		{"long line", "a\n" + long + " \nb", "a\n" + long + " \nb"},
		{"long line written twice", long + "\r" + long, long + "\n" + long},
		{"long line cannot be redrawn", long + "\rend\n", long + "\nend\n"},
	})
}

func TestStripLive(t *testing.T) {
	long := strings.Repeat("x", 2*maxRowBytes)
	for _, c := range []cleanCase{
		{"blank row that grows too long", "\nb\x1b[A" + long, "\n " + long + "\nb"},
		{"frames of one row", "1%\r2%\r3%\nend", "3%\nend"},
		{"redrawn row comes once more", "a 0\nb\n\x1b[2Aa 1\nb\n\x1b[2Aa 2\nb\n", "a 0\nb\na 2\n"},
	} {
		equal(t, c.name, cleanLive(onPipe, c.input), c.want)
		equal(t, c.name+", byte by byte", cleanLive(onPipe, bytewise(c.input)...), c.want)
	}
}

func TestStripDistinguishesCRLFFromRedraw(t *testing.T) {
	for input, want := range map[string]bool{
		"a,b\r\n": true, "a\n\x1b[41m\r\x1b[m\n": true, "1%\r2%\nb\r\n": true,
		"1%\r2%\n": false, "1%\r2%\r\n": false, "1%\r\x1b[K\n": false, "a\r": false,
	} {
		for _, pieces := range [][]string{{input}, bytewise(input)} {
			c := newCleaner(onPipe, io.Discard)
			for _, piece := range pieces {
				c.Write([]byte(piece))
			}
			equal(t, fmt.Sprintf("%q", pieces), c.takeStats().crlf, want)
		}
	}
}

func TestStripReadsRepeatNothing(t *testing.T) {
	var text strings.Builder
	c := newCleaner(onPipe, &text)
	for _, step := range []struct{ input, want string }{
		{"one\nName: ", "one\nName: "},
		{"", ""},
		{"Ann\n10%", "Ann\n10%"},
		{"\r20%", "20%"},
		{"\r20%\n", "\n"},
		{"\x1b[3AONE\x1b[3E", "ONE\n"},
		{"\xe4\xb8", ""},
		{"\xad", "中"},
		{"\ndone: 1", "\ndone: 1"},
		{"\rdone: 12", "done: 12"},
		{"\r\x1b[Kdone: 125", "done: 125"},
		{" |\b/\bok", " ok"},
	} {
		c.Write([]byte(step.input))
		pending := string(c.preview(allRows).held)
		c.flush()
		if text.String() != step.want || pending != step.want {
			t.Errorf("after %q: read %q, pending %q, want %q", step.input, text.String(), pending, step.want)
		}
		text.Reset()
	}
}

func TestStripPromptOnAReusedRow(t *testing.T) {
	var text strings.Builder
	c := newCleaner(onTerminal, &text)
	for _, input := range []string{"menu\r\n", "\x1b[A\x1b[2KName:", " Ann\r\n"} {
		c.Write([]byte(input))
		c.flush()
	}
	equal(t, "the reads", text.String(), "menu\nName: Ann\n")
}

func TestStripReportsWhetherALineContinues(t *testing.T) {
	for more, wantAnew := range map[string]bool{
		"": false, " ready\n": false, "\nnext": false, "\rover it all": true, "\x1b[Aabove": true,
		" ready\n" + numberedLines(2*pipeRows): false, "\rover it all\n" + numberedLines(2*pipeRows): true,
	} {
		c := newCleaner(onPipe, io.Discard)
		io.WriteString(c, "first\nstarting")
		c.flush()
		c.flush()
		io.WriteString(c, more)
		equal(t, fmt.Sprintf("%.20q starts anew", more), c.preview(allRows).startsNewLine, wantAnew)
	}
}
