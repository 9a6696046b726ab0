package main

import "testing"

// These tests cover how single lines are classified.

func TestExcerptClassifiesLines(t *testing.T) {
	for want, lines := range map[lineClass][]string{
		failureLine: {
			"--- FAIL: TestA (0.00s)", "FAILED test_a.py::test_b - assert 1 == 2", "test ok::b ... FAILED",
			"panic: oops", "Traceback (most recent call last):", "error[E0308]: mismatched types", "ERROR 1045",
			"fatal: not a git repository", `C:\a.c:3:1: error: x`, "a.ts(3,5): error TS2322: x", "KeyError: 'id'",
			"not ok 3 - adds", "  2) adds two numbers", "a.c:(.text+0x1): undefined reference to `f'",
			"a.c:3: 错误：未声明", "  ✗ adds", "! Undefined control sequence.", "E   assert 1 == 2",
			"  4:2  error  x is not defined", "\x1b[31mFAIL\x1b[0m a", "Error in a", "Segmentation fault",
			"Exception in thread main", "CRITICAL x", "Aborted (core dumped)", "thread panicked at a.rs",
			"npm ERR! x", "a.IOException: x", "//shop:cart_test   FAILED in 0.1s", " 2 - parse (Failed)\n", "✘ a",
			"✖ a", "✕ a", "❌ a", "构建失败", "发生异常", " × a", "  ● a", "! a", "a.sh: line 3: x: command not found",
			"sh: 1: x: not found", "==71==ERROR: AddressSanitizer: x", "stack traceback:",
			`{"level": "FATAL"}`, `{"ok":true,"lvl":"error"}`, `{"level":50,"msg":"x"}`, "=> a.ComparisonFailure: x", "  [-] adds",
			`time=1 level=error msg=x`, `{"level":"error","msg":"x"}`, "a.sh line 3: SC1009 (error): x",
			"make: *** [all] Error 1", "a.go:3:2: undefined: total", "Pass 2: error: x", "GET /a OK, then error: x",
		},
		mentionLine: {"the build failed", "    x = error", "  error handling"},
		minorFailureLine: {
			"grep: a: No such file or directory", "cp: cannot stat a", "sh: a: Permission denied",
			`::1 - "GET /a HTTP/1.1" 500 -`,
		},
		hintLine: {
			"expected 1, got 2", "the page was not found", "a ValueError as usual", "prints a traceback once",
			"a.py:3: KeyError",
		},
		warningLine: {"a.c:3:1: warning: error: ignored", "a.py:3: DeprecationWarning: x"},
		skipLine:    {"--- SKIP: TestError", "ok 3 - a # SKIP"},
		passLine: {
			"ok  \tpkg\t0.1s", "--- PASS: TestError", "  ✓ fails on bad input", "test_a (error) ... ok",
		},
		plainLine: {
			"// error: none", "GET /a 200 503", "00a4 T sqlite3CantopenError", "0 errors", "errors: 0",
			"gcc -Werror -c a.c", "error.c", "error_log", "error-prone/A.java", "Compiling thiserror v1.0",
			"1 XFAIL", "FAIL_FAST=1", "FAILOVER ready", "5 tests, 0 failed", "use std::error::Error;", "3 × 4",
			"=== RUN   TestParseError", "on_failure=abort", "==7== ERROR SUMMARY: 0 errors from 0 contexts",
			"# FAIL:  0", "    except KeyError:", "    raise ValueError(", ">       raise Error('x')",
			"  12 |   error: true,",
		},
	} {
		for _, line := range lines {
			equal(t, line, classify([]byte(line)).class, want)
			checkFilter(t, line)
		}
	}
}

func TestExcerptRecognizesLibraryFrames(t *testing.T) {
	for frame, want := range map[string]bool{
		"at a (/usr/src/app/cart.js:9:1)": false, "at a (/app/cart.socket.js:9:1)": false,
		"at a (/app/node_modules/b/c.js:9:1)": true, "#3 0x1 in main (/lib/libc.so.6+0x2)": true,
	} {
		equal(t, frame, includes([]byte(frame), libraryMarkers...), want)
	}
}
