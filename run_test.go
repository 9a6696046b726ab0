package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"
)

// This file tests running a command on every system: stopping it, reading its output,
// writing its input, and storing and cutting its text.

// commandWithChildren returns a command that starts one child in each way that shellproxy can track on this
// system, and the names of those children.
func commandWithChildren(t *testing.T) (command string, names []string) {
	if onWindows {
		return "child spawn - live orphan & cmd /c child live plain", []string{"orphan", "plain"}
	}
	command = "child ignore - live stubborn & env -i \"$(command -v child)\" live unmarked & " +
		"(set -m; child live regrouped >/dev/null 2>&1 &); "
	names = []string{"stubborn", "unmarked", "regrouped", "plain"}
	if runtime.GOOS == "linux" {
		need(t, "setsid")
		command += "(setsid child live daemon >/dev/null 2>&1 &); " +
			"shellproxy run '(setsid child live nested >/dev/null 2>&1 &)' >/dev/null; "
		names = append(names, "daemon", "nested")
	}
	return command + "child live plain; :", names
}

// start starts cmd, and kills it when the test ends.
func start(t *testing.T, cmd *exec.Cmd) {
	check(cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Kill()
		cmd.Wait()
	})
}

func TestStripPrintsWhatItHoldsAtASignal(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	cmd := newWorkplace(t).command("strip")
	in := must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	// The text is small enough to arrive in one read, and long enough that strip prints some of it
	// at once. So the first byte of output shows that all the text has arrived.
	text := strings.Repeat("a\n", pipeRows+10)
	must(io.WriteString(in, text))
	must(out.Read(make([]byte, 1)))
	check(cmd.Process.Signal(syscall.SIGTERM))
	equal(t, "the rest", string(must(io.ReadAll(out))), text[1:])
	cmd.Wait()
	equal(t, "status", cmd.ProcessState.ExitCode(), 143)
}

func TestRunSignalEndsTheTree(t *testing.T) {
	unixOnly(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			command, names := commandWithChildren(t)
			bystander := w.command("run", "child live bystander")
			start(t, bystander)
			cmd := w.command("run", "printf before; "+command)
			out := new(strings.Builder)
			cmd.Stdout = out
			start(t, cmd)
			w.awaitAlive(t, append(names, "bystander")...)
			cmd.Process.Signal(sig)
			cmd.Wait()

			var res result
			check(json.Unmarshal([]byte(out.String()), &res))
			equal(t, "stdout", res.Stdout, "before")
			equal(t, "exit code", *res.ExitCode, 128+int(sig))
			equal(t, "status", cmd.ProcessState.ExitCode(), 128+int(sig))
			contains(t, strings.Join(res.Notes, ""), sig.String())
			for _, name := range names {
				equal(t, name+" is alive", isAlive(w.path(name)), false)
			}
			equal(t, "the bystander is alive", isAlive(w.path("bystander")), true)
		})
	}
}

func TestRunKilledLeavesNoStrays(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	command, names := commandWithChildren(t)
	cmd := w.command("run", command)
	start(t, cmd)
	w.awaitAlive(t, names...)
	awaitGuard(t, cmd.Process.Pid, 1)
	cmd.Process.Kill()
	w.awaitGone(t, names...)
}

func TestRunStopsWhenStdoutCloses(t *testing.T) {
	unixOnly(t)
	for name, command := range map[string]string{
		"quiet":   "child live it",
		"writing": "child live it & child await it; yes",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			cmd := w.command("run", "--timeout", "0", "--stream", command)
			out := must(cmd.StdoutPipe())
			start(t, cmd)
			w.awaitAlive(t, "it")
			out.Close()
			cmd.Wait()
			equal(t, "status", cmd.ProcessState.ExitCode(), 141)
			equal(t, "alive", isAlive(w.path("it")), false)
		})
	}
}

