package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// This file implements the run subcommand: it turns the command line into a request,
// prints the result, and writes it to --file.

const (
	// maxJSON is the most output that run puts in a JSON result if truncate_bytes is not set.
	maxJSON = 64 << 20
	// maxCommandBytes is the longest command that can be read from stdin. A tool call has the same limit.
	maxCommandBytes = maxMessage
)

// A format is how run prints its result.
type format string

const (
	formatJSON   format = "json"
	formatText   format = "text"
	formatStream        = format(modeStream)
	formatBrief         = format(modeBrief)
)

// chooseFormat returns the format that the flags select, or else the format that output_mode selects.
func (c *commandLine) chooseFormat() (format, error) {
	switch {
	case c.brief && (c.stream || c.output != ""), c.stream && c.output == formatJSON:
		return "", errors.New("--brief, --stream and --output each choose a format, so give only one; " +
			"--file writes the JSON result beside any format")
	case c.brief:
		return formatBrief, nil
	case c.stream:
		return formatStream, nil
	case c.output != "":
		return c.output, nil
	case c.OutputMode == modeBrief, c.OutputMode == modeStream:
		return format(c.OutputMode), nil
	}
	return formatJSON, nil
}

// run implements the run subcommand, and returns the exit status.
func (h host) run(line *commandLine) (int, error) {
	how, err := line.chooseFormat()
	if err != nil {
		return 0, err
	}
	if how == formatText {
		line.maskOnlyIfAsked()
	}
	if line.file == "" && line.OutputMode == modeFile {
		line.file = line.OutputFile
		if line.file == "" {
			return 0, errors.New("output_mode is file, but there is no output_file; " +
				"set that or SHELLPROXY_OUTPUT_FILE, or pass --file")
		}
	}
	req := request{settings: line.settings, invocation: line.invocation}
	if req.command == "-" {
		req.command, err = h.readCommand(line.stdin, line.Timeout.limit())
	}
	if err == nil && (line.command != "-" || line.stdin != "") {
		req.stdin, err = h.input(line.stdin)
	}
	if err != nil {
		return 0, err
	}
	file := resultFile{h.env.expandHome(line.file), h}
	if err := file.check(); err != nil {
		return 0, err
	}
	return h.supervised(func(ctx context.Context, out io.Writer) (int, error) {
		return h.runAndPrint(ctx, req, how, out, file)
	})
}

// runAndPrint runs the command, writes its result to file, prints the result, and returns the exit code.
func (h host) runAndPrint(ctx context.Context, req request, how format, out io.Writer, file resultFile) (int, error) {
	runner, err := newRunner(h.env, req.settings)
	if err != nil {
		return 0, err
	}
	p := &resultPrinter{
		format:   how,
		limit:    req.TruncateBytes,
		out:      [...]io.Writer{stdout: out, stderr: blockingFile{h.stderr}},
		isShared: areSameFile(h.stdout, h.stderr),
	}
	fileDiffers := file.path != "" && p.isTextOrStream() // the file gets a result of its own
	if fileDiffers {
		// A stalled reader must not keep the result from the file.
		for s, w := range p.out {
			p.out[s] = abandonIfStalled(ctx, w)
		}
	}
	req.outputOptions = p.outputOptions(fileDiffers)
	req.joined = how == formatBrief
	req.raw = how == formatText && !req.StripANSI
	req.advice = advice{
		forTime:     "Raise --timeout if it is slow (0 is no limit).",
		forAnswer:   "give that with --stdin, or use a flag that keeps it from asking",
		forTerminal: "add --pty, with its keys in --stdin",
	}
	x, err := runner.start(ctx, req)
	if err != nil {
		return 0, err
	}
	encodeJSON(result{}, "") // the encoder's first use is slow, so do that while the command runs
	<-x.done
	r := x.read(allRows)
	defer r.close()
	if _, bySignal := r.stopped.(interruption); bySignal {
		*r.ExitCode, _ = statusForCause(r.stopped)
	}
	if req.stdin == nil && hasPipedInput(h.stdin) {
		r.note("The input piped to shellproxy was not passed on; add --stdin - to give it to the command.")
	}
	toPrint := p.cut(*r)
	if p.isTextOrStream() && !req.raw && slices.Contains(r.isBinary[:], true) {
		toPrint.note("The output is binary data, and its bytes were changed to make text; " +
			"for an exact copy, use --output text --strip-ansi=false.")
	}
	toFile := toPrint
	if fileDiffers {
		toFile = r.cut(req.maxRead)
		if req.raw { // JSON cannot hold bytes that are not UTF-8
			toFile.Stdout = decode(toFile.Stdout, runner.oem)
			toFile.Stderr = decode(toFile.Stderr, runner.oem)
		}
	}
	err = file.write(toFile)
	switch how {
	case formatJSON:
		writeResult(out, toPrint)
	case formatStream, formatBrief:
		io.WriteString(p.out[stdout], toPrint.withTrailer()[p.liveBytes:])
	case formatText:
		p.printText(stdout, []byte(toPrint.Stdout))
		p.printText(stderr, []byte(toPrint.Stderr))
		if p.midLine && (len(toPrint.textNotes()) > 0 || err != nil) {
			p.printText(stderr, []byte("\n"))
		}
		for _, note := range toPrint.textNotes() {
			h.warn(note)
		}
	}
	return *toPrint.ExitCode, err
}

