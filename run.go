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

// This file is the life of a command: a request comes in, an execution runs it
// to its end, and a result comes out.

// A request is a command to run, from the command line or from a tool call.
type request struct {
	settings
	invocation
	stdin       io.Reader // nil for none; an *os.File is handed to the command where it can be
	interactive bool      // stdin stays open after that input, for more
	// If the shell leaves a child that holds the pipes, adopts keeps the command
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
	atTimeout scene // what could be seen when its timeout struck, if it did
	leftChild bool  // the shell has exited, and a child of it still holds the pipes
}

func (r *result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// The exit statuses that are not the command's own, as GNU timeout has them.
const (
	statusTimeout       = 124
	statusFailed        = 125
	statusNotExecutable = 126 // from the shell
	statusNotFound      = 127 // from the shell
	statusSignal        = 128 // plus the signal's number
)

// drainCommand is the hidden subcommand of a copy of this program that reads a
// background child's pipe to its end.
const drainCommand = "__drain"

// stopGrace is how long a command has to clean up, between SIGTERM and SIGKILL.
const stopGrace = time.Second

var errTimeout = errors.New("it reached its timeout")

// A requestedStop is the reason for a stop that the caller asked for. Such a stop is no failure.
type requestedStop struct{ error }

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
	secrets   *secrets // nil unless they are masked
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

// protect applies the settings that no request can change.
func (r *runner) protect(s settings) error {
	r.secrets = s.secretsIn(r.environment)
	return r.limitWrites(s.Writable)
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

// An execution is a command that has started. A caller that waits for its end
// reads it once; one that does not may read it many times. Its methods are safe
// for concurrent use.
type execution struct {
	command     string // masked and abridged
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
	link      link
	pipes     pipes
	outputs   []*output // one for each in its request

	stop     context.CancelCauseFunc // asks for the whole tree to be ended; done says when it has
	stopping atomic.Bool
	exited   chan struct{} // closed once the shell has exited, and exit is set
	exit     exit
	adopted  chan struct{} // closed if it goes on in a child that holds the pipes
	done     chan struct{} // closed when nothing more will happen, and outcome is set
	outcome  outcome

	atTimeout scene        // set before done is closed
	lastSize  atomic.Value // the terminalSize at the last look
}

// exit is how a shell ended.
type exit struct {
	code   int
	signal string // empty unless a signal ended it
}

// outcome is how an execution ended.
type outcome struct {
	lasted    time.Duration
	stopped   error // why we stopped it, if we did
	leftChild bool  // a child still holds the pipes, and was left to itself
}

// start runs a command until it ends, or ctx does. After an error nothing has run.
func (r *runner) start(ctx context.Context, req request) (*execution, error) {
	if err := r.secrets.refuseMarkers(append(req.env, req.command)...); err != nil {
		return nil, err
	}
	x := &execution{
		command:     abridge(r.secrets.mask(req.command)),
		timeout:     req.Timeout.duration(),
		interactive: req.interactive,
		adopts:      req.adopts,
		terminal:    req.terminal,
		processes:   r.processes,
		exited:      make(chan struct{}),
		adopted:     make(chan struct{}),
		done:        make(chan struct{}),
	}
	notes, err := r.startShell(x, req)
	if err != nil {
		x.pipes.close()
		x.removeScript()
		return nil, err
	}
	r.addOutputs(x, req)
	for _, note := range notes {
		x.note("%s", note)
	}
	if req.terminal && x.shell.posix() && seemsToDetach(req.command) {
		x.note("On a terminal, anything that is still in the background (&) when the shell exits is hung up. " +
			"If it must live on, start it without pty.")
	}
	ctx, x.stop = context.WithCancelCause(ctx)
	if in := x.pipes.input; in != nil {
		in.feed(req.stdin, x.note)
		if !req.interactive {
			in.endForEveryReader()
		}
	}
	go x.supervise(ctx)
	return x, nil
}

// startShell chooses x's shell, connects it and starts it. It returns any notes on how it did so.
func (r *runner) startShell(x *execution, req request) (notes []string, err error) {
	x.shell, err = r.choose(req.Shell)
	if err != nil {
		return nil, err
	}
	if r.dir != "" && !filepath.IsAbs(r.expandHome(req.dir)) {
		req.dir = r.dir + "/" + req.dir // not Join, which would cancel ".." against a link
	}
	req.hasInput = req.stdin != nil || req.interactive
	req.tag = tagPrefix + strings.ToUpper(randomWord())
	req.script = func(suffix, text string) (path string, err error) {
		x.script, err = r.store.script(suffix, text)
		if err != nil {
			return "", err
		}
		return x.script.Name(), nil
	}
	l, err := x.shell.launch(r.environment, req.invocation)
	if err != nil {
		return nil, err
	}
	x.link = newLink(l, req.invocation)
	if err := x.pipes.connect(req, x.link); err != nil {
		return nil, err
	}
	x.began = time.Now()
	x.path = r.secrets.mask(l.env.get("PATH"))
	x.process, err = r.processes.start(l, req.tag, &x.pipes)
	if err != nil {
		return nil, explainStart(l, err)
	}
	x.pipes.closeChildEnds()
	return l.notes, nil
}

// addOutputs gives x the outputs that its request asks for.
func (r *runner) addOutputs(x *execution, req request) {
	clean := cleanOptions{strip: req.StripANSI, terminal: req.terminal, oem: r.oem, secrets: r.secrets}
	clean.stopping = x.stopping.Load
	if req.terminal {
		clean.answer = x.pipes.pty.answer
		clean.cursorKeys = x.pipes.keyboard.applicationKeys.Store
	}
	for _, options := range req.outputs {
		options.command = x.command
		if r.writeLimit != "" {
			options.denialNote = r.writeLimit + ", by shellproxy's setting writable, which may be why a write or a link was " +
				"refused. Work there, or ask the user to add a folder."
		}
		if req.terminal {
			options.hasUnreadInput = x.pipes.pty.hasUnreadInput
		}
		x.outputs = append(x.outputs, newOutput(options, clean, r.store, x.shell))
		clean.answer = nil // a query gets one reply
		clean.cursorKeys = nil
	}
	if x.pipes.isConsole() {
		x.pipes.keyboard.console = x.output()
	}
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

func (x *execution) age() time.Duration {
	return time.Since(x.began)
}

// endedAt returns when the command ended. It must have.
func (x *execution) endedAt() time.Time {
	return x.began.Add(x.outcome.lasted)
}

// output returns the first output, which is the only one under serve.
func (x *execution) output() *output {
	return x.outputs[0]
}

// note adds a sentence to the next result.
func (x *execution) note(format string, args ...any) {
	for _, o := range x.outputs {
		o.note(fmt.Sprintf(format, args...))
	}
}

// send queues input for an interactive command, as input.send does. If the input
// is accepted, then from that moment only the answer to it counts for answer,
// which must not be used until the delivery has come.
func (x *execution) send(ctx context.Context, in inputPiece, answer *watch) <-chan delivery {
	echo := noEcho
	in.written = func() {
		if echo == terminalEcho && x.readsAtOnce() {
			x.output().markInputRead()
		}
	}
	in.accepted = func() {
		if x.terminal {
			echo = x.pipes.pty.echoMode()
		}
		answer.awaitAnswer(string(in.data), echo)
	}
	return x.pipes.input.send(ctx, in)
}

// readsAtOnce reports whether a program is waiting for the line that was just typed on its terminal.
func (x *execution) readsAtOnce() bool {
	const looks, pause = 10, 3 * time.Millisecond
	for range looks {
		if !x.pipes.pty.hasUnreadInput() {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

// supervise owns the command from its start to its end.
func (x *execution) supervise(ctx context.Context) {
	release := x.process.startGuard(x.note)
	go func() {
		x.exit = x.process.wait()
		x.pipes.pty.shellExited()
		close(x.exited)
	}()
	stopped := x.follow(ctx)
	x.link.finish(x, stopped)
	x.lookAtSize()
	leftChild := stopped == nil && x.pipes.haveWriter()
	if leftChild {
		x.handOverPipes()
	}
	release()
	x.pipes.close()
	x.removeScript()
	x.stop(nil)
	x.outcome = outcome{x.age(), stopped, leftChild}
	close(x.done)
}

// follow reads the command's output to its end. It returns why it had to stop the command, if it did.
func (x *execution) follow(ctx context.Context) error {
	readers := x.startReaders()
	select {
	case <-x.exited:
	case <-after(x.timeout):
		// If we were suspended, it may have finished in the meantime.
		if !x.process.hasExited() {
			x.stopAtTimeout(readers)
			x.explainTimeout()
			return errTimeout
		}
		<-x.exited
	case <-ctx.Done():
		x.stopTree(readers)
		return context.Cause(ctx)
	}
	return x.followChildren(ctx, readers)
}

// stopAtTimeout is stopTree. It first looks at the command, which may leave its screen as it ends.
func (x *execution) stopAtTimeout(r *readers) {
	const longestLook = 100 * time.Millisecond // a stdout that no one reads keeps the output locked
	var seen scene
	looked := spawn(func() { seen = x.output().scene() })
	closesWithin(looked, longestLook)
	x.stopTree(r)
	<-looked
	x.atTimeout = seen
}

// lookAtSize adds a note if the command has changed the size of its terminal.
func (x *execution) lookAtSize() {
	if !x.terminal {
		return
	}
	size := x.pipes.pty.size()
	if note := noteOfSize(size); x.lastSize.Swap(size) != size && note != "" {
		x.note("%s", note)
	}
}

// explainTimeout says what the command may have been waiting for, where that cannot be seen in its output.
func (x *execution) explainTimeout() {
	switch {
	case x.pipes.lacksEnter():
		x.note("The input did not end with a newline, so the command may have been waiting for Enter.")
	case x.pipes.isConsole() && !x.interactive:
		x.note("It may have been waiting for input, since a Windows terminal cannot end that without answering a prompt. " +
			"Give it all its answers in stdin, run it without pty, or talk to it as a background job.")
	case runtime.GOOS == "windows" && !x.terminal && x.shell.name != "wsl":
		x.note("A prompt on the console, as for a password, is not shown and waits until the timeout. " +
			"If that may be the cause, run the command with pty.")
	}
}

// followChildren reads on after the shell has exited: briefly, or to the end if
// x adopts its children. It returns why it had to stop them, if it did.
func (x *execution) followChildren(ctx context.Context, r *readers) error {
	x.finishReading(ctx, r)
	if !x.pipes.haveWriter() || !x.adopts && ctx.Err() == nil {
		return nil
	}
	r = x.startReaders()
	if ctx.Err() == nil {
		close(x.adopted)
	}
	// The timeout of an interactive command is one that its caller chose for all of it.
	var timeout <-chan time.Time
	if x.interactive && x.timeout > 0 {
		timeout = time.After(x.timeout - x.age())
	}
	select {
	case <-r.done:
		return nil
	case <-timeout:
		x.stopTree(r)
		return errTimeout
	case <-ctx.Done():
		x.stopTree(r)
		return context.Cause(ctx)
	}
}

// stopTree ends all of the command's processes, and takes their last output.
func (x *execution) stopTree(r *readers) {
	const mostNamed = 10
	x.stopping.Store(true)
	x.link.stop(x)
	survivors, unlisted := x.process.stop()
	if len(survivors) == 0 {
		closesWithin(x.exited, stopGrace)
	}
	x.finishReading(context.Background(), r)
	switch {
	case unlisted != nil:
		x.note("Processes could not be listed (%v), so only the shell's own group was stopped, and some may be left.",
			unlisted)
	case len(survivors) > 0:
		x.note("These processes could not be ended, perhaps because they run as another user: %v.",
			survivors[:min(len(survivors), mostNamed)])
	case x.pipes.haveWriter():
		x.note("A process that could not be traced to the command still held its output, and may be running.")
	}
}

// handOverPipes gives the pipes to readers that outlive us, so that what the
// command left in the background does not die of SIGPIPE when it writes.
func (x *execution) handOverPipes() {
	for _, pipe := range x.pipes.outputs {
		if pipe.ended {
			continue
		}
		if err := x.processes.startDrain(pipe.file); err != nil {
			x.note("What is left in the background may die when it next writes, "+
				"since no reader could be started for it (%v).", err)
		}
	}
}

func (x *execution) removeScript() {
	if x.script != nil {
		x.script.Close()
		os.Remove(x.script.Name())
	}
}

// status returns the command's state now, as a result without text or notes.
func (x *execution) status() result {
	res := result{Shell: x.shell.reportedName(), Running: !isClosed(x.done)}
	if res.Running {
		res.DurationMS = x.age().Milliseconds()
		res.leftChild = isClosed(x.adopted)
		// While it is being stopped, the exit code depends on why, which outcome will say.
		if !isClosed(x.exited) || x.stopping.Load() && !res.leftChild {
			return res
		}
	} else {
		res.DurationMS = x.outcome.lasted.Milliseconds()
		res.stopped = x.outcome.stopped
		res.leftChild = x.outcome.leftChild
		res.atTimeout = x.atTimeout
	}
	code := statusFailed // as it stays for a shell that cannot be ended
	switch {
	case errors.Is(res.stopped, errTimeout):
		code = statusTimeout
		res.TimedOut = true
	case isClosed(x.exited):
		code = x.exit.code
		res.Signal = x.exit.signal
	}
	res.ExitCode = &code
	return res
}
