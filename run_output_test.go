package main

import (
	"context"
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
	"time"
	"unicode/utf8"
)

func numberedLines(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func randomText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(1 + random.IntN(400)) {
		unit := []string{"word ", "中", "😀", "\n", "line\n", "\nerror: " + strconv.Itoa(random.IntN(9)) + "\n"}[random.IntN(6)]
		text.WriteString(strings.Repeat(unit, 1+random.IntN(1+random.IntN(40))))
	}
	return text.String()
}

// writeInPieces writes text in whole characters, as a cleaner does.
func writeInPieces(random *rand.Rand, w io.Writer, text string) {
	for rest := []byte(text); len(rest) > 0; {
		piece := clip(rest, utf8.UTFMax+random.IntN(3000))
		w.Write(piece)
		rest = rest[len(piece):]
	}
}

// testOutput returns an output for a pipe, which has been given text on stdout.
func testOutput(t testing.TB, text string) *output {
	o := newOutput(outputOptions{}, onPipe, newStore(t.TempDir()), shell{})
	t.Cleanup(o.close)
	o.write(stdout, []byte(text))
	return o
}

// readCut reads an output whose command has exited with a code.
func readCut(o *output, code, limit int) result {
	r := o.read(result{ExitCode: &code})
	defer r.close()
	return r.cut(limit)
}

// look reports whether a watch's condition holds now.
func look(w *watch) bool {
	ended := make(chan struct{})
	close(ended)
	return w.wait(context.Background(), ended)
}

func until(pattern string) condition {
	return condition{until: regexp.MustCompile("(?m)" + pattern)}
}

func TestRunUntilNeedsNoClock(t *testing.T) {
	o := testOutput(t, "starting\n")
	w, tick := o.watch(until("ready")), o.lastWrite.Load()
	equal(t, "a match before", look(w), false)
	o.write(stdout, []byte("ready\n"))
	o.lastWrite.Store(tick) // as on Windows, whose clock can stand still for 15 ms
	equal(t, "a match after", look(w), true)
}

func TestRunUntilSpansPieces(t *testing.T) {
	// The first text is all in memory, and most of the second is in a file.
	for _, pieces := range []int{1, 8} {
		filler := strings.Repeat("filler.\n", pieces*matchPiece/8-1)
		o := testOutput(t, filler+"the end\nof it\n"+filler+filler)
		equal(t, fmt.Sprint("a match after ", pieces, " pieces"), look(o.watch(until(`^the end\nof it$`))), true)
		equal(t, "a match of a line's middle", look(o.watch(until(`^iller|fille$`))), false)
	}
}

func TestRunBinaryThreshold(t *testing.T) {
	for text, want := range map[string]bool{
		strings.Repeat("\x00\x00\xffseven..", 100):          false, // 30%
		strings.Repeat("\x00\x00\xffseven..", 100) + "\x00": true,
		strings.Repeat("\xff", 1000):                        false, // no NUL
	} {
		equal(t, fmt.Sprintf("%.20q, %d bytes", text, len(text)), readCut(testOutput(t, text), 0, maxReply).Truncated, want)
	}
}

func TestRunSpoolReadsBackAnyPart(t *testing.T) {
	random, whole := rand.New(rand.NewPCG(8, 8)), numberedLines(300_000)
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		text := newSpool(newStore(dir), 0)
		defer text.close(false)
		writeInPieces(random, text, whole)
		lost := text.lost()
		equal(t, "something is lost", lost.size() > 0, !exists(dir))
		equal(t, "memory covers a reply", lost.start >= maxReply/3 && (lost.size() == 0 || text.size-lost.end >= maxReply*2/3), true)
		for range 200 {
			start := random.Int64N(text.size)
			end := min(start+random.Int64N(3*spoolChunk), text.size)
			want := whole[start:end]
			if start < lost.end {
				want = whole[start:max(start, min(end, lost.start))]
			}
			equal(t, "part", string(text.bytes(span{start, end})), want)
		}
	}
}

