package main

import (
	"context"
	"errors"
	"io"
	"time"
)

// This file is the MCP server: its lifetime, and the two tools that start a command.

const (
	// closingGrace is how long calls may go on after stdin has closed. Clients
	// send SIGTERM after as long.
	closingGrace = 2 * time.Second
	// writerGrace is how long the last replies may take to be read, after a signal.
	writerGrace = time.Second
	// timeoutReach is how near the setting's timeout must be to strike when the
	// setting's wait is over: a job with less time left would be of no use.
	timeoutReach seconds = 2
	// firstOutputWait is how long the call that starts a background command waits at most.
	firstOutputWait = time.Second
)

var errShutdown = errors.New("the server is shutting down")

// A server is the tools, and the commands that they have started.
type server struct {
	settings settings
	runner   *runner
	version  string
	// defaultWait is how long a read waits if its call does not say.
	defaultWait seconds
	jobs        jobTable
	// warnings about set-up go with the first result, since clients hide our stderr. Only replies use it.
	warnings []string

	lifetime context.Context // every command ends with it
	shutDown context.CancelCauseFunc
}

func newServer(s settings, r *runner, version string) *server {
	srv := &server{settings: s, runner: r, version: version, defaultWait: defaultReadWait}
	srv.lifetime, srv.shutDown = context.WithCancelCause(context.Background())
	return srv
}

func (s *server) isBrief() bool {
	return s.settings.OutputMode == modeBrief
}

// serve answers a client until in or ctx ends, and leaves no command running.
func (s *server) serve(ctx context.Context, in io.Reader, out io.Writer) {
	client := newSession(s.service())
	// A blocked read or write of our own streams cannot be interrupted, so the
	// process may exit without having waited for these goroutines.
	reading := spawn(func() { client.read(in) })
	answering := spawn(client.answer)
	writing := spawn(func() { client.write(out) })
	select {
	case <-reading:
	case <-ctx.Done():
		client.stopReading()
	}
	select {
	case <-answering:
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
	a.outputs = []outputOptions{{}}
	return s.startCommand(ctx, a, nil)
}

func (s *server) runCommandStream(ctx context.Context, a arguments) (toolWork, error) {
	options := outputOptions{labelled: !s.isBrief(), live: !s.isBrief()}
	var live *liveLines
	if a.progress != nil {
		live = new(liveLines)
		options.follower = live
		options.live = true
	}
	a.outputs = []outputOptions{options}
	return s.startCommand(ctx, a, live)
}

// startCommand starts a call's command. The work waits for it, and reads it once.
// If it is still running then, the reply names it as a job. live may be nil.
func (s *server) startCommand(ctx context.Context, a arguments, live *liveLines) (toolWork, error) {
	a.joined = s.isBrief()
	a.outputs[0].brief = s.isBrief()
	a.adopts = true
	a.interactive = a.background || a.until != nil
	wait := a.settleWait()
	j, err := s.jobs.start(a.TruncateBytes, func() (*execution, error) {
		if err := context.Cause(s.lifetime); err != nil {
			return nil, err
		}
		return s.runner.start(s.lifetime, a.request)
	})
	if err != nil {
		return toolWork{}, err
	}
	keepCommand := context.AfterFunc(ctx, func() { j.stop(context.Canceled) })

	read := s.newRead(j, a, condition{until: a.until, pause: a.interactive && a.until == nil})
	read.isFirst = true
	read.sharesEnd = true
	read.live = live
	switch {
	case a.outputs[0].labelled:
		read.format = streamReply
		read.wait = wait
	case !a.interactive:
		read.wait = wait
	case a.until == nil:
		read.wait = min(read.wait, firstOutputWait)
	}
	work := s.work(read, func() {
		if j.interactive {
			read.await(ctx)
		} else {
			select {
			case <-j.done:
			case <-j.adopted:
			case <-after(wait):
			}
		}
		if ctx.Err() != nil || s.lifetime.Err() != nil {
			<-j.done
		}
	})
	return toolWork{
		wait: work.wait,
		reply: func() toolResult {
			keepCommand()
			j.output().endStream()
			return work.reply()
		},
		release: func() {
			if !s.jobs.isNamed(j) { // it has ended, or its call was cancelled
				j.stop(context.Canceled)
				<-j.done
			}
			work.release()
		},
	}, nil
}

// settleWait decides on a command's timeout, and returns how long its call waits
// before it becomes a job. With 0 it waits for the command's end.
func (a *arguments) settleWait() time.Duration {
	const noWait seconds = 0.001 // since 0 would be no limit
	wait := a.Wait
	isOwn := a.ownWait != nil && (wait == 0 || *a.ownWait < wait)
	if isOwn {
		wait = max(*a.ownWait, noWait)
	}
	switch {
	case a.interactive && !a.timeoutGiven:
		a.Timeout = 0
	case a.interactive, a.Timeout == 0, wait == 0:
	case a.Timeout <= wait:
		return 0
	case !a.timeoutGiven && !isOwn && a.Timeout <= wait+timeoutReach:
		a.Timeout = wait
		return 0
	}
	return wait.duration()
}
