package main

import (
	"context"
	"os"
)

// This file is the seam between a command's life and WSL, whose shell runs on
// another system, behind wslWrapper.

// A link is the way to a shell.
type link interface {
	// needsInputPipe reports whether stdin must be a pipe of ours, even with no input.
	needsInputPipe() bool
	// inputWriter returns the writer for our end of that pipe.
	inputWriter(pipe *os.File) inputWriter
	// filterStderr returns the bytes from the shell's stderr that are the command's own.
	filterStderr(data []byte) []byte
	// stop ends the processes that our own system cannot reach.
	stop(x *execution)
	// finish is called after the last output, with the reason if the command was stopped.
	finish(x *execution, stopped error)
}

func newLink(l launch, call invocation) link {
	if l.lifeline {
		return &wslLink{wslReports{prefix: []byte(reportPrefix + call.tag)}}
	}
	return directLink{}
}

// A directLink is the way to a shell that is our own child, and adds nothing.
type directLink struct{}

func (directLink) needsInputPipe() bool                  { return false }
func (directLink) inputWriter(pipe *os.File) inputWriter { return pipeWriter{pipe} }
func (directLink) filterStderr(data []byte) []byte       { return data }
func (directLink) stop(*execution)                       {}
func (directLink) finish(*execution, error)              {}

// A wslLink is the way to a shell in WSL. The wrapper's stdin is a lifeline,
// which also carries the input, and its stderr has reports for us.
type wslLink struct {
	reports wslReports // it belongs to the reader of stderr, while that runs
}

func (*wslLink) needsInputPipe() bool                  { return true }
func (*wslLink) inputWriter(pipe *os.File) inputWriter { return lifelineWriter{pipe} }
func (w *wslLink) filterStderr(data []byte) []byte     { return w.reports.filter(data) }

// stop closes the lifeline, and gives the wrapper time for its SIGTERM and its SIGKILL.
func (*wslLink) stop(x *execution) {
	x.pipes.input.close()
	closesWithin(x.exited, stopGrace+stopGrace/2)
}

// finish turns what the wrapper has or has not reported into notes.
func (w *wslLink) finish(x *execution, stopped error) {
	x.writeFiltered(x.pipes.last().stream, w.reports.partial)
	failed := stopped == errTimeout || stopped == nil && x.exit.code != 0
	switch {
	case !w.reports.started && failed:
		x.note("WSL did not get as far as starting the command, so its default distribution may be broken. " +
			"Set shell to cmd or pwsh to do without it.")
	case w.reports.leftChild && stopped == nil:
		x.note("Something was left running in the background. WSL closes its output when the shell exits, so it ends " +
			"at its next write unless that is redirected. To follow it, run it without & and set background.")
	}
}

// A lifelineWriter writes input as the lines that wslWrapper decodes. It never
// closes the pipe, since that would stop the command.
type lifelineWriter struct{ file *os.File }

func (lifelineWriter) prepare(piece inputPiece) ([]byte, error) { return piece.data, nil }

func (w lifelineWriter) Write(data []byte) (int, error) {
	return writeEncoded(w.file, frameInput(data), len(data))
}

func (w lifelineWriter) end(context.Context) (bool, error) {
	_, err := w.file.WriteString(endOfInput)
	return false, err
}