// abandonIfStalled returns a writer that writes to w. Once ctx has ended, a write that blocks
// for writerGrace is left behind, and all later writes are dropped.
func abandonIfStalled(ctx context.Context, w io.Writer) writerFunc {
	stalled := false
	return func(text []byte) {
		if stalled {
			return
		}
		text = bytes.Clone(text) // the write may outlast this call
		written := spawn(func() { w.Write(text) })
		select {
		case <-written:
		case <-ctx.Done():
			stalled = !closesWithin(written, writerGrace)
		}
	}
}

// A resultPrinter decides what a format prints while the command runs, and what it prints afterwards.
type resultPrinter struct {
	format   format
	limit    int // truncate_bytes, which may be noLimit
	out      [2]io.Writer
	isShared bool // our stdout and stderr are the same file

	midLine   bool // text format: the file that will get the notes ends in an unfinished line
	liveBytes int  // stream format with a limit: how many bytes have been printed
	isFull    bool // stream format with a limit: a line did not fit, so live printing has stopped
}

// isTextOrStream reports whether the format is one of the two that have no size limit by default.
func (p *resultPrinter) isTextOrStream() bool {
	return p.format == formatText || p.format == formatStream
}

// outputOptions returns options that keep only the texts that will be needed when the command
// has ended. hasFile says whether a file needs them too.
func (p *resultPrinter) outputOptions(hasFile bool) outputOptions {
	options := outputOptions{maxRead: cmp.Or(p.limit, maxJSON)}
	switch {
	case p.format == formatBrief:
		options.maxRead = p.limit
	case p.format == formatStream:
		options.hasTranscript = true
		options.tee = p.printStream
		options.keeps[transcript] = p.limit != noLimit // for the excerpt at the end
	case p.format == formatText && p.limit == noLimit:
		options.tee = p.printText
	}
	if options.tee == nil || hasFile { // what is printed as it comes is not needed again
		options.keeps[stdout] = true
		options.keeps[stderr] = true
	}
	return options
}

// printText prints text in the text format, to our own stream s.
func (p *resultPrinter) printText(s stream, text []byte) {
	if len(text) > 0 && (s == stderr || p.isShared) {
		p.midLine = !endsWith(text, "\n")
	}
	p.out[s].Write(text)
}

// printStream prints lines of the transcript as they arrive. If there is a limit, it stops after
// a third of the limit. The remainder is left for the excerpt that is printed at the end.
func (p *resultPrinter) printStream(s stream, lines []byte) {
	if s != transcript || p.isFull {
		return
	}
	if p.limit > 0 {
		room := p.limit/3 - p.liveBytes
		p.isFull = len(lines) > room
		lines = clip(lines, room)
		// Cut at the end of a line. Only the very first line is shown in part, if more than its label fits.
		end := lastLineStart(lines)
		if p.isFull && (p.liveBytes+end > 0 || room <= len(labels[stdout])) {
			lines = lines[:end]
		}
		p.liveBytes += len(lines)
	}
	p.out[stdout].Write(lines)
}

