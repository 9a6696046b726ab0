package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file owns a command's text from its writes until a read takes it. An
// output cleans the text, keeps it or passes it on, and hands out snapshots.

const (
	// maxReply is the most that a tool call can ask for. Even as escaped JSON,
	// twice over, it stays under the 10 MiB that clients accept.
	maxReply = 512 << 10
	// maxLead is how much is remembered of the unfinished line that a read returned.
	maxLead = 16 << 10
)

// outputOptions say what becomes of a command's text. With the zero value it is kept for JSON results.
type outputOptions struct {
	sinks    [2]io.Writer // if set, each stream's text goes here, and is not kept
	follower io.Writer    // if set, it gets all the text as well, until endStream
	live     bool         // each line is passed on at its newline, until endStream: see cleanOptions
	labelled bool         // both streams go to stdout as a transcript, until endStream

	brief       bool // it is printed in the brief format
	asText      bool // it is printed as it is; with stripping off it is not even decoded
	keepsBinary bool // binary data is not cut short
	limit       int  // the largest limit that a read will use, if that is over maxReply

	// The runner fills in the rest.
	command string // its end, which says whether the output is read on purpose
	// denialNote, if set, is given once, when the output tells of a refused write.
	denialNote     string
	hasUnreadInput func() bool // reports whether typed input is waiting for the program; may be nil
}

// An output is both streams of a command, from the bytes that it writes to the
// text that a read takes. It is safe for concurrent use.
type output struct {
	store    *store
	shell    shell
	terminal bool

	// These need no lock, because that is held for as long as a sink blocks, and a
	// command must be stoppable meanwhile.
	clock     stopwatch    // stands still while a sink is being written to
	lastWrite atomic.Int64 // the clock's time at the last write
	written   atomic.Int64 // how many bytes have been written

	mu         sync.Mutex
	options    outputOptions
	cleaners   [2]*cleaner
	transcript transcript // in use if options.labelled
	unread     [2]*spool  // the text that the cleaners have passed on since the last read
	leads      [2][]byte  // the end of the unfinished line that the last read returned
	leadBlanks [2]int     // how far the cursor was beyond that line
	echoes     echoes     // what was typed on a terminal, and may yet be shown
	notes      []string   // for the next read
	writes     int64      // how many there have been
	reads      int64      // how many there have been
	readUpTo   int64      // how many writes there had been at the last read
	answeredAt int64      // how many there had been when the last line was sent
	lastInput  string     // its end
	latest     stream     // the stream that was written last
	line       []byte     // the last line that a cleaner passed on
	broken     bool       // a cleaner has panicked
	endsStream bool       // see endStream
	ended      bool       // the last text has been read
	denied     bool       // the text has told of a refused write; followed only for a denialNote

	// Each of these notes is given once.
	mentionCRLF, mentionUndecoded bool
	mentionedSecrets              []string
}

func newOutput(options outputOptions, clean cleanOptions, files *store, sh shell) *output {
	o := &output{
		store:            files,
		shell:            sh,
		terminal:         clean.terminal,
		clock:            stopwatch{began: time.Now()},
		options:          options,
		mentionUndecoded: true,
		// Terminals and Windows programs end every line with CRLF, so there it is not data.
		mentionCRLF: sh.posix() && !clean.terminal,
	}
	o.transcript.next = writerFunc(func(lines []byte) { o.deliver(stdout, lines) })
	clean.live = options.live
	clean.untouched = options.asText && !clean.strip
	for s := range stderr + 1 {
		o.unread[s] = newSpool(files, options.limit)
		o.cleaners[s] = newCleaner(writerFunc(func(text []byte) { o.keep(s, text) }), clean)
	}
	return o
}

var errCleaning = errors.New("shellproxy failed while cleaning its output")

// write takes bytes from the command. After an error it drops all further ones,
// and the command should be stopped.
func (o *output) write(s stream, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	o.written.Add(int64(len(data)))
	o.lastWrite.Store(int64(o.clock.elapsed())) // and again afterwards, since cleaning may be slow
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.broken && !o.ended {
		o.useCleaner(func() { o.cleaners[s].Write(data) })
	}
	o.latest = s
	o.writes++
	o.lastWrite.Store(int64(o.clock.elapsed()))
	if o.broken {
		return errCleaning
	}
	return nil
}

