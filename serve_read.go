package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// This file is a read: how every tool waits for a job, takes its output and
// replies, with the reply's notes, its size and the progress before it.

const (
	defaultReadWait seconds = 10
	// With no limit given, output comes whole up to wholeReply bytes, and anything
	// longer is cut to cutReply. Each has a limit after JSON escaping too, because
	// clients spoil larger replies: see docs/mcp.md.
	wholeReply     = 32 << 10
	wholeReplyJSON = 39_000
	cutReply       = 16 << 10
	cutReplyJSON   = 24_000
	// maxPathNote is how much of PATH a note quotes.
	maxPathNote = 4 << 10
)

// A jobRead is one call's read of a job.
type jobRead struct {
	job      *job
	watch    *watch
	began    time.Time
	wait     time.Duration // from then
	ownWait  *seconds      // as in arguments
	limit    int           // its truncate_bytes, or 0
	format   func(result) toolResult
	progress func(string) // as in toolCall
	live     *liveLines   // nil unless lines are sent as progress

	isFirst bool // its call started the command
	// sharesEnd is set for that call, and for a stop_job while it waits. Both return
	// the end of the output, since the client may have given up on either.
	sharesEnd bool

	// The wait sets these.
	waited time.Time // when it ended
	found  finding
	notes  []string
	err    error // why there is nothing to read
}

// newRead returns a read of a job that the call has acquired.
func (s *server) newRead(j *job, a arguments, c condition) *jobRead {
	return &jobRead{
		job:      j,
		watch:    newWatch(j.output(), c),
		began:    time.Now(),
		wait:     s.readWait(a),
		ownWait:  a.ownWait,
		limit:    cmp.Or(a.ownLimit, j.limit),
		format:   s.format(),
		progress: a.progress,
	}
}

// readWait returns how long a read waits. That is never longer than the setting,
// after which a client may give up.
func (s *server) readWait(a arguments) time.Duration {
	wait := *cmp.Or(a.ownWait, &s.defaultWait)
	if s.settings.Wait > 0 {
		wait = min(wait, s.settings.Wait)
	}
	return wait.duration()
}

// format returns how this server makes a reply of a result.
func (s *server) format() func(result) toolResult {
	if s.isBrief() {
		return briefReply
	}
	return jsonReply
}

// work returns the rest of a call: it waits, replies with a read, and releases the job.
func (s *server) work(read *jobRead, wait func()) toolWork {
	return toolWork{
		wait: func() {
			defer reportProgress(read.progress, read.job.output().lastLine, read.live)()
			wait()
			read.waited = time.Now()
		},
		reply:   func() toolResult { return s.reply(read) },
		release: func() { s.jobs.release(read.job) },
	}
}

// await returns when the read's condition holds, its wait is over, its job has ended or ctx has.
func (read *jobRead) await(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, read.began.Add(read.wait))
	defer cancel()
	read.found = read.watch.wait(ctx, read.job.done)
}

// reply takes a job's new output.
func (s *server) reply(read *jobRead) toolResult {
	if read.err != nil {
		return s.errorReply(read.err)
	}
	j := read.job
	// Replies are built in turn, so the search has less time if this one has waited for others.
	searching, cancel := context.WithTimeout(context.Background(), max(lastSearch-time.Since(read.waited), lastSearch/8))
	defer cancel()
	j.lookAtSize()
	taken := j.end
	verdict := read.found.verdict
	if taken == nil || !read.sharesEnd {
		taken, verdict = read.watch.read(searching, j.status(), read.found)
		if !s.jobs.keepEnd(j, taken) {
			defer taken.close()
		}
	}
	r := *taken
	r.Notes = slices.Concat(r.Notes, read.notes)
	if r.Running || !read.isFirst {
		r.JobID = j.id
	}
	waiting := read.noteOfWaiting(r.result, verdict)
	s.explainWait(&r.result, read, verdict, waiting)
	s.explainEnd(&r.result, j, waiting)
	if r.Running && read.isFirst {
		s.jobs.name(j)
		adviseOfNewJob(&r.result, j)
	}
	if r.Running && j.output().activity().bytes == 0 && time.Since(read.began) >= read.wait {
		r.notice(j.noteOfFilter())
	}
	if read.isFirst && !r.Running && !r.failed() {
		r.notice(noteOfPassingChange(r.command))
	}
	r.notice(s.news()...)
	if read.isFirst && r.earlierReads > 0 {
		r.note("Another call has read this job, and returned any output up to then.")
	}
	if r.isLabelled && !read.isFirst {
		r.note("stdout has the labelled lines of both streams, as run_command_stream returns them.")
	}
	return s.fit(&r, read)
}

// news returns the notes that go with the next result, whatever it is of.
func (s *server) news() []string {
	notes := append(s.warnings, s.jobs.noteOfEnds())
	s.warnings = nil
	return notes
}

// noteOfWaiting says what the job seems to be waiting for, if its timeout or the read's wait has run out.
func (read *jobRead) noteOfWaiting(res result, v verdict) string {
	const forTerminal = "run it again with pty and background, and send keys with write_job"
	toAnswer := "run it again with background, and answer with write_job"
	switch {
	case res.TimedOut:
		return res.atTimeout.noteOfWaiting(toAnswer, forTerminal)
	case !res.Running || v == matched || res.leftChild:
		return ""
	case read.job.interactive:
		toAnswer = "send that with write_job"
	}
	return read.job.output().scene().noteOfWaiting(toAnswer, forTerminal)
}

