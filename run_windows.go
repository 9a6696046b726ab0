package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf16"
	"unsafe"
)

// This file has the system calls of Windows: Job Objects, pipes, the registry, code pages and pseudo-consoles.

// Windows always loads these two DLLs from System32, never from the search path.
var (
	kernel32 = syscall.NewLazyDLL("kernel32.dll")
	ntdll    = syscall.NewLazyDLL("ntdll.dll")
)

// win32 calls a function of kernel32. It returns an error if the result is 0, which is how most
// of them fail. The directive keeps alive any memory that an argument points to.
//
//go:uintptrescapes
func win32(function string, args ...uintptr) (uintptr, error) {
	result, _, err := kernel32.NewProc(function).Call(args...)
	if result == 0 {
		return 0, os.NewSyscallError(function, err)
	}
	return result, nil
}

const (
	createSuspended = 0x00000004
	detachedProcess = 0x00000008
	createNoWindow  = 0x08000000 // the process gets a hidden console, and does not share our caller's code page

	// The limits of a Job Object.
	noJobLimits    = 0
	killOnJobClose = 0x2000

	// maxListedMembers is how many of a tree's pids we ask for: enough to see whether any process
	// is left, and to list some in a note.
	maxListedMembers = 64

	// retryInterval is how often we poll or retry where Windows gives no way to wait.
	retryInterval = 5 * time.Millisecond
)

// A process is a shell that we started, and the Job Object that holds its tree.
type process struct {
	shell, tree syscall.Handle
	waited      atomic.Bool // wait has returned, so the shell handle can be closed
}

// start starts a shell in a new Job Object. The shell is suspended until it is in the Job Object,
// so that none of its children can start outside it.
func (*processManager) start(l launch, _ string, pipes *pipes) (*process, error) {
	tree, err := win32("CreateJobObjectW", 0, 0)
	if err != nil {
		return nil, err
	}
	p := &process{tree: syscall.Handle(tree)}
	if pipes.pty != nil {
		p.shell, err = pipes.pty.startSuspended(l)
	} else {
		p.shell, err = startWithFiles(pipes.child, l, createSuspended|createNoWindow)
	}
	if err == nil {
		err = p.confineAndResume()
	}
	if err != nil { // p.shell may be 0, for which these calls do nothing
		syscall.TerminateProcess(p.shell, statusFailed)
		syscall.CloseHandle(p.shell)
		syscall.CloseHandle(p.tree)
		return nil, err
	}
	return p, nil
}

// startWithFiles starts a program with files as its stdin, stdout and stderr, and with the
// given creation flags. It returns a handle to the process.
func startWithFiles(files [3]*os.File, l launch, flags uint32) (syscall.Handle, error) {
	defer runtime.KeepAlive(files)
	_, shell, err := syscall.StartProcess(l.path, l.args, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   l.env.list(),
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   &syscall.SysProcAttr{CmdLine: l.commandLine, CreationFlags: flags},
	})
	return syscall.Handle(shell), err
}

// confineAndResume puts the suspended shell in its Job Object, and then lets it run.
func (p *process) confineAndResume() error {
	if err := p.setLimits(killOnJobClose); err != nil { // so that the tree is killed if shellproxy dies
		return err
	}
	if _, err := win32("AssignProcessToJobObject", uintptr(p.tree), uintptr(p.shell)); err != nil {
		return err
	}
	if status, _, _ := ntdll.NewProc("NtResumeProcess").Call(uintptr(p.shell)); uint32(status) != 0 {
		return fmt.Errorf("it cannot be resumed: status %#x", uint32(status))
	}
	return nil
}

// setLimits replaces the limit flags of p's Job Object.
func (p *process) setLimits(flags uint32) error {
	const extendedLimitInformation = 9
	limits := struct { // JOBOBJECT_EXTENDED_LIMIT_INFORMATION, on 64 bits
		_     [2]int64
		flags uint32
		_     [124]byte
	}{flags: flags}
	_, err := win32("SetInformationJobObject", uintptr(p.tree), extendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), unsafe.Sizeof(limits))
	return err
}

