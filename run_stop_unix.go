//go:build unix

package main

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// stopPoll is how often we look whether a tree has gone.
	stopPoll = 10 * time.Millisecond
	// killPatience is how long we go on sending SIGKILL before we report survivors.
	killPatience = 500 * time.Millisecond
)

// A tree is all that is needed to find a command's processes.
type tree struct {
	shell  int // its pid, which is also that of its session and its first group
	marker string
	reaped bool // the shell is gone, so a process with that pid is a stranger
}

// An identity tells a process from a later one with the same pid.
type identity struct {
	pid     int
	started string
}

// A listed process is one that was alive at a census.
type listed struct {
	identity
	parent, group, session int
	markers                []string
}

// A census lists the machine's processes. Trees that are stopped together share
// its lists, or stopping hundreds would take quadratic time.
type census struct {
	mu    sync.Mutex
	taken time.Time
	all   []listed
	err   error
}

// list returns a list that was begun after the call.
func (c *census) list() ([]listed, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.taken.After(asked) {
		c.taken = time.Now()
		c.all, c.err = listProcesses()
	}
	return c.all, c.err
}

// members returns the processes of the tree's session, those with its marker,
// those that were members before, and the descendants of all these.
func (t tree) members(all, before []listed) []listed {
	ownSession := !t.reaped || !slices.ContainsFunc(all, func(p listed) bool { return p.pid == t.shell })
	known := make(map[identity]bool, len(before))
	for _, p := range before {
		known[p.identity] = true
	}
	var members []listed
	others := make(map[int][]listed) // by parent
	self, ownGroup := os.Getpid(), syscall.Getpgrp()
	for _, p := range all {
		switch {
		case p.pid <= 1, p.pid == self, p.group == ownGroup:
		case ownSession && p.session == t.shell, known[p.identity], slices.Contains(p.markers, t.marker):
			members = append(members, p)
		default:
			others[p.parent] = append(others[p.parent], p)
		}
	}
	for i := 0; i < len(members); i++ {
		members = append(members, others[members[i].pid]...)
	}
	return members
}

// signal sends sig to each member once. The shell's group gets it as a whole,
// which also reaches a child that is being forked.
func (t tree) signal(members []listed, sig syscall.Signal) {
	inGroup := func(p listed) bool { return p.group == t.shell }
	if t.shell > 1 && slices.ContainsFunc(members, inGroup) {
		syscall.Kill(-t.shell, sig)
	}
	for _, p := range members {
		if !inGroup(p) {
			syscall.Kill(p.pid, sig)
		}
	}
}

// stop ends the tree, and returns the pids of any processes that outlast it.
func (t tree) stop(c *census) (survivors []int) {
	var members []listed
	remain := func() bool {
		all, err := c.list()
		if err != nil && t.shell > 1 && syscall.Kill(-t.shell, 0) == nil {
			// With no list, the shell's group is all that can be reached.
			all, t.reaped = []listed{{identity: identity{pid: t.shell}, group: t.shell, session: t.shell}}, false
		}
		members = t.members(all, members)
		return len(members) > 0
	}
	if !remain() {
		return nil
	}
	// Only once, so that what a trap starts in order to clean up can run.
	t.signal(members, syscall.SIGTERM)
	t.signal(members, syscall.SIGCONT) // a stopped process acts on no other signal
	for end := time.Now().Add(stopGrace); remain() && time.Now().Before(end); {
		time.Sleep(stopPoll)
	}
	for end := time.Now().Add(killPatience); len(members) > 0 && time.Now().Before(end); remain() {
		t.signal(members, syscall.SIGKILL)
		time.Sleep(stopPoll)
	}
	for _, p := range members {
		survivors = append(survivors, p.pid)
	}
	return survivors
}
