package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// minSend is how long input may take to go in, however short the call's wait.
const minSend = 250 * time.Millisecond

var errStopJob = errors.New("stop_job was called")

func (s *server) readJob(ctx context.Context, a arguments) (toolResult, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolResult{}, err
	}
	defer reportProgress(a.progress, e.job, nil)()
	return s.replyForJob(ctx, e, a, e.await(ctx, s.laterRead(a)))
}

func (s *server) writeJob(ctx context.Context, a arguments) (toolResult, error) {
	e, err := s.jobs.find(a.jobID)
	switch {
	case err != nil:
		return toolResult{}, err
	case isClosed(e.done):
		return toolResult{}, fmt.Errorf("job %s has ended, so it takes no input; read_job has its last output and its exit code", e.id)
	case !e.interactive:
		return toolResult{}, fmt.Errorf("job %s has no stdin to write to; end it with stop_job, and run the command again with background: true", e.id)
	}
	defer reportProgress(a.progress, e.job, nil)()
	read := s.laterRead(a)
	sending, cancel := context.WithTimeout(ctx, max(read.limit, minSend))
	defer cancel()
	sent, err := 0, a.turn.wait(sending)
	if err == nil {
		sent, err = e.wires.input.send(sending, []byte(a.input), a.closeStdin)
	}
	a.turn.leave()
	var notes []string
	switch {
	case errors.Is(err, errLongLine):
		return toolResult{}, fmt.Errorf("nothing was sent: %w", err)
	case errors.Is(err, errInputClosed) && sent == 0:
		return toolResult{}, fmt.Errorf("job %s takes no more input: %w; use read_job for its output, or stop_job", e.id, err)
	case errors.Is(err, errInputClosed):
		notes = append(notes, fmt.Sprintf("The job took only %d of %d bytes of input, and then closed its stdin.", sent, len(a.input)))
	case err != nil:
		notes = append(notes, fmt.Sprintf("The job took only %d of %d bytes of input, since it is not reading. The rest was not sent, and stdin is still open.", sent, len(a.input)))
	}
	read.afterInput = true
	return s.replyForJob(ctx, e, a, append(notes, e.await(ctx, read)...))
}

func (s *server) stopJob(ctx context.Context, a arguments) (toolResult, error) {
	e, err := s.jobs.find(a.jobID)
	if err != nil {
		return toolResult{}, err
	}
	var notes []string
	if isClosed(e.done) {
		notes = append(notes, "The job had already ended.")
	}
	e.stop(errStopJob)
	<-e.done
	return s.replyForJob(ctx, e, a, notes)
}

func (s *server) replyForJob(ctx context.Context, e *entry, a arguments, notes []string) (toolResult, error) {
	if ctx.Err() != nil {
		return toolResult{}, ctx.Err() // the output stays for the next read
	}
	limit := 0
	if a.limitGiven {
		limit = min(a.TruncateBytes, maxReply)
	}
	res := s.report(e, a, limit, notes)
	res.JobID = e.id
	return asJSON(res, res.TimedOut), nil
}

func (s *server) listJobs(context.Context, arguments) (toolResult, error) {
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
	return asJSON(list, false), nil
}
