package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// This file describes each tool, once. The listing that a model reads, and the
// checks on a call's arguments, both come from that description.

// instructions say only what no tool's description does. Some clients show them
// in place of the tools, until the model searches for one.
const instructions = "Use this server for shell commands, above all for builds, tests, servers and anything " +
	"interactive. A non-zero exit code is a normal result. Read a result's notes: " +
	"they say what was cut or stopped, and what to do next."

func (s *server) service() service {
	machine := s.describeMachine()
	defaultLimit := fmt.Sprintf("Default %d, and longer output is cut to %d.", wholeReply, cutReply)
	switch {
	case s.settings.TruncateBytes > 0:
		defaultLimit = fmt.Sprintf("Default %d.", min(s.settings.TruncateBytes, maxReply))
	case s.isBrief():
		defaultLimit = "Set it to get more."
	}
	var (
		command = textParameter("command", "", func(a *arguments) *string { return &a.command })
		shell   = parameter{"shell", property{Type: "string", Enum: shellChoices}, (*arguments).setShell}
		cwd     = textParameter("cwd", "", func(a *arguments) *string { return &a.dir })
		timeout = newParameter("timeout_seconds", "number",
			fmt.Sprintf("0 is none. Default %v; none with background.", s.settings.Timeout), (*arguments).setOwnTimeout)
		env   = newParameter("env", "object", "Values are literal: $PATH is not expanded. null unsets.", (*arguments).setEnv)
		limit = newParameter("truncate_bytes", "integer", "Most bytes to return. "+defaultLimit,
			(*arguments).setTruncateBytes)
		stdin = newParameter("stdin", "string", "", (*arguments).setStdin)
		strip = newParameter("strip_ansi", "boolean", "false keeps escape codes and CRs.", (*arguments).setStripANSI)

		background = switchParameter("background", "Return a job_id within 1 s; stdin stays open. For servers.",
			func(a *arguments) *bool { return &a.background })
		until = newParameter("until", "string", "RE2 regex: return once new output matches; the job runs on.",
			(*arguments).setUntil)
		runWait = newParameter("wait_seconds", "number", "Return a job_id after this long."+s.describeLongestWait(),
			(*arguments).setOwnWait)
		pty = switchParameter("pty", "Run on a 120x40 terminal. To talk to it, also set background.",
			func(a *arguments) *bool { return &a.terminal })

		jobID    = textParameter("job_id", "", func(a *arguments) *string { return &a.jobID })
		readWait = newParameter("wait_seconds", "number",
			fmt.Sprintf("Default %v.", s.defaultWait)+s.describeLongestWait(), (*arguments).setOwnWait)
		readLimit = newParameter("truncate_bytes", "integer", "", (*arguments).setOwnLimit)
		input     = textParameter("input",
			`Sent as it is, so end a line with \n. On a pty, \u0003 is Ctrl-C; \u001b[A to D, H, F are cursor keys.`,
			func(a *arguments) *string { return &a.input })
		closeStdin = switchParameter("close_stdin", "", func(a *arguments) *bool { return &a.closeStdin })
	)
	doesAnything := annotations{Destructive: true, OpenWorld: true}
	readsOnly := annotations{ReadOnly: true}
	tools := []tool{
		s.offer(tool{
			Name: "run_command", Title: "Run a shell command", Annotations: doesAnything,
			Description: "Run a command; get its output as a person would see it. " + machine +
				" Each call is a new shell, so write `. venv/bin/activate && ...`. " +
				"Long output is cut to what matters, so | tail is not needed; for more, read the saved file with sed or grep. " +
				"Follow a running job with read_job.",
		}, s.runCommand, command, shell, cwd, timeout, env, limit, stdin, strip, background, until, pty, runWait),
		s.offer(tool{
			Name: "run_command_stream", Title: "Stream a shell command", Annotations: doesAnything, unlisted: s.isBrief(),
			Description: "Like run_command, but returns text: [stdout] and [stderr] lines in order of arrival " +
				"(for the exact order use 2>&1), then the exit code. " + machine + " Each call is a new shell.",
		}, s.runCommandStream, command, shell, cwd, timeout.bare(), env, limit.bare(), stdin, strip.bare()),
		s.offer(tool{
			Name: "read_job", Title: "Read a job", Annotations: readsOnly,
			Description: "Get a job's new output. Returns when it ends, until matches or the wait is over; " +
				`given neither, also at a pause. job_id "any" reads the next job to end. ` +
				fmt.Sprintf("An id lasts until %d later jobs have ended.", maxFinished),
		}, s.readJob, jobID, readWait, until.bare(), readLimit),
		s.offer(tool{
			Name: "write_job", Title: "Send input to a job", Annotations: doesAnything,
			Description: "Send input to a background job, then read as read_job does. until sees only the answer, not the echo.",
		}, s.writeJob, jobID, readWait.bare(), until.bare(), readLimit, input, closeStdin),
		s.offer(tool{
			Name: "stop_job", Title: "Stop a job", Annotations: annotations{Destructive: true},
			Description: "End a job and all it started; get its last output.",
		}, s.stopJob, jobID, readLimit),
		s.offer(tool{
			Name: "list_jobs", Title: "List jobs", Annotations: readsOnly,
			Description: "List running commands and recent jobs.",
		}, s.listJobs),
	}
	return service{implementation{programName, s.version}, instructions, tools}
}

