package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
)

// An entry is a command of the server's.
type entry struct {
	*job
	id    string
	known bool // a client has been given the id; under the table's lock
}

// A jobTable holds every running command, and the last finished jobs.
type jobTable struct {
	mu       sync.Mutex
	entries  []*entry // oldest first
	starting int
}

// admit starts a command, if there is room. Its caller must settle the entry.
func (t *jobTable) admit(start func() (*job, error)) (*entry, error) {
	t.mu.Lock()
	running := t.starting
	for _, e := range t.entries {
		if !isClosed(e.done) {
			running++
		}
	}
	if running >= maxCommands {
		t.mu.Unlock()
		return nil, fmt.Errorf("%d commands are running, which is the most at once; wait for one, or end one with stop_job (see list_jobs)", maxCommands)
	}
	t.starting++
	t.mu.Unlock()

	j, err := start()

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.starting--; err != nil {
		return nil, err
	}
	e := &entry{job: j, id: "job-" + randomWord()}
	t.entries = append(t.entries, e)
	return e, nil
}

// settle ends an entry's first call: it lives on as a job, or is forgotten.
func (t *jobTable) settle(e *entry, isJob bool) {
	if !isJob {
		e.stop(errors.New("its call has failed")) // it has ended, unless that panicked
		<-e.done
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.known = isJob; isJob {
		t.evict()
	} else {
		t.forget(e)
	}
}

func (t *jobTable) forget(e *entry) {
	t.entries = slices.DeleteFunc(t.entries, func(other *entry) bool { return other == e })
}

// evict forgets the jobs that finished first, beyond maxFinished.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.known || !isClosed(e.done) })
	slices.SortFunc(finished, func(a, b *entry) int { return a.began.Add(a.outcome.lasted).Compare(b.began.Add(b.outcome.lasted)) })
	for _, e := range finished[:max(0, len(finished)-maxFinished)] {
		e.take(maxReply) // which closes the file of what no one read
		t.forget(e)
	}
}

// list returns the jobs that a client can ask for.
func (t *jobTable) list() []*entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	return slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.known })
}

func (t *jobTable) find(id string) (*entry, error) {
	var known []string
	for _, e := range t.list() {
		if e.id == folded(id) {
			return e, nil
		}
		known = append(known, e.id)
	}
	if known == nil {
		return nil, fmt.Errorf("unknown job_id %.80q: there are no jobs; start one with run_command and background: true", id)
	}
	return nil, fmt.Errorf("unknown job_id %.80q; use one of these, which list_jobs describes: %s", id, strings.Join(known, ", "))
}

// waitForAll returns once every command has ended. They must have been told to.
func (t *jobTable) waitForAll() {
	t.mu.Lock()
	entries := slices.Clone(t.entries)
	t.mu.Unlock()
	for _, e := range entries {
		<-e.done
		e.take(maxReply) // Windows cannot remove a file that is open
	}
}
