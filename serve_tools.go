package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file implements the MCP tools. Each tool starts a job or acts on existing jobs, waits, and
// replies with the output that it has read.

const (
	// timeoutMargin is the least time that must be left of the default timeout for a slow command
	// to become a job. With less, the job would be useless, so the command times out early instead.
	timeoutMargin seconds = 2
	// firstOutputWait is how long run_command waits for a background command's first output, by default.
	firstOutputWait = time.Second
	// minSendWait is the least time that write_job allows for sending input, even if wait_seconds is shorter.
	minSendWait = 250 * time.Millisecond

	// If truncate_bytes is not set, output of up to wholeReply bytes is returned whole, and longer
	// output is cut to cutReply bytes. wholeReplyJSON and cutReplyJSON limit the same replies after
	// JSON escaping, because clients truncate or drop larger replies: see docs/mcp.md.
	wholeReply     = 32 << 10
	wholeReplyJSON = 39_000
	cutReply       = 16 << 10
	cutReplyJSON   = 24_000
)

// runCommandStream implements run_command_stream. It is like runCommand, but returns
// the transcript, and also sends the transcript's lines as progress notifications.
func (c *toolCall) runCommandStream() (toolResult, error) {
	c.hasTranscript = true
	c.keeps[transcript] = !c.isBrief()
	c.tee = func(s stream, lines []byte) {
		if s == transcript {
			c.unsent.add(lines)
		}
	}
	return c.runCommand()
}

// runCommand implements run_command. It starts a command, waits, and returns the output so far.
// If the command is still running, the reply includes its job id.
func (c *toolCall) runCommand() (toolResult, error) {
	if err := c.startJob(); err != nil {
		return toolResult{}, err
	}
	j := c.job
	// The call's context ends at a cancellation, and also after the reply. The command is
	// stopped then, unless the client has been given its id.
	cancelStop := context.AfterFunc(c.ctx, func() { j.stop(context.Canceled) })
	defer func() {
		if j.idReturned {
			cancelStop()
		}
	}()
	return c.waitAndReply(func() error {
		if j.interactive {
			c.watchOutput()
		} else {
			select {
			case <-j.done:
			case <-j.continuesInChild:
			case <-time.After(c.maxWait):
			}
		}
		if c.ctx.Err() != nil || c.server.lifetime.Err() != nil {
			<-j.done // the command is being stopped
		}
		return nil
	})
}

// startJob fills in the rest of the call's request, starts the command, and acquires the new job.
func (c *toolCall) startJob() error {
	s := c.server
	running := slices.DeleteFunc(slices.Clone(s.jobs.list), func(j *job) bool { return isClosed(j.done) })
	if len(running) >= maxCommands {
		return fmt.Errorf("%d commands are running, which is the most at once; "+
			"wait for one, or end one with stop_job (see list_jobs)", maxCommands)
	}
	if err := context.Cause(s.lifetime); err != nil {
		return err
	}
	c.keeps[stdout] = true
	c.keeps[stderr] = true
	c.joined = c.isBrief()
	c.waitsForChildren = true
	c.interactive = c.background || c.until != nil
	c.advice = advice{
		forTime:     "Raise timeout_seconds, or set background in run_command and follow it with read_job.",
		forAnswer:   "run it again with background, and answer with write_job",
		forTerminal: "run it again with pty and background, and send keys with write_job",
	}
	if c.interactive {
		c.advice.forTime = "Raise timeout_seconds, or leave it out: with background or until there is then no limit."
	}
	if c.given["stdin"] {
		c.stdin = strings.NewReader(c.input)
	}
	if c.given["truncate_bytes"] {
		c.TruncateBytes = c.limitArg
	}
	c.chooseTimeLimits()
	x, err := s.runner.start(s.lifetime, c.request)
	if err != nil {
		return err
	}
	c.job = &job{dialogue: dialogue{execution: x}, id: "job-" + randomWord(), calls: 1}
	s.jobs.list = append(s.jobs.list, c.job)
	c.startedJob = true
	c.sharesFinalRead = true
	return nil
}

// chooseTimeLimits sets the command's timeout, and c.maxWait: how long the call waits before it returns a
// job id.
func (c *toolCall) chooseTimeLimits() {
	if c.interactive {
		if !c.given["timeout_seconds"] {
			c.Timeout = 0
		}
		switch {
		case c.given["wait_seconds"]:
		case c.until == nil:
			c.maxWait = min(c.maxWait, firstOutputWait)
		case c.Wait > 0: // a server can be slow to start
			c.maxWait = c.Wait.duration()
		}
		return
	}
	wait := cmp.Or(c.Wait, forever)
	usesWaitArg := c.given["wait_seconds"] && c.waitArg < wait
	if usesWaitArg {
		wait = c.waitArg
	}
	switch {
	case c.Timeout == 0:
	case c.Timeout <= wait: // the timeout ends the command first
		wait = forever
	case !c.given["timeout_seconds"] && !usesWaitArg && c.Timeout <= wait+timeoutMargin:
		c.Timeout = wait // time out now, rather than return a job that has almost no time left
		wait = forever
	}
	c.maxWait = wait.duration()
}

