package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

// After the shell has exited, its children get this long to finish writing:
// enough for `>(tee log)`, and little to wait for `server &`.
const (
	lingerSilence = 250 * time.Millisecond
	lingerLimit   = time.Second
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

// An output is our end of a stream.
type output struct {
	stream stream
	file   *os.File
	ended  bool // no process holds the other end
}

// wiring is the files between us and a command.
type wiring struct {
	child     [3]*os.File // its stdin, stdout and stderr
	childEnds []*os.File  // those of them that we opened for it alone
	outputs   []*output
	input     *input // nil if we write nothing to it
	pty       *pty   // nil on pipes
}

func (w *wiring) connect(req request, lifeline bool) error {
	if req.terminal {
		return w.connectTerminal(req.stdin)
	}
	if err := w.connectPipes(req, lifeline); err != nil {
		return fmt.Errorf("cannot connect to the command: %w; run fewer at once", err)
	}
	return nil
}

func (w *wiring) connectPipes(req request, lifeline bool) error {
	give := func(fd int, file *os.File) {
		w.child[fd], w.childEnds = file, append(w.childEnds, file)
	}
	for s := range stderr + 1 {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		give(1+int(s), theirs)
		w.outputs = append(w.outputs, &output{stream: s, file: ours})
	}
	switch file, isFile := req.stdin.(*os.File); {
	case lifeline, req.interactive, req.stdin != nil && !isFile:
		theirs, ours, err := os.Pipe()
		if err != nil {
			return err
		}
		give(0, theirs)
		w.input = newInput(ours, nil, lifeline)
	case isFile:
		w.child[0] = file
	default: // not an empty pipe, which rg would search in place of the directory
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		give(0, null)
	}
	return nil
}

func (w *wiring) connectTerminal(stdin io.Reader) (err error) {
	if err := checkTypable(stdin); err != nil {
		return err
	}
	if w.pty, err = openPTY(); err != nil {
		return fmt.Errorf("cannot open a terminal: %w; run the command without pty", err)
	}
	w.child = [3]*os.File{w.pty.slave, w.pty.slave, w.pty.slave}
	w.outputs = []*output{{stream: stdout, file: w.pty.master}}
	w.input = newInput(w.pty.keyboard, w.pty, false)
	return nil
}

func (w *wiring) closeChildEnds() {
	for _, file := range w.childEnds {
		file.Close()
	}
	w.childEnds = nil
}

func (w *wiring) close() {
	w.closeChildEnds()
	w.pty.closeSlave()
	if w.input != nil {
		w.input.hangUp()
	}
	for _, out := range w.outputs {
		out.file.Close()
	}
}

// held reports whether a process can still write. No reading may be under way.
func (w *wiring) held() bool {
	return slices.ContainsFunc(w.outputs, func(out *output) bool { return !out.ended })
}

// interruptibly runs use, and makes its reads and writes of file fail once ctx
// has ended. The file can be used again afterwards.
func interruptibly(ctx context.Context, file *os.File, use func()) {
	used, restored := make(chan struct{}), make(chan struct{})
	callOff := context.AfterFunc(ctx, func() {
		interruptUntil(used, file)
		close(restored)
	})
	use()
	close(used)
	if !callOff() {
		<-restored
	}
}

// reading is the goroutines that pass a job's output to its recorders.
type reading struct {
	halt func()
	done chan struct{} // closed when they were halted, or every output has ended
}

func (j *job) startReading() *reading {
	ctx, halt := context.WithCancel(context.Background())
	r := &reading{halt, make(chan struct{})}
	var pumps sync.WaitGroup
	for _, out := range j.wires.outputs {
		pumps.Add(1)
		go func() {
			defer pumps.Done()
			interruptibly(ctx, out.file, func() { j.pump(ctx, out) })
		}()
	}
	go func() {
		pumps.Wait()
		halt()
		close(r.done)
	}()
	return r
}

func (j *job) pump(ctx context.Context, out *output) {
	buffer := make([]byte, 1<<10) // most commands say little
	for !out.ended && ctx.Err() == nil {
		n, err := out.file.Read(buffer)
		j.record(out.stream, buffer[:n])
		out.ended = err != nil && ctx.Err() == nil
		if n == len(buffer) && n < readSize {
			buffer = make([]byte, readSize)
		}
	}
}

func (j *job) record(s stream, data []byte) {
	if len(data) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, rec := range j.recorders {
		rec.write(s, data)
	}
	j.lastOutput.Store(int64(j.age()))
}

// linger ends the reading once the shell has gone. However slow our own reader
// is, it takes all that the shell wrote.
func (j *job) linger(ctx context.Context, r *reading) {
	end := j.age() + lingerLimit
	for wait := lingerSilence; wait > 0; wait = min(lingerSilence-j.silence(), end-j.age()) {
		if closesWithin(r.done, wait) || ctx.Err() != nil {
			break
		}
	}
	r.halt()
	<-r.done
	for _, out := range j.wires.outputs {
		j.sweep(out)
	}
}

// sweep takes what is in a pipe now, without waiting for more.
func (j *job) sweep(out *output) {
	if out.ended {
		return
	}
	buffer := make([]byte, readSize)
	for taken := 0; taken <= maxPipe; {
		n, ended := readWaiting(out.file, buffer)
		if out.ended = ended; n == 0 {
			return
		}
		j.record(out.stream, buffer[:n])
		taken += n
	}
}