func TestRunStopsThoughNoOneReads(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	cmd := w.command("run", "--output", "text", "child live it & yes")
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	w.awaitAlive(t, "it")
	must(out.Read(make([]byte, 1)))
	cmd.Process.Signal(syscall.SIGTERM)
	cmd.Wait()
	equal(t, "status", cmd.ProcessState.ExitCode(), 143)
	w.awaitGone(t, "it")
}

func TestRunWritesTheFileThoughNoOneReads(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	// One line that is larger than a pipe blocks shellproxy as soon as it is printed.
	cmd := w.command("run", "--stream", "--file", "result.json", "printf '%02000000d\\n' 0; child await never")
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	must(out.Read(make([]byte, 1)))
	cmd.Process.Signal(syscall.SIGTERM)
	cmd.Wait()
	equal(t, "status", cmd.ProcessState.ExitCode(), 143)
	contains(t, readFile(t, w.path("result.json")), `"exit_code": 143`, `"stdout": "0000`)
}

func TestRunLosesNothingToASlowReader(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	// The output is larger than shellproxy's stdout pipe, so the rest waits in the command's pipe.
	cmd := w.command("run", "--output", "text", "seq 17000; child live holder &")
	cmd.Stderr = nil
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	time.Sleep(lingerLimit + 2*lingerSilence) // this is the slow reader
	equal(t, "stdout", string(must(io.ReadAll(out))), numberedLines(17000))
	equal(t, "error", cmd.Wait(), nil)
}

func TestRunLosesNoChildOutputToASlowReader(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	// The child fills shellproxy's stdout and its own pipe before the shell exits, and has much more to write.
	cmd := w.command("run", "--output", "text", "seq 100000 & child await full")
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	first := make([]byte, 1)
	must(out.Read(first))
	w.touch("full")
	time.Sleep(lingerLimit + 2*lingerSilence) // this is the slow reader
	equal(t, "stdout", string(first)+string(must(io.ReadAll(out))), numberedLines(100_000))
}

func TestRunWritesAResultPieceByPiece(t *testing.T) {
	text := strings.Repeat("中\x01\"<😀\u2028", readSize/4)
	res := result{Stdout: text, Stderr: `"stderr": "` + text, Notes: []string{`"stdout": "`}}
	var got strings.Builder
	check(writeResult(&got, res))
	equal(t, "JSON", got.String(), string(encodeJSON(res, "  ")))
}

func TestRunLongCommand(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	command := "wc -c <<'E' | tr -d ' '\n" + strings.Repeat("x", 300_000) + "\nE\ncat"
	res := connect(t, w).result("run_command", args{"command": command, "stdin": "input"})
	equal(t, "stdout", res.Stdout, "300001\ninput")
	equal(t, "files left", len(must(os.ReadDir(string(w)))), 0)
}

func TestRunTyping(t *testing.T) {
	k := keyboard{pty: new(pty)}
	equal(t, "keys", string(k.keys([]byte("a\nb\r")))+string(k.keys([]byte("\n\n\x03"))), "a\rb\r\r\x03")
	var typed typedLine
	line := []byte(strings.Repeat("x", maxTypedLine))
	equal(t, "a full line overflows", typed.overflows(line), false)
	equal(t, "one more byte overflows", typed.overflows(line[:1]), true)
	equal(t, "a corrected line overflows", new(typedLine).overflows(append(line, deleteByte, 'y')), false)
}

func TestRunInputKeepsItsOrderWhenASendGivesUp(t *testing.T) {
	theirs, ours, err := os.Pipe()
	check(err)
	defer theirs.Close()
	in := newInput(ours, nil)
	in.start(func() {})
	defer in.close()
	background := context.Background()
	cancellable, giveUp := context.WithCancel(background)
	in.send(background, inputPiece{data: []byte(strings.Repeat("x", 2*maxPipeSize) + "A")}) // it blocks the queue
	in.send(background, inputPiece{data: []byte("B")})
	third := in.send(cancellable, inputPiece{data: []byte("C")})
	for line := range strings.Lines(numberedLines(100)) {
		in.send(background, inputPiece{data: []byte(line)})
	}
	in.send(background, inputPiece{data: []byte("D"), isLast: true})
	giveUp()
	equal(t, "the send that gave up", <-third, delivery{0, context.Canceled})
	equal(t, "input", strings.ReplaceAll(string(must(io.ReadAll(theirs))), "x", ""), "AB"+numberedLines(100)+"D")
}

