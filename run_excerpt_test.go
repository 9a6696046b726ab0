package main

import (
	"context"
	"flag"
	"fmt"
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

var markerPattern = regexp.MustCompile(`(?m)^\[\.\.\. (\d+) bytes omitted \(lines (\d+)-(\d+)\) \.\.\.\]\n`)

// checkExcerpt checks that shown is pieces of whole, in order, from its first
// byte to its last, and that each marker gives the size and the lines of its gap.
func checkExcerpt(t testing.TB, shown, whole string) {
	t.Helper()
	markers := markerPattern.FindAllStringSubmatchIndex(shown, -1)
	if len(markers) == 0 || markers[0][0] == 0 || markers[len(markers)-1][1] == len(shown) {
		t.Fatalf("no marker, or no first or last piece, in %.600q", shown)
	}
	// Where a line is cut, the newline before a marker is not from the text. That
	// cannot always be told at once, so every reading is followed.
	places, from := []int{0}, 0
	for _, m := range markers {
		number := func(i int) int { return must(strconv.Atoi(shown[m[2*i]:m[2*i+1]])) }
		var next []int
		for _, at := range places {
			for _, piece := range []string{shown[from:m[0]], shown[from : m[0]-1]} {
				start, end := at+len(piece), at+len(piece)+number(1)
				if end < len(whole) && strings.HasPrefix(whole[at:], piece) &&
					number(2) == 1+strings.Count(whole[:start], "\n") && number(3) == 1+strings.Count(whole[:end-1], "\n") {
					next = append(next, end)
				}
			}
		}
		if places, from = slices.Compact(slices.Sorted(slices.Values(next))), m[1]; len(places) == 0 {
			t.Fatalf("wrong text or numbers at %q", shown[max(0, m[0]-100):m[1]])
		}
	}
	if !slices.Contains(places, len(whole)-len(shown[from:])) || !strings.HasSuffix(whole, shown[from:]) {
		t.Fatalf("the last piece %.200q is not the end of the text", shown[from:])
	}
}

func randomText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(1 + random.IntN(400)) {
		n := strconv.Itoa(random.IntN(99))
		unit := pick(random, "word ", "中", "😀", "\n", "the same line again\n", "row "+n+"\n", "\nerror: "+n+"\n", "  at a.c:"+n+"\n", "ok\n")
		text.WriteString(strings.Repeat(unit, 1+random.IntN(1+random.IntN(pick(random, 3, 40, 400)))))
	}
	return text.String()
}

// checkCut cuts a text as a result would, and checks all that holds of any cut.
func checkCut(t *testing.T, files *store, whole string, code, limit int) {
	o := newOutput(outputOptions{}, cleanOptions{}, files, shell{})
	o.write(stdout, []byte(whole))
	res := readCut(o, code, limit)
	equal(t, "fits, and is UTF-8", len(res.Stdout) <= limit && utf8.ValidString(res.Stdout), true)
	if equal(t, "truncated", res.Truncated, len(whole) > limit); !res.Truncated {
		equal(t, "text", res.Stdout, whole)
		return
	}
	equal(t, "file", readFile(t, res.StdoutFile), whole)
	os.Remove(res.StdoutFile)
	if limit < minExcerpt {
		equal(t, "beginning", res.Stdout, string(clip([]byte(whole), limit)))
	} else {
		checkExcerpt(t, res.Stdout, whole)
	}
}

func TestRunExcerptsAddUpToTheText(t *testing.T) {
	random, files := rand.New(rand.NewPCG(6, 6)), newStore(t.TempDir())
	for round := 0; round < rounds(400) && !t.Failed(); round++ {
		checkCut(t, files, randomText(random), round%2, 1+random.IntN(1+random.IntN(8000)))
	}
}

func FuzzExcerpt(f *testing.F) {
	f.Add("a line\n错误: b\n", uint8(90), uint16(300), true)
	f.Add("😀", uint8(200), uint16(128), false)
	files := newStore(f.TempDir())
	f.Fuzz(func(t *testing.T, unit string, times uint8, limit uint16, failed bool) {
		if !utf8.ValidString(unit) || strings.Contains(unit, "\x00") || strings.Contains(unit, "omitted") {
			return // the decoder's business, or text that imitates a marker
		}
		if line, _, _ := strings.Cut(unit, "\n"); readLine([]byte(line)).sign >= warningSign {
			equal(t, "a line with a sign has a stem", newStems(strongStems+","+warningStems).index([]byte(line)) >= 0, true)
		}
		whole := unit + strings.Repeat(unit[lineStart([]byte(strings.TrimSuffix(unit, "\n"))):], int(times)) + unit
		checkCut(t, files, whole, map[bool]int{true: 1}[failed], 1+int(limit))
		if !strings.ContainsFunc(whole, func(r rune) bool { return r < ' ' && r != '\n' || r == deleteByte }) {
			checkBrief(t, strings.Repeat(whole, 1+briefWhole/(1+len(whole))), map[bool]int{true: 1}[failed])
		}
	})
}

