package main

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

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

// listProcesses asks ps. It cannot see markers.
func listProcesses() (all []processInfo, err error) {
	const pid, parent, group, state, started = 0, 1, 2, 3, 4
	table, err := exec.Command("/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "state=", "-o", "lstart=").Output()
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) <= started || fields[state][0] == 'Z' {
			continue
		}
		var p processInfo
		p.pid, _ = strconv.Atoi(fields[pid])
		p.parent, _ = strconv.Atoi(fields[parent])
		p.group, _ = strconv.Atoi(fields[group])
		p.session, _ = syscall.Getsid(p.pid)
		p.started = strings.Join(fields[started:], " ")
		all = append(all, p)
	}
	return all, err
}
