//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

// These tests need the system calls of Unix: reaping, limits on processes, and signals.

func childrenOf(pid int) []processInfo {
	return slices.DeleteFunc(must(listProcesses()), func(p processInfo) bool { return p.parent != pid })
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
	holds(t, "a killed orphan goes in time", !res.TimedOut, res)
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
	holds(t, fmt.Sprint(threads, " threads are few"), threads < jobs/2, threads)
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
	holds(t, "threads are started beforehand", threads > spareThreads, threads)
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
		out := stdoutWriter(writer, func(err error) { t.Error(err) })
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
