package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file runs one command from start to end. A runner takes a request and starts an execution,
// which supervises the shell. run_notes.go has the notes on what happened.

// A request is a command to run, from the command line or from a tool call.
type request struct {
	settings
	invocation
	outputOptions
	raw         bool      // pass the output on byte for byte, without decoding or stripping it
	stdin       io.Reader // nil for no input; an *os.File is passed to the command directly if possible
	interactive bool      // keep the command's stdin open, so that more input can be sent later
	// waitsForChildren says what happens if the shell exits while one of its children still has the output
	// pipes open. If it is set, the command counts as running until the child closes the pipes.
	// Otherwise the command ends, and the child runs on unsupervised.
	waitsForChildren bool
	advice           advice
}

// These exit statuses do not come from the command itself. GNU timeout uses the same numbers.
const (
	statusTimeout       = 124
	statusFailed        = 125
	statusNotExecutable = 126 // from the shell
	statusNotFound      = 127 // from the shell
	statusSignal        = 128 // plus the signal's number
)

// drainCommand is a hidden subcommand. It makes a copy of this program read and discard the output
// of a child that was left in the background.
const drainCommand = "__drain"

// stopGrace is how long a command has to clean up, between SIGTERM and SIGKILL.
const stopGrace = time.Second

var errTimeout = errors.New("it reached its timeout")

// randomWord returns a name that no other process has, or can guess.
func randomWord() string {
	return fmt.Sprintf("%012x", rand.Uint64()>>16)
}

// tagPrefix begins the name of a tag: an environment variable that is unique to one command. The
// command's processes inherit the tag, and can be found by it.
const tagPrefix = "SHELLPROXY_RUN_"

// A runner starts commands. It is safe for concurrent use.
type runner struct {
	machine
	oem       codePage
	secrets   *secrets // nil unless secrets are masked
	store     *store
	processes *processManager
	dir       string // if set, commands start here, and not in our own working directory
	// writeLimit is a sentence for the user that lists the folders in which commands may write. It
	// is empty if writes are not limited.
	writeLimit string
}

// newRunner returns a runner. It applies the settings that no request can change: the masking of
// secrets, and the limit on writes.
func newRunner(env environment, s settings) (*runner, error) {
	r := &runner{
		machine:   machine{env, defaultDistribution},
		oem:       systemCodePage(),
		secrets:   s.secretsIn(env),
		store:     newStore(os.TempDir()),
		processes: newProcessManager(),
	}
	if s.Writable == nil {
		return r, nil
	}
	temporary, _ := filepath.EvalSymlinks(r.store.dir)
	folders := append(slices.Clone(s.Writable), temporary)
	r.writeLimit = "Commands can write only in " + strings.Join(folders, ", ")
	if err := r.processes.limitWrites(folders); err != nil {
		return nil, fmt.Errorf("writable cannot be enforced: %w; leave that setting out to run without a limit", err)
	}
	return r, nil
}

// close removes the files that the runner saved. Every command must have ended.
func (r *runner) close() {
	r.processes.close()
	r.store.removeOwn()
}

// rememberDir records the path of our working directory, so that commands start at that path. If
// the folder is removed and created again, a command that inherited it from us would see the old,
// empty folder. Windows does not need this, since it does not let a working directory be removed.
func (r *runner) rememberDir() {
	if dir, err := os.Getwd(); err == nil && fileExists(dir) && !r.windows() {
		r.dir = dir
	}
}

// readDotenv adds the secrets of the .env files that a command in dir may print, and those in our
// own folder, which may have changed.
func (r *runner) readDotenv(command, dir string) {
	if r.secrets != nil {
		r.secrets.add(dotenvSecrets(append([]string{cmp.Or(r.dir, ".")}, r.foldersFor(command, dir)...)...))
	}
}

