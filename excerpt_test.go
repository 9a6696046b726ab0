package main

import (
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
	holds(t, "UTF-8 that fits", int64(len(got)) <= options.most && utf8.ValidString(got), got)
	holds(t, "no bound or panic to end the search", !shown.incomplete || int64(len(whole)) >= usualBounds.contextBytes, whole)
	if got != whole {
		checkExcerpt(t, got, whole)
		holds(t, "no cut of a text that fits", int64(len(whole)) > options.whole, got)
	}
	return got, shown
}

// briefly returns what a brief reply shows of a text.
func briefly(t testing.TB, whole string, how ending) string {
	t.Helper()
	got, _ := cutText(t, whole, brief(how), 0)
	return got
}

func brief(how ending) excerptOptions {
	return excerptOptions{sizes: briefSizes, ending: how, omitRoutine: true}
}

func within(limit int64, how ending) excerptOptions {
	return excerptOptions{sizes: oneSize(limit), ending: how}
}

func randomOptions(random *rand.Rand) excerptOptions {
	limit := minExcerpt + random.Int64N(1+random.Int64N(8000))
	return excerptOptions{
		sizes:       pick(random, briefSizes, oneSize(limit)),
		ending:      pick(random, noFailure, interrupted, failed),
		omitRoutine: random.IntN(2) == 0,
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
		cutText(t, whole, within(minExcerpt+int64(limit), ending(how%3)), 0)
		cutText(t, strings.Repeat(whole, 1+int(briefSizes.whole)/(1+len(whole))), brief(ending(how%3)),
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
	e := &excerpter{text: panickingReader{text}, size: text.Size(), bounds: usualBounds, markerSize: 50}
	shown := e.cut(within(950, failed))
	equal(t, "the pieces", fmt.Sprint(shown.pieces, shown.incomplete), "[{0 300} {43293 43893}] true")
}

// letters returns a different word for each number.
func letters(n int) string {
	return string([]byte{'a' + byte(n%26), 'a' + byte(n/26%26), 'a' + byte(n/676%26)})
}

// expand returns count copies of a line. In each copy, # becomes the number of the copy, @ becomes
// a word that is unique to the copy, ♯ becomes #, and \n becomes a newline.
func expand(count int, line string) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintln(&lines, strings.NewReplacer("#", strconv.Itoa(i), "♯", "#", "@", letters(i), `\n`, "\n").Replace(line))
	}
	return lines.String()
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
			{"1,200 bytes, failed", within(1200, failed)},
			{"1,200 bytes, passed", within(1200, noFailure)},
			{"brief, failed", brief(failed)},
			{"brief, passed", brief(noFailure)},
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

func TestExcerptCutsNoShortLineBesideARun(t *testing.T) {
	whole := strings.Repeat("the first line\n", 50) + numberedLines(300) +
		strings.Repeat("the same line again\n", 100) + "end\n"
	for limit := minExcerpt; limit < minExcerpt+rounds(600); limit++ {
		got, _ := cutText(t, whole, within(int64(limit), noFailure), 0)
		for line := range strings.Lines(got) {
			holds(t, fmt.Sprintf("at %d, %q is a whole line", limit, line),
				markerPattern.MatchString(line) || strings.Contains("\n"+whole, "\n"+line), got)
		}
	}
}

func TestExcerptShortensALongLineFirst(t *testing.T) {
	long := strings.Repeat("x=1;", 20_000) + "\n"
	got, _ := cutText(t, "a:"+long+"short\nb:"+long+"c:"+long, within(briefSizes.most, noFailure), 0)
	contains(t, got, "a:x=1", "\nshort\nb:x=1", "\nc:x=1")
	holds(t, "the room is used", len(got) > int(briefSizes.most)*9/10, got)
}

func TestExcerptOfNoiseIsShortAfterAFailure(t *testing.T) {
	diff := "@@ -1,900 +1,900 @@\n" + strings.Repeat("-old and long enough\n+new and long enough\n", 900)
	for text, wantShort := range map[string]bool{numberedLines(50_000): true, diff: false} {
		got, _ := cutText(t, text, within(briefSizes.cut, failed), 0)
		holds(t, fmt.Sprintf("%d bytes of %.9q are few", len(got), text), (len(got) < int(briefSizes.cut)/4) == wantShort, got)
	}
}
