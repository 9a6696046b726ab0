package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// This file has the server's table of commands, and the four tools that act on one.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
)

// An entry is a command in the server's table.
type entry struct {
	*job
	id        string
	firstCall *commandCall // the call that started it
	isJob     atomic.Bool  // that call has returned, with the id
	readEarly atomic.Bool  // another call read it before then
}

// A jobTable holds every running command, and the last finished jobs. It is safe
// for concurrent use.
type jobTable struct {
	mu       sync.Mutex
	entries  []*entry // oldest first
	starting int
}

// admit starts a command, if there is room. Its caller must later call
// endFirstCall.
func (t *jobTable) admit(c *commandCall, start func() (*job, error)) (*entry, error) {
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
	e := &entry{job: j, id: "job-" + randomWord(), firstCall: c}
	t.entries = append(t.entries, e)
	return e, nil
}

// endFirstCall records that the call which started a command has been answered.
// The entry stays only if the command is a job.
func (t *jobTable) endFirstCall(e *entry, isJob bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.isJob.Store(isJob); isJob {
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
	finished := slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.isJob.Load() || !isClosed(e.done) })
	slices.SortFunc(finished, func(a, b *entry) int { return a.began.Add(a.outcome.lasted).Compare(b.began.Add(b.outcome.lasted)) })
	for _, e := range finished[:max(0, len(finished)-maxFinished)] {
		e.output().close()
		t.forget(e)
	}
}

// list returns the jobs, and the commands whose first call is still waiting.
func (t *jobTable) list() []*entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	return slices.Clone(t.entries)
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
	for _, e := range t.list() {
		<-e.done
	}
}

// closeAll closes the files of unread output, since Windows cannot remove an open one.
func (t *jobTable) closeAll() {
	for _, e := range t.list() {
		<-e.done
		e.output().close()
	}
}

func (s *server) readJob(ctx context.Context, a arguments) (toolWork, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	read := newJobRead(e.output().watch(a.condition()), s.readWait(a), a)
	return toolWork{
		wait: func() {
			defer reportProgress(a.progress, e.output(), nil)()
			read.await(ctx, e)
		},
		reply: func() toolResult { return s.jobReply(e, a, read) },
	}, nil
}

// writeJob queues its input before it returns, so input keeps the order of the calls.
func (s *server) writeJob(ctx context.Context, a arguments) (toolWork, error) {
	e, err := s.jobs.find(a.jobID)
	switch {
	case err != nil:
		return toolWork{}, err
	case isClosed(e.done):
		return toolWork{}, fmt.Errorf("job %s has ended, so it takes no input; read_job has its last output and its exit code", e.id)
	case !e.interactive:
		return toolWork{}, fmt.Errorf("job %s has no stdin to write to; end it with stop_job, and run the command again with background: true", e.id)
	case a.input == "" && !a.closeStdin:
		return s.readJob(ctx, a)
	}
	sending, cancel := context.WithTimeout(ctx, max(s.readWait(a), minSend))
	delivered, answer := e.send(sending, a.input, a.closeStdin, a.condition())
	read := newJobRead(answer, s.readWait(a), a)
	read.afterInput = true
	return toolWork{
		wait: func() {
			defer reportProgress(a.progress, e.output(), nil)()
			defer cancel()
			if read.notes, err = explainDelivery(<-delivered, len(a.input), e.id); err != nil {
				return
			}
			if strings.TrimSpace(a.input) == "\x03" && !e.terminal {
				read.notes = append(read.notes, "This job is on pipes, where Ctrl-C is only a byte and interrupts nothing. End it with stop_job, or start it with pty.")
			}
			read.await(ctx, e)
		},
		reply: func() toolResult {
			if err != nil {
				return errorReply(err)
			}
			return s.jobReply(e, a, read)
		},
	}, nil
}

