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