// An execution is a command that has started. A caller may wait for it to end and read its output
// once, or read many times while it runs. Its methods are safe for concurrent use.
type execution struct {
	request // with its command masked and abridged, and without its stdin
	runner  *runner
	shell   shell
	path    string   // the shell's PATH, with secrets masked
	charset string   // the charset of the shell's locale, unless that is UTF-8
	script  *os.File // a temporary file that holds the command, if it needed one
	began   time.Time

	process    *process
	pipes      pipes
	wsl        *[2]wslReports // by stream; nil unless the shell is in WSL
	outputEnds atomic.Int32   // under WSL, on how many streams the end of the shell's output has come
	output     *output

	stop             context.CancelCauseFunc // asks for the process tree to be stopped; wait on done afterwards
	stopping         atomic.Bool             // stopTree has been called
	exited           chan struct{}           // closed once the shell has exited, and exit is set
	exit             exit
	continuesInChild chan struct{} // closed if the shell has exited and the command continues in a child
	done             chan struct{} // closed when nothing more will happen, and endedAt and stopped are set
	endedAt          time.Time
	stopped          error // why we stopped the command, or nil

	sawDeniedWrite atomic.Bool  // the output has an error that the limit on writes may have caused
	answeredAt     atomic.Int64 // how many bytes the command had written when it was last sent a line

	mu        sync.Mutex
	notes     []string
	notesRead int // how many of the notes have been returned by read
}

// exit is how a shell ended.
type exit struct {
	code   int
	signal string // empty unless a signal ended it
}

// start starts a command, which runs until it ends or ctx is done. If start returns an error, nothing has run.
func (r *runner) start(ctx context.Context, req request) (*execution, error) {
	if r.dir != "" && !filepath.IsAbs(r.expandHome(req.dir)) {
		req.dir = r.dir + "/" + req.dir // not Join, which would turn "link/.." into "."
	}
	r.readDotenv(req.command, req.dir)
	if err := r.secrets.refuseMarkers(req.command + "\n" + strings.Join(req.env, "\n")); err != nil {
		return nil, err
	}
	x := &execution{
		request:          req,
		runner:           r,
		exited:           make(chan struct{}),
		continuesInChild: make(chan struct{}),
		done:             make(chan struct{}),
	}
	if err := x.startShell(); err != nil {
		x.closeFiles()
		return nil, err
	}
	if x.terminal && x.shell.posix() && seemsToDetach(x.command) {
		x.note("On a terminal, anything that is still in the background (&) when the shell exits is hung up. " +
			"If it must live on, start it without pty.")
	}
	// The server keeps a job for a long time, so drop or shorten the fields that may be huge.
	x.command = dropMiddle(r.secrets.mask(x.command))
	x.stdin = nil
	x.env = nil
	x.openOutput()
	if x.pipes.input != nil {
		x.pipes.input.enqueue(func() { x.writeStdin(req.stdin) })
	}
	ctx, x.stop = context.WithCancelCause(ctx)
	go x.supervise(ctx)
	return x, nil
}

// isOldBash reports whether bash is older than version 4. It asks by running a command, so the
// limit on writes and a timeout apply.
func (r *runner) isOldBash(bash shell) bool {
	const probeTimeout = 5
	var probe request
	probe.Shell = bash.name
	probe.Timeout = probeTimeout
	probe.command = `"$SHELLPROXY_BASH" --version`
	probe.env = []string{"SHELLPROXY_BASH=" + bash.path}
	probe.dir = "/"
	probe.keeps[stdout] = true
	x, err := r.start(context.Background(), probe)
	if err != nil {
		return false
	}
	<-x.done
	version := x.read(allRows)
	defer version.close()
	return oldBashPattern().Match(readSpan(version.spools[stdout], span{0, maxQuote}))
}

