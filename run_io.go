package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// This file is our end of a command's files: the pipes or the terminal, the
// goroutines that read its output, and the queue that writes its input.

// After the shell has exited, its children get this long to finish writing:
// enough for `>(tee log)`, and little to wait for `server &`.
const (
	lingerSilence = 250 * time.Millisecond
	lingerLimit   = time.Second
	// Waiting for our own reader counts towards neither, except after this many
	// bytes: a child that floods would otherwise hold the call for ever.
	lingerBytes = 16 << 20
)

const (
	readSize = 64 << 10 // what a pipe usually holds
	maxPipe  = 1 << 20  // and the most that one can be made to
)

// A stream is one of a command's two outputs.
type stream int

const (
	stdout stream = iota
	stderr
)

func (s stream) String() string {
	return [...]string{"stdout", "stderr"}[s]
}

// An outputPipe is our end of one stream.
type outputPipe struct {
	stream stream
	file   *os.File
	ended  bool // it was read to its end, so no process holds the other end
}

// pipes are the files between us and a command.
type pipes struct {
	child     [3]*os.File // the command's stdin, stdout and stderr, unless it has a terminal
	childEnds []*os.File  // those of child that we opened, and close once it has started
	outputs   []*outputPipe
	input     *input    // nil if we write nothing to the command
	lifeline  bool      // input goes through wslWrapper
	pty       *pty      // nil unless the command has a terminal
	keyboard  *keyboard // the writer of input, on a terminal
}

func (p *pipes) connect(req request, lifeline bool) error {
	if req.terminal {
		return p.connectTerminal(req.stdin)
	}
	if err := p.connectPipes(req, lifeline); err != nil {
		return fmt.Errorf("cannot connect to the command: %w; run fewer at once", err)
	}
	return nil
}

func (p *pipes) connectPipes(req request, lifeline bool) error {
	give := func(fd int, file *os.File) {
		p.child[fd], p.childEnds = file, append(p.childEnds, file)
	}
	for s := range stderr + 1 {
		if s == stderr && req.joined {
			p.child[2] = p.child[1]
			break
		}
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		give(1+int(s), theirs)
		p.outputs = append(p.outputs, &outputPipe{stream: s, file: ours})
	}
	switch file, isFile := req.stdin.(*os.File); {
	case lifeline, req.interactive, req.stdin != nil && !isFile:
		theirs, ours, err := os.Pipe()
		if err != nil {
			return err
		}
		give(0, theirs)
		if p.lifeline = lifeline; lifeline {
			p.input = newInput(ours, lifelineWriter{ours})
		} else {
			p.input = newInput(ours, pipeWriter{ours})
		}
	case isFile:
		p.child[0] = file
	default: // not an empty pipe, which rg would search in place of the directory
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		give(0, null)
	}
	return nil
}

func (p *pipes) connectTerminal(stdin io.Reader) (err error) {
	if p.pty, err = openPTY(); err != nil {
		return fmt.Errorf("cannot open a terminal: %w; run the command without pty", err)
	}
	p.outputs = []*outputPipe{{stream: stdout, file: p.pty.master}}
	p.keyboard = &keyboard{pty: p.pty}
	p.input = newInput(p.pty.keyboard, p.keyboard)
	if p.pty.inLineMode() {
		return checkTypable(stdin)
	}
	return nil
}

// last returns the pipe that the command's stderr goes to.
func (p *pipes) last() *outputPipe {
	return p.outputs[len(p.outputs)-1]
}

func (p *pipes) closeChildEnds() {
	for _, file := range p.childEnds {
		file.Close()
	}
	p.childEnds = nil
}

func (p *pipes) close() {
	p.closeChildEnds()
	p.pty.shellExited()
	if p.input != nil {
		p.input.close()
	}
	for _, pipe := range p.outputs {
		pipe.file.Close()
	}
}

// haveWriter reports whether a process can still write to the command's output.
// It must not be called while readers are running.
func (p *pipes) haveWriter() bool {
	return !p.isConsole() && slices.ContainsFunc(p.outputs, func(pipe *outputPipe) bool { return !pipe.ended })
}

// isConsole reports whether the output comes from a Windows pseudo-console. Then
// it is the console that holds the pipe, for a while after it was closed.
func (p *pipes) isConsole() bool {
	return p.pty != nil && runtime.GOOS == "windows"
}

// lacksEnter reports whether the last thing typed on a terminal was not Enter.
func (p *pipes) lacksEnter() bool {
	return p.keyboard != nil && p.keyboard.midLine.Load()
}

