package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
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
		defer text.close()
		writeInPieces(random, text, whole)
		lost := text.lost()
		equal(t, "something is lost", lost.size() > 0, !exists(dir))
		equal(t, "memory covers a reply", lost.start >= maxReply/3 && (lost.size() == 0 || text.size-lost.end >= maxReply*2/3), true)
		for range 200 {
			start := random.Int64N(text.size)
			end := min(start+random.Int64N(3*chunkSize), text.size)
			want := whole[start:end]
			if start < lost.end {
				want = whole[start:max(start, min(end, lost.start))]
			}
			equal(t, "part", string(readSpan(text, span{start, end})), want)
		}
	}
}

func TestRunTranscriptKeepsItsLimit(t *testing.T) {
	random, files := rand.New(rand.NewPCG(7, 7)), newStore(t.TempDir())
	for round := 0; round < rounds(400) && !t.Failed(); round++ {
		text, limit, code := randomText(random), 1+random.IntN(1+random.IntN(8000)), round%2
		var whole, live strings.Builder
		start := &liveStart{out: &live, limit: limit / 3}
		o := newOutput(outputOptions{labelled: true, live: true, follower: io.MultiWriter(&whole, start)}, onPipe, files, shell{})
		writeInPieces(random, writerFunc(func(p []byte) { o.write(stderr, p) }), text)
		r := o.read(result{ExitCode: &code})
		r.printed = int64(start.printed)
		res := r.cut(limit)
		r.close()
		files.removeOwn()
		shown, _, _ := strings.Cut(withTrailer(result{Stdout: res.Stdout, ExitCode: &code}), "--- exit_code")
		equal(t, "the live part fits, and begins the whole", live.Len() <= limit/3 && strings.HasPrefix(shown, live.String()), true)
		equal(t, "unlabelled", strings.TrimSuffix(strings.ReplaceAll(whole.String(), "[stderr] ", ""), "\n"), strings.TrimSuffix(text, "\n"))
		equal(t, "fits, and is UTF-8", len(shown) <= limit && utf8.ValidString(shown), true)
		if !res.Truncated {
			equal(t, "text", shown, whole.String())
		} else if limit >= minExcerpt {
			checkExcerpt(t, shown, whole.String())
		}
	}
}

func TestRunOneStreamGetsWhatTheOtherLeaves(t *testing.T) {
	o := testOutput(t, numberedLines(5000)+"error: on stdout\n")
	o.write(stderr, []byte(numberedLines(700))) // 2,692 bytes, which is over half
	res := readCut(o, 1, 4000)
	equal(t, "stderr", res.Stderr+res.StderrFile, numberedLines(700))
	contains(t, res.Stdout, "error: on stdout\n")
}

func TestRunTranscriptKeepsLinesApart(t *testing.T) {
	var out strings.Builder
	k, long := &transcript{next: &out}, strings.Repeat("x", maxUnfinishedLine+1)
	for i, text := range []string{"a", "b\nc", "a\n" + long, "\n", "y", "d"} {
		k.write(stream(i%2), []byte(text))
	}
	k.flush()
	equal(t, "lines", strings.Replace(out.String(), long, "X", 1), "[stderr] b\n[stdout] aa\n[stdout] X\n[stderr] c\n[stderr] d\n[stdout] y\n")
}

