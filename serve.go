package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// This file is the MCP server: its lifetime, the two tools that start a command,
// and what all replies share: their notes, their size and their progress.

const (
	// With no limit given, output comes whole up to wholeReply bytes, and anything
	// longer is cut to cutReply. Each has a limit after JSON escaping too, because
	// clients spoil larger replies: see docs/mcp.md.
	wholeReply, wholeReplyJSON = 32 << 10, 39_000
	cutReply, cutReplyJSON     = 16 << 10, 24_000
	// closingGrace is how long calls may go on after stdin has closed. Clients
	// send SIGTERM after as long.
	closingGrace = 2 * time.Second
	// timeoutReach is how near the setting's timeout must be to strike when a
	// call's wait is over: a job with less time left would be of no use.
	timeoutReach seconds = 2
	// writerGrace is how long the last replies may take to be read, after a signal.
	writerGrace = time.Second
	// maxStarting is how many commands are being started at a time. A burst of
	// calls then cannot all get past the wait for a client that does not read.
	maxStarting = 4

	defaultReadWait seconds = 10
	// firstOutputWait is how long the call that starts a background command waits at most.
	firstOutputWait seconds = 1
	// minSend is how long input may take to go in, however short the call's wait.
	minSend = 250 * time.Millisecond
	// maxPathNote is how much of PATH a note quotes.
	maxPathNote = 4 << 10
)

var (
	errShutdown  = errors.New("the server is shutting down")
	errStopJob   = errors.New("stop_job was called")
	errStopEarly = errors.New("stop_job was called while its first call still waited")
)

// A server is the tools, and the commands that they have started.
type server struct {
	settings settings
	runner   *runner
	version  string
	// defaultWait is how long a read waits if its call does not say.
	defaultWait seconds
	client      *session
	starting    chan struct{} // holds a value for each command that is being started
	jobs        jobTable
	choosing    sync.Mutex // held while a reply is cut, which takes memory

	lifetime context.Context // every command ends with it
	shutDown context.CancelCauseFunc
}

func newServer(s settings, r *runner, version string) *server {
	srv := &server{settings: s, runner: r, version: version, defaultWait: defaultReadWait, starting: make(chan struct{}, maxStarting)}
	srv.lifetime, srv.shutDown = context.WithCancelCause(context.Background())
	srv.client = newSession(srv.service())
	return srv
}

// serve answers a client until in or ctx ends, and leaves no command running.
func (s *server) serve(ctx context.Context, in io.Reader, out io.Writer) {
	// A blocked read or write of our own streams cannot be interrupted, so the
	// process may exit without having waited for these goroutines.
	reading, writing := spawn(func() { s.client.read(in) }), spawn(func() { s.client.write(out) })
	select {
	case <-reading:
	case <-ctx.Done():
	}
	answered := spawn(s.client.close)
	select {
	case <-answered:
	case <-ctx.Done():
	case <-time.After(closingGrace):
	}
	s.shutDown(errShutdown)
	s.jobs.waitForAll()
	select {
	case <-writing: // however slowly the client reads
	case <-ctx.Done():
		closesWithin(writing, writerGrace)
	}
	s.jobs.closeAll()
}

func (s *server) runCommand(ctx context.Context, a arguments) (toolWork, error) {
	a.joined = s.isBrief()
	a.outputs = []outputOptions{{brief: s.isBrief()}}
	return s.beginCommand(&commandCall{ctx: ctx, arguments: a, format: s.format()}), nil
}

func (s *server) isBrief() bool {
	return s.settings.OutputMode == modeBrief
}

// format returns how a result becomes a reply.
func (s *server) format() func(result) toolResult {
	if s.isBrief() {
		return briefReply
	}
	return jsonReply
}

func (s *server) runCommandStream(ctx context.Context, a arguments) (toolWork, error) {
	if s.isBrief() {
		return s.runCommand(ctx, a)
	}
	c := &commandCall{ctx: ctx, arguments: a, format: streamReply, lines: newTranscript(nil, s.runner.store, maxReply)}
	if c.outputs = []outputOptions{c.lines.options()}; a.progress != nil {
		c.live = new(backlog)
		c.lines.follower = c.live
	}
	return s.beginCommand(c), nil
}

// A commandCall is a call that starts a command, waits for it, and reads it
// once. If the command is still running then, it is a job.
type commandCall struct {
	arguments
	ctx    context.Context
	format func(result) toolResult
	lines  *transcript // nil except for run_command_stream
	live   *backlog    // nil unless those lines are sent as progress

	waited chan struct{} // closed once the command has been waited for
	read   jobRead       // set by then

	// stop_job returns this call's result too, so whichever is first takes it.
	stopLimit atomic.Int64 // the truncate_bytes of that stop_job, or 0
	once      sync.Once
	result    result
	reply     toolResult
}

