package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file implements the MCP server: its start and shutdown, the table of tools, and the parsing
// of their arguments. The tools themselves are in serve_tools.go.

const (
	// stdinCloseGrace is how long calls may continue after stdin has closed. Clients wait
	// for the same time before they send SIGTERM.
	stdinCloseGrace = 2 * time.Second
	// writerGrace is how long a reader of our output has to take the rest after we receive a signal.
	writerGrace = time.Second
	// defaultReadWait is how long a call waits for a job's output if it does not set wait_seconds.
	defaultReadWait seconds = 10
	// maxWriteLimitText is how many bytes of a tool's description may list the writable folders. It
	// keeps the list of tools small. The note that follows a refused write names all the folders.
	maxWriteLimitText = 280
)

var errShutdown = errors.New("the server is shutting down")

// A server offers the tools, and owns the commands that they start.
type server struct {
	settings    settings
	runner      *runner
	defaultWait seconds // defaultReadWait, unless a test sets it

	lifetime context.Context // when it ends, every command is stopped
	shutDown context.CancelCauseFunc

	mu   sync.Mutex // held for the whole of a tool call, except during toolCall.waitUnlocked
	jobs jobTable
	// warnings describe problems in the configuration. They are added to the first
	// result, because clients hide our stderr.
	warnings []string
}

func newServer(s settings, r *runner) *server {
	srv := &server{settings: s, runner: r, defaultWait: defaultReadWait}
	srv.lifetime, srv.shutDown = context.WithCancelCause(context.Background())
	return srv
}

// serve answers a client's requests until in reaches end-of-file or ctx ends.
// It stops every command before it returns.
func (s *server) serve(ctx context.Context, version string, in io.Reader, out io.Writer) {
	client := newSession(service{implementation{programName, version}, instructions, s.tools()})
	// A blocked read or write of our own streams cannot be interrupted, so the
	// process may exit without having waited for these goroutines.
	reading := spawn(func() { client.read(in) })
	answering := spawn(client.answer)
	writing := spawn(func() { client.write(out) })
	select {
	case <-reading:
	case <-ctx.Done():
		client.stopReading()
	}
	select {
	case <-answering:
	case <-ctx.Done():
	case <-time.After(stdinCloseGrace):
	}
	s.shutDown(errShutdown)
	s.waitForCommands()
	select {
	case <-writing: // there is no time limit, because the client may read slowly
	case <-ctx.Done():
		closesWithin(writing, writerGrace)
	}
	for _, j := range s.waitForCommands() {
		j.output.close() // Windows cannot remove a file that is open
	}
}

// waitForCommands waits until every job in the table has ended, and returns those jobs.
func (s *server) waitForCommands() []*job {
	s.mu.Lock()
	jobs := slices.Clone(s.jobs.list)
	s.mu.Unlock()
	for _, j := range jobs {
		<-j.done
	}
	return jobs
}

// instructions are sent to the client, for the model. They do not repeat the tools' descriptions.
// Some clients show them in place of the tools, until the model searches for a tool.
const instructions = "Use this server for shell commands, above all for builds, tests, servers and anything " +
	"interactive. A non-zero exit code is a normal result. Read a result's notes: " +
	"they say what was cut or stopped, and what to do next."

// tools returns the table of tools.
func (s *server) tools() (tools []tool) {
	const commandArguments = "command shell cwd timeout_seconds env truncate_bytes stdin strip_ansi"
	machine := s.describeMachine()
	doesAnything := annotations{Destructive: true, OpenWorld: true}
	readsOnly := annotations{ReadOnly: true}
	parameters := s.newToolCall(nil).parameters()
	// addTool gives t its schema and its handler, and appends it to tools. arguments lists
	// the names of the tool's arguments, separated by spaces. Only the first is required.
	addTool := func(t tool, run func(*toolCall) (toolResult, error), arguments string) {
		names := strings.Fields(arguments)
		t.InputSchema = schema{Type: "object", Properties: map[string]property{}, Required: names[:min(1, len(names))]}
		for _, name := range names {
			p := parameters[name]
			t.InputSchema.Properties[name] = property{Type: p.jsonType, Description: p.description, Enum: p.choices}
			// The whole list is sent with every request to a model. To save tokens, only the
			// first tool that takes an argument describes it.
			p.description = ""
			parameters[name] = p
		}
		t.Meta = json.RawMessage(`{"anthropic/alwaysLoad":true}`) // or Claude Code hides the tool behind a search
		t.run = func(c *call) toolResult { return s.newToolCall(c).serve(t.Name, names, run) }
		tools = append(tools, t)
	}
	addTool(tool{
		Name: "run_command", Title: "Run a shell command", Annotations: doesAnything,
		Description: "Run a command; get its output as a person would see it. " + machine +
			" Each call is a new shell, so write `. venv/bin/activate && ...`. " +
			"Long output is cut to what matters, so | tail is not needed; " +
			"for more, read the saved file with sed or grep. Follow a running job with read_job.",
	}, (*toolCall).runCommand, commandArguments+" background until pty wait_seconds")
	addTool(tool{
		Name: "run_command_stream", Title: "Stream a shell command", Annotations: doesAnything, unlisted: s.settings.isBrief(),
		Description: "Like run_command, but returns text: [stdout] and [stderr] lines in order of arrival " +
			"(for the exact order use 2>&1), then the exit code. " + machine +
			" Each call is a new shell; env values are literal.",
	}, (*toolCall).runCommandStream, commandArguments)
	addTool(tool{
		Name: "read_job", Title: "Read a job", Annotations: readsOnly,
		Description: fmt.Sprintf("Get a job's new output. Returns when it ends, until matches or wait_seconds "+
			`(default %v) is over; given neither, also at a pause. job_id "any" reads the next job to end. `+
			"An id lasts until %d later jobs have ended.",
			s.defaultWait, maxFinished),
	}, (*toolCall).readJob, "job_id wait_seconds until truncate_bytes")
	addTool(tool{
		Name: "write_job", Title: "Send input to a job", Annotations: doesAnything,
		Description: "Send input to a background job, then read as read_job does. " +
			"until sees only the answer, not the echo.",
	}, (*toolCall).writeJob, "job_id wait_seconds until truncate_bytes input close_stdin")
	addTool(tool{
		Name: "stop_job", Title: "Stop a job", Annotations: annotations{Destructive: true},
		Description: "End a job and all it started; get its last output.",
	}, (*toolCall).stopJob, "job_id truncate_bytes")
	addTool(tool{
		Name: "list_jobs", Title: "List jobs", Annotations: readsOnly,
		Description: "List running commands and recent jobs.",
	}, (*toolCall).listJobs, "")
	return tools
}