// interruptibly runs use, and makes its reads and writes of file fail once ctx
// has ended. The file can be used again afterwards.
func interruptibly(ctx context.Context, file *os.File, use func()) {
	used, restored := make(chan struct{}), make(chan struct{})
	unregister := context.AfterFunc(ctx, func() {
		interruptUntil(used, file)
		close(restored)
	})
	use()
	close(used)
	if !unregister() {
		<-restored
	}
}

// A blockingFile is one of our own standard streams. Another process that shares
// it may make it non-blocking at any time, as Node does, so we wait by ourselves.
type blockingFile struct{ file *os.File }

func (f blockingFile) Read(p []byte) (int, error) {
	for {
		if n, err := f.file.Read(p); !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		waitUntilReadable(f.file)
	}
}

func (f blockingFile) Write(p []byte) (written int, err error) {
	for {
		n, err := f.file.Write(p[written:])
		if written += n; !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		waitUntilWritable(f.file)
	}
}

// readers are the goroutines that copy a job's pipes to its outputs, one for each pipe.
type readers struct {
	halt func()
	done chan struct{} // closed when all have returned: they were halted, or every pipe has ended
}

func (j *job) startReaders() *readers {
	ctx, halt := context.WithCancel(context.Background())
	r := &readers{halt, make(chan struct{})}
	var running atomic.Int32
	running.Store(int32(len(j.pipes.outputs)))
	for _, pipe := range j.pipes.outputs {
		go func() {
			interruptibly(ctx, pipe.file, func() { j.copyPipe(ctx, pipe) })
			if running.Add(-1) == 0 {
				halt()
				close(r.done)
			}
		}()
	}
	return r
}

func (j *job) copyPipe(ctx context.Context, pipe *outputPipe) {
	buffer := make([]byte, 1<<10) // most commands say little
	for !pipe.ended && ctx.Err() == nil {
		n, err := pipe.file.Read(buffer)
		j.write(pipe.stream, buffer[:n])
		pipe.ended = err != nil && ctx.Err() == nil
		if n == len(buffer) && n < readSize {
			buffer = make([]byte, readSize)
		}
	}
}

// write passes bytes from the command to every output. If one fails, the command is stopped.
func (j *job) write(s stream, data []byte) {
	if j.reports != nil && s == j.pipes.last().stream {
		data = j.reports.filter(data)
	}
	for _, o := range j.outputs {
		if err := o.write(s, data); err != nil {
			j.stop(err)
		}
	}
}

// finishReading ends the readers once the shell has gone. Its children get a
// moment to finish writing, and then whatever is in the pipes is taken.
func (j *job) finishReading(ctx context.Context, r *readers) {
	if j.pipes.isConsole() { // it draws its last frame as it closes
		closesWithin(r.done, lingerLimit)
	}
	o := j.output()
	end, deadline, flood := o.clock.elapsed()+lingerLimit, time.Now().Add(lingerLimit), o.written.Load()+lingerBytes
	for wait := lingerSilence; wait > 0; wait = min(lingerSilence-o.silence(), end-o.clock.elapsed()) {
		if closesWithin(r.done, max(wait, time.Millisecond)) || ctx.Err() != nil || o.written.Load() > flood && time.Now().After(deadline) {
			break
		}
	}
	r.halt()
	<-r.done
	for _, pipe := range j.pipes.outputs {
		j.emptyPipe(pipe)
	}
}

// emptyPipe takes what is in a pipe now, without waiting for more.
func (j *job) emptyPipe(pipe *outputPipe) {
	if pipe.ended {
		return
	}
	buffer := make([]byte, readSize)
	for taken := 0; taken <= maxPipe; {
		n, ended := readWaiting(pipe.file, buffer)
		if pipe.ended = ended; n == 0 {
			return
		}
		j.write(pipe.stream, buffer[:n])
		taken += n
	}
}

const (
	// inputChunk is how much is written at once. It is also the precision with
	// which we can say, on Windows, how much of its input a job took.
	inputChunk = 4 << 10
	// retypeEOF is how soon the next reader of a terminal gets its own end-of-file.
	retypeEOF = 100 * time.Millisecond
	// maxTypedLine is what a terminal in line mode keeps of a line, on macOS.
	maxTypedLine = 1023
)

var (
	errInputClosed = errors.New("its stdin is closed")
	errLongLine    = fmt.Errorf("a terminal in line mode drops the end of a line over %d bytes; send shorter lines, use a file, or run without pty", maxTypedLine)
)