var update = flag.Bool("update", false, "rewrite the golden files in testdata/excerpts")

// Each golden file has a log, in which {N*line} stands for N copies of a line,
// with a number for each # and a word for each @. Then comes what is shown of it:
// in a brief reply after a failure, and after success; and in 1,000 bytes after success.
func TestRunExcerptGoldens(t *testing.T) {
	for _, path := range must(filepath.Glob("testdata/excerpts/*.txt")) {
		const divider = "======== "
		log, _, _ := strings.Cut(readFile(t, path), divider)
		whole := regexp.MustCompile(`(?m)^\{\d+\*.*\}\n`).ReplaceAllStringFunc(log, func(pattern string) (lines string) {
			count, line, _ := strings.Cut(pattern[1:len(pattern)-2], "*")
			for i := range must(strconv.Atoi(count)) {
				lines += strings.NewReplacer("#", strconv.Itoa(i), "@", letters(i), `\n`, "\n").Replace(line) + "\n"
			}
			return lines
		})
		got := log
		for _, c := range []struct {
			name string
			result
		}{
			{"brief, failed", readBriefly(t, whole, 1)},
			{"brief, passed", readBriefly(t, whole, 0)},
			{"1,000 bytes, passed", readCut(testOutput(t, whole), 0, 1000)},
		} {
			if len(c.Stdout) > briefWhole {
				got += fmt.Sprintf("%s%s: %d of %d bytes\n", divider, c.name, len(c.Stdout), len(whole))
				continue
			}
			checkExcerpt(t, c.Stdout, whole)
			got += fmt.Sprintln(divider+c.name, c.Notes) + c.Stdout
		}
		if *update {
			check(os.WriteFile(path, []byte(got), 0o644))
		}
		if got != readFile(t, path) {
			t.Errorf("%s differs; see how with go test -run Goldens -update, and git diff", path)
		}
	}
}

func TestRunSigns(t *testing.T) {
	for want, lines := range map[sign][]string{
		strongSign: {
			"--- FAIL: TestA (0.00s)", "FAILED test_a.py::test_b - assert 1 == 2", "test ok::b ... FAILED", "panic: oops",
			"Traceback (most recent call last):", "error[E0308]: mismatched types", "ERROR 1045", "fatal: not a git repository",
			`C:\a.c:3:1: error: x`, "a.ts(3,5): error TS2322: x", "KeyError: 'id'", "not ok 3 - adds", "  2) adds two numbers",
			"a.c:(.text+0x1): undefined reference to `f'", "a.c:3: 错误：未声明", "  ✗ adds", "! Undefined control sequence.",
			"E   assert 1 == 2", "  4:2  error  x is not defined", "\x1b[31mFAIL\x1b[0m a", "Error in a", "Segmentation fault",
			"Exception in thread main", "CRITICAL x", "Aborted (core dumped)", "thread panicked at a.rs", "npm ERR! x", "a.IOException: x",
			"✘ a", "✖ a", "✕ a", "❌ a", "构建失败", "发生异常", " × a", "  ● a", "! a",
			"a.sh: line 3: x: command not found", "sh: 1: x: not found", "==71==ERROR: AddressSanitizer: x", "stack traceback:",
			`time=1 level=error msg=x`, `{"level":"error","msg":"x"}`, "a.sh line 3: SC1009 (error): x",
			"npm error code 1", "make: *** [all] Error 1", "a.go:3:2: undefined: total", "Pass 2: error: x", "GET /a OK, then error: x",
		},
		fairSign:    {"the build failed", "    x = error", "  error handling", "grep: a: No such file or directory"},
		weakSign:    {"expected 1, got 2", "the page was not found", "a ValueError as usual", "prints a traceback once"},
		warningSign: {"npm warn deprecated a", "a.c:3:1: warning: error: ignored", "a.py:3: DeprecationWarning: x"},
		skipSign:    {"--- SKIP: TestError", "ok 3 - a # SKIP"},
		passSign:    {"ok  \tpkg\t0.1s", "--- PASS: TestError", "  ✓ fails on bad input", "test_a (error) ... ok"},
		noSign: {
			"0 errors", "errors: 0", "gcc -Werror -c a.c", "error.c", "error_log", "error-prone/A.java", "Compiling thiserror v1.0",
			"1 XFAIL", "FAIL_FAST=1", "FAILOVER ready", "5 tests, 0 failed", "use std::error::Error;", "3 × 4",
			"=== RUN   TestParseError", "on_failure=abort", "==7== ERROR SUMMARY: 0 errors from 0 contexts", "# FAIL:  0",
			"    except KeyError:", "    raise ValueError(", ">       raise Error('x')", "  12 |   error: true,",
		},
	} {
		for _, line := range lines {
			equal(t, line, readLine([]byte(line)).sign, want)
			equal(t, line+" has a stem, if it needs one", newStems(strongStems+","+warningStems).index([]byte(line)) >= 0 || want < warningSign, true)
		}
	}
}

