//go:build unix

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"testing"
	"time"
)

// These tests run wslWrapper behind a stand-in for wsl.exe.

// wslRunner returns a runner that behaves as on Windows, with a fake wsl.exe that runs the rest of
// its command line. So the real wrapper script and the encoding of its input are tested on Linux.
func wslRunner(t *testing.T, w workplace) *runner {
	linuxOnly(t)
	need(t, "setsid", "setpriv")
	// Handle SIGINT, as the program does. Otherwise, if the tests were started with &, their
	// commands would inherit an ignored SIGINT.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt)
	t.Cleanup(func() { signal.Stop(signals) })
	if !exists(w.path("wsl.exe")) {
		check(os.Chmod(string(w), 0o777))
		check(os.WriteFile(w.path("child"), must(os.ReadFile(must(os.Executable()))), 0o755))
		writeFakeProgram(w, "wsl.exe", fakeWSL)
		writeFakeProgram(w, "wslpath", `printf '%s\n' "$2"`)
	}
	vars := append(testVariables(string(w)), "PATH="+string(w)+":"+os.Getenv("PATH"))
	r := &runner{store: newStore(string(w)), processes: newProcessManager()}
	debian := func() distribution { return distribution{"Debian", true} }
	r.machine = machine{newEnvironment("windows", vars), debian}
	return r
}

// fakeWSL is a script that imitates wsl.exe. It overwrites some variables. It starts in the Linux
// home, as WSL does when it cannot translate a directory. It runs as a user who may not reopen its
// pipes. When its first process exits, it kills the cat processes in that process's group, as WSL
// would by closing its relay.
const fakeWSL = `shift
export HOME="${0%/*}" USER=linux LANG=C.UTF-8 PATH="${0%/*}:/usr/bin:/bin:/mnt/c/nodejs"
cd
if [ "$(id -u)" = 0 ]; then
	set -- setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
else
	chmod 0 /dev/stdout /dev/stderr
fi
setsid sh -c 'echo $$ >"group$PPID"; exec "$@"' sh "$@"
code=$?
read -r group <"group$$"
grep -lsE "\((cat|child)\) . [0-9]* $group " /proc/[0-9]*/stat | cut -d/ -f3 | xargs -r kill -s KILL 2>/dev/null
exit $code`

func startInWSL(t *testing.T, w workplace, call invocation, stdin io.Reader) *execution {
	req := request{
		settings:      settings{Shell: "wsl", StripANSI: true},
		invocation:    call,
		outputOptions: keepBoth,
		stdin:         stdin,
	}
	return startIn(t, wslRunner(t, w), req)
}

// runInWSL runs a command that has no input, and returns its result.
func runInWSL(t *testing.T, w workplace, call invocation) result {
	return awaitResult(startInWSL(t, w, call, nil))
}

// These tests are not parallel: a script that is being written while another
// test forks cannot be run.
func TestDetectWSLWrapperRunsTheCommand(t *testing.T) {
	w := newWorkplace(t)
	check(os.Mkdir(w.path("a *b"), 0o755))
	res := runInWSL(t, w, invocation{
		command: `echo "${PWD##*/}" 'q\n' $A; cat; echo e >&2; exit 7`,
		dir:     "~/a *b",
		env:     []string{"A=值"},
	})
	equal(t, "result", [3]string{res.Stdout, res.Stderr, strings.Join(res.Notes, "")},
		[3]string{"a *b q\\n 值\n", "e\n", ""})
	equal(t, "exit code", *res.ExitCode, 7)

	res = runInWSL(t, w, invocation{command: "echo ran", dir: "/nowhere"})
	equal(t, "in a missing directory", *res.ExitCode, statusFailed)
	contains(t, res.Stdout+"|"+res.Stderr, "|shellproxy: WSL cannot work in /nowhere")

	res = runInWSL(t, w, invocation{command: "kill -INT $$; echo ignored", dir: "~"})
	equal(t, "after SIGINT", *res.ExitCode, 130)
}

func TestDetectWSLWrapperLetsACommandOpenItsOutputs(t *testing.T) {
	w := newWorkplace(t)
	const command = "set -e; echo a >/dev/stderr; echo b | tee /dev/stdout; echo c >&2"
	res := runInWSL(t, w, invocation{command: command, dir: "~"})
	equal(t, "apart", fmt.Sprint(*res.ExitCode, res.Stdout, res.Stderr), "0b\nb\na\nc\n")
	res = runInWSL(t, w, invocation{command: command, dir: "~", joined: true})
	contains(t, res.withTrailer(), "a\nb\nb\nc\n--- exit_code: 0 |", "shell: wsl")
	equal(t, "joined", res.Stdout+res.Stderr, "a\nb\nb\nc\n")
}

func TestDetectWSLWrapperLosesNothingToASlowReader(t *testing.T) {
	w := newWorkplace(t)
	// Each output fits in the pipes on its way, so the shell exits while the reader is still blocked.
	for command, lines := range map[string]int{
		"seq 20000":            20000,
		"seq 15000; sleep 5 &": 15000,
		"seq 20000 >&2; timeout --foreground 60 yes >&2 &": 20000,
	} {
		var text bytes.Buffer
		req := request{settings: settings{Shell: "wsl"}, invocation: invocation{command: command, dir: "~"}}
		req.tee = func(_ stream, more []byte) {
			if text.Len() == 0 {
				time.Sleep(time.Second) // this is the slow reader
			}
			text.Write(more)
		}
		awaitResult(startIn(t, wslRunner(t, w), req))
		holds(t, command, strings.HasPrefix(text.String(), numberedLines(lines)), text.String())
	}
}