// An input is a command's stdin: one queue of things to write, in front of the
// writer for a pipe, a terminal or WSL. Each entry of the queue is a goroutine
// that waits for the one before it, so the order holds whatever becomes of any
// of them. Its methods are safe for concurrent use.
type input struct {
	file   *os.File
	writer inputWriter
	open   context.Context // ends at close
	cancel context.CancelFunc

	queueMu sync.Mutex
	last    <-chan struct{} // closed when the queue's last entry is done; nil at first

	writeMu sync.Mutex // held during a write, so that close does not race with it
	ended   bool       // end-of-file was sent for good
	feeding bool       // feed is writing, piece by piece; only the queue's current entry uses it
}

// An inputWriter puts input into the form that one kind of stdin takes.
type inputWriter interface {
	// prepare sees a whole piece of input before any of it is written. It returns
	// the bytes to write, as many as it was given, or refuses them. continues is
	// set for a later piece of the same text.
	prepare(data []byte, continues bool) ([]byte, error)
	io.Writer
	// end sends end-of-file, and reports whether more input may follow it.
	end() (staysOpen bool, err error)
}

// A delivery says how many bytes the command's stdin took, and why not all.
type delivery struct {
	sent int
	err  error
}

func newInput(file *os.File, writer inputWriter) *input {
	in := &input{file: file, writer: writer}
	in.open, in.cancel = context.WithCancel(context.Background())
	return in
}

// close interrupts any write, and closes our end. What is still queued fails.
func (in *input) close() {
	in.cancel()
	in.writeMu.Lock()
	defer in.writeMu.Unlock()
	in.ended = true
	in.file.Close()
}

func (in *input) enqueue(work func()) {
	in.queueMu.Lock()
	defer in.queueMu.Unlock()
	ahead := in.last
	in.last = spawn(func() {
		if ahead != nil {
			<-ahead
		}
		work()
	})
}

// send queues data, and then end-of-file if it is the last, and returns at once.
// The channel gets one delivery: when all is written, or when ctx has ended,
// after which no more of data is written.
func (in *input) send(ctx context.Context, data []byte, last bool) <-chan delivery {
	outcome := make(chan delivery, 1)
	stopWatchingContext := context.AfterFunc(ctx, func() { outcome <- delivery{0, ctx.Err()} })
	in.enqueue(func() {
		if stopWatchingContext() { // false if ctx ended while this was in the queue
			outcome <- in.deliver(ctx, data, last)
		}
	})
	return outcome
}

// feed queues the request's own input, which may be nil, and then end-of-file if
// it is the last. Nothing waits for it: a source may block for ever, but only
// the command line has such a source, and it exits with its one job.
func (in *input) feed(source io.Reader, last bool, note func(string, ...any)) {
	if file, ok := source.(*os.File); ok {
		source = blockingFile{file}
	}
	in.enqueue(func() {
		in.feeding = true
		for buffer, err := make([]byte, 32<<10), error(nil); source != nil && err == nil; {
			var n int
			n, err = source.Read(buffer)
			if err = cmp.Or(in.deliver(in.open, buffer[:n], false).err, err); err != nil && err != io.EOF && err != errInputClosed {
				note("The input was cut short: %v.", err)
			}
		}
		if in.feeding = false; last {
			in.endForEveryReader()
		}
	})
}

// endForEveryReader sends end-of-file to a command that is not interactive. On a
// terminal that is a key, which one read uses up, so it is typed again and again.
func (in *input) endForEveryReader() {
	keys, isTerminal := in.writer.(*keyboard)
	if !isTerminal {
		in.deliver(in.open, nil, true)
		return
	}
	for !closesWithin(in.open.Done(), retypeEOF) {
		if !keys.pty.hasUnreadInput() {
			in.deliver(in.open, nil, true)
		}
	}
}

// deliver writes one entry of the queue, and gives up when ctx ends.
func (in *input) deliver(ctx context.Context, data []byte, last bool) (d delivery) {
	in.writeMu.Lock()
	defer in.writeMu.Unlock()
	if in.ended {
		return delivery{0, errInputClosed}
	}
	if data, d.err = in.writer.prepare(data, in.feeding); d.err != nil {
		return d
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.open, cancel)()
	interruptibly(ctx, in.file, func() {
		for d.sent < len(data) && d.err == nil {
			var n int
			n, d.err = in.writer.Write(data[d.sent:min(d.sent+inputChunk, len(data))])
			d.sent += n
		}
		if last && d.err == nil {
			var staysOpen bool
			staysOpen, d.err = in.writer.end()
			in.ended = !staysOpen && d.err == nil
		}
	})
	switch {
	case d.err == nil:
	case ctx.Err() != nil && in.open.Err() == nil:
		d.err = ctx.Err()
	default:
		d.err = errInputClosed
	}
	return d
}

