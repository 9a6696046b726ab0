package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// stopGrace is how long a command has to clean up, between SIGTERM and SIGKILL.
const stopGrace = time.Second

// A job is a command that has started. A call that waits for its end takes one
// result from it; one that does not may take many.
type job struct {
	summary             string // the start of the command
	timeout             time.Duration
	interactive, adopts bool // as in its request

	shell   shell
	path    string // the PATH that it was given
	script  string // a temporary file that holds the command, if it needed one
	began   time.Time
	wires   wiring
	process *process
	warden  *warden

	stop    context.CancelCauseFunc // asks for the whole tree to be ended
	exited  chan struct{}           // closed once exit is set
	exit    exit
	adopted chan struct{} // closed if it lives on in a child that holds the pipes
	done    chan struct{} // closed when nothing more will happen, and outcome is set
	outcome outcome

	lastOutput atomic.Int64 // the job's age when it last wrote
	stopping   atomic.Bool

	// The lock may be held for as long as a keeper blocks, so nothing that ends
	// processes waits for it.
	mu        sync.Mutex
	recorders []*recorder
	notes     []string // not yet reported
}

// exit is how a shell ended.
type exit struct {
	code   int
	signal string
}

// outcome is how a job ended.
type outcome struct {
	lasted  time.Duration
	stopped error
	letGo   bool // a child holds the pipes, and is no longer ours
}

// spawn runs work in a goroutine, and returns a channel that its end closes.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// closesWithin waits for c to be closed, but for no longer than limit.
func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// after is time.After, for a limit in which 0 means none.
func after(limit time.Duration) <-chan time.Time {
	if limit == 0 {
		return nil
	}
	return time.After(limit)
}

func (j *job) age() time.Duration {
	return time.Since(j.began)
}

// silence returns for how long the command has written nothing.
func (j *job) silence() time.Duration {
	return j.age() - time.Duration(j.lastOutput.Load())
}

func (j *job) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.notes = append(j.notes, fmt.Sprintf(format, args...))
}

// supervise owns the command from its start to its end.
func (j *job) supervise(ctx context.Context) {
	defer close(j.done)
	release := j.warden.watch(j.process, j.note)
	go func() {
		j.exit = j.warden.wait(j.process)
		j.wires.pty.closeSlave()
		close(j.exited)
	}()
	reading := j.startReading()
	var stopped error
	select {
	case <-j.exited:
		stopped = j.followChildren(ctx, reading)
	case <-after(j.timeout):
		stopped = j.stopTree(errTimeout, reading)
		if in := j.wires.input; in != nil && in.unentered.Load() {
			j.note("The input did not end with a newline, so the command may have been waiting for Enter.")
		}
	case <-ctx.Done():
		stopped = j.stopTree(context.Cause(ctx), reading)
	}
	letGo := stopped == nil && j.wires.held()
	if letGo {
		j.letGo()
	}
	release()
	j.wires.close()
	j.removeScript()
	j.stop(nil)
	j.outcome = outcome{j.age(), stopped, letGo}
}

// followChildren reads on after the shell has exited. It returns why it had to
// stop what was left, if it did.
func (j *job) followChildren(ctx context.Context, reading *reading) error {
	j.linger(ctx, reading)
	if !j.wires.held() || !j.adopts && ctx.Err() == nil {
		return nil
	}
	reading = j.startReading()
	if ctx.Err() == nil {
		close(j.adopted)
	}
	select {
	case <-reading.done:
		return nil
	case <-ctx.Done():
		return j.stopTree(context.Cause(ctx), reading)
	}
}

// stopTree ends all of the command's processes, takes their last output, and returns why.
func (j *job) stopTree(why error, reading *reading) error {
	j.stopping.Store(true)
	if in := j.wires.input; in != nil && in.lifeline {
		in.hangUp()
		closesWithin(j.exited, stopGrace+stopGrace/2)
	}
	survivors := j.warden.stop(j.process)
	if len(survivors) == 0 {
		closesWithin(j.exited, stopGrace)
	}
	j.linger(context.Background(), reading)
	if len(survivors) > 0 {
		j.note("These processes could not be ended, perhaps because they run as another user: %v.", survivors[:min(len(survivors), 10)])
	} else if j.wires.held() {
		j.note("A process that could not be traced to the command still held its output, and may be running.")
	}
	return why
}

// letGo gives the pipes to readers that outlive us, so that what the command
// left in the background does not die of writing to them.
func (j *job) letGo() {
	for _, out := range j.wires.outputs {
		if out.ended {
			continue
		}
		if _, err := startHelper(drainCommand, out.file); err != nil {
			j.note("What is left in the background may die when it next writes, since no reader could be started for it (%v).", err)
		}
	}
}

func (j *job) removeScript() {
	if j.script != "" {
		os.Remove(j.script)
	}
}

// take returns, for each keeper, what has happened since the last take. A limit
// of 0 leaves each keeper its own.
func (j *job) take(limit int) []result {
	j.mu.Lock()
	defer j.mu.Unlock()
	status := j.status()
	var results []result
	for _, rec := range j.recorders {
		res := status
		res.Notes = slices.Clone(j.notes)
		rec.take(&res, limit)
		results = append(results, res)
	}
	j.notes = nil
	return results
}

// status returns a result without its text and notes.
func (j *job) status() result {
	res := result{Shell: j.shell.reportedName(), DurationMS: j.age().Milliseconds(), Running: !isClosed(j.done)}
	code, exited := statusFailed, isClosed(j.exited) // as it stays for a shell that cannot be ended
	if exited {
		code, res.Signal = j.exit.code, j.exit.signal
	}
	if res.Running {
		res.held = isClosed(j.adopted)
	} else {
		res.DurationMS, res.stopped, res.held = j.outcome.lasted.Milliseconds(), j.outcome.stopped, j.outcome.letGo
	}
	if errors.Is(res.stopped, errTimeout) {
		code, res.Signal, res.TimedOut = statusTimeout, "", true
	}
	if exited || !res.Running {
		res.ExitCode = &code
	}
	return res
}