func TestRunResultFileIsReplacedInOneStep(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	check(os.WriteFile(w.path("result"), []byte("the old result"), 0o600))
	reader := must(os.Open(w.path("result")))
	defer reader.Close()
	check(w.command("run", "--file", "result", "echo new").Run())
	equal(t, "what an earlier reader sees", string(must(io.ReadAll(reader))), "the old result")
	contains(t, readFile(t, w.path("result")), `"new\n"`)
}

func TestRunTakesWhatIsLeftInAPipe(t *testing.T) {
	ours, theirs, err := os.Pipe()
	check(err)
	defer ours.Close()
	defer theirs.Close()
	must(theirs.WriteString("last words"))
	var taken string
	p := pipes{
		outputs:     []*outputPipe{{stream: stdout, file: ours}},
		stopReaders: func() {},
		readersDone: make(chan struct{}),
	}
	p.write = func(_ stream, data []byte) { taken += string(data) }
	close(p.readersDone) // as if the readers were stopped before they read anything
	p.finishReading(context.Background())
	equal(t, "stdout", taken, "last words")
}

func TestRunNoticesAQuestion(t *testing.T) {
	for line, want := range map[string]bool{
		"Ok to proceed? (y) ": true, "Password: ": true, "? Pick one > ": true, ">>> ": true, "db=> ": true,
		"(gdb) ": true, "package name: (shop) ": true, "Overwrite [Y/n] ": true, "root@box:/# ": true,
		"box% ": true, "bash-5.2# ": true, "是否继续？": true,
		"Press any key to continue . . . ": true, "--Type <RET> for more, q to quit, c to continue without paging--": true,

		"": false, "compiling": false, "Downloading...": false, " 42% ": false, "[=====>": false, "#### ": false,
		"Building: [###   ]": false, "Step: (3/9)": false, "Linking (release)": false, "<p>hi</p>": false,
	} {
		equal(t, line, afterSilence(pipeJob(t, ""), line) != "", want)
	}
	j := pipeJob(t, "")
	j.says("Password: ")
	j.pipes.clock.pause()
	j.pipes.clock.lastWrite = j.pipes.clock.elapsed() - promptSilence + 1
	equal(t, "before the silence", j.describeWaiting(""), "")
}

// afterSilence makes a job write text and then be silent. It returns what the job seems to be waiting for.
func afterSilence(j *job, text string) string {
	j.says(text)
	j.pipes.clock.lastWrite -= promptSilence
	return j.describeWaiting("answer it")
}

func TestRunNoticesWhatAProgramWaitsFor(t *testing.T) {
	j := pipeJob(t, "")
	j.says("first\nName: ")
	readRunning(j)
	contains(t, afterSilence(j, ""), `"Name:": answer it`)
	j.answeredAt.Store(j.activity().bytes)
	equal(t, "after its answer", afterSilence(j, ""), "")
	contains(t, afterSilence(j, "Ann\n\x1b[?1049h"), "needs a terminal")
	equal(t, "after the full screen", afterSilence(j, "\x1b[?1049l"), "")
	contains(t, afterSilence(j, "\x1b[24;1Hstatus\x1b[1;1H"), "needs a terminal")
}