// cut returns the result to print. In the stream format, its first p.liveBytes bytes have been printed already.
func (p *resultPrinter) cut(r reading) result {
	switch {
	case p.format == formatJSON:
		return r.cut(cmp.Or(p.limit, maxJSON))
	case p.format == formatBrief:
		return r.cutBrief(p.limit)
	case p.limit == noLimit: // all the text has been printed
		return r.result
	case p.format == formatStream:
		r = r.asTranscript()
		r.printed = int64(p.liveBytes)
	}
	clear(r.isBinary[:]) // the text and stream formats do not shorten binary data specially
	return r.cut(p.limit)
}

// writeResult writes a result as indented JSON. It escapes stdout and stderr piece by piece,
// because escaping a whole text at once could take six times its size in memory.
func writeResult(w io.Writer, res result) error {
	texts := [2]string{res.Stdout, res.Stderr}
	res.Stdout = ""
	res.Stderr = ""
	frame := encodeJSON(res, "  ")
	out := bufio.NewWriter(w)
	var escaped bytes.Buffer
	encoder := json.NewEncoder(&escaped)
	encoder.SetEscapeHTML(false)
	for s, text := range texts {
		key := `"` + stream(s).String() + `": "`
		start := bytes.Index(frame, []byte(key)) + len(key)
		out.Write(frame[:start])
		frame = frame[start:]
		for text != "" {
			escaped.Reset()
			n := min(len(text), readSize)
			for n < len(text) && n < readSize+utf8.UTFMax && !utf8.RuneStart(text[n]) {
				n++
			}
			encoder.Encode(text[:n])
			out.Write(escaped.Bytes()[1 : escaped.Len()-len("\"\n")])
			text = text[n:]
		}
	}
	out.Write(frame)
	return out.Flush()
}

// readCommand reads the command from our stdin, for `run -`. It waits no longer
// than timeout. stdinFlag is the value of --stdin.
func (h host) readCommand(stdinFlag string, timeout time.Duration) (string, error) {
	if stdinFlag == "-" {
		return "", errors.New("the command and its input cannot both come from stdin; name a file with --stdin")
	}
	var text []byte
	var err error
	// The read cannot be interrupted. After a timeout, this goroutine ends with the process.
	read := spawn(func() { text, err = io.ReadAll(io.LimitReader(blockingFile{h.stdin}, maxCommandBytes+1)) })
	if !closesWithin(read, timeout) {
		return "", fmt.Errorf("stdin did not end within %v, so the command - is not whole; "+
			"close it after the command", timeout)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read the command from stdin: %w", withoutPath(err))
	case len(text) > maxCommandBytes:
		return "", fmt.Errorf("the command on stdin is over %d MiB; pass large data in a file", maxCommandBytes>>20)
	}
	if oem := systemCodePage(); oem != nil && !utf8.Valid(text) {
		var ok bool
		text, ok = oem(text)
		if !ok {
			return "", errors.New("the command on stdin is neither UTF-8 nor in the system's code page; " +
				"save it as UTF-8")
		}
	}
	// Windows editors and PowerShell's pipes add a byte order mark and CRLF line endings, which break shells.
	command := strings.TrimPrefix(string(text), byteOrderMark)
	if strings.Count(command, "\r\n") == strings.Count(command, "\n") {
		command = strings.ReplaceAll(command, "\r\n", "\n")
	}
	return command, nil
}

// input returns the command's stdin, or nil for none. name is the value of --stdin. Without that flag, our
// own stdin is passed on only if it is a regular file, because agents leave a pipe open forever.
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
		return nil, fmt.Errorf("--stdin: cannot read %q: %w; name a file, or - for our own stdin",
			name, withoutPath(err))
	}
	return file, nil
}

// A namedPipe is a FIFO that is not opened until the first Read. Opening a FIFO blocks
// until it has a writer, and the command's timeout must apply to that wait.
type namedPipe struct {
	name string
	file *os.File
}

func (p *namedPipe) Read(buffer []byte) (n int, err error) {
	if p.file == nil {
		p.file, err = os.Open(p.name)
		if err != nil {
			return 0, err
		}
	}
	return p.file.Read(buffer)
}

const (
	// maxLinks is how many symbolic links are followed, as in Linux.
	maxLinks = 40
	// fifoWait is how long a result waits for a FIFO to get a reader.
	fifoWait = 10 * time.Second
	// renameWait is how long a rename that Windows refuses is retried, at intervals
	// of renameRetry. After that, the file is overwritten in place.
	renameWait  = time.Second
	renameRetry = 20 * time.Millisecond
)