var markerPattern = regexp.MustCompile(`(?m)^\[\.\.\. (\d+) bytes omitted \(lines (\d+)-(\d+)\) \.\.\.\]\n`)

// checkCut checks the marker in shown against the whole text, and returns the omitted lines' numbers.
func checkCut(t *testing.T, shown, whole string) (first, last int) {
	at := markerPattern.FindStringSubmatchIndex(shown)
	if at == nil {
		t.Fatalf("no marker in %q", shown)
	}
	number := func(i int) int { return must(strconv.Atoi(shown[at[2*i]:at[2*i+1]])) }
	head, tail := shown[:at[0]], shown[at[1]:]
	end := len(whole) - len(tail)
	begin := end - number(1)
	equal(t, "tail", tail, whole[end:])
	equal(t, "head", strings.TrimSuffix(head, "\n"), strings.TrimSuffix(whole[:begin], "\n"))
	equal(t, "lines", [2]int{number(2), number(3)}, [2]int{1 + strings.Count(whole[:begin], "\n"), 1 + strings.Count(whole[:end-1], "\n")})
	return number(2), number(3)
}

func TestRunCutsAccountForEveryByte(t *testing.T) {
	random, files := rand.New(rand.NewPCG(6, 6)), newStore(t.TempDir())
	for round := 0; round < 400 && !t.Failed(); round++ {
		whole, limit := randomText(random), 1+random.IntN(1+random.IntN(8000))
		o := newOutput(outputOptions{}, onPipe, files, shell{})
		writeInPieces(random, writerFunc(func(p []byte) { o.write(stdout, p) }), whole)
		res := readCut(o, 0, limit)
		equal(t, "fits, and is UTF-8", len(res.Stdout) <= limit && utf8.ValidString(res.Stdout), true)
		if equal(t, "truncated", res.Truncated, len(whole) > limit); !res.Truncated {
			equal(t, "text", res.Stdout, whole)
			continue
		}
		equal(t, "file", string(must(os.ReadFile(res.StdoutFile))), whole)
		os.Remove(res.StdoutFile)
		if limit < minCutShare {
			equal(t, "beginning", res.Stdout, string(clip([]byte(whole), limit)))
			continue
		}
		first, last := checkCut(t, res.Stdout, whole)
		var want, seen []string
		for i, line := range strings.Split(whole, "\n")[first-1 : last] {
			if strings.HasPrefix(line, "error") && !slices.Contains(seen, line) && len(seen) < maxFailures {
				seen, want = append(seen, line), append(want, fmt.Sprintf("Omitted from stdout, line %d: %s", first+i, line))
			}
		}
		equal(t, "notes", strings.Join(res.Notes, "|"), strings.Join(want, "|"))
	}
}

func TestRunTranscriptKeepsItsLimit(t *testing.T) {
	random, files := rand.New(rand.NewPCG(7, 7)), newStore(t.TempDir())
	for round := 0; round < 400 && !t.Failed(); round++ {
		text, limit := randomText(random), 1+random.IntN(1+random.IntN(8000))
		var whole, shown strings.Builder
		k := newTranscript(&shown, files, limit)
		k.follower = &whole
		writeInPieces(random, k.options().sinks[stderr], text)
		equal(t, "the live part fits", shown.Len() <= limit/3, true)
		res := k.finish(new(readout))
		files.removeOwn()
		equal(t, "unlabelled", strings.TrimSuffix(strings.ReplaceAll(whole.String(), "[stderr] ", ""), "\n"), strings.TrimSuffix(text, "\n"))
		equal(t, "fits, and is UTF-8", shown.Len() <= limit && utf8.ValidString(shown.String()), true)
		if !res.Truncated {
			equal(t, "text", shown.String(), whole.String())
		} else if limit >= minCutShare {
			for line := range strings.Lines(shown.String()) {
				equal(t, line+" has a label", strings.HasPrefix(line, "[stderr] ") || markerPattern.MatchString(line), true)
			}
			equal(t, "the end is kept", strings.HasSuffix(shown.String(), whole.String()[whole.Len()-5:]), true)
		}
	}
}

