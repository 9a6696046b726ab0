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

// This file takes a command's text from its writes to a result. An output cleans
// it, and keeps it or passes it on. A readout is what one read took, and cuts that
// to a limit. A transcript is the text in the stream format.

const (
	// maxReply is the most that a tool call can ask for. Even as escaped JSON,
	// twice over, it stays under the 10 MiB that clients accept.
	maxReply = 512 << 10
)

// outputOptions say where a command's text goes. With the zero value it is kept for reads.
type outputOptions struct {
	sinks [2]io.Writer // if set, each stream's text goes here instead, until detach
	live  bool         // sinks get each line at its newline: see cleanOptions
	// asText is for output that is printed as it is, and not as JSON. Binary
	// data is then not cut short, and with stripping off it is not even decoded.
	asText  bool
	brief   bool   // it is printed in the brief format
	command string // the end of the command, which says whether its output is read on purpose
	limit   int    // the largest limit that a read will use, if that is over maxReply
	// denialNote, if set, is given once, when the command fails and its output speaks of permission.
	denialNote string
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

	mu       sync.Mutex
	options  outputOptions
	cleaners [2]*cleaner
	unread   [2]*spool  // the text that the cleaners have passed on since the last read
	notes    []string   // for the next read
	writes   int64      // how many there have been
	readUpTo int64      // how many there had been at the last read
	latest   stream     // the stream that was written last
	line     []byte     // the last line that a cleaner passed on
	typed    typedInput // the last input, on a terminal
	broken   bool       // a cleaner has panicked
	ended    bool       // the last text has been read
	denied   bool       // the text has spoken of permission; followed only for a denialNote

	// Each of these notes is given once.
	mentionCRLF, mentionUndecoded bool
}

func newOutput(options outputOptions, clean cleanOptions, files *store, sh shell) *output {
	o := &output{store: files, shell: sh, terminal: clean.terminal, clock: stopwatch{began: time.Now()}, options: options, mentionUndecoded: true}
	// Terminals and Windows programs end every line with CRLF, so there it is not data.
	o.mentionCRLF = sh.posix() && !clean.terminal
	clean.live, clean.untouched = options.live, options.asText && !clean.strip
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
	if !o.broken {
		o.useCleaner(func() { o.cleaners[s].Write(data) })
	}
	o.latest, o.writes = s, o.writes+1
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
			o.notes = append(o.notes, fmt.Sprintf("%v (%v), so the command was stopped and the rest is missing. Redirect the output to a file, or turn strip_ansi off.", errCleaning, fault))
		}
	}()
	use()
}

// keep takes text from a cleaner. The lock is held.
func (o *output) keep(s stream, text []byte) {
	if o.options.denialNote != "" && !o.denied {
		o.denied = slices.ContainsFunc([]string{"ermission", "EACCES", "not permitted", "no new privileges", "权限"},
			func(word string) bool { return bytes.Contains(text, []byte(word)) })
	}
	if line := lastLineOf(text); len(line) > 0 {
		o.line = append(o.line[:0], line...)
	}
	if sink := o.options.sinks[s]; sink != nil {
		o.clock.pause()
		defer o.clock.resume()
		sink.Write(text)
	} else {
		o.unread[s].Write(text)
	}
}

// note adds a sentence to the next read.
func (o *output) note(sentence string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notes = append(o.notes, sentence)
}

// silence returns for how long the command has written nothing. Time spent
// waiting for a sink does not count, since the command could not write then.
func (o *output) silence() time.Duration {
	return o.clock.elapsed() - time.Duration(o.lastWrite.Load())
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
	w.began, w.paused = w.began.Add(time.Since(w.paused)), time.Time{}
}

// lastLine returns the line that a person would be watching, or "".
func (o *output) lastLine() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	var pending []byte
	o.useCleaner(func() { pending = o.cleaners[o.latest].preview().text })
	return cmp.Or(string(lastLineOf(pending)), string(o.line))
}