// useCleaner calls use, and turns a panic into a note. The cleaners parse
// whatever a command writes, and a bug in them must not end other commands.
func (o *output) useCleaner(use func()) {
	defer func() {
		if fault := recover(); fault != nil && !o.broken {
			o.broken = true
			o.notes = append(o.notes, fmt.Sprintf("%v (%v), so the command was stopped and the rest is missing. "+
				"Redirect the output to a file, or turn strip_ansi off.", errCleaning, fault))
		}
	}()
	use()
}

// keep takes text from a cleaner. The lock is held.
func (o *output) keep(s stream, text []byte) {
	if len(text) == 0 {
		return
	}
	if o.options.denialNote != "" && !o.denied {
		o.denied = tellsOfRefusal(text)
	}
	if line := lastLineOf(text); len(line) > 0 {
		o.line = append(o.line[:0], line...)
	}
	if o.options.labelled {
		o.transcript.write(s, text)
	} else {
		o.deliver(s, text)
	}
}

// deliver puts finished text where the options say. The lock is held.
func (o *output) deliver(s stream, text []byte) {
	if o.options.sinks[s] == nil {
		o.unread[s].Write(text)
	}
	for _, w := range [...]io.Writer{o.options.sinks[s], o.options.follower} {
		if w != nil {
			o.clock.pause()
			w.Write(text)
			o.clock.resume()
		}
	}
}

// note adds a sentence to the next read.
func (o *output) note(sentence string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notes = append(o.notes, sentence)
}

// An activity is how much a command has written, and when. Time spent waiting
// for a sink does not count, since the command could not write then.
type activity struct {
	bytes   int64
	elapsed time.Duration // since its start
	silence time.Duration // since its last write
}

// activity never waits, not even for a sink.
func (o *output) activity() activity {
	now := o.clock.elapsed()
	return activity{o.written.Load(), now, now - time.Duration(o.lastWrite.Load())}
}

// A stopwatch measures time, less that for which it is paused. It is safe for concurrent use.
type stopwatch struct {
	mu     sync.Mutex
	began  time.Time // moved on by each pause
	paused time.Time // zero while it runs
}

func (w *stopwatch) elapsed() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.paused.IsZero() {
		return w.paused.Sub(w.began)
	}
	return time.Since(w.began)
}

func (w *stopwatch) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused = time.Now()
}

func (w *stopwatch) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.began = w.began.Add(time.Since(w.paused))
	w.paused = time.Time{}
}

// lastLine returns the line that a person would be watching, or "".
func (o *output) lastLine() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	var held preview
	o.useCleaner(func() { held = o.cleaners[o.latest].preview() })
	return cmp.Or(string(lastLineOf(held.text)), string(o.line))
}

// lastLineOf returns the start of the last line of text that is not blank.
func lastLineOf(text []byte) []byte {
	text = bytes.TrimRight(text, " \t\r\n")
	return clip(text[lineStart(text):], maxQuote)
}

// scene returns what a person would see now.
func (o *output) scene() scene {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := o.snapshotLocked((*cleaner).preview).texts[o.latest]
	end := text.bytes(span{text.end() - maxQuote, text.end()})
	if o.writes == o.answeredAt { // it has had its answer, and has asked nothing since
		end = nil
	}
	return scene{
		silence:       o.activity().silence,
		lastLine:      string(bytes.ToValidUTF8(end[lineStart(end):], nil)),
		onEmptyRow:    isBlank(o.cleaners[stdout].cursorLine()),
		hasText:       o.cleaners[stdout].hasShownText(),
		wantsTerminal: o.cleaners[stdout].wantsTerminal() || o.cleaners[stderr].wantsTerminal(),
		selection:     o.cleaners[stdout].selection(),
	}
}

// endStream makes the next read the last of a stream. Later text is kept as any command's is.
func (o *output) endStream() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endsStream = true
}

