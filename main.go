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
	"sync"
	"syscall"
	"time"
)

// version is set by the linker in a release.
var version string

const usage = `shellproxy runs a shell command and returns what a person would have seen.

Usage:
  shellproxy run [flags] COMMAND   run one command and print the result
  shellproxy serve [flags]         be an MCP server on stdio
  shellproxy strip                 clean stdin to stdout
  shellproxy detect                show the shells and the settings in force
  shellproxy version

Flags, before or after the subcommand:
  --shell NAME         %s (default auto)
  --timeout TIME       seconds (30, 0.5) or a duration (2m); 0 is no limit (default 60)
  --strip-ansi=false   keep escape codes and carriage returns
  -h, --help

Flags of run and serve:
  --brief              plain text for a model: long output is cut to what matters
  --truncate BYTES     cut longer output to the cause of a failure, and save the whole
  --writable DIR       let commands write only here and in the temporary folder; may
                       be repeated (Linux)

Flags of serve:
  --wait TIME          how long a call waits before it becomes a job (default 58)

Flags of run:
  --output json|text   one JSON object (the default), or the cleaned streams
  --stream             labelled lines as they come, then the exit code
  --file PATH          also write the JSON result to PATH
  --env KEY=VALUE      set a variable; may be repeated
  --cwd DIR            work in DIR
  --stdin FILE         the command's input; - is our own stdin
  --pty                run on a pseudo-terminal

Examples:
  shellproxy run "git status"
  shellproxy run --brief --timeout 10m "go test ./..."
  shellproxy run --stream --cwd web --env PORT=8080 "npm run build"
  git diff | shellproxy run --stdin - --output text "wc -l"
  shellproxy strip < build.log

The exit status is the command's own: 124 after a timeout, 128+n after signal n,
and 125 if shellproxy itself fails. Defaults come from ~/.shellproxy.json and
SHELLPROXY_* variables. This is not a sandbox: a command has all your rights,
less what --writable takes away.
`

// A host is the process's streams and environment.
type host struct {
	stdin, stdout, stderr *os.File
	env                   environment
}

func main() {
	os.Exit(host{os.Stdin, os.Stdout, os.Stderr, environment{runtime.GOOS, os.Environ()}}.main(os.Args[1:]))
}

// main returns the exit status.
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
	fmt.Fprintf(blockingFile{h.stderr}, "%s: %s\n", programName, strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(message))
}

func (h host) print(text []byte) error {
	_, err := blockingFile{h.stdout}.Write(text)
	return err
}

