package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"time"
	"unicode/utf8"
)

// This file implements waiting for a job's unread output to match the pattern in the argument
// until, or to pause. After write_job has sent input, only the program's answer to that input
// can end the wait: see serve_answer.go.

const (
	// pause is how long a command must be silent before its new output counts as complete.
	pause = 200 * time.Millisecond
	// watchInterval is the time between two checks of the output. A watch polls, and does not
	// match text as it is written, so that a slow pattern cannot slow the command down.
	watchInterval = 20 * time.Millisecond
	// finalSearchTime is the time limit for the search that follows the end of a wait: see watch.take.
	finalSearchTime = 400 * time.Millisecond

	// The output is searched in pieces of matchPiece bytes. Each piece is extended backwards by
	// matchOverlap bytes, so that a match can span two pieces. It is also extended to the end of
	// its last line, by at most matchOverlap bytes, so that $ matches only where a line really ends.
	matchPiece   = 128 << 10
	matchOverlap = 64 << 10
)

// A pattern is a multi-line regular expression that can search from any offset in a text.
type pattern struct {
	fromStart *regexp.Regexp
	// afterChar is the same expression with one arbitrary character in front. That character
	// is not part of the match. It gives ^ and \b their context in the middle of a text.
	afterChar *regexp.Regexp
}

// compilePattern compiles an RE2 expression in which ^ and $ match at the start and end of each line.
func compilePattern(source string) (*pattern, error) {
	tree, err := syntax.Parse(source, syntax.Perl&^syntax.OneLine)
	p := new(pattern)
	if err == nil {
		p.afterChar, err = regexp.Compile("(?s:.)(?:" + tree.String() + ")")
	}
	if err != nil {
		return nil, fmt.Errorf("%.200v; use RE2 syntax, which has no look-around, "+
			"and put a backslash before a literal ( [ + * or ?", err)
	}
	p.fromStart = regexp.MustCompile(tree.String())
	// Prefer the longest match: a shorter match may end in old text, and so not count.
	p.fromStart.Longest()
	p.afterChar.Longest()
	return p, nil
}

// find returns the first match in text that starts at offset from or later.
// It gives up as soon as ctx ends, however slow the pattern is.
func (p *pattern) find(ctx context.Context, text []byte, from int) (match span, found bool) {
	if prefix, _ := p.fromStart.LiteralPrefix(); !includes(text[from:], prefix) {
		return span{}, false
	}
	re := p.fromStart
	if from > 0 {
		re = p.afterChar
		from--
	}
	at := re.FindReaderIndex(interruptibleText{bytes.NewReader(text[from:]), ctx.Done()})
	if at == nil || ctx.Err() != nil {
		return span{}, false
	}
	if re == p.afterChar {
		_, size := utf8.DecodeRune(text[from+at[0]:])
		at[0] += size
	}
	return span{int64(from + at[0]), int64(from + at[1])}, true
}

// An interruptibleText is an io.RuneReader that reports io.EOF once done is closed.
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

// A searchResult is the outcome of a search. Matches in old text or in echoed input are ignored.
type searchResult struct {
	matched    bool
	line       []byte // the line in which the match ends, or the part of a long line around that place
	incomplete bool   // there was no match, but some of the text was not searched
}

// A watch follows a command's unread text for one tool call: call wait, and then
// take. It belongs to one goroutine at a time.
type watch struct {
	job      *job
	until    *pattern // nil if the call has none
	forPause bool     // if until is nil, wait for new output followed by silence

	found searchResult // the outcome of wait, which take may improve

	// awaitAnswer sets these fields.
	before *snapshot // the output when the input was sent; nil if none was sent
	echo   echoMode
	rows   rowFilter

	seen       snapshot // the snapshot that is being searched
	echoes     echoes
	unsearched [2][]span // for each stream, the parts that are left to search, oldest first
	skipped    bool      // some text could not be searched, since it was not saved
}

// awaitAnswer is called just before input is sent. From then on, only the answer to input can end the wait.
func (w *watch) awaitAnswer(input string, echo echoMode) {
	before := w.job.markInput(input, echo)
	w.before = &before
	w.seen = before
	w.echo = echo
	w.rows = newRows
}

