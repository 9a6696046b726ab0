package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// This file is our end of a command's pipes or terminal. The first half reads the
// command's output, and the second half writes its input.

// After the shell has exited, its children get a short time to finish writing. It is long enough
// for `>(tee log)`, and short enough that `server &` returns quickly.
const (
	lingerSilence = 250 * time.Millisecond // the longest wait for the next write
	lingerLimit   = time.Second            // the longest wait in total
	// Time in which we are blocked on writing our own output does not count towards these limits.
	// Once the children have written lingerBytes, it does count towards lingerLimit. Otherwise a
	// child that never stops writing could delay the result for ever.
	lingerBytes = 16 << 20
)

const (
	readSize    = 64 << 10 // the usual capacity of a pipe
	maxPipeSize = 1 << 20  // the largest capacity that a pipe can be given
)

// An outputPipe is our end of one stream.
type outputPipe struct {
	stream stream
	file   *os.File
	ended  bool // it was read to its end, so no process holds the other end
}

// pipes are the files between us and a command.
type pipes struct {
	child     [3]*os.File // the command's stdin, stdout and stderr, unless it has a terminal
	childEnds []*os.File  // the files in child that we opened; closed once the command has started
	outputs   []*outputPipe
	input     *input // nil if we write nothing to the command
	pty       *pty   // nil unless the command has a terminal

	write func(stream, []byte) // receives the data that is read from outputs
	clock stopwatch

	stopReaders func()
	readersDone chan struct{} // closed when the readers have been stopped, or every pipe has ended
}

// openOutputs opens the pipes for the command's stdout and stderr. last is the stream on which
// stderr arrives: if it is stdout, the two share one pipe.
func (p *pipes) openOutputs(last stream) error {
	for s := range last + 1 {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		p.child[1+s] = theirs
		p.child[2] = theirs // stderr is the last pipe that is opened
		p.childEnds = append(p.childEnds, theirs)
		p.outputs = append(p.outputs, &outputPipe{stream: s, file: ours})
	}
	return nil
}

// openInput opens a pipe for the command's stdin.
func (p *pipes) openInput() error {
	theirs, ours, err := os.Pipe()
	if err == nil {
		p.child[0] = theirs
		p.childEnds = append(p.childEnds, theirs)
		p.input = newInput(ours, nil)
	}
	return err
}

// openNullInput makes the null device the command's stdin. That is better than an
// empty pipe, which rg would search in place of the directory.
func (p *pipes) openNullInput() (err error) {
	p.child[0], err = os.Open(os.DevNull)
	p.childEnds = append(p.childEnds, p.child[0])
	return err
}

// openTerminal opens a terminal for the command. stdin, which may be nil, is the input that will be
// typed later. Here it is only checked for lines that are too long.
func (p *pipes) openTerminal(stdin io.Reader) (err error) {
	p.pty, err = openPTY()
	if err != nil {
		return fmt.Errorf("cannot open a terminal: %w; run the command without pty", err)
	}
	p.outputs = []*outputPipe{{stream: stdout, file: p.pty.master}}
	p.input = newInput(p.pty.keyboard, &keyboard{pty: p.pty})
	if p.pty.inLineMode() {
		return checkTypable(stdin)
	}
	return nil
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
	isOpen := func(pipe *outputPipe) bool { return !pipe.ended }
	return !p.isConsole() && slices.ContainsFunc(p.outputs, isOpen)
}

// outputFiles returns our ends of the command's stdout and stderr.
func (p *pipes) outputFiles() (files []*os.File) {
	for _, pipe := range p.outputs {
		files = append(files, pipe.file)
	}
	return files
}

// isConsole reports whether the output comes from a Windows pseudo-console. The console, not the
// command, holds the other end of that pipe, and keeps it open for a while after being closed.
func (p *pipes) isConsole() bool {
	return p.pty != nil && runtime.GOOS == "windows"
}