func TestRunTranscriptKeepsLinesApart(t *testing.T) {
	var out strings.Builder
	k, long := newTranscript(&out, nil, 0), strings.Repeat("x", maxUnfinishedLine+1)
	for i, text := range []string{"a", "b\nc", "a\n" + long, "\n", "y", "d"} {
		k.write(stream(i%2), []byte(text))
	}
	k.finish(new(readout))
	equal(t, "lines", strings.Replace(out.String(), long, "X", 1), "[stderr] b\n[stdout] aa\n[stdout] X\n[stderr] c\n[stderr] d\n[stdout] y\n")
}

func TestRunShares(t *testing.T) {
	for wanted, want := range map[[2]int64][2]int{
		{40, 60}: {40, 60}, {500, 10}: {90, 10}, {10, 500}: {10, 90}, {500, 500}: {50, 50}, {0, 1 << 40}: {0, 100},
	} {
		equal(t, fmt.Sprint(wanted), shares(wanted, 100), want)
	}
}

func TestRunFailureSigns(t *testing.T) {
	for want, lines := range map[bool][]string{
		true: {
			"--- FAIL: TestA (0.00s)", "FAIL\tpkg\t0.1s", "FAILED test_a.py::test_b - assert 1 == 2", "test a::b ... FAILED",
			"panic: oops", "Traceback (most recent call last):", "error[E0308]: mismatched types", "ERROR 1045", "Error: boom",
			"fatal: not a git repository", "a.c:3: error: x", "src/a b.c:3:14: fatal error: x.h: No such file", `C:\a.c:3:1: error: x`,
		},
		false: {
			"0 errors", "errors: 0", "gcc -Werror -c a.c", "error.c", "error_log", "error-prone/A.java", "Compiling thiserror v1.0",
			"1 XFAIL", "FAIL_FAST=1", "FAILOVER ready", "a.c:3:1: warning: error ignored", "    error = f()", "0 failed", "no panic",
		},
	} {
		for _, line := range lines {
			var finder failureFinder
			finder.scan([]byte("first\n" + line + "\nlast"))
			equal(t, line, slices.Equal(finder.found, []failure{{2, line}}), want)
		}
	}
}

func TestRunStorePrunesOnlyOurs(t *testing.T) {
	files := newStore(t.TempDir())
	plant := func(name string, size int64, age time.Duration) string {
		path := filepath.Join(files.dir, name)
		check(os.WriteFile(path, nil, 0o600))
		check(os.Truncate(path, size))
		check(os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		return path
	}
	stays := map[string]bool{
		plant(savedPrefix+"old.txt", 1, maxSavedAge+time.Hour): false,
		plant(savedPrefix+"new.txt", 1, time.Minute):           true,
		plant("shellproxy-notes.txt", 1, 2*maxSavedAge):        true,
	}
	if !onWindows { // where these files would not be sparse
		stays[plant(savedPrefix+"big.txt", maxSavedTotal/2, time.Hour)] = true
		stays[plant(savedPrefix+"beyond.txt", maxSavedTotal/2, 2*time.Hour)] = false
	}
	file := files.create()
	file.append([]byte("text"))
	own := must(file.path())
	file.close(true)
	equal(t, "the new file exists", exists(own), true)
	files.removeOwn()
	stays[own] = false
	for path, want := range stays {
		equal(t, path, exists(path), want)
	}
}

func TestRunSavedFileHasACap(t *testing.T) {
	o := testOutput(t, numberedLines(1000))
	o.cleaners[stdout].flush()
	o.unread[stdout].save()
	o.unread[stdout].file.size = maxSavedFile - 4 // as if it had all but filled
	o.write(stdout, []byte("中文\n"))
	res := readCut(o, 0, 1000)
	equal(t, "file", string(must(os.ReadFile(res.StdoutFile))), numberedLines(1000)+"中")
	contains(t, strings.Join(res.Notes, ""), "Only the first", "100 MiB")
}