// lastLineOf returns the start of the last line of text that is not blank.
func lastLineOf(text []byte) []byte {
	text = bytes.TrimRight(text, " \t\r\n")
	return clip(text[lineStart(text):], maxQuote)
}

// detach stops the use of the sinks. Later text is kept for reads.
func (o *output) detach() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.options.sinks = [2]io.Writer{}
	for _, c := range o.cleaners {
		c.endLive()
	}
}

// read takes all the text and notes since the last read, an unfinished line
// included. status is the state of the job, which must be found out first: if
// it says that the job has ended, no more can be written.
func (o *output) read(status result) *readout {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.take(status)
}

// take is read, with the lock held.
func (o *output) take(status result) *readout {
	r := &readout{result: status, shell: o.shell, isOneText: o.options.brief, namesFiles: o.options.asText || o.options.brief, command: o.options.command}
	var crlf, undecoded bool
	for s, c := range o.cleaners {
		switch {
		case o.ended:
		case status.Running:
			o.useCleaner(c.flush)
		default:
			o.useCleaner(c.end)
		}
		if stats := c.takeStats(); stats.binary() {
			r.binary[s] = !o.options.asText
		} else {
			crlf, undecoded = crlf || stats.crlf, undecoded || stats.undecoded > 0
		}
		r.texts[s], o.unread[s] = o.unread[s], newSpool(o.store, 0)
	}
	r.Notes, o.notes = o.notes, nil
	o.readUpTo, o.ended = o.writes, o.ended || !status.Running
	// A shell on a terminal runs on after its command has failed.
	if o.denied && (r.failed() || status.Running && o.terminal) {
		r.Notes = append(r.Notes, o.options.denialNote)
		o.denied, o.options.denialNote = false, ""
	}
	if crlf && o.mentionCRLF {
		o.mentionCRLF = false
		r.note("Some lines ended in CRLF, shown here as LF; with strip_ansi off the CR is kept.")
	}
	if undecoded && o.mentionUndecoded {
		o.mentionUndecoded = false
		r.note(`Bytes that are not UTF-8 are shown as \xNN. If you know their encoding, pipe the output through iconv, as in: iconv -f GBK -t UTF-8`)
	}
	return r
}

// wasReadToEnd reports whether a read has taken the last text of a job that has ended.
func (o *output) wasReadToEnd() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ended
}

// close throws away the text that no one has read, and its files. The job must have ended.
func (o *output) close() {
	o.read(result{}).close()
}

// maxUnfinishedLine is how much of a line a transcript holds back until its
// newline, so that the other stream cannot break into it.
const maxUnfinishedLine = 64 << 10

var labels = [2]string{"[stdout] ", "[stderr] "}

func withoutLabel(line []byte) []byte {
	for _, label := range labels {
		if rest, ok := bytes.CutPrefix(line, []byte(label)); ok {
			return rest
		}
	}
	return line
}

// A transcript is the stream format: both streams as labelled lines, in order of
// arrival. An output writes to it, under the output's lock. Once that output is
// detached or its job has ended, finish hands over the rest.
type transcript struct {
	out      io.Writer // gets lines as they come; nil if they are only kept
	follower io.Writer // gets every line whatever the limit; may be nil

	unfinished [2][]byte // each stream's last line, until its newline
	last       stream    // the stream whose text was labelled last
	midLine    bool      // that text did not end its line
	scratch    []byte

	// With a limit, all lines are kept in whole, and only its first third is printed as it comes.
	limit   int
	whole   *spool
	printed int
}

// newTranscript returns one for a result of at most limit bytes. With 0 it
// prints all lines, and keeps none.
func newTranscript(out io.Writer, files *store, limit int) *transcript {
	return &transcript{out: out, limit: limit, whole: newSpool(files, limit)}
}