func TestRunExcerptFindsACauseFarFromBothEnds(t *testing.T) {
	// It lies outside both the sample's last lines and the text in memory.
	rows := numberedLines(200_000)
	whole := rows + "a.c:3: error: no such type\n  the line after\n" + rows
	for code := range 2 {
		res := readCut(testOutput(t, whole), code, 4000)
		contains(t, res.Stdout, "\n200000\na.c:3: error: no such type\n  the line after\n")
		checkExcerpt(t, res.Stdout, whole)
	}
}

func TestRunExcerptOfATextThatWasNotSaved(t *testing.T) {
	whole := strings.Repeat("第一行 and more\nb\n", 100_000) + "error: the last thing\n"
	for code := range 2 {
		o := newOutput(outputOptions{}, onPipe, newStore(filepath.Join(t.TempDir(), "missing")), shell{})
		o.write(stdout, []byte(whole))
		res := readCut(o, code, maxReply)
		checkExcerpt(t, res.Stdout, whole)
		contains(t, strings.Join(res.Notes, ""), "could not be saved")
	}
}

func TestRunExcerptCutsNoShortLineBesideARun(t *testing.T) {
	whole := strings.Repeat("the first line\n", 50) + numberedLines(300) + strings.Repeat("the same line again\n", 100) + "end\n"
	files := newStore(t.TempDir())
	for limit := minExcerpt; limit < minExcerpt+rounds(600); limit++ {
		text := newSpool(files, 0)
		text.Write([]byte(whole))
		for line := range strings.Lines(newExcerpter(context.Background(), text, byPosition).cut(limit, 0).text) {
			equal(t, fmt.Sprintf("at %d, %q is a whole line", limit, line), markerPattern.MatchString(line) || strings.Contains("\n"+whole, "\n"+line), true)
		}
	}
}

func TestRunRepeatsAreNotMissingFailures(t *testing.T) {
	res := readCut(testOutput(t, strings.Repeat("error: the same\nfiller\n", 500)), 1, 4000)
	equal(t, "notes", strings.Join(res.Notes, ""), "")
}

func TestRunNoiseIsShortAfterAFailure(t *testing.T) {
	diff := "@@ -1,900 +1,900 @@\n" + strings.Repeat("-Error: old and long enough\n+Error: new and long enough\n", 900)
	for text, wantShort := range map[string]bool{numberedLines(50_000): true, diff: false} {
		res := readCut(testOutput(t, text), 1, cutReply)
		equal(t, fmt.Sprintf("%d bytes of %.9q are few", len(res.Stdout), text), len(res.Stdout) < cutReply/4, wantShort)
	}
}

// readBriefly is readCut for a brief reply with no limit.
func readBriefly(t testing.TB, text string, code int) result {
	r := testOutput(t, text).read(result{ExitCode: &code})
	defer r.close()
	return r.cutBriefly(context.Background())
}

// checkBrief checks all that holds of any brief reply.
func checkBrief(t *testing.T, whole string, code int) {
	res := readBriefly(t, whole, code)
	if !res.Truncated {
		equal(t, "text", res.Stdout, whole)
		equal(t, "it may come whole", len(whole) <= briefWhole || code == 0 && len(whole) <= briefDataWhole, true)
		return
	}
	equal(t, "it may be cut", len(whole) > briefWhole, true)
	equal(t, "it fits", len(res.Stdout) <= briefWhole || code == 0 && len(res.Stdout) <= briefData, true)
	equal(t, "file", readFile(t, res.StdoutFile), whole)
	checkExcerpt(t, res.Stdout, whole)
}

func TestRunBriefRepliesAddUpToTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	for round := 0; round < rounds(60) && !t.Failed(); round++ {
		checkBrief(t, randomText(random), round%2)
	}
}

// letters returns a different word for each number.
func letters(n int) string {
	return string([]byte{'a' + byte(n%26), 'a' + byte(n/26%26), 'a' + byte(n/676%26)})
}

