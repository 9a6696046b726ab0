package main

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// These tests cover how lines are classified, and which pieces of a long text an excerpt shows.

// markerPattern matches a gap marker. Its groups are the size, the first line and the last line of the gap.
var markerPattern = regexp.MustCompile(`(?m)^\[\.\.\. (\d+) bytes omitted \(lines (\d+)-(\d+)\) \.\.\.\]\n`)

// checkExcerpt checks that shown consists of pieces of whole, in order, including the first and the
// last byte. It also checks that each marker gives the size and the line numbers of its gap.
func checkExcerpt(t testing.TB, shown, whole string) {
	t.Helper()
	markers := markerPattern.FindAllStringSubmatchIndex(shown, -1)
	if len(markers) == 0 || markers[0][0] == 0 || markers[len(markers)-1][1] == len(shown) {
		t.Fatalf("no marker, or no first or last piece, in %.600q", shown)
	}
	// If a gap starts in the middle of a line, the newline before its marker is not part of the
	// text. The marker alone does not always show which case applies, so both cases are tried.
	// offsets holds each offset in whole at which the next piece may start.
	offsets := []int{0}
	from := 0 // where the next piece starts in shown
	for _, m := range markers {
		number := func(i int) int { return must(strconv.Atoi(shown[m[2*i]:m[2*i+1]])) }
		var next []int
		for _, at := range offsets {
			for _, piece := range []string{shown[from:m[0]], shown[from : m[0]-1]} {
				start := at + len(piece)
				end := start + number(1)
				if end < len(whole) && strings.HasPrefix(whole[at:], piece) &&
					number(2) == 1+strings.Count(whole[:start], "\n") &&
					number(3) == 1+strings.Count(whole[:end-1], "\n") {
					next = append(next, end)
				}
			}
		}
		offsets = slices.Compact(slices.Sorted(slices.Values(next)))
		from = m[1]
		if len(offsets) == 0 {
			t.Fatalf("wrong text or numbers at %q", shown[max(0, m[0]-100):m[1]])
		}
	}
	if !slices.Contains(offsets, len(whole)-len(shown[from:])) || !strings.HasSuffix(whole, shown[from:]) {
		t.Fatalf("the last piece %.200q is not the end of the text", shown[from:])
	}
}

// randomText returns a mix of words, wide characters, repeated lines and failures.
func randomText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(1 + random.IntN(400)) {
		n := strconv.Itoa(random.IntN(99))
		unit := pick(random, "word ", "中", "😀", "\n", "the same line again\n", "row "+n+"\n", "\nerror: "+n+"\n",
			"  at a.c:"+n+"\n", "ok\n")
		text.WriteString(strings.Repeat(unit, 1+random.IntN(1+random.IntN(pick(random, 3, 40, 400)))))
	}
	return text.String()
}

// cutText returns an excerpt of whole, after checking the properties that every excerpt must have.
func cutText(t testing.TB, whole string, options excerptOptions, labelLength int) (string, excerpt) {
	t.Helper()
	text := newSpool(nil, len(whole))
	text.Write([]byte(whole))
	got, shown := text.cut(options, labelLength)
	limit := int(options.limit)
	if limit == 0 {
		limit = briefMaxSize
	}
	equal(t, "it fits, and is UTF-8", len(got) <= limit && utf8.ValidString(got), true)
	equal(t, "a bound or a panic ended the search", shown.incomplete && len(whole) < maxContextBytes, false)
	if got != whole {
		checkExcerpt(t, got, whole)
		equal(t, "it may be cut", len(whole) > briefWholeSize || len(whole) > limit, true)
	}
	return got, shown
}

// briefly returns what a brief reply shows of a text.
func briefly(t testing.TB, whole string, how ending) string {
	t.Helper()
	got, _ := cutText(t, whole, excerptOptions{ending: how}, 0)
	return got
}

func randomOptions(random *rand.Rand) excerptOptions {
	limit := pick(random, 0, minExcerpt+random.Int64N(1+random.Int64N(8000)))
	return excerptOptions{
		limit:       limit,
		ending:      pick(random, noFailure, interrupted, failed),
		keepRoutine: random.IntN(5) == 0,
	}
}

func TestExcerptAddsUpToTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	for round := 0; round < rounds(300) && !t.Failed(); round++ {
		cutText(t, randomText(random), randomOptions(random), 0)
	}
}

// cut recovers from a panic, but it then marks the excerpt as incomplete, which makes cutText fail
// the test.
func TestExcerptNeverPanics(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for round := 0; round < rounds(300) && !t.Failed(); round++ {
		label := pick(random, "", labels[stdout])
		var text strings.Builder
		for range random.IntN(2000) {
			text.WriteString(pick(random, label, label, "\n", "\n", "\n"+label, "@@ -1,20 +1,20 @@", "-", "+", " ",
				"\t", "\r", "error:", "warning:", "--- PASS: ", "Compiling ", "ok 1 ", "[ 4%] ", ")", "1",
				"E", "中", "\x1b[", "a.c:", strings.Repeat("x", random.IntN(600))))
		}
		cutText(t, text.String(), randomOptions(random), len(label))
	}
}

func FuzzExcerpt(f *testing.F) {
	f.Add("a line\n错误: b\n", uint8(90), uint16(300), uint8(failed))
	f.Add("😀", uint8(200), uint16(0), uint8(noFailure))
	f.Fuzz(func(t *testing.T, unit string, times uint8, limit uint16, how uint8) {
		if !utf8.ValidString(unit) || strings.Contains(unit, "omitted") {
			return // invalid UTF-8 never gets past the decoder, and a false marker would confuse checkExcerpt
		}
		line, _, _ := strings.Cut(unit, "\n")
		checkFilter(t, line)
		whole := unit + strings.Repeat(unit[lastLineStart([]byte(strings.TrimSuffix(unit, "\n"))):], int(times)) + unit
		cutText(t, whole, excerptOptions{limit: minExcerpt + int64(limit), ending: ending(how % 3)}, 0)
		cutText(t, strings.Repeat(whole, 1+briefWholeSize/(1+len(whole))), excerptOptions{ending: ending(how % 3)},
			len(labels[stdout]))
	})
}

// panickingReader simulates a bug in the excerpt code: it panics on any large read.
type panickingReader struct{ *strings.Reader }

func (r panickingReader) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) > 2*maxCutShift {
		panic("a bug")
	}
	return r.Reader.ReadAt(p, offset)
}

func TestExcerptHasBothEndsAfterAPanic(t *testing.T) {
	text := strings.NewReader(numberedLines(9000))
	e := &excerpter{text: io.NewSectionReader(panickingReader{text}, 0, text.Size()), markerSize: 50}
	shown := e.cut(excerptOptions{limit: 950, ending: failed})
	equal(t, "the pieces", fmt.Sprint(shown.pieces, shown.incomplete), "[{0 300} {43293 43893}] true")
}

// letters returns a different word for each number.
func letters(n int) string {
	return string([]byte{'a' + byte(n%26), 'a' + byte(n/26%26), 'a' + byte(n/676%26)})
}

// expand returns count copies of a line. In each copy, # becomes the number of the copy, @ becomes
// a word that is unique to the copy, and \n becomes a newline.
func expand(count int, line string) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintln(&lines, strings.NewReplacer("#", strconv.Itoa(i), "@", letters(i), `\n`, "\n").Replace(line))
	}
	return lines.String()
}

// routineLines has an example of each kind of routine line, as a template for expand.
var routineLines = []string{
	`=== RUN   TestCart/@\n--- PASS: TestCart/@ (0.00s)`, "    ✓ adds @ (# ms)", "✔ returns # items", "ok # adds @",
	"test cart::@ ... ok", "tests/test_cart.py::test_@ PASSED [ 42%]", "   Compiling @ v1.0.#",
	"[ 42%] Building C object @.o", "[#/900] Linking @", "gcc -O2 -DSIZE=# -c @.c", "libtool: compile:  gcc -c @.c",
	"npm http fetch GET 200 https://example.test/@ #ms (cache miss)", "'@.txt' -> 'copy/@.txt'", "已删除 '@.txt'",
	"Setting up @ (1.#) ...", "Waiting for the lock",
	`    ok # - adds @\n      ---\n      duration_ms: 0.#\n      ...`,
}

