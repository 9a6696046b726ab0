package main

import (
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

// This file opens a command's pipes or terminal, and reads its output.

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
	child    [3]*os.File // the command's stdin, stdout and stderr, unless it has a terminal
	borrowed *os.File    // a file in child that belongs to our caller, or nil
	outputs  []*outputPipe
	input    *input // nil if we write nothing to the command
	pty      *pty   // nil unless the command has a terminal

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
		p.outputs = append(p.outputs, &outputPipe{stream: s, file: ours})
	}
	return nil
}

// openInput opens a pipe for the command's stdin.
func (p *pipes) openInput() error {
	theirs, ours, err := os.Pipe()
	if err == nil {
		p.child[0] = theirs
		p.input = newInput(ours, nil)
	}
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

// closeChildEnds closes our copies of the command's files. It may be called more than once.
func (p *pipes) closeChildEnds() {
	for _, file := range p.child {
		if file != p.borrowed {
			file.Close()
		}
	}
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

// interruptibly runs use in a goroutine, and waits for it. Once ctx is done, its reads and writes
// of file fail. The file can be used again afterwards.
func interruptibly(ctx context.Context, file *os.File, use func()) {
	used := spawn(use)
	select {
	case <-used:
	case <-ctx.Done():
		interruptUntil(used, file)
		<-used
	}
}

// areSameFile reports whether a and b are the same file, as on a terminal or after 2>&1. Either
// may be nil. Windows gives pipes and consoles no identity, so there any two of them count as the same.
func areSameFile(a, b *os.File) bool {
	first, _ := a.Stat()
	second, _ := b.Stat()
	return os.SameFile(first, second)
}