// startReaders starts a goroutine for each pipe, which copies it to p.write.
func (p *pipes) startReaders() {
	ctx, stop := context.WithCancel(context.Background())
	p.stopReaders = stop
	p.readersDone = make(chan struct{})
	var running atomic.Int32
	running.Store(int32(len(p.outputs)))
	for _, pipe := range p.outputs {
		go func() {
			interruptibly(ctx, pipe.file, func() { p.copyPipe(ctx, pipe) })
			if running.Add(-1) == 0 {
				close(p.readersDone)
			}
		}()
	}
}

// copyPipe copies a pipe to p.write until the pipe ends or ctx is done.
func (p *pipes) copyPipe(ctx context.Context, pipe *outputPipe) {
	buffer := make([]byte, 1<<10) // most commands write little, so start small
	for !pipe.ended && ctx.Err() == nil {
		n, err := readPastEIO(pipe.file.Read, buffer)
		if n > 0 {
			p.clock.countWrite(n)
			p.write(pipe.stream, buffer[:n])
			p.clock.countWrite(0) // the time spent in p.write does not count as silence
		}
		pipe.ended = err != nil && ctx.Err() == nil
		if n == len(buffer) && n < readSize {
			buffer = make([]byte, readSize)
		}
	}
}

// readPastEIO calls read, and calls it once more after EIO. That error is how a terminal ends, but
// the kernel may still have been passing on the last bytes.
func readPastEIO(read func([]byte) (int, error), buffer []byte) (int, error) {
	n, err := read(buffer)
	if errors.Is(err, syscall.EIO) {
		return read(buffer)
	}
	return n, err
}

// finishReading stops the readers after the shell has exited. It gives the shell's children a short
// time to finish writing, and then reads whatever is left in the pipes.
func (p *pipes) finishReading(ctx context.Context) {
	if p.isConsole() { // a console draws its last frame as it closes
		closesWithin(p.readersDone, lingerLimit)
	}
	p.linger(ctx)
	p.stopReaders()
	<-p.readersDone
	for _, pipe := range p.outputs {
		for taken := 0; !pipe.ended && taken <= maxPipeSize; {
			buffer := make([]byte, readSize)
			var n int
			n, pipe.ended = readAvailable(pipe.file, buffer)
			if n == 0 {
				break
			}
			p.write(pipe.stream, buffer[:n])
			taken += n
		}
	}
}

// linger waits until the pipes have ended, or the shell's children have used up lingerSilence or
// lingerLimit. It returns early if it finds that ctx is done.
func (p *pipes) linger(ctx context.Context) {
	began := time.Now()
	atExit := p.clock.activity()
	for wait := lingerSilence; wait > 0; {
		if closesWithin(p.readersDone, max(wait, time.Millisecond)) || ctx.Err() != nil {
			return
		}
		now := p.clock.activity()
		isFlood := now.bytes-atExit.bytes > lingerBytes
		if isFlood && time.Since(began) > lingerLimit {
			return
		}
		wait = min(lingerSilence-now.silence, lingerLimit-(now.elapsed-atExit.elapsed))
	}
}

// A stopwatch times a command's output. It is paused while we are blocked on writing our own
// output, since the command cannot write then either. It is safe for concurrent use.
type stopwatch struct {
	mu        sync.Mutex
	began     time.Time     // the start time, plus the length of all pauses
	paused    time.Time     // when the current pause began, or zero
	lastWrite time.Duration // the elapsed time at the last write
	bytes     int64
}

// An activity is how much a command has written, and when.
type activity struct {
	bytes   int64
	elapsed time.Duration // since its start
	silence time.Duration // since its last write
}

func (w *stopwatch) activity() activity {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.elapsed()
	return activity{w.bytes, now, now - w.lastWrite}
}

// elapsed returns the time since the start, without pauses. The caller holds w.mu.
func (w *stopwatch) elapsed() time.Duration {
	return cmp.Or(w.paused, time.Now()).Sub(w.began)
}

