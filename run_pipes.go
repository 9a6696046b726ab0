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

// An outputPipe is our end of one stream.
type outputPipe struct {
	stream stream
	file   *os.File
	ended  bool // it was read to its end, so no process holds the other end
}

// pipes are the files between us and a command.
type pipes struct {
	child     [3]*os.File // the command's stdin, stdout and stderr, unless it has a terminal
	childEnds []*os.File  // the files in child that we opened, and close once the command has started
	outputs   []*outputPipe
	input     *input // nil if we write nothing to the command
	pty       *pty   // nil unless the command has a terminal

	write func(stream, []byte) // takes what the readers read
	clock stopwatch

	stopReaders func()
	readersDone chan struct{} // closed when the readers were halted, or every pipe has ended
}

// openOutputs opens a pipe for each of the streams from stdout to last. If last is stdout, stderr shares its pipe.
func (p *pipes) openOutputs(last stream) error {
	for s := range last + 1 {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		p.child[1+s] = theirs
		p.child[2] = theirs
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

// openTerminal opens a terminal on which stdin, which may be nil, is going to be typed.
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

// isConsole reports whether the output comes from a Windows pseudo-console. Then
// it is the console that holds the pipe, for a while after it was closed.
func (p *pipes) isConsole() bool {
	return p.pty != nil && runtime.GOOS == "windows"
}

// startReaders starts a goroutine for each pipe, which copies it to p.write.
func (p *pipes) startReaders() {
	ctx, halt := context.WithCancel(context.Background())
	p.stopReaders = halt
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

// copyPipe reads a pipe until it ends, or ctx does.
func (p *pipes) copyPipe(ctx context.Context, pipe *outputPipe) {
	buffer := make([]byte, 1<<10) // most commands say little
	for !pipe.ended && ctx.Err() == nil {
		n, err := pipe.file.Read(buffer)
		if n > 0 {
			p.clock.countWrite(n)
			p.write(pipe.stream, buffer[:n])
			p.clock.countWrite(0) // slow cleaning is not silence
		}
		pipe.ended = err != nil && ctx.Err() == nil
		if n == len(buffer) && n < readSize {
			buffer = make([]byte, readSize)
		}
	}
}

// finishReading ends the readers once the shell has gone. Its children get a
// moment to finish writing, and then whatever is in the pipes is taken.
func (p *pipes) finishReading(ctx context.Context) {
	if p.isConsole() { // it draws its last frame as it closes
		closesWithin(p.readersDone, lingerLimit)
	}
	p.linger(ctx)
	p.stopReaders()
	<-p.readersDone
	for _, pipe := range p.outputs {
		for taken := 0; !pipe.ended && taken <= maxPipe; {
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

// linger returns when the pipes have ended, or the shell's children have had their moment.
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

// A stopwatch times a command's output. It is paused while we wait for our own
// reader, since the command cannot write then. It is safe for concurrent use.
type stopwatch struct {
	mu        sync.Mutex
	began     time.Time // moved on by each pause
	paused    time.Time // zero while it runs
	lastWrite time.Duration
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

// elapsed is called with the lock held.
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

// interruptibly runs use, and makes its reads and writes of file fail once ctx
// has ended. The file can be used again afterwards.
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
	// eofInterval is how soon the next reader of a terminal gets its own end-of-file.
	eofInterval = 100 * time.Millisecond
	// consoleIdleTime is how long a console must rest on an empty row before it gets end-of-file.
	consoleIdleTime = 500 * time.Millisecond
	// maxTypedLine is what a terminal in line mode keeps of a line, on macOS.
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
	// isLifeline is set under WSL. The input then goes as the lines that wslWrapper
	// decodes, and file stays open, since closing it would stop the command.
	isLifeline bool

	queue  *queue[func()]
	open   context.Context // ends at close
	cancel context.CancelFunc
	writer sync.WaitGroup
	ended  bool // end-of-file was sent on a pipe
}

// An inputPiece is input that is written in one go.
type inputPiece struct {
	data        []byte
	continues   bool   // it is a later piece of the same text
	isLast      bool   // end-of-file follows it
	beforeWrite func() // if not nil, it is called just before the piece is written; never if the piece is refused
}

// A delivery says how many bytes the command's stdin took, and why not all.
type delivery struct {
	sent int
	err  error
}

func newInput(file *os.File, keys *keyboard) *input {
	in := &input{file: file, keyboard: keys, queue: newQueue[func()](math.MaxInt)}
	in.open, in.cancel = context.WithCancel(context.Background())
	return in
}

// start starts the writer. It calls first, and then writes the pieces that are sent.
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

// send queues a piece, and returns at once. The channel gets one delivery: when
// all is written, or when ctx has ended, after which no more of the piece is written.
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

// copyFrom writes all of source, and returns why it could not, unless the command has closed its stdin.
func (in *input) copyFrom(source io.Reader) error {
	if file, ok := source.(*os.File); ok {
		source = blockingFile{file}
	}
	// A read of source may block for ever, and close must not wait for it. Only the command
	// line has such a source, and it exits with its one command.
	relay, relayEnd := io.Pipe()
	context.AfterFunc(in.open, func() { relay.Close() })
	go func() {
		_, err := io.Copy(relayEnd, source)
		relayEnd.CloseWithError(err)
	}()
	for buffer := make([]byte, readSize); ; {
		n, err := relay.Read(buffer)
		switch err = cmp.Or(in.deliver(in.open, inputPiece{data: buffer[:n], continues: true}).err, err); err {
		case nil:
		case io.EOF, errInputClosed:
			return nil
		default:
			return err
		}
	}
}

// sendEOFToEveryReader sends end-of-file to a command that is not interactive. On a Unix
// terminal that is a key, which one read uses up, so it is typed again and again.
// On a Windows console it is a line, which is typed once, and only after other input.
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

// deliver writes one piece, and gives up when ctx ends.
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
			if d.err == nil || n > len(chunk) { // n counts encoded bytes, so after an error it is an estimate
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
	// consoleIsIdle is nil except on Windows. It reports whether the console has taken
	// what was typed, and shows no prompt.
	consoleIsIdle func() bool
}

// prepare returns a piece's data with the cursor keys in the form that the program wants, or refuses the piece.
func (k *keyboard) prepare(piece inputPiece) ([]byte, error) {
	data := piece.data
	if trial := k.line; k.pty.inLineMode() && trial.overflows(data) {
		return nil, errLongLine
	}
	k.line.afterCR = k.line.afterCR && piece.continues // a newline in the next call is an Enter of its own
	if k.applicationKeys.Load() {
		for _, key := range []byte("ABCDHF") {
			data = bytes.ReplaceAll(data, []byte{escape, '[', key}, []byte{escape, 'O', key})
		}
	}
	return data, nil
}

// keys returns data with each newline, or CRLF, as Enter.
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

// typeEOF types end-of-file. On a Windows console that is a line like any other, which a prompt
// would take for a yes or a password. So there it first waits until no prompt is shown.
func (k *keyboard) typeEOF(ctx context.Context) error {
	for isReady := k.consoleIsIdle == nil; !isReady; isReady = k.consoleIsIdle() {
		if closesWithin(ctx.Done(), consoleIdleTime) {
			return errAtPrompt
		}
	}
	keys := endOfFileKeys
	if k.line.length > 0 && k.pty.inLineMode() {
		keys += keys // the first only hands over the unfinished line
	}
	k.line = typedLine{}
	_, err := k.pty.keyboard.WriteString(keys)
	return err
}

// A typedLine follows the line that is being typed on a terminal.
type typedLine struct {
	length  int // bytes since the last Enter
	afterCR bool
}

// step follows one byte that is typed.
func (t *typedLine) step(b byte) {
	t.afterCR = b == '\r'
	t.length++
	switch b {
	case '\r', '\n', 'C' - '@', 'D' - '@', 'U' - '@':
		t.length = 0
	case deleteByte:
		t.length = max(0, t.length-2)
	}
}

// overflows reports whether typing data would make a line too long for line mode.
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

// An echoMode is whether what is typed will appear in the output.
type echoMode int

const (
	noEcho       echoMode = iota // a pipe, or a terminal that hides a password
	terminalEcho                 // the terminal shows each line as it is typed
	programEcho                  // the program gets each key, and may show the line itself
)
