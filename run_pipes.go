package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// This file is our end of a command's files: the pipes or the terminal, and the
// goroutines that read its output. What writes its input is in run_input.go.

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
	pty       *pty      // nil unless the command has a terminal
	keyboard  *keyboard // the writer of input, on a terminal
}

// connect opens the files for a request. After an error, close must be called all the same.
func (p *pipes) connect(req request, way link) error {
	if req.terminal {
		return p.connectTerminal(req.stdin)
	}
	if err := p.connectPipes(req, way); err != nil {
		return fmt.Errorf("cannot connect to the command: %w; run fewer at once", err)
	}
	return nil
}

func (p *pipes) connectPipes(req request, way link) error {
	give := func(fd int, file *os.File) {
		p.child[fd] = file
		p.childEnds = append(p.childEnds, file)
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
	file, isFile := req.stdin.(*os.File)
	switch {
	case way.needsInputPipe(), req.interactive, req.stdin != nil && !isFile:
		theirs, ours, err := os.Pipe()
		if err != nil {
			return err
		}
		give(0, theirs)
		p.input = newInput(ours, way.inputWriter(ours))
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
	p.pty, err = openPTY()
	if err != nil {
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
	isOpen := func(pipe *outputPipe) bool { return !pipe.ended }
	return !p.isConsole() && slices.ContainsFunc(p.outputs, isOpen)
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

// readers are the goroutines that copy a command's pipes to its outputs, one for each pipe.
type readers struct {
	halt func()
	done chan struct{} // closed when all have returned: they were halted, or every pipe has ended
}

func (x *execution) startReaders() *readers {
	ctx, halt := context.WithCancel(context.Background())
	r := &readers{halt, make(chan struct{})}
	var running atomic.Int32
	running.Store(int32(len(x.pipes.outputs)))
	for _, pipe := range x.pipes.outputs {
		go func() {
			interruptibly(ctx, pipe.file, func() { x.copyPipe(ctx, pipe) })
			if running.Add(-1) == 0 {
				halt()
				close(r.done)
			}
		}()
	}
	return r
}

// copyPipe reads a pipe until it ends, or ctx does.
func (x *execution) copyPipe(ctx context.Context, pipe *outputPipe) {
	buffer := make([]byte, 1<<10) // most commands say little
	for !pipe.ended && ctx.Err() == nil {
		n, err := pipe.file.Read(buffer)
		x.write(pipe.stream, buffer[:n])
		pipe.ended = err != nil && ctx.Err() == nil
		if n == len(buffer) && n < readSize {
			buffer = make([]byte, readSize)
		}
	}
}

// write passes bytes from the command to every output. If one fails, the command is stopped.
func (x *execution) write(s stream, data []byte) {
	if s == x.pipes.last().stream {
		data = x.link.filterStderr(data)
	}
	x.writeFiltered(s, data)
}

// writeFiltered is write for bytes that are known to be the command's own.
func (x *execution) writeFiltered(s stream, data []byte) {
	for _, o := range x.outputs {
		if err := o.write(s, data); err != nil {
			x.stop(err)
		}
	}
}

// finishReading ends the readers once the shell has gone. Its children get a
// moment to finish writing, and then whatever is in the pipes is taken.
func (x *execution) finishReading(ctx context.Context, r *readers) {
	if x.pipes.isConsole() { // it draws its last frame as it closes
		closesWithin(r.done, lingerLimit)
	}
	x.linger(ctx, r)
	r.halt()
	<-r.done
	for _, pipe := range x.pipes.outputs {
		x.emptyPipe(pipe)
	}
}

// linger returns when the pipes have ended, or the shell's children have had their moment.
func (x *execution) linger(ctx context.Context, r *readers) {
	began := time.Now()
	atExit := x.output().activity()
	for wait := lingerSilence; wait > 0; {
		if closesWithin(r.done, max(wait, time.Millisecond)) || ctx.Err() != nil {
			return
		}
		now := x.output().activity()
		isFlood := now.bytes-atExit.bytes > lingerBytes
		if isFlood && time.Since(began) > lingerLimit {
			return
		}
		wait = min(lingerSilence-now.silence, lingerLimit-(now.elapsed-atExit.elapsed))
	}
}

// emptyPipe takes what is in a pipe now, without waiting for more.
func (x *execution) emptyPipe(pipe *outputPipe) {
	if pipe.ended {
		return
	}
	buffer := make([]byte, readSize)
	for taken := 0; taken <= maxPipe; {
		n, ended := readWaiting(pipe.file, buffer)
		pipe.ended = ended
		if n == 0 {
			return
		}
		x.write(pipe.stream, buffer[:n])
		taken += n
	}
}
