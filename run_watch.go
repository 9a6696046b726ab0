package main

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"
	"unicode/utf8"
)

// This file waits for a command's unread output to match a pattern or to pause.
// Both are one search, over snapshots. What does not count as an answer to some
// input is found in run_echo.go.

const (
	// pause is the silence after which new output counts as complete.
	pause = 200 * time.Millisecond
	// watchPoll is how often a watch looks at the output. Matching there, and not
	// as the text goes by, keeps a slow pattern from slowing the command.
	watchPoll = 20 * time.Millisecond
	// lastSearch is how long the search may go on once the wait is over.
	lastSearch = 400 * time.Millisecond

	// A pattern sees the output in pieces of matchPiece bytes, each with the
	// matchOverlap bytes before it, so that a match can span two pieces.
	matchPiece   = 128 << 10
	matchOverlap = 64 << 10
)

// A pattern is a multi-line regular expression that can search a piece of a text.
// It is not safe for concurrent use.
type pattern struct {
	source   string
	literal  []byte // every match has this
	compiled map[edges]*regexp.Regexp
}

// edges say at which ends a piece has one character of its surroundings. No
// match includes that character, but it decides ^, $ and \b.
type edges struct{ before, after bool }

func compilePattern(source string) (*pattern, error) {
	tree, err := syntax.Parse(source, syntax.Perl&^syntax.OneLine)
	if err != nil {
		return nil, err
	}
	p := &pattern{source: tree.String(), compiled: map[edges]*regexp.Regexp{}}
	// If the largest form compiles, the others do.
	if _, err := regexp.Compile(p.sourceWith(edges{true, true})); err != nil {
		return nil, err
	}
	literal, _ := p.with(edges{}).LiteralPrefix()
	p.literal = []byte(literal)
	return p, nil
}

func (p *pattern) sourceWith(e edges) string {
	source := "(?:" + p.source + ")"
	if e.before {
		source = "(?s:.)" + source
	}
	if e.after {
		source += "(?s:.)"
	}
	return source
}

func (p *pattern) with(e edges) *regexp.Regexp {
	if p.compiled[e] == nil {
		p.compiled[e] = regexp.MustCompile(p.sourceWith(e))
		p.compiled[e].Longest() // a shorter match may end in old text, where the longest does not
	}
	return p.compiled[e]
}