// A pipeWriter writes input as it is.
type pipeWriter struct{ *os.File }

func (pipeWriter) prepare(data []byte, _ bool) ([]byte, error) { return data, nil }
func (w pipeWriter) end() (bool, error)                        { return false, w.Close() }

// A lifelineWriter writes input as the lines that wslWrapper decodes. It never
// closes the pipe, since that would stop the command.
type lifelineWriter struct{ file *os.File }

func (lifelineWriter) prepare(data []byte, _ bool) ([]byte, error) { return data, nil }

func (w lifelineWriter) Write(data []byte) (int, error) {
	return writeEncoded(w.file, frameInput(data), len(data))
}

func (w lifelineWriter) end() (bool, error) {
	_, err := w.file.WriteString(endOfInput)
	return false, err
}

// writeEncoded writes the encoded form of size bytes, and returns how many of
// those went. After an error that is an estimate.
func writeEncoded(file *os.File, encoded []byte, size int) (int, error) {
	if n, err := file.Write(encoded); err != nil {
		return min(n, size), err
	}
	return size, nil
}

// A keyboard types input on a terminal.
type keyboard struct {
	pty     *pty
	line    typedLine
	midLine atomic.Bool // the last key was not Enter
	// applicationKeys is set while the program wants ESC O A, not ESC [ A, for the up key.
	applicationKeys atomic.Bool
}

func (k *keyboard) prepare(data []byte, continues bool) ([]byte, error) {
	k.line.afterCR = k.line.afterCR && continues // a newline in the next call is an Enter of its own
	if preview := k.line; k.pty.inLineMode() && preview.overruns(data) {
		return nil, errLongLine
	}
	if k.applicationKeys.Load() {
		for _, key := range []byte("ABCDHF") {
			data = bytes.ReplaceAll(data, []byte{escape, '[', key}, []byte{escape, 'O', key})
		}
	}
	return data, nil
}

func (k *keyboard) Write(data []byte) (int, error) {
	keys := k.line.keys(data)
	k.midLine.Store(k.line.length > 0)
	if !k.pty.inLineMode() {
		k.line.length = 0 // each key goes straight to the program, so no line builds up
	}
	return writeEncoded(k.pty.keyboard, keys, len(data))
}

func (k *keyboard) end() (bool, error) {
	keys := endOfFileKeys
	if k.line.length > 0 && k.pty.inLineMode() {
		keys += keys // the first only hands over the unfinished line
	}
	k.line = typedLine{}
	_, err := k.pty.keyboard.WriteString(keys)
	return true, err
}

// A typedLine follows the line that is being typed on a terminal.
type typedLine struct {
	length  int // bytes since the last Enter
	afterCR bool
}

// keys returns data with each newline, or CRLF, as Enter.
func (t *typedLine) keys(data []byte) []byte {
	keys := make([]byte, 0, len(data))
	for _, b := range data {
		if b != '\n' {
			keys = append(keys, b)
		} else if !t.afterCR {
			keys = append(keys, '\r')
		}
		t.step(b)
	}
	return keys
}

func (t *typedLine) step(b byte) {
	t.afterCR = b == '\r'
	switch t.length++; b {
	case '\r', '\n', 'C' - '@', 'D' - '@', 'U' - '@':
		t.length = 0
	case deleteByte:
		t.length = max(0, t.length-2)
	}
}

// overruns reports whether typing data would make a line too long for line mode.
func (t *typedLine) overruns(data []byte) bool {
	for _, b := range data {
		if t.step(b); t.length > maxTypedLine {
			return true
		}
	}
	return false
}

// checkTypable refuses input that has a line too long for a terminal, before
// anything runs. A source that cannot be read twice, such as a pipe, is checked
// later, as it is typed.
func checkTypable(source io.Reader) error {
	seeker, ok := source.(io.ReadSeeker)
	if file, isFile := source.(*os.File); !ok || isFile && !isRegular(file) {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	var t typedLine
	for buffer := make([]byte, readSize); err == nil; {
		var n int
		if n, err = seeker.Read(buffer); t.overruns(buffer[:n]) {
			return fmt.Errorf("stdin: %w", errLongLine)
		}
	}
	_, err = seeker.Seek(start, io.SeekStart)
	return err
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