func (h host) dispatch(args []string) (int, error) {
	if len(args) == 1 && args[0] == drainCommand {
		_, err := io.Copy(io.Discard, h.stdin)
		return 0, err
	}
	if status, isHelper, err := runHelper(args, h.stdin); isHelper {
		return status, err
	}
	line, err := parseCommandLine(args)
	switch {
	case errors.Is(err, flag.ErrHelp), line.subcommand == "help":
		return 0, h.print(fmt.Appendf(nil, usage, strings.Join(shellChoices, ", ")))
	case err != nil:
		return 0, err
	case line.subcommand == "version":
		return 0, h.print(fmt.Appendln(nil, programName, currentVersion()))
	}
	conf, err := loadConfig(h.env)
	if err = cmp.Or(err, line.apply(&conf)); err != nil {
		return 0, err
	}
	for _, warning := range conf.warnings {
		h.say(warning)
	}
	if line.subcommand == "strip" {
		return h.strip(conf.settings)
	}
	if err := conf.resolveWritable(h.env); err != nil {
		return 0, err
	}
	switch line.subcommand {
	case "run":
		return h.run(line, conf.settings)
	case "serve":
		if line.brief != nil && *line.brief {
			conf.OutputMode = modeBrief
		} else if line.brief != nil {
			conf.OutputMode = modeBuffered
		}
		return h.serve(conf.settings)
	}
	return 0, h.detect(conf)
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

func (h host) detect(conf config) error {
	m := machine{h.env, defaultDistribution}
	report := struct {
		Shell      string            `json:"shell"`
		Reason     string            `json:"reason"`
		Shells     map[string]string `json:"shells"`
		Settings   settings          `json:"settings"`
		ConfigFile string            `json:"config_file"`
	}{Shells: map[string]string{}, Settings: conf.settings, ConfigFile: conf.file}
	if s, err := m.choose(autoShell); err == nil {
		report.Shell, report.Reason = s.name, s.reason
	} else {
		report.Reason = err.Error()
	}
	for _, s := range m.installed() {
		report.Shells[s.name] = s.path
	}
	return h.print(encodeJSON(report, "  "))
}

var (
	subcommands = []string{"run", "serve", "strip", "detect", "version", "help"}
	globalFlags = []string{"shell", "timeout", "strip-ansi", "version"}
	sharedFlags = []string{"brief", "truncate", "writable"} // of run and serve
)

const seeHelp = "see `shellproxy --help`"

// A commandLine is our parsed arguments.
type commandLine struct {
	subcommand string
	invocation // for run: the command, --cwd, --env and --pty

	overrides []override
	writable  []string // if not nil, it replaces the setting
	output    string   // "json", "text", or "" if not given
	stream    *bool
	brief     *bool
	file      string
	stdin     string
	version   bool

	mistake error // the first bad value of a flag
}

// An override is a flag that stands for a setting.
type override struct {
	flag, text string
	set        func(*settings, string) error
}

func (c *commandLine) apply(conf *config) error {
	if c.writable != nil {
		conf.Writable, conf.writableSource = c.writable, "--writable"
	}
	for _, o := range c.overrides {
		if err := o.set(&conf.settings, o.text); err != nil {
			return fmt.Errorf("--%s: %w", o.flag, err)
		}
	}
	return nil
}

func (c *commandLine) flags() *flag.FlagSet {
	flags := flag.NewFlagSet(programName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	// Package flag would word the error for us, and not as well.
	define := func(as func(name, usage string, set func(string) error), name string, set func(string) error) {
		as(name, "", func(text string) error {
			if err := set(text); err != nil && c.mistake == nil {
				c.mistake = fmt.Errorf("--%s: %w", name, err)
			}
			return nil
		})
	}
	setting := func(as func(name, usage string, set func(string) error), name string, set func(*settings, string) error) {
		as(name, "", func(text string) error {
			c.overrides = append(c.overrides, override{name, text, set})
			return nil
		})
	}
	path := func(target *string) func(string) error {
		return func(text string) error {
			if *target = text; text == "" {
				return errors.New("the path is empty; give one, or leave the flag out")
			}
			return nil
		}
	}
	setting(flags.Func, "shell", (*settings).setShell)
	setting(flags.Func, "timeout", (*settings).setTimeout)
	setting(flags.BoolFunc, "strip-ansi", (*settings).setStripANSI)
	setting(flags.Func, "truncate", (*settings).setTruncateBytes)
	setting(flags.Func, "wait", (*settings).setWait)
	define(flags.Func, "file", path(&c.file))
	define(flags.Func, "cwd", path(&c.dir))
	define(flags.Func, "stdin", path(&c.stdin))
	define(flags.Func, "writable", func(text string) error {
		c.writable = append(c.writable, "")
		return path(&c.writable[len(c.writable)-1])(text)
	})
	define(flags.Func, "output", func(text string) (err error) {
		c.output, err = parseChoice(text, "json", "text")
		return err
	})
	define(flags.BoolFunc, "stream", func(text string) error {
		on, err := parseBool(text)
		c.stream = &on
		return err
	})
	define(flags.BoolFunc, "brief", func(text string) error {
		on, err := parseBool(text)
		c.brief = &on
		return err
	})
	define(flags.BoolFunc, "pty", func(text string) (err error) {
		c.terminal, err = parseBool(text)
		return err
	})
	define(flags.Func, "env", func(text string) error {
		if c.env = append(c.env, text); strings.IndexByte(text, '=') < 1 {
			return fmt.Errorf("%q is not of the form KEY=VALUE", text)
		}
		return nil
	})
	flags.BoolVar(&c.version, "version", false, "")
	return flags
}

// parseCommandLine takes flags anywhere before "--". The first other word is the
// subcommand, and the second the command.
func parseCommandLine(args []string) (*commandLine, error) {
	c := new(commandLine)
	flags := c.flags()
	var words []string
	var fromCommand []string // the arguments from the command on
	for flagsEnded := false; len(args) > 0; args = args[1:] {
		if !flagsEnded {
			err := flags.Parse(args)
			switch {
			case errors.Is(err, flag.ErrHelp):
				return c, err
			case err != nil && len(words) > 1 && words[0] == "run" && strings.Contains(err.Error(), "not defined"):
				return c, fmt.Errorf("%w; %w", err, unquoted(fromCommand))
			case err != nil:
				return c, fmt.Errorf("%w; %s", err, seeHelp)
			}
			taken := args[:len(args)-flags.NArg()]
			if args = flags.Args(); len(args) == 0 {
				break
			}
			if len(taken) > 0 {
				last := taken[len(taken)-1]
				if flagsEnded = last == "--"; isSwitchValue(flags, last, args, len(words) > 1) {
					return c, fmt.Errorf("%s takes its value after an equals sign; write %s=%s", last, last, args[0])
				}
			}
		}
		if words = append(words, args[0]); len(words) == 2 {
			fromCommand = args
		}
		if len(words) > 2 && words[0] == "run" {
			return c, unquoted(fromCommand)
		}
	}
	if c.version && len(fromCommand) > 1 && words[0] == "run" { // it was meant for the command
		return c, unquoted(fromCommand)
	}
	return c, c.takeWords(words, flags)
}

// isSwitchValue reports whether args start with a true or false that was meant
// for the switch before them. By itself, either can be the command.
func isSwitchValue(flags *flag.FlagSet, before string, args []string, haveCommand bool) bool {
	f := flags.Lookup(strings.TrimLeft(before, "-"))
	if f == nil || !strings.HasPrefix(before, "-") || folded(args[0]) != "true" && folded(args[0]) != "false" {
		return false
	}
	value, ok := f.Value.(interface{ IsBoolFlag() bool })
	return ok && value.IsBoolFlag() && (haveCommand || len(args) > 1 && !strings.HasPrefix(args[1], "-"))
}

func (c *commandLine) takeWords(words []string, flags *flag.FlagSet) error {
	switch {
	case c.version:
		c.subcommand = "version"
		return nil
	case len(words) == 0:
		return errors.New(`no subcommand; try shellproxy run "git status", or ` + seeHelp)
	case !slices.Contains(subcommands, words[0]):
		return fmt.Errorf("%q is not a subcommand (%s); to run it as a command, put run before it", words[0], strings.Join(subcommands, ", "))
	}
	if c.subcommand = words[0]; c.subcommand == "run" {
		if len(words) == 1 {
			return errors.New(`run needs a command, as in: shellproxy run "git status"`)
		}
		c.command = words[1]
	} else if len(words) > 1 {
		return fmt.Errorf("%s takes no argument, and was given %q; %s", c.subcommand, words[1], seeHelp)
	}
	flags.Visit(func(f *flag.Flag) {
		owners := []string{"run"}
		if f.Name == "wait" {
			owners = []string{"serve"}
		} else if slices.Contains(sharedFlags, f.Name) {
			owners = append(owners, "serve")
		}
		if !slices.Contains(globalFlags, f.Name) && !slices.Contains(owners, c.subcommand) {
			c.mistake = fmt.Errorf("--%s is a flag of %s, not of %s; %s", f.Name, strings.Join(owners, " and "), c.subcommand, seeHelp)
		}
	})
	return c.mistake
}

// unquoted is the error for a command that was given as several words.
func unquoted(words []string) error {
	singleQuoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	words = slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'`$\\|&;<>()*?[]{}#!") {
			words[i] = singleQuoted(word)
		}
	}
	command := strings.Join(words, " ")
	if strings.ContainsAny(command, "\"`$\\!") {
		command = singleQuoted(command)
	} else {
		command = `"` + command + `"`
	}
	return fmt.Errorf("the command must be one word, so quote it: shellproxy run %s", command)
}