// startShell chooses the shell, connects it and starts it.
func (x *execution) startShell() (err error) {
	r := x.runner
	x.shell, err = r.choose(x.Shell)
	mayReplaceBash := x.Shell == autoShell && x.shell.name == "bash"
	x.needsBashSyntax = mayReplaceBash && hasNestedHereDocument(x.command) && r.isOldBash(x.shell)
	if x.needsBashSyntax {
		x.shell, err = r.inPlaceOfOldBash(x.command)
	}
	if err != nil {
		return err
	}
	x.hasInput = x.stdin != nil || x.interactive
	x.oem = systemOEMPage()
	x.tag = tagPrefix + strings.ToUpper(randomWord())
	x.writeScript = func(suffix, text string) (path string, err error) {
		x.script, err = r.store.script(suffix, text)
		if err != nil {
			return "", err
		}
		return x.script.Name(), nil
	}
	l, err := x.shell.launch(r.environment, x.invocation)
	if err != nil {
		return err
	}
	x.notes = l.notes
	x.wsl = l.wsl
	x.charset = l.charset
	if x.terminal {
		err = x.pipes.openTerminal(x.stdin)
	} else if err = x.openPipes(); err != nil {
		err = fmt.Errorf("cannot connect to the command: %w; run fewer at once", err)
	}
	if err != nil {
		return err
	}
	x.began = time.Now()
	x.path = r.secrets.mask(l.env.get("PATH"))
	x.process, err = r.processes.start(l, x.tag, &x.pipes)
	if err != nil {
		return explainStart(l, err)
	}
	x.pipes.closeChildEnds()
	return nil
}

// openPipes opens the three standard streams of a command that has no terminal.
func (x *execution) openPipes() (err error) {
	file, isFile := x.stdin.(*os.File)
	switch {
	case x.wsl != nil, x.interactive, x.stdin != nil && !isFile:
		err = x.pipes.openInput()
	case isFile:
		x.pipes.child[0] = file
		x.pipes.borrowed = file
	default: // not an empty pipe, which rg would search in place of the directory
		x.pipes.child[0], err = os.Open(os.DevNull)
	}
	return cmp.Or(err, x.pipes.openOutputs(x.errorStream()))
}

// errorStream returns the stream on which the command's stderr arrives.
func (x *execution) errorStream() stream {
	if x.joined || x.terminal {
		return stdout
	}
	return stderr
}

// openOutput creates x.output, and connects the pipes to it.
func (x *execution) openOutput() {
	r := x.runner
	clean := cleanOptions{
		raw:      x.raw,
		strip:    x.StripANSI,
		stopping: x.stopping.Load,
		oem:      r.oem,
		secrets:  r.secrets,
	}
	if x.terminal {
		clean.terminal = &terminalInput{x.pipes.pty.answer, x.pipes.input.keyboard.applicationKeys.Store}
	}
	options := x.outputOptions
	options.tee = func(s stream, text []byte) {
		if r.writeLimit != "" && s != transcript && !x.sawDeniedWrite.Load() {
			x.sawDeniedWrite.Store(reportsDeniedWrite(text))
		}
		if x.tee != nil {
			x.pipes.clock.pause()
			defer x.pipes.clock.resume()
			x.tee(s, text)
		}
	}
	x.output = newOutput(options, clean, r.store)
	x.pipes.clock.began = x.began
	x.pipes.write = func(s stream, data []byte) {
		if x.wsl != nil {
			data = x.filterWSL(s, data)
		}
		if len(data) == 0 {
			return
		}
		if err := x.output.write(s, data); err != nil {
			x.stop(err)
		}
	}
}

// writeStdin writes the request's stdin, which may be nil, to the command. Unless the command is
// interactive, it then sends end-of-file. It must be the first work that is queued on x.pipes.input.
func (x *execution) writeStdin(stdin io.Reader) {
	in := x.pipes.input
	in.isLifeline = x.wsl != nil
	if x.pipes.isConsole() {
		in.keyboard.consoleIsIdle = func() bool {
			screen := x.output.snapshot(allRows)
			hasTakenInput := screen.hasShownText || !in.keyboard.wasUsed.Load() // a console echoes a line as it is read
			return hasTakenInput && isBlank([]byte(screen.cursorRow)) && x.activity().silence >= consoleIdleTime
		}
	}
	if stdin != nil {
		if err := in.copyFrom(stdin); err != nil {
			x.note("The input was cut short: %v.", err)
		}
	}
	if !x.interactive {
		in.sendEOFToEveryReader()
	}
}

