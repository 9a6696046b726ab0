package main

import (
	"strings"
	"testing"
)

// These tests cover a command's text before it is read.

// testOutput returns the output of a command without a terminal that has written text to stdout.
func testOutput(t testing.TB, text string) *output {
	o := newOutput(keepBoth, onPipe, newStore(t.TempDir()))
	t.Cleanup(o.close)
	o.write(stdout, []byte(text))
	return o
}

func TestRunTranscriptKeepsLinesApart(t *testing.T) {
	var out strings.Builder
	l := &labeller{next: &out}
	long := strings.Repeat("x", maxUnfinishedLine+1)
	for i, text := range []string{"a", "b\nc", "a\n" + long, "\n", "y", "d"} {
		l.write(stream(i%2), []byte(text))
	}
	l.flush()
	equal(t, "lines", strings.Replace(out.String(), long, "X", 1),
		"[stderr] b\n[stdout] aa\n[stdout] X\n[stderr] c\n[stderr] d\n[stdout] y\n")
}
