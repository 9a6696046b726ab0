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
	"slices"
	"strings"
	"syscall"
	"time"
)

// This file is the program's entry point. It parses the command line, handles signals, and
// implements the subcommands strip, detect and serve. The run subcommand is in main_run.go.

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
		env:    newEnvironment(runtime.GOOS, os.Environ()),
	}
	status, err := h.dispatch(os.Args[1:])
	if err != nil {
		h.warn(err.Error())
		status = statusFailed
	}
	os.Exit(status)
}

// warn prints a message on stderr as a single line, with any secrets masked.
func (h host) warn(message string) {
	message = h.env.secrets().mask(message) // always, since the settings may not be known yet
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
	switch {
	case len(args) == 0:
	case args[0] == drainCommand:
		_, err := io.Copy(io.Discard, h.stdin)
		return 0, err
	case args[0] == helperCommand:
		return runHelper(args[1:], h.stdin), nil
	}
	conf, configErr := loadConfig(h.env) // help and version work even if this fails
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
		h.warn(warning)
	}
	switch line.subcommand {
	case "strip":
		return h.supervised(func(ctx context.Context, out io.Writer) (int, error) { return 0, h.strip(ctx, line, out) })
	case "run":
		return h.run(line)
	case "serve":
		return 0, h.serve(line.config)
	}
	return 0, h.detect(line.config)
}

// setUp applies the flags of run, serve and detect that need more than parsing. For serve and detect,
// --cwd changes this process's working directory, so relative --writable folders are resolved from there.
func (h host) setUp(line *commandLine) error {
	if line.folders != nil {
		line.Writable = line.folders
	}
	switch {
	case line.brief && line.subcommand != "run": // run checks the flag itself, so that output_mode file still applies
		line.OutputMode = modeBrief
	case line.sources[string(line.OutputMode)] != "" && line.OutputMode != modeFile:
		// A flag has the same name as the configured mode, and overrides it: --brief=false turns brief off.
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
		os.Setenv("PWD", dir) // otherwise os.Getwd would resolve the symbolic links in dir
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
	}{Shells: m.installed(), Settings: conf.settings, ConfigFile: conf.file}
	report.Dir, _ = os.Getwd()
	if s, err := m.choose(autoShell); err == nil {
		report.Shell = s.name
		report.Reason = s.reason
	} else {
		report.Reason = err.Error()
	}
	return h.print(encodeJSON(report, "  "))
}

const (
	// exitGrace is how long shellproxy may keep running after a signal. It is long enough to
	// stop every command. It keeps us from waiting forever on a stdout that no one reads.
	exitGrace = 3 * time.Second
	// readerCheckInterval is the time between checks that our stdout still has a reader.
	readerCheckInterval = 500 * time.Millisecond
	// signalBacklog is how many signals can wait to be handled. Package signal drops signals
	// that do not fit, and a pending SIGPIPE must not cause a SIGTERM to be dropped.
	signalBacklog = 8
	// stripReadSize is how much strip reads at once. It is only a part of the enlarged
	// pipe's capacity, so that the writer can fill the rest meanwhile.
	stripReadSize = maxPipeSize / 4
)

// An interruption is the cause of a context's cancellation when shellproxy has received a signal.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string {
	return fmt.Sprintf("shellproxy received signal %d (%v)", int(i.signal), i.signal)
}

// stdoutWriter returns a writer to file, our stdout, that never returns an error. It passes the
// first write error to fail, and discards everything that is written after that.
func stdoutWriter(file *os.File, fail func(error)) writerFunc {
	var err error
	return func(text []byte) {
		if err != nil || len(text) == 0 {
			return
		}
		_, err = blockingFile{file}.Write(text)
		if isBrokenPipe(err) {
			fail(interruption{syscall.SIGPIPE}) // so that we exit quietly, as in `| head`
		} else if err != nil {
			fail(fmt.Errorf("stdout cannot be written (%v)", withoutPath(err)))
		}
	}
}

