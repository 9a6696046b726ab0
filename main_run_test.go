package main

import (
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"
)

// These tests cover how the run subcommand prints its result, and writes --file.

func TestRunWritesAResultPieceByPiece(t *testing.T) {
	text := strings.Repeat("中\x01\"<😀\u2028", readSize/4)
	res := result{Stdout: text, Stderr: `"stderr": "` + text, Notes: []string{`"stdout": "`}}
	var got strings.Builder
	check(writeResult(&got, res))
	equal(t, "JSON", got.String(), string(encodeJSON(res, "  ")))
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
		holds(t, "the live part fits", live.Len() <= limit/3, live.String())
		holds(t, "the live part begins the result", strings.HasPrefix(shown, live.String()), shown)
		unlabelled := strings.ReplaceAll(whole.String(), "[stderr] ", "")
		equal(t, "unlabelled", strings.TrimSuffix(unlabelled, "\n"), strings.TrimSuffix(text, "\n"))
		holds(t, "fits, and is UTF-8", len(shown) <= limit && utf8.ValidString(shown), shown)
		if !res.Truncated {
			equal(t, "text", shown, whole.String())
		} else if limit >= minExcerpt {
			checkExcerpt(t, shown, whole.String())
		}
	}
}