// A snapshot is an output's unread text at one moment. It stays as it is, and needs no lock.
type snapshot struct {
	texts       [2]unreadText
	echoes      echoes
	reads       int64 // as in output: offsets in two snapshots compare only if these are equal
	writes      int64
	readUpTo    int64
	onAlternate bool // a program has the terminal's alternate screen
}

// An unreadText is one stream in a snapshot: its lead, the first size bytes of
// kept, and then held. Offsets count from the start of kept, so the lead's are negative.
type unreadText struct {
	lead []byte // as in output; nil if the text does not continue it
	kept *spool
	size int64
	held []byte // what the cleaner holds back, and then blanks: see preview.blanks

	blanks    int // how many of those there are
	oldBlanks int // how many there were after the lead, at the last read
}

func (t unreadText) start() int64 { return -int64(len(t.lead)) }
func (t unreadText) end() int64   { return t.size + int64(len(t.held)) }

// bytes returns a copy of what the text has of a part, up to where that is lost.
func (t unreadText) bytes(part span) []byte {
	within := func(start, end int64) span {
		return span{min(max(part.start, start), end) - start, min(max(part.end, start), end) - start}
	}
	lead := within(t.start(), 0)
	kept := within(0, t.size)
	held := within(t.size, t.end())
	middle := readSpan(t.kept, kept)
	if int64(len(middle)) < kept.size() {
		held = span{}
	}
	return slices.Concat(t.lead[lead.start:lead.end], middle, t.held[held.start:held.end])
}

// A view is how a snapshot shows what a cleaner holds back.
type view func(*cleaner) preview

func (o *output) snapshot(see view) snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.snapshotLocked(see)
}

func (o *output) snapshotLocked(see view) snapshot {
	snap := snapshot{
		echoes:      o.echoes,
		reads:       o.reads,
		writes:      o.writes,
		readUpTo:    o.readUpTo,
		onAlternate: o.cleaners[stdout].onAlternate(),
	}
	for s, c := range o.cleaners {
		var held preview
		if !o.ended {
			o.useCleaner(func() { held = see(c) })
		}
		snap.texts[s] = unreadText{kept: o.unread[s], size: o.unread[s].size, blanks: held.blanks}
		snap.texts[s].held = append(held.text, spaces(held.blanks)...)
		if !held.startsAnew {
			snap.texts[s].lead = o.leads[s]
			snap.texts[s].oldBlanks = o.leadBlanks[s]
		}
	}
	return snap
}

// markInput records input that is about to be sent, and returns a snapshot of what was there before it.
func (o *output) markInput(input string, echo echoMode) snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.cleaners {
		c.markAlternate()
	}
	before := o.snapshotLocked((*cleaner).previewSinceMark)
	if echo != noEcho && !before.onAlternate {
		o.echoes = o.echoes.with(input, o.cleaners[stdout].cursorLine(), echo, before.texts[stdout].end())
	}
	if input != "" {
		o.lastInput = abridge(input)
	}
	if input == "" || strings.ContainsAny(input, "\r\n") { // end-of-file, or a whole line
		o.answeredAt = o.writes
	}
	return before
}

// markInputRead records that the program has read the last input without delay.
func (o *output) markInputRead() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.echoes = o.echoes.withLastRead()
}

// read takes all the text and notes since the last read, an unfinished line
// included. It is the one way out of an output. status is the state of the
// command, which must be found out first: if it says that the command has ended,
// no more can be written.
func (o *output) read(status result) *readout {
	r, _ := o.readAndSee(status, nil)
	return r
}

// readAndSee is read. If see is not nil, it also returns a snapshot of exactly the text that it takes.
func (o *output) readAndSee(status result, see view) (r *readout, taken snapshot) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if see != nil {
		taken = o.snapshotLocked(see)
	}
	r = &readout{
		result:       status,
		shell:        o.shell,
		isOneText:    o.options.brief || o.options.labelled,
		namesFiles:   o.options.brief || o.options.labelled || o.options.asText,
		isLabelled:   o.options.labelled,
		command:      o.options.command,
		lastInput:    o.lastInput,
		earlierReads: o.reads,
	}
	if status.Running {
		o.flushForNow()
	} else {
		o.flushForGood()
	}
	r.Notes = o.notes
	o.notes = nil
	if o.options.labelled {
		o.transcript.flush()
	}
	r.texts = o.unread
	o.unread = [2]*spool{newSpool(o.store, 0), newSpool(o.store, 0)}
	o.reads++
	o.readUpTo = o.writes
	o.describe(r)
	if o.endsStream {
		o.options.labelled = false
		o.options.follower = nil
		o.cleaners[stdout].endLive()
		o.cleaners[stderr].endLive()
	}
	return r, taken
}

