//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// This file has the runner's tests that need Unix: process trees, the guard and limits on
// processes. It also tests wslWrapper, with a fake wsl.exe.

// awaitGuard waits until the shellproxy with the given pid has started its guard. shells is the
// number of its other children.
func awaitGuard(t *testing.T, pid, shells int) {
	eventually(t, "the guard", func() bool {
		return len(childrenOf(pid)) > shells
	})
	time.Sleep(2 * guardAfter) // the guard receives the trees just after it starts
}

func childrenOf(pid int) []processInfo {
	return slices.DeleteFunc(must(listProcesses()), func(p processInfo) bool { return p.parent != pid })
}

// No signal is sent here: the list is made up.
func TestRunTreeMembers(t *testing.T) {
	const shell = 1 << 24 // beyond any real pid
	process := func(pid, parent, session int, tags ...string) processInfo {
		return processInfo{identity: identity{pid, "then"}, parent: parent, group: session, session: session, tags: tags}
	}
	ownGroup := process(shell+9, shell, shell, "M")
	ownGroup.group = syscall.Getpgrp()
	all := []processInfo{
		process(shell, 1, shell),
		process(shell+1, 1, shell),               // an orphan in the session
		process(shell+2, 1, shell+2, "out", "M"), // a daemon with the tag
		process(shell+3, shell+2, shell+3),       // the daemon's child, without the tag
		process(shell+4, 1, shell+4),             // known from before
		process(shell+5, 1, shell+5, "other"),    // an unrelated process that reuses a known pid
		process(0, 0, shell, "M"), process(1, 0, shell, "M"), process(os.Getpid(), shell, shell, "M"), ownGroup,
	}
	before := []processInfo{all[4], {identity: identity{shell + 5, "earlier"}}}
	members := func(t tree) string {
		var offsets []int
		for _, p := range t.members(all, before) {
			offsets = append(offsets, p.pid-shell)
		}
		slices.Sort(offsets)
		return fmt.Sprint(offsets)
	}
	equal(t, "members", members(tree{shell: shell, tag: "M"}), "[0 1 2 3 4]")
	equal(t, "after the shell's pid is reused", members(tree{shell: shell, tag: "M", reaped: true}), "[2 3 4]")
}

func TestRunResultFileKeepsItsOwner(t *testing.T) {
	const otherUser = 54321
	w := newWorkplace(t)
	w.touch("result")
	if os.Chown(w.path("result"), otherUser, otherUser) != nil {
		t.Skip("only root can give a file away")
	}
	check(w.command("run", "--file", "result", "true").Run())
	stat := must(os.Stat(w.path("result"))).Sys().(*syscall.Stat_t)
	equal(t, "owner, group and content", fmt.Sprint(stat.Uid, stat.Gid, stat.Size > 0),
		fmt.Sprint(otherUser, otherUser, true))
}

func TestConfigInAnUnreadableHomeIsMissing(t *testing.T) {
	w := newWorkplace(t)
	check(os.Mkdir(w.path("home"), 0))
	conf, err := loadConfig(environment{vars: []string{"HOME=" + w.path("home")}})
	equal(t, "error", err, nil)
	sameSettings(t, conf.settings, defaultSettings())
}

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
	debian := func() (distribution, error) { return distribution{"Debian", true}, nil }
	r.machine = machine{environment{"windows", vars}, debian}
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

func startIn(t *testing.T, r *runner, req request) *execution {
	t.Cleanup(r.close)
	return must(r.start(context.Background(), req))
}

