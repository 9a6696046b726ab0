package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"time"
)

// A request is a command to run, from the command line or from a tool call.
type request struct {
	settings
	command     string
	dir         string    // empty for our own
	env         []string  // NAME=value
	stdin       io.Reader // nil for none; an *os.File is handed over where it can be
	terminal    bool
	interactive bool // stdin stays open after that input, for more
	adopts      bool // a child left holding the pipes stays ours, and is not let go

	// keepers each get the whole output, and each give one result.
	keepers []keeper
}

// A result is what a command has done since its last result.
type result struct {
	ExitCode   *int     `json:"exit_code"` // nil until the shell exits
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	DurationMS int64    `json:"duration_ms"`
	Shell      string   `json:"shell"`
	Truncated  bool     `json:"truncated"`
	TimedOut   bool     `json:"timed_out,omitempty"`
	Signal     string   `json:"signal,omitempty"`
	StdoutFile string   `json:"stdout_file,omitempty"`
	StderrFile string   `json:"stderr_file,omitempty"`
	JobID      string   `json:"job_id,omitempty"`
	Running    bool     `json:"running,omitempty"`
	Notes      []string `json:"notes,omitempty"`

	stopped error // why we stopped the command, if we did
	held    bool  // the shell has exited, and something still holds its pipes
}

func (r *result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// The exit statuses that are not the command's own, as GNU timeout has them.
const (
	statusTimeout = 124
	statusFailed  = 125
	statusSignal  = 128 // plus the signal's number
)

var errTimeout = errors.New("it reached its timeout")

// randomWord returns a name that no other process has, or can guess.
func randomWord() string {
	return fmt.Sprintf("%012x", rand.Uint64()>>16)
}

// A runner starts commands. It is safe for concurrent use.
type runner struct {
	machine
	oem    codePage
	store  *store
	warden *warden
}

func newRunner(env environment) *runner {
	return &runner{
		machine: machine{env, defaultDistribution},
		oem:     systemCodePage(),
		store:   newStore(os.TempDir()),
		warden:  new(warden),
	}
}

// markerPrefix begins the variable by which a command's processes are known.
const markerPrefix = "SHELLPROXY_RUN_"

// start runs a command until it ends, or ctx does. After an error nothing has run.
func (r *runner) start(ctx context.Context, req request) (_ *job, err error) {
	j := &job{
		summary: quote([]byte(req.command)), timeout: req.Timeout.duration(), interactive: req.interactive, adopts: req.adopts,
		warden: r.warden, exited: make(chan struct{}), adopted: make(chan struct{}), done: make(chan struct{}),
	}
	defer func() {
		if err != nil {
			j.wires.close()
			j.removeScript()
		}
	}()
	if j.shell, err = r.choose(req.Shell); err != nil {
		return nil, err
	}
	marker := markerPrefix + strings.ToUpper(randomWord())
	how, err := j.shell.launch(r.environment, invocation{
		command: req.command, dir: req.dir, env: req.env, terminal: req.terminal,
		hasInput: req.stdin != nil || req.interactive, marker: marker,
		script: func(suffix, text string) (_ string, err error) {
			j.script, err = r.store.script(suffix, text)
			return j.script, err
		},
	})
	if err != nil {
		return nil, err
	}
	if err := j.wires.connect(req, how.lifeline); err != nil {
		return nil, err
	}
	j.began, j.notes, j.path = time.Now(), how.notes, how.env.get("PATH")
	if req.terminal && seemsToDetach(req.command) {
		j.note("On a terminal, the system ends what is left in the background (&) when the shell exits. If that must live on, start it without pty.")
	}
	if j.process, err = startProcess(how, marker, j.wires.child, req.terminal); err != nil {
		if how.dir != "" {
			return nil, fmt.Errorf("cannot start %s in %q: %w; check that this user may enter it, and the size of the environment", j.shell.path, how.dir, err)
		}
		return nil, fmt.Errorf("cannot start %s: %w; check that program, and the size of the environment", j.shell.path, err)
	}
	j.wires.closeChildEnds()

	clean := cleanOptions{strip: req.StripANSI, terminal: req.terminal, oem: r.oem, stopping: j.stopping.Load}
	if req.terminal {
		clean.answer = j.wires.pty.answer
	}
	for _, k := range req.keepers {
		j.recorders = append(j.recorders, newRecorder(k, clean, j.shell))
		clean.answer = nil // a query gets one reply
	}
	ctx, j.stop = context.WithCancelCause(ctx)
	j.feed(req.stdin)
	go j.supervise(ctx)
	return j, nil
}

// seemsToDetach reports whether a command has a lone &. That is only good
// enough for a note, but what a terminal's hang-up ended cannot be seen afterwards.
func seemsToDetach(command string) bool {
	return regexp.MustCompile(`[^&]&(\s|\)|$)`).MatchString(command)
}

// The subcommands of the copies that this program starts of itself.
const (
	drainCommand = "__drain" // reads a background child's pipe to its end
	guardCommand = "__guard" // ends our commands if we are killed
)
