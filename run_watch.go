package main

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"time"
)

// This file waits for a job's unread output to match a pattern, or to pause.

const (
	// pause is the silence after which new output counts as complete.
	pause = 200 * time.Millisecond
	// watchPoll is how often a watch looks at the output. Matching there, and not
	// as the text goes by, keeps a slow pattern from slowing the command.
	watchPoll = 20 * time.Millisecond

	// A pattern sees the output in pieces of matchPiece bytes, each after the last
	// matchOverlap bytes of the one before, so that a match can span two pieces.
	matchPiece   = 128 << 10
	matchOverlap = 16 << 10
)

// A condition is what a read waits for, beside the job's end.
type condition struct {
	until      *regexp.Regexp // if not nil, that the output matches this
	pause      bool           // that there is new output, and then silence
	afterInput bool           // only what the job writes from now on counts
}

// A watch follows an output's unread text for one condition. It belongs to one goroutine.
type watch struct {
	condition
	output *output
	began  time.Time
	seen   int64 // the output's count of writes when it was last searched, or -1
	places [2]searchPlace
}

// A searchPlace is how far one stream has been searched.
type searchPlace struct {
	text    *spool
	offset  int64
	overlap []byte
}

func (o *output) watch(c condition) *watch {
	return &watch{condition: c, output: o, began: time.Now(), seen: -1}
}

// wait reports whether the condition was met before ctx ended or jobDone was closed.
func (w *watch) wait(ctx context.Context, jobDone <-chan struct{}) bool {
	poll := time.NewTicker(watchPoll)
	defer poll.Stop()
	for {
		over := isClosed(jobDone) || ctx.Err() != nil
		if w.until != nil && (!w.afterInput || w.hasNews()) && w.matches(ctx) {
			return true
		}
		if w.pause && w.output.silence() >= pause && (!w.afterInput || time.Since(w.began) >= pause) && w.hasNews() {
			return true
		}
		if over {
			return false
		}
		select {
		case <-jobDone:
		case <-ctx.Done():
		case <-poll.C:
		}
	}
}

// hasNews reports whether the job has written any text since the last read.
func (w *watch) hasNews() bool {
	o := w.output
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writes > o.readUpTo && slices.ContainsFunc([]stream{stdout, stderr}, func(s stream) bool {
		return o.unread[s].size > 0 || len(o.pending(s)) > 0
	})
}

// matches searches all that has come since its last call, unless ctx ends first.
func (w *watch) matches(ctx context.Context) bool {
	w.output.mu.Lock()
	writes := w.output.writes
	w.output.mu.Unlock()
	if writes == w.seen {
		return false
	}
	// The streams take turns, so that a flood on one cannot hide the other. A
	// wait that is over still gets a look at as much as a reply can hold.
	for more, searched := [2]bool{true, true}, 0; more[stdout] || more[stderr]; searched += matchPiece {
		if ctx.Err() != nil && searched > maxReply {
			return false
		}
		for s := range more {
			var text []byte
			if more[s] {
				text, more[s] = w.nextPiece(stream(s))
			}
			if len(text) > 0 && w.until.Match(text) {
				return true
			}
		}
	}
	w.seen = writes
	return false
}

// nextPiece returns the next text to search, and whether more is waiting.
func (w *watch) nextPiece(s stream) (text []byte, more bool) {
	o := w.output
	o.mu.Lock()
	defer o.mu.Unlock()
	p := &w.places[s]
	if p.text != o.unread[s] { // at first, or after another call's read
		*p = searchPlace{text: o.unread[s]}
	}
	if lost := p.text.lost(); p.offset >= lost.start {
		p.offset = max(p.offset, lost.end)
	}
	piece := p.text.bytes(span{p.offset, min(p.offset+matchPiece, p.text.size)})
	text = slices.Concat(p.overlap, piece)
	p.offset, p.overlap = p.offset+int64(len(piece)), text
	if len(text) > matchOverlap {
		p.overlap = text[len(text)-matchOverlap:]
		p.overlap = p.overlap[bytes.IndexByte(p.overlap[:matchOverlap/2], '\n')+1:] // so that ^ is a line's start
	}
	if p.offset == p.text.size {
		return append(text, o.pending(s)...), false
	}
	if whole := lineStart(text); len(text)-whole < len(p.overlap) {
		text = text[:whole] // so that $ is a line's end
	}
	return text, true
}
