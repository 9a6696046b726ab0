package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

var (
	subcommands = []string{"run", "serve", "strip", "detect", "version", "help"}
	globalFlags = []string{"shell", "timeout", "strip-ansi", "version"}
)

const seeHelp = "see `shellproxy --help`"

// A commandLine is our arguments, understood.
type commandLine struct {
	subcommand string
	command    string

	overrides []override
	output    string // "json", "text", or "" if not given
	stream    *bool
	file      string
	env       []string
	dir       string
	stdin     string
	terminal  bool
	version   bool

	mistake error // the first bad value of a flag
}

// An override is a flag that stands for a setting.
type override struct {
	flag, text string
	set        func(*settings, string) error
}

func (c *commandLine) apply(s *settings) error {
	for _, o := range c.overrides {
		if err := o.set(s, o.text); err != nil {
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
	define(flags.Func, "file", path(&c.file))
	define(flags.Func, "cwd", path(&c.dir))
	define(flags.Func, "stdin", path(&c.stdin))
	define(flags.Func, "output", func(text string) (err error) {
		c.output, err = parseChoice(text, "json", "text")
		return err
	})
	define(flags.BoolFunc, "stream", func(text string) error {
		on, err := parseBool(text)
		c.stream = &on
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
		return c.mistake
	}
	if len(words) > 1 {
		return fmt.Errorf("%s takes no argument, and was given %q; %s", c.subcommand, words[1], seeHelp)
	}
	flags.Visit(func(f *flag.Flag) {
		if !slices.Contains(globalFlags, f.Name) {
			c.mistake = fmt.Errorf("--%s is a flag of run, not of %s; %s", f.Name, c.subcommand, seeHelp)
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