func TestExcerptLeavesOutRoutineLines(t *testing.T) {
	for _, form := range routineLines {
		got := briefly(t, expand(900, form), noFailure)
		equal(t, fmt.Sprint(form, ": ", len(got), " bytes are few"), len(got) < 500, true)
	}
}

func TestExcerptKeepsLinesThatMayHoldResults(t *testing.T) {
	for _, form := range []string{
		"#,bob,success", "#,Tulsa,OK,74101", `- id: #\n  rating: 4`, "Engineering bob #", "已发货\t订单#", "tensor(0.#)",
		"GET /item/# 200 (1ms)", "Running  svc#", "ok  \tshop/@\t0.1s", "PASS src/@.test.js", "[#/400] epoch loss=0.#",
		"Processing @.csv: # rows", "ok # row amount=#.5", " ✓ @.test.js (# tests)", "Checking @ ... missing",
		"warning: @ is full", "Processing order #: total #", "npm http fetch GET 404 https://example.test/@",
	} {
		whole := expand(1+briefWholeSize/len(expand(1, form)), form)
		equal(t, form+" comes whole", briefly(t, whole, noFailure) == whole, true)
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
			text.WriteString(expand(minRoutineLines+random.IntN(200), pick(random, routineLines...)))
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
	got, shown := cutText(t, whole, excerptOptions{}, 0)
	equal(t, "shown and counted", [2]int{strings.Count(got, "unused"), shown.omittedRepeats},
		[2]int{maxRepeats, 300 - maxRepeats})
	contains(t, got, "no disk")
}

func TestExcerptCountsTheLocationsOfOneMessage(t *testing.T) {
	whole := expand(60, `a.c:#0:9: error: 'total' undeclared\n  #0 | int @ = total + `+strings.Repeat("more + ", 40))
	got, shown := cutText(t, whole, excerptOptions{ending: failed}, 0)
	locations := strings.Count(got, "error:")
	equal(t, "enough are shown, and the others counted",
		fmt.Sprint(locations >= maxRepeats, locations+shown.omittedFailures), "true 60")

	whole = expand(500, `12:00:# error: the same\nfiller @`)
	_, shown = cutText(t, whole, excerptOptions{limit: 4000, ending: failed}, 0)
	equal(t, "repeats that are counted as failures", shown.omittedFailures, 0)
}

var update = flag.Bool("update", false, "rewrite the golden files in testdata/excerpts")

// Each golden file starts with a log, in which {N*line} stands for expand(N, line). The rest of the
// file has the excerpt of that log for each set of options below.
func TestExcerptGoldens(t *testing.T) {
	for _, path := range must(filepath.Glob("testdata/excerpts/*.txt")) {
		const divider = "======== "
		log, _, _ := strings.Cut(readFile(t, path), divider)
		whole := regexp.MustCompile(`(?m)^\{\d+\*.*\}\n`).ReplaceAllStringFunc(log, func(pattern string) string {
			count, line, _ := strings.Cut(pattern[1:len(pattern)-2], "*")
			return expand(must(strconv.Atoi(count)), line)
		})
		got := log
		for _, c := range []struct {
			name string
			excerptOptions
		}{
			{"1,200 bytes, failed", excerptOptions{limit: 1200, ending: failed}},
			{"1,200 bytes, passed", excerptOptions{limit: 1200}},
			{"brief, failed", excerptOptions{ending: failed}},
			{"brief, passed", excerptOptions{}},
		} {
			text, shown := cutText(t, whole, c.excerptOptions, 0)
			got += fmt.Sprintf("%s%s: %d of %d bytes, without %d failures\n", divider, c.name, len(text),
				len(whole), shown.omittedFailures)
			if len(text) <= 1200 {
				got += text
			}
		}
		if *update {
			check(os.WriteFile(path, []byte(got), 0o644))
		}
		if got != readFile(t, path) {
			t.Errorf("%s differs; see how with go test -run Goldens -update, and git diff", path)
		}
	}
}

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

// checkFilter checks that failureFilter does not miss a line that needs context.
func checkFilter(t *testing.T, line string) {
	if line != "" && classify([]byte(line)).needsContext() {
		equal(t, line+" is found at", newFailureFilter().firstLine([]byte(line), 0), 0)
	}
}

func TestExcerptFindsACauseFarFromBothEnds(t *testing.T) {
	rows := numberedLines(300_000)
	for _, cause := range []string{"a.c:3: error: no such type\n", "cp: cannot stat 'a'\n", "GET /a 502 1ms\n"} {
		for _, how := range []ending{noFailure, failed} {
			got, _ := cutText(t, rows+cause+"  the line after\n"+rows, excerptOptions{limit: 4000, ending: how}, 0)
			contains(t, got, "\n300000\n"+cause+"  the line after\n")
		}
	}
}

func TestExcerptReportsAnIncompleteSearch(t *testing.T) {
	whole := expand(17_000, "error: @"+strings.Repeat(`\nfiller #`, 9)) + "error: the last\n"
	got, shown := cutText(t, whole, excerptOptions{limit: 4000}, 0)
	equal(t, "incomplete", shown.incomplete, true)
	contains(t, got, "error: the last")
}

func TestExcerptCutsNoShortLineBesideARun(t *testing.T) {
	whole := strings.Repeat("the first line\n", 50) + numberedLines(300) +
		strings.Repeat("the same line again\n", 100) + "end\n"
	for limit := minExcerpt; limit < minExcerpt+rounds(600); limit++ {
		got, _ := cutText(t, whole, excerptOptions{limit: int64(limit)}, 0)
		for line := range strings.Lines(got) {
			equal(t, fmt.Sprintf("at %d, %q is a whole line", limit, line),
				markerPattern.MatchString(line) || strings.Contains("\n"+whole, "\n"+line), true)
		}
	}
}

func TestExcerptShortensALongLineFirst(t *testing.T) {
	long := strings.Repeat("x=1;", 20_000) + "\n"
	got, _ := cutText(t, "a:"+long+"short\nb:"+long+"c:"+long, excerptOptions{keepRoutine: true}, 0)
	contains(t, got, "a:x=1", "\nshort\nb:x=1", "\nc:x=1")
	equal(t, "the room is used", len(got) > briefMaxSize*9/10, true)
}

func TestExcerptOfNoiseIsShortAfterAFailure(t *testing.T) {
	diff := "@@ -1,900 +1,900 @@\n" + strings.Repeat("-old and long enough\n+new and long enough\n", 900)
	for text, wantShort := range map[string]bool{numberedLines(50_000): true, diff: false} {
		got, _ := cutText(t, text, excerptOptions{limit: briefCutSize, ending: failed}, 0)
		equal(t, fmt.Sprintf("%d bytes of %.9q are few", len(got), text), len(got) < briefCutSize/4, wantShort)
	}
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
		got, shown := cutText(t, text.String()+"12 errors\ndone\n", excerptOptions{limit: limit, ending: failed}, 0)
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

func TestExcerptRecognizesLibraryFrames(t *testing.T) {
	for frame, want := range map[string]bool{
		"at a (/usr/src/app/cart.js:9:1)": false, "at a (/app/cart.socket.js:9:1)": false,
		"at a (/app/node_modules/b/c.js:9:1)": true, "#3 0x1 in main (/lib/libc.so.6+0x2)": true,
	} {
		equal(t, frame, isLibraryFrame([]byte(frame)), want)
	}
}

// Every line that contains a fragment is classified, so a fragment of a common word would use up
// maxClassifiedBytes in a long log.
func TestExcerptFilterSkipsCommonWords(t *testing.T) {
	line := []byte("note: building, fetched, passed, ok, nothing to do")
	equal(t, "where it is found", newFailureFilter().firstLine(line, 0), len(line))
}
