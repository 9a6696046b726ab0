package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A toolSpec is the source of a tool's listing, and of the checks on its arguments.
type toolSpec struct {
	name, title, description string
	hints                    annotations
	arguments                []string // of which the first is required
	orderedBy                string   // see tool
	serve                    func(*server, context.Context, arguments) (toolResult, error)
}

var (
	runArguments  = []string{"command", "shell", "cwd", "timeout_seconds", "env", "truncate_bytes", "stdin", "strip_ansi"}
	readArguments = []string{"job_id", "wait_seconds", "until", "truncate_bytes"}
	doesAnything  = annotations{Destructive: true, OpenWorld: true}
)

// In a description, {machine} stands for this machine's system, shell and directory.
var toolTable = []toolSpec{
	{"run_command", "Run a shell command",
		"Run a command and get its exit code and output as a person would have seen it: no escape codes or progress frames. {machine} " +
			"Each call is a new shell without start-up files, so cd and variables do not carry over: write `. venv/bin/activate && ...`. " +
			"Nothing waits on a pager, editor or prompt. Long output is cut in the middle and saved to a file that the result names. " +
			"If the result has running: true, follow its job_id with read_job. For a server or watcher set background; to talk to a REPL or prompt set both pty and background.",
		doesAnything, slices.Concat(runArguments, []string{"background", "until", "pty"}), "", (*server).runCommand},
	{"run_command_stream", "Run a shell command, streaming",
		"Like run_command, but returns text: [stdout] and [stderr] lines in order of arrival, then the exit code. Lines are also sent live as progress. {machine} Each call is a new shell.",
		doesAnything, runArguments, "", (*server).runCommandStream},
	{"read_job", "Read a job's new output",
		"Get a job's output since the last read. Returns when the job ends, until matches or the wait is over; given neither, also when new output pauses. So wait here; do not poll. " +
			fmt.Sprintf("A job_id lasts until the server exits or %d later jobs have finished.", maxFinished),
		annotations{ReadOnly: true}, readArguments, "", (*server).readJob},
	{"write_job", "Send input to a job",
		"Send input to a job started with background, then read as read_job does.",
		doesAnything, slices.Concat(readArguments, []string{"input", "close_stdin"}), "job_id", (*server).writeJob}, // or parallel calls would scramble a job's input
	{"stop_job", "Stop a job",
		"End a job and every process it started. Returns the rest of its output and its exit code.",
		annotations{Destructive: true}, []string{"job_id", "truncate_bytes"}, "", (*server).stopJob},
	{"list_jobs", "List jobs",
		"List running and recently finished jobs.",
		annotations{ReadOnly: true}, nil, "", (*server).listJobs},
}

const instructions = "Runs shell commands with the user's rights and returns clean, bounded output. {machine} " +
	"Use run_command for most things. A non-zero exit_code is a normal result. Read a result's notes: they say what was cut or stopped, and what to do next. " +
	"Start servers and long builds with background or until, then use read_job, write_job and stop_job. Jobs end with this server."

func (s *server) service() service {
	fill := strings.NewReplacer("{machine}", s.describeMachine(), "{timeout}", fmt.Sprint(s.settings.Timeout),
		"{limit}", fmt.Sprint(arguments{request: request{settings: s.settings}}.replyLimit()))
	offered := service{info: implementation{programName, currentVersion()}, instructions: fill.Replace(instructions)}
	for _, spec := range toolTable {
		input := schema{Type: "object", Properties: map[string]property{}, Required: spec.arguments[:min(1, len(spec.arguments))]}
		for _, name := range spec.arguments {
			p := findArgument(name).property
			if p.Description = fill.Replace(p.Description); name == "truncate_bytes" && spec.arguments[0] == "job_id" {
				p.Description = "Most bytes to return. Default: the job's own."
			}
			input.Properties[name] = p
		}
		offered.tools = append(offered.tools, tool{
			Name: spec.name, Title: spec.title, Description: fill.Replace(spec.description), InputSchema: input, Annotations: spec.hints,
			orderedBy: spec.orderedBy,
			call:      func(ctx context.Context, c toolCall) toolResult { return s.call(ctx, spec, c) },
		})
	}
	return offered
}

func (s *server) call(ctx context.Context, spec toolSpec, c toolCall) toolResult {
	a, err := parseArguments(spec, c, s.settings)
	var reply toolResult
	if err == nil {
		reply, err = spec.serve(s, ctx, a)
	}
	if err != nil {
		return toolResult{text: err.Error(), isError: true}
	}
	return reply
}

func (s *server) describeMachine() string {
	system := strings.NewReplacer("linux", "Linux", "darwin", "macOS", "windows", "Windows").Replace(s.runner.goos)
	name := "missing"
	if sh, err := s.runner.choose(s.settings.Shell); err == nil {
		name = strings.Replace(sh.reportedName(), "wsl", `wsl (Linux bash, where C:\ is /mnt/c)`, 1)
	}
	dir, _ := os.Getwd()
	return fmt.Sprintf("This machine runs %s; the default shell is %s, in %s.", system, name, quote([]byte(dir)))
}
