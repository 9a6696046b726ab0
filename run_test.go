package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"
)

// These tests cover a command's life, from its start to its stop.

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
				holds(t, "the process has ended", !isAlive(w.path(name)), w.path(name))
			}
			holds(t, "the bystander is alive", isAlive(w.path("bystander")), w.path("bystander"))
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
			holds(t, "the process has ended", !isAlive(w.path("it")), w.path("it"))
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

func TestRunLongCommand(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	w := newWorkplace(t)
	command := "wc -c <<'E' | tr -d ' '\n" + strings.Repeat("x", 300_000) + "\nE\ncat"
	res := connect(t, w).result("run_command", args{"command": command, "stdin": "input"})
	equal(t, "stdout", res.Stdout, "300001\ninput")
	equal(t, "files left", len(must(os.ReadDir(string(w)))), 0)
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