func writeFakeProgram(w workplace, program, script string) {
	check(os.WriteFile(w.path(program), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

func awaitResult(x *execution) result {
	<-x.done
	r := x.read(allRows)
	defer r.close()
	return r.cut(maxReply)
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
		equal(t, command, strings.HasPrefix(text.String(), numberedLines(lines)), true)
	}
}

func TestDetectWSLWrapperSetsUpTheEnvironment(t *testing.T) {
	w := newWorkplace(t)
	check(os.MkdirAll(w.path("go/bin"), 0o755))
	path := runInWSL(t, w, invocation{command: "echo $PATH", dir: "~"}).Stdout
	holds(t, "go/bin before the Windows folders", regexp.MustCompile(`/go/bin:(.*:)?/mnt/c/nodejs\n`).MatchString(path), path)
	equal(t, path+" has a folder that is missing", strings.Contains(path, ".cargo"), false)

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

func TestRunGuardForgetsAFinishedTree(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	c.result("run_command", args{"command": "child live job", "background": true})
	// This command gets a guard too, and then ends, leaving a daemon that is not ours to stop.
	id := c.begin("run_command", args{"command": "child live daemon >/dev/null 2>&1 & child await finish"})
	w.awaitAlive(t, "job", "daemon")
	awaitGuard(t, c.server.Process.Pid, 2)
	w.touch("finish")
	c.reply(id)
	children := childrenOf(c.server.Process.Pid)
	c.server.Process.Kill()
	eventually(t, "the guard and the job to end", func() bool {
		return !slices.ContainsFunc(must(listProcesses()), func(p processInfo) bool {
			return slices.ContainsFunc(children, func(child processInfo) bool { return child.identity == p.identity })
		})
	})
	equal(t, "the daemon is alive", isAlive(w.path("daemon")), true)
}

func TestServeReapsOrphansAsProcessOne(t *testing.T) {
	linuxOnly(t)
	t.Parallel()
	isolated := []string{"--pid", "--fork", "--mount-proc", "--kill-child"}
	if exec.Command("unshare", append(isolated, "true")...).Run() != nil {
		t.Skip("unshare cannot make a namespace for process ids here; that needs root")
	}
	cmd := newWorkplace(t).command()
	cmd.Path = must(exec.LookPath("unshare"))
	cmd.Args = slices.Concat([]string{"unshare"}, isolated, []string{"shellproxy", "serve", "--wait", "0"})
	c := connectTo(t, cmd)
	pid := c.result("run_command", args{"command": "echo $PPID; sleep 100 >/dev/null 2>&1 & echo $! >orphan"}).Stdout
	equal(t, "the server's pid", pid, "1\n")
	const killAndWait = "kill $(<orphan); while kill -0 $(<orphan) 2>/dev/null; do sleep .05; done"
	res := c.result("run_command", args{"command": killAndWait})
	equal(t, "the wait for a killed orphan timed out", res.TimedOut, false)
}

func TestServeJobsCostNoThreads(t *testing.T) {
	linuxOnly(t)
	t.Parallel()
	c := connect(t, newWorkplace(t))
	const jobs = 80
	for range jobs {
		c.result("run_command", args{"command": "echo up; read -r", "until": "up"})
	}
	threads := len(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", c.server.Process.Pid))))
	equal(t, fmt.Sprint(threads, " threads are few"), threads < jobs/2, true)
}

func TestServeRefusesCallsAtALimitOnProcesses(t *testing.T) {
	linuxOnly(t)
	if os.Getuid() != 0 {
		t.Skip("it needs a user with no other processes, which only root can become")
	}
	w := newWorkplace(t)
	check(os.Chmod(string(w), 0o777))
	check(os.WriteFile(w.path("shellproxy"), must(os.ReadFile(must(os.Executable()))), 0o755))
	cmd := w.command()
	cmd.Path = must(exec.LookPath("bash"))
	cmd.Args = []string{"bash", "-c", "ulimit -u 60; exec ./shellproxy serve --wait 0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: uint32(1<<20 + os.Getpid()), Gid: 1 << 20},
	}
	probe := exec.Command(w.path("shellproxy"), "version")
	probe.SysProcAttr = cmd.SysProcAttr
	if probe.Run() != nil {
		t.Skip("another user cannot run a program in the temporary folder")
	}
	c := connectTo(t, cmd)
	c.reply(c.send("ping", nil))
	threads := len(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", cmd.Process.Pid))))
	equal(t, "threads are started beforehand", threads > spareThreads, true)
	var calls []int
	for range 100 {
		calls = append(calls, c.begin("run_command", args{"command": "echo up; read -r", "until": "up"}))
	}
	var replies string
	for _, id := range calls {
		replies += c.reply(id).text()
	}
	contains(t, replies, "job_id", "the limit on processes")
	c.in.Close()
	equal(t, "the server's end", cmd.Wait(), nil)
}

func TestRunWaitsForANonBlockingStream(t *testing.T) {
	var ends [2]int
	syscall.ForkLock.RLock()
	check(syscall.Pipe(ends[:]))
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	syscall.ForkLock.RUnlock()
	// Like our standard streams, these files are blocking when they are created, and become non-blocking later.
	reader := os.NewFile(uintptr(ends[0]), "reader")
	writer := os.NewFile(uintptr(ends[1]), "writer")
	defer reader.Close()
	check(errors.Join(syscall.SetNonblock(ends[0], true), syscall.SetNonblock(ends[1], true)))
	text := numberedLines(300_000)
	written := spawn(func() {
		defer writer.Close()
		out := &stdoutWriter{file: writer, fail: func(err error) { t.Error(err) }}
		io.WriteString(out, text)
	})
	equal(t, "text", string(must(io.ReadAll(blockingFile{reader}))), text)
	<-written
}

func TestRunUnderNohupIgnoresAHangUp(t *testing.T) {
	need(t, "nohup")
	t.Parallel()
	cmd := newWorkplace(t).command()
	cmd.Path = must(exec.LookPath("nohup"))
	cmd.Args = []string{"nohup", "shellproxy", "run", "kill -HUP $PPID; sleep 0.5; echo done"}
	contains(t, string(must(cmd.Output())), `"done\n"`)
}

func TestRunThatFinishedWhileWeWereSuspendedHasNotTimedOut(t *testing.T) {
	for i := range 4 { // it is a race between the timer and the exit
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			const timeout = 2 * time.Second
			cmd := w.command("run", "--timeout", timeout.String(), "sleep 0.05; kill -STOP $PPID; echo $$ >pid; exit 3")
			start(t, cmd)
			eventually(t, "the shell to exit", func() bool {
				pid, _ := os.ReadFile(w.path("pid"))
				isShell := func(p processInfo) bool { return fmt.Sprintln(p.pid) == string(pid) }
				return len(pid) > 0 && !slices.ContainsFunc(must(listProcesses()), isShell)
			})
			time.Sleep(timeout) // stay suspended until the timeout has passed
			check(cmd.Process.Signal(syscall.SIGCONT))
			cmd.Wait()
			equal(t, "status", cmd.ProcessState.ExitCode(), 3)
		})
	}
}

func TestRunDecodesDarwinProcesses(t *testing.T) {
	// The fields of kinfo_proc as xnu's headers have them, up to the last that we read.
	type kinfoProc struct {
		StartSeconds       int64
		StartMicroseconds  int32
		_                  int32
		VMSpace, Sigacts   uint64
		Flag               int32
		Stat               int8
		_                  [3]byte
		PID                int32
		_                  [296 - 44]byte // the rest of extern_proc
		Address, Session   uint64
		Credentials        [104]byte
		CurrentCredentials [76 + 4]byte
		VM                 [64]byte
		Parent, Group      int32
		_                  [80]byte
	}
	records := must(binary.Append(nil, binary.LittleEndian, []kinfoProc{
		{StartSeconds: 9, Stat: 2, PID: int32(os.Getpid()), Parent: 7, Group: int32(syscall.Getpgrp())},
		{Stat: 5, PID: 11},
		{StartSeconds: 9, StartMicroseconds: 1, Stat: 3, PID: 12, Parent: 13, Group: 14},
	}))
	all := must(decodeDarwinProcesses(records))
	equal(t, "live processes", fmt.Sprint(len(all), all[0].parent, all[1].pid, all[1].parent, all[1].group),
		"2 7 12 13 14")
	equal(t, "their start times are alike", all[0].started == all[1].started, false)
	for _, shifted := range [][]byte{records[4:], slices.Concat(records[4:], records[:4])} {
		_, err := decodeDarwinProcesses(shifted)
		equal(t, "another layout is refused", err != nil, true)
	}
}

func TestRunSaysWhenProcessesCannotBeListed(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	srv.runner.processes.lister.read = func() ([]processInfo, error) { return nil, syscall.EPERM }
	c := connectInProcess(t, srv)
	id := c.background(w, "exec child live it", args{"cwd": w})
	w.awaitAlive(t, "it")
	contains(t, notesOf(c.result("stop_job", args{"job_id": id})), "could not be listed", "some may be left")
	w.awaitGone(t, "it")
}

// A process that SIGSTOP has suspended acts on SIGTERM only once it gets SIGCONT.
func TestRunStopLetsASuspendedShellRunItsTrap(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	shell := exec.Command("sh", "-c", `trap ': >trapped; exit' TERM; kill -STOP $$; exit 1`)
	shell.Dir = string(w)
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	start(t, shell)
	pid := shell.Process.Pid
	eventually(t, "the shell to suspend itself", func() bool {
		var status syscall.WaitStatus
		changed := must(syscall.Wait4(pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil))
		return changed == pid
	})

	// stop lists the processes once before its first signals, and again before any
	// SIGKILL. Holding back the later lists gives the trap all the time that it needs,
	// even if a busy machine takes longer than stopGrace.
	lists := 0
	lister := processLister{read: func() ([]processInfo, error) {
		lists++
		if lists > 1 {
			w.await(t, "trapped")
		}
		return listProcesses()
	}}
	_, listErr := tree{shell: pid}.stop(&lister, nil)
	equal(t, "the error", listErr, nil)
	equal(t, "the trap ran", exists(w.path("trapped")), true)
}

func TestRunSignalsParentsFirstAndLaterStagesFirst(t *testing.T) {
	process := func(pid, parent int) processInfo { return processInfo{identity: identity{pid: pid}, parent: parent} }
	var pids []int
	// The shell 900 runs 901 | 902 | 7, in which the pids have wrapped around, and 902 has a child.
	for _, p := range inSignalOrder([]processInfo{process(7, 900), process(900, 5), process(901, 900), process(902, 900), process(903, 902)}) {
		pids = append(pids, p.pid)
	}
	equal(t, "order", fmt.Sprint(pids), "[900 7 902 903 901]")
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