func (s *server) beginCommand(c *commandCall) toolWork {
	wait := c.settleWait()
	c.waited = make(chan struct{})
	var (
		e           *entry
		err         error
		keepCommand func() bool // after this, the end of the call's context no longer stops the command
	)
	return toolWork{
		wait: func() {
			defer close(c.waited)
			if e, err = s.start(c); err != nil {
				return
			}
			c.invocation, c.stdin = invocation{}, nil // they may be large, and the call is kept as long as its job
			keepCommand = context.AfterFunc(c.ctx, func() { s.abandon(e) })
			defer reportProgress(c.progress, e.output(), c.live)()
			if c.read = (jobRead{watch: e.output().watch(condition{})}); c.interactive {
				c.read = s.firstRead(e, c.arguments)
				c.read.await(c.ctx, e)
			} else {
				select {
				case <-e.done:
				case <-e.adopted:
				case <-after(wait):
					c.read.lowered = c.lowersWait(wait)
				}
			}
			if c.ctx.Err() != nil || s.lifetime.Err() != nil {
				<-e.done
			}
		},
		reply: func() toolResult {
			if err != nil {
				return errorReply(err)
			}
			s.readFirst(e)
			keepCommand()
			s.jobs.endFirstCall(e, c.result.Running)
			return c.reply
		},
	}
}

// settleWait decides on a command's timeout, and returns how long its call waits
// before it becomes a job. With 0 it waits for the command's end.
func (a *arguments) settleWait() time.Duration {
	a.adopts, a.interactive = true, a.background || a.until != nil
	wait := a.Wait
	if a.ownWait != nil && (wait == 0 || *a.ownWait < wait) {
		wait = max(*a.ownWait, 0.001)
	}
	switch {
	case a.interactive && !a.timeoutGiven:
		a.Timeout = 0
	case a.interactive, a.Timeout == 0, wait == 0:
	case a.Timeout <= wait:
		return 0
	case !a.timeoutGiven && a.Timeout <= wait+timeoutReach:
		a.Timeout = wait
		return 0
	}
	return wait.duration()
}

// start starts a call's command, once the client keeps up with its replies.
func (s *server) start(c *commandCall) (*entry, error) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	select {
	case s.starting <- struct{}{}:
		defer func() { <-s.starting }()
		s.client.waitToBegin(ctx)
	case <-ctx.Done():
	}
	return s.jobs.admit(c, func() (*job, error) {
		if err := cmp.Or(c.ctx.Err(), context.Cause(s.lifetime)); err != nil {
			return nil, err
		}
		return s.runner.start(s.lifetime, c.request)
	})
}

// readFirst sets the result and the reply of the call that started a command.
func (s *server) readFirst(e *entry) {
	c := e.firstCall
	c.once.Do(func() {
		<-c.waited
		r := s.read(e, c.read)
		defer r.close()
		if c.lines != nil {
			e.output().detach()
			c.lines.finish(r)
		}
		if r.Running {
			r.JobID = e.id
			adviseOfNewJob(&r.result, e)
		}
		if e.readEarly.Load() && c.lines == nil {
			r.note("Another call has read this job, and returned any output up to then.")
		}
		limit := c.TruncateBytes
		if asked := int(c.stopLimit.Load()); asked > 0 {
			limit = min(asked, cmp.Or(limit, cutReply))
		}
		if c.result = r.result; c.ctx.Err() == nil {
			c.result, c.reply = s.fitReply(r, limit, c.format)
		}
	})
}

// abandon stops a command whose call was cancelled, and forgets it.
func (s *server) abandon(e *entry) {
	e.stop(context.Canceled)
	<-e.done
	s.readFirst(e) // to remove its files
	s.jobs.endFirstCall(e, false)
}

// A jobRead is one read of a job: how long it waits, for what, and its notes.
type jobRead struct {
	watch      *watch
	wait       time.Duration
	deadline   time.Time
	afterInput bool
	lowered    bool // the call asked for a longer wait than the setting allows
	notes      []string
}

func newJobRead(w *watch, wait time.Duration, a arguments) jobRead {
	return jobRead{watch: w, wait: wait, deadline: time.Now().Add(wait), lowered: a.lowersWait(wait)}
}

// lowersWait reports whether wait is the setting's, in place of a longer one that the call asked for.
func (a arguments) lowersWait(wait time.Duration) bool {
	return a.ownWait != nil && *a.ownWait > a.Wait && wait == a.Wait.duration()
}

// firstRead returns the read of the call that starts an interactive job.
func (s *server) firstRead(e *entry, a arguments) jobRead {
	wait := s.readWait(a)
	if a.until == nil {
		wait = min(wait, firstOutputWait.duration())
	}
	return newJobRead(e.output().watch(condition{until: a.until, pause: a.until == nil}), wait, a)
}

