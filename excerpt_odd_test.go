package main

import (
	"strings"
	"testing"
)

// These tests cover what stands out in a long text that is cut by position.

func TestExcerptShowsTheOddRowsOfATable(t *testing.T) {
	healthy := expand(250, "web-7f9c#@   1/1   Running   0   #d")
	sick := []string{
		"web-1a   0/1   CrashLoopBackOff   4   2d\n",
		strings.Repeat("web-2b   0/1   Init:Pending   0   1d\n", 2) + "web-3c state=degraded\nweb-4d   Evicted\n",
	}
	contains(t, briefly(t, healthy+healthy+sick[0]+healthy+sick[1]+healthy+healthy, noFailure), sick...)
}

func TestExcerptShowsTheErrorsOfAStructuredLog(t *testing.T) {
	record := func(level string) string {
		return `{"level":"` + level + `","time":#,"msg":"health check done","error":null}`
	}
	checks := expand(600, record("info"))
	errors := expand(30, record("error")+`\n`+strings.TrimSpace(expand(20, record("info"))))
	got := briefly(t, checks+errors+checks, noFailure)
	contains(t, got, `"level":"error","time":0,`)
}

func TestExcerptTakesNoLogThatEndsInAFailureForADocument(t *testing.T) {
	statements := expand(1500, "insert into t values (#);")
	for _, end := range []string{
		"make: *** [all] Error 1\n",
		"FAILED test_cart.py::test_total\n===== 1 failed, 30 passed in 0.48s =====\n",
	} {
		contains(t, briefly(t, statements+"a.c:1: error: no total\n"+statements+end, noFailure), "no total")
	}
}