// options returns those of an output that writes to the transcript.
func (t *transcript) options() outputOptions {
	sink := func(s stream) writerFunc { return func(text []byte) { t.write(s, text) } }
	return outputOptions{sinks: [2]io.Writer{sink(stdout), sink(stderr)}, live: true}
}

func (t *transcript) write(s stream, text []byte) {
	end := lineStart(text)
	if len(t.unfinished[s])+len(text)-end > maxUnfinishedLine {
		end = len(text)
	}
	if end > 0 {
		t.print(t.label(t.label(t.scratch[:0], s, t.unfinished[s]), s, text[:end]))
		t.unfinished[s] = t.unfinished[s][:0]
	}
	t.unfinished[s] = append(t.unfinished[s], text[end:]...)
}

// label appends text to lines, with a label at the start of each.
func (t *transcript) label(lines []byte, s stream, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if t.midLine && t.last != s {
			lines, t.midLine = append(lines, '\n'), false
		}
		if !t.midLine {
			lines = append(lines, labels[s]...)
		}
		lines = append(lines, line...)
		t.midLine, t.last = line[len(line)-1] != '\n', s
	}
	t.scratch = lines
	return lines
}

func (t *transcript) print(lines []byte) {
	if t.follower != nil {
		t.follower.Write(lines)
	}
	if t.limit == 0 {
		t.out.Write(lines)
		return
	}
	if room := t.limit/3 - t.printed; t.out != nil && int64(t.printed) == t.whole.size {
		shown := clip(lines, room)
		if end := lineStart(shown); len(shown) < len(lines) && (t.printed+end > 0 || room <= len(labels[0])) {
			shown = shown[:end] // only a first line is worth showing in part
		}
		t.out.Write(shown)
		t.printed += len(shown)
	}
	t.whole.Write(lines)
}

// finish ends the last lines, and makes all that were kept the text of a readout.
func (t *transcript) finish(r *readout) {
	lines := t.scratch[:0]
	for _, s := range []stream{t.last, stderr - t.last} {
		if lines = t.label(lines, s, t.unfinished[s]); t.midLine {
			lines, t.midLine = append(lines, '\n'), false
		}
	}
	t.print(lines)
	for s, binary := range r.binary {
		if binary && t.out == nil {
			t.shorten(stream(s))
			noteBinary(&r.result, stream(s).String())
		}
	}
	r.texts[stdout], r.binary, r.printed = t.whole, [2]bool{}, int64(t.printed)
	r.isOneText, r.namesFiles = true, true
}

// shorten drops all but maxBinary bytes of one stream's lines.
func (t *transcript) shorten(s stream) {
	all := t.whole
	defer all.close(false)
	t.whole = newSpool(all.store, t.limit)
	room := maxBinary
	for _, part := range all.available() {
		wanted := false
		for seg, text := range segments(all, part) {
			if seg.startsLine {
				wanted = !startsWith(text, labels[s])
			}
			if wanted {
				t.whole.Write(text)
			} else if seg.startsLine && room > len(labels[s])+1 {
				text = slices.Concat(clip(bytes.TrimSuffix(text, []byte{'\n'}), room-1), []byte{'\n'})
				t.whole.Write(text)
				room -= len(text)
			}
		}
	}
}

// streamText returns a result in the stream format or the brief one: its one
// text, the notes and the trailer.
func streamText(res result) string {
	var text strings.Builder
	if text.WriteString(res.Stdout); res.Stdout != "" && !strings.HasSuffix(res.Stdout, "\n") {
		text.WriteByte('\n')
	}
	for _, note := range res.Notes {
		fmt.Fprintf(&text, "[note] %s\n", note)
	}
	state := "running | job_id: " + res.JobID
	if !res.Running {
		state = fmt.Sprint("exit_code: ", *res.ExitCode)
		if res.JobID != "" {
			state += " | job_id: " + res.JobID
		}
	}
	fmt.Fprintf(&text, "--- %s | duration: %dms | shell: %s ---\n", state, res.DurationMS, res.Shell)
	return text.String()
}
