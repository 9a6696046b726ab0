package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file has the server's table of jobs, and the four tools that act on one.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
	// minSend is how long input may take to go in, however short the call's wait.
	minSend = 250 * time.Millisecond
	// fewWords is how many bytes of a job's command a note quotes.
	fewWords = 40
	// anyJob is the job_id that stands for the next job to end.
	anyJob = "any"
)

var (
	errStopJob   = requestedStop{errors.New("stop_job was called")}
	errStopEarly = requestedStop{errors.New("stop_job was called while its first call still waited")}
)

// A job is a command in the server's table. It is there from its start, and
// outlasts its first call only if that call's reply has named it.
type job struct {
	*execution
	id    string
	limit int // the truncate_bytes of its first call

	// The table's lock guards these.
	calls      int  // how many have acquired it, and not yet released it
	named      bool // its first call has replied with its id
	endWasTold bool // a reply has shown that it has ended
	// end is the read that took the last of its output, kept while it has calls:
	// see jobRead.sharesEnd. A reply may read it without the lock.
	end *readout
}

// A jobTable holds every running command, and the last finished jobs. It is safe
// for concurrent use.
type jobTable struct {
	mu            sync.Mutex
	jobs          []*job // oldest first
	forgottenEnds int    // of jobs that were evicted before a reply had told of their end
}

// start starts a command, if there is room, and acquires it.
func (t *jobTable) start(limit int, start func() (*execution, error)) (*job, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	running := 0
	for _, j := range t.jobs {
		if !isClosed(j.done) {
			running++
		}
	}
	if running >= maxCommands {
		return nil, fmt.Errorf("%d commands are running, which is the most at once; "+
			"wait for one, or end one with stop_job (see list_jobs)", maxCommands)
	}
	x, err := start()
	if err != nil {
		return nil, err
	}
	j := &job{execution: x, id: "job-" + randomWord(), limit: limit, calls: 1}
	t.jobs = append(t.jobs, j)
	return j, nil
}

// acquire finds a job, and keeps it in the table until it is released.
func (t *jobTable) acquire(id string) (*job, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	var known []string
	for _, j := range t.jobs {
		if j.id == folded(id) {
			j.calls++
			return j, nil
		}
		known = append(known, j.id)
	}
	if known == nil {
		return nil, fmt.Errorf("unknown job_id %.80q: there are no jobs; start one with run_command and background: true", id)
	}
	return nil, fmt.Errorf("unknown job_id %.80q; use one of these, which list_jobs describes: %s",
		id, strings.Join(known, ", "))
}

func (t *jobTable) release(j *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	j.calls--
	if j.calls == 0 && j.end != nil {
		j.end.close()
		j.end = nil
	}
	t.evict()
}

// keepEnd takes over a read, and reports true, if it is the first to show the job's end.
func (t *jobTable) keepEnd(j *job, r *readout) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Running || j.end != nil {
		return false
	}
	j.end = r
	j.endWasTold = true
	return true
}

func (t *jobTable) name(j *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	j.named = true
}

func (t *jobTable) isNamed(j *job) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return j.named
}

// evict forgets the finished jobs that no call is using, except the last
// maxFinished that were named. The lock is held.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.jobs), func(j *job) bool { return !isClosed(j.done) })
	slices.SortFunc(finished, func(a, b *job) int { return b.endedAt().Compare(a.endedAt()) })
	later := 0
	for _, j := range finished {
		if j.calls == 0 && (!j.named || later >= maxFinished) {
			if j.named && !j.endWasTold {
				t.forgottenEnds++
			}
			j.output().close()
			t.jobs = slices.DeleteFunc(t.jobs, func(other *job) bool { return other == j })
		}
		if j.named {
			later++
		}
	}
}

// list returns the jobs, and the commands whose first call is still waiting.
func (t *jobTable) list() []*job {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	isOver := func(j *job) bool { return !j.named && j.end != nil } // and only waits to be released
	return slices.DeleteFunc(slices.Clone(t.jobs), isOver)
}

// noteOfEnds describes the jobs whose end no reply has shown, and counts those that
// were evicted. It leaves out any job that a call is about to show.
func (t *jobTable) noteOfEnds() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ends []string
	for _, j := range t.jobs {
		if j.named && !j.endWasTold && j.calls == 0 && isClosed(j.done) {
			j.endWasTold = true
			ends = append(ends, j.reportEnd())
		}
	}
	more := t.forgottenEnds + max(0, len(ends)-maxEndsNamed)
	t.forgottenEnds = 0
	ends = ends[:min(len(ends), maxEndsNamed)]
	if more > 0 {
		ends = append(ends, fmt.Sprintf("%d more jobs have ended.", more))
	}
	return strings.Join(ends, " ")
}