// wait returns when the output matches or pauses, or when ctx or the command has ended.
func (w *watch) wait(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // the command's end must interrupt a slow search too
		select {
		case <-w.job.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	for {
		w.found = w.poll(ctx)
		if w.found.matched || closesWithin(ctx.Done(), watchInterval) {
			return
		}
	}
}

// poll checks the output once. The result's matched field is set if the wait
// is over: until has matched, or new output has been followed by a pause.
func (w *watch) poll(ctx context.Context) searchResult {
	refresh := func() { w.update(w.job.snapshot(w.rows)) }
	if w.until != nil {
		return w.search(ctx, w.until, matchOverlap, refresh)
	}
	if !w.forPause || w.job.activity().silence < pause {
		return searchResult{}
	}
	refresh()
	oldWrites := w.seen.readUpTo
	newText := `(?s:.)`
	if w.before != nil {
		oldWrites = w.before.writes
		if w.job.terminal {
			newText = `\S` // ignore the newline that a program prints after it reads a password
		}
	}
	p, _ := compilePattern(newText)
	// On the alternate screen, any write counts as new output, even if it only moves the cursor.
	hasNewOutput := w.seen.writes > oldWrites &&
		(w.seen.onAlternate || w.search(ctx, p, matchOverlap, func() {}).matched)
	return searchResult{matched: hasNewOutput}
}

// take reads the new output after a wait. If the wait found no match, take searches exactly the
// text that it has read, for as long as ctx allows. Otherwise a reply could show a matching line
// and yet say that nothing matched.
func (w *watch) take(ctx context.Context) *reading {
	r, echoes := w.job.take(w.rows)
	if w.until == nil || w.found.matched {
		return r
	}
	w.update(r.snapshot, echoes)
	// A reply can show a match that is longer than matchOverlap. So search the end
	// of each stream again, with an overlap as large as the largest reply.
	for s, text := range r.snapshot.texts {
		if text.end() > matchOverlap {
			w.unsearched[s] = append(w.unsearched[s], span{text.end() - 1, text.end()})
		}
	}
	w.found = w.search(ctx, w.until, maxReply, func() {})
	return r
}

// update makes now the snapshot that is being searched, and adds its new text to w.unsearched.
func (w *watch) update(now snapshot, e echoes) {
	w.echoes = e
	// The text differs at the first update, and after another call has read the output.
	isSameText := now.texts[stdout].kept == w.seen.texts[stdout].kept
	if isSameText && now.writes == w.seen.writes {
		return
	}
	for s, text := range now.texts {
		added := span{w.seen.texts[s].size, text.end()} // includes the held-back rows, which may have changed
		if !isSameText {
			added.start = 0
			w.unsearched[s] = nil
		}
		w.unsearched[s] = joinSpans(append(w.unsearched[s], added), 0)
	}
	w.seen = now
}

// search looks for p in the text of w.unsearched, until ctx ends. It works in rounds. Each round
// calls refresh and then searches one piece of each stream, so that a flood on one stream cannot
// hide a match on the other. It picks the newest piece, where the match is most likely to be.
// In the first round, each piece is extended backwards by overlap bytes in place of matchOverlap.
func (w *watch) search(ctx context.Context, p *pattern, overlap int64, refresh func()) searchResult {
	for refresh(); len(w.unsearched[stdout])+len(w.unsearched[stderr]) > 0; refresh() {
		for s, parts := range w.unsearched {
			if len(parts) == 0 {
				continue
			}
			last := &parts[len(parts)-1]
			start := max(last.start, last.end-matchPiece)
			if found := w.searchPiece(ctx, p, stream(s), span{start - overlap, last.end}); found.matched {
				return found
			}
			if ctx.Err() != nil {
				return searchResult{incomplete: true}
			}
			last.end = start
			w.unsearched[s] = joinSpans(parts, 0)
		}
		overlap = matchOverlap
	}
	return searchResult{incomplete: w.skipped}
}

// searchPiece looks for p in one part of a stream. It skips matches in old text and in echoed input.
func (w *watch) searchPiece(ctx context.Context, p *pattern, s stream, part span) searchResult {
	text := w.seen.texts[s]
	from := int64(0)
	if part.start > text.start() || len(text.line) == maxReturnedLine {
		from = 1 // the piece may begin in the middle of a line
	}
	part.start = max(part.start, text.start())
	piece := text.bytes(span{part.start, part.end + matchOverlap})
	if int64(len(piece)) < part.size() {
		w.skipped = true
	} else if rest := bytes.IndexByte(piece[part.size():], '\n'); rest >= 0 {
		piece = piece[:part.size()+int64(rest)]
	}
	excluded := w.exclusionsIn(s, piece, part.start)
	for from < int64(len(piece)) {
		match, found := p.find(ctx, piece, int(from))
		// An empty match after the final newline does not count, because no line has begun there.
		if !found || match.start == int64(len(piece)) && endsWith(piece, "\n") {
			break
		}
		resume, counts := excluded.allow(span{part.start + match.start, part.start + match.end})
		if counts {
			return searchResult{matched: true, line: lineOfMatch(piece, match)}
		}
		from = resume - part.start
	}
	return searchResult{}
}

// exclusionsIn returns the parts of stream s in which a match does not count: text that an earlier read
// returned, text from before the input, and copies of the input in piece. piece starts at offset in the stream.
func (w *watch) exclusionsIn(s stream, piece []byte, offset int64) exclusions {
	text := w.seen.texts[s]
	blanks := text.bytes(span{0, int64(text.cursorBlanks)})
	old := exclusions{{span: span{text.start(), int64(len(blanks) - len(bytes.TrimLeft(blanks, " ")))}}}
	if w.before != nil && w.before.reads == w.seen.reads {
		old = earlierText(w.before.texts[s], text)
	}
	if s == stdout && !w.seen.onAlternate {
		copies, _ := w.echoes.find(piece, offset)
		old = append(old, copies...)
	}
	return old
}

// lineOfMatch returns the line in which match ends. From a long line it returns
// only maxQuote bytes around the end of the match.
func lineOfMatch(text []byte, match span) []byte {
	last := int(max(match.start, match.end-1))
	start := max(lastLineStart(text[:last]), last-maxQuote/2)
	line, _, _ := bytes.Cut(text[start:min(start+maxQuote, len(text))], []byte{'\n'})
	return bytes.ToValidUTF8(line, nil)
}
