package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
)

// This file holds a command's text from the moment it is written until a read takes it.

// A stream names one of the texts that an output has.
type stream int

const (
	stdout stream = iota
	stderr
	// transcript has the lines of both streams with their labels, in order of arrival. A
	// line enters it at its newline, and once more if it is redrawn.
	transcript
)

func (s stream) String() string {
	return [...]string{"stdout", "stderr", "output"}[s]
}

const (
	// maxReply is the most that a tool call can ask for. Even as escaped JSON,
	// twice over, it stays under the 10 MiB that clients accept.
	maxReply = 512 << 10
	// maxLead is how much is remembered of the unfinished line that a read returned.
	maxLead = 16 << 10
)

// outputOptions say what becomes of a command's text.
type outputOptions struct {
	keeps [3]bool // by stream: whether its text is kept for a read
	live  bool    // whether there is a transcript
	// tee, if it is not nil, also gets the text of each stream as that is produced. It may block.
	tee   func(stream, []byte)
	limit int // the largest limit that a read will use, if that is over maxReply
}

// An output cleans the bytes that a command writes, and keeps the text until it is
// read. It is safe for concurrent use. Its lock is held for as long as the tee blocks.
type output struct {
	options outputOptions
	store   *store

	mu       sync.Mutex
	cleaners [2]*cleaner
	labeller labeller
	unread   [3]*spool // the text that the cleaners have passed on since the last read
	leads    [2]lead
	history
	ended bool  // the last text has been read
	fault error // a cleaner has panicked
}

// A lead is the unfinished line with which the last read ended. Later text may continue it.
type lead struct {
	line      []byte // at most its last maxLead bytes
	oldBlanks int    // how far the cursor was beyond its end
}

// A history counts what has happened to an output.
type history struct {
	writes   int64
	reads    int64
	readUpTo int64  // how many writes there had been at the last read
	latest   stream // the stream that was written last
}

func newOutput(options outputOptions, clean cleanOptions, files *store) *output {
	o := &output{options: options, store: files}
	o.renewSpools()
	o.labeller.next = o.writer(transcript)
	for s := range stderr + 1 {
		writers := []io.Writer{o.writer(s)}
		if options.live {
			writers = append(writers, writerFunc(func(text []byte) { o.labeller.write(s, text) }))
		}
		o.cleaners[s] = newCleaner(clean, writers...)
	}
	return o
}

func (o *output) renewSpools() {
	for s := range o.unread {
		o.unread[s] = newSpool(o.store, o.options.limit)
	}
}

// writer returns the last stage for a stream's text. It is called with the lock held.
func (o *output) writer(s stream) writerFunc {
	return func(text []byte) {
		if o.options.keeps[s] {
			o.unread[s].Write(text)
		}
		if o.options.tee != nil && len(text) > 0 {
			o.options.tee(s, text)
		}
	}
}

// write takes bytes from the command. After an error it drops all further bytes,
// and the command should be stopped.
func (o *output) write(s stream, data []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.fault == nil {
		o.useCleaner(func() { o.cleaners[s].Write(data) })
	}
	o.latest = s
	o.writes++
	return o.fault
}

// useCleaner calls use, unless the output has ended, and turns a panic into o.fault. The
// cleaners parse whatever a command writes, and a bug in them must not end other commands.
func (o *output) useCleaner(use func()) {
	defer func() {
		if fault := recover(); fault != nil && o.fault == nil {
			o.fault = fmt.Errorf("shellproxy failed while cleaning its output (%v), so the rest is missing; "+
				"redirect the output to a file, or turn strip_ansi off", fault)
		}
	}()
	if !o.ended {
		use()
	}
}

// A snapshot is an output's unread text at one moment. It never changes, and needs no lock.
// Offsets in two snapshots can be compared only if their counts of reads are equal.
type snapshot struct {
	texts [2]unreadText
	history
	screenState // of stdout, except that wantsTerminal is true if it holds for either stream
}

// An unreadText is the part of one stream that no read has returned yet. It is the first
// size bytes of kept, followed by what the cleaner holds back. Offsets count from the start of
// kept. The lead, which a read has returned, comes before that at negative offsets.
type unreadText struct {
	lead    // empty if the text does not continue it
	kept    *spool
	size    int64
	preview // held ends with a space for each of its blanks
}

func (t unreadText) start() int64 { return -int64(len(t.line)) }
func (t unreadText) end() int64   { return t.size + int64(len(t.held)) }

