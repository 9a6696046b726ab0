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

// This file has the table of jobs, the tools, which all start a job or act on one,
// and the replies of those tools.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
	// maxNamed is how many jobs a note describes. It counts the others.
	maxNamed = 5
	// fewWords is how many bytes of a job's command a note quotes.
	fewWords = 40
	// maxPathNote is how much of PATH a note quotes.
	maxPathNote = 4 << 10

	// timeoutReach is how near the setting's timeout must be to strike when the
	// setting's wait is over: a job with less time left would be of no use.
	timeoutReach seconds = 2
	// firstOutputWait is how long the call that starts a background command waits at most.
	firstOutputWait = time.Second
	// minSend is how long input may take to go in, however short the call's wait.
	minSend = 250 * time.Millisecond

	// With no limit given, output comes whole up to wholeReply bytes, and anything
	// longer is cut to cutReply. Each has a limit after JSON escaping too, because
	// clients spoil larger replies: see docs/mcp.md.
	wholeReply     = 32 << 10
	wholeReplyJSON = 39_000
	cutReply       = 16 << 10
	cutReplyJSON   = 24_000
)

// A job is a command in the server's table. It is there from its start, and
// outlasts its first call only if that call's reply has given its id.
type job struct {
	dialogue
	id    string
	limit int // the truncate_bytes of its first call

	// The server's lock guards these.
	calls          int  // how many calls have acquired it, and not yet released it
	named          bool // its first call has replied with its id
	endWasReported bool // a reply has shown that it has ended
	// end is the reading with the last of its output. It is kept while the job has calls: see toolCall.sharesFinalRead.
	end *reading
}

// preamblePattern matches the cd and export commands with which many commands begin.
var preamblePattern = lazyPattern(`^(\s*(cd|export)\s('[^']*'|"[^"]*"|[^'";&|\n])*(&&|;|\n))+`)

// label returns the job's id, and a few words that tell its command from others.
func (j *job) label() string {
	words := cmp.Or(oneLine(preamblePattern().ReplaceAllString(j.command, "")), oneLine(j.command))
	return fmt.Sprintf("%s (%s)", j.id, shorten(words, fewWords))
}

// latestLine returns the last unread line that is not blank, or "". It may be called on nil.
func (j *job) latestLine() string {
	if j == nil {
		return ""
	}
	now := j.output.snapshot(allRows)
	text := bytes.TrimRight(now.texts[now.latest].tail(maxLead), " \t\r\n")
	return string(clip(bytes.ToValidUTF8(text[lineStart(text):], nil), maxQuote))
}

// A jobTable holds every running command, and the last finished jobs. The server's lock guards it.
type jobTable struct {
	list          []*job // oldest first
	forgottenEnds int    // how many jobs were evicted before a reply had reported their end
}

// acquire finds a job, and keeps it in the table until it is released.
func (t *jobTable) acquire(id string) (*job, error) {
	t.evict()
	var known []string
	for _, j := range t.list {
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

// release undoes acquire. It may be called with nil.
func (t *jobTable) release(j *job) {
	if j == nil {
		return
	}
	j.calls--
	if j.calls == 0 && j.end != nil {
		j.end.close()
		j.end = nil
	}
	t.evict()
}

// evict forgets the finished jobs that no call is using, except the last maxFinished that were named.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.list), func(j *job) bool { return !isClosed(j.done) })
	slices.SortFunc(finished, func(a, b *job) int { return b.endedAt().Compare(a.endedAt()) })
	later := 0
	for _, j := range finished {
		if j.calls == 0 && (!j.named || later >= maxFinished) {
			if j.named && !j.endWasReported {
				t.forgottenEnds++
			}
			j.output.close()
			t.list = slices.DeleteFunc(t.list, func(other *job) bool { return other == j })
		}
		if j.named {
			later++
		}
	}
}

// reportEnds returns a note on the jobs whose end no reply has shown, or "". It leaves out any job
// that a call is about to show. A job with no unread output then counts as read.
func (t *jobTable) reportEnds() string {
	var sentences []string
	for _, j := range t.list {
		if !j.named || j.endWasReported || j.calls > 0 || !isClosed(j.done) {
			continue
		}
		j.endWasReported = true
		sentence := j.label() + " has ended"
		if !isClosed(j.adopted) { // the exit code of a child in the background is never known
			sentence += fmt.Sprint(" with exit code ", *j.status().ExitCode)
		}
		if texts := j.output.snapshot(allRows).texts; texts[stdout].end()+texts[stderr].end() > 0 {
			sentence += "; read_job has its output"
		} else {
			j.output.close()
		}
		sentences = append(sentences, sentence+".")
	}
	uncounted := t.forgottenEnds
	t.forgottenEnds = 0
	return joinFew(sentences, uncounted, "%d more jobs have ended.")
}

// joinFew joins the first maxNamed sentences. If there are more, or others is not 0, it adds their count in a format.
func joinFew(sentences []string, others int, format string) string {
	shown := sentences[:min(len(sentences), maxNamed)]
	if more := others + len(sentences) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf(format, more))
	}
	return strings.Join(shown, " ")
}