// acquireJob acquires the job that the argument job_id names.
func (c *toolCall) acquireJob() (err error) {
	c.job, err = c.server.jobs.acquire(c.jobID)
	return err
}

// watchOutput blocks until the output matches or pauses, c.maxWait has passed, the job ends, or the
// call is cancelled. It stores the outcome in c.found. Its error is always nil.
func (c *toolCall) watchOutput() error {
	ctx, cancel := context.WithDeadline(c.ctx, c.began.Add(c.maxWait))
	defer cancel()
	c.wait(ctx)
	return nil
}

// readJob implements read_job.
func (c *toolCall) readJob() (toolResult, error) {
	if normalize(c.jobID) == "any" {
		return c.readAnyJob()
	}
	if err := c.acquireJob(); err != nil {
		return toolResult{}, err
	}
	return c.waitAndReply(c.watchOutput)
}

// readAnyJob implements read_job for the job_id "any". It waits until some job has ended, and reads that job.
func (c *toolCall) readAnyJob() (toolResult, error) {
	if c.until != nil {
		return toolResult{}, errors.New(
			`job_id "any" waits for a job to end, so it takes no until; name one job for that`)
	}
	s := c.server
	var running []*job
	err := c.waitUnlocked(func() error {
		for {
			s.mu.Lock()
			c.job, running = s.jobs.acquireEnded()
			s.mu.Unlock()
			if running == nil || time.Since(c.began) >= c.maxWait || closesWithin(c.ctx.Done(), watchInterval) {
				return nil
			}
		}
	})
	switch {
	case err != nil:
		return toolResult{}, err
	case c.job != nil:
		return c.reply(), nil
	case running == nil:
		return toolResult{}, errors.New(
			"there is no job to wait for: none is running, and all that ended have been read")
	}
	var labels []string
	for _, j := range running {
		labels = append(labels, j.label())
	}
	res := result{
		Running:    true,
		Shell:      running[0].shell.reportedName(),
		DurationMS: time.Since(c.began).Milliseconds(),
	}
	res.note("No job ended within %v. Still running: %s.", c.maxWait, joinWithCount(labels, 0, "and %d more"))
	s.addPendingNotes(&res)
	return c.format(res), nil
}

// writeJob implements write_job. It queues the input before it waits, so that the
// job receives input in the order in which the calls arrived.
func (c *toolCall) writeJob() (toolResult, error) {
	err := c.acquireJob()
	j := c.job
	switch {
	case err != nil:
		return toolResult{}, err
	case isClosed(j.done):
		return toolResult{}, fmt.Errorf("job %s has ended, so it takes no input; "+
			"read_job has its last output and its exit code", j.id)
	case !j.interactive:
		return toolResult{}, fmt.Errorf("job %s has no stdin to write to; "+
			"end it with stop_job, and run the command again with background: true", j.id)
	case c.input == "" && !c.closeStdin:
		return c.waitAndReply(c.watchOutput)
	}
	c.server.runner.readDotenv(c.input, j.dir) // the job may be a shell
	sending, cancel := context.WithTimeout(c.ctx, max(c.maxWait, minSendWait))
	defer cancel()
	piece := inputPiece{data: []byte(c.input), isLast: c.closeStdin}
	delivered := j.send(sending, piece, func(echo echoMode) { c.awaitAnswer(c.input, echo) })
	return c.waitAndReply(func() error {
		if err := c.explainDelivery(<-delivered); err != nil {
			return err
		}
		if c.echo == terminalEcho {
			j.markIfReadAtOnce()
		}
		return c.watchOutput()
	})
}

// stopJob implements stop_job.
func (c *toolCall) stopJob() (toolResult, error) {
	err := c.acquireJob()
	j := c.job
	switch {
	case err != nil:
		return toolResult{}, err
	case isClosed(j.done):
		c.note("The job had already ended.")
	case !j.idReturned:
		c.sharesFinalRead = true
		j.note(stoppedNote, "stop_job was called while its first call still waited")
	}
	j.stop(errStopRequested)
	return c.waitAndReply(func() error {
		<-j.done
		return nil
	})
}

// A listedJob is one entry in the reply of list_jobs.
type listedJob struct {
	ID       string  `json:"job_id"`
	Command  string  `json:"command"`
	Running  bool    `json:"running"`
	Age      float64 `json:"age_seconds"`
	ExitCode *int    `json:"exit_code"`
}

