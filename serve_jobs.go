package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"
)

// This file implements the MCP tools. Each tool starts a job or acts on existing jobs. The
// table of jobs comes first, then the tools, and then the code that builds their replies.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
	// maxJobsInNote is how many jobs a note describes. Further jobs are only counted.
	maxJobsInNote = 5
	// maxLabelCommand is how many bytes of a job's command a note quotes.
	maxLabelCommand = 40
	// maxPathNote is how much of PATH a note quotes.
	maxPathNote = 4 << 10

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

// A job is a command in the server's table. Every command is added when it starts. It stays
// after the call that started it only if that call's reply gave the client the job's id.
type job struct {
	dialogue
	id string

	// The server's lock guards the remaining fields.
	calls          int  // how many calls have acquired it, and not yet released it
	idReturned     bool // the call that started it has returned its id to the client
	endWasReported bool // a reply has shown that it has ended
	// finalRead holds the job's last output, once a call has read it. It is kept until
	// no call holds the job, so that two calls can return it: see toolCall.sharesFinalRead.
	finalRead *reading
}

// preamblePattern matches the cd and export commands with which many commands begin.
var preamblePattern = lazyPattern(`^(\s*(cd|export)\s('[^']*'|"[^"]*"|[^'";&|\n])*(&&|;|\n))+`)

// label returns the job's id and the start of its command, without any leading cd or export.
// For "cd web && npm test" it returns a text such as "job-a8261c192760 (npm test)".
func (j *job) label() string {
	words := cmp.Or(oneLine(preamblePattern().ReplaceAllString(j.command, "")), oneLine(j.command))
	return fmt.Sprintf("%s (%s)", j.id, shorten(words, maxLabelCommand))
}

// latestLine returns the last unread line that is not blank. It returns "" if there is none, or if j is nil.
func (j *job) latestLine() string {
	if j == nil {
		return ""
	}
	now := j.output.snapshot(allRows)
	text := bytes.TrimRight(now.texts[now.latest].tail(maxReturnedLine), " \t\r\n")
	return string(clip(bytes.ToValidUTF8(text[lastLineStart(text):], nil), maxQuote))
}

// A jobTable holds every running command and the most recently finished jobs. The server's lock guards it.
type jobTable struct {
	list        []*job // oldest first
	evictedEnds int    // how many jobs were evicted before a reply had reported their end
}

// acquire returns the job with the given id. The job stays in the table until it is released.
func (t *jobTable) acquire(id string) (*job, error) {
	t.evict()
	var known []string
	for _, j := range t.list {
		if j.id == normalize(id) {
			j.calls++
			return j, nil
		}
		known = append(known, j.id)
	}
	if known == nil {
		return nil, fmt.Errorf("unknown job_id %.80q: there are no jobs; "+
			"start one with run_command and background: true", id)
	}
	return nil, fmt.Errorf("unknown job_id %.80q; use one of these, which list_jobs describes: %s",
		id, strings.Join(known, ", "))
}

// release undoes acquire. It may be called with nil.
func (t *jobTable) release(j *job) {
	if j == nil {
		return
	}
	j.calls--
	if j.calls == 0 && j.finalRead != nil {
		j.finalRead.close()
		j.finalRead = nil
	}
	t.evict()
}

// evict removes finished jobs from the table. It keeps any job that a call holds, and
// the maxFinished most recently finished jobs whose ids the client was given.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.list), func(j *job) bool { return !isClosed(j.done) })
	slices.SortFunc(finished, func(a, b *job) int { return b.endedAt().Compare(a.endedAt()) })
	later := 0 // how many jobs that the client knows of ended after j
	for _, j := range finished {
		if j.calls == 0 && (!j.idReturned || later >= maxFinished) {
			if j.idReturned && !j.endWasReported {
				t.evictedEnds++
			}
			j.output.close()
			t.list = slices.DeleteFunc(t.list, func(other *job) bool { return other == j })
		}
		if j.idReturned {
			later++
		}
	}
}