// find returns the first match in a piece. It gives up when ctx ends, however slow the pattern is.
func (p *pattern) find(ctx context.Context, piece []byte, e edges) (match span, found bool) {
	if !bytes.Contains(piece, p.literal) {
		return span{}, false
	}
	at := p.with(e).FindReaderIndex(interruptibleText{bytes.NewReader(piece), ctx.Done()})
	if at == nil || ctx.Err() != nil {
		return span{}, false
	}
	if e.after {
		_, size := utf8.DecodeLastRune(piece[at[0]:at[1]])
		at[1] -= size
	}
	if e.before {
		_, size := utf8.DecodeRune(piece[at[0]:at[1]])
		at[0] += size
	}
	return span{int64(at[0]), int64(at[1])}, true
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

// A condition is what a read waits for, beside its command's end. At most one is set.
type condition struct {
	until *pattern // that the output matches this
	pause bool     // that there is new output, and then silence
}

// A verdict is what a search has found out.
type verdict int

const (
	unmatched verdict = iota // in all the text that counts
	unsure                   // some of that text was not searched
	matched
)

// A finding is the outcome of a search.
type finding struct {
	verdict verdict
	line    []byte // in which the match ends, or the part of it around that place
}

// A watch follows an output's unread text for one read: call wait, and then
// read. It belongs to one goroutine at a time.
type watch struct {
	condition
	output *output
	// before is what was there when input was sent, if only the answer to that counts.
	before *snapshot

	seen       snapshot  // the last one
	unsearched [2][]span // of each stream, the oldest first
	skipped    bool      // some text could not be searched, since it was not saved
}

func newWatch(o *output, c condition) *watch {
	return &watch{condition: c, output: o, seen: snapshot{reads: -1}}
}

// awaitAnswer makes only the answer to input count. That is about to be sent.
func (w *watch) awaitAnswer(input string, echo echoMode) {
	before := w.output.markInput(input, echo)
	w.before = &before
	w.seen = before
}

func (w *watch) view() view {
	if w.before != nil {
		return (*cleaner).previewSinceMark
	}
	return (*cleaner).preview
}

// wait returns when the condition holds, ctx has ended or commandDone is closed.
func (w *watch) wait(ctx context.Context, commandDone <-chan struct{}) finding {
	ctx, cancel := context.WithCancel(ctx)
	ended := spawn(func() { // the command's end must interrupt a slow search too
		select {
		case <-commandDone:
			cancel()
		case <-ctx.Done():
		}
	})
	defer func() { <-ended }()
	defer cancel()
	for {
		if found := w.look(ctx); found.verdict == matched || closesWithin(ctx.Done(), watchPoll) {
			return found
		}
	}
}

// look finds out whether the condition holds now.
func (w *watch) look(ctx context.Context) finding {
	latest := func() snapshot { return w.output.snapshot(w.view()) }
	if w.until != nil {
		return w.search(ctx, w.until, latest, matchOverlap)
	}
	if !w.pause || w.output.activity().silence < pause {
		return finding{}
	}
	now := latest()
	old := now.readUpTo
	anyText := `(?s:.)`
	if w.before != nil {
		old = w.before.writes
		if w.output.terminal {
			anyText = `\S` // after a password, a program echoes the Enter by itself
		}
	}
	switch {
	case now.writes == old:
		return finding{}
	case now.onAlternate: // where even a moved cursor is news
		return finding{verdict: matched}
	}
	p, _ := compilePattern(anyText)
	return finding{verdict: w.search(ctx, p, func() snapshot { return now }, matchOverlap).verdict}
}

// read is output.read, after a wait that has found something or not. It returns a
// verdict on until for exactly the text that it takes, and searches until ctx ends.
func (w *watch) read(ctx context.Context, status result, found finding) (*readout, verdict) {
	if w.until == nil || found.verdict == matched {
		r := w.output.read(status)
		r.awaited = found.line
		return r, found.verdict
	}
	r, taken := w.output.readAndSee(status, w.view())
	w.see(taken)
	// A reply can hold more than the overlap, and a match that long must not be denied.
	for s, text := range taken.texts {
		if text.end() > matchOverlap {
			w.unsearched[s] = append(w.unsearched[s], span{text.end() - 1, text.end()})
		}
	}
	found = w.search(ctx, w.until, func() snapshot { return taken }, maxReply)
	r.awaited = found.line
	return r, found.verdict
}

// see adds what is new in a snapshot to the text that is yet to be searched.
func (w *watch) see(now snapshot) {
	if now.reads == w.seen.reads && now.writes == w.seen.writes {
		return
	}
	for s, text := range now.texts {
		news := span{w.seen.texts[s].size, text.end()} // what was held back may have changed
		if now.reads != w.seen.reads {                 // at first, or after another call's read
			news.start = 0
			w.unsearched[s] = nil
		}
		if news.size() > 0 {
			w.unsearched[s] = joinSpans(append(w.unsearched[s], news), 0)
		}
	}
	w.seen = now
}

// search looks for p in all that it has not yet searched, until ctx ends. It
// takes a piece of each stream in turn, so that a flood on one cannot hide the
// other; and always the latest piece, which is most often the awaited one. The
// first piece of each has overlap bytes before it.
func (w *watch) search(ctx context.Context, p *pattern, latest func() snapshot, overlap int64) finding {
	for ; ; overlap = matchOverlap {
		w.see(latest())
		if len(w.unsearched[stdout])+len(w.unsearched[stderr]) == 0 {
			break
		}
		for s := range stderr + 1 {
			if len(w.unsearched[s]) == 0 {
				continue
			}
			end := w.unsearched[s][len(w.unsearched[s])-1].end
			start := max(w.unsearched[s][len(w.unsearched[s])-1].start, end-matchPiece)
			if line, found := w.searchPiece(ctx, p, s, span{start - overlap, end}); found {
				return finding{matched, line}
			}
			if ctx.Err() != nil {
				return finding{verdict: unsure}
			}
			w.unsearched[s] = spansBefore(w.unsearched[s], start-overlap+matchOverlap)
		}
	}
	if w.skipped {
		return finding{verdict: unsure}
	}
	return finding{}
}

// spansBefore returns what lies before an offset of spans, which are in order.
func spansBefore(spans []span, offset int64) []span {
	spans = slices.DeleteFunc(spans, func(s span) bool { return s.start >= offset })
	for i := range spans {
		spans[i].end = min(spans[i].end, offset)
	}
	return spans
}

// searchPiece looks for a match that counts in a part of the last snapshot, and returns its line.
func (w *watch) searchPiece(ctx context.Context, p *pattern, s stream, part span) (line []byte, found bool) {
	text := w.seen.texts[s]
	e := edges{before: part.start > text.start() || len(text.lead) == maxLead, after: part.end < text.end()}
	part = span{max(part.start-1, text.start()), min(part.end+1, text.end())}
	if lost := text.kept.lost(); lost.size() > 0 && part.start < lost.end && lost.start < min(part.end, text.size) {
		w.skipped = true
		if part.end <= lost.end || lost.end > text.size {
			return nil, false
		}
		part.start = lost.end
		e.before = true
	}
	piece := text.bytes(part)
	old := w.notAnswers(s, piece, part.start)
	for from := int64(0); from < int64(len(piece)); e.before = true {
		match, found := p.find(ctx, piece[from:], e)
		match = span{from + match.start, from + match.end}
		// After the last newline no line has begun, not even an empty one.
		if !found || match.start == int64(len(piece)) && endsWith(piece, "\n") {
			break
		}
		resume, counts := old.judge(span{part.start + match.start, part.start + match.end})
		if counts {
			return lineOfMatch(piece, match), true
		}
		from = resume - 1 - part.start
	}
	return nil, false
}

// notAnswers returns what does not count in a piece of a stream, which starts at an offset.
func (w *watch) notAnswers(s stream, piece []byte, offset int64) exclusions {
	text := w.seen.texts[s]
	blanks := text.bytes(span{0, int64(text.oldBlanks)})
	old := exclusions{{span: span{text.start(), int64(len(blanks) - len(bytes.TrimLeft(blanks, " ")))}}}
	if w.before != nil && w.before.reads == w.seen.reads {
		old = earlierText(w.before.texts[s], text)
	}
	if s == stdout && !w.seen.onAlternate {
		copies, _ := w.seen.echoes.find(piece, offset)
		old = append(old, copies...)
	}
	return old
}

// lineOfMatch returns the line in which a match ends, or maxQuote bytes around that place if the line is longer.
func lineOfMatch(text []byte, match span) []byte {
	last := int(max(match.start, match.end-1))
	start := max(lineStart(text[:last]), last-maxQuote/2)
	line, _, _ := bytes.Cut(text[start:min(start+maxQuote, len(text))], []byte{'\n'})
	return bytes.ToValidUTF8(line, nil)
}