func (w *stopwatch) countWrite(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes += int64(size)
	w.lastWrite = w.elapsed()
}

func (w *stopwatch) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused = time.Now()
}

func (w *stopwatch) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.began = w.began.Add(time.Since(w.paused))
	w.paused = time.Time{}
}

// interruptibly calls use, and makes its reads and writes of file fail once ctx is done. The file
// can be used again afterwards.
func interruptibly(ctx context.Context, file *os.File, use func()) {
	used := make(chan struct{})
	restored := make(chan struct{})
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

// A blockingFile wraps one of our own standard streams, and waits when a read or write returns
// EAGAIN. Another process that shares the stream may make it non-blocking at any time, as Node
// does.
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
		written += n
		if !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		waitUntilWritable(f.file)
	}
}

const (
	// inputChunk is how much is written at once. It is also the precision with
	// which we can say, on Windows, how much of its input a command took.
	inputChunk = 4 << 10
	// eofInterval is how often end-of-file is typed again, for the next program that reads the terminal.
	eofInterval = 100 * time.Millisecond
	// consoleIdleTime is how long a Windows console must be silent, with its cursor on an empty
	// row, before end-of-file is typed.
	consoleIdleTime = 500 * time.Millisecond
	// maxTypedLine is the longest line that a terminal in line mode accepts. This is the limit on
	// macOS, and we apply it on Linux too.
	maxTypedLine = 1023
)

var (
	errInputClosed = errors.New("its stdin is closed")
	errAtPrompt    = errors.New("the program is at a prompt, which would take it for an answer")
	errLongLine    = fmt.Errorf("a terminal in line mode drops the end of a line over %d bytes; "+
		"send shorter lines, use a file, or run without pty", maxTypedLine)
)

// An input is a command's stdin: a queue of pieces, and one goroutine that writes them
// in order. Its methods send and close are safe for concurrent use.
type input struct {
	file     *os.File
	keyboard *keyboard // nil unless file is a terminal
	// isLifeline is set under WSL, where closing file tells wslWrapper to stop the command. So file
	// stays open, and both the input and end-of-file are encoded as lines that wslWrapper decodes.
	isLifeline bool

	queue  *queue[func()]
	open   context.Context // done once close is called
	cancel context.CancelFunc
	writer sync.WaitGroup
	ended  bool // end-of-file was sent on a pipe
}

// An inputPiece is input that is written as a unit, with no other input in between.
type inputPiece struct {
	data           []byte
	isContinuation bool   // data continues the text of the previous piece
	isLast         bool   // end-of-file follows it
	beforeWrite    func() // if not nil, called just before the piece is written, unless it is refused
}

// A delivery is the result of writing a piece: how many bytes were written, and any error.
type delivery struct {
	sent int
	err  error
}

func newInput(file *os.File, keys *keyboard) *input {
	in := &input{file: file, keyboard: keys, queue: newQueue[func()](math.MaxInt)}
	in.open, in.cancel = context.WithCancel(context.Background())
	return in
}

// start starts the goroutine that writes the input. It calls first, and then writes the queued pieces.
func (in *input) start(first func()) {
	in.writer.Add(1)
	go func() {
		first()
		for write := range in.queue.all {
			write()
		}
		in.writer.Done()
	}()
}

// close interrupts any write, and closes our end. The pieces that are still queued fail.
func (in *input) close() {
	in.cancel()
	in.queue.close()
	in.writer.Wait()
	in.file.Close()
}

// send queues a piece, and returns at once. The channel receives one delivery, when the piece has
// been written or ctx is done. After ctx is done, no more of the piece is written.
func (in *input) send(ctx context.Context, piece inputPiece) <-chan delivery {
	outcome := make(chan delivery, 1)
	stopWatchingContext := context.AfterFunc(ctx, func() { outcome <- delivery{0, ctx.Err()} })
	write := func() {
		if stopWatchingContext() { // false if ctx ended while the piece was in the queue
			outcome <- in.deliver(ctx, piece)
		}
	}
	if !in.queue.put(write, 0) {
		write() // which reports that the input is closed
	}
	return outcome
}

