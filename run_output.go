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
	// maxBinary is enough of binary data to tell its format.
	maxBinary = 512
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
	asText bool
	limit  int // the largest limit that a read will use, if that is over maxReply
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

// A writerFunc is an io.Writer that cannot fail.
type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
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
	o.useCleaner(func() { pending = o.cleaners[o.latest].pending(false) })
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
	r := &readout{result: status, shell: o.shell, asText: o.options.asText}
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
			r.binary[s] = !r.asText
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

// close throws away the text that no one has read, and its files. The job must have ended.
func (o *output) close() {
	o.read(result{}).close()
}

// A readout is what one read took from an output: the whole text, before any
// limit is applied. It belongs to one goroutine, which must close it.
type readout struct {
	result // the job's state and notes, without text
	texts  [2]*spool
	binary [2]bool
	shell  shell
	asText bool // the result is printed as text, so a note must name any file
	// awaited is the line that the read has waited for, if any. A note quotes it if it is cut out.
	awaited []byte

	// If transcript is set, stdout is the labelled lines of both streams, and its
	// first printed bytes have already gone out.
	transcript bool
	printed    int64

	excerpters [2]*excerpter // made when first needed, since that reads the whole text
	named      [2]bool       // the last result names this text's file
}

// sizes returns how many bytes each stream would show without a limit.
func (r *readout) sizes() (sizes [2]int64) {
	for s, text := range r.texts {
		if sizes[s] = text.size; r.binary[s] {
			sizes[s] = min(text.size, maxBinary)
		}
	}
	return sizes
}

// cut returns the result with at most limit bytes of text. It can be called
// again with another limit.
func (r *readout) cut(limit int) result {
	res := r.result
	res.Notes = slices.Clone(res.Notes)
	share := shares(r.sizes(), limit)
	shown := [2]excerpt{r.show(stdout, share[stdout]), r.show(stderr, share[stderr])}
	// After a failure an excerpt may be much shorter than its share, and the other
	// stream can use the rest.
	for s := range stderr + 1 {
		if spare := limit - len(shown[stderr-s].text); r.failed() && r.isCut(s, share[s]) && spare > share[s] {
			shown[s], share[s] = r.show(s, spare), spare
		}
	}
	res.Stdout, res.Stderr = shown[stdout].text, shown[stderr].text
	for s, file := range [2]*string{&res.StdoutFile, &res.StderrFile} {
		if s := stream(s); r.binary[s] {
			noteBinary(&res, s)
		} else if r.isCut(s, share[s]) {
			*file = r.explainCut(&res, s, shown[s])
		}
		r.named[s] = *file != ""
	}
	if line := string(r.awaited); res.Truncated && !strings.Contains(res.Stdout, line) && !strings.Contains(res.Stderr, line) {
		res.note("The awaited text came, in a line that is not shown: %s", line)
	}
	return res
}

func (r *readout) failed() bool {
	return r.ExitCode != nil && *r.ExitCode != 0
}

func (r *readout) isCut(s stream, share int) bool {
	return !r.binary[s] && r.texts[s].size > int64(share)
}

// show returns at most share bytes of a stream.
func (r *readout) show(s stream, share int) excerpt {
	switch {
	case r.binary[s]:
		return excerpt{text: string(r.texts[s].beginning(min(share, maxBinary)))}
	case !r.isCut(s, share):
		return excerpt{text: r.texts[s].String()}
	case share < minExcerpt && r.transcript: // leave room to end the line
		return excerpt{text: string(r.texts[s].beginning(max(0, share-1)))}
	case share < minExcerpt:
		return excerpt{text: string(r.texts[s].beginning(share))}
	}
	// If either stream states the failure, the other need not fill its share.
	byCause := r.failed() && (r.excerpter(s).strong > 0 || !r.binary[stderr-s] && r.excerpter(stderr-s).strong > 0)
	return r.excerpter(s).cut(share, r.printed, byCause)
}

func (r *readout) excerpter(s stream) *excerpter {
	if r.excerpters[s] == nil {
		r.excerpters[s] = newExcerpter(r.texts[s], r.failed())
	}
	return r.excerpters[s]
}

func noteBinary(res *result, s stream) {
	res.Truncated = true
	res.note("%s is binary data, so only a little of it is shown; redirect it to a file, or pipe it through od or base64.", s)
}

// explainCut saves a stream's whole text, and tells a result what its excerpt
// lacks. It returns the file's path as the shell would write it, or "".
func (r *readout) explainCut(res *result, s stream, shown excerpt) string {
	name := s.String()
	if res.Truncated = true; r.transcript {
		name = "output"
	}
	if shown.hiddenStrong > 0 {
		res.note("The excerpt of %s had no room for %d of the lines with signs of failure.", name, shown.hiddenStrong)
	}
	if shown.hidesRepeats {
		res.note("Of a long run of identical lines in %s, only the first few are shown.", name)
	}
	path, saved, err := r.texts[s].save()
	switch path = r.shell.pathInShell(path); {
	case path == "":
		res.note("The whole %s could not be saved (%v); redirect the output to a file to keep it.", name, withoutPath(err))
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.", saved, name, err)
	}
	if r.asText && path != "" {
		res.note("The uncut %s is in %s", name, path)
	}
	return path
}

// close removes the files that the last result does not name.
func (r *readout) close() {
	for s, text := range r.texts {
		text.close(r.named[s])
	}
}

// shares divides limit: each stream is entitled to half, and what one leaves
// goes to the other.
func shares(wanted [2]int64, limit int) [2]int {
	total := int64(limit)
	first := min(wanted[0], max(total-total/2, total-wanted[1]))
	return [2]int{int(first), int(min(wanted[1], total-first))}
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
			noteBinary(&r.result, stream(s))
		}
	}
	r.texts[stdout], r.binary, r.printed = t.whole, [2]bool{}, int64(t.printed)
	r.transcript, r.asText = true, true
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

// streamText returns a result in the stream format: the lines of a transcript,
// the notes and the trailer.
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
	}
	fmt.Fprintf(&text, "--- %s | duration: %dms | shell: %s ---\n", state, res.DurationMS, res.Shell)
	return text.String()
}
