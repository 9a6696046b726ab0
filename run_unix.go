//go:build unix

package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// This file has the system calls that Linux and macOS share: starting a shell,
// pipes, files and pseudo-terminals.

// start starts a shell in a new session, so that it cannot prompt on our caller's terminal. Its
// only terminal is pipes.pty, if that is set. tag is the name of the environment variable that
// marks the shell's descendants.
func (m *processManager) start(l launch, tag string, pipes *pipes) (*process, error) {
	files := pipes.child
	if pipes.pty != nil {
		files = [3]*os.File{pipes.pty.slave, pipes.pty.slave, pipes.pty.slave}
	}
	attr := &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   l.env.list(),
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: pipes.pty != nil},
	}
	defer runtime.KeepAlive(files)
	p := &process{manager: m, tree: tree{tag: tag}}
	return p, m.withWriteLimit(func() (err error) {
		p.shell, p.status, err = m.fork(l.path, l.args, attr)
		return err
	})
}

// wait returns once the shell has exited. Only one goroutine may call it.
func (p *process) wait() exit {
	status := <-p.status
	p.manager.markReaped(p)
	if status.Signaled() {
		return exit{statusSignal + int(status.Signal()), signalName(status.Signal())}
	}
	return exit{code: status.ExitStatus()}
}

// hasExited reports whether the shell has exited. It asks the system, so it does not
// depend on wait having noticed.
func (p *process) hasExited() bool {
	return !slices.Contains(p.manager.reap(), p.shell)
}

// A reaper starts child processes and collects their exit statuses. A single goroutine collects
// them on SIGCHLD, because a blocking wait would use one thread for every child.
type reaper struct {
	signals chan os.Signal
	done    <-chan struct{}

	forkLock sync.Mutex                        // guards waiting; also held during a fork, so that no child is reaped too early
	waiting  map[int]chan<- syscall.WaitStatus // by pid, the children that are not yet reaped
}

// newReaper returns a reaper whose goroutine runs until close is called.
func newReaper() *reaper {
	r := &reaper{signals: make(chan os.Signal, 1), waiting: make(map[int]chan<- syscall.WaitStatus)}
	signal.Notify(r.signals, syscall.SIGCHLD)
	r.done = spawn(func() {
		for range r.signals {
			r.reap()
		}
	})
	return r
}

func (r *reaper) close() {
	signal.Stop(r.signals)
	close(r.signals)
	<-r.done
}

// fork starts a program, and returns its pid and a channel that gets its exit status.
func (r *reaper) fork(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.forkLock.Lock()
	defer r.forkLock.Unlock()
	// Not os.StartProcess, which makes an extra fork to check whether the kernel supports pidfds.
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = status
	return pid, status, nil
}

// reap collects every child that has exited, and returns the pids of the others.
func (r *reaper) reap() (running []int) {
	r.forkLock.Lock()
	defer r.forkLock.Unlock()
	collect := func(which int) bool {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(which, &status, syscall.WNOHANG, nil)
		if waiter, ok := r.waiting[pid]; ok {
			waiter <- status
			delete(r.waiting, pid)
		}
		return pid > 0
	}
	// Process 1 of a container also inherits every orphan, which stays a zombie unless we collect it.
	const anyChild = -1
	for os.Getpid() == 1 && collect(anyChild) {
	}
	for pid := range r.waiting {
		if !collect(pid) {
			running = append(running, pid)
		}
	}
	return running
}

const (
	// maxRunningThreads is how many threads of a server run Go code at once, so that
	// the number of threads it needs does not grow with the number of cores.
	maxRunningThreads = 4
	// spareThreads is how many threads a server starts in advance: maxRunningThreads for Go code,
	// and the rest for system calls that block.
	spareThreads = 14
)

// reserveThreads makes the runtime start all the threads that it will need. A limit on processes
// counts threads too, and Go crashes if it cannot start a thread. So the threads must exist before
// commands can use up that limit. The runtime keeps idle threads.
func reserveThreads() {
	runtime.GOMAXPROCS(min(maxRunningThreads, runtime.GOMAXPROCS(0)))
	var started sync.WaitGroup
	started.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}

// signalName returns a name such as "SIGKILL". For a signal that is not listed it uses the number, as in "SIG34".
func signalName(sig syscall.Signal) string {
	names := map[syscall.Signal]string{
		syscall.SIGHUP: "HUP", syscall.SIGINT: "INT", syscall.SIGQUIT: "QUIT", syscall.SIGILL: "ILL",
		syscall.SIGTRAP: "TRAP", syscall.SIGABRT: "ABRT", syscall.SIGBUS: "BUS", syscall.SIGFPE: "FPE",
		syscall.SIGKILL: "KILL", syscall.SIGUSR1: "USR1", syscall.SIGSEGV: "SEGV", syscall.SIGUSR2: "USR2",
		syscall.SIGPIPE: "PIPE", syscall.SIGALRM: "ALRM", syscall.SIGTERM: "TERM", syscall.SIGXCPU: "XCPU",
		syscall.SIGXFSZ: "XFSZ", syscall.SIGVTALRM: "VTALRM", syscall.SIGPROF: "PROF", syscall.SIGSYS: "SYS",
	}
	return "SIG" + cmp.Or(names[sig], strconv.Itoa(int(sig)))
}