// members returns the pids of some of the tree's processes, if it has any.
func (p *process) members() (pids []int) {
	const basicProcessIDList = 3
	var list struct {
		assigned, listed uint32
		pids             [maxListedMembers]uintptr
	}
	win32("QueryInformationJobObject", uintptr(p.tree), basicProcessIDList,
		uintptr(unsafe.Pointer(&list)), unsafe.Sizeof(list), 0)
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

// startGuard has nothing to start: the Job Object kills p's tree if shellproxy dies.
// Call release once the command has ended.
func (p *process) startGuard(func(string, ...any)) (release func()) {
	return func() {
		p.setLimits(noJobLimits) // what is left in the background lives on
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

// hasExited reports whether the shell has exited. It asks the system, so it does not
// depend on wait having noticed.
func (p *process) hasExited() bool {
	event, _ := syscall.WaitForSingleObject(p.shell, 0)
	return event == syscall.WAIT_OBJECT_0
}

// stop ends p's tree at once, since Windows has no SIGTERM. It returns the pids of any survivors.
func (p *process) stop([]*outputPipe) (survivors []int, listErr error) {
	win32("TerminateJobObject", uintptr(p.tree), statusSignal+uintptr(syscall.SIGTERM))
	end := time.Now().Add(stopGrace)
	for len(p.members()) > 0 && time.Now().Before(end) {
		time.Sleep(retryInterval)
	}
	return p.members(), nil
}

// startHelper starts a copy of this program with a hidden subcommand. The copy can outlive us, and
// holds none of our caller's streams or directories.
func (*processManager) startHelper(command string, stdin *os.File) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	helper := &exec.Cmd{
		Path: path, Args: []string{programName, command}, Dir: os.Getenv("SYSTEMROOT"), Stdin: stdin,
		SysProcAttr: &syscall.SysProcAttr{CreationFlags: detachedProcess},
	}
	return helper.Start()
}

// interruptUntil makes reads and writes of file fail until done is closed. Windows pipes have no
// deadlines, so it cancels their I/O. It does so repeatedly, since a single cancellation could come
// before the read starts.
func interruptUntil(done <-chan struct{}, file *os.File) {
	raw, err := file.SyscallConn()
	for err == nil && !isClosed(done) {
		err = raw.Control(func(handle uintptr) { syscall.CancelIoEx(syscall.Handle(handle), nil) })
		closesWithin(done, retryInterval)
	}
}

// readAvailable reads from a pipe without waiting, and reports whether the pipe has ended.
func readAvailable(file *os.File, buffer []byte) (n int, ended bool) {
	var waiting uint32
	_, err := win32("PeekNamedPipe", file.Fd(), 0, 0, 0, uintptr(unsafe.Pointer(&waiting)), 0)
	if waiting > 0 {
		n, err = file.Read(buffer)
	}
	return n, err != nil
}

// On Windows, these functions always report false: we cannot find out without reading or writing.
func hasLostReader(*os.File) bool { return false }
func hasPipedInput(*os.File) bool { return false }

// ownedByUser is always true, since on Windows each user has a separate temporary folder.
func ownedByUser(fs.FileInfo) bool { return true }

// markInUse has nothing to do: isInUse sees any handle to a file.
func markInUse(*os.File) {}

// isInUse reports whether any process has the file open.
func isInUse(path string) bool {
	const unshared = 0
	file, err := syscall.CreateFile(wideText(path), syscall.GENERIC_READ, unshared, nil, syscall.OPEN_EXISTING, 0, 0)
	if err == nil {
		syscall.CloseHandle(file)
	}
	return isSharingViolation(err)
}

// isSharingViolation reports whether a file could not be opened because another process has it open.
func isSharingViolation(err error) bool {
	const sharingViolation = syscall.Errno(32)
	return errors.Is(err, sharingViolation)
}

func isBrokenPipe(err error) bool {
	const (
		noData       = syscall.Errno(232) // ERROR_NO_DATA
		notConnected = syscall.Errno(233) // ERROR_PIPE_NOT_CONNECTED
	)
	return errors.Is(err, syscall.ERROR_BROKEN_PIPE) || errors.Is(err, noData) || errors.Is(err, notConnected)
}

// reserveThreads has nothing to do: Windows has no limit on processes that counts threads.
func reserveThreads() {}

// A blockingFile is one of our own standard streams. On Windows they always block.
type blockingFile struct{ io.ReadWriter }

// keepOwner has nothing to do: a new file inherits its permissions from its folder.
func keepOwner(*os.File, fs.FileInfo) {}

const wslRegistryKey = `Software\Microsoft\Windows\CurrentVersion\Lxss`

// defaultDistribution returns the user's default WSL distribution, which has no name if there is
// none. It reads the registry, to avoid starting a process.
func defaultDistribution() distribution {
	const stateInstalled = 1
	key := wslRegistryKey + `\` + syscall.UTF16ToString(registryValue(wslRegistryKey, "DefaultDistribution"))
	return distribution{
		name:      syscall.UTF16ToString(registryValue(key, "DistributionName")),
		installed: registryValue(key, "State")[0] == stateInstalled,
	}
}

// wideText returns text as a NUL-terminated UTF-16 string. Unlike syscall.UTF16PtrFromString, it
// allows NULs in text.
func wideText(text string) *uint16 {
	return &utf16.Encode([]rune(text + "\x00"))[0]
}

// registryValue reads a short string or a number from a key under HKEY_CURRENT_USER. A value that
// is missing reads as zeros.
func registryValue(path, name string) []uint16 {
	value := make([]uint16, syscall.MAX_PATH)
	var key syscall.Handle
	if syscall.RegOpenKeyEx(syscall.HKEY_CURRENT_USER, wideText(path), 0, syscall.KEY_READ, &key) == nil {
		defer syscall.RegCloseKey(key)
		size := uint32(2 * len(value))
		syscall.RegQueryValueEx(key, wideText(name), nil, nil, (*byte)(unsafe.Pointer(&value[0])), &size)
	}
	return value
}

// systemCodePage returns a decoder for the OEM code page, which console programs use when they write to a pipe.
func systemCodePage() codePage {
	page, _ := win32("GetOEMCP")
	multiByteToWideChar := kernel32.NewProc("MultiByteToWideChar") // looked up once, and not for each line
	return func(line []byte) ([]byte, bool) {
		const failOnInvalid = 8 // MB_ERR_INVALID_CHARS
		if len(line) == 0 {
			return nil, false
		}
		wide := make([]uint16, len(line))
		n, _, _ := multiByteToWideChar.Call(page, failOnInvalid,
			uintptr(unsafe.Pointer(&line[0])), uintptr(len(line)),
			uintptr(unsafe.Pointer(&wide[0])), uintptr(len(wide)))
		return []byte(string(utf16.Decode(wide[:int32(n)]))), int32(n) > 0
	}
}

// systemOEMPage returns the number of the OEM code page, and an encoder for it.
func systemOEMPage() oemPage {
	page, _ := win32("GetOEMCP")
	return oemPage{int(page), func(text string) (string, bool) {
		encoded := make([]byte, 2*len(text))
		n, _ := win32("WideCharToMultiByte", page, 0,
			uintptr(unsafe.Pointer(wideText(text))), uintptr(windowsLength(text)),
			uintptr(unsafe.Pointer(&encoded[0])), uintptr(len(encoded)), 0, 0)
		encoded = encoded[:int32(n)]
		// Windows replaces a character that the page lacks with a similar character or a question
		// mark. Decode the result to detect that.
		decoded, _ := systemCodePage()(encoded)
		return string(encoded), string(decoded) == text
	}}
}

const (
	// helperCommand is the hidden subcommand of a pseudo-console's first process.
	helperCommand = "__console"
	// endOfFileKeys are Ctrl-Z and Enter. Closing the input would close the console.
	endOfFileKeys = "\x1a\r"
)

// A pty is a pseudo-console.
type pty struct {
	master, keyboard *os.File // its output and its input
	console          uintptr
	closing          sync.Once
}

// openPTY opens a new pseudo-console, with a pipe for each direction.
func openPTY() (*pty, error) {
	if kernel32.NewProc("CreatePseudoConsole").Find() != nil {
		return nil, errors.New("this Windows has no pseudo-console, which came with Windows 10 version 1809")
	}
	theirInput, keyboard, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close() // the console has its own copies
	master, theirOutput, err := os.Pipe()
	if err != nil {
		keyboard.Close()
		return nil, err
	}
	defer theirOutput.Close()
	p := &pty{master: master, keyboard: keyboard}
	const size = terminalColumns | terminalRows<<16 // a COORD
	status, _ := win32("CreatePseudoConsole", size, theirInput.Fd(), theirOutput.Fd(), 0,
		uintptr(unsafe.Pointer(&p.console)))
	if uint32(status) != 0 {
		keyboard.Close()
		master.Close()
		return nil, fmt.Errorf("CreatePseudoConsole gave %#x", uint32(status))
	}
	return p, nil
}

// startSuspended starts a suspended copy of this program in the console. That copy then starts the
// shell: see runHelper. It calls CreateProcess, since syscall.StartProcess cannot attach a
// pseudo-console.
func (p *pty) startSuspended(l launch) (syscall.Handle, error) {
	const (
		pseudoConsoleAttribute = 0x00020016 // PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE
		extendedStartupInfo    = 0x00080000 // EXTENDED_STARTUPINFO_PRESENT
		creationFlags          = createSuspended | extendedStartupInfo | syscall.CREATE_UNICODE_ENVIRONMENT
		inheritHandles         = false
	)
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	var size uintptr
	win32("InitializeProcThreadAttributeList", 0, 1, 0, uintptr(unsafe.Pointer(&size))) // this only asks for the size
	attributes := &make([]uintptr, size/unsafe.Sizeof(size)+1)[0]
	_, err = win32("InitializeProcThreadAttributeList", uintptr(unsafe.Pointer(attributes)), 1, 0,
		uintptr(unsafe.Pointer(&size)))
	if err != nil {
		return 0, err
	}
	defer win32("DeleteProcThreadAttributeList", uintptr(unsafe.Pointer(attributes)))
	_, err = win32("UpdateProcThreadAttribute", uintptr(unsafe.Pointer(attributes)), 0,
		pseudoConsoleAttribute, p.console, unsafe.Sizeof(p.console), 0, 0)
	if err != nil {
		return 0, err
	}
	startup := struct { // STARTUPINFOEX
		syscall.StartupInfo
		attributes *uintptr
	}{attributes: attributes}
	startup.Cb = uint32(unsafe.Sizeof(startup))
	// The handles are null. Without this flag the child would take our own stdin
	// and stdout, which may be the MCP channel.
	startup.Flags = syscall.STARTF_USESTDHANDLES

	var dir *uint16
	if l.dir != "" {
		dir = wideText(l.dir)
	}
	shellLine := cmp.Or(l.commandLine, commandLineOf(l.args))
	line := commandLineOf([]string{programName, helperCommand, l.path, shellLine})
	environmentBlock := wideText(strings.Join(l.env.list(), "\x00") + "\x00")
	var started syscall.ProcessInformation
	err = syscall.CreateProcess(wideText(self), wideText(line), nil, nil, inheritHandles, creationFlags,
		environmentBlock, dir, &startup.StartupInfo, &started)
	if err != nil {
		return 0, err
	}
	syscall.CloseHandle(started.Thread)
	return started.Process, nil
}

// commandLineOf joins args into one line, quoted so that a program splits it into the
// same args.
func commandLineOf(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = syscall.EscapeArg(arg)
	}
	return strings.Join(quoted, " ")
}

// runHelper implements helperCommand. args are the shell's path and its command line.
//
// That subcommand is the first process in a pseudo-console, and does what only a process inside the
// console can do. It sets the console to UTF-8, and turns on Ctrl-C, which our caller may have
// turned off for its children. Then it opens the console, runs the shell on it, and returns the
// shell's exit code.
func runHelper(args []string, _ io.Reader) (status int) {
	if len(args) != 2 {
		return statusFailed
	}
	win32("SetConsoleCP", utf8Page)
	win32("SetConsoleOutputCP", utf8Page)
	win32("SetConsoleCtrlHandler", 0, 0)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is for the command, not for us
	in, inErr := os.OpenFile("CONIN$", os.O_RDWR, 0)
	out, outErr := os.OpenFile("CONOUT$", os.O_RDWR, 0)
	var started process
	err := cmp.Or(inErr, outErr)
	if err == nil {
		l := launch{shell: shell{path: args[0]}, commandLine: args[1], env: newEnvironment(runtime.GOOS, os.Environ())}
		started.shell, err = startWithFiles([3]*os.File{in, out, out}, l, 0)
	}
	if err != nil {
		fmt.Fprintf(out, "%s: cannot start %s: %v\n", programName, args[0], err) // we have no stderr
		return statusFailed
	}
	return started.wait().code
}

// shellExited closes the console, since the console's output does not end by itself. It may be
// called on nil, and more than once. It does not wait, because on some versions of Windows the
// close blocks until the output has been read or closed.
func (p *pty) shellExited() {
	if p != nil {
		p.closing.Do(func() { go win32("ClosePseudoConsole", p.console) })
	}
}

// answer types the terminal's reply to a query from the command, such as for the cursor's position.
// It does not wait. A write that blocks ends when the console is closed.
func (p *pty) answer(reply string) {
	go p.keyboard.WriteString(reply)
}

// A console's mode and its unread input cannot be inspected from outside the console.
func (*pty) echoMode() echoMode   { return programEcho }
func (*pty) inLineMode() bool     { return false }
func (*pty) hasUnreadInput() bool { return false }