// describeMachine returns the part of a tool's description that names the operating
// system, the default shell, the working directory and any limit on writes.
func (s *server) describeMachine() string {
	system := strings.NewReplacer("linux", "Linux", "darwin", "macOS", "windows", "Windows").Replace(s.runner.goos)
	name := "missing"
	if sh, err := s.runner.choose(s.settings.Shell); err == nil {
		name = strings.Replace(sh.reportedName(), "wsl", `wsl (Linux bash, where C:\ is /mnt/c)`, 1)
	}
	dir, _ := os.Getwd()
	text := fmt.Sprintf("This machine runs %s; the default shell is %s, in %s.", system, name, shorten(dir, maxQuote))
	if s.runner.writeLimit != "" {
		text += " " + shorten(s.runner.writeLimit, maxWriteLimitText) + "."
	}
	return text
}

// A toolCall holds the arguments and the state of one call to any tool.
type toolCall struct {
	*call
	server *server
	began  time.Time

	// These fields hold the arguments. The request starts as a copy of the server's settings.
	request
	background, closeStdin bool
	jobID                  string
	input                  string          // the argument stdin or input
	waitArg                seconds         // the argument wait_seconds, or else server.defaultWait
	limitArg               int             // the argument truncate_bytes, or else 0
	given                  map[string]bool // the names of the arguments that the client set

	watch           // the job that this call has acquired, if any, and what the call waits for in its output
	startedJob bool // whether this call started the job
	// sharesFinalRead is set for the call that started the job, and for a stop_job that arrives while that
	// call still waits. Both return the job's last output, because the client may have abandoned either call.
	sharesFinalRead bool
	maxWait         time.Duration // the longest that the call waits, counted from began
	waitEnded       time.Time     // when toolCall.waitUnlocked finished waiting
	cpuNote         string        // whether the job was busy or waiting when the wait ran out, or ""
	notes           []string      // notes to add to the reply
	unsent          liveLines     // lines that run_command_stream has not yet sent as progress
}

func (s *server) newToolCall(c *call) *toolCall {
	return &toolCall{
		call:    c,
		server:  s,
		began:   time.Now(),
		request: request{settings: s.settings},
		waitArg: s.defaultWait,
		given:   map[string]bool{},
	}
}