// startHelper starts a copy of this program with a hidden subcommand. The copy can
// outlive us, and holds none of our caller's streams or directories.
func (m *processManager) startHelper(command string, stdin *os.File) error {
	path, err := ownExecutable()
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	defer runtime.KeepAlive(stdin)
	files := []uintptr{stdin.Fd(), null.Fd(), null.Fd()}
	// Every other descriptor is closed: it may be a lock or a pipe that we inherited.
	const closeInChild = ^uintptr(0) // tells ForkExec to close the descriptor
	for end := descriptorsEnd(); len(files) < end; {
		files = append(files, closeInChild)
	}
	_, _, err = m.fork(path, []string{programName, command}, &syscall.ProcAttr{
		Dir: "/", Env: os.Environ(), Files: files, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return err
}

// descriptorsEnd returns a number that is greater than all of our open file descriptors.
func descriptorsEnd() (end int) {
	const usualLimit = 1024 // the best guess if the descriptors cannot be listed
	folder, err := os.Open("/dev/fd")
	if err != nil {
		return usualLimit
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0) // ReadDir would stat each entry, which can fail on macOS
	if err != nil {
		return usualLimit
	}
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		end = max(end, fd+1)
	}
	return end
}

// interruptUntil makes reads and writes of file fail until done is closed.
func interruptUntil(done <-chan struct{}, file *os.File) {
	file.SetDeadline(time.Now())
	<-done
	file.SetDeadline(time.Time{})
}

// control calls use with a file's descriptor, unless the file is closed. Unlike file.Fd, it leaves
// the file in non-blocking mode, and keeps it from being closed meanwhile.
func control(file *os.File, use func(fd uintptr)) {
	if raw, err := file.SyscallConn(); err == nil {
		raw.Control(use)
	}
}

// ioctl calls ioctl(2) on a device or pipe. The request may read or fill in *argument.
func ioctl[T any](file *os.File, request uintptr, argument *T) error {
	errno := syscall.EBADF
	control(file, func(fd uintptr) {
		_, _, errno = syscall.Syscall(syscall.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(argument)))
	})
	if errno != 0 {
		return errno
	}
	return nil
}

// readAvailable reads from a pipe without waiting, and reports whether the pipe has ended.
func readAvailable(file *os.File, buffer []byte) (n int, ended bool) {
	var err error
	control(file, func(fd uintptr) {
		n, err = readPastEIO(func(p []byte) (int, error) { return syscall.Read(int(fd), p) }, buffer)
	})
	return max(n, 0), n <= 0 && err != syscall.EAGAIN
}

// The events of poll(2), which have the same values on Linux and macOS.
const (
	pollIn     = 0x1
	pollOut    = 0x4
	pollError  = 0x8
	pollHangUp = 0x10
)

// A pollRequest is the struct pollfd of poll(2).
type pollRequest struct {
	fd             int32
	wanted, events int16
}

// poll returns the events that have occurred on file: any of the wanted events, an error or a
// hang-up. If there is none, it waits up to limit for one. A signal can end the wait early.
func poll(file *os.File, wanted int16, limit time.Duration) int16 {
	request := pollRequest{wanted: wanted}
	control(file, func(fd uintptr) {
		request.fd = int32(fd)
		pollOne(&request, limit)
	})
	return request.events
}

// A blockingFile wraps one of our own standard streams, and waits when a read or write returns
// EAGAIN. Another process that shares the stream may make it non-blocking at any time, as Node
// does.
type blockingFile struct{ file *os.File }

func (f blockingFile) Read(p []byte) (int, error) {
	for {
		if n, err := f.file.Read(p); !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		poll(f.file, pollIn, time.Hour)
	}
}

func (f blockingFile) Write(p []byte) (written int, err error) {
	for {
		n, err := f.file.Write(p[written:])
		written += n
		if !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		poll(f.file, pollOut, time.Hour)
	}
}

// hasLostReader reports whether the reading end of file has been closed.
func hasLostReader(file *os.File) bool {
	return poll(file, pollOut, 0)&(pollError|pollHangUp) != 0
}

func isBrokenPipe(err error) bool {
	return errors.Is(err, syscall.EPIPE)
}

// isSharingViolation is always false: on Unix, having a file open does not stop other processes from opening it.
func isSharingViolation(error) bool { return false }

