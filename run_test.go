package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// wholeFamily returns a command that starts children in each way that can be
// followed on this system, and their names.
func wholeFamily(t *testing.T) (command string, names []string) {
	if onWindows {
		return "child spawn - live orphan & cmd /c child live plain", []string{"orphan", "plain"}
	}
	command = "child ignore - live stubborn & env -i \"$(command -v child)\" live unmarked & (set -m; child live regrouped >/dev/null 2>&1 &); "
	names = []string{"stubborn", "unmarked", "regrouped", "plain"}
	if runtime.GOOS == "linux" {
		need(t, "setsid")
		command += "(setsid child live daemon >/dev/null 2>&1 &); shellproxy run '(setsid child live nested >/dev/null 2>&1 &)' >/dev/null; "
		names = append(names, "daemon", "nested")
	}
	return command + "child live plain; :", names
}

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
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	start(t, cmd)
	// Small enough to arrive whole, and long enough for a first byte to show that it has.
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
			command, names := wholeFamily(t)
			bystander := w.command("run", "child live bystander")
			start(t, bystander)
			cmd, out := w.command("run", "printf before; "+command), new(strings.Builder)
			cmd.Stdout = out
			start(t, cmd)
			w.awaitAlive(t, append(names, "bystander")...)
			cmd.Process.Signal(sig)
			cmd.Wait()

			var res result
			check(json.Unmarshal([]byte(out.String()), &res))
			equal(t, "stdout", res.Stdout, "before")
			equal(t, "exit code and status", [2]int{*res.ExitCode, cmd.ProcessState.ExitCode()}, [2]int{128 + int(sig), 128 + int(sig)})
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
	command, names := wholeFamily(t)
	cmd := w.command("run", command)
	start(t, cmd)
	w.awaitAlive(t, names...)
	awaitGuard(t, cmd.Process.Pid, 1)
	cmd.Process.Kill()
	w.awaitGone(t, names...)
}

func TestRunStopsWhenStdoutCloses(t *testing.T) {
	unixOnly(t)
	for name, command := range map[string]string{"quiet": "child live it", "writing": "child live it & child await it; yes"} {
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

func TestRunLosesNothingToASlowReader(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	// More than our stdout's pipe holds, so that the rest waits in the command's.
	cmd := w.command("run", "--output", "text", "seq 17000; child live holder &")
	cmd.Stderr = nil
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	time.Sleep(lingerLimit + 2*lingerSilence) // the slowness itself
	equal(t, "stdout", string(must(io.ReadAll(out))), numberedLines(17000))
	equal(t, "error", cmd.Wait(), nil)
}

func TestRunLosesNothingOfAChildToASlowReader(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	// The child fills our stdout and its own pipe before the shell exits, and has much more to write.
	cmd := w.command("run", "--output", "text", "seq 100000 & child await full")
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	first := make([]byte, 1)
	must(out.Read(first))
	w.touch("full")
	time.Sleep(lingerLimit + 2*lingerSilence) // the slowness itself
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
	res := connect(t, w).result("run_command", args{"command": "wc -c <<'E' | tr -d ' '\n" + strings.Repeat("x", 300_000) + "\nE\ncat", "stdin": "input"})
	equal(t, "stdout", res.Stdout, "300001\ninput")
	equal(t, "files left", len(must(os.ReadDir(string(w)))), 0)
}

func TestRunTyping(t *testing.T) {
	var typed typedLine
	equal(t, "keys", string(typed.keys([]byte("a\nb\r")))+string(typed.keys([]byte("\n\n\x03"))), "a\rb\r\r\x03")
	line := []byte(strings.Repeat("x", maxTypedLine))
	equal(t, "a full line overruns", typed.overruns(line), false)
	equal(t, "one more byte overruns", typed.overruns(line[:1]), true)
	equal(t, "a corrected line overruns", new(typedLine).overruns(append(line, deleteByte, 'y')), false)
}

func TestRunInputKeepsItsOrderWhenASendGivesUp(t *testing.T) {
	theirs, ours, err := os.Pipe()
	check(err)
	defer theirs.Close()
	in := newInput(ours, pipeWriter{ours})
	defer in.close()
	always := context.Background()
	briefly, giveUp := context.WithCancel(always)
	in.send(always, inputPiece{data: []byte(strings.Repeat("x", 2*maxPipe) + "A")}) // it blocks the queue
	in.send(always, inputPiece{data: []byte("B")})
	third := in.send(briefly, inputPiece{data: []byte("C")})
	for line := range strings.Lines(numberedLines(100)) {
		in.send(always, inputPiece{data: []byte(line)})
	}
	in.send(always, inputPiece{data: []byte("D"), isLast: true})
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
	x := &execution{link: directLink{}, outputs: []*output{testOutput(t, "")}}
	x.pipes.outputs = []*outputPipe{{stream: stdout, file: ours}}
	halted := &readers{halt: func() {}, done: make(chan struct{})} // before they had read anything
	close(halted.done)
	x.finishReading(context.Background(), halted)
	equal(t, "stdout", readCut(x.output(), 0, maxReply).Stdout, "last words")
}