func TestDetectWSLWrapperSetsUpTheEnvironment(t *testing.T) {
	w := newWorkplace(t)
	check(os.MkdirAll(w.path("go/bin"), 0o755))
	path := runInWSL(t, w, invocation{command: "echo $PATH", dir: "~"}).Stdout
	holds(t, "go/bin before the Windows folders", regexp.MustCompile(`/go/bin:(.*:)?/mnt/c/nodejs\n`).MatchString(path), path)
	lacks(t, path, ".cargo")

	call := invocation{command: `echo "$HOME|${USER-none}|$LANG|$PATH|${!SHELLPROXY_ENTRY@}"`, dir: "~"}
	call.env = []string{"HOME=/tmp/a *b", "USER", "LANG=C", "PATH=/only"}
	equal(t, "the caller's variables", runInWSL(t, w, call).Stdout, "/tmp/a *b|none|C|/only|\n")

	srv := newServer(settings{Shell: "wsl", OutputMode: modeBrief}, wslRunner(t, w))
	c := connectInProcess(t, srv)
	contains(t, c.reply(c.begin("run_command", args{"command": "notepad", "cwd": "~"})).text(),
		"not found\n[note]", ".exe", "exit_code: 127")
}

func TestDetectWSLWrapperNeverRunsInAnotherDirectory(t *testing.T) {
	w := newWorkplace(t)
	t.Chdir(string(w))
	equal(t, "a directory that translates", runInWSL(t, w, invocation{command: "pwd"}).Stdout, must(os.Getwd())+"\n")
	for _, wslpath := range []string{"echo /; exit 1", "exit 0", "echo /nowhere"} {
		writeFakeProgram(w, "wslpath", wslpath)
		res := runInWSL(t, w, invocation{command: "echo ran"})
		equal(t, wslpath, fmt.Sprint(*res.ExitCode, res.Stdout, res.Notes), "125[]")
		contains(t, res.Stderr, "nothing was run", must(os.Getwd()))
	}
}

func TestDetectWSLExplainsItsOwnFailures(t *testing.T) {
	w := newWorkplace(t)
	res := runInWSL(t, w, invocation{command: "child live it >/dev/null 2>&1 & printf e >&2", dir: string(w)})
	equal(t, "stderr", res.Stderr, "e")
	contains(t, strings.Join(res.Notes, ""), "left running", "set background")

	writeFakeProgram(w, "wsl.exe", "echo The virtual machine could not be started.; exit 255")
	contains(t, strings.Join(runInWSL(t, w, invocation{command: "true"}).Notes, ""), "shell to cmd")
	writeFakeProgram(w, "wsl.exe", "cd; exec child live stuck")
	j := startInWSL(t, w, invocation{command: "true"}, nil)
	j.stop(errTimeout)
	contains(t, strings.Join(awaitResult(j).Notes, ""), "shell to cmd")
}

func TestDetectWSLWrapperPassesEveryByte(t *testing.T) {
	w := newWorkplace(t)
	input := []byte(".\n\\c%s -n\n")
	for i := range 3 * inputChunk {
		input = append(input, byte(i))
	}
	res := awaitResult(startInWSL(t, w, invocation{command: "cat >got", dir: string(w)}, bytes.NewReader(input)))
	equal(t, "exit code", *res.ExitCode, 0)
	equal(t, "input", string(must(os.ReadFile(w.path("got")))), string(input))
}

func TestDetectWSLWrapperEndsTheTreeWithTheLifeline(t *testing.T) {
	w := newWorkplace(t)
	unread := bytes.NewReader(make([]byte, 1<<20))
	const command = "child ignore - live stubborn & (setsid child live daemon &); child live plain"
	j := startInWSL(t, w, invocation{command: command, dir: string(w)}, unread)
	w.awaitAlive(t, "stubborn", "daemon", "plain")
	j.pipes.input.close() // we send no signal, since a signal could not reach into WSL
	w.awaitGone(t, "stubborn", "daemon", "plain")
	equal(t, "exit code", *awaitResult(j).ExitCode, 143)
}

func TestDetectWSLWrapperWaitsForASlowCat(t *testing.T) {
	w := newWorkplace(t)
	wslRunner(t, w).close()
	// This cat pauses between each read and its write, with nothing left in its pipe.
	writeFakeProgram(w, "cat", "exec child slowcopy 900ms")
	for _, command := range []string{"echo last; echo error >&2", "child await never & echo last; echo error >&2"} {
		res := runInWSL(t, w, invocation{command: command, dir: "~"})
		equal(t, command, res.Stdout+res.Stderr, "last\nerror\n")
	}
	w.touch("never")
}

func TestDetectWSLDropsItsOwnWarningsAboutPath(t *testing.T) {
	w := newWorkplace(t)
	wslRunner(t, w).close()
	writeFakeProgram(w, "wsl.exe", `printf "wsl: Failed to translate '%s'\n" Y: Z: >&2;`+fakeWSL)
	for _, joined := range []bool{false, true} {
		res := runInWSL(t, w, invocation{command: "echo own >&2", dir: "~", joined: joined})
		equal(t, "output", res.Stdout+res.Stderr, "own\n")
		equal(t, "notes", strings.Count(notesOf(res), "Windows PATH"), 1)
	}
}