// hasPipedInput reports whether file, our stdin, is a pipe or a socket that has data waiting in it,
// or that an earlier command of a pipeline may still write to.
func hasPipedInput(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return false
	}
	var unread int32
	ioctl(file, ioctlUnreadBytes, &unread) // after an error, unread stays 0
	return unread > 0 || isFedByPipeline()
}

func ownedByUser(info fs.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// markInUse locks a file, so that no shellproxy removes it while it is open.
func markInUse(file *os.File) {
	syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
}

// isInUse reports whether any process holds the lock that markInUse takes on the file.
func isInUse(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == syscall.EWOULDBLOCK
}

// keepOwner gives file the owner and group of old, as far as we have permission.
func keepOwner(file *os.File, old fs.FileInfo) {
	stat := old.Sys().(*syscall.Stat_t)
	const unchanged = -1
	file.Chown(unchanged, int(stat.Gid))
	file.Chown(int(stat.Uid), unchanged)
}

// defaultDistribution returns none: only Windows has WSL.
func defaultDistribution() distribution { return distribution{} }

// Unix has no code pages, so these functions return zero values.
func systemCodePage() codePage { return nil }
func systemOEMPage() oemPage   { return oemPage{} }

const endOfFileKeys = "\x04" // Ctrl-D

// A pty is a pseudo-terminal.
type pty struct {
	master   *os.File // our side, from which the output is read
	keyboard *os.File // a copy of master for input, so that writes and reads can be interrupted separately
	// slave is the command's side. We keep it open until the shell exits, in order to inspect its
	// mode and its unread input, and so that a command may close the terminal and open /dev/tty
	// later.
	slave *os.File
}

// openPTY opens a new pseudo-terminal, which does not become our own controlling
// terminal.
func openPTY() (p *pty, err error) {
	const flags = syscall.O_RDWR | syscall.O_NOCTTY | syscall.O_CLOEXEC
	fd, err := syscall.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return nil, err
	}
	master := os.NewFile(uintptr(fd), "/dev/ptmx")
	defer master.Close()
	name, err := unlockSlave(master)
	if err != nil {
		return nil, err
	}
	slave, err := syscall.Open(name, flags, 0)
	if err != nil {
		return nil, err
	}
	p = &pty{slave: os.NewFile(uintptr(slave), name)}
	// macOS lets the master be set up only once the slave is open.
	if err := p.setUp(fd); err != nil {
		p.slave.Close()
		p.master.Close()
		return nil, err
	}
	return p, nil
}

// setUp sets the terminal's size and mode, and duplicates the descriptor master into p.master and
// p.keyboard. The caller must still close master.
func (p *pty) setUp(master int) (err error) {
	size := [4]uint16{terminalRows, terminalColumns} // struct winsize, with no size in pixels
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
	// An os.File supports deadlines only if its descriptor is non-blocking when the os.File is created.
	if err := syscall.SetNonblock(master, true); err != nil {
		return err
	}
	p.master, err = duplicate(master)
	if err != nil {
		return err
	}
	p.keyboard, err = duplicate(master)
	return err
}

// duplicate returns a copy of a terminal's master descriptor. Commands do not inherit the copy.
func duplicate(fd int) (*os.File, error) {
	copied, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(copied, "/dev/ptmx"), nil
}

// shellExited closes our copy of the command's side, so that the output can end.
// It may be called on nil, and more than once.
func (p *pty) shellExited() {
	if p != nil {
		p.slave.Close()
	}
}

// answer types the terminal's reply to a query from the command, such as for the cursor's position.
// It does not wait: if the input buffer is full, the reply is dropped.
func (p *pty) answer(reply string) {
	control(p.master, func(fd uintptr) { syscall.Write(int(fd), []byte(reply)) })
}

// mode returns the terminal's mode, in which no flag is set once the terminal has been closed.
func (p *pty) mode() (mode syscall.Termios) {
	ioctl(p.slave, ioctlGetMode, &mode)
	return mode
}

// inLineMode reports whether the terminal holds input back until the end of a line.
func (p *pty) inLineMode() bool {
	return p.mode().Lflag&syscall.ICANON != 0
}

// echoMode uses the terminal's mode to find what will echo typed input: the terminal, nothing (as
// at a password prompt), or perhaps the program.
func (p *pty) echoMode() echoMode {
	switch flags := p.mode().Lflag; {
	case flags&syscall.ECHO != 0:
		return terminalEcho
	case flags&syscall.ICANON != 0:
		return noEcho
	}
	return programEcho
}

// hasUnreadInput reports whether typed input is ready for the command to read.
func (p *pty) hasUnreadInput() bool {
	return poll(p.slave, pollIn, 0)&pollIn != 0
}