func (x *execution) age() time.Duration {
	return time.Since(x.began)
}

func (x *execution) activity() activity {
	return x.pipes.clock.activity()
}

// send queues input for an interactive command, as input.send does. It calls beforeWrite just
// before the input is written, with the way in which the input will be echoed.
func (x *execution) send(ctx context.Context, piece inputPiece, beforeWrite func(echoMode)) <-chan delivery {
	piece.beforeWrite = func() {
		if piece.isLast || bytes.ContainsAny(piece.data, "\r\n") {
			x.answeredAt.Store(x.activity().bytes)
		}
		if x.terminal {
			beforeWrite(x.pipes.pty.echoMode())
		} else {
			beforeWrite(noEcho)
		}
	}
	return x.pipes.input.send(ctx, piece)
}

// hasUnreadInput reports whether input that was typed on the terminal is waiting for a program to read it.
func (x *execution) hasUnreadInput() bool {
	return x.terminal && x.pipes.pty.hasUnreadInput()
}

// supervise waits for the command to end, stops it if necessary, and cleans up. It closes x.done last.
func (x *execution) supervise(ctx context.Context) {
	release := x.process.startGuard(x.note)
	go func() {
		x.exit = x.process.wait()
		x.pipes.pty.shellExited()
		close(x.exited)
	}()
	x.stopped = x.readToEnd(ctx)
	if x.stopped != nil && x.stopped != errTimeout && x.stopped != errStopRequested {
		x.note(stoppedNote, x.stopped)
	}
	if x.wsl != nil {
		for s, reports := range x.wsl {
			x.output.write(stream(s), reports.partial)
		}
		x.explainWSL(x.stopped)
	}
	if x.stopped == nil && x.pipes.haveWriter() {
		x.handOverPipes()
	}
	release()
	x.closeFiles()
	x.stop(nil)
	x.endedAt = time.Now()
	close(x.done)
}

// readToEnd reads the command's output until the command ends. If it has to stop the command, it
// returns the reason.
func (x *execution) readToEnd(ctx context.Context) error {
	x.pipes.startReaders()
	timeout := time.After(x.Timeout.limit())
	cpuNote := x.watchCPU(x.Timeout.limit())
	defer cpuNote()
	select {
	case <-x.exited:
	case <-timeout:
		// If we were suspended, the shell may have finished in the meantime.
		if !x.process.hasExited() {
			return x.stopAtTimeout(cpuNote())
		}
		<-x.exited
		timeout = time.After(0)
	case <-ctx.Done():
		x.stopTree()
		return context.Cause(ctx)
	}
	x.pipes.finishReading(ctx)
	leavesChildren := !x.waitsForChildren && ctx.Err() == nil
	if !x.pipes.haveWriter() || leavesChildren {
		return nil
	}

	// The shell has exited, and one of its children still has the output pipes open.
	x.pipes.startReaders()
	if ctx.Err() == nil {
		close(x.continuesInChild)
	}
	if !x.interactive { // the timeout applies to such a child only if the command is interactive
		timeout = nil
	}
	select {
	case <-x.pipes.readersDone:
		return nil
	case <-timeout:
		return x.stopAtTimeout(cpuNote())
	case <-ctx.Done():
		x.stopTree()
		return context.Cause(ctx)
	}
}

