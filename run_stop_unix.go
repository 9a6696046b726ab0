//go:build unix

package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// This file stops a command's process tree on Unix. shellproxy sends signals only to processes
// that its own commands started.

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
	handlesTerm            bool     // it catches or ignores SIGTERM, or that is not known
	tags                   []string // only Linux gives these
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
func (t tree) stop(lister *processLister, outputs []*outputPipe) (survivors []int, listErr error) {
	s := &stopper{tree: t, lister: lister}
	s.update()
	s.spared = sparedFilters(s.members, outputs)
	s.signal(syscall.SIGTERM) // only once, so that the cleanup commands that a trap starts can run
	s.signal(syscall.SIGCONT) // so that a process that someone has suspended can act on it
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
		parent := noParent
		if isListed[p.parent] {
			parent = p.parent
		}
		children[parent] = append(children[parent], p)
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