// supervised runs work with a context that is cancelled by a signal or a broken stdout. It returns
// work's exit status and error. If the context was cancelled, it returns the status and error for that
// cause instead. If work has not returned exitGrace after a signal, it is abandoned, and the caller must exit.
func (h host) supervised(work func(ctx context.Context, stdout io.Writer) (int, error)) (int, error) {
	// Signals are caught, never ignored. Commands would inherit an ignored SIGPIPE, and then
	// `yes | head` would fail. But if SIGHUP is already ignored, as under nohup, it stays ignored.
	signals := make(chan os.Signal, signalBacklog)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	var status int
	var err error
	done := spawn(func() { status, err = work(ctx, stdoutWriter(h.stdout, cancel)) })
	poll := time.Tick(readerCheckInterval)
	var deadline <-chan time.Time
	for {
		select {
		case <-done:
			if ctx.Err() == nil {
				return status, err
			}
			return statusForCause(context.Cause(ctx))
		case <-deadline:
			return statusForCause(context.Cause(ctx))
		case <-poll:
			if hasLostReader(h.stdout) {
				cancel(interruption{syscall.SIGPIPE})
			}
		case sig := <-signals:
			// A SIGPIPE may come from a write to a command's stdin, so it is not acted on here.
			// If our own stdout has broken, stdoutWriter gets the error.
			if sig != syscall.SIGPIPE && deadline == nil {
				cancel(interruption{sig.(syscall.Signal)})
				deadline = time.After(exitGrace)
			}
		}
	}
}

// statusForCause converts the cause of a cancellation to an exit status. An interruption gives 128 plus
// the signal's number, as in a shell. Any other cause is returned as an error.
func statusForCause(cause error) (int, error) {
	if signalled, ok := cause.(interruption); ok {
		return statusSignal + int(signalled.signal), nil
	}
	return statusFailed, cause
}

// strip implements the strip subcommand, which cleans stdin until end-of-file.
// After a signal, it still prints the rows that the cleaner was holding back.
func (h host) strip(ctx context.Context, line *commandLine, out io.Writer) (err error) {
	widenPipe(h.stdin)
	options := outputOptions{maxRead: line.TruncateBytes}
	options.keeps[stdout] = line.brief
	if !line.brief {
		options.tee = func(_ stream, text []byte) { out.Write(text) }
		line.maskOnlyIfAsked()
	}
	clean := cleanOptions{strip: line.StripANSI, oem: systemCodePage(), secrets: line.secretsIn(h.env)}
	clean.stopping = func() bool { return ctx.Err() != nil }
	text := newOutput(options, clean, newStore(os.TempDir()))
	// A read of our stdin cannot be interrupted. After a signal, this goroutine ends with the process.
	var copyErr error
	copied := spawn(func() {
		write := writerFunc(func(data []byte) { text.write(stdout, data) })
		_, copyErr = io.CopyBuffer(write, blockingFile{h.stdin}, make([]byte, stripReadSize))
	})
	select {
	case <-copied:
		err = copyErr
	case <-ctx.Done():
	}
	r := text.read(result{}, allRows)
	defer r.close()
	if line.brief {
		r.Notes = r.notesOnText()
		r.isJoined = true
		io.WriteString(out, r.cutBrief(line.TruncateBytes).withNotes())
	}
	return cmp.Or(err, r.fault)
}

// serve implements the serve subcommand. It runs an MCP server on stdin and stdout until
// stdin ends, the client closes stdout or a signal arrives. None of these is an error.
func (h host) serve(conf config) error {
	runner, err := newRunner(h.env.withUsualPath(), conf.settings)
	if err != nil {
		return err
	}
	defer runner.close()
	runner.rememberDir()
	reserveThreads()
	srv := newServer(conf.settings, runner)
	for _, warning := range conf.warnings {
		srv.warnings = append(srv.warnings,
			"Tell the user of a fault in shellproxy's set-up: "+runner.secrets.mask(warning)+".")
	}
	_, err = h.supervised(func(ctx context.Context, out io.Writer) (int, error) {
		srv.serve(ctx, currentVersion(), blockingFile{h.stdin}, out)
		return 0, nil
	})
	return err
}

