//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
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

// guardAfter is the age at which a command gets a guard. Quicker ones do not
// pay for starting it.
const guardAfter = 100 * time.Millisecond

// A process is a shell that we started. Its warden's lock covers what changes.
type process struct {
	tree
	released bool
}

// A warden ends commands: on request, and through a guard if we are killed.
// The guard is a copy of this program that runs only while there is something
// to guard. It learns of trees through a pipe, whose closing tells it that we
// have gone.
type warden struct {
	census census

	mu      sync.Mutex
	guarded map[*process]bool
	guard   *exec.Cmd
	pipe    *os.File
}

// watch answers for p's tree until release is called.
func (w *warden) watch(p *process, note func(string, ...any)) (release func()) {
	timer := time.AfterFunc(guardAfter, func() {
		if err := w.add(p); err != nil {
			note("If shellproxy had been killed, the command would have lived on: its guard could not start (%v).", err)
		}
	})
	return func() {
		timer.Stop()
		w.remove(p)
	}
}

func (w *warden) add(p *process) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.released {
		return nil
	}
	if w.guarded == nil {
		w.guarded = make(map[*process]bool)
	}
	w.guarded[p] = true
	if w.guard != nil && w.tell(p.tree) == nil {
		return nil
	}
	w.dismiss() // someone has killed it
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	guard, err := startHelper(guardCommand, theirs)
	if err != nil {
		ours.Close()
		return err
	}
	w.guard, w.pipe = guard, ours
	for p := range w.guarded {
		w.tell(p.tree)
	}
	return nil
}

func (w *warden) remove(p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.released = true; !w.guarded[p] {
		return
	}
	delete(w.guarded, p)
	if len(w.guarded) == 0 {
		w.dismiss()
	} else {
		w.tell(tree{marker: p.marker})
	}
}

func (w *warden) markReaped(p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.reaped = true; w.guarded[p] {
		w.tell(p.tree)
	}
}

// tell gives the guard a tree's new state. With no shell, it is to be forgotten.
func (w *warden) tell(t tree) error {
	_, err := fmt.Fprintln(w.pipe, t.marker, t.shell, t.reaped)
	return err
}

// dismiss ends the guard before its pipe closes, so that it stops nothing.
func (w *warden) dismiss() {
	if w.guard != nil {
		w.guard.Process.Kill()
		w.guard.Wait()
		w.pipe.Close()
		w.guard, w.pipe = nil, nil
	}
}

// stop ends p's tree, and returns the pids of any processes that outlast it.
func (w *warden) stop(p *process) []int {
	w.mu.Lock()
	t := p.tree
	w.mu.Unlock()
	return t.stop(&w.census)
}

// runGuard is the guard: when orders end, it stops the trees that they left it.
func runGuard(orders io.Reader) {
	trees := make(map[string]tree)
	for lines := bufio.NewScanner(orders); lines.Scan(); {
		var t tree
		if _, err := fmt.Sscan(lines.Text(), &t.marker, &t.shell, &t.reaped); err == nil && t.shell > 1 {
			trees[t.marker] = t
		} else {
			delete(trees, t.marker)
		}
	}
	var shared census
	var stopping sync.WaitGroup
	for _, t := range trees {
		stopping.Add(1)
		go func() {
			defer stopping.Done()
			t.stop(&shared)
		}()
	}
	stopping.Wait()
}
