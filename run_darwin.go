package main

import (
	"bytes"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// This file has the system calls in which macOS differs from Linux.

const (
	ioctlGetMode     = syscall.TIOCGETA
	ioctlSetMode     = syscall.TIOCSETA
	ioctlUnreadBytes = 0x4004667f // FIONREAD
)

func ownExecutable() (string, error) {
	return os.Executable()
}

// pollOne polls one descriptor, and stores the result in request.events.
func pollOne(request *pollRequest, limit time.Duration) {
	syscall.Syscall(syscall.SYS_POLL, uintptr(unsafe.Pointer(request)), 1, uintptr(limit.Milliseconds()))
}

// unlockSlave lets the command's side of a pseudo-terminal be opened, and returns its
// path. It does what Apple's grantpt, unlockpt and ptsname do.
func unlockSlave(master *os.File) (string, error) {
	const nameSize = 128 // what TIOCPTYGNAME writes
	var name [nameSize]byte
	for _, request := range []uintptr{syscall.TIOCPTYGRANT, syscall.TIOCPTYUNLK, syscall.TIOCPTYGNAME} {
		if err := ioctl(master, request, &name); err != nil {
			return "", err
		}
	}
	return string(bytes.TrimRight(name[:], "\x00")), nil
}

// adjustMode lets a backspace erase a whole character, and stops macOS from echoing the end-of-file that we type.
func adjustMode(mode *syscall.Termios) {
	mode.Iflag |= syscall.IUTF8
	mode.Lflag &^= syscall.ECHOCTL
	mode.Oflag |= syscall.ONOEOT
}

// The size of the buffer for the kernel's list of processes is doubled until the list fits.
const (
	firstProcessListSize = 1 << 20 // about 1,600 processes, enough for most machines
	maxProcessListSize   = 1 << 28 // more processes than macOS has pids
)

// listProcesses returns the live processes. They have no tags, since the kernel's list does not
// include environments. It does not run ps, because ps is setuid and agents' sandboxes refuse to
// run it.
func listProcesses() ([]processInfo, error) {
	name := [...]int32{1, 14, 0} // CTL_KERN, KERN_PROC, KERN_PROC_ALL
	for size := uintptr(firstProcessListSize); ; size *= 2 {
		records := make([]byte, size)
		used := size
		_, _, errno := syscall.Syscall6(syscall.SYS___SYSCTL, uintptr(unsafe.Pointer(&name)), uintptr(len(name)),
			uintptr(unsafe.Pointer(&records[0])), uintptr(unsafe.Pointer(&used)), 0, 0)
		if errno == syscall.ENOMEM && size < maxProcessListSize { // the buffer is too small
			continue
		}
		if errno != 0 {
			return nil, errno
		}
		all, err := decodeDarwinProcesses(records[:used])
		for i := range all {
			all[i].session, _ = syscall.Getsid(all[i].pid)
		}
		return all, err
	}
}

// sparedFilters spares nothing. Without /proc, we cannot check where a filter's output goes.
func sparedFilters([]processInfo, []*outputPipe) []processInfo { return nil }

// isFedByPipeline is always false. Without /proc, we cannot see who holds the other end of a pipe.
func isFedByPipeline() bool { return false }