// bytes returns a copy of a part of the text. It ends early at text that the spool could not keep.
func (t unreadText) bytes(part span) []byte {
	within := func(start, end int64) span {
		return span{min(max(part.start, start), end) - start, min(max(part.end, start), end) - start}
	}
	inLead := within(t.start(), 0)
	inKept := within(0, t.size)
	inHeld := within(t.size, t.end())
	middle := readSpan(t.kept, inKept)
	if int64(len(middle)) < inKept.size() {
		inHeld = span{}
	}
	return slices.Concat(t.line[inLead.start:inLead.end], middle, t.held[inHeld.start:inHeld.end])
}

// tail returns at most the last n bytes of the text, without the blanks for the cursor.
func (t unreadText) tail(n int64) []byte {
	end := t.end() - int64(t.blanks)
	return t.bytes(span{end - n, end})
}

// snapshot returns the unread text, and leaves it unread.
func (o *output) snapshot(rows rowFilter) snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.snapshotLocked(rows)
}

func (o *output) snapshotLocked(rows rowFilter) snapshot {
	snap := snapshot{history: o.history}
	o.useCleaner(func() {
		snap.screenState = o.cleaners[stdout].screenState()
		snap.wantsTerminal = snap.wantsTerminal || o.cleaners[stderr].screenState().wantsTerminal
	})
	for s, c := range o.cleaners {
		text := &snap.texts[s]
		o.useCleaner(func() { text.preview = c.preview(rows) })
		text.held = append(text.held, spaces(text.blanks)...)
		text.kept = o.unread[s]
		text.size = text.kept.size
		if !text.startsAnew {
			text.lead = o.leads[s]
		}
	}
	return snap
}

// markInput is called before input is sent. It returns a snapshot of what was there before
// the input. From now on, the alternate screen's present rows are not among its newRows.
func (o *output) markInput() snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cleaners[stdout].markAlternate()
	return o.snapshotLocked(newRows)
}

// read takes all the text since the last read, an unfinished line included. status is the state
// of the command, which must be found out first: if the command has ended, no more can be written.
// rows applies only to the snapshot in the reading.
func (o *output) read(status result, rows rowFilter) *reading {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := &reading{result: status, snapshot: o.snapshotLocked(rows)}
	for s, text := range o.snapshotLocked(allRows).texts {
		c := o.cleaners[s]
		end := text.tail(maxLead)
		o.leads[s] = lead{bytes.Clone(end[lineStart(end):]), text.blanks}
		if status.Running {
			o.useCleaner(c.flush)
		} else {
			o.useCleaner(c.end)
		}
		r.stats[s] = c.takeStats()
		r.masked = append(r.masked, c.maskedNames()...)
	}
	o.labeller.flush()
	r.selection = o.cleaners[stdout].selection()
	r.fault = o.fault
	r.spools = o.unread
	o.renewSpools()
	o.ended = o.ended || !status.Running
	o.reads++
	o.readUpTo = o.writes
	return r
}

// wasReadToEnd reports whether a read has taken the last text of a command that has ended.
func (o *output) wasReadToEnd() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ended
}

// close throws away the text that no one has read, and its files. The command must have ended.
func (o *output) close() {
	o.read(result{}, allRows).close()
}

// maxUnfinishedLine is how much of a line a labeller holds back until its
// newline, so that the other stream cannot break into it.
const maxUnfinishedLine = 64 << 10

var labels = [2]string{"[stdout] ", "[stderr] "}

// A labeller makes the transcript from the two streams. It is not safe for concurrent use.
type labeller struct {
	next       io.Writer
	unfinished [2][]byte // each stream's last line, until its newline
	last       stream    // the stream whose text was labelled last
	midLine    bool      // that text did not end its line
	lines      []byte    // a buffer for the labelled lines
}

// write takes text from one stream, and passes on the lines that it finishes.
func (l *labeller) write(s stream, text []byte) {
	text = append(l.unfinished[s], text...)
	end := lineStart(text)
	if len(text)-end > maxUnfinishedLine {
		end = len(text)
	}
	l.label(s, text[:end])
	l.unfinished[s] = append(text[:0], text[end:]...)
}

// flush ends the last line of each stream, and passes it on.
func (l *labeller) flush() {
	for _, s := range []stream{l.last, stderr - l.last} {
		if len(l.unfinished[s]) > 0 || l.midLine {
			l.write(s, []byte{'\n'})
		}
	}
}

// label passes on text with a label at the start of each line.
func (l *labeller) label(s stream, text []byte) {
	l.lines = l.lines[:0]
	for line := range bytes.Lines(text) {
		if l.midLine && l.last != s {
			l.lines = append(l.lines, '\n')
		}
		if !l.midLine || l.last != s {
			l.lines = append(l.lines, labels[s]...)
		}
		l.lines = append(l.lines, line...)
		l.midLine = line[len(line)-1] != '\n'
		l.last = s
	}
	l.next.Write(l.lines)
}
