//go:build unix

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"
)

// This file has the system calls that Linux and macOS share: starting a shell,
// pipes, files and pseudo-terminals.

// start starts a shell in a session of its own, where it has no terminal
// to prompt on but the one that we may give it.
func (m *processManager) start(l launch, marker string, pipes *pipes) (*process, error) {
	files, terminal := pipes.child, pipes.pty != nil
	// Package os would first spend a fork on probing for pidfds.
	pid, err := syscall.ForkExec(l.path, l.args, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   l.env.list(),
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: terminal},
	})
	runtime.KeepAlive(files)
	return &process{manager: m, tree: tree{shell: pid, marker: marker}}, err
}

// wait returns once the shell has exited.
func (p *process) wait() exit {
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(p.shell, &status, 0, nil); err != syscall.EINTR {
			break
		}
	}
	p.manager.markReaped(p)
	if status.Signaled() {
		return exit{statusSignal + int(status.Signal()), signalName(status.Signal())}
	}
	return exit{code: status.ExitStatus()}
}

func signalName(sig syscall.Signal) string {
	name, ok := map[syscall.Signal]string{
		syscall.SIGHUP: "HUP", syscall.SIGINT: "INT", syscall.SIGQUIT: "QUIT", syscall.SIGILL: "ILL",
		syscall.SIGTRAP: "TRAP", syscall.SIGABRT: "ABRT", syscall.SIGBUS: "BUS", syscall.SIGFPE: "FPE",
		syscall.SIGKILL: "KILL", syscall.SIGUSR1: "USR1", syscall.SIGSEGV: "SEGV", syscall.SIGUSR2: "USR2",
		syscall.SIGPIPE: "PIPE", syscall.SIGALRM: "ALRM", syscall.SIGTERM: "TERM", syscall.SIGXCPU: "XCPU",
		syscall.SIGXFSZ: "XFSZ", syscall.SIGVTALRM: "VTALRM", syscall.SIGPROF: "PROF", syscall.SIGSYS: "SYS",
	}[sig]
	if !ok {
		return fmt.Sprint("SIG", int(sig))
	}
	return "SIG" + name
}

// startHelper starts a copy of this program that can outlive it, and that
// holds none of our caller's streams or directories.
func startHelper(command string, stdin *os.File) (*exec.Cmd, error) {
	path, err := ownExecutable()
	if err != nil {
		return nil, err
	}
	helper := &exec.Cmd{Path: path, Args: []string{programName, command}, Dir: "/", Stdin: stdin, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	// A nil file closes that descriptor, which may be a lock or a pipe that we inherited.
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd-2 > len(helper.ExtraFiles) {
			helper.ExtraFiles = make([]*os.File, fd-2)
		}
	}
	return helper, helper.Start()
}

// interruptUntil makes reads and writes of file fail until done is closed.
func interruptUntil(done <-chan struct{}, file *os.File) {
	file.SetDeadline(time.Unix(1, 0))
	<-done
	file.SetDeadline(time.Time{})
}

// control calls use with an open file's descriptor. Fd would make the file block.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return err
	}
	return useErr
}

func ioctl[T any](file *os.File, request uintptr, argument *T) error {
	return control(file, func(fd int) error {
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
			return errno
		}
		return nil
	})
}

// readWaiting reads what is in a pipe now, and reports whether it has ended.
func readWaiting(file *os.File, buffer []byte) (n int, ended bool) {
	err := control(file, func(fd int) (err error) {
		n, err = syscall.Read(fd, buffer)
		return err
	})
	return max(n, 0), n <= 0 && err != syscall.EAGAIN
}

// The events of poll(2), which Linux and macOS number alike.
const (
	pollIn     = 0x1
	pollOut    = 0x4
	pollError  = 0x8
	pollHangUp = 0x10
)

type pollRequest struct {
	fd             int32
	wanted, events int16
}

// poll returns the events that hold for file now.
func poll(file *os.File, wanted int16) int16 {
	request := pollRequest{wanted: wanted}
	control(file, func(fd int) error {
		request.fd = int32(fd)
		pollNow(&request)
		return nil
	})
	return request.events
}

