//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// This file keeps track of the shells that we started, and runs the guard that stops them if
// shellproxy is killed.

// helperCommand is the hidden subcommand that runs the guard. See processManager.
const helperCommand = "__guard"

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
	*reaper
	lister processLister
	// withWriteLimit calls start. If writes are limited, the process that start creates inherits the limit.
	withWriteLimit func(start func() error) error

	mu      sync.Mutex
	guarded map[*process]bool
	pipe    *os.File // to the guard; nil if it is not running
}

// newProcessManager returns a manager with no limit on writes. The caller must close
// it once every command has ended.
func newProcessManager() *processManager {
	return &processManager{
		reaper:         newReaper(),
		lister:         processLister{read: listProcesses},
		withWriteLimit: func(start func() error) error { return start() },
		guarded:        make(map[*process]bool),
	}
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
	if m.sendToGuard(p.tree) == nil {
		return nil
	}
	m.endGuard() // there is none yet, or someone has killed it
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := m.startHelper(helperCommand, theirs); err != nil {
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
// It fails if no guard is running. The caller holds m.mu.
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
func (p *process) stop(outputs []*outputPipe) (survivors []int, listErr error) {
	return p.currentTree().stop(&p.manager.lister, outputs)
}

// runHelper is the main function of the guard. It reads the states of trees until updates ends, and
// then stops every tree that it was not told to forget.
func runHelper(_ []string, updates io.Reader) (status int) {
	trees := make(map[string]tree)
	for {
		var t tree
		if _, err := fmt.Fscanln(updates, &t.tag, &t.shell, &t.reaped); err != nil {
			break
		}
		if t.shell > 1 {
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
	return 0
}