// A resultFile is where --file puts the JSON result. With an empty path, its
// methods do nothing.
type resultFile struct {
	path string
	host host
}

// check is called before the command runs. It returns an error if write would fail.
func (f resultFile) check() error {
	if f.path == "" {
		return nil
	}
	info, err := os.Stat(f.path)
	if err == nil {
		// A FIFO is not tested, because opening and closing it would give its reader end-of-file.
		if f.ownStream(info) != nil || info.Mode()&fs.ModeNamedPipe != 0 {
			return nil
		}
		file, err := os.OpenFile(f.path, os.O_WRONLY, 0)
		if isSharingViolation(err) {
			return nil // whoever has it open may have closed it by then
		}
		if err != nil || file.Close() != nil || !info.Mode().IsRegular() {
			return f.explain(err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return f.explain(err)
	}
	temporary, _, err := f.createTemporary(0o600)
	if err == nil {
		temporary.Close()
		os.Remove(temporary.Name())
	}
	return f.explain(err)
}

// write writes res to the file. A regular file is replaced. Any other kind of file is written in place.
func (f resultFile) write(res result) error {
	if f.path == "" {
		return nil
	}
	info, err := os.Stat(f.path)
	switch {
	case err != nil:
		err = f.replace(res, nil)
	case f.ownStream(info) != nil:
		err = writeResult(blockingFile{f.ownStream(info)}, res)
	case info.Mode().IsRegular():
		err = f.replace(res, info)
	default:
		err = f.writeInPlace(res)
	}
	return f.explain(err)
}

// explain adds the path and a hint to err. It returns nil if err is nil.
func (f resultFile) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write the result to %q: %w; name a file in a folder that exists and is writable",
		f.path, withoutPath(err))
}

// ownStream returns our stdout or stderr if info describes that file, and otherwise nil.
// Replacing such a file would lose what we print.
func (f resultFile) ownStream(info fs.FileInfo) *os.File {
	for _, file := range []*os.File{f.host.stdout, f.host.stderr} {
		if own, err := file.Stat(); err == nil && info.Mode()&fs.ModeDevice == 0 && os.SameFile(info, own) {
			return file
		}
	}
	return nil
}

// replace writes res to a temporary file and renames that to the target, so that a reader never
// sees half a result. old describes the existing file, and is nil if there is none.
func (f resultFile) replace(res result, old fs.FileInfo) error {
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	temporary, target, err := f.createTemporary(mode)
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name()) // unless it has been renamed
	err = writeResult(temporary, res)
	if err == nil && old != nil {
		keepOwner(temporary, old)
		err = temporary.Chmod(mode) // restore the permissions that the umask removed
	}
	if err := cmp.Or(err, temporary.Close()); err != nil {
		return err
	}
	// Windows refuses the rename while anything, such as an editor, has the file open.
	for end := time.Now().Add(renameWait); time.Now().Before(end); time.Sleep(renameRetry) {
		if err := os.Rename(temporary.Name(), target); err == nil || !f.host.env.windows() {
			return err
		}
	}
	return f.writeInPlace(res)
}

// createTemporary creates a new file in the same folder as target, which is f.path with
// its symbolic links followed. The target need not exist yet.
func (f resultFile) createTemporary(mode fs.FileMode) (temporary *os.File, target string, err error) {
	target = f.path
	for range maxLinks {
		link, err := os.Readlink(target)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(target); !filepath.IsAbs(link) {
			link = dir + link // not Join, which would cancel ".." against a linked folder
		}
		target = link
	}
	dir, _ := filepath.Split(target)
	temporary, err = os.OpenFile(dir+".shellproxy-"+randomWord(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	return temporary, target, err
}

// writeInPlace writes res to a file that cannot be replaced: a device, a FIFO, or a
// file that another program has open on Windows.
func (f resultFile) writeInPlace(res result) error {
	var file *os.File
	var err error
	// Opening a FIFO cannot be interrupted. After fifoWait, this goroutine ends with the process.
	opened := spawn(func() { file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_TRUNC, 0) })
	if !closesWithin(opened, fifoWait) {
		return fmt.Errorf("nothing opened it for reading within %v", fifoWait)
	}
	if err != nil {
		return err
	}
	return cmp.Or(writeResult(file, res), file.Close())
}