// copyFrom writes all of source to the command. It is not an error if the command closes its stdin first.
func (in *input) copyFrom(source io.Reader) error {
	if file, ok := source.(*os.File); ok {
		source = blockingFile{file}
	}
	// A read of source may block for ever, and close must not wait for it, so a separate goroutine
	// reads it. That goroutine may never end. Only `shellproxy run` has such a source, and it exits
	// after one command.
	relay, relayEnd := io.Pipe()
	context.AfterFunc(in.open, func() { relay.Close() })
	go func() {
		_, err := io.Copy(relayEnd, source)
		relayEnd.CloseWithError(err)
	}()
	for buffer := make([]byte, readSize); ; {
		n, readErr := relay.Read(buffer)
		written := in.deliver(in.open, inputPiece{data: buffer[:n], isContinuation: true})
		switch err := cmp.Or(written.err, readErr); err {
		case nil:
		case io.EOF, errInputClosed:
			return nil
		default:
			return err
		}
	}
}

// sendEOFToEveryReader sends end-of-file to a command that is not interactive. A pipe needs it only
// once. On a Unix terminal, end-of-file is a key that one read consumes, so it is typed repeatedly
// until the input is closed. On a Windows console it is a line, which is typed once, and only if
// other input was typed before.
func (in *input) sendEOFToEveryReader() {
	switch k := in.keyboard; {
	case k == nil, k.consoleIsIdle != nil && k.wasUsed.Load():
		in.deliver(in.open, inputPiece{isLast: true})
	case k.consoleIsIdle == nil:
		for !closesWithin(in.open.Done(), eofInterval) {
			if !k.pty.hasUnreadInput() {
				in.deliver(in.open, inputPiece{isLast: true})
			}
		}
	}
}

// deliver writes one piece, and gives up when ctx is done.
func (in *input) deliver(ctx context.Context, piece inputPiece) (d delivery) {
	if in.open.Err() != nil || in.ended {
		return delivery{0, errInputClosed}
	}
	data := piece.data
	if in.keyboard != nil {
		data, d.err = in.keyboard.prepare(piece)
		if d.err != nil {
			return d
		}
	}
	if piece.beforeWrite != nil {
		piece.beforeWrite()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.open, cancel)()
	interruptibly(ctx, in.file, func() {
		for d.sent < len(data) && d.err == nil {
			chunk := data[d.sent:min(d.sent+inputChunk, len(data))]
			var n int
			n, d.err = in.file.Write(in.encode(chunk))
			// n counts encoded bytes, so after an error it is only an estimate.
			if d.err == nil || n > len(chunk) {
				n = len(chunk)
			}
			d.sent += n
		}
		if piece.isLast && d.err == nil {
			d.err = in.sendEOF(ctx)
		}
	})
	switch {
	case d.err == nil, d.err == errAtPrompt:
	case ctx.Err() != nil && in.open.Err() == nil:
		d.err = ctx.Err()
	default:
		d.err = errInputClosed
	}
	return d
}

// encode returns data in the form that in.file takes.
func (in *input) encode(data []byte) []byte {
	switch {
	case in.keyboard != nil:
		return in.keyboard.keys(data)
	case in.isLifeline:
		return frameInput(data)
	}
	return data
}

// sendEOF sends end-of-file. Only a terminal takes more input afterwards.
func (in *input) sendEOF(ctx context.Context) (err error) {
	switch {
	case in.keyboard != nil:
		return in.keyboard.typeEOF(ctx)
	case in.isLifeline:
		_, err = in.file.WriteString(endOfInput)
	default:
		err = in.file.Close()
	}
	in.ended = err == nil
	return err
}

