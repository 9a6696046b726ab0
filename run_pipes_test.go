package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"
)

// These tests cover reading a command's pipes.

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