// reportEnd returns a sentence on a job that has ended. A job with no unread output then counts as read.
func (j *job) reportEnd() string {
	sentence := j.label() + " has ended"
	if !isClosed(j.adopted) { // the exit code of a child in the background is never known
		sentence += fmt.Sprint(" with exit code ", *j.status().ExitCode)
	}
	if j.output().hasUnreadText() {
		return sentence + "; read_job has its output."
	}
	j.output().close()
	return sentence + "."
}

// preamblePattern matches the cd and export commands with which many commands begin.
var preamblePattern = lazyPattern(`^(\s*(cd|export)\s('[^']*'|"[^"]*"|[^'";&|\n])*(&&|;|\n))+`)

// label returns the job's id, and a few words that tell its command from others.
func (j *job) label() string {
	words := cmp.Or(oneLine(preamblePattern().ReplaceAllString(j.command, "")), oneLine(j.command))
	return fmt.Sprintf("%s (%s)", j.id, shorten(words, fewWords))
}

// markTold records that a reply shows the ends of those of jobs that have ended.
func (t *jobTable) markTold(jobs []*job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, j := range jobs {
		j.endWasTold = j.endWasTold || isClosed(j.done)
	}
}

// acquireEnded acquires the job that ended first, of those that are not read to
// their end, and that no other call is reading. If there is none, it returns the jobs
// that may yet become such a job, those whose first call has not replied included.
func (t *jobTable) acquireEnded() (ended *job, running []*job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict()
	for _, j := range t.jobs {
		switch {
		case j.output().wasReadToEnd():
		case !j.named, !isClosed(j.done), j.calls > 0:
			running = append(running, j)
		case ended == nil || j.endedAt().Before(ended.endedAt()):
			ended = j
		}
	}
	if ended == nil {
		return nil, running
	}
	ended.calls++
	return ended, nil
}

// waitForAll returns once every command has ended. They must have been told to.
func (t *jobTable) waitForAll() {
	for _, j := range t.list() {
		<-j.done
	}
}

// closeAll closes the files of unread output, since Windows cannot remove an open one.
func (t *jobTable) closeAll() {
	for _, j := range t.list() {
		<-j.done
		j.output().close()
	}
}

// condition returns what a later read waits for, beside its job's end.
func (a arguments) condition() condition {
	return condition{until: a.until, pause: a.until == nil && a.ownWait == nil}
}

