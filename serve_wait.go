package main

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"
)

const (
	defaultReadWait seconds = 10
	// firstOutputWait is how long a background command's call waits at most.
	firstOutputWait seconds = 1
	// pause is the silence after which new output counts as complete.
	pause = 200 * time.Millisecond
	// readPoll is how often a read looks at the output. Matching there, and not
	// as the text goes by, keeps a slow pattern from slowing the command.
	readPoll = 20 * time.Millisecond

	// until sees the output in pieces of matchPiece bytes, each after the last
	// matchOverlap bytes of the one before, so a match can be as long as that.
	matchPiece   = 128 << 10
	matchOverlap = 16 << 10
)

// A read says what a call waits for, beside the job's end.
type read struct {
	began      time.Time
	limit      time.Duration
	until      *regexp.Regexp
	untilPause bool
	afterInput bool // only what the job does from now on is an answer
}

func (s *server) newRead(a arguments, wait seconds) read {
	if s.settings.Wait > 0 {
		wait = min(wait, s.settings.Wait)
	}
	return read{began: time.Now(), limit: wait.duration(), until: a.until, untilPause: a.until == nil && a.readWait == nil}
}

func (s *server) firstRead(a arguments) read {
	if a.until == nil {
		return s.newRead(a, firstOutputWait)
	}
	return s.newRead(a, defaultReadWait)
}

func (s *server) laterRead(a arguments) read {
	if a.readWait != nil {
		return s.newRead(a, *a.readWait)
	}
	return s.newRead(a, defaultReadWait)
}

// await returns when the read is due, or ctx has ended, with any notes for its result.
func (j *job) await(ctx context.Context, r read) (notes []string) {
	waiting, cancel := context.WithDeadline(ctx, r.began.Add(r.limit))
	defer cancel()
	poll := time.NewTicker(readPoll)
	defer poll.Stop()
	search := matcher{job: j, pattern: r.until}
	for entered := time.Now(); ; {
		ended, over := isClosed(j.done), waiting.Err() != nil
		if r.until != nil && (!r.afterInput || j.hasNews()) && search.matches(waiting) {
			return nil
		}
		if r.untilPause && j.silence() >= pause && (!r.afterInput || time.Since(entered) >= pause) && j.hasNews() {
			return nil
		}
		switch {
		case r.until == nil && (ended || over):
			return nil
		case ended:
			return []string{"The job ended before its output matched until."}
		case over:
			return []string{fmt.Sprintf("The output did not match until within %v; read_job can wait longer.", r.limit)}
		}
		select {
		case <-j.done:
		case <-waiting.Done():
		case <-poll.C:
		}
	}
}

// unread returns where a job's stream is kept for the next read. The job must be locked.
func (j *job) unread(s stream) (*capture, *cleaner) {
	rec := j.recorders[0]
	return rec.keeper.(*collector).captures[s], rec.cleaners[s]
}

// hasNews reports whether the job has written any text since the last read.
func (j *job) hasNews() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.recorders[0].fresh && slices.ContainsFunc([]stream{stdout, stderr}, func(s stream) bool {
		kept, clean := j.unread(s)
		return kept.size > 0 || len(clean.pending()) > 0
	})
}

// A matcher looks for a pattern in all of a job's unread output, what has gone
// to a file included, and goes on from where it last looked.
type matcher struct {
	job     *job
	pattern *regexp.Regexp
	looked  bool
	output  int64 // the job's lastOutput at the last look
	places  [2]place
}

type place struct {
	in      *capture
	offset  int64
	overlap []byte
}

// matches looks at everything that is there now, unless ctx ends first.
func (m *matcher) matches(ctx context.Context) bool {
	output := m.job.lastOutput.Load()
	if m.looked && output == m.output {
		return false
	}
	m.looked, m.output = true, output
	// The streams take turns, so that a flood on one cannot hide the other. A
	// wait that is over still gets a look at as much as a reply can hold.
	for more, seen := [2]bool{true, true}, 0; more[stdout] || more[stderr]; seen += matchPiece {
		if ctx.Err() != nil && seen > maxReply {
			m.looked = false
			return false
		}
		for s := range more {
			var text []byte
			if more[s] {
				text, more[s] = m.next(stream(s))
			}
			if len(text) > 0 && m.pattern.Match(text) {
				return true
			}
		}
	}
	return false
}

// next returns the next text to search, and whether more is waiting.
func (m *matcher) next(s stream) (text []byte, more bool) {
	m.job.mu.Lock()
	defer m.job.mu.Unlock()
	kept, clean := m.job.unread(s)
	p := &m.places[s]
	if p.in != kept { // at first, or after another call's read
		*p = place{in: kept}
	}
	piece, end := kept.read(p.offset, matchPiece)
	text = slices.Concat(p.overlap, piece)
	p.offset, p.overlap = end, text
	if len(text) > matchOverlap {
		p.overlap = text[len(text)-matchOverlap:]
		p.overlap = p.overlap[bytes.IndexByte(p.overlap[:matchOverlap/2], '\n')+1:] // for the sake of ^
	}
	if end == kept.size {
		return append(text, clean.pending()...), false
	}
	if whole := lineStart(text); len(text)-whole < len(p.overlap) {
		text = text[:whole] // for the sake of $
	}
	return text, true
}
