package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
)

// This file cleans a command's output as it arrives, and stores the text until it is read.

// A stream identifies one of a command's texts: stdout, stderr, or the transcript of both.
type stream int

const (
	stdout stream = iota
	stderr
	// transcript has the lines of both streams in order of arrival, each with a label such as
	// "[stdout] ". A line is added when its newline arrives, and again if it is redrawn.
	transcript
)

func (s stream) String() string {
	return [...]string{"stdout", "stderr", "transcript"}[s]
}

const (
	// maxReply is the most text that a tool call can ask for. A reply has the text twice, escaped
	// as JSON, and still stays under the 10 MiB that clients accept.
	maxReply = 512 << 10
	// maxReturnedLine is the most bytes that a returnedLine keeps.
	maxReturnedLine = 16 << 10
)

// outputOptions say what to do with a command's text.
type outputOptions struct {
	keeps         [3]bool // by stream: whether its text is kept for a read
	hasTranscript bool    // whether to produce the transcript
	// tee, if it is not nil, is called with the text of each stream as it is produced. It may block.
	tee     func(stream, []byte)
	maxRead int // the largest limit that a read will use, if that is over maxReply
}

// An output cleans the bytes that a command writes, and keeps the text until it is
// read. It is safe for concurrent use. Its lock is held for as long as the tee blocks.
type output struct {
	options outputOptions
	store   *store

	mu            sync.Mutex
	cleaners      [2]*cleaner
	liveCleaners  [2]*cleaner // for the transcript; they get the same bytes if there is one, and otherwise none
	labeller      labeller
	unread        [3]*spool // the text that the cleaners have passed on since the last read
	returnedLines [2]returnedLine
	history
	ended bool  // the command has ended, and all its text has been read
	fault error // set if a cleaner has panicked
}

// A returnedLine is the unfinished line at the end of the text that the last read returned, such as
// "Password: ". It is remembered because later text may continue it.
type returnedLine struct {
	line         []byte // at most its last maxReturnedLine bytes
	cursorBlanks int    // how many columns the cursor was past the end of the line
}

// A history counts the writes and reads of an output.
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
	forTranscript := clean
	forTranscript.live = true
	for s := range stderr + 1 {
		o.cleaners[s] = newCleaner(clean, o.writer(s))
		o.liveCleaners[s] = newCleaner(forTranscript, writerFunc(func(text []byte) { o.labeller.write(s, text) }))
	}
	return o
}

func (o *output) renewSpools() {
	for s := range o.unread {
		o.unread[s] = newSpool(o.store, o.options.maxRead)
	}
}

// writer returns the writer that receives a stream's cleaned text. That writer must be called with o.mu held.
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

// write cleans bytes that the command wrote. After an error it drops all further bytes, and the
// command should be stopped.
func (o *output) write(s stream, data []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.fault == nil {
		o.useCleaner(func() {
			o.cleaners[s].Write(data)
			if o.options.hasTranscript {
				o.liveCleaners[s].Write(data)
			}
		})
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
	screenState // stdout's state, except that either stream can set wantsTerminal
}

// An unreadText is the part of one stream that no read has returned yet. It consists of the first
// size bytes of kept, followed by preview.held, which is the text that the cleaner still holds
// back. Offsets count from the start of kept. The returnedLine comes before that, at negative
// offsets.
type unreadText struct {
	returnedLine // empty if the unread text does not continue that line
	kept         *spool
	size         int64
	preview      // here held also ends with preview.blanks spaces
}

func (t unreadText) start() int64 { return -int64(len(t.line)) }
func (t unreadText) end() int64   { return t.size + int64(len(t.held)) }

// bytes returns a copy of a part of the text. The copy stops short if it reaches text that the spool has lost.
func (t unreadText) bytes(part span) []byte {
	within := func(start, end int64) span {
		return span{min(max(part.start, start), end) - start, min(max(part.end, start), end) - start}
	}
	inLine := within(t.start(), 0)
	inKept := within(0, t.size)
	inHeld := within(t.size, t.end())
	middle := readSpan(t.kept, inKept)
	if int64(len(middle)) < inKept.size() {
		inHeld = span{}
	}
	return slices.Concat(t.line[inLine.start:inLine.end], middle, t.held[inHeld.start:inHeld.end])
}

// tail returns at most the last n bytes of the text, without the spaces that stand for the cursor's position.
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
		if !text.startsNewLine {
			text.returnedLine = o.returnedLines[s]
		}
	}
	return snap
}

// markInput must be called before input is sent to the command. It returns a snapshot of the text
// before that input. The rows that are now on the alternate screen no longer count as newRows.
func (o *output) markInput() snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cleaners[stdout].markAlternateRowsOld()
	return o.snapshotLocked(newRows)
}

// read removes and returns all the text since the last read, including an unfinished line. status
// is the state of the command. The caller must get it before the call, so that a command that is
// reported as ended has no output still to come. rows applies only to the snapshot in the reading.
func (o *output) read(status result, rows rowFilter) *reading {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := &reading{result: status, snapshot: o.snapshotLocked(rows)}
	for s, text := range o.snapshotLocked(allRows).texts {
		end := text.tail(maxReturnedLine)
		o.returnedLines[s] = returnedLine{bytes.Clone(end[lastLineStart(end):]), text.blanks}
		for _, c := range []*cleaner{o.cleaners[s], o.liveCleaners[s]} {
			if status.Running {
				o.useCleaner(c.flush)
			} else {
				o.useCleaner(c.end)
			}
			r.masked = append(r.masked, c.maskedSecrets()...)
		}
		if stats := o.cleaners[s].takeStats(); stats.binary() {
			r.isBinary[s] = true
		} else {
			r.hasInvalidBytes = r.hasInvalidBytes || stats.invalidBytes > 0
			r.hasCRLF = r.hasCRLF || stats.crlf
		}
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

// hasUnreadText reports whether the last read of a command that has ended would return any text.
func (o *output) hasUnreadText() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for s, c := range o.cleaners {
		if o.unread[s].size > 0 || c.holdsText() {
			return true
		}
	}
	return false
}

// wasReadToEnd reports whether the command has ended and all its text has been read.
func (o *output) wasReadToEnd() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ended
}

// close throws away the text that no one has read, and its files. The command must have ended.
func (o *output) close() {
	o.read(result{}, allRows).close()
}

// maxUnfinishedLine is how much of a line a labeller buffers while it waits for the newline. The
// buffer keeps text from the other stream out of the middle of the line.
const maxUnfinishedLine = 64 << 10

var labels = [2]string{"[stdout] ", "[stderr] "}

// A labeller makes the transcript from the two streams. It is not safe for concurrent use.
type labeller struct {
	next       io.Writer
	unfinished [2][]byte // each stream's last line, until its newline
	last       stream    // the stream whose text was labelled last
	midLine    bool      // the text that was labelled last did not end with a newline
	lines      []byte    // a buffer for the labelled lines
}

// write buffers text from one stream, and passes on the lines that are now complete.
func (l *labeller) write(s stream, text []byte) {
	text = append(l.unfinished[s], text...)
	end := lastLineStart(text)
	if len(text)-end > maxUnfinishedLine {
		end = len(text)
	}
	l.label(s, text[:end])
	l.unfinished[s] = append(text[:0], text[end:]...)
}

// flush ends the last line of each stream, and passes it on.
func (l *labeller) flush() {
	// stderr - l.last is the other stream.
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
		l.midLine = !endsWith(line, "\n")
		l.last = s
	}
	l.next.Write(l.lines)
}
