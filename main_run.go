package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// maxJSON limits the output in run's JSON when the caller does not.
const maxJSON = 64 << 20

// A format is how run prints its result.
type format int

const (
	formatJSON format = iota
	formatText
	formatStream
)

// destination returns the format, and the file for the JSON result if there is one.
func (c *commandLine) destination(s settings) (format, string, error) {
	file := c.file
	if file == "" && s.OutputMode == modeFile {
		if file = s.OutputFile; file == "" {
			return 0, "", errors.New("output_mode is file, but there is no output_file; set that or SHELLPROXY_OUTPUT_FILE, or pass --file")
		}
	}
	switch streamed := c.stream != nil && *c.stream; {
	case streamed && c.output == "json":
		return 0, "", errors.New("--stream prints lines, not JSON; drop --output json, and use --file for the JSON result")
	case streamed, c.stream == nil && c.output == "" && s.OutputMode == modeStream:
		return formatStream, file, nil
	case c.output == "text":
		return formatText, file, nil
	}
	return formatJSON, file, nil
}

func (h host) run(line *commandLine, s settings) (int, error) {
	how, path, err := line.destination(s)
	if err != nil {
		return 0, err
	}
	req := request{settings: s, command: line.command, dir: line.dir, env: line.env, terminal: line.terminal}
	if req.stdin, err = h.input(line.stdin); err != nil {
		return 0, err
	}
	file := resultFile{h.env.expandHome(path), h}
	if err := file.check(); err != nil {
		return 0, err
	}
	var status int
	abandoned, cause := h.supervised(func(ctx context.Context, out *outlet) {
		status, err = h.runAndPrint(ctx, req, how, out, file)
	})
	if abandoned || errors.As(cause, new(brokenOutlet)) {
		return statusAfter(cause)
	}
	return status, err
}

func (h host) runAndPrint(ctx context.Context, req request, how format, out io.Writer, file resultFile) (int, error) {
	runner := newRunner(h.env)
	errOut := &lineEnder{Writer: h.stderr}
	switch limit := req.TruncateBytes; {
	case how == formatStream:
		req.keepers = []keeper{newTranscript(out, runner.store, limit)}
	case how == formatText && limit == 0:
		req.keepers = []keeper{passer{out, errOut}}
	case how == formatText:
		text := newCollector(runner.store, limit)
		text.asText, req.keepers = true, []keeper{text}
	}
	if how == formatJSON || file.path != "" {
		req.keepers = append(req.keepers, newCollector(runner.store, cmp.Or(req.TruncateBytes, maxJSON)))
	}
	job, err := runner.start(ctx, req)
	if err != nil {
		return 0, err
	}
	encodeJSON(result{}, "") // the first use is slow, and here it costs no time
	<-job.done
	results := job.take(0)
	for i := range results {
		h.advise(&results[i], req)
	}

	printed := results[0]
	err = file.write(results[len(results)-1])
	switch how {
	case formatJSON:
		out.Write(encodeJSON(printed, "  "))
	case formatStream:
		io.WriteString(out, streamEnding(printed))
	case formatText:
		io.WriteString(out, printed.Stdout)
		errOut.Write([]byte(printed.Stderr))
		if errOut.midLine && (len(printed.Notes) > 0 || err != nil) {
			errOut.Write([]byte{'\n'})
		}
		for _, note := range printed.Notes {
			h.say(note)
		}
	}
	return *printed.ExitCode, err
}

// A lineEnder knows whether a line must be ended before a note can start its own.
type lineEnder struct {
	io.Writer
	midLine bool
}

func (w *lineEnder) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	w.midLine = p[len(p)-1] != '\n'
	return w.Writer.Write(p)
}

// advise adds what a user of the command line should know of how the command ended.
func (h host) advise(res *result, req request) {
	var signalled interruption
	switch {
	case res.TimedOut:
		res.note("The command was stopped at its timeout of %v. Raise --timeout, or set it to 0 for no limit.", req.Timeout.duration())
	case res.stopped != nil:
		res.note("The command was stopped because %v.", res.stopped)
	case res.held:
		res.note("Something in the background still holds the output. It keeps running, and what it writes from now on is discarded; redirect it to a file to keep it.")
	}
	if errors.As(res.stopped, &signalled) {
		*res.ExitCode = signalled.status()
	}
	if req.stdin == nil && hasUnreadBytes(h.stdin) {
		res.note("The input piped to shellproxy was not passed on; add --stdin - to give it to the command.")
	}
}

// input returns the command's stdin, or nil. A pipe on our own is not passed on
// unasked, since agents leave it open for ever.
func (h host) input(name string) (io.Reader, error) {
	switch {
	case name == "-", name == "" && isRegular(h.stdin):
		return h.stdin, nil
	case name == "":
		return nil, nil
	}
	name = h.env.expandHome(name)
	info, err := os.Stat(name)
	var file *os.File
	switch {
	case err != nil:
	case info.IsDir():
		err = errors.New("it is a directory")
	case info.Mode()&fs.ModeNamedPipe != 0:
		return &namedPipe{name: name}, nil
	default:
		file, err = os.Open(name)
	}
	if err != nil {
		return nil, fmt.Errorf("--stdin: cannot read %q: %w; name a file, or - for our own stdin", name, withoutPath(err))
	}
	return file, nil
}

// A namedPipe is opened by its first read, since that waits for a writer, and
// must do so under the command's timeout.
type namedPipe struct {
	name string
	file *os.File
}

func (p *namedPipe) Read(buffer []byte) (n int, err error) {
	if p.file == nil {
		if p.file, err = os.Open(p.name); err != nil {
			return 0, err
		}
	}
	return p.file.Read(buffer)
}
