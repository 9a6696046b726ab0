package main

import (
	"bytes"
	"runtime"
	"syscall"
	"testing"
	"unsafe"
)

// These tests need Linux's own system calls.

// refuseSignals makes kill(2) fail with EPERM for the calling thread and the processes that it
// starts, as some sandboxes do. It reports whether the kernel supports that.
func refuseSignals() bool {
	const noNewPrivileges, filterMode, fail, allow = 38, 2, 0x50000, 0x7fff0000
	filter := []syscall.SockFilter{
		{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS}, // the number of the system call
		{Code: syscall.BPF_JMP | syscall.BPF_JEQ, K: syscall.SYS_KILL, Jf: 1},
		{Code: syscall.BPF_RET, K: fail | uint32(syscall.EPERM)},
		{Code: syscall.BPF_RET, K: allow},
	}
	program := syscall.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	syscall.RawSyscall(syscall.SYS_PRCTL, noNewPrivileges, 1, 0)
	_, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_SECCOMP, filterMode, uintptr(unsafe.Pointer(&program)))
	return errno == 0
}

func TestRunEndsThoughSignalsAreRefused(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread() // never unlocked, so that the thread ends with the test
	if !refuseSignals() {
		t.Skip("no seccomp filters")
	}
	w := newWorkplace(t)
	for command, want := range map[string]string{"sleep 0.5": "exit_code: 0", "child live it": "could not be ended"} {
		var printed bytes.Buffer
		cmd := w.command("run", "--brief", "--timeout", "5", command)
		cmd.Stdout = &printed
		check(cmd.Start())
		if !closesWithin(spawn(func() { cmd.Wait() }), patience) {
			t.Fatalf("%s never ended", command)
		}
		contains(t, printed.String(), want)
	}
}
