//go:build unix

package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// These tests cover finding and stopping a process tree.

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
	holds(t, "their start times differ", all[0].started != all[1].started, all)
	for _, shifted := range [][]byte{records[4:], slices.Concat(records[4:], records[:4])} {
		_, err := decodeDarwinProcesses(shifted)
		holds(t, "another layout is refused", err != nil, err)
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
	w.hasFile(t, "trapped", true)
}

func TestRunSignalsParentsFirstAndLaterStagesFirst(t *testing.T) {
	process := func(pid, parent int) processInfo { return processInfo{identity: identity{pid: pid}, parent: parent} }
	var pids []int
	// The shell 900 runs 901 | 902 | 7, in which the pids have wrapped around, and 902 has a child.
	members := []processInfo{process(7, 900), process(900, 5), process(901, 900), process(902, 900), process(903, 902)}
	for _, p := range inSignalOrder(members) {
		pids = append(pids, p.pid)
	}
	equal(t, "order", fmt.Sprint(pids), "[900 7 902 903 901]")
}