// listJobs implements list_jobs. It shortens the commands until the reply is small enough for clients.
func (c *toolCall) listJobs() (toolResult, error) {
	c.server.jobs.evict()
	for size := maxQuote; ; size /= 2 {
		listed := []listedJob{}
		var lines string // the brief form: a line for each job that has not been read to its end
		finished := 0
		for _, j := range c.server.jobs.list {
			status := j.status()
			command := shorten(j.command, size)
			age := float64(j.age().Milliseconds()/100) / 10
			j.endWasReported = j.endWasReported || !status.Running
			listed = append(listed, listedJob{j.id, command, status.Running, age, status.ExitCode})
			if j.output.wasReadToEnd() {
				finished++
			} else {
				lines += fmt.Sprintf("%s | %s | %.0fs | %s\n", j.id, status.state(), age, oneLine(command))
			}
		}
		reply := asJSON(struct {
			Jobs []listedJob `json:"jobs"`
		}{listed})
		if c.isBrief() {
			reply = toolResult{text: fmt.Sprintf("%sJobs that have ended and been read: %d\n", lines, finished)}
		}
		if size == 0 || len(reply.text) <= wholeReplyJSON {
			return reply, nil
		}
	}
}

// waitAndReply runs work as toolCall.waitUnlocked does, and then replies with the job's new output.
func (c *toolCall) waitAndReply(work func() error) (toolResult, error) {
	if err := c.waitUnlocked(work); err != nil {
		return toolResult{}, err
	}
	return c.reply(), nil
}

// reply reads the job's new output, adds the notes, and returns the formatted reply.
func (c *toolCall) reply() toolResult {
	j := c.job
	taken := j.finalRead
	if taken == nil || !c.sharesFinalRead {
		// Replies are built one at a time. The time spent waiting for other replies counts against the search.
		timeLeft := max(finalSearchTime-time.Since(c.waitEnded), finalSearchTime/8)
		searching, cancel := context.WithTimeout(context.Background(), timeLeft)
		defer cancel()
		taken = c.take(searching)
		if taken.Running || j.finalRead != nil {
			defer taken.close()
		} else {
			j.finalRead = taken
			j.endWasReported = true
		}
	}
	r := *taken
	if c.keeps[transcript] {
		r = r.asTranscript()
	}
	r.Notes = slices.Concat(r.Notes, c.notes)
	if r.Running || !c.startedJob {
		r.JobID = j.id
		j.idReturned = j.idReturned || c.startedJob
	}
	c.explainWait(&r.result)
	c.explainState(&r.result)
	c.server.addPendingNotes(&r.result)
	if c.startedJob && r.snapshot.reads > 0 {
		r.note("Another call has read this job, and returned any output up to then.")
	}
	return c.fit(&r)
}

// fit cuts a reading to size and formats it. The size is truncate_bytes if that is
// set, and otherwise a default that clients can handle.
func (c *toolCall) fit(r *reading) toolResult {
	switch limit := cmp.Or(c.limitArg, c.job.TruncateBytes); {
	case limit != noLimit, c.isBrief():
		cut := r.cut
		if c.isBrief() {
			cut = r.cutBrief
		}
		res := cut(min(limit, maxReply))
		if res.Truncated && limit > maxReply {
			res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
		}
		return c.format(res)
	case r.size(stdout)+r.size(stderr) <= wholeReply:
		if reply := c.format(r.cut(wholeReply)); sizeAsJSON(reply) <= wholeReplyJSON {
			return reply
		}
	}
	for limit := cutReply; ; {
		res := r.cut(limit)
		reply := c.format(res)
		size := sizeAsJSON(reply)
		if size <= cutReplyJSON || limit < minExcerpt {
			return reply
		}
		// How much escaping adds depends on the text. Scale the limit by the ratio just seen, and aim 5% lower.
		limit = (len(res.Stdout) + len(res.Stderr)) * (cutReplyJSON * 19 / 20) / size
	}
}

// sizeAsJSON returns the size of a reply's content after JSON escaping.
func sizeAsJSON(reply toolResult) int {
	if reply.structured != nil {
		return len(reply.structured)
	}
	return len(encodeJSON(reply.text, ""))
}

// asJSON returns a reply that holds value as JSON, both as text and as structuredContent.
func asJSON[T any](value T) toolResult {
	text := bytes.TrimSpace(encodeJSON(value, ""))
	return toolResult{text: string(text), structured: text}
}

// format converts a result to a reply. If the line that matched until was cut from the output, a note quotes it.
func (c *toolCall) format(res result) toolResult {
	line := string(c.found.line)
	if res.Truncated && !strings.Contains(res.Stdout, line) && !strings.Contains(res.Stderr, line) {
		res.note("The awaited text came, in a line that is not shown: %s", line)
	}
	switch {
	case c.isBrief(): // a timeout is no error here, since clients shorten or repeat errors
		return toolResult{text: res.withTrailer()}
	case c.keeps[transcript]:
		return toolResult{text: res.withTrailer(), isError: res.TimedOut}
	}
	reply := asJSON(res)
	reply.isError = res.TimedOut
	return reply
}
