package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// This file is the MCP server: its lifetime, and what each tool does. The tools
// are described in serve_tools.go.

const (
	// With no limit given, output comes whole up to wholeReply bytes, and anything
	// longer is cut to cutReply. Each has a limit after JSON escaping too, because
	// clients spoil larger replies: see docs/mcp.md.
	wholeReply, wholeReplyJSON = 32 << 10, 39_000
	cutReply, cutReplyJSON     = 16 << 10, 24_000
	// closingGrace is how long calls may go on after stdin has closed. Clients
	// send SIGTERM after as long.
	closingGrace = 2 * time.Second
	// timeoutReach is how near a timeout must be to strike when a call's wait is
	// over: a job with less time left would be of no use.
	timeoutReach seconds = 2
	// writerGrace is how long the last replies may take to be read.
	writerGrace = 3 * time.Second

	defaultReadWait seconds = 10
	// firstOutputWait is how long the call that starts a background command waits at most.
	firstOutputWait seconds = 1
	// minSend is how long input may take to go in, however short the call's wait.
	minSend = 250 * time.Millisecond
	// maxPathNote is how much of PATH a note quotes.
	maxPathNote = 4 << 10
)

var (
	errShutdown = errors.New("the server is shutting down")
	errStopJob  = errors.New("stop_job was called")
)

// A server is the tools, and the commands that they have started.
type server struct {
	settings settings
	runner   *runner
	version  string
	// defaultWait is how long a read waits if its call does not say.
	defaultWait seconds
	jobs        jobTable

	lifetime context.Context // every command ends with it
	shutDown context.CancelCauseFunc
}

func newServer(s settings, r *runner, version string) *server {
	srv := &server{settings: s, runner: r, version: version, defaultWait: defaultReadWait}
	srv.lifetime, srv.shutDown = context.WithCancelCause(context.Background())
	return srv
}

// serve answers a client until in or ctx ends, and leaves no command running.
func (s *server) serve(ctx context.Context, in io.Reader, out io.Writer) {
	client := newSession(s.service())
	// A blocked read or write of our own streams cannot be interrupted, so the
	// process may exit without having waited for these goroutines.
	reading, writing := spawn(func() { client.read(in) }), spawn(func() { client.write(out) })
	select {
	case <-reading:
	case <-ctx.Done():
	}
	answered := spawn(client.close)
	select {
	case <-answered:
	case <-ctx.Done():
	case <-time.After(closingGrace):
	}
	s.shutDown(errShutdown)
	closesWithin(writing, writerGrace)
	s.jobs.waitForAll()
}

func (s *server) runCommand(ctx context.Context, a arguments) (toolWork, error) {
	a.outputs = []outputOptions{{}}
	return s.execute(ctx, a, nil, func(e *entry, r *readout) toolResult { return fitReply(r, e.limit, jsonReply) }), nil
}

func (s *server) runCommandStream(ctx context.Context, a arguments) (toolWork, error) {
	lines := newTranscript(nil, s.runner.store, maxReply)
	var live *backlog
	if a.progress != nil {
		live = new(backlog)
		lines.follower = live
	}
	a.outputs = []outputOptions{lines.options()}
	return s.execute(ctx, a, live, func(e *entry, r *readout) toolResult {
		e.output().detach()
		lines.finish(r)
		return fitReply(r, e.limit, func(res result) toolResult { return toolResult{text: streamText(res), isError: res.TimedOut} })
	}), nil
}

// execute starts a command, waits for it, and passes its first readout to
// format. If the command is still running then, it is a job.
func (s *server) execute(ctx context.Context, a arguments, live *backlog, format func(*entry, *readout) toolResult) toolWork {
	wait := a.Wait
	a.adopts, a.interactive = true, a.background || a.until != nil
	switch {
	case a.interactive && !a.timeoutGiven:
		a.Timeout = 0
	case !a.interactive && wait > 0 && a.Timeout > 0 && a.Timeout <= wait+timeoutReach:
		a.Timeout, wait = min(a.Timeout, wait), 0
	}
	var (
		e        *entry
		err      error
		notes    []string
		answered func() bool // keeps the end of ctx from stopping the command
	)
	return toolWork{
		wait: func() {
			if e, err = s.start(ctx, a); err != nil {
				return
			}
			answered = context.AfterFunc(ctx, func() { s.jobs.abandon(e, ctx.Err()) })
			defer reportProgress(a.progress, e.output(), live)()
			if a.interactive {
				notes = s.await(ctx, e, s.firstWait(a), a.condition())
			} else {
				select {
				case <-e.done:
				case <-e.adopted:
				case <-after(wait.duration()):
				}
			}
			if ctx.Err() != nil || s.lifetime.Err() != nil {
				<-e.done
			}
		},
		reply: func() toolResult {
			if err != nil {
				return errorReply(err)
			}
			r := s.read(e, notes)
			defer r.close()
			if r.Running {
				r.JobID = e.id
				adviseOfNewJob(&r.result, e)
			}
			reply := format(e, r)
			answered()
			s.jobs.endFirstCall(e, r.Running)
			return reply
		},
	}
}

func (s *server) start(ctx context.Context, a arguments) (*entry, error) {
	return s.jobs.admit(a.TruncateBytes, func() (*job, error) {
		if err := cmp.Or(ctx.Err(), context.Cause(s.lifetime)); err != nil {
			return nil, err
		}
		return s.runner.start(s.lifetime, a.request)
	})
}