// note adds a note to the call's reply.
func (c *toolCall) note(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

// A parameter describes one argument.
type parameter struct {
	jsonType, description string
	set                   setter
	choices               []string
}

// parameters returns the arguments of all tools, by name. Their setters change c.
func (c *toolCall) parameters() map[string]parameter {
	defaultLimit := fmt.Sprintf("Default %d, and longer output is cut to %d.", wholeReply, cutReply)
	switch {
	case c.TruncateBytes > 0:
		defaultLimit = fmt.Sprintf("Default %d.", min(c.TruncateBytes, maxReply))
	case c.isBrief():
		defaultLimit = "Best left out."
	}
	var longestWait string
	if c.Wait > 0 {
		longestWait = fmt.Sprintf(" No call waits over %v.", c.Wait)
	}
	return map[string]parameter{
		"command": {"string", "", into(&c.command, parseText), nil},
		"shell":   {"string", "", into(&c.Shell, oneOf(shellChoices...)), shellChoices},
		"cwd":     {"string", "", into(&c.dir, parseText), nil},
		"timeout_seconds": {"number", fmt.Sprintf("0 is none. Default %v; none with background.", c.Timeout),
			into(&c.Timeout, parseSeconds), nil},
		"env": {"object", "Values are literal: $PATH is not expanded. null unsets.",
			into(&c.env, parseVariables), nil},
		"truncate_bytes": {"integer", "Most bytes to return. " + defaultLimit, into(&c.limitArg, parseSize), nil},
		"stdin":          {"string", "", into(&c.input, parseText), nil},
		"strip_ansi":     {"boolean", "false keeps escape codes and CRs.", into(&c.StripANSI, parseBool), nil},
		"background": {"boolean", "Return a job_id in 1 s, or after wait_seconds; stdin stays open.",
			into(&c.background, parseBool), nil},
		"until": {"string", "RE2 regex: return once new output matches; the job runs on.",
			into(&c.until, compilePattern), nil},
		"pty": {"boolean", "Run on a 120x40 terminal. To talk to it, also set background.",
			into(&c.terminal, parseBool), nil},
		"wait_seconds": {"number", "Return a job_id after this long." + longestWait,
			into(&c.waitArg, parseSeconds), nil},
		"job_id": {"string", "", into(&c.jobID, parseText), nil},
		"input": {"string",
			`Sent as it is, so end a line with \n. On a pty, \u0003 is Ctrl-C; \u001b[A to D, H, F are cursor keys.`,
			into(&c.input, parseText), nil},
		"close_stdin": {"boolean", "", into(&c.closeStdin, parseBool), nil},
	}
}

// parseVariables converts a JSON object to a list of NAME=value strings.
// A null value gives a bare NAME, which removes the variable.
func parseVariables(text string) (variables []string, err error) {
	var values map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &values) != nil {
		return nil, errors.New(`it must be an object, such as {"NAME": "value"}`)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		switch {
		case name == "", strings.Contains(name, "="):
			return nil, fmt.Errorf(`%.80q cannot name a variable; write {"NAME": "value"}`, name)
		case startsWith(value, "{", "["):
			return nil, fmt.Errorf("%.80q: it must be a single value, not a list or an object", name)
		case isNull(value):
			variables = append(variables, name)
		default:
			variables = append(variables, name+"="+anyText(value))
		}
	}
	return variables, nil
}

// clientExtras are arguments that clients add on their own. They are ignored.
var clientExtras = []string{"description", "wait_for_previous", "toolCallId", "sessionId"}

// parse checks the call's JSON arguments and stores them in c. names lists
// the arguments that the tool takes, of which the first is required.
func (c *toolCall) parse(tool string, names []string) error {
	parameters := c.parameters()
	for _, name := range slices.Sorted(maps.Keys(c.arguments)) {
		if slices.Contains(clientExtras, name) {
			continue
		}
		if !slices.Contains(names, name) { // ignoring a workdir or a dry_run would run the wrong thing
			return fmt.Errorf("unknown argument %.80q, so nothing was done; %s takes only %v", name, tool, names)
		}
		p := parameters[name]
		var text string
		var err error
		if p.jsonType == "string" {
			text, err = stringText(c.arguments[name])
		} else { // clients send numbers, booleans and objects as strings too
			text = anyText(c.arguments[name])
		}
		c.given[name] = text != "" // an empty string, like null, leaves the argument unset
		if c.given[name] {
			err = p.set(text)
		}
		if err != nil {
			return fmt.Errorf("argument %s: %w", name, err)
		}
	}
	if len(names) > 0 && !c.given[names[0]] {
		return fmt.Errorf("argument %s: it is required; give it as a string that is not empty", names[0])
	}
	return c.server.runner.secrets.refuseMarkers(c.input)
}

// serve parses the call's arguments and runs its tool, with the server's lock held.
// An error becomes a reply that the model can read.
func (c *toolCall) serve(tool string, names []string, run func(*toolCall) (toolResult, error)) (reply toolResult) {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.jobs.release(c.job) }()
	err := c.parse(tool, names)
	if err == nil {
		c.forPause = !c.given["wait_seconds"]
		c.maxWait = min(c.waitArg.duration(), c.Wait.limit()) // a client may give up on a call that waits longer
		reply, err = run(c)
	}
	if err != nil {
		return toolResult{text: s.runner.secrets.mask(err.Error()), isError: true}
	}
	return reply
}

// waitUnlocked runs work without the server's lock, so that other calls can proceed, and sends progress
// notifications meanwhile. It returns the error from work, or context.Canceled if the client has
// cancelled the call. It may be called only once.
func (c *toolCall) waitUnlocked(work func() error) (err error) {
	c.server.mu.Unlock()
	defer c.server.mu.Lock()
	isWanted := c.suspend(func() {
		defer c.reportProgress(c.job)()
		if c.job != nil {
			finish := c.job.watchCPU(c.maxWait - time.Since(c.began))
			defer func() { c.cpuNote = finish() }()
		}
		err = work()
		c.waitEnded = time.Now()
	})
	if !isWanted {
		return context.Canceled
	}
	return err
}
