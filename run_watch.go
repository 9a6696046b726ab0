package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// This file waits for a job's unread output to match a pattern or to pause, and
// tells a job's answer to some input from the echo and from earlier output.

const (
	// pause is the silence after which new output counts as complete.
	pause = 200 * time.Millisecond
	// watchPoll is how often a watch looks at the output. Matching there, and not
	// as the text goes by, keeps a slow pattern from slowing the command.
	watchPoll = 20 * time.Millisecond
	// lastSearch is how long the search may go on once the wait is over.
	lastSearch = 400 * time.Millisecond

	// A pattern sees the output in pieces of matchPiece bytes, each after the last
	// matchOverlap bytes of the one before, so that a match can span two pieces.
	matchPiece   = 128 << 10
	matchOverlap = 64 << 10
	// matchNewest is how much of the end is searched ahead of a backlog.
	matchNewest = 16 << 10
)

// A condition is what a read waits for, beside the job's end. At most one is set.
type condition struct {
	until *regexp.Regexp // that the output matches this
	pause bool           // that there is new output, and then silence
}

// A watch follows an output's unread text for one read: call wait, and then
// read. It belongs to one goroutine at a time.
type watch struct {
	condition
	output   *output
	places   [2]searchPlace
	searched int64  // the output's count of writes when it was last searched to its end, or -1
	found    bool   // until has matched, or there is new output
	matching []byte // the piece of text that until matched

	afterInput bool  // only the answer to some input counts
	before     int64 // the output's count of writes that are not new

	ends *[2]streamEnd // where the text ended when read took it
}

// A searchPlace is how far one stream has been searched.
type searchPlace struct {
	text    *spool
	offset  int64
	overlap []byte
	filter  answerFilter
	// from and fromFilter are offset and filter as they were at the start.
	from       int64
	fromFilter answerFilter
	skipped    bool // some text could not be searched, since it was not saved
}

// A streamEnd is the state of a stream: its unread text is the first size bytes
// of a spool, and then what its cleaner holds back.
type streamEnd struct {
	text    *spool
	size    int64
	pending []byte
}

// typedInput is what an output remembers of the input that it will echo.
type typedInput struct {
	input  string
	writes int64  // the output's count of writes when that was sent
	prompt string // the last one at which anything was typed, without blanks
}

// watch starts to follow all the unread text.
func (o *output) watch(c condition) *watch {
	o.mu.Lock()
	defer o.mu.Unlock()
	return &watch{condition: c, output: o, searched: -1, before: o.readUpTo}
}

// watchAnswer starts to follow only the answer to input, which is about to be sent.
func (o *output) watchAnswer(c condition, input string, echo echoMode) *watch {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := &watch{condition: c, output: o, searched: -1, before: o.writes, afterInput: true}
	for s := range stderr + 1 {
		o.cleaners[s].markAlternate()
		end := w.end(s)
		w.places[s] = searchPlace{text: end.text, offset: end.size, filter: answerFilter{earlier: end.pending}}
	}
	if echo != noEcho && !o.cleaners[stdout].onAlternate() {
		if o.writes == o.typed.writes { // the echo of the last input is yet to come too
			input = o.typed.input + input
		}
		filter := &w.places[stdout].filter
		filter.expectEcho(input, o.cleaners[stdout].cursorLine(), echo)
		o.typed = typedInput{input, o.writes, cmp.Or(filter.prompt, o.typed.prompt)}
		filter.lastPrompt = o.typed.prompt
	}
	for s := range w.places {
		w.places[s].from, w.places[s].fromFilter = w.places[s].offset, w.places[s].filter
	}
	return w
}

// end returns the state of a stream. The output's lock is held.
func (w *watch) end(s stream) (end streamEnd) {
	if w.ends != nil {
		return w.ends[s]
	}
	o := w.output
	o.useCleaner(func() {
		end.pending = o.cleaners[s].preview().text
		if w.afterInput {
			end.pending = o.cleaners[s].previewSinceMark().text
		}
	})
	end.text, end.size = o.unread[s], o.unread[s].size
	return end
}

// wait returns when the condition holds, ctx has ended or jobDone is closed.
func (w *watch) wait(ctx context.Context, jobDone <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	ended := spawn(func() { // the job's end must interrupt a slow search too
		select {
		case <-jobDone:
			cancel()
		case <-ctx.Done():
		}
	})
	for w.search(ctx); !w.holds() && !closesWithin(ctx.Done(), watchPoll); {
		w.search(ctx)
	}
	cancel()
	<-ended
}

func (w *watch) holds() bool {
	return w.found && (!w.pause || w.output.silence() >= pause)
}

// A verdict is what a watch found out about until.
type verdict int

const (
	matched   verdict = iota // or there is no until
	unmatched                // in all the text that counts
	unsure                   // some of that text was not searched
)

