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
func pollOne(request *pollRequest, limit time.Duration) {
	timeout := syscall.NsecToTimespec(int64(limit))
	syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(request)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}

// widenPipe enlarges a pipe's buffer, so that the writer and the reader wake each other less often.
// On any other kind of file it does nothing.
func widenPipe(file *os.File) {
	control(file, func(fd uintptr) { syscall.Syscall(syscall.SYS_FCNTL, fd, syscall.F_SETPIPE_SZ, maxPipeSize) })
}

// unlockSlave lets the command's side of a pseudo-terminal be opened, and returns its
// path.
func unlockSlave(master *os.File) (name string, err error) {
	var locked uint32 // 0 unlocks
	if err := ioctl(master, syscall.TIOCSPTLCK, &locked); err != nil {
		return "", err
	}
	var number uint32
	err = ioctl(master, syscall.TIOCGPTN, &number)
	return fmt.Sprint("/dev/pts/", number), err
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

// A procStat is the name of a process or a thread, and the fields that follow it in proc_pid_stat(5).
type procStat struct {
	name   string
	fields []string
}

// These are indexes into procStat.fields.
const (
	statState   = 0
	statParent  = 1
	statGroup   = 2
	statSession = 3
	statTimes   = 11 // four fields: its user and system time, and those of its ended children
	statThreads = 17
	statStarted = 19
	statIgnored = 30
	statCaught  = 31
)

// readStat describes a process or a thread. One that has gone is described as dead.
func readStat(dir string) procStat {
	stat, _ := os.ReadFile(dir + "/stat")
	nameEnd := bytes.LastIndexByte(stat, ')') // the name itself may contain spaces and parentheses
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if len(fields) <= statCaught {
		return procStat{fields: []string{statState: "X", statCaught: ""}}
	}
	return procStat{string(stat[bytes.IndexByte(stat, '(')+1 : nameEnd]), fields}
}

func (s procStat) number(field int) int {
	n, _ := strconv.Atoi(s.fields[field])
	return n
}

func procDir(pid int) string {
	return "/proc/" + strconv.Itoa(pid)
}

// readProcess describes a process, unless it has exited. If we may not read its environment, it has no tags.
func readProcess(pid int) (p processInfo, alive bool) {
	stat := readStat(procDir(pid))
	// A process also shows as a zombie when only its first thread has exited.
	if state := stat.fields[statState]; state == "X" || state == "Z" && stat.number(statThreads) == 1 {
		return p, false
	}
	p.identity = identity{pid, stat.fields[statStarted]}
	p.handlesTerm = (stat.number(statIgnored)|stat.number(statCaught))&(1<<(syscall.SIGTERM-1)) != 0
	p.parent = stat.number(statParent)
	p.group = stat.number(statGroup)
	p.session = stat.number(statSession)
	variables, _ := os.ReadFile(procDir(pid) + "/environ")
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
		const tick = 10 * time.Millisecond // USER_HZ is 100 on every supported processor
		stat := readStat(procDir(member.pid))
		use := cpuUse{pid: member.pid, parent: member.parent, name: stat.name}
		for i := range 4 {
			use.used += time.Duration(stat.number(statTimes+i)) * tick
		}
		threads, _ := filepath.Glob(procDir(member.pid) + "/task/*")
		use.isRunnable = slices.ContainsFunc(threads, func(dir string) bool { return readStat(dir).fields[statState] == "R" })
		sample = append(sample, use)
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
