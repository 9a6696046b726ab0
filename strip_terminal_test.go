package main

import (
	"strings"
	"testing"
)

// These tests cover the sequences that only a terminal obeys.

func TestStripTerminal(t *testing.T) {
	full := strings.Repeat("x", terminalColumns)
	testCleaning(t, onTerminal, []cleanCase{
		{"wrapped rows are joined", full + full + "y\r\n", full + full + "y\n"},
		{"a full row does not wrap", full + "\r\ny", full + "\ny"},
		{"CR goes back one row", full + "ab\rX\r\n", full + "Xb\n"},
		{"wide character at the edge", full[1:] + "中\r\n", full[1:] + "中\n"},
		{"absolute moves", "one\r\ntwo\x1b[1;2HX\x1b[4;3Hy", "oXe\ntwo\n\n  y"},
		{"scroll region", "top\x1b[2;3r\x1b[2Ha\r\nb\r\nc", "top\nb\nc"},
		{"reverse index", "b\r\x1bMa\r\n\n", "a\nb\n"},
		{"line drawing", "\x1b(0lqk\x1b(Bq\x1b)0\x0ex\x0fx", "┌─┐q│x"},
		{"restoring the cursor restores the letters", "\x1b7\x1b(0\x1b8hello\x1b(0\x1b7\x1b(B\x1b8q", "hello─"},
		{"leaving the alternate screen restores the letters", "\x1b[?1049h\x1b)0\x0e\x1b[?1049lhello", "hello"},
		{"alternate screen left", "a\r\n\x1b[?1049hmenu\x1b[?1049lb\r\n", "a\nb\n"},
		{"alternate screen kept", "a\r\n\x1b[?1049h\x1b[Hmenu", "a\nmenu\n"},
		{"inserting after a mark", "\x1b[4h\u0301a", "\u0301a"},
		{"clear", "one\r\n\x1b[H\x1b[Jtwo\r\n", "one\ntwo\n"},
	})
}

func TestStripAnswersQueries(t *testing.T) {
	var answers string
	options := onTerminal
	options.terminal = &terminalInput{func(reply string) { answers += reply }, func(bool) {}}
	cleanLive(options, "\x1b[6n") // the other cleaner of the same bytes answers this
	clean(options, "\r\nab\x1b[6n\x1b[c\x1b[>c\x1b[>0;0;0c")
	if want := "\x1b[2;3R\x1b[?1;2c\x1b[>0;0;0c"; answers != want {
		t.Errorf("got %q, want %q", answers, want)
	}
}