// offer completes a tool with its schema, and with a begin that checks a call's
// arguments before it passes them on. The first parameter is the required one.
func (s *server) offer(t tool, begin func(context.Context, arguments) (toolWork, error), parameters ...parameter) tool {
	t.InputSchema = schema{Type: "object", Properties: map[string]property{}}
	for i, p := range parameters {
		t.InputSchema.Properties[p.name] = p.property
		if i == 0 {
			t.InputSchema.Required = []string{p.name}
		}
	}
	t.begin = func(ctx context.Context, c toolCall) (work toolWork) {
		a := arguments{request: request{settings: s.settings}, progress: c.progress}
		err := a.parse(t.Name, parameters, c.arguments)
		if err == nil {
			err = s.runner.secrets.refuseMarkers(a.stdinText, a.input)
		}
		if err == nil {
			work, err = begin(ctx, a)
		}
		if err != nil {
			return toolWork{reply: func() toolResult { return s.errorReply(err) }}
		}
		return work
	}
	return t
}

// maxWriteLimit is how much a description says of the writable folders. It keeps
// the list of tools within its size; the note after a denial has them all.
const maxWriteLimit = 280

func (s *server) describeLongestWait() string {
	if s.settings.Wait == 0 {
		return ""
	}
	return fmt.Sprintf(" At most %v.", s.settings.Wait)
}

func (s *server) describeMachine() string {
	system := strings.NewReplacer("linux", "Linux", "darwin", "macOS", "windows", "Windows").Replace(s.runner.goos)
	name := "missing"
	if sh, err := s.runner.choose(s.settings.Shell); err == nil {
		name = strings.Replace(sh.reportedName(), "wsl", `wsl (Linux bash, where C:\ is /mnt/c)`, 1)
	}
	dir, _ := os.Getwd()
	text := fmt.Sprintf("This machine runs %s; the default shell is %s, in %s.", system, name, shorten(dir, maxQuote))
	if limit := []byte(s.runner.writeLimit); len(limit) > maxWriteLimit {
		text += " " + string(clip(limit, maxWriteLimit)) + "… and more."
	} else if len(limit) > 0 {
		text += " " + string(limit) + "."
	}
	return text
}

// arguments are those of one call to any tool, laid over the server's settings.
type arguments struct {
	request
	timeoutGiven bool
	background   bool
	until        *pattern
	jobID        string
	ownWait      *seconds // nil if the call gives none
	ownLimit     int      // of a read; 0 if the call gives none
	stdinText    string
	input        string
	closeStdin   bool
	progress     func(string) // as in toolCall
}