// explainDelivery returns an error if a job could take none of size bytes of
// input, and a note if it took only some.
func explainDelivery(d delivery, size int, id string) ([]string, error) {
	switch {
	case d.err == nil:
		return nil, nil
	case errors.Is(d.err, errLongLine):
		return nil, fmt.Errorf("nothing was sent: %w", d.err)
	case errors.Is(d.err, errInputClosed) && d.sent == 0:
		return nil, fmt.Errorf("job %s takes no more input: %w; use read_job for its output, or stop_job", id, d.err)
	case errors.Is(d.err, errInputClosed):
		return []string{fmt.Sprintf("The job took only %d of %d bytes of input, and then closed its stdin.", d.sent, size)}, nil
	case d.sent == size:
		return []string{"End-of-file was not sent within the wait, because the job has not read its earlier input. stdin is still open."}, nil
	}
	return []string{fmt.Sprintf("The job took only %d of %d bytes of input within the wait: it reads slowly, or is not reading. The rest was not sent, and stdin is still open.", d.sent, size)}, nil
}

func (s *server) stopJob(_ context.Context, a arguments) (toolWork, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	read := jobRead{watch: e.output().watch(condition{})}
	switch {
	case isClosed(e.done):
		read.notes = []string{"The job had already ended."}
	case e.isJob.Load():
		e.stop(errStopJob)
	default:
		e.firstCall.stopLimit.Store(int64(a.ownLimit))
		e.stop(errStopEarly)
	}
	return toolWork{
		wait: func() { <-e.done },
		reply: func() toolResult {
			// The client may have given up on the call that started the command, so
			// both calls return the output.
			if s.readFirst(e); !e.firstCall.result.Running {
				res := e.firstCall.result
				if res.JobID = e.id; e.firstCall.lines != nil {
					res.Notes = append(slices.Clip(res.Notes), "stdout has the labelled lines of both streams, as run_command_stream returns them.")
				}
				return s.format()(res)
			}
			return s.jobReply(e, a, read)
		},
	}, nil
}

// listJobsBriefly has a line for each job that runs or has not been read to its end.
func (s *server) listJobsBriefly() toolResult {
	var text strings.Builder
	finished := 0
	for _, e := range s.jobs.list() {
		status := e.status()
		state := "running"
		switch {
		case e.output().wasReadToEnd():
			finished++
			continue
		case !status.Running:
			state = fmt.Sprint("exit_code: ", *status.ExitCode)
		}
		fmt.Fprintf(&text, "%s | %s | %.0fs | %s\n", e.id, state, e.age().Seconds(), strings.Join(strings.Fields(e.summary), " "))
	}
	fmt.Fprintf(&text, "Jobs that have ended and been read: %d\n", finished)
	return toolResult{text: text.String()}
}

func (s *server) listJobs(context.Context, arguments) (toolWork, error) {
	if s.isBrief() {
		return toolWork{reply: s.listJobsBriefly}, nil
	}
	type summary struct {
		ID       string  `json:"job_id"`
		Command  string  `json:"command"`
		Running  bool    `json:"running"`
		Age      float64 `json:"age_seconds"`
		ExitCode *int    `json:"exit_code"`
	}
	list := struct {
		Jobs []summary `json:"jobs"`
	}{[]summary{}}
	for _, e := range s.jobs.list() {
		status := e.status()
		list.Jobs = append(list.Jobs, summary{e.id, e.summary, status.Running, float64(e.age().Milliseconds()/100) / 10, status.ExitCode})
	}
	return toolWork{reply: func() toolResult { return asJSON(list, false) }}, nil
}

// jobReply reads a job for read_job, write_job or stop_job.
func (s *server) jobReply(e *entry, a arguments, read jobRead) toolResult {
	early := !e.isJob.Load()
	if early {
		e.readEarly.Store(true)
	}
	r := s.read(e, read)
	defer r.close()
	if r.JobID = e.id; early && e.firstCall.lines != nil {
		r.note("The run_command_stream call that started this is still waiting, and gets the output.")
	}
	_, reply := s.fitReply(r, cmp.Or(a.ownLimit, e.firstCall.TruncateBytes), s.format())
	return reply
}