func TestRunNoticesTheSelection(t *testing.T) {
	const alternate = "\x1b[?1049h\x1b[H"
	for drawn, want := range map[string]string{
		"a\r\n  \x1b[7m香蕉 b\x1b[27m c\x1b[2;3H":            "&{2 3 [香蕉 b]}",
		"\x1b[1;7mone\x1b[m\r\ntwo\x1b[Hone\r\n\x1b[7mtwo": "&{2 4 [two]}",
		"\x1b[38;5;7ma\x1b[48;2;7;7;7mb\x1b[38;5;0;7mc":    "&{1 4 [c]}",
		"\x1b[7mabcd\x1b[m\x1b[1;3H\x1b[Kxy":               "&{1 5 [ab]}",
		"x\x1b[7mabc\x1b[m\x1b[H\x1b[P":                    "&{1 1 [abc]}",
		"\x1b[7m1\r\n2\r\n3\r\n4\r\n5\x1b[4H":              "&{4 1 [3 4 5]}",
		"\x1b[38:2::1:2:7ma\x1b[7mb\x1b[4:0;38:2::0:0:0mc": "&{1 4 [bc]}",
		"a\x1b[0;38;2;1;2;3;48;2;4;5;6;7mb":                "&{1 3 [b]}",
		"\x1b[7mgone\x1b[m\x1b[2J":                         "&{1 5 []}",
		"\x1b[7mgone\x1b[?1049l":                           "<nil>",
	} {
		for _, pieces := range [][]string{{alternate + drawn}, bytewise(alternate + drawn)} {
			c := newCleaner(onTerminal, io.Discard)
			for _, piece := range pieces {
				io.WriteString(c, piece)
			}
			equal(t, fmt.Sprintf("%q", drawn), fmt.Sprint(c.selection()), want)
		}
	}
}

