package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

// This file parses the command line, and has the text of --help.

// usageFormat is the text of --help. Its two gaps are for the global flags, and for
// the sections of the other flags.
const usageFormat = `shellproxy runs a shell command and returns what a person would have seen.

Usage:
  shellproxy run [flags] COMMAND   run one command and print the result; - reads it from stdin
  shellproxy serve [flags]         be an MCP server on stdio
  shellproxy strip [--brief]       clean stdin to stdout
  shellproxy detect                show the shells and the settings in force
  shellproxy version

Flags, before or after the subcommand:
%s  -h, --help
%s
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

const seeHelp = "see `shellproxy --help`"

var subcommands = []string{"run", "serve", "strip", "detect", "version", "help"}

// A flagSpec describes one flag. Exactly one of set and setting is not nil.
type flagSpec struct {
	name        string
	placeholder string   // stands for the value in --help; a switch has none
	onByDefault bool     // a switch that --help shows as --name=false
	subcommands []string // those that take the flag; nil for a global flag, which all take
	help        string   // may have several lines

	// set stores the value in the command line, while that is parsed.
	set func(*commandLine, string) error
	// setting overrides a setting with the value, once the settings are loaded.
	setting func(*settings, string) error
}

// runAndServe take most flags. So does detect, in order to show what they come to.
var runAndServe = []string{"run", "serve", "detect"}

// flagTable is the source of the parser's flags, of the check that a subcommand takes
// a flag, and of the flags in --help, which keeps this order. --help and --version are
// not here: they are other spellings of two subcommands.
var flagTable = []flagSpec{
	{
		name: "shell", placeholder: "NAME", setting: (*settings).setShell,
		help: strings.Join(shellChoices, ", ") + " (default auto)",
	},
	{
		name: "timeout", placeholder: "TIME", setting: (*settings).setTimeout,
		help: "seconds (30, 0.5) or a duration (2m); 0 is no limit (default 60)",
	},
	{
		name: "strip-ansi", onByDefault: true, setting: (*settings).setStripANSI,
		help: "keep escape codes and carriage returns",
	},
	{
		name: "brief", subcommands: []string{"run", "serve", "strip", "detect"}, set: (*commandLine).setBrief,
		help: "plain text for a model: long output is cut to what matters",
	},
	{
		name: "truncate", placeholder: "BYTES", subcommands: runAndServe,
		setting: (*settings).setTruncateBytes,
		help:    "cut longer output to the cause of a failure, and save the whole",
	},
	{
		name: "writable", placeholder: "DIR", subcommands: runAndServe, set: (*commandLine).addWritable,
		help: "let commands write only here and in the temporary folder; may\nbe repeated (Linux)",
	},
	{
		name: "cwd", placeholder: "DIR", subcommands: runAndServe, set: (*commandLine).setDir,
		help: "work in DIR",
	},
	{
		name: "mask-secrets", onByDefault: true, subcommands: []string{"run", "serve", "strip", "detect"}, setting: (*settings).setMaskSecrets,
		help: "show the values of variables such as API_KEY",
	},
	{
		name: "wait", placeholder: "TIME", subcommands: []string{"serve", "detect"}, setting: (*settings).setWait,
		help: "how long a call waits before it becomes a job (default 58)",
	},
	{
		name: "output", placeholder: "json|text", subcommands: []string{"run"}, set: (*commandLine).setOutput,
		help: "one JSON object (the default), or the cleaned streams",
	},
	{
		name: "stream", subcommands: []string{"run"}, set: (*commandLine).setStream,
		help: "labelled lines as they come, then the exit code",
	},
	{
		name: "file", placeholder: "PATH", subcommands: []string{"run"}, set: (*commandLine).setFile,
		help: "also write the JSON result to PATH",
	},
	{
		name: "env", placeholder: "KEY=VALUE", subcommands: []string{"run"}, set: (*commandLine).addVariable,
		help: "set a variable; may be repeated",
	},
	{
		name: "stdin", placeholder: "FILE", subcommands: []string{"run"}, set: (*commandLine).setStdin,
		help: "the command's input; - is our own stdin",
	},
	{
		name: "pty", subcommands: []string{"run"}, set: (*commandLine).setTerminal,
		help: "run on a pseudo-terminal",
	},
}

// findFlag returns the row of flagTable with this name, if there is one.
func findFlag(name string) (spec flagSpec, found bool) {
	for _, spec := range flagTable {
		if spec.name == name {
			return spec, true
		}
	}
	return flagSpec{}, false
}

func (f flagSpec) isSwitch() bool { return f.placeholder == "" }
func (f flagSpec) isGlobal() bool { return f.subcommands == nil }

func (f flagSpec) isTakenBy(subcommand string) bool {
	return f.isGlobal() || slices.Contains(f.subcommands, subcommand)
}

// owners names the subcommands that take the flag, as in "serve and detect".
func (f flagSpec) owners() string {
	last := len(f.subcommands) - 1
	if last == 0 {
		return f.subcommands[0]
	}
	return strings.Join(f.subcommands[:last], ", ") + " and " + f.subcommands[last]
}

// helpLines returns the flag's entry in --help.
func (f flagSpec) helpLines() string {
	const formWidth = 20 // enough for the longest flag with its placeholder
	form := "--" + f.name
	switch {
	case !f.isSwitch():
		form += " " + f.placeholder
	case f.onByDefault:
		form += "=false"
	}
	var lines string
	for _, line := range strings.Split(f.help, "\n") {
		lines += fmt.Sprintf("  %-*s %s\n", formWidth, form, line)
		form = "" // only the first line has it
	}
	return lines
}

// usage returns the text of --help. Flags that the same subcommands take share a section.
func usage() string {
	var global string
	var headings []string
	sections := make(map[string]string) // by heading
	for _, f := range flagTable {
		if f.isGlobal() {
			global += f.helpLines()
			continue
		}
		heading := "Flags of " + f.owners()
		if !slices.Contains(headings, heading) {
			headings = append(headings, heading)
		}
		sections[heading] += f.helpLines()
	}
	var others string
	for _, heading := range headings {
		others += "\n" + heading + ":\n" + sections[heading]
	}
	return fmt.Sprintf(usageFormat, global, others)
}

// A commandLine is our parsed arguments.
type commandLine struct {
	subcommand string
	invocation // for run: the command, --cwd, --env and --pty

	overrides []override
	writable  []string // if not nil, it replaces the setting
	output    string   // "json", "text", or "" if not given
	stream    *bool    // nil if not given
	brief     *bool    // nil if not given
	file      string
	stdin     string
	version   bool

	mistake error // the first bad value of a flag
}

// An override is a flag that stands for a setting, with the value that it was given.
type override struct {
	flag flagSpec
	text string
}

func (c *commandLine) setBrief(text string) error {
	on, err := parseBool(text)
	c.brief = &on
	return err
}

func (c *commandLine) setStream(text string) error {
	on, err := parseBool(text)
	c.stream = &on
	return err
}

func (c *commandLine) setTerminal(text string) (err error) {
	c.terminal, err = parseBool(text)
	return err
}

func (c *commandLine) setOutput(text string) (err error) {
	c.output, err = parseChoice(text, "json", "text")
	return err
}

func (c *commandLine) setFile(path string) error {
	c.file = path
	return checkFlagPath(path)
}

func (c *commandLine) setDir(path string) error {
	c.dir = path
	return checkFlagPath(path)
}

func (c *commandLine) setStdin(path string) error {
	c.stdin = path
	return checkFlagPath(path)
}

func (c *commandLine) addWritable(path string) error {
	c.writable = append(c.writable, path)
	return checkFlagPath(path)
}

func (c *commandLine) addVariable(text string) error {
	c.env = append(c.env, text)
	if name, _, found := strings.Cut(text, "="); !found || name == "" {
		return fmt.Errorf("%q is not of the form KEY=VALUE", text)
	}
	return nil
}

func checkFlagPath(path string) error {
	if path == "" {
		return errors.New("the path is empty; give one, or leave the flag out")
	}
	return nil
}

// apply overrides the loaded settings with the flags that stand for them. It fails
// at the first bad value.
func (c *commandLine) apply(conf *config) error {
	if c.writable != nil {
		conf.Writable = c.writable
		conf.writableSource = "--writable"
	}
	// For run, --brief chooses only what is printed, and an output mode of file stays in force.
	if c.subcommand != "run" && c.brief != nil {
		conf.OutputMode = modeBuffered
		if *c.brief {
			conf.OutputMode = modeBrief
		}
	}
	for _, o := range c.overrides {
		if err := o.flag.setting(&conf.settings, o.text); err != nil {
			return fmt.Errorf("--%s: %w", o.flag.name, err)
		}
	}
	return nil
}

// flags returns a parser that stores what it finds in c, and prints nothing.
func (c *commandLine) flags() *flag.FlagSet {
	flags := flag.NewFlagSet(programName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.version, "version", false, "")
	for _, f := range flagTable {
		take := func(text string) error {
			c.takeFlag(f, text)
			return nil // package flag would word an error for us, and not as well
		}
		if f.isSwitch() {
			flags.BoolFunc(f.name, f.help, take)
		} else {
			flags.Func(f.name, f.help, take)
		}
	}
	return flags
}

// takeFlag records one use of a flag. The first bad value is kept in c.mistake.
func (c *commandLine) takeFlag(f flagSpec, text string) {
	if f.setting != nil {
		c.overrides = append(c.overrides, override{f, text})
		return
	}
	if err := f.set(c, text); err != nil && c.mistake == nil {
		c.mistake = fmt.Errorf("--%s: %w", f.name, err)
	}
}

// parseCommandLine takes flags anywhere before "--". The first other word is the
// subcommand, and the second the command. For -h and --help the error is flag.ErrHelp.
// The commandLine is never nil, even with an error.
func parseCommandLine(args []string) (*commandLine, error) {
	c := new(commandLine)
	flags := c.flags()
	var words []string       // the arguments that are neither flags nor their values
	var fromCommand []string // the arguments from the command on
	haveRunCommand := func() bool { return len(words) > 1 && words[0] == "run" }
	flagsEnded := false
	for len(args) > 0 {
		if !flagsEnded {
			err := flags.Parse(args) // it stops at the first word
			switch {
			case errors.Is(err, flag.ErrHelp):
				return c, err
			case isUnknownFlag(err) && haveRunCommand():
				return c, fmt.Errorf("%w; %w", err, unquoted(fromCommand))
			case err != nil:
				return c, fmt.Errorf("%w; %s", err, seeHelp)
			}
			taken := args[:len(args)-flags.NArg()]
			args = flags.Args()
			if len(args) == 0 {
				break
			}
			if len(taken) > 0 {
				last := taken[len(taken)-1]
				flagsEnded = last == "--"
				if namesSwitch(flags, last) && startsWithSwitchValue(args, words) {
					return c, fmt.Errorf("%s takes its value after an equals sign; write %s=%s", last, last, args[0])
				}
			}
		}
		if haveRunCommand() { // and here is one more word
			return c, unquoted(fromCommand)
		}
		words = append(words, args[0])
		if len(words) == 2 {
			fromCommand = args
		}
		args = args[1:]
	}
	if c.version && haveRunCommand() && len(fromCommand) > 1 { // it was meant for the command
		return c, unquoted(fromCommand)
	}
	return c, c.takeWords(words, flags)
}

// isUnknownFlag reports whether err is package flag's error for a flag that does not
// exist, which only its text tells from the others.
func isUnknownFlag(err error) bool {
	return err != nil && strings.Contains(err.Error(), "not defined")
}

// namesSwitch reports whether arg is a switch with no value attached, such as --pty.
func namesSwitch(flags *flag.FlagSet, arg string) bool {
	f := flags.Lookup(strings.TrimLeft(arg, "-"))
	if f == nil || !strings.HasPrefix(arg, "-") {
		return false
	}
	value, ok := f.Value.(interface{ IsBoolFlag() bool })
	return ok && value.IsBoolFlag()
}

// startsWithSwitchValue reports whether args, which follow a switch, start with a true
// or false that was meant as its value. Either can also be the command, so it counts
// as a value only if the command is among the earlier words or comes next.
func startsWithSwitchValue(args, earlierWords []string) bool {
	if first := folded(args[0]); first != "true" && first != "false" {
		return false
	}
	commandCameBefore := len(earlierWords) > 1
	commandComesNext := len(args) > 1 && !strings.HasPrefix(args[1], "-")
	return commandCameBefore || commandComesNext
}

// takeWords sets the subcommand and the command from the arguments that are not flags.
// It fails if those are wrong, or if a flag that was parsed has a bad value or belongs
// to another subcommand.
func (c *commandLine) takeWords(words []string, flags *flag.FlagSet) error {
	switch {
	case c.version:
		c.subcommand = "version"
		return nil
	case len(words) == 0:
		return errors.New(`no subcommand; try shellproxy run "git status", or ` + seeHelp)
	case !slices.Contains(subcommands, words[0]):
		return fmt.Errorf("%q is not a subcommand (%s); to run it as a command, put run before it",
			words[0], strings.Join(subcommands, ", "))
	}
	c.subcommand = words[0]
	if c.subcommand == "run" {
		if len(words) == 1 {
			return errors.New(`run needs a command, as in: shellproxy run "git status"`)
		}
		c.command = words[1]
	} else if len(words) > 1 {
		return fmt.Errorf("%s takes no argument, and was given %q; %s", c.subcommand, words[1], seeHelp)
	}
	flags.Visit(func(f *flag.Flag) {
		if spec, found := findFlag(f.Name); found && !spec.isTakenBy(c.subcommand) {
			c.mistake = fmt.Errorf("--%s is a flag of %s, not of %s; %s", f.Name, spec.owners(), c.subcommand, seeHelp)
		}
	})
	return c.mistake
}

// unquoted returns the error for a command that was given as several words. The error
// shows them quoted as one word, for a POSIX shell.
func unquoted(words []string) error {
	const (
		specialUnquoted       = " \t\n\"'`$\\|&;<>()*?[]{}#!"
		specialInDoubleQuotes = "\"`$\\!"
	)
	singleQuoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	words = slices.Clone(words)
	for i, word := range words {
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
	return fmt.Errorf("the command must be one word, so quote it: shellproxy run %s", command)
}
