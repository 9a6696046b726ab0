package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file keeps the server's table of commands, and reports a waiting call's
// progress.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
)

// An entry is a command in the server's table.
type entry struct {
	*job
	id    string
	limit int  // the truncate_bytes of the call that started it, which later reads inherit
	isJob bool // that call has returned the id; guarded by the table's lock
}

// A jobTable holds every running command, and the last finished jobs. It is safe
// for concurrent use.
type jobTable struct {
	mu       sync.Mutex
	entries  []*entry // oldest first
	starting int
}

// admit starts a command, if there is room. Its caller must later call
// endFirstCall or abandon.
func (t *jobTable) admit(limit int, start func() (*job, error)) (*entry, error) {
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
	e := &entry{job: j, id: "job-" + randomWord(), limit: limit}
	t.entries = append(t.entries, e)
	return e, nil
}

// endFirstCall records that the call which started a command has been answered.
// The entry stays only if the command is a job.
func (t *jobTable) endFirstCall(e *entry, isJob bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.isJob = isJob; isJob {
		t.evict()
	} else {
		t.forget(e)
	}
}

// abandon stops a command whose call will not be answered, and forgets it.
func (t *jobTable) abandon(e *entry, why error) {
	e.stop(why)
	<-e.done
	e.output().close()
	t.endFirstCall(e, false)
}

func (t *jobTable) forget(e *entry) {
	t.entries = slices.DeleteFunc(t.entries, func(other *entry) bool { return other == e })
}

// evict forgets the jobs that finished first, beyond maxFinished.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.isJob || !isClosed(e.done) })
	slices.SortFunc(finished, func(a, b *entry) int { return a.began.Add(a.outcome.lasted).Compare(b.began.Add(b.outcome.lasted)) })
	for _, e := range finished[:max(0, len(finished)-maxFinished)] {
		e.output().close()
		t.forget(e)
	}
}

// list returns the jobs that a client can ask for.
func (t *jobTable) list() []*entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	return slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.isJob })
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
		e.output().close() // Windows cannot remove a file that is open
	}
}

const (
	// Live lines go out in batches of maxProgress bytes, one in each progressGap at most.
	progressGap = 100 * time.Millisecond
	maxProgress = 8 << 10
	// maxBacklog is how far live lines may fall behind a flood; the result has the rest.
	maxBacklog = 64 << 10
	// heartbeat keeps a client from giving up on a quiet call.
	heartbeat = 5 * time.Second
)

// A backlog holds the lines that are yet to be sent as progress.
type backlog struct {
	mu      sync.Mutex
	lines   []byte
	skipped int
}

func (b *backlog) Write(lines []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lines = append(b.lines, lines...); len(b.lines) > maxBacklog {
		kept := lastLines(b.lines, maxBacklog/2)
		b.skipped += len(b.lines) - len(kept)
		b.lines = append(b.lines[:0], kept...)
	}
	return len(lines), nil
}

// next returns the next batch, or "". It may be called on nil.
func (b *backlog) next() string {
	if b == nil {
		return ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var batch []byte
	if b.skipped > 0 {
		batch = fmt.Appendf(batch, "[... %d bytes skipped ...]\n", b.skipped)
	}
	lines := clip(b.lines, maxProgress-len(batch))
	lines = lines[:cmp.Or(lineStart(lines), len(lines))]
	b.lines, b.skipped = b.lines[len(lines):], 0
	return string(bytes.TrimSuffix(append(batch, lines...), []byte{'\n'}))
}

// reportProgress sends progress messages until stop is called: the lines in
// live, if that is not nil, and otherwise the last line of o as a heartbeat.
// Nothing is sent at the end, since a client may drop what arrives together with
// the response.
func reportProgress(send func(string), o *output, live *backlog) (stop func()) {
	if send == nil {
		return func() {}
	}
	gap := heartbeat
	if live != nil {
		gap = progressGap
	}
	stopped := make(chan struct{})
	done := spawn(func() {
		for sent := time.Now(); !closesWithin(stopped, gap); {
			message := live.next()
			if message == "" && time.Since(sent) >= heartbeat {
				message = cmp.Or(o.lastLine(), "running, with no output yet")
			}
			if message != "" {
				send(message)
				sent = time.Now()
			}
		}
	})
	return func() {
		close(stopped)
		<-done
	}
}