// condition returns what a later read waits for, beside its job's end.
func (a arguments) condition() condition {
	return condition{until: a.until, pause: a.until == nil && a.ownWait == nil}
}

// await returns when the read is due, or ctx has ended.
func (read jobRead) await(ctx context.Context, e *entry) {
	ctx, cancel := context.WithDeadline(ctx, read.deadline)
	defer cancel()
	read.watch.wait(ctx, e.done)
}

// read takes a job's new output, and adds notes on the wait and on how the job ended.
func (s *server) read(e *entry, read jobRead) *readout {
	r, verdict := read.watch.read(e.status())
	r.Notes = append(r.Notes, read.notes...)
	what := "its output"
	if read.afterInput {
		what = "an answer to the input (not the echo, nor earlier output)"
	}
	switch {
	case verdict == unsure:
		r.note("It is not known whether the output matches until: there was too much of it, or the pattern is too slow, to search it all. Search the text itself.")
	case verdict == unmatched && !r.Running:
		r.note("The job ended before %s matched until.", what)
	case verdict == unmatched:
		r.note("The wait of %v ended before %s matched until; call read_job to wait again.", read.wait, what)
	}
	if read.lowered && r.Running && !read.watch.holds() {
		r.note("wait_seconds was lowered to %v, the longest that this server lets a call wait.", s.settings.Wait)
	}
	switch {
	case r.TimedOut && e.interactive:
		r.note("The command timed out after %v and was stopped. Raise timeout_seconds, or leave it out: with background or until there is then no limit.", e.timeout)
	case r.TimedOut:
		r.note("The command timed out after %v and was stopped. Raise timeout_seconds, or set background in run_command and follow it with read_job.", e.timeout)
	case errors.Is(r.stopped, errShutdown), errors.Is(r.stopped, errStopEarly):
		r.note("The command was stopped because %v.", r.stopped)
	case r.ExitCode != nil && *r.ExitCode == 127 && !s.runner.windows():
		r.note("Exit code 127 usually means that a command was not found, or the interpreter on a script's #! line, as when that ends in CRLF. Start-up files and exported functions are skipped here. PATH was %s", clip([]byte(e.path), maxPathNote))
	}
	return r
}

// readWait returns how long a read of a job waits. That is never longer than the
// setting, after which a client may give up.
func (s *server) readWait(a arguments) time.Duration {
	wait := *cmp.Or(a.ownWait, &s.defaultWait)
	if s.settings.Wait > 0 {
		wait = min(wait, s.settings.Wait)
	}
	return wait.duration()
}

// fitReply cuts a readout for a truncate_bytes of asked, and formats it.
func (s *server) fitReply(r *readout, asked int, format func(result) toolResult) (result, toolResult) {
	ctx, cancel := context.WithTimeout(context.Background(), choosingTime)
	defer cancel()
	s.choosing.Lock()
	defer s.choosing.Unlock()
	if asked == 0 && s.isBrief() {
		res := r.cutBriefly(ctx)
		return res, format(res)
	}
	if asked > 0 {
		res := r.cut(ctx, min(asked, maxReply))
		if res.Truncated && asked > maxReply {
			res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
		}
		return res, format(res)
	}
	if sizes := r.sizes(); sizes[stdout]+sizes[stderr] <= wholeReply {
		res := r.cut(ctx, wholeReply)
		if reply := format(res); sizeAsJSON(reply) <= wholeReplyJSON {
			return res, reply
		}
	}
	for limit := cutReply; ; {
		res := r.cut(ctx, limit)
		reply := format(res)
		size := sizeAsJSON(reply)
		if size <= cutReplyJSON || limit < minExcerpt {
			return res, reply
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

func jsonReply(res result) toolResult {
	return asJSON(res, res.TimedOut)
}

func streamReply(res result) toolResult {
	return toolResult{text: streamText(res), isError: res.TimedOut}
}

// briefReply is no error even after a timeout, since clients shorten or repeat errors.
func briefReply(res result) toolResult {
	return toolResult{text: streamText(res)}
}

func errorReply(err error) toolResult {
	return toolResult{text: err.Error(), isError: true}
}

func adviseOfNewJob(res *result, e *entry) {
	const follow = "Follow it with read_job, or end it with stop_job."
	switch {
	case res.leftChild:
		res.note("The shell has exited with code %d, but something that it started still holds the output, and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case e.interactive:
	case e.timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s", (e.timeout - e.age()).Seconds(), follow)
	}
}

func asJSON[T any](value T, isError bool) toolResult {
	text := bytes.TrimSpace(encodeJSON(value, ""))
	return toolResult{string(text), text, isError}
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
