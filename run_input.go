package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// This file writes a command's input: one queue, in front of a pipe or a terminal's keyboard.

const (
	// inputChunk is how much is written at once. It is also the precision with
	// which we can say, on Windows, how much of its input a command took.
	inputChunk = 4 << 10
	// retypeEOF is how soon the next reader of a terminal gets its own end-of-file.
	retypeEOF = 100 * time.Millisecond
	// consoleQuiet is how long a console must rest on an empty row before it gets end-of-file.
	consoleQuiet = 500 * time.Millisecond
	// maxTypedLine is what a terminal in line mode keeps of a line, on macOS.
	maxTypedLine = 1023
)

var (
	errInputClosed = errors.New("its stdin is closed")
	errAtPrompt    = errors.New("the program is at a prompt, which would take it for an answer")
	errLongLine    = fmt.Errorf("a terminal in line mode drops the end of a line over %d bytes; "+
		"send shorter lines, use a file, or run without pty", maxTypedLine)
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
}

// An inputWriter puts input into the form that one kind of stdin takes.
type inputWriter interface {
	// prepare sees a whole piece of input before any of it is written. It returns
	// the bytes to write, as many as it was given, or refuses them.
	prepare(inputPiece) ([]byte, error)
	io.Writer
	// end sends end-of-file, and reports whether more input may follow it.
	end(ctx context.Context) (staysOpen bool, err error)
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

// enqueue runs work once all earlier work is done.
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

// An inputPiece is one entry of the queue.
type inputPiece struct {
	data      []byte
	continues bool   // it is a later piece of the same text
	isLast    bool   // end-of-file follows it
	written   func() // if not nil, it is called once all of the piece is written
	accepted  func() // if not nil, it is called just before the piece is written; never if that is refused
}

// send queues a piece, and returns at once. The channel gets one delivery: when
// all is written, or when ctx has ended, after which no more of the piece is written.
func (in *input) send(ctx context.Context, piece inputPiece) <-chan delivery {
	outcome := make(chan delivery, 1)
	stopWatchingContext := context.AfterFunc(ctx, func() { outcome <- delivery{0, ctx.Err()} })
	in.enqueue(func() {
		if stopWatchingContext() { // false if ctx ended while this was in the queue
			outcome <- in.deliver(ctx, piece)
		}
	})
	return outcome
}

// feed queues the request's own input, which may be nil. Nothing waits for it: a
// source may block for ever, but only the command line has such a source, and it
// exits with its one command.
func (in *input) feed(source io.Reader, note func(string, ...any)) {
	if source == nil {
		return
	}
	if file, ok := source.(*os.File); ok {
		source = blockingFile{file}
	}
	in.enqueue(func() {
		buffer := make([]byte, readSize/2)
		var err error
		for err == nil {
			var n int
			n, err = source.Read(buffer)
			err = cmp.Or(in.deliver(in.open, inputPiece{data: buffer[:n], continues: true}).err, err)
		}
		if err != io.EOF && err != errInputClosed {
			note("The input was cut short: %v.", err)
		}
	})
}

// endForEveryReader queues end-of-file for a command that is not interactive. On
// a Unix terminal that is a key, which one read uses up, so it is typed again and
// again. On a console it is a line, which is typed once, and only after other input.
func (in *input) endForEveryReader() {
	in.enqueue(func() {
		keys, isTerminal := in.writer.(*keyboard)
		switch {
		case !isTerminal, keys.console != nil && keys.wasUsed.Load():
			in.deliver(in.open, inputPiece{isLast: true})
		case keys.console == nil:
			for !closesWithin(in.open.Done(), retypeEOF) {
				if !keys.pty.hasUnreadInput() {
					in.deliver(in.open, inputPiece{isLast: true})
				}
			}
		}
	})
}

// deliver writes one piece, and gives up when ctx ends.
func (in *input) deliver(ctx context.Context, piece inputPiece) (d delivery) {
	in.writeMu.Lock()
	defer in.writeMu.Unlock()
	if in.ended {
		return delivery{0, errInputClosed}
	}
	data, err := in.writer.prepare(piece)
	if err != nil {
		return delivery{0, err}
	}
	if piece.accepted != nil {
		piece.accepted()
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
		if piece.isLast && d.err == nil {
			var staysOpen bool
			staysOpen, d.err = in.writer.end(ctx)
			in.ended = !staysOpen && d.err == nil
		}
	})
	if piece.written != nil && d.err == nil {
		piece.written()
	}
	switch {
	case d.err == nil, d.err == errAtPrompt:
	case ctx.Err() != nil && in.open.Err() == nil:
		d.err = ctx.Err()
	default:
		d.err = errInputClosed
	}
	return d
}

// A pipeWriter writes input as it is.
type pipeWriter struct{ *os.File }

func (pipeWriter) prepare(piece inputPiece) ([]byte, error) { return piece.data, nil }
func (w pipeWriter) end(context.Context) (bool, error)      { return false, w.Close() }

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
	wasUsed atomic.Bool // something has been typed
	// console is nil except on Windows, where it shows the terminal.
	console *output
	// applicationKeys is set while the program wants ESC O A, not ESC [ A, for the up key.
	applicationKeys atomic.Bool
}

func (k *keyboard) prepare(piece inputPiece) ([]byte, error) {
	data := piece.data
	if trial := k.line; k.pty.inLineMode() && trial.overruns(data) {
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

func (k *keyboard) Write(data []byte) (int, error) {
	keys := k.line.keys(data)
	k.midLine.Store(k.line.length > 0)
	k.wasUsed.Store(true)
	if !k.pty.inLineMode() {
		k.line.length = 0 // each key goes straight to the program, so no line builds up
	}
	return writeEncoded(k.pty.keyboard, keys, len(data))
}

// awaitEmptyRow returns once the console has taken what was typed, and shows no
// prompt. To a prompt, its end-of-file is a line like any other: a yes, or a password.
func (k *keyboard) awaitEmptyRow(ctx context.Context) error {
	for !closesWithin(ctx.Done(), consoleQuiet) {
		seen := k.console.scene()
		hasRead := seen.hasText || !k.wasUsed.Load() // a console echoes a line as it is read
		if hasRead && seen.onEmptyRow && seen.silence >= consoleQuiet {
			return nil
		}
	}
	return errAtPrompt
}

func (k *keyboard) end(ctx context.Context) (bool, error) {
	if k.console != nil {
		if err := k.awaitEmptyRow(ctx); err != nil {
			return true, err
		}
	}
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

// overruns reports whether typing data would make a line too long for line mode.
func (t *typedLine) overruns(data []byte) bool {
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
		if t.overruns(buffer[:n]) {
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
