package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// exitPatience is how long we outlive a signal: enough to stop every
	// command, but not to wait for a stdout that no one reads.
	exitPatience = 3 * time.Second
	// readerPoll is how often we look whether our stdout still has a reader.
	readerPoll = 500 * time.Millisecond
)

// An interruption is a signal that we received, as the cause of a stop.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string {
	return fmt.Sprintf("shellproxy received signal %d (%v)", int(i.signal), i.signal)
}

func (i interruption) status() int {
	return statusSignal + int(i.signal)
}

// A brokenOutlet is the failure of our own stdout, as the cause of a stop.
type brokenOutlet struct{ error }

func (b brokenOutlet) Error() string {
	return fmt.Sprintf("shellproxy cannot write to its stdout (%v)", withoutPath(b.error))
}

// An outlet is a stream of ours. It reports its first failure, and drops the rest.
type outlet struct {
	file   *os.File
	fail   func(error)
	failed bool
}

func (o *outlet) Write(p []byte) (int, error) {
	if o.failed || len(p) == 0 {
		return len(p), nil
	}
	if _, err := o.file.Write(p); err != nil {
		o.failed = true
		o.fail(brokenOutlet{err})
	}
	return len(p), nil
}

// supervised runs work with a context that a signal or a broken stdout ends, and
// returns that cause, if there was one. If work is stuck after a signal, it is
// abandoned, and the caller must exit.
func (h host) supervised(work func(ctx context.Context, stdout *outlet)) (abandoned bool, cause error) {
	// All are caught, never ignored: commands would inherit that, and `yes | head` would fail.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	done := spawn(func() { work(ctx, &outlet{file: h.stdout, fail: cancel}) })
	poll := time.NewTicker(readerPoll)
	defer poll.Stop()
	var impatient <-chan time.Time
	for {
		select {
		case <-done:
			return false, context.Cause(ctx)
		case <-impatient:
			return true, context.Cause(ctx)
		case <-poll.C:
			if hasLostReader(h.stdout) {
				cancel(brokenOutlet{syscall.EPIPE})
			}
		case sig := <-signals:
			// SIGPIPE may be about a command's stdin; a write says whose it was.
			if sig != syscall.SIGPIPE && impatient == nil {
				cancel(interruption{sig.(syscall.Signal)})
				impatient = time.After(exitPatience)
			}
		}
	}
}

// statusAfter returns the exit status, or the error, for a cause from supervised.
func statusAfter(cause error) (int, error) {
	var signalled interruption
	var broken brokenOutlet
	switch {
	case errors.As(cause, &signalled):
		return signalled.status(), nil
	case errors.As(cause, &broken) && errors.Is(broken.error, syscall.EPIPE):
		return interruption{syscall.SIGPIPE}.status(), nil // quietly, as in `| head`
	}
	return statusFailed, cause
}