func numberedLines(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

// writeInPieces writes text in pieces of random size. Like a cleaner, it never splits a character.
func writeInPieces(random *rand.Rand, w io.Writer, text string) {
	for rest := []byte(text); len(rest) > 0; {
		piece := clip(rest, utf8.UTFMax+random.IntN(3000))
		w.Write(piece)
		rest = rest[len(piece):]
	}
}

var keepBoth = outputOptions{keeps: [3]bool{stdout: true, stderr: true}}

// testOutput returns the output of a command without a terminal that has written text to stdout.
func testOutput(t testing.TB, text string) *output {
	o := newOutput(keepBoth, onPipe, newStore(t.TempDir()))
	t.Cleanup(o.close)
	o.write(stdout, []byte(text))
	return o
}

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

func TestRunSpoolReadsBackAnyPart(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	whole := numberedLines(300_000)
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		text := newSpool(newStore(dir), 0)
		defer text.close()
		writeInPieces(random, text, whole)
		lost := text.lost()
		equal(t, "something is lost", lost.size() > 0, !exists(dir))
		equal(t, "enough of the beginning is kept", lost.start >= maxReply/3, true)
		equal(t, "enough of the end is kept", lost.size() == 0 || text.size-lost.end >= maxReply*2/3, true)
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
	random := rand.New(rand.NewPCG(7, 7))
	files := newStore(t.TempDir())
	for round := 0; round < rounds(400) && !t.Failed(); round++ {
		text := randomText(random)
		limit := 1 + random.IntN(1+random.IntN(8000))
		code := round % 2
		var whole, live strings.Builder
		p := &resultPrinter{format: formatStream, limit: limit, out: [2]io.Writer{&live}}
		options := p.outputOptions(false)
		options.tee = func(s stream, text []byte) {
			p.printStream(s, text)
			if s == transcript {
				whole.Write(text)
			}
		}
		o := newOutput(options, onPipe, files)
		writeInPieces(random, writerFunc(func(p []byte) { o.write(stderr, p) }), text)
		r := o.read(result{ExitCode: &code}, allRows)
		res := p.cut(*r)
		r.close()
		files.removeOwn()
		shown, _, _ := strings.Cut(result{Stdout: res.Stdout, ExitCode: &code}.withTrailer(), "--- exit_code")
		equal(t, "the live part fits", live.Len() <= limit/3, true)
		equal(t, "the live part begins the result", strings.HasPrefix(shown, live.String()), true)
		unlabelled := strings.ReplaceAll(whole.String(), "[stderr] ", "")
		equal(t, "unlabelled", strings.TrimSuffix(unlabelled, "\n"), strings.TrimSuffix(text, "\n"))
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
	l := &labeller{next: &out}
	long := strings.Repeat("x", maxUnfinishedLine+1)
	for i, text := range []string{"a", "b\nc", "a\n" + long, "\n", "y", "d"} {
		l.write(stream(i%2), []byte(text))
	}
	l.flush()
	equal(t, "lines", strings.Replace(out.String(), long, "X", 1),
		"[stderr] b\n[stdout] aa\n[stdout] X\n[stderr] c\n[stderr] d\n[stdout] y\n")
}

func TestRunShares(t *testing.T) {
	for wanted, want := range map[[2]int64][2]int{
		{40, 60}: {40, 60}, {500, 10}: {90, 10}, {10, 500}: {10, 90}, {500, 500}: {50, 50}, {0, 1 << 40}: {0, 100},
	} {
		equal(t, fmt.Sprint(wanted), shares(wanted, 100), want)
	}
}

func TestRunStoreRemovesOnlyItsOwnFiles(t *testing.T) {
	files := newStore(t.TempDir())
	create := func(name string, size int64, age time.Duration) string {
		path := filepath.Join(files.dir, name)
		check(os.WriteFile(path, nil, 0o600))
		check(os.Truncate(path, size))
		check(os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		return path
	}
	stays := map[string]bool{
		create(savedPrefix+"old.txt", 1, maxSavedAge+time.Hour): false,
		create(savedPrefix+"new.txt", 1, time.Minute):           true,
		create(scriptPrefix+"old.sh", 1, maxSavedAge+time.Hour): false,
		create("shellproxy-notes.txt", 1, 2*maxSavedAge):        true,
	}
	if !onWindows { // on Windows these files would not be sparse
		stays[create(savedPrefix+"big.txt", maxSavedTotal/2, time.Hour)] = true
		stays[create(savedPrefix+"beyond.txt", maxSavedTotal/2, 2*time.Hour)] = false
	}
	other := newStore(files.dir)
	other.lastScan = time.Now()
	open := other.create() // like the file of an idle job in another shellproxy
	defer open.close()
	check(os.Chtimes(open.file.Name(), time.Time{}, time.Now().Add(-2*maxSavedAge)))
	stays[open.file.Name()] = true

	file := files.create()
	file.append([]byte("text"))
	own := must(file.publish())
	file.close()
	equal(t, "the new file exists", exists(own), true)
	stays[create(savedPrefix+"later.txt", 1, 2*maxSavedAge)] = true // the folder is not listed again so soon
	files.create().close()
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
	o.unread[stdout].file.size = maxSavedFile - 4 // as if it were almost full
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
		t.Cleanup(func() { file.close() })
		return file
	}
	read := saved("read")
	readPath := must(read.publish())
	read.close()
	unread := saved("unread")
	equal(t, "room for the rest", files.reserve(maxSavedTotal-int64(len("unread"))), true) // as if for other jobs
	equal(t, "the closed file exists", exists(readPath), false)
	equal(t, "the open file exists", exists(unread.file.Name()), true)
	equal(t, "one more", saved("x").err, errStoreFull)
	unread.close()
	equal(t, "once some is read", saved("x").err, nil)
}

func TestRunRemovesASavedFileWhenTheDiskIsFull(t *testing.T) {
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
			o := newOutput(keepBoth, onPipe, newStore(filepath.Join(t.TempDir(), "missing")))
			o.write(stdout, []byte(whole))
			res := readCut(o, code, limit)
			checkExcerpt(t, res.Stdout, whole)
			equal(t, "fits", len(res.Stdout) <= cmp.Or(limit, int(briefSizes.most)), true)
			contains(t, strings.Join(res.Notes, ""), "could not be saved", "too long to search")
		}
	}
}

func TestRunReadsATerminalOnceMoreAfterEIO(t *testing.T) {
	failed := false
	read := func(buffer []byte) (int, error) {
		if !failed {
			failed = true
			return 0, &fs.PathError{Op: "read", Err: syscall.EIO}
		}
		return copy(buffer, "last"), nil
	}
	equal(t, "bytes", must(readPastEIO(read, make([]byte, 9))), len("last"))
}