// A keyboard turns input into keys for a terminal.
type keyboard struct {
	pty     *pty
	line    typedLine
	midLine atomic.Bool // the last key was not Enter
	wasUsed atomic.Bool // something has been typed
	// applicationKeys is set while the program wants ESC O A, not ESC [ A, for the up key.
	applicationKeys atomic.Bool
	// consoleIsIdle is nil except on Windows. It reports whether the console has read what was
	// typed, and shows no prompt.
	consoleIsIdle func() bool
}

// prepare returns a piece's data with the cursor keys in the form that the program wants, or refuses the piece.
func (k *keyboard) prepare(piece inputPiece) ([]byte, error) {
	data := piece.data
	trial := k.line // a copy, since overflows changes it
	if k.pty.inLineMode() && trial.overflows(data) {
		return nil, errLongLine
	}
	// A CR and a LF are one Enter only if they belong to the same text.
	k.line.afterCR = k.line.afterCR && piece.isContinuation
	if k.applicationKeys.Load() {
		for _, key := range []byte("ABCDHF") {
			data = bytes.ReplaceAll(data, []byte{escape, '[', key}, []byte{escape, 'O', key})
		}
	}
	return data, nil
}

// keys returns data with each LF or CRLF replaced by Enter (CR), and records that it was typed.
func (k *keyboard) keys(data []byte) (keys []byte) {
	for _, b := range data {
		if b != '\n' {
			keys = append(keys, b)
		} else if !k.line.afterCR {
			keys = append(keys, '\r')
		}
		k.line.step(b)
	}
	k.midLine.Store(k.line.length > 0)
	k.wasUsed.Store(true)
	if !k.pty.inLineMode() {
		k.line.length = 0 // each key goes straight to the program, so no line builds up
	}
	return keys
}

// typeEOF types end-of-file. On a Windows console, end-of-file is a line like any other, which a
// prompt would accept as a yes or a password. So on Windows typeEOF first waits until no prompt is
// shown.
func (k *keyboard) typeEOF(ctx context.Context) error {
	for isReady := k.consoleIsIdle == nil; !isReady; isReady = k.consoleIsIdle() {
		if closesWithin(ctx.Done(), consoleIdleTime) {
			return errAtPrompt
		}
	}
	keys := endOfFileKeys
	if k.line.length > 0 && k.pty.inLineMode() {
		keys += keys // the first Ctrl-D only passes the unfinished line to the program
	}
	k.line = typedLine{}
	_, err := k.pty.keyboard.WriteString(keys)
	return err
}

// A typedLine tracks the line that is being typed on a terminal.
type typedLine struct {
	length  int  // bytes since the last Enter
	afterCR bool // the last byte was a CR
}

// step updates t for one typed byte.
func (t *typedLine) step(b byte) {
	t.afterCR = b == '\r'
	t.length++
	switch b {
	case '\r', '\n', 'C' - '@', 'D' - '@', 'U' - '@': // Enter, Ctrl-C, Ctrl-D and Ctrl-U
		t.length = 0
	case deleteByte:
		t.length = max(0, t.length-2) // this byte, and the byte that it erases
	}
}

// overflows steps through data, and reports whether a line becomes longer than maxTypedLine.
func (t *typedLine) overflows(data []byte) bool {
	for _, b := range data {
		t.step(b)
		if t.length > maxTypedLine {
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
	file, isFile := source.(*os.File)
	if !ok || isFile && !isRegular(file) {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	var t typedLine
	for buffer := make([]byte, readSize); err == nil; {
		var n int
		n, err = seeker.Read(buffer)
		if t.overflows(buffer[:n]) {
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

// An echoMode says whether typed input will appear in the output, and what puts it there.
type echoMode int

const (
	noEcho       echoMode = iota // a pipe, or a terminal that hides a password
	terminalEcho                 // the terminal shows each line as it is typed
	programEcho                  // the program gets each key, and may show the line itself
)
