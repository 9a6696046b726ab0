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

// This file writes a command's input, to a pipe or as keys on a terminal.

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

// An input is a command's stdin. It writes pieces one at a time, in the order in which they were
// queued. Its methods enqueue, send and close are safe for concurrent use.
type input struct {
	file     *os.File
	keyboard *keyboard // nil unless file is a terminal
	// isLifeline is set under WSL, where closing file tells wslWrapper to stop the command. So file
	// stays open, and both the input and end-of-file are encoded as lines that wslWrapper decodes.
	isLifeline bool

	open   context.Context // done once close is called
	cancel context.CancelFunc
	ended  bool // end-of-file was sent on a pipe

	mu   sync.Mutex
	idle <-chan struct{} // closed once all the work that is queued so far is done; guarded by mu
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
	in := &input{file: file, keyboard: keys, idle: spawn(func() {})}
	in.open, in.cancel = context.WithCancel(context.Background())
	return in
}

// enqueue runs work in a goroutine, after all the work that was queued before. It returns a channel
// that is closed when work has returned.
func (in *input) enqueue(work func()) <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	earlier := in.idle
	in.idle = spawn(func() {
		<-earlier
		work()
	})
	return in.idle
}

// close interrupts any write, and closes our end. The pieces that are still queued fail.
func (in *input) close() {
	in.cancel()
	<-in.enqueue(func() { in.file.Close() })
}

// send queues a piece, and returns at once. The channel receives one delivery, when the piece has
// been written or ctx is done. After ctx is done, no more of the piece is written.
func (in *input) send(ctx context.Context, piece inputPiece) <-chan delivery {
	outcome := make(chan delivery, 1)
	stopWatchingContext := context.AfterFunc(ctx, func() { outcome <- delivery{0, ctx.Err()} })
	in.enqueue(func() {
		if stopWatchingContext() { // false if ctx ended while the piece was in the queue
			outcome <- in.deliver(ctx, piece)
		}
	})
	return outcome
}

// copyFrom writes all of source to the command. It is not an error if the command closes its stdin first.
func (in *input) copyFrom(source io.Reader) error {
	if file, ok := source.(*os.File); ok {
		source = blockingFile{file}
	}
	// A read of source may block for ever, and close must not wait for it, so each read has a
	// goroutine of its own. The last one may never end. Only `shellproxy run` has such a source, and
	// it exits after one command.
	for buffer := make([]byte, readSize); ; {
		var n int
		var readErr error
		select {
		case <-spawn(func() { n, readErr = source.Read(buffer) }):
		case <-in.open.Done():
			return nil
		}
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