func (s *server) readJob(ctx context.Context, a arguments) (toolWork, error) {
	if folded(a.jobID) == anyJob {
		return s.readAnyJob(ctx, a)
	}
	j, err := s.jobs.acquire(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	read := s.newRead(j, a, a.condition())
	return s.work(read, func() { read.await(ctx) }), nil
}

// readAnyJob waits until some job has ended, and reads that one.
func (s *server) readAnyJob(ctx context.Context, a arguments) (toolWork, error) {
	if a.until != nil {
		return toolWork{}, errors.New(`job_id "any" waits for a job to end, so it takes no until; name one job for that`)
	}
	began := time.Now()
	var ended *job
	var running []*job
	return toolWork{
		wait: func() {
			defer reportProgress(a.progress, func() string { return "waiting for a job to end" }, nil)()
			ctx, cancel := context.WithTimeout(ctx, s.readWait(a))
			defer cancel()
			ended, running = s.jobs.acquireEnded()
			for ended == nil && running != nil && ctx.Err() == nil {
				closesWithin(ctx.Done(), watchPoll)
				ended, running = s.jobs.acquireEnded()
			}
		},
		reply: func() toolResult {
			switch {
			case ended != nil:
				return s.reply(s.newRead(ended, a, condition{}))
			case running == nil:
				return s.errorReply(errors.New("there is no job to wait for: none is running, and all that ended have been read"))
			}
			res := result{Running: true, Shell: running[0].shell.reportedName(), DurationMS: time.Since(began).Milliseconds()}
			res.note("No job ended within %v. Still running: %s.", s.readWait(a), describeJobs(running))
			res.notice(s.news()...)
			return s.format()(res)
		},
		release: func() {
			if ended != nil {
				s.jobs.release(ended)
			}
		},
	}, nil
}

// describeJobs names the first few of jobs, and counts the others.
func describeJobs(jobs []*job) string {
	const mostNamed = 10
	var names []string
	for _, j := range jobs[:min(len(jobs), mostNamed)] {
		names = append(names, j.label())
	}
	if len(jobs) > mostNamed {
		names = append(names, fmt.Sprintf("and %d more", len(jobs)-mostNamed))
	}
	return strings.Join(names, ", ")
}

// writeJob queues its input before it returns, so input keeps the order of the calls.
func (s *server) writeJob(ctx context.Context, a arguments) (toolWork, error) {
	j, err := s.jobs.acquire(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	read := s.newRead(j, a, a.condition())
	switch {
	case isClosed(j.done):
		read.err = fmt.Errorf("job %s has ended, so it takes no input; read_job has its last output and its exit code", j.id)
		return s.work(read, func() {}), nil
	case !j.interactive:
		read.err = fmt.Errorf("job %s has no stdin to write to; "+
			"end it with stop_job, and run the command again with background: true", j.id)
		return s.work(read, func() {}), nil
	case a.input == "" && !a.closeStdin:
		return s.work(read, func() { read.await(ctx) }), nil
	}
	sending, cancel := context.WithTimeout(ctx, max(read.wait, minSend))
	delivered := j.send(sending, inputPiece{data: []byte(a.input), isLast: a.closeStdin}, read.watch)
	return s.work(read, func() {
		defer cancel()
		read.notes, read.err = explainDelivery(<-delivered, len(a.input), j.id)
		if read.err != nil {
			return
		}
		// On pipes the character itself would be of no more use than its name.
		key, _ := spelledKey(a.input)
		if !j.terminal && (key == "Ctrl-C" || strings.TrimSpace(a.input) == "\x03") {
			read.notes = append(read.notes, "This job is on pipes, where Ctrl-C is only a byte and interrupts nothing. "+
				"End it with stop_job, or start it with pty.")
		} else if note := noteOfSpelledKey(a.input); note != "" {
			read.notes = append(read.notes, note)
		}
		read.await(ctx)
	}), nil
}

// explainDelivery returns an error if a job could take none of size bytes of
// input, and a note if it took only some.
func explainDelivery(d delivery, size int, id string) ([]string, error) {
	var note string
	switch {
	case d.err == nil:
		return nil, nil
	case errors.Is(d.err, errLongLine):
		return nil, fmt.Errorf("nothing was sent: %w", d.err)
	case errors.Is(d.err, errInputClosed) && d.sent == 0:
		return nil, fmt.Errorf("job %s takes no more input: %w; use read_job for its output, or stop_job", id, d.err)
	case errors.Is(d.err, errInputClosed):
		note = fmt.Sprintf("The job took only %d of %d bytes of input, and then closed its stdin.", d.sent, size)
	case errors.Is(d.err, errAtPrompt):
		note = fmt.Sprintf("End-of-file was not sent within the wait: %v. Answer it, or use stop_job.", d.err)
	case d.sent == size:
		note = "End-of-file was not sent within the wait, because the job has not read its earlier input. " +
			"stdin is still open."
	default:
		note = fmt.Sprintf("The job took only %d of %d bytes of input within the wait: it reads slowly, "+
			"or is not reading. The rest was not sent, and stdin is still open.", d.sent, size)
	}
	return []string{note}, nil
}

func (s *server) stopJob(_ context.Context, a arguments) (toolWork, error) {
	j, err := s.jobs.acquire(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	read := s.newRead(j, a, condition{})
	switch {
	case isClosed(j.done):
		read.notes = []string{"The job had already ended."}
	case s.jobs.isNamed(j):
		j.stop(errStopJob)
	default:
		read.sharesEnd = true
		j.stop(errStopEarly)
	}
	return s.work(read, func() { <-j.done }), nil
}

// A listedJob is what list_jobs says of one.
type listedJob struct {
	ID       string  `json:"job_id"`
	Command  string  `json:"command"`
	Running  bool    `json:"running"`
	Age      float64 `json:"age_seconds"`
	ExitCode *int    `json:"exit_code"`
}

// listJobs shortens the commands until its reply is one that clients pass on.
func (s *server) listJobs(context.Context, arguments) (toolWork, error) {
	format := listAsJSON
	if s.isBrief() {
		format = listBriefly
	}
	return toolWork{reply: func() toolResult {
		jobs := s.jobs.list()
		s.jobs.markTold(jobs)
		for size := maxQuote; ; size /= 2 {
			if reply := format(jobs, size); size == 0 || len(reply.text) <= wholeReplyJSON {
				return reply
			}
		}
	}}, nil
}

// shortCommand returns the start of the job's command, in about size bytes.
func (j *job) shortCommand(size int) string {
	return shorten(j.command, size)
}

func listAsJSON(jobs []*job, commandSize int) toolResult {
	listed := []listedJob{}
	for _, j := range jobs {
		status := j.status()
		tenths := float64(j.age().Milliseconds() / 100)
		listed = append(listed, listedJob{j.id, j.shortCommand(commandSize), status.Running, tenths / 10, status.ExitCode})
	}
	return asJSON(struct {
		Jobs []listedJob `json:"jobs"`
	}{listed})
}

// listBriefly has a line for each job that runs or has not been read to its end.
func listBriefly(jobs []*job, commandSize int) toolResult {
	var text strings.Builder
	finished := 0
	for _, j := range jobs {
		status := j.status()
		state := "running"
		switch {
		case j.output().wasReadToEnd():
			finished++
			continue
		case !status.Running:
			state = fmt.Sprint("exit_code: ", *status.ExitCode)
		}
		fmt.Fprintf(&text, "%s | %s | %.0fs | %s\n", j.id, state, j.age().Seconds(), oneLine(j.shortCommand(commandSize)))
	}
	fmt.Fprintf(&text, "Jobs that have ended and been read: %d\n", finished)
	return toolResult{text: text.String()}
}
