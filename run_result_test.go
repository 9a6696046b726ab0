package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
)

// These tests cover cutting a reading to a result.

// readCut reads o as if its command had exited with code. It cuts the text to limit, or as for a
// brief reply if that is noLimit.
func readCut(o *output, code, limit int) result {
	r := o.read(result{ExitCode: &code}, allRows)
	defer r.close()
	if limit == noLimit {
		return r.cutBrief(limit)
	}
	return r.cut(limit)
}

func TestRunBinaryThreshold(t *testing.T) {
	for text, want := range map[string]bool{
		strings.Repeat("\x00\x00\xffseven..", 100):          false, // 30%
		strings.Repeat("\x00\x00\xffseven..", 100) + "\x00": true,
		strings.Repeat("\xff", 1000):                        false, // no NUL
	} {
		equal(t, fmt.Sprintf("%.20q, %d bytes", text, len(text)),
			readCut(testOutput(t, text), 0, maxReply).Truncated, want)
	}
}

func TestRunOneStreamGetsWhatTheOtherLeaves(t *testing.T) {
	o := testOutput(t, numberedLines(5000)+"error: on stdout\n")
	o.write(stderr, []byte(numberedLines(700))) // 2,692 bytes, which is over half
	res := readCut(o, 1, 4000)
	equal(t, "stderr", res.Stderr+res.StderrFile, numberedLines(700))
	contains(t, res.Stdout, "error: on stdout\n")
}

func TestRunShares(t *testing.T) {
	for wanted, want := range map[[2]int64][2]int{
		{40, 60}: {40, 60}, {500, 10}: {90, 10}, {10, 500}: {10, 90}, {500, 500}: {50, 50}, {0, 1 << 40}: {0, 100},
	} {
		equal(t, fmt.Sprint(wanted), shares(wanted, 100), want)
	}
}

func TestRunResultsAddUpToTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	for round := 0; round < rounds(100) && !t.Failed(); round++ {
		whole := randomText(random)
		limit := 1 + random.IntN(1+random.IntN(2000))
		res := readCut(testOutput(t, whole), round%2, limit)
		holds(t, "fits", len(res.Stdout) <= limit, res)
		equal(t, "truncated", res.Truncated, len(whole) > limit)
		switch {
		case !res.Truncated:
			equal(t, "text", res.Stdout, whole)
			continue
		case limit < minExcerpt:
			equal(t, "beginning", res.Stdout, string(clip([]byte(whole), limit)))
		default:
			checkExcerpt(t, res.Stdout, whole)
		}
		equal(t, "file", readFile(t, res.StdoutFile), whole)
	}
}

func TestRunCutsATextThatWasNotSaved(t *testing.T) {
	whole := strings.Repeat("第一行 and more\nb\n", 100_000) + "error: the last thing\n"
	for code := range 2 {
		for _, limit := range []int{0, minExcerpt, maxReply} {
			o := newOutput(keepBoth, onPipe, newStore(filepath.Join(t.TempDir(), "missing")))
			o.write(stdout, []byte(whole))
			res := readCut(o, code, limit)
			checkExcerpt(t, res.Stdout, whole)
			holds(t, "fits", len(res.Stdout) <= cmp.Or(limit, int(briefSizes.most)), res)
			contains(t, strings.Join(res.Notes, ""), "could not be saved", "too long to search")
		}
	}
}
