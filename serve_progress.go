package main

import (
	"bytes"
	"cmp"
	"fmt"
	"sync"
	"time"
)

// This file sends progress notifications while a call waits.

const (
	// progressInterval is the shortest time between two progress notifications.
	progressInterval = 100 * time.Millisecond
	// maxProgressBytes is the largest batch of lines in one notification.
	maxProgressBytes = 8 << 10
	// maxLiveBacklog is how many bytes of lines may wait to be sent. If a command writes faster,
	// lines are left out of the notifications. That does not affect the call's result.
	maxLiveBacklog = 64 << 10
	// heartbeatInterval is the time between notifications when there are no lines to send. They keep
	// the client from giving up on a quiet call.
	heartbeatInterval = 5 * time.Second
)

// A liveLines buffers the output lines that have not yet been sent as progress notifications.
// It is safe for concurrent use.
type liveLines struct {
	mu      sync.Mutex
	lines   []byte
	skipped int // how many bytes were dropped since the last batch
}

// add appends lines. If more than maxLiveBacklog bytes are already waiting, it drops those first.
func (b *liveLines) add(lines []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lines) > maxLiveBacklog {
		b.skipped += len(b.lines)
		b.lines = b.lines[:0]
	}
	b.lines = append(b.lines, lines...)
}

// next removes and returns the next batch of lines, or "" if there is none.
func (b *liveLines) next() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var batch []byte
	if b.skipped > 0 {
		batch = fmt.Appendf(batch, "[... %d bytes skipped ...]\n", b.skipped)
	}
	lines := clip(b.lines, maxProgressBytes-len(batch))
	lines = lines[:cmp.Or(lastLineStart(lines), len(lines))]
	b.lines = b.lines[len(lines):]
	b.skipped = 0
	return string(bytes.TrimSuffix(append(batch, lines...), []byte{'\n'}))
}

// reportProgress sends progress notifications until stop is called. They carry the lines
// in c.unsent. When there are none, the latest line of j is sent as a heartbeat; j may be nil.
// Nothing is sent at the end, because a client may drop a notification that arrives with the response.
func (c *toolCall) reportProgress(j *job) (stop func()) {
	if c.progress == nil {
		return func() {}
	}
	stopped := make(chan struct{})
	done := spawn(func() {
		for sent := time.Now(); !closesWithin(stopped, progressInterval); {
			message := c.unsent.next()
			if message == "" && time.Since(sent) >= heartbeatInterval {
				message = cmp.Or(j.latestLine(), "running, with no new output")
			}
			if message != "" {
				c.progress(message)
				sent = time.Now()
			}
		}
	})
	return func() {
		close(stopped)
		<-done
	}
}