// firstWait returns how long the call that starts an interactive job waits.
func (s *server) firstWait(a arguments) time.Duration {
	if a.until == nil {
		return s.capWait(firstOutputWait)
	}
	return s.readWait(a)
}

// readWait returns how long a read of a job waits.
func (s *server) readWait(a arguments) time.Duration {
	if a.ownWait != nil {
		return s.capWait(*a.ownWait)
	}
	return s.capWait(s.defaultWait)
}

// capWait keeps a wait within the setting, after which a client may give up.
func (s *server) capWait(wait seconds) time.Duration {
	if s.settings.Wait > 0 {
		wait = min(wait, s.settings.Wait)
	}
	return wait.duration()
}

// condition returns what a call waits for, beside its job's end.
func (a arguments) condition() condition {
	return condition{until: a.until, pause: a.until == nil && a.ownWait == nil}
}

// await returns when a read is due, or ctx has ended, with any notes for its result.
func (s *server) await(ctx context.Context, e *entry, wait time.Duration, c condition) (notes []string) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	switch met := e.output().watch(c).wait(ctx, e.done); {
	case met || c.until == nil:
		return nil
	case isClosed(e.done):
		return []string{"The job ended before its output matched until."}
	}
	return []string{fmt.Sprintf("The output did not match until within %v; read_job can wait longer.", wait.Round(time.Millisecond))}
}

// read takes a job's new output, and adds notes on how the job ended.
func (s *server) read(e *entry, notes []string) *readout {
	r := e.output().read(e.status())
	r.Notes = append(r.Notes, notes...)
	switch {
	case r.TimedOut:
		r.note("The command timed out after %v and was stopped. Raise timeout_seconds, or set background in run_command and follow it with read_job.", e.timeout)
	case errors.Is(r.stopped, errShutdown):
		r.note("The command was stopped because %v.", r.stopped)
	case r.ExitCode != nil && *r.ExitCode == 127 && !s.runner.windows():
		r.note("Exit code 127 usually means that a command was not found, or the interpreter on a script's #! line, as when that ends in CRLF. Start-up files and exported functions are skipped here. PATH was %s", clip([]byte(e.path), maxPathNote))
	}
	return r
}

func (s *server) readJob(ctx context.Context, a arguments) (toolWork, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	var notes []string
	return toolWork{
		wait: func() {
			defer reportProgress(a.progress, e.output(), nil)()
			notes = s.await(ctx, e, s.readWait(a), a.condition())
		},
		reply: func() toolResult { return s.jobReply(e, a, notes) },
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
	}
	deadline := time.Now().Add(s.readWait(a))
	sending, cancel := context.WithTimeout(ctx, max(s.readWait(a), minSend))
	delivered := e.send(sending, []byte(a.input), a.closeStdin)
	var notes []string
	return toolWork{
		wait: func() {
			defer reportProgress(a.progress, e.output(), nil)()
			defer cancel()
			if notes, err = explainDelivery(<-delivered, len(a.input), e.id); err == nil {
				c := a.condition()
				c.afterInput = true
				notes = append(notes, s.await(ctx, e, max(0, time.Until(deadline)), c)...)
			}
		},
		reply: func() toolResult {
			if err != nil {
				return errorReply(err)
			}
			return s.jobReply(e, a, notes)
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
	}
	return []string{fmt.Sprintf("The job took only %d of %d bytes of input, since it is not reading. The rest was not sent, and stdin is still open.", d.sent, size)}, nil
}

func (s *server) stopJob(_ context.Context, a arguments) (toolWork, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolWork{}, err
	}
	var notes []string
	if isClosed(e.done) {
		notes = append(notes, "The job had already ended.")
	}
	e.stop(errStopJob)
	return toolWork{
		wait:  func() { <-e.done },
		reply: func() toolResult { return s.jobReply(e, a, notes) },
	}, nil
}

func (s *server) listJobs(context.Context, arguments) (toolWork, error) {
	type summary struct {
		ID      string  `json:"job_id"`
		Command string  `json:"command"`
		Running bool    `json:"running"`
		Age     float64 `json:"age_seconds"`
	}
	list := struct {
		Jobs []summary `json:"jobs"`
	}{[]summary{}}
	for _, e := range s.jobs.list() {
		list.Jobs = append(list.Jobs, summary{e.id, e.summary, !isClosed(e.done), float64(e.age().Milliseconds()/100) / 10})
	}
	return toolWork{reply: func() toolResult { return asJSON(list, false) }}, nil
}

// jobReply reads a job for read_job, write_job or stop_job.
func (s *server) jobReply(e *entry, a arguments, notes []string) toolResult {
	r := s.read(e, notes)
	defer r.close()
	r.JobID = e.id
	return fitReply(r, cmp.Or(a.ownLimit, e.limit), jsonReply)
}

// fitReply cuts a readout for a truncate_bytes of asked, and formats it.
func fitReply(r *readout, asked int, format func(result) toolResult) toolResult {
	if asked > 0 {
		res := r.cut(min(asked, maxReply))
		if res.Truncated && asked > maxReply {
			res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
		}
		return format(res)
	}
	if sizes := r.sizes(); sizes[stdout]+sizes[stderr] <= wholeReply {
		if reply := format(r.cut(wholeReply)); sizeAsJSON(reply) <= wholeReplyJSON {
			return reply
		}
	}
	for limit := cutReply; ; {
		res := r.cut(limit)
		reply := format(res)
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

func jsonReply(res result) toolResult {
	return asJSON(res, res.TimedOut)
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
