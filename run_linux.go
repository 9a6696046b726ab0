package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// This file has the system calls in which Linux differs from macOS, and the
// limit on writes, which only Linux can enforce.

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

// Landlock's system calls and rights, from the kernel's linux/landlock.h.
const (
	sysLandlockCreateRuleset = 444
	sysLandlockAddRule       = 445
	sysLandlockRestrictSelf  = 446

	landlockWriteFile = 1 << 1
	// Bits 4 to 12 are the rights to remove folders and files, and to make each kind of file.
	landlockRemoveAndMake = 1<<13 - 1<<4
	landlockRefer         = 1 << 13 // to move or link between folders; since ABI 2
	landlockTruncate      = 1 << 14 // since ABI 3, before which any file could be emptied
	landlockChange        = landlockWriteFile | landlockRemoveAndMake | landlockRefer | landlockTruncate

	// minLandlockABI is the first version that has all the rights in landlockChange.
	minLandlockABI = 3
)

// openPathOnly is O_PATH, which opens a file only in order to refer to it.
const openPathOnly = 0x200000

// A writeLimit starts processes that can change files only beneath certain folders.
//
// Landlock permanently restricts the thread that asks for it, and every process that the thread
// starts. So one thread is set aside for starting shells, and the rest of shellproxy stays
// unrestricted. The thread is kept between commands, since no new thread can be created once the
// limit on processes is reached.
type writeLimit struct {
	folders []string // paths without symbolic links

	mu      sync.Mutex
	allowed []fs.FileInfo // each folder at the time when the thread was restricted; nil if it was missing
	thread  chan<- func() // runs functions on the restricted thread
	// openFolders keeps the allowed folders open. On the 9p file system, which WSL uses for Windows
	// drives, a folder that is not open may get a new inode, and the Landlock rule does not cover
	// that inode.
	openFolders []*os.File
}

// limitWrites restricts the shells that m starts from now on, so that they can change files only
// beneath folders and /dev/shm. The folders must be paths without symbolic links. It fails if the
// kernel cannot enforce the limit.
func (m *processManager) limitWrites(folders []string) error {
	const askVersion = 1 // LANDLOCK_CREATE_RULESET_VERSION
	abi, _, errno := syscall.Syscall(sysLandlockCreateRuleset, 0, 0, askVersion)
	if errno != 0 {
		return fmt.Errorf("this kernel has no Landlock, or it is turned off (%w)", errno)
	}
	if abi < minLandlockABI {
		return fmt.Errorf("this kernel's Landlock has ABI %d, and %d is needed (Linux 6.2)", abi, minLandlockABI)
	}
	shared, _ := filepath.EvalSymlinks("/dev/shm")
	limit := &writeLimit{folders: append(folders, shared)}
	m.withWriteLimit = limit.run
	return limit.run(func() error { return nil })
}

// run calls start on the restricted thread. A Landlock rule applies to a folder and not to its
// path. So if a folder was removed and created again, run first replaces the thread with a newly
// restricted one.
func (l *writeLimit) run(start func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := make([]fs.FileInfo, len(l.folders))
	for i, folder := range l.folders {
		// If one folder is inside another, a command may have replaced it with a symbolic link. Do
		// not follow that link.
		if real, _ := filepath.EvalSymlinks(folder); real == folder {
			now[i], _ = os.Stat(folder)
		}
	}
	stillCovered := func(current, allowed fs.FileInfo) bool { return current == nil || os.SameFile(current, allowed) }
	if !slices.EqualFunc(now, l.allowed, stillCovered) {
		if l.thread != nil {
			close(l.thread)
		}
		l.thread = startOwnThread()
		l.allowed = nil // so that the next call tries again if this one fails
		l.reopen(now)
		if err := l.onThread(func() error { return restrictThread(l.openFolders) }); err != nil {
			return fmt.Errorf("the kernel refused the Landlock rules: %w", err)
		}
		l.allowed = now
	}
	return l.onThread(start)
}

// reopen replaces l.openFolders. It leaves out any folder that is missing, or no longer matches its
// entry in expected.
func (l *writeLimit) reopen(expected []fs.FileInfo) {
	for _, old := range l.openFolders {
		defer old.Close() // only after reopening, since running commands need the folders to stay open
	}
	l.openFolders = nil
	for i, path := range l.folders {
		folder, err := os.OpenFile(path, openPathOnly, 0)
		if err != nil {
			continue
		}
		if info, err := folder.Stat(); err == nil && os.SameFile(info, expected[i]) {
			l.openFolders = append(l.openFolders, folder)
		} else {
			folder.Close()
		}
	}
}

// onThread runs work on l's thread, and waits for its result. The caller holds l.mu.
func (l *writeLimit) onThread(work func() error) error {
	done := make(chan error)
	l.thread <- func() { done <- work() }
	return <-done
}

// startOwnThread starts a thread that runs the functions sent on the returned channel, and nothing
// else. The thread ends when the channel is closed.
func startOwnThread() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread() // never unlocked, so that the runtime does not reuse it
		for do := range work {
			do()
		}
	}()
	return work
}

// restrictThread lets this thread write only beneath the folders, and to the usual devices.
func restrictThread(folders []*os.File) error {
	handled := uint64(landlockChange)
	ruleset, _, errno := syscall.Syscall(sysLandlockCreateRuleset,
		uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	defer syscall.Close(int(ruleset))
	var err error
	for _, folder := range folders {
		err = cmp.Or(err, allowBeneath(ruleset, folder, landlockChange))
	}
	for _, path := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"} {
		if device, openErr := os.OpenFile(path, openPathOnly, 0); openErr == nil {
			err = cmp.Or(err, allowBeneath(ruleset, device, landlockWriteFile))
			device.Close()
		}
	}
	if err != nil {
		return err
	}
	// Landlock requires this, so that a setuid program such as sudo cannot be misled.
	const noNewPrivileges = 38 // PR_SET_NO_NEW_PRIVS
	if _, _, errno := syscall.Syscall6(syscall.SYS_PRCTL, noNewPrivileges, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	if _, _, errno := syscall.Syscall(sysLandlockRestrictSelf, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allowBeneath adds a rule to a Landlock ruleset. The rule grants rights on a file and on everything beneath it.
func allowBeneath(ruleset uintptr, file *os.File, rights uint64) error {
	const pathBeneath = 1 // LANDLOCK_RULE_PATH_BENEATH
	rule := struct {
		rights uint64
		fd     int32
	}{rights, int32(file.Fd())}
	_, _, errno := syscall.Syscall6(sysLandlockAddRule, ruleset, pathBeneath, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return fmt.Errorf("%s: %w", file.Name(), errno)
	}
	return nil
}