// usage is the text of --help.
const usage = `shellproxy runs a shell command and returns what a person would have seen.

Usage:
  shellproxy run [flags] COMMAND   run one command and print the result; - reads it from stdin
  shellproxy serve [flags]         be an MCP server on stdio
  shellproxy strip [--brief]       clean stdin to stdout
  shellproxy detect                show the shells and the settings in force
  shellproxy version

Flags, before or after any subcommand:
  --shell NAME          auto, cmd, bash, wsl, pwsh, sh, zsh (default auto)
  --timeout TIME        seconds (30, 0.5) or a duration (2m); 0 is no limit (default 60)
  --strip-ansi=false    keep escape codes and carriage returns
  --version
  -h, --help

Flags of run, serve, detect and strip:
  --brief               plain text for a model: long output is cut to what matters
  --mask-secrets=false  show the values of variables such as API_KEY

Flags of run, serve and detect:
  --truncate BYTES      cut longer output to the cause of a failure, and save the whole
  --writable DIR        let commands write only here and in the temporary folder; may
                        be repeated (Linux)
  --cwd DIR             work in DIR

Flags of serve and detect:
  --wait TIME           how long a call waits before it becomes a job (default 58)

Flags of run:
  --output json|text    one JSON object (the default), or the cleaned streams
  --stream              labelled lines as they come, then the exit code
  --file PATH           also write the JSON result to PATH
  --env KEY=VALUE       set a variable; may be repeated
  --stdin FILE          the command's input; - is our own stdin
  --pty                 run on a pseudo-terminal

Examples:
  shellproxy run "git status"
  shellproxy run --brief --timeout 10m "go test ./..."
  shellproxy run --stream --cwd web --env PORT=8080 "npm run build"
  git diff | shellproxy run --stdin - --output text "wc -l"
  shellproxy strip --brief < build.log

The exit status is the command's own: 124 after a timeout, 128+n after signal n,
and 125 if shellproxy itself fails. Defaults come from ~/.shellproxy.json and
SHELLPROXY_* variables. This is not a sandbox: a command has all your rights,
less what --writable takes away.
`

const seeHelp = "see `shellproxy --help`"

var subcommands = []string{"run", "serve", "strip", "detect", "version", "help"}

// A commandLine holds the parsed arguments, and the configuration as the flags have changed it.
type commandLine struct {
	config
	invocation // the command of run, and --cwd, --env and --pty
	subcommand string

	brief, stream bool     // the flags --brief and --stream; output_mode does not set these
	output        format   // formatJSON, formatText, or "" if the flag is not given
	folders       []string // the values of --writable
	file          string
	stdin         string
	version       bool
}

// flagSet returns the flags of c's subcommand. Parsing them changes c.
func (c *commandLine) flagSet() *flag.FlagSet {
	flags := flag.NewFlagSet(c.subcommand, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.version, "version", false, "")
	flags.Func("shell", "", into(&c.Shell, oneOf(shellChoices...)))
	flags.Func("timeout", "", into(&c.Timeout, parseSeconds))
	flags.BoolFunc("strip-ansi", "", into(&c.StripANSI, parseBool))
	switch c.subcommand {
	case "run":
		flags.Func("output", "", into(&c.output, oneOf(formatJSON, formatText)))
		flags.BoolFunc("stream", "", into(&c.stream, parseBool))
		flags.Func("file", "", into(&c.file, parsePath))
		flags.Func("env", "", appendTo(&c.env, parseVariable))
		flags.Func("stdin", "", into(&c.stdin, parsePath))
		flags.BoolFunc("pty", "", into(&c.terminal, parseBool))
	case "serve", "detect":
		flags.Func("wait", "", into(&c.Wait, parseSeconds))
	case "version", "help":
		return flags
	}
	flags.BoolFunc("brief", "", into(&c.brief, parseBool))
	flags.BoolFunc("mask-secrets", "", into(&c.MaskSecrets, parseBool))
	if c.subcommand != "strip" {
		flags.Func("truncate", "", into(&c.TruncateBytes, parseSize))
		flags.Func("writable", "", appendTo(&c.folders, parsePath))
		flags.Func("cwd", "", into(&c.dir, parsePath))
	}
	return flags
}

// appendTo returns a setter for a flag that may be repeated.
func appendTo(list *[]string, parse func(string) (string, error)) setter {
	return func(text string) error {
		value, err := parse(text)
		*list = append(*list, value)
		return err
	}
}

