package main

import (
	"bytes"
	"errors"
	"os"
	"syscall"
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

func pollOne(request *pollRequest, block bool) {
	timeout := 0
	if block {
		timeout = -1
	}
	syscall.Syscall(syscall.SYS_POLL, uintptr(unsafe.Pointer(request)), 1, uintptr(timeout))
}

func widenPipe(*os.File) {}

// unlockSlave does what Apple's grantpt, unlockpt and ptsname do.
func unlockSlave(master *os.File) (string, error) {
	var name [128]byte
	for _, request := range []uintptr{syscall.TIOCPTYGRANT, syscall.TIOCPTYUNLK, syscall.TIOCPTYGNAME} {
		if err := ioctl(master, request, &name); err != nil {
			return "", err
		}
	}
	return string(bytes.TrimRight(name[:], "\x00")), nil
}

// adjustMode keeps the end-of-file that we type out of the output, where macOS would echo it.
func adjustMode(mode *syscall.Termios) {
	mode.Iflag |= syscall.IUTF8
	mode.Lflag &^= syscall.ECHOCTL
	mode.Oflag |= syscall.ONOEOT
}

// listProcesses asks the kernel, since agents' sandboxes refuse to run ps, which
// is setuid. It cannot see tags.
func listProcesses() ([]processInfo, error) {
	name := [...]int32{1, 14, 0} // CTL_KERN, KERN_PROC, KERN_PROC_ALL
	for size := uintptr(1 << 20); ; size *= 2 {
		records, used := make([]byte, size), size
		_, _, errno := syscall.Syscall6(syscall.SYS___SYSCTL, uintptr(unsafe.Pointer(&name)), uintptr(len(name)),
			uintptr(unsafe.Pointer(&records[0])), uintptr(unsafe.Pointer(&used)), 0, 0)
		if errno == syscall.ENOMEM && size < 1<<28 { // the buffer is too small
			continue
		} else if errno != 0 {
			return nil, errno
		}
		all, err := decodeDarwinProcesses(records[:used])
		for i := range all {
			all[i].session, _ = syscall.Getsid(all[i].pid)
		}
		return all, err
	}
}

func (*processManager) limitWrites([]string) error {
	return errors.New("it needs Linux's Landlock, which macOS lacks")
}