// reportEnds returns a note that lists the jobs that have ended without any reply saying so, or "".
// It skips a job that a call holds, since that call will report the end. A listed job
// that has no unread output is marked as read to its end.
func (t *jobTable) reportEnds() string {
	var sentences []string
	for _, j := range t.list {
		if !j.idReturned || j.endWasReported || j.calls > 0 || !isClosed(j.done) {
			continue
		}
		j.endWasReported = true
		sentence := j.label() + " has ended"
		if !isClosed(j.continuesInChild) { // the exit code of a child in the background is never known
			sentence += fmt.Sprint(" with exit code ", *j.status().ExitCode)
		}
		if j.output.hasUnreadText() {
			sentence += "; read_job has its output"
		} else {
			j.output.close()
		}
		sentences = append(sentences, sentence+".")
	}
	evicted := t.evictedEnds
	t.evictedEnds = 0
	return joinWithCount(sentences, evicted, "%d more jobs have ended.")
}

// joinWithCount joins the first maxJobsInNote sentences, and uses format to append how many were left out,
// if any. others is added to that count, for items that have no sentence.
func joinWithCount(sentences []string, others int, format string) string {
	shown := sentences[:min(len(sentences), maxJobsInNote)]
	if more := others + len(sentences) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf(format, more))
	}
	return strings.Join(shown, " ")
}