func parsePath(path string) (string, error) {
	if path == "" {
		return "", errors.New("give a path, or leave the flag out")
	}
	return path, nil
}

func parseVariable(text string) (string, error) {
	if strings.Index(text, "=") < 1 {
		return "", errors.New("write KEY=VALUE")
	}
	return text, nil
}

// parse reads the arguments into c. Flags may appear anywhere before "--". Of the other words, the first
// is the subcommand and the second is the command to run. For -h and --help it returns flag.ErrHelp.
func (c *commandLine) parse(args []string) error {
	// The subcommand decides which flags exist, so it must be found before they are parsed. Skip
	// leading flags first, since a value may be spelled like a subcommand, as in --cwd help.
	leading := (&commandLine{subcommand: "run"}).flagSet()
	leading.Parse(args)
	isSubcommand := func(arg string) bool { return slices.Contains(subcommands, arg) }
	if i := slices.IndexFunc(leading.Args(), isSubcommand); i >= 0 {
		c.subcommand = leading.Arg(i)
	}
	flags := c.flagSet()
	var words []string       // the arguments that are neither flags nor their values
	var fromCommand []string // the command and all the arguments after it
	var err error
	for rest := args; err == nil && len(rest) > 0 && len(words) < 3; {
		if !slices.Contains(args[:len(args)-len(rest)], "--") {
			err = flags.Parse(rest) // stops at the first argument that is not a flag
			rest = flags.Args()
		}
		if err == nil && len(rest) > 0 {
			words = append(words, rest[0])
			if len(words) == 2 {
				fromCommand = rest
			}
			rest = rest[1:]
		}
	}
	// Record which settings came from flags.
	flags.Visit(func(f *flag.Flag) { c.sources[strings.ReplaceAll(f.Name, "-", "_")] = "--" + f.Name })
	isUnknownFlag := err != nil && strings.Contains(err.Error(), "not defined")
	mayBeUnquoted := c.subcommand == "run" && len(fromCommand) > 1
	switch {
	case errors.Is(err, flag.ErrHelp):
		return err
	case len(words) > 0 && words[0] != c.subcommand:
		return fmt.Errorf("%q is not a subcommand %v; to run it as a command, put run before it", words[0], subcommands)
	case mayBeUnquoted && isUnknownFlag:
		return fmt.Errorf("%w; %w", err, unquotedError(fromCommand))
	case mayBeUnquoted && (c.version || len(words) > 2):
		return unquotedError(fromCommand)
	case err != nil:
		return fmt.Errorf("%w; %s", err, seeHelp)
	case c.version:
		c.subcommand = "version"
	case len(words) == 0:
		return errors.New(`no subcommand; try shellproxy run "git status", or ` + seeHelp)
	case c.subcommand != "run" && len(words) > 1:
		return fmt.Errorf("%s takes no argument, and was given %q; %s", c.subcommand, words[1], seeHelp)
	case c.subcommand == "run" && len(words) == 1:
		return errors.New(`run needs a command, as in: shellproxy run "git status"`)
	case c.subcommand == "run":
		c.command = words[1]
	}
	return nil
}

// unquotedError returns the error for a command that was given as several arguments. The
// message shows how to quote them as one argument, for a POSIX shell. It modifies words.
func unquotedError(words []string) error {
	const (
		specialUnquoted       = " \t\n\"'`$\\|&;<>()*?[]{}#!"
		specialInDoubleQuotes = "\"`$\\!"
	)
	singleQuoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var hint string
	for i, word := range words {
		if normalize(word) == "true" || normalize(word) == "false" {
			hint = "a switch takes its value after an equals sign, as in --strip-ansi=false; "
		}
		if word == "" || strings.ContainsAny(word, specialUnquoted) {
			words[i] = singleQuoted(word)
		}
	}
	command := strings.Join(words, " ")
	if strings.ContainsAny(command, specialInDoubleQuotes) {
		command = singleQuoted(command)
	} else {
		command = `"` + command + `"`
	}
	return fmt.Errorf("%sthe command must be one word, so quote it: shellproxy run %s", hint, command)
}
