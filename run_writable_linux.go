package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"
)

// This file limits where commands can write, which only Linux can enforce.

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

	mu     sync.Mutex
	thread chan<- func() // runs functions on the restricted thread
	// allowed has each folder as it was when the thread was restricted, or nil if it was missing.
	// They stay open. On the 9p file system, which WSL uses for Windows drives, a folder that is not
	// open may get a new inode, and the Landlock rule does not cover that inode.
	allowed []*os.File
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
	now := make([]*os.File, len(l.folders))
	for i, folder := range l.folders {
		// If one folder is inside another, a command may have replaced it with a symbolic link. Do
		// not follow that link.
		if real, _ := filepath.EvalSymlinks(folder); real == folder {
			now[i], _ = os.OpenFile(folder, openPathOnly, 0)
		}
	}
	unused := now // the files to close: these, or the old ones if these take their place
	defer func() {
		for _, folder := range unused {
			folder.Close()
		}
	}()
	stillCovered := func(current, allowed *os.File) bool { return current == nil || areSameFile(current, allowed) }
	if !slices.EqualFunc(now, l.allowed, stillCovered) {
		thread := startOwnThread()
		if err := runOn(thread, func() error { return restrictThread(now) }); err != nil {
			close(thread)
			return fmt.Errorf("the kernel refused the Landlock rules: %w", err)
		}
		if l.thread != nil {
			close(l.thread)
		}
		l.thread = thread
		unused = l.allowed
		l.allowed = now
	}
	return runOn(l.thread, start)
}

// runOn runs work on a thread from startOwnThread, and waits for its result.
func runOn(thread chan<- func(), work func() error) error {
	done := make(chan error)
	thread <- func() { done <- work() }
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

// restrictThread lets this thread write only beneath the folders, and to the usual devices. It
// skips a folder that is nil.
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
		if folder != nil {
			err = cmp.Or(err, allowBeneath(ruleset, folder, landlockChange))
		}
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
