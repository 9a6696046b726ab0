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
	// filterWait is how long a spared filter has to print its output. See tree.stop.
	filterWait = 250 * time.Millisecond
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
	handlesTerm            bool // it catches or ignores SIGTERM, or that is not known

	// Only Linux gives the remaining fields.
	name string
	used time.Duration // its time on the CPU, with that of its children that have ended
	tags []string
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
			identity:    identity{number(pidOffset), string(record[:startTimeEnd])},
			parent:      number(parentOffset),
			group:       number(groupOffset),
			handlesTerm: true,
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

// groupExists reports whether the shell's group has a process, even if we may not signal it.
func (t tree) groupExists() bool {
	return t.shell > 1 && syscall.Kill(-t.shell, 0) != syscall.ESRCH
}

// A stopper ends one tree.
type stopper struct {
	tree
	lister  *processLister
	members []processInfo // the tree's processes at the last update
	spared  []processInfo // the members that get no signal yet
	listErr error         // why processes could not be listed
}

// stop ends the tree. It sends SIGTERM, and after stopGrace it sends SIGKILL to the processes that
// are left. It returns the pids of any survivors. It also returns an error if processes could not
// be listed, in which case some may have been missed.
//
// Filters that write to outputs, our ends of the command's pipes, are left until the rest has
// ended or been killed: see sparedFilters. They then have filterWait to print what they hold.
func (t tree) stop(lister *processLister, outputs []*os.File) (survivors []int, listErr error) {
	s := &stopper{tree: t, lister: lister}
	s.update()
	s.spared = sparedFilters(s.members, outputs)
	s.terminate()
	s.await(stopGrace, func() bool { return len(s.targets()) == 0 })
	killTargets := func() bool {
		s.signal(syscall.SIGKILL)
		return len(s.members) == 0
	}
	if len(s.spared) > 0 {
		s.await(filterWait, killTargets)
		s.spared = nil
	}
	s.await(killWait, killTargets)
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
}

// await updates the members until isDone reports true, or limit has passed.
func (s *stopper) await(limit time.Duration, isDone func() bool) {
	for end := time.Now().Add(limit); !isDone() && time.Now().Before(end); {
		time.Sleep(stopPollInterval)
		s.update()
	}
}

// targets returns the members that are not spared, in the order in which they are signalled.
func (s *stopper) targets() []processInfo {
	return slices.DeleteFunc(inSignalOrder(s.members), func(p processInfo) bool {
		return slices.ContainsFunc(s.spared, func(spared processInfo) bool { return spared.identity == p.identity })
	})
}

// inSignalOrder returns processes with each parent before its children, and the newest child first.
// So a pipeline's stages come from last to first, and no process can see an earlier stage end
// before its own signal has come. Otherwise `make | tail && deploy` could deploy.
func inSignalOrder(processes []processInfo) (ordered []processInfo) {
	isListed := make(map[int]bool, len(processes))
	for _, p := range processes {
		isListed[p.pid] = true
	}
	const noParent = 0
	children := make(map[int][]processInfo)
	// Counting from the parent's pid keeps the order when pids wrap around.
	newestFirst := func(a, b processInfo) int { return cmp.Compare(uint32(b.pid-b.parent), uint32(a.pid-a.parent)) }
	for _, p := range slices.SortedFunc(slices.Values(processes), newestFirst) {
		if isListed[p.parent] {
			children[p.parent] = append(children[p.parent], p)
		} else {
			children[noParent] = append(children[noParent], p)
		}
	}
	var visit func(parent int)
	visit = func(parent int) {
		for _, p := range children[parent] {
			ordered = append(ordered, p)
			visit(p.pid)
		}
	}
	visit(noParent)
	return ordered
}

// terminate sends SIGTERM once, so that the cleanup commands that a trap starts can run. SIGCONT
// then lets a process that someone has suspended act on it.
func (s *stopper) terminate() {
	s.signal(syscall.SIGTERM)
	s.signal(syscall.SIGCONT)
}

// signal sends sig to each target. It then signals the shell's whole group, which also reaches a
// child that is being forked, unless that would signal a spared filter or run a trap twice.
func (s *stopper) signal(sig syscall.Signal) {
	var hasGroup, hasTrap bool
	for _, p := range s.targets() {
		syscall.Kill(p.pid, sig)
		hasGroup = hasGroup || p.group == s.shell
		hasTrap = hasTrap || p.handlesTerm && sig == syscall.SIGTERM
	}
	if s.shell > 1 && hasGroup && !hasTrap && len(s.spared) == 0 {
		syscall.Kill(-s.shell, sig)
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

	mu      sync.Mutex
	guarded map[*process]bool
	pipe    *os.File // to the guard; nil if it is not running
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
	if m.pipe != nil && m.sendToGuard(p.tree) == nil {
		return nil
	}
	m.endGuard() // there is none yet, or someone has killed it
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := m.startHelper(guardCommand, theirs); err != nil {
		ours.Close()
		return err
	}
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
	m.sendToGuard(tree{tag: p.tag})
	if len(m.guarded) == 0 {
		m.endGuard()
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

// endGuard closes the pipe, so that the guard exits. That needs no signal, which a sandbox may
// refuse. The guard must have no tree left, or be dead. The caller holds m.mu.
func (m *processManager) endGuard() {
	m.pipe.Close()
	m.pipe = nil
}

// currentTree returns a copy of p's tree.
func (p *process) currentTree() tree {
	p.manager.mu.Lock()
	defer p.manager.mu.Unlock()
	return p.tree
}

// stop ends p's tree, as tree.stop does.
func (p *process) stop(outputs []*os.File) (survivors []int, listErr error) {
	return p.currentTree().stop(&p.manager.lister, outputs)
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
			t.stop(&lister, nil)
		}()
	}
	stopping.Wait()
}