// A parameter is one argument that a tool takes. set gets its value as text,
// and never empty: that, like null, leaves the argument unset.
type parameter struct {
	name string
	property
	set func(a *arguments, text string) error
}

func newParameter(name, jsonType, description string, set func(*arguments, string) error) parameter {
	return parameter{name, property{Type: jsonType, Description: description}, set}
}

// bare drops the description, for a tool whose own refers to one that has it.
// Every call to a model pays for the whole list.
func (p parameter) bare() parameter {
	p.Description = ""
	return p
}

func textParameter(name, description string, field func(*arguments) *string) parameter {
	return newParameter(name, "string", description, func(a *arguments, text string) error {
		*field(a) = text
		return nil
	})
}

func switchParameter(name, description string, field func(*arguments) *bool) parameter {
	return newParameter(name, "boolean", description, func(a *arguments, text string) (err error) {
		*field(a), err = parseBool(text)
		return err
	})
}

// clientExtras are arguments that clients add on their own. They are ignored.
var clientExtras = []string{"description", "wait_for_previous", "toolCallId", "sessionId"}

// parse sets a from the values in a call to the named tool.
func (a *arguments) parse(tool string, parameters []parameter, values map[string]json.RawMessage) error {
	var names []string
	for _, p := range parameters {
		names = append(names, p.name)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		// Ignoring a workdir or a dry_run would run the wrong thing.
		if !slices.Contains(names, name) && !slices.Contains(clientExtras, name) {
			valid := "none"
			if names != nil {
				valid = "only these: " + strings.Join(names, ", ")
			}
			return fmt.Errorf("unknown argument %.80q, so nothing was done; %s takes %s", name, tool, valid)
		}
	}
	for i, p := range parameters {
		text, err := p.text(values[p.name])
		if err == nil && text != "" {
			err = p.set(a, text)
		} else if err == nil && i == 0 {
			err = errors.New("it is required; give it as a string that is not empty")
		}
		if err != nil {
			return fmt.Errorf("argument %s: %w", p.name, err)
		}
	}
	return nil
}

// text returns an argument's value. Clients send any type as a string, so that is always taken.
func (p parameter) text(value json.RawMessage) (string, error) {
	switch {
	case isNull(value):
		return "", nil
	case p.Type == "string", value[0] == '"':
		return stringText(value)
	case p.Type == "object":
		return string(value), nil
	}
	return scalarText(value)
}

func (a *arguments) setOwnTimeout(text string) error {
	a.timeoutGiven = true
	return a.setTimeout(text)
}

func (a *arguments) setOwnLimit(text string) error {
	err := a.setTruncateBytes(text)
	a.ownLimit = a.TruncateBytes
	return err
}

func (a *arguments) setOwnWait(text string) error {
	wait, err := parseSeconds(text)
	a.ownWait = &wait
	return err
}

func (a *arguments) setStdin(text string) error {
	a.stdinText = text
	a.stdin = strings.NewReader(text)
	return nil
}

func (a *arguments) setUntil(text string) (err error) {
	a.until, err = compilePattern(text)
	if err != nil {
		return fmt.Errorf("%.200v; use RE2 syntax, which has no look-around, "+
			"and put a backslash before a literal ( [ + * or ?", err)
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
			a.env = append(a.env, name)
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

func (a *arguments) setShell(text string) error     { return into(&a.Shell, oneOf(shellChoices...))(text) }
func (a *arguments) setTimeout(text string) error   { return into(&a.Timeout, parseSeconds)(text) }
func (a *arguments) setStripANSI(text string) error { return into(&a.StripANSI, parseBool)(text) }
func (a *arguments) setTruncateBytes(text string) error {
	return into(&a.TruncateBytes, parseSize)(text)
}