// read is output.read, with a verdict on exactly the text that it takes.
func (w *watch) read(status result) (*readout, verdict) {
	o := w.output
	if w.until == nil {
		return o.read(status), matched
	}
	o.mu.Lock()
	w.ends = &[2]streamEnd{w.end(stdout), w.end(stderr)}
	r, searchedAll := o.take(status), w.searched == o.writes
	o.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), lastSearch)
	defer cancel()
	if !searchedAll && !w.found {
		w.searched = -1
		searchedAll = w.search(ctx)
	}
	// A reply can hold more than a piece, so a longer match must not be denied.
	for s, p := range w.places {
		if end := w.ends[s]; !w.found && p.text == end.text && end.size-p.from > matchOverlap/2 && end.size-p.from <= maxReply {
			w.found = w.satisfies(ctx, p.fromFilter.apply(append(p.text.bytes(span{p.from, end.size}), end.pending...)))
			searchedAll = searchedAll && ctx.Err() == nil
		}
	}
	switch {
	case w.found:
		r.awaited = w.matchedLine(ctx)
		return r, matched
	case !searchedAll || w.places[stdout].skipped || w.places[stderr].skipped:
		return r, unsure
	}
	return r, unmatched
}

// search looks at all that has come since it last did, and sets found. It
// reports whether it finished before ctx ended.
func (w *watch) search(ctx context.Context) bool {
	for !w.found && (w.until != nil || w.pause) {
		places := w.places
		texts, writes, more := w.nextTexts(&places)
		if w.found = slices.ContainsFunc(texts, func(text []byte) bool { return w.satisfies(ctx, text) }); ctx.Err() != nil {
			return w.found // if not, these texts have to be searched again
		}
		if w.places = places; !more {
			w.searched = writes
			break
		}
	}
	return true
}

// nextTexts returns the next piece of each stream, so that a flood on one cannot
// hide the other, and advances places past them.
func (w *watch) nextTexts(places *[2]searchPlace) (texts [][]byte, writes int64, more bool) {
	o := w.output
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writes == w.searched || w.pause && o.writes == w.before {
		return nil, o.writes, false
	}
	if w.pause && o.cleaners[stdout].onAlternate() {
		// There even a moved cursor is news, so return some text that is not blank.
		return [][]byte{[]byte("news")}, o.writes, false
	}
	for s := range stderr + 1 {
		p, end := &places[s], w.end(s)
		if p.text != end.text { // at first, or after another call's read
			p.filter.earlier = nil
			*p = searchPlace{text: end.text, filter: p.filter, fromFilter: p.filter}
		}
		if end.size-p.offset > 2*matchPiece+int64(len(p.filter.earlier)) {
			// What is awaited is most often the newest text, so that goes first.
			newest := lastLines(end.text.bytes(span{end.size - matchNewest, end.size}), matchNewest-1)
			texts = slices.Insert(texts, 0, append(newest, end.pending...))
		}
		text, atEnd := p.advance(end)
		texts, more = append(texts, text), more || !atEnd
	}
	return texts, o.writes, more
}

// advance returns the next text to search, and whether it reaches the end. It
// moves past whole lines only, so that ^ and $ keep their meaning, and an
// unfinished line is searched again when it has grown.
func (p *searchPlace) advance(end streamEnd) (text []byte, atEnd bool) {
	if lost := p.text.lost(); p.offset >= lost.start && p.offset < lost.end {
		p.offset, p.overlap, p.skipped = lost.end, nil, true
	}
	piece := p.text.bytes(span{p.offset, min(p.offset+matchPiece, end.size)})
	whole := lineStart(piece)
	if atEnd = p.offset+int64(len(piece)) == end.size || len(piece) == 0; whole == 0 && !atEnd {
		whole = len(piece) // a line that is longer than a piece
	}
	text = slices.Concat(p.overlap, p.filter.apply(piece[:whole]))
	p.offset, p.overlap = p.offset+int64(whole), text
	if len(text) > matchOverlap {
		p.overlap = lastLines(text, matchOverlap)
	}
	if !atEnd && !endsWith(text, "\n") {
		text = append(slices.Clip(text), 0) // so that $ does not match within the line
	} else if atEnd {
		preview := p.filter // the rest may still change
		text = slices.Concat(text, preview.apply(append(piece[whole:], end.pending...)))
	}
	return text, atEnd
}

// satisfies reports whether text matches until, and sets matching if so. With no
// until, it reports whether text is something to read. It gives up when ctx
// ends, however slow the pattern is.
func (w *watch) satisfies(ctx context.Context, text []byte) bool {
	if w.until == nil {
		// After a password, a program echoes the Enter by itself.
		return len(text) > 0 && (!w.afterInput || !w.output.terminal || indentOf(text) >= 0)
	}
	prefix, _ := w.until.LiteralPrefix()
	if len(text) == 0 || !bytes.Contains(text, []byte(prefix)) ||
		!w.until.MatchReader(interruptibleText{bytes.NewReader(text), ctx.Done()}) || ctx.Err() != nil {
		return false
	}
	w.matching = text
	return true
}