// hasLostReader reports whether a write to file would find no one at the other end.
func hasLostReader(file *os.File) bool {
	return poll(file, pollOut)&(pollError|pollHangUp) != 0
}

// hasUnreadBytes reports whether file is a pipe with something in it.
func hasUnreadBytes(file *os.File) bool {
	info, err := file.Stat()
	var n int32
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 && ioctl(file, ioctlUnreadBytes, &n) == nil && n > 0
}

func ownedByUser(info fs.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// keepOwner gives file the owner and group of old, where we have the right to.
func keepOwner(file *os.File, old fs.FileInfo) {
	stat := old.Sys().(*syscall.Stat_t)
	file.Chown(-1, int(stat.Gid))
	file.Chown(int(stat.Uid), -1)
}

func defaultDistribution() (distribution, error) {
	return distribution{}, errors.ErrUnsupported
}

// systemCodePage is nil: Unix has none to fall back on.
func systemCodePage() codePage {
	return nil
}

// A pty is a pseudo-terminal.
type pty struct {
	master   *os.File
	keyboard *os.File // the master again, so that typing is interrupted apart from reading
	// We hold the command's side until the shell exits, to see its mode and its
	// queue, and so that a command may close it and open /dev/tty later.
	slave *os.File
}

func openPTY() (p *pty, err error) {
	const flags = syscall.O_RDWR | syscall.O_NOCTTY | syscall.O_CLOEXEC
	fd, err := syscall.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return nil, err
	}
	first := os.NewFile(uintptr(fd), "/dev/ptmx")
	defer first.Close()
	name, err := unlockSlave(first)
	if err != nil {
		return nil, err
	}
	slave, err := syscall.Open(name, flags, 0)
	if err != nil {
		return nil, err
	}
	p = &pty{slave: os.NewFile(uintptr(slave), name)}
	// macOS lets the master be set up only once the slave is open.
	if err = p.setUp(fd); err != nil {
		p.slave.Close()
		p.master.Close()
		return nil, err
	}
	return p, nil
}

func (p *pty) setUp(master int) (err error) {
	size := struct{ rows, columns, width, height uint16 }{rows: terminalRows, columns: terminalColumns}
	if err := ioctl(p.slave, syscall.TIOCSWINSZ, &size); err != nil {
		return err
	}
	var mode syscall.Termios
	if err := ioctl(p.slave, ioctlGetMode, &mode); err != nil {
		return err
	}
	adjustMode(&mode)
	if err := ioctl(p.slave, ioctlSetMode, &mode); err != nil {
		return err
	}
	// Only a file that does not block when it is made has deadlines.
	if err := syscall.SetNonblock(master, true); err != nil {
		return err
	}
	if p.master, err = duplicate(master); err == nil {
		p.keyboard, err = duplicate(master)
	}
	return err
}

func duplicate(fd int) (*os.File, error) {
	second, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(second, "/dev/ptmx"), nil
}

// shellExited closes our copy of the command's side, so that the output can end.
// It may be called on nil, and more than once.
func (p *pty) shellExited() {
	if p != nil {
		p.slave.Close()
	}
}

// answer types the reply to a query, unless the command has let its input fill up.
func (p *pty) answer(reply string) {
	control(p.master, func(fd int) error {
		_, err := syscall.Write(fd, []byte(reply))
		return err
	})
}

func (p *pty) inLineMode() bool {
	var mode syscall.Termios
	return ioctl(p.slave, ioctlGetMode, &mode) == nil && mode.Lflag&syscall.ICANON != 0
}

func (p *pty) echoMode() echoMode {
	var mode syscall.Termios
	switch err := ioctl(p.slave, ioctlGetMode, &mode); {
	case err == nil && mode.Lflag&syscall.ECHO != 0:
		return terminalEcho
	case err == nil && mode.Lflag&syscall.ICANON != 0:
		return noEcho
	}
	return programEcho
}

func (p *pty) hasUnreadInput() bool {
	return poll(p.slave, pollIn)&pollIn != 0
}
