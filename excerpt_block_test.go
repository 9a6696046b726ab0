package main

import (
	"fmt"
	"strings"
	"testing"
)

// These tests cover reports whose lines do not show by themselves that they are a failure.

func TestExcerptShowsTheFailuresInGoTestEvents(t *testing.T) {
	event := func(action, rest string) string {
		return `{"Time":"2026-01-01T12:30:01Z","Action":"` + action + `","Package":"cart"` + rest + "}\n"
	}
	failure := func(name, message string) string {
		output := func(line string) string { return event("output", `,"Test":"`+name+`","Output":"`+line+`\n"`) }
		return event("run", "") + output("=== RUN   "+name) + output("    "+message) +
			output("--- FAIL: "+name+" (0.00s)") + event("fail", "")
	}
	var text strings.Builder
	for n := range 200 {
		message := fmt.Sprintf("cart_test.go:19: the total is %d", n)
		if n == 90 {
			message = `cart_test.go:44: the label is \"a_b\"`
		}
		text.WriteString(failure("Test"+letters(n), message))
	}
	contains(t, briefly(t, text.String(), failed), "cart_test.go:19: the total is 0", "cart_test.go:44: the label")
}

func TestExcerptShowsEachKindOfAVAReport(t *testing.T) {
	report := func(name, actual, expected string) string {
		return "  " + name + "\n\n  cart.js:#\n\n  Difference (- actual, + expected):\n\n" +
			"  - " + actual + "\n  + " + expected + "\n\n  › cart.js:#:4\n\n"
	}
	totals := expand(150, report("total #", "#1", "#0"))
	list := expand(150, "  ✘ [fail]: total #") + "  ✘ [fail]: total 7.5 Rejected promise\n  ─\n\n"
	whole := list + totals + expand(1, report("total 7.5", "'a_b'", "'a-b'")) + totals + "  301 tests failed\n"
	contains(t, briefly(t, whole, failed), "\n  total 7.5\n", "- 'a_b'", "+ 'a-b'")
}