// explainWait adds the notes on how a read's wait went. waiting is from noteOfWaiting.
func (s *server) explainWait(res *result, read *jobRead, v verdict, waiting string) {
	what := "its output"
	if read.watch.before != nil {
		what = "an answer to the input (not the echo, nor earlier output)"
	}
	switch {
	case read.watch.until == nil, v == matched:
	case v == unsure:
		res.note("It is not known whether the output matches until: there was too much of it, " +
			"or the pattern is too slow, to search it all. Search the text itself.")
	case !res.Running:
		res.note("The job ended before %s matched until.", what)
	case waiting != "":
		res.note("The wait of %v ended before %s matched until.", read.wait, what)
	default:
		res.note("The wait of %v ended before %s matched until; call read_job to wait again.", read.wait, what)
	}
	if res.Running {
		res.notice(waiting)
	}
	wasLowered := read.ownWait != nil && *read.ownWait > s.settings.Wait && read.wait == s.settings.Wait.duration()
	if wasLowered && read.wait > 0 && res.Running && time.Since(read.began) >= read.wait {
		res.note("wait_seconds was lowered to %v, the longest that this server lets a call wait.", s.settings.Wait)
	}
}

// explainEnd adds the note on how a job ended, if its exit code does not say.
func (s *server) explainEnd(res *result, j *job, waiting string) {
	switch {
	case res.TimedOut && waiting != "":
		res.note("The command reached its timeout_seconds of %v and was stopped. %s", j.timeout.Seconds(), waiting)
	case res.TimedOut && j.interactive:
		res.note("The command timed out after %v and was stopped. Raise timeout_seconds, or leave it out: "+
			"with background or until there is then no limit.", j.timeout)
	case res.TimedOut:
		res.note("The command timed out after %v and was stopped. Raise timeout_seconds, "+
			"or set background in run_command and follow it with read_job.", j.timeout)
	case errors.Is(res.stopped, errShutdown), errors.Is(res.stopped, errStopEarly):
		res.note("The command was stopped because %v.", res.stopped)
	case !res.Running && isClosed(j.adopted):
		res.note("What the shell left in the background has ended. Its exit code is not known: exit_code is the shell's.")
	case res.ExitCode != nil && *res.ExitCode == statusNotFound && !s.runner.windows():
		res.note("Exit code 127 usually means that a command was not found, or the interpreter on a script's #! line, "+
			"as when that ends in CRLF. Each call is a new shell, without start-up files or exported functions. "+
			"PATH was %s",
			clip([]byte(j.path), maxPathNote))
	}
}

// adviseOfNewJob says why a call has returned a job, unless it asked for one.
func adviseOfNewJob(res *result, j *job) {
	const follow = "Follow it with read_job, or end it with stop_job."
	switch {
	case res.leftChild:
		res.note("The shell has exited with code %d, but something that it started still holds the output, "+
			"and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, "+
			"as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case j.interactive:
	case j.timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		left := j.timeout - j.age()
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s", left.Seconds(), follow)
	}
}

// fit cuts a readout to the read's limit, or to what clients pass on, and formats it.
func (s *server) fit(r *readout, read *jobRead) toolResult {
	switch sizes := r.sizes(); {
	case read.limit > 0:
		res := r.cut(min(read.limit, maxReply))
		if res.Truncated && read.limit > maxReply {
			res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
		}
		return read.format(res)
	case s.isBrief():
		return read.format(r.cut(0))
	case sizes[stdout]+sizes[stderr] <= wholeReply:
		if reply := read.format(r.cut(wholeReply)); sizeAsJSON(reply) <= wholeReplyJSON {
			return reply
		}
	}
	for limit := cutReply; ; {
		res := r.cut(limit)
		reply := read.format(res)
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

func jsonReply(res result) toolResult {
	reply := asJSON(res)
	reply.isError = res.TimedOut
	return reply
}

func streamReply(res result) toolResult {
	return toolResult{text: withTrailer(res), isError: res.TimedOut}
}

// briefReply is no error even after a timeout, since clients shorten or repeat errors.
func briefReply(res result) toolResult {
	return toolResult{text: withTrailer(res)}
}

func (s *server) errorReply(err error) toolResult {
	return toolResult{text: s.runner.secrets.mask(err.Error()), isError: true}
}

const (
	// Live lines go out in batches of maxProgress bytes, one in each progressGap at most.
	progressGap = 100 * time.Millisecond
	maxProgress = 8 << 10
	// maxLiveLines is how far live lines may fall behind a flood; the result has the rest.
	maxLiveLines = 64 << 10
	// heartbeat keeps a client from giving up on a quiet call.
	heartbeat = 5 * time.Second
)

// liveLines are the lines that are yet to be sent as progress.
type liveLines struct {
	mu      sync.Mutex
	lines   []byte
	skipped int
}

func (b *liveLines) Write(lines []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, lines...)
	if len(b.lines) > maxLiveLines {
		kept := lastLines(b.lines, maxLiveLines/2)
		b.skipped += len(b.lines) - len(kept)
		b.lines = append(b.lines[:0], kept...)
	}
	return len(lines), nil
}

// next returns the next batch, or "". It may be called on nil.
func (b *liveLines) next() string {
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
	b.lines = b.lines[len(lines):]
	b.skipped = 0
	return string(bytes.TrimSuffix(append(batch, lines...), []byte{'\n'}))
}

// reportProgress sends progress messages until stop is called: the lines in
// live, if that is not nil, and otherwise what lastLine returns, as a heartbeat.
// Nothing is sent at the end, since a client may drop what arrives together with
// the response.
func reportProgress(send func(string), lastLine func() string, live *liveLines) (stop func()) {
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
				message = cmp.Or(lastLine(), "running, with no output yet")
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
