//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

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
