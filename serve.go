package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"
)

const (
	// defaultReply limits a reply's output, since clients refuse or cut larger ones.
	defaultReply = 32 << 10
	// closingGrace is how long calls may go on after stdin has closed. Clients
	// send SIGTERM after as long.
	closingGrace = 2 * time.Second
	// timeoutReach is how near a timeout must be to strike when a call's wait is
	// over: a job with less time left would be of no use.
	timeoutReach seconds = 2
)

var errShutdown = errors.New("the server is shutting down")

// A server is the tools, and the commands that they have started.
type server struct {
	settings settings
	runner   *runner
	lifetime context.Context // every command ends with it
	jobs     jobTable
}

// serve answers a client until in or ctx ends, and leaves no command running.
func serve(ctx context.Context, s settings, r *runner, in io.Reader, out io.Writer) {
	lifetime, end := context.WithCancelCause(context.WithoutCancel(ctx))
	srv := &server{settings: s, runner: r, lifetime: lifetime}
	client := newSession(srv.service())
	// A blocked read or write of our own streams cannot be interrupted, so
	// these three are waited for only as long as that makes sense.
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
	end(errShutdown)
	closesWithin(writing, exitPatience)
	srv.jobs.waitForAll()
}

func (s *server) runCommand(ctx context.Context, a arguments) (toolResult, error) {
	a.keepers = []keeper{newCollector(s.runner.store, a.replyLimit())}
	res, err := s.execute(ctx, a, nil)
	return asJSON(res, res.TimedOut), err
}

func (s *server) runCommandStream(ctx context.Context, a arguments) (toolResult, error) {
	var text strings.Builder
	lines := newTranscript(&text, s.runner.store, a.replyLimit())
	var live *backlog
	if a.progress != nil {
		live = new(backlog)
		lines.follower = live
	}
	a.keepers = []keeper{lines}
	res, err := s.execute(ctx, a, live)
	if err != nil {
		return toolResult{}, err
	}
	return toolResult{text: text.String() + streamEnding(res), isError: res.TimedOut}, nil
}

func (a arguments) replyLimit() int {
	return min(cmp.Or(a.TruncateBytes, defaultReply), maxReply)
}

func asJSON[T any](value T, isError bool) toolResult {
	text := bytes.TrimSpace(encodeJSON(value, ""))
	return toolResult{string(text), text, isError}
}

// execute starts a command and reads it once. If it is still running then, it is a job.
func (s *server) execute(ctx context.Context, a arguments, live *backlog) (result, error) {
	wait := a.Wait
	a.adopts, a.interactive = true, a.background || a.until != nil
	switch {
	case a.interactive && !a.timeoutGiven:
		a.Timeout = 0
	case !a.interactive && wait > 0 && a.Timeout > 0 && a.Timeout <= wait+timeoutReach:
		a.Timeout, wait = min(a.Timeout, wait), 0
	}
	e, err := s.jobs.admit(func() (*job, error) {
		if err := cmp.Or(ctx.Err(), context.Cause(s.lifetime)); err != nil {
			return nil, err
		}
		return s.runner.start(s.lifetime, a.request)
	})
	if err != nil {
		return result{}, err
	}
	var res result
	defer func() { s.jobs.settle(e, res.Running) }()
	defer context.AfterFunc(ctx, func() { e.stop(ctx.Err()) })()
	defer reportProgress(a.progress, e.job, live)()

	var notes []string
	if a.interactive {
		notes = e.await(ctx, s.firstRead(a))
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
	if res = s.report(e, a, 0, notes); res.Running {
		res.JobID = e.id
		adviseOfNewJob(&res, e)
	}
	return res, nil
}

// report takes a job's news, and adds what a model should know of how it ended.
func (s *server) report(e *entry, a arguments, limit int, notes []string) result {
	res := e.take(limit)[0]
	res.Notes = append(res.Notes, notes...)
	switch {
	case res.TimedOut:
		res.note("The command timed out after %v and was stopped. Raise timeout_seconds, or set background in run_command and follow it with read_job.", e.timeout)
	case errors.Is(res.stopped, errShutdown):
		res.note("The command was stopped because %v.", res.stopped)
	case res.ExitCode != nil && *res.ExitCode == 127 && !s.runner.windows():
		res.note("Exit code 127 means that a command was not found. Start-up files are skipped, so use a full path, or source what sets it up. PATH was %s", clip([]byte(e.path), maxExamined))
	}
	if res.Truncated && a.TruncateBytes > maxReply {
		res.note("truncate_bytes was lowered to %d, the most that a reply can hold.", maxReply)
	}
	return res
}

func adviseOfNewJob(res *result, e *entry) {
	const follow = "Follow it with read_job, or end it with stop_job."
	switch {
	case res.held:
		res.note("The shell has exited with code %d, but something that it started still holds the output, and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case e.interactive:
	case e.timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s", (e.timeout - e.age()).Seconds(), follow)
	}
}
