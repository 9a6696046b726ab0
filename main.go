// Shellproxy runs a shell command for an AI agent, and returns what a person
// would have seen in the terminal. docs/design.md is a map of the source.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
)

// version is set by the linker in a release.
var version string

// A host is the process's streams and environment.
type host struct {
	stdin, stdout, stderr *os.File
	env                   environment
}

func main() {
	h := host{
		stdin:  os.Stdin,
		stdout: os.Stdout,
		stderr: os.Stderr,
		env:    environment{runtime.GOOS, os.Environ()},
	}
	os.Exit(h.main(os.Args[1:]))
}

// main does what args ask for, reports any error on stderr, and returns the exit
// status.
func (h host) main(args []string) int {
	status, err := h.dispatch(args)
	if err != nil {
		h.say(err.Error())
		return statusFailed
	}
	return status
}

// say prints a message on stderr, as one line.
func (h host) say(message string) {
	message = findSecrets(h.env.list()).mask(message) // an error may come before the settings are known
	oneLine := strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(message)
	fmt.Fprintf(blockingFile{h.stderr}, "%s: %s\n", programName, oneLine)
}

// print writes text to stdout.
func (h host) print(text []byte) error {
	_, err := blockingFile{h.stdout}.Write(text)
	return err
}

// dispatch runs the subcommand that args name, and returns its exit status. An error
// means that shellproxy itself failed, and then the status has no meaning.
func (h host) dispatch(args []string) (int, error) {
	if len(args) == 1 && args[0] == drainCommand {
		_, err := io.Copy(io.Discard, h.stdin)
		return 0, err
	}
	if status, isHelper, err := runHelper(args, h.stdin); isHelper {
		return status, err
	}
	conf, configErr := loadConfig(h.env) // help and the version are printed in spite of it
	line := &commandLine{config: conf}
	err := line.parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp), line.subcommand == "help":
		return 0, h.print([]byte(usage))
	case err == nil && line.subcommand == "version":
		return 0, h.print(fmt.Appendln(nil, programName, currentVersion()))
	case err != nil, configErr != nil:
		return 0, cmp.Or(err, configErr)
	case line.subcommand != "strip":
		if err := h.setUp(line); err != nil {
			return 0, err
		}
	}
	for _, warning := range line.warnings {
		h.say(warning)
	}
	switch line.subcommand {
	case "strip":
		return h.strip(line)
	case "run":
		return h.run(line)
	case "serve":
		return h.serve(line.config)
	}
	return 0, h.detect(line.config)
}

// setUp completes the settings of run, serve and detect. A server's --cwd becomes our
// own directory, so relative writable folders are found from there.
func (h host) setUp(line *commandLine) error {
	if line.folders != nil {
		line.Writable = line.folders
	}
	switch {
	case line.brief && line.subcommand != "run": // for run, an output_mode of file stays in force
		line.OutputMode = modeBrief
	case line.sources[string(line.OutputMode)] != "" && line.OutputMode != modeFile: // as with --brief=false
		line.OutputMode = modeBuffered
	}
	if line.subcommand != "run" && line.dir != "" {
		dir, err := existingDir(h.env.expandHome(line.dir))
		if err == nil {
			err = os.Chdir(dir)
		}
		if err != nil {
			return fmt.Errorf("--cwd: %w", err)
		}
		os.Setenv("PWD", dir) // or os.Getwd resolves its links
	}
	if line.subcommand == "serve" {
		line.warnings = append(line.warnings, h.env.pathWarnings()...)
	}
	return line.resolveWritable(h.env)
}

// currentVersion returns the release's version, or else the module's, or else "dev".
func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return "dev"
}

// detect prints, as JSON, the shell that auto picks and why, the installed shells, and
// the settings in force. Finding no shell is part of the report, not an error.
func (h host) detect(conf config) error {
	m := machine{h.env, defaultDistribution}
	report := struct {
		Shell      string            `json:"shell"`
		Reason     string            `json:"reason"`
		Shells     map[string]string `json:"shells"`
		Settings   settings          `json:"settings"`
		ConfigFile string            `json:"config_file"`
		Dir        string            `json:"cwd"`
	}{Shells: map[string]string{}, Settings: conf.settings, ConfigFile: conf.file}
	report.Dir, _ = os.Getwd()
	if s, err := m.choose(autoShell); err == nil {
		report.Shell = s.name
		report.Reason = s.reason
	} else {
		report.Reason = err.Error()
	}
	for _, s := range m.installed() {
		report.Shells[s.name] = s.path
	}
	return h.print(encodeJSON(report, "  "))
}

const (
	// exitGrace is how long we outlive a signal: enough to stop every
	// command, but not to wait for a stdout that no one reads.
	exitGrace = 3 * time.Second
	// readerPoll is how often we look whether our stdout still has a reader.
	readerPoll = 500 * time.Millisecond
	// signalBacklog is how many signals can wait to be handled. Package signal drops
	// any more, and a SIGPIPE must not take the place of a SIGTERM.
	signalBacklog = 8
	// stripReadSize is how much strip reads at once: a part of a widened pipe, so that
	// the writer can fill the rest meanwhile.
	stripReadSize = maxPipe / 4
)

