package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf16"
	"unsafe"
)

// This file has the system calls of Windows: Job Objects, pipes, the registry
// and the code page.

var (
	createJobObject           = kernel32.NewProc("CreateJobObjectW")
	setInformationJobObject   = kernel32.NewProc("SetInformationJobObject")
	queryInformationJobObject = kernel32.NewProc("QueryInformationJobObject")
	assignProcessToJobObject  = kernel32.NewProc("AssignProcessToJobObject")
	terminateJobObject        = kernel32.NewProc("TerminateJobObject")
	peekNamedPipe             = kernel32.NewProc("PeekNamedPipe")
	ntResumeProcess           = ntdll.NewProc("NtResumeProcess")
)

const (
	createSuspended = 0x00000004
	detachedProcess = 0x00000008
	createNoWindow  = 0x08000000 // and a console of its own, whose code page is not our caller's

	killOnJobClose = 0x2000

	// retryEvery is how often we repeat what Windows gives no way to wait for.
	retryEvery = 5 * time.Millisecond
)

// A process is a shell that we started, and the Job Object that holds its tree.
type process struct {
	shell, tree syscall.Handle
	waited      atomic.Bool // wait has finished with shell
}

// start lets a shell run only once it is in its Job Object, or an early
// child would escape.
func (*processManager) start(l launch, _ string, pipes *pipes) (*process, error) {
	files := pipes.child
	tree, _, err := createJobObject.Call(0, 0)
	if tree == 0 {
		return nil, fmt.Errorf("no Job Object: %w", err)
	}
	_, shell, err := syscall.StartProcess(l.path, l.args, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   l.env.list(),
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   &syscall.SysProcAttr{CmdLine: l.commandLine, CreationFlags: createSuspended | createNoWindow},
	})
	runtime.KeepAlive(files)
	p := &process{shell: syscall.Handle(shell), tree: syscall.Handle(tree)}
	if err == nil {
		if err = p.confineAndResume(); err != nil {
			syscall.TerminateProcess(p.shell, statusFailed)
			syscall.CloseHandle(p.shell)
		}
	}
	if err != nil {
		syscall.CloseHandle(p.tree)
		return nil, err
	}
	return p, nil
}

func (p *process) confineAndResume() error {
	if err := p.setLimits(killOnJobClose); err != nil { // which covers our own death
		return err
	}
	if ok, _, err := assignProcessToJobObject.Call(uintptr(p.tree), uintptr(p.shell)); ok == 0 {
		return fmt.Errorf("it cannot join a Job Object: %w", err)
	}
	if status, _, _ := ntResumeProcess.Call(uintptr(p.shell)); uint32(status) != 0 {
		return fmt.Errorf("it cannot be resumed: status %#x", uint32(status))
	}
	return nil
}

func (p *process) setLimits(flags uint32) error {
	const extendedLimitInformation = 9
	limits := struct { // JOBOBJECT_EXTENDED_LIMIT_INFORMATION, on 64 bits
		_     [2]int64
		flags uint32
		_     [124]byte
	}{flags: flags}
	if ok, _, err := setInformationJobObject.Call(uintptr(p.tree), extendedLimitInformation, uintptr(unsafe.Pointer(&limits)), unsafe.Sizeof(limits)); ok == 0 {
		return fmt.Errorf("its Job Object cannot be set up: %w", err)
	}
	return nil
}

// members returns the pids of some of the tree's processes, if it has any.
func (p *process) members() (pids []int) {
	const basicProcessIDList = 3
	var list struct {
		assigned, listed uint32
		pids             [64]uintptr
	}
	queryInformationJobObject.Call(uintptr(p.tree), basicProcessIDList, uintptr(unsafe.Pointer(&list)), unsafe.Sizeof(list), 0)
	for _, pid := range list.pids[:min(int(list.listed), len(list.pids))] {
		pids = append(pids, int(pid))
	}
	return pids
}

// A processManager starts commands. On Windows it needs no state, since each Job
// Object tracks its own tree.
type processManager struct{}

func newProcessManager() *processManager { return new(processManager) }
func (*processManager) close()           {}

// watch has nothing to start: the Job Object kills p's tree if shellproxy dies.
// Call release once the command has ended.
func (p *process) watch(func(string, ...any)) (release func()) {
	return func() {
		p.setLimits(0) // what is left in the background lives on
		syscall.CloseHandle(p.tree)
		if p.waited.Load() {
			syscall.CloseHandle(p.shell)
		}
	}
}

// wait returns once the shell has exited.
func (p *process) wait() exit {
	defer p.waited.Store(true)
	code := uint32(statusFailed)
	syscall.WaitForSingleObject(p.shell, syscall.INFINITE)
	syscall.GetExitCodeProcess(p.shell, &code)
	return exit{code: int(int32(code))} // as %ERRORLEVEL% shows it
}

// hasExited asks the system, so it does not depend on wait having noticed.
func (p *process) hasExited() bool {
	event, _ := syscall.WaitForSingleObject(p.shell, 0)
	return event == syscall.WAIT_OBJECT_0
}

// stop ends p's tree at once, since Windows has no SIGTERM, and returns the
// pids of any processes that outlast it.
func (p *process) stop() []int {
	terminateJobObject.Call(uintptr(p.tree), statusSignal+uintptr(syscall.SIGTERM))
	for end := time.Now().Add(stopGrace); len(p.members()) > 0 && time.Now().Before(end); {
		time.Sleep(retryEvery)
	}
	return p.members()
}

