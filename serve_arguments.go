package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// arguments are those of any tool, laid over the server's settings.
type arguments struct {
	request
	timeoutGiven bool
	limitGiven   bool
	background   bool
	until        *regexp.Regexp
	jobID        string
	readWait     *seconds
	input        string
	closeStdin   bool
	progress     func(string)
	turn         turn
}

// An argument is one that some tool takes. Its value reaches set as text, and
// never empty: that, like null, leaves it unset.
type argument struct {
	name string
	property
	set func(a *arguments, text string) error
}

// clientExtras are arguments that clients add on their own.
var clientExtras = []string{"description", "wait_for_previous", "toolCallId", "sessionId"}

var argumentTable = []argument{
	{"command", property{Type: "string", Description: "As typed in the shell; may have several lines."},
		textArgument(func(a *arguments) *string { return &a.command })},
	{"shell", property{Type: "string", Enum: shellChoices},
		func(a *arguments, text string) error { return a.setShell(text) }},
	{"cwd", property{Type: "string", Description: "Working directory."},
		textArgument(func(a *arguments) *string { return &a.dir })},
	{"timeout_seconds", property{Type: "number", Description: "Time limit; 0 is none. Default {timeout}, or none with background."},
		func(a *arguments, text string) error { a.timeoutGiven = true; return a.setTimeout(text) }},
	{"env", property{Type: "object", Description: "Variables to set, name to string. Values are literal: $PATH is not expanded."},
		(*arguments).setEnv},
	{"truncate_bytes", property{Type: "integer", Description: "Most bytes to return. Default {limit}."},
		func(a *arguments, text string) error { a.limitGiven = true; return a.setTruncateBytes(text) }},
	{"stdin", property{Type: "string", Description: "Text for the command's input."},
		func(a *arguments, text string) error { a.stdin = bytes.NewReader([]byte(text)); return nil }},
	{"strip_ansi", property{Type: "boolean", Description: "false keeps escape codes and carriage returns."},
		func(a *arguments, text string) error { return a.setStripANSI(text) }},
	{"background", property{Type: "boolean", Description: "Return within a second with a job_id, and keep stdin open."},
		switchArgument(func(a *arguments) *bool { return &a.background })},
	{"until", property{Type: "string", Description: "RE2 regex, multi-line: return once new output matches; the job runs on."},
		(*arguments).setUntil},
	{"pty", property{Type: "boolean", Description: "Run on a 120x40 terminal (not on Windows), for programs that prompt or draw. To talk to it, also set background."},
		switchArgument(func(a *arguments) *bool { return &a.terminal })},
	{"job_id", property{Type: "string"},
		textArgument(func(a *arguments) *string { return &a.jobID })},
	{"wait_seconds", property{Type: "number", Description: fmt.Sprintf("Longest wait. Default %v.", defaultReadWait)},
		func(a *arguments, text string) error {
			wait, err := parseSeconds(text)
			a.readWait = &wait
			return err
		}},
	{"input", property{Type: "string", Description: `Sent as it is, so end a line with \n. On a pty, \u0003 is Ctrl-C and \u001b is Escape.`},
		textArgument(func(a *arguments) *string { return &a.input })},
	{"close_stdin", property{Type: "boolean", Description: "Send end-of-file after the input."},
		switchArgument(func(a *arguments) *bool { return &a.closeStdin })},
}

func findArgument(name string) argument {
	return argumentTable[slices.IndexFunc(argumentTable, func(a argument) bool { return a.name == name })]
}

func textArgument(field func(*arguments) *string) func(*arguments, string) error {
	return func(a *arguments, text string) error {
		*field(a) = text
		return nil
	}
}

func switchArgument(field func(*arguments) *bool) func(*arguments, string) error {
	return func(a *arguments, text string) (err error) {
		*field(a), err = parseBool(text)
		return err
	}
}

func (a *arguments) setUntil(text string) (err error) {
	if _, err = regexp.Compile(text); err == nil { // by itself, for an error that quotes only the caller
		a.until, err = regexp.Compile("(?m)" + text)
	}
	if err != nil {
		return fmt.Errorf("%.200v; use RE2 syntax, which has no look-around, and put a backslash before a literal ( [ + * or ?", err)
	}
	return nil
}

func (a *arguments) setEnv(text string) error {
	var values map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &values) != nil {
		return errors.New(`it must be an object, such as {"NAME": "value"}`)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf(`%.80q cannot name a variable; write {"NAME": "value"}`, name)
		}
		if isNull(values[name]) {
			continue
		}
		value, err := scalarText(values[name])
		if err != nil {
			return fmt.Errorf("%.80q: %w", name, err)
		}
		a.env = append(a.env, name+"="+value)
	}
	return nil
}

// text returns an argument's value. Clients send any type as a string, so that is always taken.
func (arg argument) text(value json.RawMessage) (string, error) {
	switch {
	case isNull(value):
		return "", nil
	case arg.Type == "string", value[0] == '"':
		return stringText(value)
	case arg.Type == "object":
		return string(value), nil
	}
	return scalarText(value)
}

func parseArguments(spec toolSpec, c toolCall, defaults settings) (arguments, error) {
	a := arguments{request: request{settings: defaults}, progress: c.progress, turn: c.turn}
	valid := "only these: " + strings.Join(spec.arguments, ", ")
	if spec.arguments == nil {
		valid = "none"
	}
	for _, name := range slices.Sorted(maps.Keys(c.arguments)) {
		// Ignoring a workdir or a dry_run would run the wrong thing.
		if !slices.Contains(spec.arguments, name) && !slices.Contains(clientExtras, name) {
			return a, fmt.Errorf("unknown argument %.80q, so nothing was done; %s takes %s", name, spec.name, valid)
		}
	}
	for i, name := range spec.arguments {
		arg := findArgument(name)
		text, err := arg.text(c.arguments[name])
		if err == nil && text != "" {
			err = arg.set(&a, text)
		} else if err == nil && i == 0 {
			err = errors.New("it is required; give it as a string that is not empty")
		}
		if err != nil {
			return a, fmt.Errorf("argument %s: %w", name, err)
		}
	}
	return a, nil
}
