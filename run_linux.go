package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// This file has the system calls in which Linux differs from macOS.

const (
	ioctlGetMode     = syscall.TCGETS
	ioctlSetMode     = syscall.TCSETS
	ioctlUnreadBytes = syscall.TIOCINQ
)

// ownExecutable names this very program, even after an upgrade has replaced its file.
func ownExecutable() (string, error) {
	return "/proc/self/exe", nil
}

func pollOne(request *pollRequest, block bool) {
	var timeout *syscall.Timespec
	if !block {
		timeout = new(syscall.Timespec)
	}
	syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(request)), 1, uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
}

// widenPipe lets a pipe's writer get further ahead, so that the two ends wake
// each other less often. On any other file it does nothing.
func widenPipe(file *os.File) {
	control(file, func(fd int) error {
		syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_SETPIPE_SZ, maxPipe)
		return nil
	})
}

func unlockSlave(master *os.File) (name string, err error) {
	var locked, number uint32
	if err = ioctl(master, syscall.TIOCSPTLCK, &locked); err == nil {
		err = ioctl(master, syscall.TIOCGPTN, &number)
	}
	return fmt.Sprint("/dev/pts/", number), err
}

// adjustMode lets a backspace erase a whole character.
func adjustMode(mode *syscall.Termios) {
	mode.Iflag |= syscall.IUTF8
}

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

func readProcess(pid int) (p processInfo, alive bool) {
	// The fields of proc_pid_stat(5) that follow the name, which may hold anything.
	const state, parent, group, session, threads, started = 0, 1, 2, 3, 17, 19
	dir := "/proc/" + strconv.Itoa(pid)
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started || fields[state] == "X" || fields[state] == "Z" && fields[threads] == "1" {
		return p, false
	}
	p.identity = identity{pid, fields[started]}
	p.parent, _ = strconv.Atoi(fields[parent])
	p.group, _ = strconv.Atoi(fields[group])
	p.session, _ = strconv.Atoi(fields[session])
	variables, _ := os.ReadFile(dir + "/environ")
	for entry := range bytes.SplitSeq(variables, []byte{0}) {
		if name, _, _ := bytes.Cut(entry, []byte{'='}); bytes.HasPrefix(name, []byte(markerPrefix)) {
			p.markers = append(p.markers, string(name))
		}
	}
	return p, true
}
