package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

// usage is the text of --help.
const usage = `shellproxy runs a shell command and returns what a person would have seen.

Usage:
  shellproxy run [flags] COMMAND   run one command and print the result; - reads it from stdin
  shellproxy serve [flags]         be an MCP server on stdio
  shellproxy strip [--brief]       clean stdin to stdout
  shellproxy detect                show the shells and the settings in force
  shellproxy version

Flags, before or after any subcommand:
  --shell NAME          auto, cmd, bash, wsl, pwsh, sh (default auto)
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

// A commandLine is the parsed arguments, with the settings that they have overridden.
type commandLine struct {
	config
	invocation // the command of run, and --cwd, --env and --pty
	subcommand string

	brief, stream bool     // the flags alone, whatever output_mode is
	output        string   // "json", "text", or "" if the flag is not given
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
		flags.Func("output", "", into(&c.output, oneOf("json", "text")))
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

// parse reads the arguments into c. Flags may stand anywhere before "--". The first other
// word is the subcommand, and the second is the command of run. For -h and --help the error is flag.ErrHelp.
func (c *commandLine) parse(args []string) error {
	if i := slices.IndexFunc(args, func(arg string) bool { return slices.Contains(subcommands, arg) }); i >= 0 {
		c.subcommand = args[i]
	}
	flags := c.flagSet()
	var words []string       // the arguments that are neither flags nor their values
	var fromCommand []string // the arguments from the command on
	var err error
	for rest := args; err == nil && len(rest) > 0 && len(words) < 3; {
		if !slices.Contains(args[:len(args)-len(rest)], "--") {
			err = flags.Parse(rest) // it stops at the first word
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
	flags.Visit(func(f *flag.Flag) { c.sources[strings.ReplaceAll(f.Name, "-", "_")] = "--" + f.Name })
	isUnknownFlag := err != nil && strings.Contains(err.Error(), "not defined")
	mayBeUnquoted := c.subcommand == "run" && len(fromCommand) > 1
	switch {
	case errors.Is(err, flag.ErrHelp):
		return err
	case len(words) > 0 && words[0] != c.subcommand:
		return fmt.Errorf("%q is not a subcommand %v; to run it as a command, put run before it", words[0], subcommands)
	case mayBeUnquoted && isUnknownFlag:
		return fmt.Errorf("%w; %w", err, unquoted(fromCommand))
	case mayBeUnquoted && (c.version || len(words) > 2):
		return unquoted(fromCommand)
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

// unquoted returns the error for a command that was given as several words. The error
// shows them quoted as one word, for a POSIX shell.
func unquoted(words []string) error {
	const (
		specialUnquoted       = " \t\n\"'`$\\|&;<>()*?[]{}#!"
		specialInDoubleQuotes = "\"`$\\!"
	)
	singleQuoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var hint string
	for i, word := range words {
		if folded(word) == "true" || folded(word) == "false" {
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
