package main

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
)

// These tests cover writing a command's input.

func TestRunTyping(t *testing.T) {
	k := keyboard{pty: new(pty)}
	equal(t, "keys", string(k.keys([]byte("a\nb\r")))+string(k.keys([]byte("\n\n\x03"))), "a\rb\r\r\x03")
	var typed typedLine
	line := []byte(strings.Repeat("x", maxTypedLine))
	holds(t, "a full line fits", !typed.overflows(line), string(line))
	holds(t, "one more byte overflows", typed.overflows(line[:1]), typed)
	holds(t, "a corrected line fits", !new(typedLine).overflows(append(line, deleteByte, 'y')), string(line))
}

func TestRunInputKeepsItsOrderWhenASendGivesUp(t *testing.T) {
	theirs, ours, err := os.Pipe()
	check(err)
	defer theirs.Close()
	in := newInput(ours, nil)
	defer in.close()
	background := context.Background()
	cancellable, giveUp := context.WithCancel(background)
	in.send(background, inputPiece{data: []byte(strings.Repeat("x", 2*maxPipeSize) + "A")}) // it blocks the queue
	in.send(background, inputPiece{data: []byte("B")})
	third := in.send(cancellable, inputPiece{data: []byte("C")})
	for line := range strings.Lines(numberedLines(100)) {
		in.send(background, inputPiece{data: []byte(line)})
	}
	in.send(background, inputPiece{data: []byte("D"), isLast: true})
	giveUp()
	equal(t, "the send that gave up", <-third, delivery{0, context.Canceled})
	equal(t, "input", strings.ReplaceAll(string(must(io.ReadAll(theirs))), "x", ""), "AB"+numberedLines(100)+"D")
}
