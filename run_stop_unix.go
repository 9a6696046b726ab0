//go:build unix

package main

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// This file stops a command's process tree on Unix: on request, or from a guard process if
// shellproxy is killed. shellproxy sends signals only to processes that its own commands started.

const (
	// stopPollInterval is how often we check whether a tree has exited.
	stopPollInterval = 10 * time.Millisecond
	// killWait is how long we go on sending SIGKILL before we report survivors.
	killWait = 500 * time.Millisecond
	// filterWait is how long we wait for a filter's shell to exit, and later for the filter to
	// print its output. See tree.stop.
	filterWait = 300 * time.Millisecond
)

// A tree holds what is needed to find a command's processes.
type tree struct {
	shell  int    // the shell's pid, which is also the id of its session and of its process group
	tag    string // the name of an environment variable that the shell's descendants inherit
	reaped bool   // the shell is gone, so its pid may belong to another process by now
}

// An identity distinguishes a process from a later process with the same pid.
type identity struct {
	pid     int
	started string // the start time, in the system's own form; only ever compared
}

// A processInfo describes a process that was alive when the processes were
// listed.
type processInfo struct {
	identity
	parent, group, session int
	tags                   []string
}

// A processLister lists the machine's processes. Trees that are stopped at the
// same time share its lists, since stopping hundreds would otherwise take
// quadratic time.
type processLister struct {
	read func() ([]processInfo, error) // listProcesses, unless a test sets it

	mu       sync.Mutex
	listedAt time.Time
	all      []processInfo
	err      error
}

// list returns a list that is no older than the call.
func (l *processLister) list() ([]processInfo, error) {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.listedAt.After(asked) {
		l.listedAt = time.Now()
		l.all, l.err = l.read()
	}
	return l.all, l.err
}

// decodeDarwinProcesses decodes the process list that sysctl returns on macOS. The list has one
// kinfo_proc record for each process, and includes neither the session nor the environment. The
// offsets follow from xnu's sys/proc.h and sys/sysctl.h, and are the same on amd64 and arm64. The
// function is in this file so that it can be tested on Linux.
func decodeDarwinProcesses(records []byte) (all []processInfo, err error) {
	const (
		recordSize   = 648
		startTimeEnd = 12 // the start time comes first

		stateOffset  = 36
		pidOffset    = 40
		parentOffset = 560
		groupOffset  = 564

		zombie = 5 // SZOMB
	)
	leftOver := len(records) % recordSize
	for record := range slices.Chunk(records[:len(records)-leftOver], recordSize) {
		if record[stateOffset] == zombie {
			continue
		}
		number := func(offset int) int { return int(int32(binary.LittleEndian.Uint32(record[offset:]))) }
		all = append(all, processInfo{
			identity: identity{number(pidOffset), string(record[:startTimeEnd])},
			parent:   number(parentOffset),
			group:    number(groupOffset),
		})
	}
	// We send signals to these pids, so check that the layout has not changed: the list must
	// include this process.
	isSelf := func(p processInfo) bool { return p.pid == os.Getpid() && p.group == syscall.Getpgrp() }
	if leftOver != 0 || !slices.ContainsFunc(all, isSelf) {
		return nil, errors.New("the system's records have an unknown layout")
	}
	return all, nil
}

// members picks the tree's processes from all. They are the processes that are in the shell's
// session, have the tree's tag or are listed in before, and the descendants of all these. It never
// picks process 1, shellproxy itself, or a process in shellproxy's group.
func (t tree) members(all, before []processInfo) []processInfo {
	// Once another process has the shell's pid, a session with that number is not the tree's.
	pidReused := t.reaped && slices.ContainsFunc(all, func(p processInfo) bool { return p.pid == t.shell })
	known := make(map[identity]bool, len(before))
	for _, p := range before {
		known[p.identity] = true
	}
	var members []processInfo
	others := make(map[int][]processInfo) // by parent
	self := os.Getpid()
	ownGroup := syscall.Getpgrp()
	for _, p := range all {
		inSession := !pidReused && p.session == t.shell
		switch {
		case p.pid <= 1, p.pid == self, p.group == ownGroup: // never signalled
		case inSession, known[p.identity], slices.Contains(p.tags, t.tag):
			members = append(members, p)
		default:
			others[p.parent] = append(others[p.parent], p)
		}
	}
	for i := 0; i < len(members); i++ { // members grows, so this reaches every generation
		members = append(members, others[members[i].pid]...)
	}
	return members
}

// groupExists reports whether the shell's group has a process that we may signal.
func (t tree) groupExists() bool {
	return t.shell > 1 && syscall.Kill(-t.shell, 0) == nil
}

// A stopper ends one tree.
type stopper struct {
	tree
	lister   *processLister
	members  []processInfo // the tree's processes at the last update, without the excluded ones
	excluded []processInfo // the filters, while the rest of the tree is being stopped
	listErr  error         // why processes could not be listed
}

