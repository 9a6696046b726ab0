package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// These tests cover which lines a brief reply omits as routine.

// routineForms has an example of each kind of routine line, as a template for expand.
var routineForms = []string{
	`=== RUN   TestCart/@\n--- PASS: TestCart/@ (0.00s)`, "    ✓ adds @ (# ms)", "✔ returns # items", "ok # adds @",
	"test cart::@ ... ok", "tests/test_cart.py::test_@ PASSED [ 42%]", "   Compiling @ v1.0.#",
	"[ 42%] Building C object @.o", "[#/900] Linking @", "gcc -O2 -DSIZE=# -c @.c", "libtool: compile:  gcc -c @.c",
	"npm http fetch GET 200 https://example.test/@ #ms (cache miss)", "'@.txt' -> 'copy/@.txt'", "已删除 '@.txt'",
	"Setting up @ (1.#) ...", "Waiting for the lock",
	`    Start #: invalid_@\n#/900 Test ♯#: invalid_@ ......   Passed    0.00 sec`,
	"test/test_cart.c:#:test_rejects_@:PASS", "  ✓ prints FAIL for @", "  [+] fails on @ #ms",
	"TestCart♯test_refuses_@ = 0.00 s = .",
	`    ok # - adds @\n      ---\n      duration_ms: 0.#\n      ...`,
}

func TestExcerptLeavesOutRoutineLines(t *testing.T) {
	for _, form := range routineForms {
		got := briefly(t, expand(900, form), noFailure)
		holds(t, fmt.Sprint(form, ": ", len(got), " bytes are few"), len(got) < 500, got)
	}
}

func TestExcerptKeepsLinesThatMayHoldResults(t *testing.T) {
	for _, form := range []string{
		"#,bob,success", "#,Tulsa,OK,74101", `- id: #\n  rating: 4`, "Engineering bob #", "已发货\t订单#", "tensor(0.#)",
		"GET /item/# 200 (1ms)", "Running  svc#", "ok  \tshop/@\t0.1s", "PASS src/@.test.js", "[#/400] epoch loss=0.#",
		"Processing @.csv: # rows", "ok # row amount=#.5", " ✓ @.test.js (# tests)", "Checking @ ... missing",
		"warning: @ is full", "Processing order #: total #", "npm http fetch GET 404 https://example.test/@",
	} {
		whole := expand(1+int(briefSizes.whole)/len(expand(1, form)), form)
		got := briefly(t, whole, noFailure)
		holds(t, form+" comes whole", got == whole, got)
	}
	hosts := expand(200, "Checking host#.example.test ... up")
	equal(t, "a rare last word", strings.Count(briefly(t, hosts+"Checking db ... DOWN\n"+hosts, noFailure), "DOWN"), 1)
	steps := expand(300, "   Compiling crate_@ v1.0.#")
	contains(t, briefly(t, steps+"Removing the old database\n"+steps, noFailure), "Removing the old database")
}

func TestExcerptShowsAllThatIsNotRoutineIfItFits(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 11))
	for round := 0; round < rounds(40) && !t.Failed(); round++ {
		var text strings.Builder
		var others []string
		for n := range 1 + random.IntN(20) {
			text.WriteString(expand(minRoutineLines+random.IntN(200), pick(random, routineForms...)))
			other := pick(random, "region %s: 12 orders\n", "error: no %s\n", "    debug %s\n", "%s\n",
				"CONFLICT in %s\n", "12 passed in %s\n")
			others = append(others, fmt.Sprintf(other, letters(n)))
			text.WriteString(others[n])
		}
		contains(t, briefly(t, text.String(), pick(random, noFailure, interrupted, failed)), others...)
	}
}

func TestExcerptCountsRepeatedWarnings(t *testing.T) {
	whole := expand(300, `a.c:#:9: warning: unused variable '@'\n  # |     int @;\n      |         ^~~`) +
		"warning: no disk\n"
	got, shown := cutText(t, whole, brief(noFailure), 0)
	equal(t, "shown and counted", [2]int{strings.Count(got, "unused"), shown.omittedRepeats},
		[2]int{maxRepeats, 300 - maxRepeats})
	contains(t, got, "no disk")
}

func TestExcerptKeepsEveryFailureAmongVeryManyPasses(t *testing.T) {
	if underRaceDetector() {
		t.Skip("too slow, and it has one goroutine")
	}
	passes := strings.Repeat("ok 1 a\nok 2 b\n", 1100)
	got := briefly(t, strings.ReplaceAll(expand(100, "%--- FAIL: Test@"), "%", passes), noFailure)
	equal(t, "failures", strings.Count(got, "--- FAIL"), 100)
}

func TestExcerptClaimsNothingAboutLinesThatItDidNotExamine(t *testing.T) {
	e := excerpterWithLowBounds(expand(3000, "a.c:#: warning: x is never used"))
	shown := e.cut(brief(noFailure))
	equal(t, "only routine, repeats, incomplete",
		fmt.Sprint(shown.onlyRoutine, shown.omittedRepeats, shown.incomplete), "false 0 true")
}
