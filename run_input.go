package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"
)

const (
	// inputChunk is how much is written at once, and so how exactly we can say
	// on Windows what a job took.
	inputChunk = 4 << 10
	// retypeEOF is how soon the next reader of a terminal gets its own end-of-file.
	retypeEOF = 100 * time.Millisecond
)

var errInputClosed = errors.New("its stdin is closed")

// An input is our end of a command's stdin.
type input struct {
	file     *os.File
	pty      *pty // nil on a pipe
	lifeline bool // see wslGuard

	hungUp context.Context
	cancel context.CancelFunc

	// One sender at a time holds the turn, and with it the fields below.
	turn   chan struct{}
	closed bool
	typed  typist

	unentered atomic.Bool // the last thing typed was not Enter
}

func newInput(file *os.File, terminal *pty, lifeline bool) *input {
	in := &input{file: file, pty: terminal, lifeline: lifeline, turn: make(chan struct{}, 1)}
	in.hungUp, in.cancel = context.WithCancel(context.Background())
	return in
}

// hangUp closes our end, whatever is being sent.
func (in *input) hangUp() {
	in.cancel()
	in.turn <- struct{}{}
	in.closed = true
	in.file.Close()
	<-in.turn
}

// send writes data, and then end-of-file if it is the last. It gives up when ctx
// ends, and returns how many bytes the command's stdin took.
func (in *input) send(ctx context.Context, data []byte, last bool) (int, error) {
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
		return in.sendInTurn(ctx, data, last)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (in *input) sendInTurn(ctx context.Context, data []byte, last bool) (sent int, err error) {
	if in.closed {
		return 0, errInputClosed
	}
	switch trial := in.typed; {
	case in.pty == nil:
	case !in.pty.inLineMode():
		defer func() { in.typed.column = 0 }() // each key goes to the program, and into no line
	case trial.overruns(data):
		return 0, errLongLine
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.hungUp, cancel)()
	interruptibly(ctx, in.file, func() {
		for sent < len(data) && err == nil {
			var n int
			n, err = in.write(data[sent:min(sent+inputChunk, len(data))])
			sent += n
		}
		if last && err == nil {
			err = in.end()
		}
	})
	switch {
	case err == nil:
		if in.closed && !in.lifeline {
			in.file.Close()
		}
		return sent, nil
	case ctx.Err() != nil && in.hungUp.Err() == nil:
		return sent, ctx.Err()
	}
	return sent, errInputClosed
}

func (in *input) write(data []byte) (int, error) {
	wire := data
	if in.lifeline {
		wire = frameInput(data)
	} else if in.pty != nil {
		wire = in.typed.keys(data)
		in.unentered.Store(in.typed.column > 0)
	}
	n, err := in.file.Write(wire)
	if err == nil {
		return len(data), nil
	}
	return min(n, len(data)), err
}

// end sends end-of-file. A terminal has a key for that, and stays open.
func (in *input) end() (err error) {
	switch {
	case in.pty != nil:
		keys := "\x04"
		if in.typed.column > 0 && in.pty.inLineMode() {
			keys += keys // the first only hands over the unfinished line
		}
		in.typed = typist{}
		_, err = in.file.WriteString(keys)
	case in.lifeline:
		in.closed = true
		_, err = in.file.WriteString(endOfInput)
	default:
		in.closed = true
	}
	return err
}

// feed sends the request's own input, in the background.
func (j *job) feed(source io.Reader) {
	in := j.wires.input
	if in == nil {
		return
	}
	if source == nil {
		source = bytes.NewReader(nil)
	}
	if given, ok := source.(*bytes.Reader); ok {
		// Taking the turn now puts this input before any that is sent later.
		in.turn <- struct{}{}
		go func() {
			data, _ := io.ReadAll(given)
			in.sendInTurn(in.hungUp, data, false)
			<-in.turn
			j.endInput()
		}()
		return
	}
	// Nothing waits for this goroutine, since the source may block for ever.
	// Only the command line has such a source, and it exits with its one job.
	go func() {
		if _, err := io.Copy(sender{in}, source); err != nil && !errors.Is(err, errInputClosed) {
			j.note("The input was cut short: %v.", err)
		}
		j.endInput()
	}()
}

type sender struct{ *input }

func (s sender) Write(data []byte) (int, error) {
	return s.send(context.Background(), data, false)
}

// endInput tells a command that no one will talk to that its input is over.
func (j *job) endInput() {
	in := j.wires.input
	if j.interactive {
		return
	}
	if in.pty == nil {
		in.send(in.hungUp, nil, true)
		return
	}
	for !closesWithin(in.hungUp.Done(), retypeEOF) {
		if !in.pty.hasUnreadInput() {
			in.send(in.hungUp, nil, true)
		}
	}
}
