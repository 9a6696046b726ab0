package main

import (
	"fmt"
	"strings"
	"testing"
)

// These tests cover the order in which failures get room. testdata/excerpts has each shape of block.

func TestExcerptCountsTheLocationsOfOneMessage(t *testing.T) {
	whole := expand(60, `a.c:#0:9: error: 'total' undeclared\n  #0 | int @ = total + `+strings.Repeat("more + ", 40))
	got, shown := cutText(t, whole, brief(failed), 0)
	locations := strings.Count(got, "error:")
	equal(t, "enough are shown, and the others counted",
		fmt.Sprint(locations >= maxRepeats, locations+shown.omittedFailures), "true 60")

	whole = expand(500, `12:00:# error: the same\nfiller @`)
	_, shown = cutText(t, whole, within(4000, failed), 0)
	equal(t, "repeats that are counted as failures", shown.omittedFailures, 0)
}

func TestExcerptPutsEveryFailureBeforeContext(t *testing.T) {
	const failures = 12
	var text strings.Builder
	for n := range failures {
		fmt.Fprintf(&text, "error: %s is not defined\n --> src/%s.rs:3:9\n", letters(n), letters(n))
		for line := range 20 + 7*n%30 {
			fmt.Fprintf(&text, "  because %s of %s\n", letters(100*n+line), strings.Repeat("long ", n))
		}
	}
	for limit := int64(200); limit < 4000; limit += 37 {
		got, shown := cutText(t, text.String()+"12 errors\ndone\n", within(limit, failed), 0)
		equal(t, "shown or counted", strings.Count(got, "error: ")+shown.omittedFailures, failures)
		if limit > 2400 {
			equal(t, "failures and locations", [2]int{shown.omittedFailures, strings.Count(got, " --> ")},
				[2]int{0, failures})
			contains(t, got, "12 errors\n")
		}
	}
}

func TestExcerptKeepsTheValuesOfEachFailure(t *testing.T) {
	failure := "✖ adds @\n  AssertionError: not equal\n    {\n" + strings.Repeat("      name: 'x',\n", 3) +
		"  +   total: #\n    }\n" + expand(12, "      at run@ (node:internal/test:1:2)")
	shown := briefly(t, expand(30, failure), failed)
	equal(t, "values", strings.Count(shown, "+   total: "), 30)
}

func TestExcerptDistinguishesFailuresByNameAndByFile(t *testing.T) {
	var text strings.Builder
	names := strings.Fields(
		"S3Upload UTF8Decode Sha256Sum Base64Pad IPv6Parse OAuth2Login HTTP2Push X509Chain Int64Add MD5Sum")
	for i, name := range names {
		fmt.Fprintf(&text, "%s--- FAIL: Test%s\n", numberedLines(300), name)
		fmt.Fprintf(&text, "%serror: mismatched types\n --> src/%s.rs:3:5\n", numberedLines(300), letters(i))
	}
	got := briefly(t, text.String(), failed)
	contains(t, got, names...)
	equal(t, "errors with their place", strings.Count(got, "types\n --> "), len(names))
}

func TestExcerptGrowsOnlyForFailedTestsThatDiffer(t *testing.T) {
	const failure = `✖ adds @\n  AssertionError: expected #, got 5 in a cart that has been restored\n` +
		`      at test (test/cart.js:%s:1)`
	differing := briefly(t, expand(110, fmt.Sprintf(failure, "#")), failed)
	equal(t, "failures at different places", strings.Count(differing, "AssertionError"), 110)
	alike := briefly(t, expand(110, fmt.Sprintf(failure, "9")), failed)
	holds(t, "no growth for failures at one place", int64(len(alike)) <= briefSizes.failure, alike)
}

func TestExcerptShowsARepeatedTraceOnce(t *testing.T) {
	trace := `FAIL: test_@\nTraceback (most recent call last):\n  File "db.py", line 40, in connect\n` +
		`    raise ConnectionError("no route to the database, which has not been started")\nConnectionError: no route`
	got := briefly(t, expand(77, trace)+"FAILED (errors=77)\n", failed)
	contains(t, got, "line 40", "errors=77")
	holds(t, "few copies of the trace", strings.Count(got, "ConnectionError: no route") <= 4, got)
}

func TestExcerptDoesNotCountFailuresThatAreListedTwice(t *testing.T) {
	whole := expand(90, `___ test_@ ___\nE   assert # == 5\ntest_a.py:#: AssertionError`) + expand(90, "FAILED test_a.py::test_@")
	_, shown := cutText(t, whole, within(2000, failed), 0)
	equal(t, "some omitted, and their count", fmt.Sprint(shown.omitsFailures, shown.omittedFailures), "true 0")
}