// runGuard has nothing to do: Windows ends a Job Object's processes when we die.
func runGuard(*os.File) {}

// startDrain starts a reader for a pipe, which discards all that comes. It is a
// copy of this program that can outlive it, and holds none of our caller's
// streams or directories.
func (*processManager) startDrain(pipe *os.File) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	helper := &exec.Cmd{
		Path: path, Args: []string{programName, drainCommand}, Dir: os.Getenv("SYSTEMROOT"), Stdin: pipe,
		SysProcAttr: &syscall.SysProcAttr{CreationFlags: detachedProcess},
	}
	return helper.Start()
}

// interruptUntil makes reads and writes of file fail until done is closed.
// Pipes have no deadlines, and one cancellation can come before the read.
func interruptUntil(done <-chan struct{}, file *os.File) {
	raw, err := file.SyscallConn()
	for err == nil && !isClosed(done) {
		err = raw.Control(func(handle uintptr) { syscall.CancelIoEx(syscall.Handle(handle), nil) })
		closesWithin(done, retryEvery)
	}
}

// readWaiting reads what is in a pipe now, and reports whether it has ended.
func readWaiting(file *os.File, buffer []byte) (n int, ended bool) {
	var waiting uint32
	if ok, _, _ := peekNamedPipe.Call(file.Fd(), 0, 0, 0, uintptr(unsafe.Pointer(&waiting)), 0); ok == 0 || waiting == 0 {
		return 0, ok == 0
	}
	n, err := file.Read(buffer)
	return n, err != nil
}

// Windows cannot tell these without reading or writing.
func hasLostReader(*os.File) bool  { return false }
func hasUnreadBytes(*os.File) bool { return false }

// ownedByUser is true of all in the temporary folder, which is the user's own.
func ownedByUser(fs.FileInfo) bool { return true }

// markInUse has nothing to do: isInUse sees any handle to a file.
func markInUse(*os.File) {}

func isInUse(path string) bool {
	const unshared, sharingViolation = 0, syscall.Errno(32)
	name, _ := syscall.UTF16PtrFromString(path)
	file, err := syscall.CreateFile(name, syscall.GENERIC_READ, unshared, nil, syscall.OPEN_EXISTING, 0, 0)
	if err == nil {
		syscall.CloseHandle(file)
	}
	return err == sharingViolation
}

// Windows has no need of these.
func widenPipe(*os.File)         {}
func waitUntilReadable(*os.File) {}
func waitUntilWritable(*os.File) {}
func reserveThreads()            {}

// keepOwner has nothing to do: a new file takes its access from its folder.
func keepOwner(*os.File, fs.FileInfo) {}

// A pty cannot be opened on Windows.
type pty struct{ master, keyboard, slave *os.File }

func openPTY() (*pty, error)      { return nil, errors.New("pty is not supported on Windows") }
func (*pty) shellExited()         {}
func (*pty) answer(string)        {}
func (*pty) echoMode() echoMode   { return programEcho }
func (*pty) inLineMode() bool     { return false }
func (*pty) hasUnreadInput() bool { return false }

// Windows always loads these two from System32, never from the search path.
var (
	kernel32 = syscall.NewLazyDLL("kernel32.dll")
	ntdll    = syscall.NewLazyDLL("ntdll.dll")

	getOEMCP            = kernel32.NewProc("GetOEMCP")
	multiByteToWideChar = kernel32.NewProc("MultiByteToWideChar")
)

const wslRegistryKey = `Software\Microsoft\Windows\CurrentVersion\Lxss`

func defaultDistribution() (distribution, error) {
	id, err := registryValue(wslRegistryKey, "DefaultDistribution")
	if err != nil {
		return distribution{}, err
	}
	key := wslRegistryKey + `\` + syscall.UTF16ToString(id)
	name, err := registryValue(key, "DistributionName")
	if err != nil {
		return distribution{}, err
	}
	state, err := registryValue(key, "State")
	return distribution{name: syscall.UTF16ToString(name), installed: err == nil && state[0] == 1}, nil
}

// registryValue reads a short string or a number of the current user's.
func registryValue(path, name string) ([]uint16, error) {
	widePath, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	wideName, err := syscall.UTF16PtrFromString(name)
	if err != nil {
		return nil, err
	}
	var key syscall.Handle
	if err := syscall.RegOpenKeyEx(syscall.HKEY_CURRENT_USER, widePath, 0, syscall.KEY_READ, &key); err != nil {
		return nil, err
	}
	defer syscall.RegCloseKey(key)
	value := make([]uint16, syscall.MAX_PATH)
	size := uint32(2 * len(value))
	return value, syscall.RegQueryValueEx(key, wideName, nil, nil, (*byte)(unsafe.Pointer(&value[0])), &size)
}

// systemCodePage returns the OEM code page, which programs write to a pipe.
func systemCodePage() codePage {
	page, _, _ := getOEMCP.Call()
	return func(line []byte) ([]byte, bool) {
		const failOnInvalid = 8 // MB_ERR_INVALID_CHARS
		if len(line) == 0 {
			return nil, false
		}
		wide := make([]uint16, len(line))
		n, _, _ := multiByteToWideChar.Call(page, failOnInvalid,
			uintptr(unsafe.Pointer(&line[0])), uintptr(len(line)), uintptr(unsafe.Pointer(&wide[0])), uintptr(len(wide)))
		return []byte(string(utf16.Decode(wide[:int32(n)]))), int32(n) > 0
	}
}