func TestRunShares(t *testing.T) {
	for wanted, want := range map[[2]int64][2]int{
		{40, 60}: {40, 60}, {500, 10}: {90, 10}, {10, 500}: {10, 90}, {500, 500}: {50, 50}, {0, 1 << 40}: {0, 100},
	} {
		equal(t, fmt.Sprint(wanted), shares(wanted, 100), want)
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
		plant(scriptPrefix+"old.sh", 1, maxSavedAge+time.Hour): false,
		plant("shellproxy-notes.txt", 1, 2*maxSavedAge):        true,
	}
	if !onWindows { // where these files would not be sparse
		stays[plant(savedPrefix+"big.txt", maxSavedTotal/2, time.Hour)] = true
		stays[plant(savedPrefix+"beyond.txt", maxSavedTotal/2, 2*time.Hour)] = false
	}
	other := newStore(files.dir)
	other.scanned = time.Now()
	open := other.create() // as another shellproxy's idle job has
	defer open.remove()
	check(os.Chtimes(open.file.Name(), time.Time{}, time.Now().Add(-2*maxSavedAge)))
	stays[open.file.Name()] = true

	file := files.create()
	file.append([]byte("text"))
	own := must(file.path())
	file.keep()
	equal(t, "the new file exists", exists(own), true)
	stays[plant(savedPrefix+"later.txt", 1, 2*maxSavedAge)] = true // the folder is not listed again so soon
	files.create().remove()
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

func TestRunStoreBoundsUnreadOutput(t *testing.T) {
	files := newStore(t.TempDir())
	saved := func(text string) *savedFile {
		file := files.create()
		file.append([]byte(text))
		t.Cleanup(func() { file.remove() })
		return file
	}
	read := saved("read")
	readPath := must(read.path())
	read.keep()
	unread := saved("unread")
	equal(t, "room for the rest", files.reserve(maxSavedTotal-int64(len("unread"))), true) // as other jobs would
	equal(t, "the closed file and the open one exist", [2]bool{exists(readPath), exists(must(unread.path()))}, [2]bool{false, true})
	equal(t, "one more", saved("x").err, errStoreFull)
	unread.remove()
	equal(t, "once some is read", saved("x").err, nil)
}

func TestRunFileThatFillsTheDiskGoesAtOnce(t *testing.T) {
	o := testOutput(t, numberedLines(200_000))
	o.unread[stdout].file.file.Close() // so that the next write fails
	o.write(stdout, []byte(numberedLines(1000)))
	equal(t, "files", len(must(os.ReadDir(o.store.dir))), 0)
	res := readCut(o, 0, 1000)
	checkExcerpt(t, res.Stdout, numberedLines(200_000)+numberedLines(1000))
	equal(t, "file", res.StdoutFile, "")
	contains(t, strings.Join(res.Notes, ""), "The whole stdout could not be saved")
}

func TestRunResultsAddUpToTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	for round := 0; round < rounds(100) && !t.Failed(); round++ {
		whole := randomText(random)
		limit := 1 + random.IntN(1+random.IntN(2000))
		res := readCut(testOutput(t, whole), round%2, limit)
		equal(t, "fits", len(res.Stdout) <= limit, true)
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
			o := newOutput(outputOptions{}, onPipe, newStore(filepath.Join(t.TempDir(), "missing")), shell{})
			o.write(stdout, []byte(whole))
			res := readCut(o, code, limit)
			checkExcerpt(t, res.Stdout, whole)
			equal(t, "fits", len(res.Stdout) <= cmp.Or(limit, briefLarge), true)
			contains(t, strings.Join(res.Notes, ""), "could not be saved", "too long to search")
		}
	}
}

func TestRunTellsWhatIsReadOnPurpose(t *testing.T) {
	for command, want := range map[string]bool{
		"cat a": true, "make 2>&1 | tail -500": true, "cd x && git -C y diff\n": true, "sed -n '1p;5p' a;": true,
		"/usr/bin/grep a b 2>/dev/null": true, "Get-Content a.txt": true, "sh -c 'cd x; head a'": true, "git log \\\n --stat": true,
		"cat<a": true, "cat a; make": true, "for f in *; do head $f; done": true, "LC_ALL=C sudo sort a": true, "grep '>' a": true,
		"find . -exec cat {} +": true, "docker compose logs": true, "cat a >&2": true,

		"make": false, "go test ./diff": false, "./cat-test.sh": false, "make | tee log": false, "cargo test sort": false,
		"pytest -k 'a; cat b'": false, "sed -i s/a/b/ f && make": false, "cat a >b; make": false, "make # then; cat it": false,
		"git commit -m show": false, "cat >f <<E\nx\nE\nmake": false,
	} {
		equal(t, command, hasReader(command), want)
	}
}