// acquireEnded acquires the job that ended first, of those that are not read to
// their end, and that no other call is reading. If there is none, it returns the jobs
// that may yet become such a job, those whose first call has not replied included.
func (t *jobTable) acquireEnded() (ended *job, running []*job) {
	t.evict()
	for _, j := range t.list {
		switch {
		case j.output.wasReadToEnd():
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

// runCommandStream is run_command with a transcript, whose lines are also sent as progress.
func (c *toolCall) runCommandStream() (toolResult, error) {
	c.live = true
	c.keeps[transcript] = !c.server.isBrief()
	c.tee = func(s stream, lines []byte) {
		if s == transcript {
			c.unsent.add(lines)
		}
	}
	return c.runCommand()
}

// runCommand starts a command, waits for it, and reads it once. If it is still running then, the reply names it as a job.
func (c *toolCall) runCommand() (toolResult, error) {
	if err := c.startJob(); err != nil {
		return toolResult{}, err
	}
	j := c.job
	keepRunning := context.AfterFunc(c.ctx, func() { j.stop(context.Canceled) })
	defer func() {
		if j.named {
			keepRunning()
		}
	}()
	return c.waitAndReply(func() error {
		if j.interactive {
			c.watchOutput()
		} else {
			select {
			case <-j.done:
			case <-j.adopted:
			case <-after(c.maxWait):
			}
		}
		if c.ctx.Err() != nil || c.server.lifetime.Err() != nil {
			<-j.done
		}
		return nil
	})
}

// startJob completes the call's request, starts it, and acquires its job.
func (c *toolCall) startJob() error {
	s := c.server
	if running := slices.DeleteFunc(slices.Clone(s.jobs.list), func(j *job) bool { return isClosed(j.done) }); len(running) >= maxCommands {
		return fmt.Errorf("%d commands are running, which is the most at once; "+
			"wait for one, or end one with stop_job (see list_jobs)", maxCommands)
	}
	if err := context.Cause(s.lifetime); err != nil {
		return err
	}
	c.keeps[stdout] = true
	c.keeps[stderr] = true
	c.joined = s.isBrief()
	c.adopts = true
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
	c.settleWait()
	x, err := s.runner.start(s.lifetime, c.request)
	if err != nil {
		return err
	}
	c.job = &job{dialogue: dialogue{execution: x}, id: "job-" + randomWord(), limit: c.TruncateBytes, calls: 1}
	s.jobs.list = append(s.jobs.list, c.job)
	c.startedJob = true
	c.sharesFinalRead = true
	c.watch = watch{dialogue: &c.job.dialogue, until: c.until, forPause: true}
	return nil
}

// settleWait decides on a command's timeout, and on how long its call waits before it
// becomes a job. For a command that is not interactive, a wait of 0 lasts until its end.
func (c *toolCall) settleWait() {
	if c.interactive {
		if !c.given["timeout_seconds"] {
			c.Timeout = 0
		}
		if c.until == nil {
			c.maxWait = min(c.maxWait, firstOutputWait)
		}
		return
	}
	const noWait seconds = 0.001 // since 0 would be no limit
	wait := c.Wait
	isOwn := c.given["wait_seconds"] && (wait == 0 || c.waitArg < wait)
	if isOwn {
		wait = max(c.waitArg, noWait)
	}
	switch {
	case c.Timeout == 0, wait == 0:
	case c.Timeout <= wait:
		wait = 0
	case !c.given["timeout_seconds"] && !isOwn && c.Timeout <= wait+timeoutReach:
		c.Timeout = wait
		wait = 0
	}
	c.maxWait = wait.duration()
}

// acquireJob acquires the job that the call names.
func (c *toolCall) acquireJob() (err error) {
	c.job, err = c.server.jobs.acquire(c.jobID)
	if err == nil {
		c.watch = watch{dialogue: &c.job.dialogue, until: c.until, forPause: !c.given["wait_seconds"]}
	}
	return err
}

// watchOutput returns when the output matches or pauses, the wait is over, the job has ended or the call is cancelled.
func (c *toolCall) watchOutput() error {
	ctx, cancel := context.WithDeadline(c.ctx, c.began.Add(c.maxWait))
	defer cancel()
	c.found = c.watch.wait(ctx)
	return nil
}

func (c *toolCall) readJob() (toolResult, error) {
	if folded(c.jobID) == "any" {
		return c.readAnyJob()
	}
	if err := c.acquireJob(); err != nil {
		return toolResult{}, err
	}
	return c.waitAndReply(c.watchOutput)
}

// readAnyJob waits until some job has ended, and reads that one.
func (c *toolCall) readAnyJob() (toolResult, error) {
	if c.until != nil {
		return toolResult{}, errors.New(`job_id "any" waits for a job to end, so it takes no until; name one job for that`)
	}
	s := c.server
	var running []*job
	err := c.wait(func() error {
		for {
			s.mu.Lock()
			c.job, running = s.jobs.acquireEnded()
			s.mu.Unlock()
			if running == nil || time.Since(c.began) >= c.maxWait || closesWithin(c.ctx.Done(), watchPoll) {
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
		return toolResult{}, errors.New("there is no job to wait for: none is running, and all that ended have been read")
	}
	var labels []string
	for _, j := range running {
		labels = append(labels, j.label())
	}
	res := result{Running: true, Shell: running[0].shell.reportedName(), DurationMS: time.Since(c.began).Milliseconds()}
	res.note("No job ended within %v. Still running: %s.", c.maxWait, joinFew(labels, 0, "and %d more"))
	s.addNews(&res)
	return c.format(res), nil
}

// writeJob queues its input before it waits, so input keeps the order of the calls.
func (c *toolCall) writeJob() (toolResult, error) {
	err := c.acquireJob()
	j := c.job
	switch {
	case err != nil:
		return toolResult{}, err
	case isClosed(j.done):
		return toolResult{}, fmt.Errorf("job %s has ended, so it takes no input; read_job has its last output and its exit code", j.id)
	case !j.interactive:
		return toolResult{}, fmt.Errorf("job %s has no stdin to write to; "+
			"end it with stop_job, and run the command again with background: true", j.id)
	case c.input == "" && !c.closeStdin:
		return c.waitAndReply(c.watchOutput)
	}
	sending, cancel := context.WithTimeout(c.ctx, max(c.maxWait, minSend))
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
	// spelledKeyPattern matches input that names a key, where the key itself was probably meant.
	spelledKeyPattern = lazyPattern(
		`^<?((C-|\^|(?i:ctrl|control)[-+ ])[A-Za-z]|(?i:enter|esc|escape)|(\\(x[01]\w|u00[01]\w|0[0-3]\d|[er])|\^\[)(\[[A-D])?)>?\s*$`,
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
		c.note("End-of-file was not sent within the wait, because the job has not read its earlier input. stdin is still open.")
	case d.err != nil:
		c.note("The job took only %d of %d bytes of input within the wait: it reads slowly, "+
			"or is not reading. The rest was not sent, and stdin is still open.", d.sent, size)
	case !c.job.terminal && interruptPattern().MatchString(c.input):
		c.note("This job is on pipes, where Ctrl-C is only a byte and interrupts nothing. End it with stop_job, or start it with pty.")
	case spelledKeyPattern().MatchString(c.input[max(0, size-maxQuote):]):
		c.note(`The input was sent as letters; for a key, send its character, in JSON with one backslash: ` +
			`"\n" is Enter, "\u0003" Ctrl-C, "\u0004" Ctrl-D, "\u001b" Esc, and "\u001b[A" to D are the cursor keys.`)
	}
	return nil
}

func (c *toolCall) stopJob() (toolResult, error) {
	err := c.acquireJob()
	j := c.job
	switch {
	case err != nil:
		return toolResult{}, err
	case isClosed(j.done):
		c.note("The job had already ended.")
	case !j.named:
		c.sharesFinalRead = true
		j.note(stoppedNote, "stop_job was called while its first call still waited")
	}
	j.stop(errStopRequested)
	return c.waitAndReply(func() error {
		<-j.done
		return nil
	})
}

// A listedJob is what list_jobs says of one.
type listedJob struct {
	ID       string  `json:"job_id"`
	Command  string  `json:"command"`
	Running  bool    `json:"running"`
	Age      float64 `json:"age_seconds"`
	ExitCode *int    `json:"exit_code"`
}

// listJobs shortens the commands until its reply is small enough for clients to pass on.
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

// waitAndReply runs work as toolCall.wait does, and then replies with the job's new output.
func (c *toolCall) waitAndReply(work func() error) (toolResult, error) {
	if err := c.wait(work); err != nil {
		return toolResult{}, err
	}
	return c.reply(), nil
}

// reply takes the job's new output, and adds the notes.
func (c *toolCall) reply() toolResult {
	j := c.job
	taken := j.end
	if taken == nil || !c.sharesFinalRead {
		// Replies are built in turn, so the search has less time if this one has waited for others.
		searching, cancel := context.WithTimeout(context.Background(), max(lastSearch-time.Since(c.waitEnded), lastSearch/8))
		defer cancel()
		taken, c.found = c.watch.take(searching, c.found)
		if taken.Running || j.end != nil {
			defer taken.close()
		} else {
			j.end = taken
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
		j.named = j.named || c.startedJob
	}
	c.explainWait(&r.result)
	c.explainState(&r.result)
	c.server.addNews(&r.result)
	if c.startedJob && r.snapshot.reads > 0 {
		r.note("Another call has read this job, and returned any output up to then.")
	}
	return c.fit(&r)
}

// addNews adds the notes that go with the next result, whatever job it is about.
func (s *server) addNews(res *result) {
	res.Notes = append(res.Notes, s.warnings...)
	s.warnings = nil
	if ends := s.jobs.reportEnds(); ends != "" {
		res.Notes = append(res.Notes, ends)
	}
}

// holdingFilterPattern matches a command whose last stage prints nothing until its input ends.
var holdingFilterPattern = lazyPattern(`[^|]\|&?\s*(tail|sort)(\s('[^']*'|"[^"]*"|>&|[^'";&|>\n])*)?[\s;]*$`)

// explainWait adds the notes on how the call's wait went.
func (c *toolCall) explainWait(res *result) {
	j := c.job
	var waiting string
	if res.Running && !c.found.matched && !res.leftChild {
		forAnswer := j.advice.forAnswer
		if j.interactive {
			forAnswer = "send that with write_job"
		}
		waiting = j.describeWaiting(forAnswer)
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
		res.note("The wait of %v ended before %s matched until. %s", c.maxWait, what, cmp.Or(waiting, "Call read_job to wait again."))
	}
	if !res.Running || time.Since(c.began) < c.maxWait {
		return
	}
	if c.given["wait_seconds"] && c.waitArg > c.Wait && c.Wait > 0 && c.maxWait == c.Wait.duration() {
		res.note("wait_seconds was lowered to %v, the longest that this server lets a call wait.", c.Wait)
	}
	if filter := holdingFilterPattern().FindStringSubmatch(j.command); filter != nil && j.activity().bytes == 0 {
		var hint string
		if runtime.GOOS == "linux" && !j.terminal { // see isFilter; a terminal hangs a filter up with its shell
			hint = " stop_job shows what it holds."
		}
		res.note("The command ends in | %s, which prints only at its end.%s", filter[1], hint)
	}
}

// shellOnlyPattern matches a command whose only effect is on its own shell.
var shellOnlyPattern = lazyPattern(`^\s*(cd |export .*=|source |\. )(\\.|'[^']*'|"(\\.|[^"\\])*"|[^;&|<>\n'"])*[;\s]*$`)

// explainState adds a note on why a call has returned a job, or on how a job ended if its exit code does not say.
func (c *toolCall) explainState(res *result) {
	const (
		follow   = "Follow it with read_job, or end it with stop_job."
		notFound = "Exit code 127 usually means that a command was not found, or the interpreter on a script's #! line, " +
			"as when that ends in CRLF. Each call is a new shell, without start-up files or exported functions."
	)
	j := c.job
	switch {
	case res.stopped != nil && res.stopped != errStopRequested:
	case !res.Running && isClosed(j.adopted):
		res.note("What the shell left in the background has ended. Its exit code is not known: exit_code is the shell's.")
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
			res.note("Each call is a new shell, so this has no effect on later ones. Pass cwd or env, or put it before the command with &&.")
		}
	case res.leftChild:
		res.note("The shell has exited with code %d, but something that it started still holds the output, "+
			"and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, "+
			"as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case j.interactive:
	case j.Timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s", float64(j.Timeout)-j.age().Seconds(), follow)
	}
}

// fit cuts a reading to the call's limit, or to what clients pass on, and formats it.
func (c *toolCall) fit(r *reading) toolResult {
	switch limit := cmp.Or(c.limitArg, c.job.limit); {
	case limit > 0:
		res := r.cut(min(limit, maxReply))
		if res.Truncated && limit > maxReply {
			res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
		}
		return c.format(res)
	case c.server.isBrief():
		return c.format(r.cut(0))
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
		// How much escaping adds depends on the text, so aim a little under in proportion.
		limit = (len(res.Stdout) + len(res.Stderr)) * (cutReplyJSON * 19 / 20) / size
	}
}

func sizeAsJSON(reply toolResult) int {
	if reply.structured != nil {
		return len(reply.structured)
	}
	return len(encodeJSON(reply.text, ""))
}

// asJSON returns a reply that has a value both as text and as structuredContent.
func asJSON[T any](value T) toolResult {
	text := bytes.TrimSpace(encodeJSON(value, ""))
	return toolResult{text: string(text), structured: text}
}

// format makes a reply of a result. It quotes the line that matched until, if that was cut out.
func (c *toolCall) format(res result) toolResult {
	if line := string(c.found.line); res.Truncated && !strings.Contains(res.Stdout, line) && !strings.Contains(res.Stderr, line) {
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
