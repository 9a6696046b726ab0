package main

import (
	"context"
	"os"
	"testing"
)

// awaitGuard has nothing to wait for: a Job Object guards a command from its start.
func awaitGuard(*testing.T, int, int) {}

// A cancellation may come before, during or after the start of a read.
func TestRunInterruptsAPipe(t *testing.T) {
	reader, writer, err := os.Pipe()
	check(err)
	defer reader.Close()
	defer writer.Close()
	for range 100 {
		ctx, cancel := context.WithCancel(context.Background())
		go cancel()
		interruptibly(ctx, reader, func() { _, err = reader.Read(make([]byte, 1)) })
		equal(t, "the read failed", err != nil, true)
	}
	writer.WriteString("still usable")
	n, ended := readWaiting(reader, make([]byte, 100))
	equal(t, "bytes", n, len("still usable"))
	equal(t, "ended", ended, false)
}