// An interruption is a signal that we received, as the cause of a stop.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string {
	return fmt.Sprintf("shellproxy received signal %d (%v)", int(i.signal), i.signal)
}

// status returns the exit status that a shell gives to a death by this signal.
func (i interruption) status() int {
	return statusSignal + int(i.signal)
}

// A stdoutError is the failure of our own stdout, as the cause of a stop.
type stdoutError struct{ error }

func (b stdoutError) Error() string {
	return fmt.Sprintf("shellproxy cannot write to its stdout (%v)", withoutPath(b.error))
}

// A stdoutWriter writes to our stdout, and never returns an error. It passes its
// first failure to fail, and drops all that is written after it.
type stdoutWriter struct {
	file   *os.File
	fail   func(error)
	failed bool
}

func (o *stdoutWriter) Write(p []byte) (int, error) {
	if o.failed || len(p) == 0 {
		return len(p), nil
	}
	if _, err := (blockingFile{o.file}).Write(p); err != nil {
		o.failed = true
		o.fail(stdoutError{err})
	}
	return len(p), nil
}

// supervised runs work with a context that a signal or a broken stdout ends, and
// returns that cause, if there was one. If work is stuck after a signal, it is
// abandoned, and the caller must exit.
func (h host) supervised(work func(ctx context.Context, stdout *stdoutWriter)) (abandoned bool, cause error) {
	// Signals are caught, never ignored: commands would inherit that, and
	// `yes | head` would fail. But under nohup, SIGHUP stays ignored.
	signals := make(chan os.Signal, signalBacklog)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	done := spawn(func() { work(ctx, &stdoutWriter{file: h.stdout, fail: cancel}) })
	poll := time.NewTicker(readerPoll)
	defer poll.Stop()
	var deadline <-chan time.Time
	for {
		select {
		case <-done:
			return false, context.Cause(ctx)
		case <-deadline:
			return true, context.Cause(ctx)
		case <-poll.C:
			if hasLostReader(h.stdout) {
				cancel(stdoutError{syscall.EPIPE})
			}
		case sig := <-signals:
			// SIGPIPE may be about a command's stdin; a write says whose it was.
			if sig != syscall.SIGPIPE && deadline == nil {
				cancel(interruption{sig.(syscall.Signal)})
				deadline = time.After(exitGrace)
			}
		}
	}
}

// statusAfter returns the exit status, or the error, for a cause from supervised.
func statusAfter(cause error) (int, error) {
	var signalled interruption
	var broken stdoutError
	switch {
	case errors.As(cause, &signalled):
		return signalled.status(), nil
	case errors.As(cause, &broken) && isBrokenPipe(broken.error):
		return interruption{syscall.SIGPIPE}.status(), nil // quietly, as in `| head`
	}
	return statusFailed, cause
}

// strip cleans stdin to its end. At a signal it still prints the rows that it holds.
func (h host) strip(s *commandLine) (int, error) {
	widenPipe(h.stdin)
	var failure error
	_, cause := h.supervised(func(ctx context.Context, out *stdoutWriter) {
		options := outputOptions{brief: s.brief, limit: s.TruncateBytes}
		if !options.brief {
			options.sinks[stdout] = out
			s.maskOnlyIfAsked()
		}
		clean := cleanOptions{strip: s.StripANSI, oem: systemCodePage(), secrets: s.secretsIn(h.env)}
		clean.stopping = func() bool { return ctx.Err() != nil }
		text := newOutput(options, clean, newStore(os.TempDir()), shell{})
		// A read of our stdin cannot be interrupted. If it is left waiting, we exit.
		copied := make(chan error, 1)
		go func() {
			write := writerFunc(func(data []byte) { text.write(stdout, data) })
			_, err := io.CopyBuffer(write, blockingFile{h.stdin}, make([]byte, stripReadSize))
			copied <- err
		}()
		select {
		case failure = <-copied:
		case <-ctx.Done():
		}
		r := text.read(result{})
		defer r.close()
		if text.broken {
			failure = errCleaning
		}
		if options.brief {
			io.WriteString(out, withNotes(r.cut(s.TruncateBytes)))
		}
	})
	if cause != nil {
		return statusAfter(cause)
	}
	return 0, failure
}

// serve is an MCP server on stdin and stdout, until stdin ends, stdout breaks or a
// signal comes. Each of those is a normal end, with status 0.
func (h host) serve(conf config) (int, error) {
	runner := newRunner(h.env.withUsualPath())
	runner.rememberDir()
	defer runner.close()
	if err := runner.protect(conf.settings); err != nil {
		return 0, err
	}
	reserveThreads()
	h.supervised(func(ctx context.Context, out *stdoutWriter) {
		srv := newServer(conf.settings, runner, currentVersion())
		for _, warning := range conf.warnings {
			srv.warnings = append(srv.warnings, "Tell the user of a fault in shellproxy's set-up: "+runner.secrets.mask(warning)+".")
		}
		srv.serve(ctx, blockingFile{h.stdin}, out)
	})
	return 0, nil
}