// stop ends the tree. It sends SIGTERM, and after stopGrace it sends SIGKILL to the processes that
// are left. It returns the pids of any survivors. It also returns an error if processes could not
// be listed, in which case some may have been missed.
//
// A filter, such as tail in `make | tail`, holds its output back until its input ends. So filters
// are suspended while the rest of the tree is stopped, and then get a short time to print. The
// exception is a filter whose shell survives SIGTERM. That shell would go on to its next command
// when the filter finished, so such a filter is terminated with the rest.
func (t tree) stop(lister *processLister) (survivors []int, listErr error) {
	s := &stopper{tree: t, lister: lister}
	s.update()
	filters := slices.DeleteFunc(slices.Clone(s.members), func(p processInfo) bool {
		return p.pid == t.shell || !isFilter(p)
	})
	s.exclude(filters)
	signalEach(filters, syscall.SIGSTOP)
	s.terminate()
	if len(filters) > 0 {
		hasShell := func(filter processInfo) bool {
			return slices.ContainsFunc(s.members, func(p processInfo) bool { return p.pid == filter.parent })
		}
		s.await(filterWait, func() bool { return !slices.ContainsFunc(filters, hasShell) })
		for _, filter := range filters {
			if hasShell(filter) {
				signalEach([]processInfo{filter}, syscall.SIGTERM, syscall.SIGCONT)
			}
		}
	}
	s.killAfterGrace()
	if len(filters) > 0 {
		s.exclude(nil)
		signalEach(s.members, syscall.SIGCONT)
		s.await(filterWait, s.isGone)
		s.terminate()
		s.killAfterGrace()
	}
	for _, p := range s.members {
		survivors = append(survivors, p.pid)
	}
	return survivors, s.listErr
}

// update lists the tree's processes again.
func (s *stopper) update() {
	all, err := s.lister.list()
	s.listErr = cmp.Or(s.listErr, err)
	if err != nil && s.groupExists() {
		// With no list, the shell's group is all that can be reached.
		all = []processInfo{{identity: identity{pid: s.shell}, group: s.shell, session: s.shell}}
		s.reaped = false // otherwise tree.members would treat that entry as a reused pid
	}
	s.members = s.tree.members(all, s.members)
	s.members = slices.DeleteFunc(s.members, func(p processInfo) bool {
		return slices.ContainsFunc(s.excluded, func(filter processInfo) bool { return filter.identity == p.identity })
	})
}

// exclude moves filters from s.members to s.excluded. Processes that were excluded before become members again.
func (s *stopper) exclude(filters []processInfo) {
	if len(filters)+len(s.excluded) > 0 {
		s.members = append(s.members, s.excluded...)
		s.excluded = filters
		s.update()
	}
}

func (s *stopper) isGone() bool {
	return len(s.members) == 0
}

// await updates the members until isDone reports true, or limit has passed.
func (s *stopper) await(limit time.Duration, isDone func() bool) {
	for end := time.Now().Add(limit); !isDone() && time.Now().Before(end); {
		time.Sleep(stopPollInterval)
		s.update()
	}
}

// terminate sends SIGTERM once, so that the cleanup commands that a trap starts can run.
//
// The members are suspended until all of them have the signal. Otherwise, in `make | tail && deploy`,
// tail could see make die and succeed before its own signal came. They are resumed in reverse
// order, which normally puts children first, so that an interactive shell does not report them as stopped.
func (s *stopper) terminate() {
	s.signal(syscall.SIGSTOP)
	s.signal(syscall.SIGTERM)
	for _, p := range slices.Backward(s.members) {
		syscall.Kill(p.pid, syscall.SIGCONT)
	}
	s.signal(syscall.SIGCONT)
}

// killAfterGrace waits up to stopGrace for the members to exit, and then sends SIGKILL to those that are left.
func (s *stopper) killAfterGrace() {
	s.await(stopGrace, s.isGone)
	s.await(killWait, func() bool {
		s.signal(syscall.SIGKILL)
		return s.isGone()
	})
}

// signal sends sig to each member once. Unless a filter is excluded, it signals the shell's process
// group as a whole, which also reaches a child that is being forked.
func (s *stopper) signal(sig syscall.Signal) {
	members := slices.Clone(s.members)
	inGroup := func(p processInfo) bool { return p.group == s.shell }
	if s.shell > 1 && len(s.excluded) == 0 && slices.ContainsFunc(members, inGroup) {
		syscall.Kill(-s.shell, sig)
		members = slices.DeleteFunc(members, inGroup)
	}
	signalEach(members, sig)
}

func signalEach(processes []processInfo, signals ...syscall.Signal) {
	for _, p := range processes {
		for _, sig := range signals {
			syscall.Kill(p.pid, sig)
		}
	}
}

// guardCommand is the hidden subcommand that runs the guard. See processManager.
const guardCommand = "__guard"

// guardAfter is how long a command runs before it is guarded. Quicker commands avoid the cost of
// starting the guard.
const guardAfter = 100 * time.Millisecond

// A process is a shell that we started. manager.mu protects reaped and released.
type process struct {
	manager *processManager
	status  <-chan syscall.WaitStatus
	tree
	released bool // the command has ended, and no longer needs the guard
}