const (
	// exitGrace is how long we outlive a signal: enough to stop every
	// command, but not to wait for a stdout that no one reads.
	exitGrace = 3 * time.Second
	// readerPoll is how often we look whether our stdout still has a reader.
	readerPoll = 500 * time.Millisecond
)

// An interruption is a signal that we received, as the cause of a stop.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string {
	return fmt.Sprintf("shellproxy received signal %d (%v)", int(i.signal), i.signal)
}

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
	signals := make(chan os.Signal, 8)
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
func (h host) strip(s settings) (int, error) {
	widenPipe(h.stdin)
	var failed error
	_, cause := h.supervised(func(ctx context.Context, out *stdoutWriter) {
		clean := newCleaner(out, cleanOptions{strip: s.StripANSI, oem: systemCodePage()})
		var busy sync.Mutex
		// A read of our stdin cannot be interrupted. If it is left waiting, we exit.
		reading := spawn(func() {
			for buffer := make([]byte, maxPipe/4); ; {
				n, err := blockingFile{h.stdin}.Read(buffer)
				busy.Lock()
				clean.Write(buffer[:n])
				if err != io.EOF {
					failed = err
				}
				if busy.Unlock(); err != nil {
					return
				}
			}
		})
		select {
		case <-reading:
		case <-ctx.Done():
		}
		busy.Lock() // never unlocked, so that the reader writes no more
		clean.end()
	})
	if cause != nil {
		return statusAfter(cause)
	}
	return 0, failed
}

func (h host) serve(s settings) (int, error) {
	runner := newRunner(h.env.withUsualPath())
	runner.rememberDir()
	defer runner.close()
	if err := runner.limitWrites(s.Writable); err != nil {
		return 0, err
	}
	reserveThreads()
	h.supervised(func(ctx context.Context, out *stdoutWriter) {
		newServer(s, runner, currentVersion()).serve(ctx, blockingFile{h.stdin}, out)
	})
	return 0, nil
}
