//go:build unix

package main

import (
	"os"
	"syscall"
)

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

// closeSlave may be called on nil, and more than once.
func (p *pty) closeSlave() {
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

func (p *pty) hasUnreadInput() bool {
	return poll(p.slave, pollIn)&pollIn != 0
}