// acquireEnded acquires a job that has ended, has not been read to its end, and is not held by
// another call. Of several, it picks the job that ended first. If there is none, it returns the jobs
// that may qualify later, including any command whose run_command has not yet replied.
func (t *jobTable) acquireEnded() (ended *job, running []*job) {
	t.evict()
	for _, j := range t.list {
		switch {
		case j.output.wasReadToEnd():
		case !j.idReturned, !isClosed(j.done), j.calls > 0:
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

// runCommandStream implements run_command_stream. It is like runCommand, but returns
// the transcript, and also sends the transcript's lines as progress notifications.
func (c *toolCall) runCommandStream() (toolResult, error) {
	c.hasTranscript = true
	c.keeps[transcript] = !c.server.isBrief()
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
			case <-after(c.maxWait):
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
	c.joined = s.isBrief()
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
	c.watch = watch{dialogue: &c.job.dialogue, until: c.until, forPause: !c.given["wait_seconds"]}
	return nil
}

// chooseTimeLimits sets the command's timeout, and c.maxWait: how long the call waits before it returns a
// job id. For a command that is not interactive, a c.maxWait of 0 means to wait until the command ends.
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
	const shortestWait seconds = 0.001 // since 0 would be no limit
	wait := c.Wait
	usesWaitArg := c.given["wait_seconds"] && (wait == 0 || c.waitArg < wait)
	if usesWaitArg {
		wait = max(c.waitArg, shortestWait)
	}
	switch {
	case c.Timeout == 0, wait == 0:
	case c.Timeout <= wait: // the timeout ends the command first
		wait = 0
	case !c.given["timeout_seconds"] && !usesWaitArg && c.Timeout <= wait+timeoutMargin:
		c.Timeout = wait // time out now, rather than return a job that has almost no time left
		wait = 0
	}
	c.maxWait = wait.duration()
}

// acquireJob acquires the job that the argument job_id names, and prepares to watch its output.
func (c *toolCall) acquireJob() (err error) {
	c.job, err = c.server.jobs.acquire(c.jobID)
	if err == nil {
		c.watch = watch{dialogue: &c.job.dialogue, until: c.until, forPause: !c.given["wait_seconds"]}
	}
	return err
}

// watchOutput blocks until the output matches or pauses, c.maxWait has passed, the job ends, or the
// call is cancelled. It stores the outcome in c.found. Its error is always nil.
func (c *toolCall) watchOutput() error {
	ctx, cancel := context.WithDeadline(c.ctx, c.began.Add(c.maxWait))
	defer cancel()
	c.found = c.watch.wait(ctx)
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
		c.watch.dialogue = &c.job.dialogue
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
	delivered := j.send(sending, piece, func(echo echoMode) { c.watch.awaitAnswer(c.input, echo) })
	return c.waitAndReply(func() error {
		if err := c.explainDelivery(<-delivered); err != nil {
			return err
		}
		if c.watch.echo == terminalEcho {
			j.markIfReadAtOnce()
		}
		return c.watchOutput()
	})
}

var (
	// keyNamePattern matches input that spells out a key, such as "C-c" or "Enter".
	// The caller probably meant to send the key itself.
	keyNamePattern = lazyPattern(
		`^<?((C-|\^|(?i:ctrl|control)[-+ ])[A-Za-z]|(?i:enter|esc|escape)|`+
			`(\\(x[01]\w|u00[01]\w|0[0-3]\d|[er])|\^\[)(\[[A-D])?)>?\s*$`,
		`^<?(Up|Down|Right|Left|Tab)>?$`,
		`\\n$`,
	)
	// interruptPattern matches Ctrl-C, or a name for it.
	interruptPattern = lazyPattern(`(?i)^<?(\x03|(C-|\^|ctrl.|control.)C|\\(x|u00|0)03)>?\s*$`)
)

// explainDelivery returns an error if the job could take none of the input. It adds a
// note if the job took only a part, or if the input is probably not what was meant.
func (c *toolCall) explainDelivery(d delivery) error {
	size := len(c.input)
	switch {
	case d.err == errLongLine:
		return fmt.Errorf("nothing was sent: %w", d.err)
	case d.err == errInputClosed && d.sent == 0:
		return fmt.Errorf("job %s takes no more input: %w; use read_job for its output, or stop_job", c.job.id, d.err)
	case d.err == errInputClosed:
		c.note("The job took only %d of %d bytes of input, and then closed its stdin.", d.sent, size)
	case d.err == errAtPrompt:
		c.note("End-of-file was not sent within the wait: %v. Answer it, or use stop_job.", d.err)
	case d.err != nil && d.sent == size:
		c.note("End-of-file was not sent within the wait, because the job has not read its earlier input. " +
			"stdin is still open.")
	case d.err != nil:
		c.note("The job took only %d of %d bytes of input within the wait: it reads slowly, "+
			"or is not reading. The rest was not sent, and stdin is still open.", d.sent, size)
	case !c.job.terminal && interruptPattern().MatchString(c.input):
		c.note("This job is on pipes, where Ctrl-C is only a byte and interrupts nothing. " +
			"End it with stop_job, or start it with pty.")
	case keyNamePattern().MatchString(c.input[max(0, size-maxQuote):]):
		c.note(`The input was sent as letters; for a key, send its character, in JSON with one backslash: ` +
			`"\n" is Enter, "\u0003" Ctrl-C, "\u0004" Ctrl-D, "\u001b" Esc, and "\u001b[A" to D are the cursor keys.`)
	}
	return nil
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
		if c.server.isBrief() {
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
		taken, c.found = c.watch.take(searching, c.found)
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

// addPendingNotes adds the notes that belong in the next result, whichever job that is for:
// warnings about the configuration, and the list of other jobs that have ended.
func (s *server) addPendingNotes(res *result) {
	res.Notes = append(res.Notes, s.warnings...)
	s.warnings = nil
	if ends := s.jobs.reportEnds(); ends != "" {
		res.Notes = append(res.Notes, ends)
	}
}

// bufferingFilterPattern matches a command whose last stage prints nothing until its input ends.
var bufferingFilterPattern = lazyPattern(`[^|]\|&?\s*(tail|sort)(\s('[^']*'|"[^"]*"|>&|[^'";&|>\n])*)?[\s;]*$`)

// explainWait adds notes on the outcome of the call's wait: that until did not match, that
// the command seems to be waiting for input, or why the wait was short or brought no output.
func (c *toolCall) explainWait(res *result) {
	j := c.job
	var waiting string // a sentence on what the command seems to be waiting for
	if res.Running && !c.found.matched && !res.hasLeftoverChild {
		forAnswer := j.advice.forAnswer
		if j.interactive {
			forAnswer = "send that with write_job"
		}
		waiting = j.describeWaiting(forAnswer)
	}
	if res.Running && !c.found.matched {
		waiting = cmp.Or(waiting, c.cpuNote)
	}
	what := "its output"
	if c.watch.before != nil {
		what = "an answer to the input (not the echo, nor earlier output)"
	}
	switch {
	case c.until == nil, c.found.matched:
		if waiting != "" {
			res.note("%s", waiting)
		}
	case c.found.incomplete:
		res.note("It is not known whether the output matches until: there was too much of it, "+
			"or the pattern is too slow, to search it all. %s", cmp.Or(waiting, "Search the text itself."))
	case !res.Running:
		res.note("The job ended before %s matched until.", what)
	default:
		res.note("The wait of %v ended before %s matched until. %s",
			c.maxWait, what, cmp.Or(waiting, "Call read_job to wait again."))
	}
	if !res.Running || time.Since(c.began) < c.maxWait {
		return
	}
	askedForLonger := c.given["wait_seconds"] && c.waitArg > c.Wait && c.Wait > 0
	if askedForLonger && c.maxWait == c.Wait.duration() {
		res.note("wait_seconds was lowered to %v, the longest that this server lets a call wait.", c.Wait)
	}
	if filter := bufferingFilterPattern().FindStringSubmatch(j.command); filter != nil && j.activity().bytes == 0 {
		var hint string
		// Only Linux lets a filter finish when its job is stopped: see sparedFilters. On a
		// terminal, the filter gets SIGHUP when its shell ends, and prints nothing.
		if runtime.GOOS == "linux" && !j.terminal {
			hint = " stop_job shows what it holds."
		}
		res.note("The command ends in | %s, which prints only at its end.%s", filter[1], hint)
	}
}

// shellOnlyPattern matches a command whose only effects are on its own shell, such as
// "cd src && export A=1".
var shellOnlyPattern = lazyPattern(
	`^(\s*(cd |export [\w ]+=|source |\. )(\\.|'[^']*'|"(\\.|[^"\\])*"|[^;&|<>\n'"])*(&&|;|\n|$))+\s*$`)

// explainState adds notes on the job's state: why the call returned while the command
// is still running, or what the exit code alone does not explain.
func (c *toolCall) explainState(res *result) {
	const (
		follow   = "Follow it with read_job, or end it with stop_job."
		notFound = "Each call is a new shell, without start-up files or exported functions."
	)
	j := c.job
	switch {
	case res.stopped != nil && res.stopped != errStopRequested: // another note already gives the reason
	case !res.Running && isClosed(j.continuesInChild):
		res.note("What the shell left in the background has ended. " +
			"Its exit code is not known: exit_code is the shell's.")
	case res.ExitCode == nil, *res.ExitCode != statusNotFound:
	case j.wsl != nil:
		res.note("%s Under WSL, a Windows program needs its .exe.", notFound)
	case !c.server.runner.windows():
		res.note("%s PATH was %s", notFound, shorten(j.path, maxPathNote))
	}
	switch {
	case !c.startedJob:
	case !res.Running:
		if *res.ExitCode == 0 && shellOnlyPattern().MatchString(j.command) {
			res.note("Each call is a new shell, so this has no effect on later ones. " +
				"Pass cwd or env, or put it before the command with &&.")
		}
	case res.hasLeftoverChild:
		res.note("The shell has exited with code %d, but something that it started still holds the output, "+
			"and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, "+
			"as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case j.interactive:
	case j.Timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s",
			float64(j.Timeout)-j.age().Seconds(), follow)
	}
}

// fit cuts a reading to size and formats it. The size is truncate_bytes if that is
// set, and otherwise a default that clients can handle.
func (c *toolCall) fit(r *reading) toolResult {
	switch limit := cmp.Or(c.limitArg, c.job.TruncateBytes); {
	case limit != noLimit, c.server.isBrief():
		cut := r.cut
		if c.server.isBrief() {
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
	case c.server.isBrief(): // a timeout is no error here, since clients shorten or repeat errors
		return toolResult{text: res.withTrailer()}
	case c.keeps[transcript]:
		return toolResult{text: res.withTrailer(), isError: res.TimedOut}
	}
	reply := asJSON(res)
	reply.isError = res.TimedOut
	return reply
}
