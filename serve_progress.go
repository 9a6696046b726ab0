package main

import (
	"bytes"
	"cmp"
	"fmt"
	"sync"
	"time"
)

const (
	// Live lines go out in batches of maxProgress bytes, one in each progressGap at most.
	progressGap = 100 * time.Millisecond
	maxProgress = 8 << 10
	// maxBacklog is how far live lines may fall behind a flood; the result has the rest.
	maxBacklog = 64 << 10
	// heartbeat keeps a client from giving up on a quiet call.
	heartbeat = 5 * time.Second
)

// A backlog holds the lines that are yet to be sent as progress.
type backlog struct {
	mu      sync.Mutex
	lines   []byte
	skipped int
}

func (b *backlog) Write(lines []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lines = append(b.lines, lines...); len(b.lines) > maxBacklog {
		kept := lastLines(b.lines, maxBacklog/2)
		b.skipped += len(b.lines) - len(kept)
		b.lines = append(b.lines[:0], kept...)
	}
	return len(lines), nil
}

// next returns the next batch, or "". It may be called on nil.
func (b *backlog) next() string {
	if b == nil {
		return ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var batch []byte
	if b.skipped > 0 {
		batch = fmt.Appendf(batch, "[... %d bytes skipped ...]\n", b.skipped)
	}
	lines := clip(b.lines, maxProgress-len(batch))
	lines = lines[:cmp.Or(lineStart(lines), len(lines))]
	b.lines, b.skipped = b.lines[len(lines):], 0
	return string(bytes.TrimSuffix(append(batch, lines...), []byte{'\n'}))
}

// reportProgress tells the client of a job until stop returns: its live lines if
// there is a backlog, and in any case that it is still there. Nothing is sent at
// the end, since a client may drop what comes together with the response.
func reportProgress(send func(string), j *job, live *backlog) (stop func()) {
	if send == nil {
		return func() {}
	}
	gap := heartbeat
	if live != nil {
		gap = progressGap
	}
	stopped := make(chan struct{})
	done := spawn(func() {
		for sent := time.Now(); !closesWithin(stopped, gap); {
			message := live.next()
			if message == "" && time.Since(sent) >= heartbeat {
				message = cmp.Or(j.currentLine(), "running, with no output yet")
			}
			if message != "" {
				send(message)
				sent = time.Now()
			}
		}
	})
	return func() {
		close(stopped)
		<-done
	}
}