// stopAtTimeout stops the command, adds notes on what it may have been waiting for, and returns
// errTimeout. cpuNote may be "".
func (x *execution) stopAtTimeout(cpuNote string) error {
	// Inspect the output before stopping the command, since a program may clear its screen as it
	// exits. But do not delay the stop for long: if no one reads our stdout, the output stays
	// locked.
	const maxInspectTime = 100 * time.Millisecond
	var waiting string
	inspected := spawn(func() { waiting = x.describeWaiting(x.advice.forAnswer) })
	closesWithin(inspected, maxInspectTime)
	x.stopTree()
	<-inspected
	x.explainTimeout(waiting, cpuNote)
	return errTimeout
}

// stopTree stops all of the command's processes, and reads their remaining output.
func (x *execution) stopTree() {
	const maxPIDsInNote = 10
	x.stopping.Store(true)
	if x.wsl != nil {
		// Our signals do not reach into WSL. Closing stdin makes wslWrapper send SIGTERM and
		// then SIGKILL, so wait long enough for both.
		x.pipes.input.close()
		closesWithin(x.exited, stopGrace+stopGrace/2)
	}
	survivors, listErr := x.process.stop(x.pipes.outputs)
	if len(survivors) == 0 {
		closesWithin(x.exited, stopGrace)
	}
	x.pipes.finishReading(context.Background())
	switch {
	case len(survivors) > 0:
		x.note("These processes could not be ended, perhaps because they run as another user, "+
			"or a sandbox refuses signals: %v.", survivors[:min(len(survivors), maxPIDsInNote)])
	case listErr != nil:
		x.note("Processes could not be listed (%v), so only the shell's own group was stopped, and some may be left.",
			listErr)
	case x.pipes.haveWriter():
		x.note("A process that could not be traced to the command still held its output, and may be running.")
	}
}

// filterWSL returns data without the reports of wslWrapper. Once the shell's output has ended on
// every stream, it closes the lifeline, which lets the wrapper exit.
func (x *execution) filterWSL(s stream, data []byte) []byte {
	reports := &x.wsl[s]
	hadEnded := reports.hasEnded
	data = reports.filter(data)
	if reports.hasEnded && !hadEnded && int(x.outputEnds.Add(1)) == len(x.pipes.outputs) {
		x.pipes.input.close()
	}
	return data
}

// handOverPipes passes the output pipes to helper processes that can outlive shellproxy. Without a
// reader, a process that the command left in the background would die of SIGPIPE at its next write.
func (x *execution) handOverPipes() {
	x.note("Something in the background still holds the output. It keeps running, " +
		"and what it writes from now on is discarded; redirect it to a file to keep it.")
	for _, pipe := range x.pipes.outputs {
		if pipe.ended {
			continue
		}
		if err := x.runner.processes.startHelper(drainCommand, pipe.file); err != nil {
			x.note("What is left in the background may die when it next writes, "+
				"since no reader could be started for it (%v).", err)
		}
	}
}

func (x *execution) closeFiles() {
	x.pipes.close()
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
		res.hasLeftoverChild = isClosed(x.continuesInChild)
		// There is no exit code yet while the shell runs. Nor is there one during a stop, since the
		// code depends on the reason for the stop, which x.stopped will hold.
		if !isClosed(x.exited) || x.stopping.Load() && !res.hasLeftoverChild {
			return res
		}
	} else {
		res.DurationMS = x.endedAt.Sub(x.began).Milliseconds()
		res.stopped = x.stopped
	}
	code := statusFailed // reported if the shell could not be killed
	switch {
	case res.stopped == errTimeout:
		code = statusTimeout
		res.TimedOut = true
	case isClosed(x.exited):
		code = x.exit.code
		res.Signal = x.exit.signal
	}
	res.ExitCode = &code
	return res
}

// read returns the text and the notes that are new since the last read. rows is passed on to output.read.
func (x *execution) read(rows rowFilter) *reading {
	r := x.output.read(x.status(), rows)
	r.shell = x.shell
	r.commands = []string{x.command}
	r.isJoined = x.joined
	r.charset = x.charset
	x.addNotes(r)
	return r
}
