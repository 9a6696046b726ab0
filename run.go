package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// This file is the life of a command: a request comes in, a job runs it to its
// end, and a result comes out.

// A request is a command to run, from the command line or from a tool call.
type request struct {
	settings
	invocation
	stdin       io.Reader // nil for none; an *os.File is handed to the command where it can be
	interactive bool      // stdin stays open after that input, for more
	// If the shell leaves a child that holds the pipes, adopts keeps the job
	// running until that child lets go. Otherwise the child is left to itself.
	adopts bool
	// Each of outputs gets all that the command writes. There is a second one
	// only when the same text is wanted in two forms, as with --stream --file.
	outputs []outputOptions
}

// A result is the state of a command, and its output since the last result.
type result struct {
	ExitCode   *int     `json:"exit_code"` // nil until the shell exits
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	DurationMS int64    `json:"duration_ms"`
	Shell      string   `json:"shell"`
	Truncated  bool     `json:"truncated"`
	TimedOut   bool     `json:"timed_out,omitempty"`
	Signal     string   `json:"signal,omitempty"`
	StdoutFile string   `json:"stdout_file,omitempty"`
	StderrFile string   `json:"stderr_file,omitempty"`
	JobID      string   `json:"job_id,omitempty"`
	Running    bool     `json:"running,omitempty"`
	Notes      []string `json:"notes,omitempty"`

	stopped   error // why we stopped the command, if we did
	leftChild bool  // the shell has exited, and a child of it still holds the pipes
}

