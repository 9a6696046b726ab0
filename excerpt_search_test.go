package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// These tests cover the search for failures in a text that is too long to score whole.

// checkFilter checks that failureFilter does not miss a line that needs context.
func checkFilter(t *testing.T, line string) {
	if line != "" && classify([]byte(line)).needsContext() {
		equal(t, line+" is found at", newFailureFilter(0).firstLine([]byte(line), 0), 0)
	}
}

func TestExcerptFindsACauseFarFromBothEnds(t *testing.T) {
	rows := numberedLines(300_000)
	for _, cause := range []string{"a.c:3: error: no such type\n", "cp: cannot stat 'a'\n", "GET /a 502 1ms\n"} {
		for _, how := range []ending{noFailure, failed} {
			got, _ := cutText(t, rows+cause+"  the line after\n"+rows, within(4000, how), 0)
			contains(t, got, "\n300000\n"+cause+"  the line after\n")
		}
	}
}

func TestExcerptReportsAnIncompleteSearch(t *testing.T) {
	whole := expand(17_000, "error: @"+strings.Repeat(`\nfiller #`, 9)) + "error: the last\n"
	got, shown := cutText(t, whole, within(4000, noFailure), 0)
	holds(t, "incomplete", shown.incomplete, got)
	contains(t, got, "error: the last")
}

// A line that passes the filter is classified, which would use up classifiedBytes in a long log.
func TestExcerptFilterSkipsHarmlessWords(t *testing.T) {
	line := []byte("warning: unsigned err_count is not used, so it cannot overflow; nothing to do")
	equal(t, "where it is found", newFailureFilter(0).firstLine(line, 0), len(line))
}

// excerpterWithLowBounds returns an excerpter for which a text of 100 KB is huge.
func excerpterWithLowBounds(text string) *excerpter {
	return &excerpter{
		text:       strings.NewReader(text),
		size:       int64(len(text)),
		markerSize: 60,
		bounds: workBounds{
			window: 8 << 10, matchedLines: 100, tailBytes: 4 << 10, tailLines: 50,
			classifiedBytes: 2 << 10, contextBytes: 16 << 10,
		},
	}
}

func TestExcerptShowsTheOnlyErrorWhereverItIs(t *testing.T) {
	const cause = "pay.c:12: error: no total\n"
	fillers := []string{
		"   Compiling crate_@ v0.1.#", "waiting for the lock", "a.c:#: warning: @ is not used", "--- PASS: Test@ (0s)",
		"insert into t values (#);", `{"id":#,"error":null}`, "#", `{"id":#,` + strings.Repeat(`"k":1,`, 2000) + "}",
		strings.Repeat("x=1;", 3000),
	}
	random := rand.New(rand.NewPCG(30, 30))
	for round := 0; round < rounds(150) && !t.Failed(); round++ {
		filler := pick(random, fillers...)
		lines := func() string { return expand(1+random.IntN(100_000/(len(filler)+8)), filler) }
		before := lines()
		how := pick(random, noFailure, interrupted, failed)
		options := pick(random, brief(how), within(2000+random.Int64N(8000), how))
		shown := excerpterWithLowBounds(before + cause + lines() + "done\n").cut(options)
		line := span{int64(len(before)), int64(len(before + cause))}
		equal(t, fmt.Sprintf("errors omitted at %d among %.30q, with %+v", line.start, filler, options),
			countOmitted([]span{line}, shown.pieces), 0)
	}
}

func TestExcerptFindsEveryLikeFailureFarFromBothEnds(t *testing.T) {
	passes := expand(700, "--- PASS: TestA/# (0.00s)")
	text := passes + expand(40, "--- FAIL: TestB/#\\n"+strings.TrimSpace(passes)) + passes + "done\n"
	e := excerpterWithLowBounds(text)
	e.bounds.classifiedBytes = usualBounds.classifiedBytes
	e.bounds.contextBytes = usualBounds.contextBytes
	var shown string
	for _, piece := range e.cut(brief(noFailure)).pieces {
		shown += text[piece.start:piece.end]
	}
	equal(t, "failures", strings.Count(shown, "--- FAIL"), 40)
}