// A processManager starts and stops commands, and keeps the guard up to date.
//
// The guard is a copy of this program that runs only while there is a command to
// guard. We tell it about process trees through a pipe. If that pipe closes,
// shellproxy has died, and the guard stops those trees.
type processManager struct {
	children *reaper
	lister   processLister
	// withWriteLimit calls start. If writes are limited, the process that start creates inherits the limit.
	withWriteLimit func(start func() error) error

	mu          sync.Mutex
	guarded     map[*process]bool
	guard       int // the guard's pid, or 0 if it is not running
	guardExited <-chan syscall.WaitStatus
	pipe        *os.File // to the guard
}

// newProcessManager returns a manager with no limit on writes. The caller must close
// it.
func newProcessManager() *processManager {
	return &processManager{
		children:       newReaper(),
		lister:         processLister{read: listProcesses},
		withWriteLimit: func(start func() error) error { return start() },
		guarded:        make(map[*process]bool),
	}
}

// close stops reaping children. Call it only once every command has ended.
func (m *processManager) close() {
	m.children.close()
}

// startGuard makes sure that p's process tree is stopped if shellproxy dies, once the command has
// run for guardAfter. It calls note if the guard cannot be started. Call release once the command
// has ended.
func (p *process) startGuard(note func(string, ...any)) (release func()) {
	m := p.manager
	timer := time.AfterFunc(guardAfter, func() {
		if err := m.guardTree(p); err != nil {
			note("If shellproxy had been killed, the command would have lived on: its guard could not start (%v).", err)
		}
	})
	return func() {
		timer.Stop()
		m.forgetTree(p)
	}
}

// guardTree sends p's tree to the guard, unless p was released. If no guard is running, it starts a
// guard, and sends it every guarded tree.
func (m *processManager) guardTree(p *process) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.released {
		return nil
	}
	m.guarded[p] = true
	if m.guard != 0 && m.sendToGuard(p.tree) == nil {
		return nil
	}
	m.endGuard() // there is none yet, or someone has killed it
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	guard, exited, err := m.startHelper(guardCommand, theirs)
	if err != nil {
		ours.Close()
		return err
	}
	m.guard = guard
	m.guardExited = exited
	m.pipe = ours
	for p := range m.guarded {
		m.sendToGuard(p.tree)
	}
	return nil
}

// forgetTree releases p, so that the guard leaves its tree alone. If that was the last guarded
// tree, it ends the guard.
func (m *processManager) forgetTree(p *process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.released = true
	if !m.guarded[p] {
		return
	}
	delete(m.guarded, p)
	if len(m.guarded) == 0 {
		m.endGuard()
	} else {
		m.sendToGuard(tree{tag: p.tag})
	}
}

// markReaped records, for us and for the guard, that the pid of p's shell is free for
// reuse.
func (m *processManager) markReaped(p *process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.reaped = true
	if m.guarded[p] {
		m.sendToGuard(p.tree)
	}
}

// sendToGuard sends a tree's new state to the guard. If t.shell is 0, the guard forgets the tree.
// The caller holds m.mu.
func (m *processManager) sendToGuard(t tree) error {
	_, err := fmt.Fprintln(m.pipe, t.tag, t.shell, t.reaped)
	return err
}

// endGuard ends the guard, if it is running. It kills the guard before closing the pipe, since a
// guard that saw the pipe close would stop its trees. The caller holds m.mu.
func (m *processManager) endGuard() {
	if m.guard != 0 {
		m.children.kill(m.guard)
		<-m.guardExited
		m.pipe.Close()
		m.guard = 0
		m.pipe = nil
	}
}

// stop ends p's tree, as tree.stop does.
func (p *process) stop() (survivors []int, listErr error) {
	m := p.manager
	m.mu.Lock()
	t := p.tree
	m.mu.Unlock()
	return t.stop(&m.lister)
}

// runHelper runs the guard if args is guardCommand. isHelper reports whether it did.
func runHelper(args []string, stdin *os.File) (status int, isHelper bool, err error) {
	if !slices.Equal(args, []string{guardCommand}) {
		return 0, false, nil
	}
	runGuard(stdin)
	return 0, true, nil
}

// runGuard is the main function of the guard. It reads the states of trees until updates ends, and
// then stops every tree that it was not told to forget.
func runGuard(updates io.Reader) {
	trees := make(map[string]tree)
	lines := bufio.NewScanner(updates)
	for lines.Scan() {
		var t tree
		if _, err := fmt.Sscan(lines.Text(), &t.tag, &t.shell, &t.reaped); err == nil && t.shell > 1 {
			trees[t.tag] = t
		} else {
			delete(trees, t.tag)
		}
	}
	lister := processLister{read: listProcesses}
	var stopping sync.WaitGroup
	for _, t := range trees {
		stopping.Add(1)
		go func() {
			defer stopping.Done()
			t.stop(&lister)
		}()
	}
	stopping.Wait()
}
