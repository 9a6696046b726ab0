package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// This file has the system calls in which Linux differs from macOS, and reads /proc.

const (
	ioctlGetMode     = syscall.TCGETS
	ioctlSetMode     = syscall.TCSETS
	ioctlUnreadBytes = syscall.TIOCINQ
)

// ownExecutable returns a path to the running program. The path works even after an upgrade has
// replaced the file.
func ownExecutable() (string, error) {
	return "/proc/self/exe", nil
}

// pollOne polls one descriptor, and stores the result in request.events.
func pollOne(request *pollRequest, mode pollMode) {
	var timeout *syscall.Timespec // nil is no limit
	if mode == returnAtOnce {
		timeout = new(syscall.Timespec)
	}
	syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(request)), 1, uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
}

// widenPipe enlarges a pipe's buffer, so that the writer and the reader wake each other less often.
// On any other kind of file it does nothing.
func widenPipe(file *os.File) {
	control(file, func(fd int) error {
		syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_SETPIPE_SZ, maxPipeSize)
		return nil
	})
}

// unlockSlave lets the command's side of a pseudo-terminal be opened, and returns its
// path.
func unlockSlave(master *os.File) (name string, err error) {
	var locked uint32 // 0 unlocks
	if err := ioctl(master, syscall.TIOCSPTLCK, &locked); err != nil {
		return "", err
	}
	var number uint32
	if err := ioctl(master, syscall.TIOCGPTN, &number); err != nil {
		return "", err
	}
	return fmt.Sprint("/dev/pts/", number), nil
}

// adjustMode lets a backspace erase a whole character.
func adjustMode(mode *syscall.Termios) {
	mode.Iflag |= syscall.IUTF8
}

// listProcesses returns the live processes in /proc. It fails if /proc is missing or
// belongs to another pid namespace, whose pids would name the wrong processes.
func listProcesses() (all []processInfo, err error) {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return nil, fmt.Errorf("/proc does not list our processes: %w", os.ErrNotExist)
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, alive := readProcess(pid); alive {
				all = append(all, p)
			}
		}
	}
	return all, err
}

// readProcess describes a process, unless it has exited. If we may not read its environment, it has no tags.
func readProcess(pid int) (p processInfo, alive bool) {
	// These are indexes of the fields of proc_pid_stat(5), counted from the end of the process
	// name. The name itself may contain spaces and parentheses.
	const (
		state   = 0
		parent  = 1
		group   = 2
		session = 3
		times   = 11 // four fields: its user and system time, and those of its ended children
		threads = 17
		started = 19
		ignored = 30
		caught  = 31
	)
	dir := "/proc/" + strconv.Itoa(pid)
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= caught {
		return p, false
	}
	// A process also shows as a zombie when only its first thread has exited.
	exited := fields[state] == "X" || fields[state] == "Z" && fields[threads] == "1"
	if exited {
		return p, false
	}
	p.identity = identity{pid, fields[started]}
	p.name = string(stat[bytes.IndexByte(stat, '(')+1 : bytes.LastIndexByte(stat, ')')])
	number := func(field int) int {
		n, _ := strconv.Atoi(fields[field])
		return n
	}
	p.handlesTerm = (number(ignored)|number(caught))&(1<<(syscall.SIGTERM-1)) != 0
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every supported processor
	p.used = time.Duration(number(times)+number(times+1)+number(times+2)+number(times+3)) * tick
	p.parent = number(parent)
	p.group = number(group)
	p.session = number(session)
	variables, _ := os.ReadFile(dir + "/environ")
	for entry := range bytes.SplitSeq(variables, []byte{0}) {
		if name, _, _ := bytes.Cut(entry, []byte{'='}); bytes.HasPrefix(name, []byte(tagPrefix)) {
			p.tags = append(p.tags, string(name))
		}
	}
	return p, true
}

// sampleCPU describes each process of p's tree.
func (p *process) sampleCPU() (sample []cpuUse) {
	all, _ := p.manager.lister.list()
	for _, member := range p.currentTree().members(all, nil) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", member.pid))
		isRunnable := slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return startsWith(stat[bytes.LastIndexByte(stat, ')')+1:], " R")
		})
		sample = append(sample, cpuUse{member.pid, member.parent, member.name, member.used, isRunnable})
	}
	return sample
}

// descriptor returns what a process has open as fd, such as "pipe:[1234]", or "".
func descriptor(pid, fd int) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
	return target
}

// isFedByPipeline reports whether our stdin is the stdout of an earlier command of a pipeline. That
// command is a child of our parent, or of an ancestor whose stdin we inherited, such as timeout. An
// agent holds the other end of the pipe itself.
func isFedByPipeline() bool {
	pipe := descriptor(os.Getpid(), 0)
	for pid := os.Getpid(); pipe != "" && descriptor(pid, 0) == pipe; {
		p, _ := readProcess(pid)
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", p.parent))
		for word := range strings.FieldsSeq(string(children)) {
			if child, _ := strconv.Atoi(word); child != pid && descriptor(child, 1) == pipe {
				return true
			}
		}
		pid = p.parent
	}
	return false
}