func (r *result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// The exit statuses that are not the command's own, as GNU timeout has them.
const (
	statusTimeout = 124
	statusFailed  = 125
	statusSignal  = 128 // plus the signal's number
)

// drainCommand is the hidden subcommand of a copy of this program that reads a
// background child's pipe to its end.
const drainCommand = "__drain"

// maxLastPipeline is how much of the end of a command is kept with its output.
const maxLastPipeline = 8 << 10

// stopGrace is how long a command has to clean up, between SIGTERM and SIGKILL.
const stopGrace = time.Second

var errTimeout = errors.New("it reached its timeout")

// randomWord returns a name that no other process has, or can guess.
func randomWord() string {
	return fmt.Sprintf("%012x", rand.Uint64()>>16)
}

// tagPrefix begins the variable by which a command's processes are known.
const tagPrefix = "SHELLPROXY_RUN_"

// A runner starts commands. It is safe for concurrent use.
type runner struct {
	machine
	oem       codePage
	store     *store
	processes *processManager
	dir       string // if set, commands start here, and not in our own working directory
	// writeLimit says where commands may write. It is empty if that is not limited.
	writeLimit string
}

func newRunner(env environment) *runner {
	return &runner{
		machine:   machine{env, defaultDistribution},
		oem:       systemCodePage(),
		store:     newStore(os.TempDir()),
		processes: newProcessManager(),
	}
}

// close removes the files that the runner saved. Every command must have ended.
func (r *runner) close() {
	r.processes.close()
	r.store.removeOwn()
}

// rememberDir makes commands start in our working directory by its path. A
// process that stays in a folder which was removed and made again sees it empty.
// Windows lets no one remove such a folder.
func (r *runner) rememberDir() {
	if dir, err := os.Getwd(); err == nil && isVisible(dir) && !r.windows() {
		r.dir = dir
	}
}

// limitWrites lets all later commands change files only beneath folders, which
// are real paths, and in temporary folders. With nil it does nothing.
func (r *runner) limitWrites(folders []string) error {
	if folders == nil {
		return nil
	}
	temporary, _ := filepath.EvalSymlinks(r.store.dir)
	if err := r.processes.limitWrites(append(slices.Clone(folders), temporary)); err != nil {
		return fmt.Errorf("writable cannot be enforced: %w; leave that setting out to run without a limit", err)
	}
	r.writeLimit = "Commands can write only in " + strings.Join(append(slices.Clone(folders), r.store.dir), ", ")
	return nil
}

// A job is a command that has started. A caller that waits for its end reads it
// once; one that does not may read it many times. Its methods are safe for
// concurrent use.
type job struct {
	summary     string // the start of the command
	timeout     time.Duration
	interactive bool // as in its request
	adopts      bool // as in its request
	terminal    bool // as in its request
	shell       shell
	path        string   // the PATH that it was given
	script      *os.File // a temporary file that holds the command, if it needed one
	began       time.Time

	processes *processManager
	process   *process
	pipes     pipes
	reports   *wslReports // nil except under WSL; it belongs to the reader of stderr while that runs
	outputs   []*output   // one for each in its request

	stop     context.CancelCauseFunc // asks for the whole tree to be ended; done says when it has
	stopping atomic.Bool
	exited   chan struct{} // closed once the shell has exited, and exit is set
	exit     exit
	adopted  chan struct{} // closed if the job goes on in a child that holds the pipes
	done     chan struct{} // closed when nothing more will happen, and outcome is set
	outcome  outcome
}

// exit is how a shell ended.
type exit struct {
	code   int
	signal string // empty unless a signal ended it
}

// outcome is how a job ended.
type outcome struct {
	lasted    time.Duration
	stopped   error // why we stopped it, if we did
	leftChild bool  // a child still holds the pipes, and was left to itself
}

// start runs a command until it ends, or ctx does. After an error nothing has run.
func (r *runner) start(ctx context.Context, req request) (_ *job, err error) {
	j := &job{
		summary: quote([]byte(req.command)), timeout: req.Timeout.duration(), interactive: req.interactive, adopts: req.adopts, terminal: req.terminal,
		processes: r.processes, exited: make(chan struct{}), adopted: make(chan struct{}), done: make(chan struct{}),
	}
	defer func() {
		if err != nil {
			j.pipes.close()
			j.removeScript()
		}
	}()
	if j.shell, err = r.choose(req.Shell); err != nil {
		return nil, err
	}
	if r.dir != "" && !filepath.IsAbs(r.expandHome(req.dir)) {
		req.dir = r.dir + "/" + req.dir // not Join, which would cancel ".." against a link
	}
	req.hasInput, req.tag = req.stdin != nil || req.interactive, tagPrefix+strings.ToUpper(randomWord())
	req.script = func(suffix, text string) (_ string, err error) {
		if j.script, err = r.store.script(suffix, text); err != nil {
			return "", err
		}
		return j.script.Name(), nil
	}
	l, err := j.shell.launch(r.environment, req.invocation)
	if err != nil {
		return nil, err
	}
	if err := j.pipes.connect(req, l.lifeline); err != nil {
		return nil, err
	}
	if l.lifeline {
		j.reports = &wslReports{prefix: []byte(reportPrefix + req.tag)}
	}
	j.began, j.path = time.Now(), l.env.get("PATH")
	if j.process, err = r.processes.start(l, req.tag, &j.pipes); err != nil {
		return nil, explainStart(l, err)
	}
	j.pipes.closeChildEnds()

	clean := cleanOptions{strip: req.StripANSI, terminal: req.terminal, oem: r.oem, stopping: j.stopping.Load}
	if req.terminal {
		clean.answer, clean.cursorKeys = j.pipes.pty.answer, j.pipes.keyboard.applicationKeys.Store
	}
	for _, options := range req.outputs {
		options.command = strings.Clone(req.command[max(0, len(req.command)-maxLastPipeline):])
		if r.writeLimit != "" {
			options.denialNote = r.writeLimit + ", by shellproxy's setting writable, which may be why permission was denied. Work there, or ask the user to add a folder."
		}
		j.outputs = append(j.outputs, newOutput(options, clean, r.store, j.shell))
		clean.answer, clean.cursorKeys = nil, nil // a query gets one reply
	}
	for _, note := range l.notes {
		j.note("%s", note)
	}
	if req.terminal && j.shell.posix() && seemsToDetach(req.command) {
		j.note("On a terminal, anything that is still in the background (&) when the shell exits is hung up. If it must live on, start it without pty.")
	}
	ctx, j.stop = context.WithCancelCause(ctx)
	if in := j.pipes.input; in != nil {
		in.feed(req.stdin, !req.interactive, j.note)
	}
	go j.supervise(ctx)
	return j, nil
}

// explainStart returns the error for a shell that the system would not start.
func explainStart(l launch, err error) error {
	mend := "check that program, and that this user may enter " + cmp.Or(l.dir, "the working directory")
	switch {
	case errors.Is(err, syscall.EAGAIN):
		mend = "the limit on processes is reached (ulimit -u, or a container's); wait for a command to end, or stop a job"
	case errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		mend = "run fewer commands at once"
	case errors.Is(err, syscall.E2BIG):
		mend = "the environment is too large; pass long values in a file, or on stdin"
	}
	return fmt.Errorf("cannot start %s: %w; %s", l.path, err, mend)
}

// seemsToDetach reports whether a command has a lone & outside quotes and
// comments, and no wait after it. What a terminal's hang-up has ended cannot be
// seen afterwards, so the note that follows from this only states the rule.
func seemsToDetach(command string) bool {
	literal := regexp.MustCompile(`(?s)\\.|'[^']*'|"(\\.|[^"\\])*"|(^|\s)#[^\n]*|<<.*|\(\(.*?\)\)|^.*\bwait\b`)
	return regexp.MustCompile(`[^&|]&(\s|\)|$)`).MatchString(literal.ReplaceAllString(command, "x"))
}

func (j *job) age() time.Duration {
	return time.Since(j.began)
}

// output returns the job's first output, which is its only one under serve.
func (j *job) output() *output {
	return j.outputs[0]
}

// note adds a sentence to the job's next result.
func (j *job) note(format string, args ...any) {
	for _, o := range j.outputs {
		o.note(fmt.Sprintf(format, args...))
	}
}

// send queues input for an interactive job, as input.send does, and returns a
// watch of the job's answer to it.
func (j *job) send(ctx context.Context, input string, last bool, c condition) (<-chan delivery, *watch) {
	echo := noEcho
	if j.terminal {
		echo = j.pipes.pty.echoMode()
	}
	answer := j.output().watchAnswer(c, input, echo)
	return j.pipes.input.send(ctx, []byte(input), last), answer
}

// supervise owns the command from its start to its end.
func (j *job) supervise(ctx context.Context) {
	defer close(j.done)
	release := j.process.startGuard(j.note)
	go func() {
		j.exit = j.process.wait()
		j.pipes.pty.shellExited()
		close(j.exited)
	}()
	readers := j.startReaders()
	var stopped error
	select {
	case <-j.exited:
		stopped = j.followChildren(ctx, readers)
	case <-after(j.timeout):
		if j.process.hasExited() { // we were suspended, and it finished in the meantime
			<-j.exited
			stopped = j.followChildren(ctx, readers)
			break
		}
		stopped = j.stopTree(errTimeout, readers)
		if j.pipes.lacksEnter() {
			j.note("The input did not end with a newline, so the command may have been waiting for Enter.")
		} else if runtime.GOOS == "windows" && !j.terminal && j.reports == nil {
			j.note("A prompt on the console, as for a password, is not shown and waits until the timeout. If that may be the cause, run the command with pty.")
		}
	case <-ctx.Done():
		stopped = j.stopTree(context.Cause(ctx), readers)
	}
	if j.reports != nil {
		j.explainWSL(stopped)
	}
	leftChild := stopped == nil && j.pipes.haveWriter()
	if leftChild {
		j.handOverPipes()
	}
	release()
	j.pipes.close()
	j.removeScript()
	j.stop(nil)
	j.outcome = outcome{j.age(), stopped, leftChild}
}

// explainWSL turns what the wrapper has or has not reported into notes.
func (j *job) explainWSL(stopped error) {
	for _, o := range j.outputs {
		o.write(j.pipes.last().stream, j.reports.partial)
	}
	switch {
	case !j.reports.started && (stopped == errTimeout || stopped == nil && j.exit.code != 0):
		j.note("WSL did not get as far as starting the command, so its default distribution may be broken. Set shell to cmd or pwsh to do without it.")
	case j.reports.leftChild && stopped == nil:
		j.note("Something was left running in the background. WSL closes its output when the shell exits, so it ends at its next write unless that is redirected. To follow it, run it without & and set background.")
	}
}

// followChildren reads on after the shell has exited: briefly, or to the end if
// the job adopts its children. It returns why it had to stop them, if it did.
func (j *job) followChildren(ctx context.Context, r *readers) error {
	j.finishReading(ctx, r)
	if !j.pipes.haveWriter() || !j.adopts && ctx.Err() == nil {
		return nil
	}
	r = j.startReaders()
	if ctx.Err() == nil {
		close(j.adopted)
	}
	select {
	case <-r.done:
		return nil
	case <-ctx.Done():
		return j.stopTree(context.Cause(ctx), r)
	}
}

// stopTree ends all of the command's processes, takes their last output, and returns why.
func (j *job) stopTree(why error, r *readers) error {
	j.stopping.Store(true)
	if j.pipes.lifeline { // closing it makes wslWrapper stop the Linux side
		j.pipes.input.close()
		closesWithin(j.exited, stopGrace+stopGrace/2)
	}
	survivors, unlisted := j.process.stop()
	if len(survivors) == 0 {
		closesWithin(j.exited, stopGrace)
	}
	j.finishReading(context.Background(), r)
	if unlisted != nil {
		j.note("Processes could not be listed (%v), so only the shell's own group was stopped, and some may be left.", unlisted)
	} else if len(survivors) > 0 {
		j.note("These processes could not be ended, perhaps because they run as another user: %v.", survivors[:min(len(survivors), 10)])
	} else if j.pipes.haveWriter() {
		j.note("A process that could not be traced to the command still held its output, and may be running.")
	}
	return why
}

// handOverPipes gives the pipes to readers that outlive us, so that what the
// command left in the background does not die of SIGPIPE when it writes.
func (j *job) handOverPipes() {
	for _, pipe := range j.pipes.outputs {
		if pipe.ended {
			continue
		}
		if err := j.processes.startDrain(pipe.file); err != nil {
			j.note("What is left in the background may die when it next writes, since no reader could be started for it (%v).", err)
		}
	}
}

func (j *job) removeScript() {
	if j.script != nil {
		j.script.Close()
		os.Remove(j.script.Name())
	}
}

// status returns the job's state now, as a result without text or notes.
func (j *job) status() result {
	res := result{Shell: j.shell.reportedName(), DurationMS: j.age().Milliseconds(), Running: !isClosed(j.done)}
	code, exited := statusFailed, isClosed(j.exited) // as it stays for a shell that cannot be ended
	if res.Running && j.stopping.Load() && !isClosed(j.adopted) {
		exited = false // the exit code depends on why it was stopped, which outcome will say
	}
	if exited {
		code, res.Signal = j.exit.code, j.exit.signal
	}
	if res.Running {
		res.leftChild = isClosed(j.adopted)
	} else {
		res.DurationMS, res.stopped, res.leftChild = j.outcome.lasted.Milliseconds(), j.outcome.stopped, j.outcome.leftChild
	}
	if errors.Is(res.stopped, errTimeout) {
		code, res.Signal, res.TimedOut = statusTimeout, "", true
	}
	if exited || !res.Running {
		res.ExitCode = &code
	}
	return res
}