func TestRunEveryFailureComesBeforeAnyContext(t *testing.T) {
	const failures = 12
	var text strings.Builder
	for n := range failures {
		fmt.Fprintf(&text, "error: %s is not defined\n --> src/%s.rs:3:9\n", letters(n), letters(n))
		for line := range 20 + 7*n%30 {
			fmt.Fprintf(&text, "  because %s of %s\n", letters(100*n+line), strings.Repeat("long ", n))
		}
	}
	whole := text.String() + "12 errors\ndone\n"
	shown := 0
	for limit := 200; limit < 4000; limit += 37 {
		res := readCut(testOutput(t, whole), 1, limit)
		now := strings.Count(res.Stdout, "error: ")
		equal(t, fmt.Sprintf("at %d bytes, %d failures are at least %d", limit, now, shown), now >= shown, true)
		equal(t, "the note's count", strings.Contains(strings.Join(res.Notes, ""), fmt.Sprintf("for %d of", failures-now)), now < failures)
		if shown = now; limit > 1700 {
			equal(t, "failures and places", [2]int{now, strings.Count(res.Stdout, " --> ")}, [2]int{failures, failures})
			contains(t, res.Stdout, "12 errors\n")
		}
	}
}

func TestRunChoosingStopsWhenItsTimeIsUp(t *testing.T) {
	rows := numberedLines(400_000)
	whole := rows + "error: in the middle\n" + rows + "error: at the end\n" + numberedLines(300)
	late, cancel := context.WithCancel(context.Background())
	cancel()
	code := 1
	r := testOutput(t, whole).read(result{ExitCode: &code})
	defer r.close()
	shown := r.cut(late, 4000).Stdout
	checkExcerpt(t, shown, whole)
	equal(t, "the middle and the end were searched", fmt.Sprint(strings.Contains(shown, "middle"), strings.Contains(shown, "at the end")), "false true")
}

func TestRunTellsWhatIsReadOnPurpose(t *testing.T) {
	for command, want := range map[string]bool{
		"cat a": true, "make 2>&1 | tail -500": true, "cd x && git diff\n": true, "sed -n '1p;5p' a;": true,
		"/usr/bin/grep a b": true, "Get-Content a.txt": true, "sh -c 'cd x; head a'": true, "git log \\\n --stat": true,
		"make": false, "cat a; make": false, "grep -q a b && go test ./diff": false, "./cat-test.sh": false,
		"cat<a": true, "head a\nnpm test": false, "make | tee log": false,
	} {
		equal(t, command, readsOnPurpose(command), want)
	}
}

func TestRunDataIsNoLog(t *testing.T) {
	for _, form := range []string{
		"%d,bob,success\n", "%d,Tulsa,OK,74101\n", "- id: %d\n  rating: 4\n", "Engineering bob %d\n", "已发货\t订单%d\n",
		"tensor(0.%04d)\n", "GET /item/%d 200 (1ms)\n", "Running  svc%d\n",
	} {
		var text strings.Builder
		for n := 0; text.Len() < 2*briefWhole; n++ {
			fmt.Fprintf(&text, form, n)
		}
		equal(t, form+" is cut", readBriefly(t, text.String(), 0).Truncated, false)
	}
}

func TestRunFailuresDifferByNameAndByFile(t *testing.T) {
	var text strings.Builder
	names := strings.Fields("S3Upload UTF8Decode Sha256Sum Base64Pad IPv6Parse OAuth2Login HTTP2Push X509Chain Int64Add MD5Sum")
	for i, name := range names {
		fmt.Fprintf(&text, "%s--- FAIL: Test%s\n", numberedLines(300), name)
		fmt.Fprintf(&text, "%serror: mismatched types\n --> src/%s.rs:3:5\n", numberedLines(300), letters(i))
	}
	shown := readBriefly(t, text.String(), 1).Stdout
	contains(t, shown, names...)
	equal(t, "errors with their place", strings.Count(shown, "types\n --> "), len(names))
}

func TestRunTellsTheProjectsFrames(t *testing.T) {
	for frame, want := range map[string]bool{
		"at a (/usr/src/app/cart.js:9:1)": false, "at a (/app/cart.socket.js:9:1)": false,
		"at a (/app/node_modules/b/c.js:9:1)": true, "#3 0x1 in main (/lib/libc.so.6+0x2)": true,
	} {
		equal(t, frame, isInLibrary([]byte(frame)), want)
	}
}

// Every line with a stem is read in full, so one in a common word makes the search of a long log run out of time.
func TestRunCommonWordsHaveNoStem(t *testing.T) {
	equal(t, "a stem's place", newStems(strongStems).index([]byte("note: building, fetched, passed, ok, nothing to do")), -1)
}