// flushForNow makes the cleaners pass on what they hold, and remembers what a
// later search needs to know of the text that is about to be taken.
func (o *output) flushForNow() {
	taken := o.snapshotLocked((*cleaner).preview)
	for s, text := range taken.texts {
		o.useCleaner(o.cleaners[s].flush)
		textEnd := text.end() - int64(text.blanks)
		end := text.bytes(span{textEnd - maxLead, textEnd})
		o.leads[s] = bytes.Clone(end[lineStart(end):])
		o.leadBlanks[s] = text.blanks
	}
	inputWaits := o.options.hasUnreadInput != nil && o.options.hasUnreadInput()
	left, answered := o.echoes.after(taken.texts[stdout])
	o.echoes = left
	if answered && !inputWaits {
		o.echoes.lines = nil // the program has read them all, and moved on
	}
}

func (o *output) flushForGood() {
	if !o.ended {
		o.useCleaner(o.cleaners[stdout].end)
		o.useCleaner(o.cleaners[stderr].end)
	}
	o.ended = true
}

// describe tells a readout what was noticed in its text. The lock is held.
func (o *output) describe(r *readout) {
	var crlf, undecoded bool
	for s := range stderr + 1 {
		switch stats := o.cleaners[s].takeStats(); {
		case !stats.binary():
			crlf = crlf || stats.crlf
			undecoded = undecoded || stats.undecoded > 0
		case o.options.keepsBinary:
		case o.options.labelled:
			r.binary[stdout] = true
		default:
			r.binary[s] = true
		}
	}
	if r.Running || r.TimedOut { // otherwise there is nothing left to select
		r.notice(noteOfSelection(o.cleaners[stdout].selection()))
	}
	o.noteMasked(r)
	if o.denied && (r.ExitCode == nil || *r.ExitCode != statusNotExecutable) {
		r.note("%s", o.options.denialNote)
		o.denied = false
		o.options.denialNote = ""
	}
	if crlf && o.mentionCRLF {
		o.mentionCRLF = false
		r.note("Some lines ended in CRLF, shown here as LF; with strip_ansi off the CR is kept.")
	}
	if undecoded && o.mentionUndecoded {
		o.mentionUndecoded = false
		r.note(`Bytes that are not UTF-8 are shown as \xNN. If you know their encoding, pipe the output through iconv, ` +
			"as in: iconv -f GBK -t UTF-8")
	}
}

// noteMasked names the variables that were masked for the first time. The lock is held.
func (o *output) noteMasked(r *readout) {
	mentioned := len(o.mentionedSecrets)
	for _, name := range slices.Concat(o.cleaners[stdout].maskedNames(), o.cleaners[stderr].maskedNames()) {
		if !slices.Contains(o.mentionedSecrets, name) {
			o.mentionedSecrets = append(o.mentionedSecrets, name)
		}
	}
	if names := o.mentionedSecrets[mentioned:]; len(names) > 0 {
		r.note("Secret values are shown as [masked:NAME]: %s. Commands get the real ones, so use the variable.", strings.Join(names, ", "))
	}
}

// wasReadToEnd reports whether a read has taken the last text of a command that has ended.
func (o *output) wasReadToEnd() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ended
}

// close throws away the text that no one has read, and its files. The command must have ended.
func (o *output) close() {
	if !o.wasReadToEnd() {
		o.read(result{}).close()
	}
}

// hasUnreadText reports whether a read would return any text.
func (o *output) hasUnreadText() bool {
	texts := o.snapshot((*cleaner).preview).texts
	return texts[stdout].end()+texts[stderr].end() > 0
}