// matchedLine returns the line in which until's match ends, or maxQuote bytes
// around that place if the line is longer. It returns nil if ctx ends first,
// since a greedy pattern can take much longer to place than to match.
func (w *watch) matchedLine(ctx context.Context) []byte {
	text := w.matching
	place := w.until.FindReaderIndex(interruptibleText{bytes.NewReader(text), ctx.Done()})
	if place == nil || ctx.Err() != nil {
		return nil
	}
	last := max(place[0], place[1]-1)
	start := max(lineStart(text[:last]), last-maxQuote/2)
	line, _, _ := bytes.Cut(text[start:min(start+maxQuote, len(text))], []byte{'\n'})
	return bytes.ToValidUTF8(bytes.TrimRight(line, "\x00"), nil)
}

// An interruptibleText ends early once done is closed.
type interruptibleText struct {
	text *bytes.Reader
	done <-chan struct{}
}

func (t interruptibleText) ReadRune() (rune, int, error) {
	if isClosed(t.done) {
		return 0, 0, io.EOF
	}
	return t.text.ReadRune()
}

// An echoMode is whether what is typed will appear in the output.
type echoMode int

const (
	noEcho       echoMode = iota // a pipe, or a terminal that hides a password
	terminalEcho                 // the terminal shows each line as it is typed
	programEcho                  // the program gets each key, and may show the line itself
)

// An answerFilter removes from a stream's text what is not the answer to some
// input. The zero value removes nothing. A copy filters without changing it.
type answerFilter struct {
	// earlier is what the cleaner held back when the input was sent. The text will
	// begin with it, except where that is redrawn.
	earlier []byte

	// These are all without blanks, which line editors add and remove.
	prompt  string   // what stood on the cursor's row
	entered []string // the lines whose echo has not come yet
	echoing bool     // the lines are known to be echoed
	// typedAhead is the lines that the terminal echoed while no prompt was showing.
	// A shell shows each of them again after its next prompt.
	typedAhead []string
	lastPrompt string
}

func (f *answerFilter) expectEcho(input string, prompt []byte, echo echoMode) {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(input), "\n")
	f.prompt, f.echoing = withoutBlanks(string(prompt)), echo == terminalEcho
	for _, line := range lines[:len(lines)-1] {
		// What a key such as Tab or Backspace did to the line is not known, but the
		// text after the last of them ends it.
		if i := strings.LastIndexFunc(line, unicode.IsControl); i >= 0 {
			if line = line[i+1:]; strings.HasPrefix(line, "[") { // the rest of a cursor key
				line = line[min(2, len(line)):]
			}
			f.echoing = f.echoing || line != ""
		}
		f.entered = append(f.entered, withoutBlanks(line))
	}
	if f.prompt == "" && echo == terminalEcho {
		f.typedAhead = f.entered
	}
}

func withoutBlanks(text string) string {
	return strings.Join(strings.Fields(text), "")
}

// apply returns the part of text that is an answer. Only its last line may be unfinished.
func (f *answerFilter) apply(text []byte) (answer []byte) {
	if len(f.earlier)+len(f.entered)+len(f.typedAhead) == 0 {
		return text
	}
	for line := range bytes.Lines(text) {
		old := f.earlier[:cmp.Or(bytes.IndexByte(f.earlier, '\n')+1, len(f.earlier))]
		f.earlier = f.earlier[len(old):]
		if line = bytes.TrimPrefix(line, old); len(line) > 0 && !f.isEcho(line) {
			answer = append(answer, line...)
		}
	}
	return answer
}

// isEcho reports whether a line is the echo of the next line that was entered,
// or, if it is unfinished, the start of that echo.
func (f *answerFilter) isEcho(line []byte) bool {
	shown, finished := withoutBlanks(string(line)), line[len(line)-1] == '\n'
	if len(f.entered) > 0 {
		next := f.entered[0]
		if !finished {
			// After an earlier line's echo, the prompt is not known.
			_, typed, _ := strings.Cut(string(line), " ")
			return shown != "" && shown != f.prompt && strings.HasPrefix(f.prompt+next, shown) || strings.HasPrefix(next, shown) ||
				f.echoing && withoutBlanks(typed) != "" && strings.HasPrefix(next, withoutBlanks(typed))
		}
		if shown == next || shown == f.prompt+next || f.echoing && next != "" && strings.HasSuffix(shown, next) {
			f.entered, f.echoing = f.entered[1:], true
			return true
		}
	}
	if len(f.typedAhead) > 0 && finished {
		// The prompt is the one that was seen before, or else the first of a new shell.
		prompt, ok := strings.CutSuffix(shown, f.typedAhead[0])
		if isUsual := prompt == ">>>" || endsWith([]byte(prompt), "$", "#") && bytes.Contains(line, []byte(prompt[len(prompt)-1:]+" ")); ok && prompt != "" && (prompt == f.lastPrompt || isUsual) {
			f.typedAhead = f.typedAhead[1:]
			return true
		}
	}
	return false
}
