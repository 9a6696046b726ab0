package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

// This file waits for a job's unread output to match until, or to pause. After input has
// been sent, only the answer counts. The second half of the file tells that answer from
// earlier output, and from the copies of the input that a terminal shows.

const (
	// pause is the silence after which new output counts as complete.
	pause = 200 * time.Millisecond
	// watchPoll is how often a watch looks at the output. Matching there, and not
	// as the text goes by, keeps a slow pattern from slowing the command.
	watchPoll = 20 * time.Millisecond
	// lastSearch is how long the search may go on once the wait is over.
	lastSearch = 400 * time.Millisecond

	// A pattern sees the output in pieces of matchPiece bytes. Each piece also has the
	// matchOverlap bytes before it, so that a match can span two pieces, and the rest of
	// its last line, up to matchOverlap bytes, so that $ matches only at a real end.
	matchPiece   = 128 << 10
	matchOverlap = 64 << 10
)

// A pattern is a multi-line regular expression that can search from any offset in a text.
type pattern struct {
	fromStart *regexp.Regexp
	// afterChar begins with one more character, which is no part of the match but decides ^ and \b.
	afterChar *regexp.Regexp
}

func compilePattern(source string) (*pattern, error) {
	tree, err := syntax.Parse(source, syntax.Perl&^syntax.OneLine)
	p := new(pattern)
	if err == nil {
		p.afterChar, err = regexp.Compile("(?s:.)(?:" + tree.String() + ")")
	}
	if err != nil {
		return nil, fmt.Errorf("%.200v; use RE2 syntax, which has no look-around, and put a backslash before a literal ( [ + * or ?", err)
	}
	p.fromStart = regexp.MustCompile(tree.String())
	// A shorter match may end in old text, where the longest does not.
	p.fromStart.Longest()
	p.afterChar.Longest()
	return p, nil
}

// find returns the first match in text that starts at from or later. It gives up when ctx ends, however slow the pattern is.
func (p *pattern) find(ctx context.Context, text []byte, from int) (match span, found bool) {
	if prefix, _ := p.fromStart.LiteralPrefix(); !bytes.Contains(text[from:], []byte(prefix)) {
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

// A searchResult says whether a search found a match that counts.
type searchResult struct {
	matched    bool
	line       []byte // the line in which the match ends, or the part of a long line around that place
	incomplete bool   // there was no match, but some of the text was not searched
}

// A dialogue is a command together with the input that has been sent to it. It is safe for concurrent use.
type dialogue struct {
	*execution

	// echoLock keeps the offsets in echoes in step with the reads of the output.
	echoLock  sync.Mutex
	echoes    echoes
	lastInput string // abridged
}

// snapshot returns the unread text, and the echoes that it may have.
func (d *dialogue) snapshot(rows rowFilter) (snapshot, echoes) {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	return d.output.snapshot(rows), d.echoes
}

// markInput records input that is about to be sent, and returns a snapshot of what was there before it.
func (d *dialogue) markInput(input string, echo echoMode) snapshot {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	before := d.output.markInput()
	if echo != noEcho && !before.onAlternate {
		d.echoes = d.echoes.with(input, before.cursorRow, echo, before.texts[stdout].end())
	}
	d.lastInput = cmp.Or(abridge(input), d.lastInput)
	return before
}

// markIfReadAtOnce is called when a line has been typed that the terminal echoes. If
// a program reads the line at once, it was not typed ahead, and will not be shown again.
func (d *dialogue) markIfReadAtOnce() {
	const looks, gap = 10, 3 * time.Millisecond
	for n := 0; d.hasUnreadInput(); n++ {
		if n == looks {
			return
		}
		time.Sleep(gap)
	}
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	d.echoes = d.echoes.withLastRead()
}

// take reads the command's new output. It also returns the echoes that this output may have.
func (d *dialogue) take(rows rowFilter) (*reading, echoes) {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	r := d.read(rows)
	r.commands = append(r.commands, d.lastInput)
	before := d.echoes
	var hasAnswer bool
	d.echoes, hasAnswer = before.after(r.snapshot.texts[stdout])
	if hasAnswer && !d.hasUnreadInput() {
		d.echoes.lines = nil // the program has read them all, and moved on
	}
	return r, before
}

// A watch follows a command's unread text for one tool call: call wait, and then
// take. It belongs to one goroutine at a time.
type watch struct {
	dialogue *dialogue
	until    *pattern // nil if the call has none
	forPause bool     // with no until, it waits for new output and then silence

	// These are set by awaitAnswer.
	before *snapshot // what was there when input was sent
	echo   echoMode
	rows   rowFilter

	seen       snapshot // the latest that it has taken
	echoes     echoes
	unsearched [2][]span // of each stream, the oldest first
	skipped    bool      // some text could not be searched, since it was not saved
}

// awaitAnswer makes only the answer to input count. That input is about to be sent.
func (w *watch) awaitAnswer(input string, echo echoMode) {
	before := w.dialogue.markInput(input, echo)
	w.before = &before
	w.seen = before
	w.echo = echo
	w.rows = newRows
}

// wait returns when the output matches or pauses, or when ctx or the command has ended.
func (w *watch) wait(ctx context.Context) searchResult {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // the command's end must interrupt a slow search too
		select {
		case <-w.dialogue.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	for {
		if found := w.look(ctx); found.matched || closesWithin(ctx.Done(), watchPoll) {
			return found
		}
	}
}

// look finds out whether the wait is over.
func (w *watch) look(ctx context.Context) searchResult {
	refresh := func() { w.see(w.dialogue.snapshot(w.rows)) }
	if w.until != nil {
		return w.search(ctx, w.until, matchOverlap, refresh)
	}
	if !w.forPause || w.dialogue.activity().silence < pause {
		return searchResult{}
	}
	refresh()
	oldWrites := w.seen.readUpTo
	anyText := `(?s:.)`
	if w.before != nil {
		oldWrites = w.before.writes
		if w.dialogue.terminal {
			anyText = `\S` // after a password, a program echoes the Enter by itself
		}
	}
	p, _ := compilePattern(anyText)
	// On the alternate screen, even a cursor that has moved is news.
	hasNews := w.seen.writes > oldWrites && (w.seen.onAlternate || w.search(ctx, p, matchOverlap, func() {}).matched)
	return searchResult{matched: hasNews}
}

// take reads the new output after a wait. If the wait found no match, it searches
// exactly the text that it takes until ctx ends, so that a reply never denies a match that it shows.
func (w *watch) take(ctx context.Context, found searchResult) (*reading, searchResult) {
	r, echoes := w.dialogue.take(w.rows)
	if w.until == nil || found.matched {
		return r, found
	}
	w.see(r.snapshot, echoes)
	// A reply can hold more than the overlap, so the end is searched once more with all that a reply can hold.
	for s, text := range r.snapshot.texts {
		if text.end() > matchOverlap {
			w.unsearched[s] = append(w.unsearched[s], span{text.end() - 1, text.end()})
		}
	}
	return r, w.search(ctx, w.until, maxReply, func() {})
}

// see adds what is new in a snapshot to the text that is yet to be searched.
func (w *watch) see(now snapshot, e echoes) {
	w.echoes = e
	isSameText := now.texts[stdout].kept == w.seen.texts[stdout].kept // not at first, nor after another call's read
	if isSameText && now.writes == w.seen.writes {
		return
	}
	for s, text := range now.texts {
		news := span{w.seen.texts[s].size, text.end()} // what was held back may have changed
		if !isSameText {
			news.start = 0
			w.unsearched[s] = nil
		}
		w.unsearched[s] = joinSpans(append(w.unsearched[s], news), 0)
	}
	w.seen = now
}

// search looks for p in all that it has not yet searched, until ctx ends. It takes a piece
// of each stream in turn, so that a flood on one cannot hide the other. Before each round
// it calls refresh, and then takes the newest piece, which is most often the awaited one.
// The pieces of the first round begin with overlap bytes of earlier text.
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

// searchPiece looks for a match that counts in a part of one stream.
func (w *watch) searchPiece(ctx context.Context, p *pattern, s stream, part span) searchResult {
	text := w.seen.texts[s]
	from := int64(0)
	if part.start > text.start() || len(text.line) == maxLead {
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
		// After the last newline no line has begun, not even an empty one.
		if !found || match.start == int64(len(piece)) && endsWith(piece, "\n") {
			break
		}
		resume, counts := excluded.judge(span{part.start + match.start, part.start + match.end})
		if counts {
			return searchResult{matched: true, line: lineOfMatch(piece, match)}
		}
		from = resume - part.start
	}
	return searchResult{}
}

// exclusionsIn returns what does not count in a piece of a stream, which starts at an offset.
func (w *watch) exclusionsIn(s stream, piece []byte, offset int64) exclusions {
	text := w.seen.texts[s]
	blanks := text.bytes(span{0, int64(text.oldBlanks)})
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

// lineOfMatch returns the line in which a match ends, or maxQuote bytes around that place if the line is longer.
func lineOfMatch(text []byte, match span) []byte {
	last := int(max(match.start, match.end-1))
	start := max(lineStart(text[:last]), last-maxQuote/2)
	line, _, _ := bytes.Cut(text[start:min(start+maxQuote, len(text))], []byte{'\n'})
	return bytes.ToValidUTF8(line, nil)
}

// An exclusion is a part of a text that is no answer. A match that lies wholly inside it does not count.
type exclusion struct {
	span
	isLines bool // it is whole lines, and a match may not even begin in it, except at its last newline
}

type exclusions []exclusion

// judge reports whether a match counts. If not, it returns the least offset at which another may begin.
func (all exclusions) judge(match span) (resume int64, counts bool) {
	for _, e := range all {
		switch {
		case e.isLines && e.start <= match.start && match.start < e.end-1:
			return e.end - 1, false
		case e.start <= match.start && match.end <= e.end && e.size() > 0:
			return match.start + 1, false
		}
	}
	return 0, true
}

// earlierText returns the parts of a text that it already had at an earlier
// moment. The rows that were held back then may have been redrawn since.
func earlierText(then, now unreadText) (parts exclusions) {
	// The line that was unfinished may begin in the text that was kept, or in the lead.
	start := max(then.size-maxLead, now.start())
	start += int64(lineStart(now.bytes(span{start, then.size})))
	parts = exclusions{{span{now.start(), start}, true}}
	old := slices.Concat(now.bytes(span{start, then.size}), then.held)
	current := now.bytes(span{start, start + 2*int64(len(old))})
	for oldLine := range bytes.Lines(old) {
		if !bytes.HasPrefix(current, oldLine) { // the cursor may have moved back
			oldLine = bytes.TrimRight(oldLine, " ")
		}
		if bytes.HasPrefix(current, oldLine) {
			parts = append(parts, exclusion{span{start, start + int64(len(oldLine))}, endsWith(oldLine, "\n")})
		} else if len(parts) == 1 { // what was kept cannot have changed
			parts = append(parts, exclusion{span: span{start, then.size}})
		}
		n := bytes.IndexByte(current, '\n') + 1
		if n == 0 {
			break
		}
		current = current[n:]
		start += int64(n)
	}
	return parts
}

const (
	// maxEntered and maxPrompts are how many of the latest are remembered.
	maxEntered = 1024
	maxPrompts = 8
	// minPartialCopy is how many bytes of an entered line must end an unfinished
	// one, for that to be a copy under way and not a prompt.
	minPartialCopy = 4
)

// echoes are the lines that were entered on a terminal, and may yet be shown. A
// line is shown once as it is typed: its echo. If the program was busy, it may
// show the line again after its next prompt. A value never changes, so snapshots
// can share it. Its strings have no blanks, which line editors add and remove.
type echoes struct {
	lines   []enteredLine
	prompts []string // what stood on the cursor's row when something was typed
}

type enteredLine struct {
	text     string
	prompt   string
	offset   int64 // its echo ends beyond this, in the unread text
	isSure   bool  // it is known to be echoed, after whatever else is on that row
	isEdited bool  // keys may have made any text of it, so its echo is known by its prompt
	wasRead  bool  // the program read it at its prompt, so it was not typed ahead
	echoed   bool
}

// isEcho reports whether a line, or its start, is this one's echo, given that it ends with copied.
func (l enteredLine) isEcho(shown, copied string) bool {
	before, isCopy := strings.CutSuffix(shown, copied)
	isCopy = isCopy && copied != "" && (l.isSure || before == "" || before == l.prompt)
	return !l.echoed && (isCopy || l.isEdited && shown != l.prompt && strings.HasPrefix(shown, l.prompt))
}

// withLastRead returns the echoes once the program is known to have read the last line at once.
func (e echoes) withLastRead() echoes {
	if last := len(e.lines) - 1; last >= 0 && e.lines[last].prompt != "" {
		e.lines = slices.Clone(e.lines)
		e.lines[last].wasRead = true
	}
	return e
}

// with returns the echoes after input is typed at the end of the unread text.
func (e echoes) with(input, cursorRow string, mode echoMode, end int64) echoes {
	prompt := withoutBlanks([]byte(cursorRow))
	if prompt != "" && !slices.Contains(e.prompts, prompt) {
		e.prompts = append(slices.Clone(e.prompts[max(0, len(e.prompts)+1-maxPrompts):]), prompt)
	}
	// Appending leaves what earlier snapshots can see as it is.
	for line := range strings.Lines(strings.ReplaceAll(input, "\r", "\n")) {
		line, wasEntered := strings.CutSuffix(line, "\n")
		// What a key such as Tab or Backspace did to the line is not known, but the
		// text after the last of them ends it.
		key := strings.LastIndexFunc(line, unicode.IsControl)
		line = line[key+1:]
		if key >= 0 && strings.HasPrefix(line, "[") { // the rest of a cursor key
			line = line[min(2, len(line)):]
		}
		entered := enteredLine{text: withoutBlanks([]byte(line)), prompt: prompt, offset: end}
		entered.isSure = mode == terminalEcho || key >= 0
		entered.isEdited = key >= 0 && prompt != ""
		if wasEntered && (entered.text != "" || entered.isEdited) {
			e.lines = append(e.lines, entered)
		}
	}
	e.lines = e.lines[max(0, len(e.lines)-maxEntered):]
	return e
}

func withoutBlanks(text []byte) string {
	return string(bytes.Join(bytes.Fields(text), nil))
}

// find returns the copies of entered lines in a text that starts at an offset,
// and the echoes as they are after that text.
//
// An echo's whole line is no answer. Any other line that ends with an entered one
// may be a second copy, after a prompt that we cannot know, or an answer, such as
// "Hello Ada". So only that end is excluded. But if the line comes alone after its
// echo, it is an answer, as from cat.
func (e echoes) find(text []byte, offset int64) (copies exclusions, after echoes) {
	if len(e.lines) == 0 || len(text) == 0 {
		return nil, e
	}
	e.lines = slices.Clone(e.lines)
	for line := range bytes.Lines(text) {
		whole := span{offset, offset + int64(len(line))}
		offset = whole.end
		shown := withoutBlanks(line)
		finished := endsWith(line, "\n")
		if shown == "" {
			continue
		}
		n := e.copyAtEnd(shown)
		if !finished {
			n = e.copyUnderWay(shown)
		} else if e.takeEcho(shown, whole.end) {
			n = len(shown)
		}
		// Other output may come before a prompt. But ">" alone also ends the "=>" of an answer.
		before := shown[:len(shown)-n]
		isPrompt := func(prompt string) bool {
			return before == prompt || len(prompt) > 1 && strings.HasSuffix(before, prompt)
		}
		switch {
		case n == 0:
		case n == len(shown), slices.ContainsFunc(e.prompts, isPrompt):
			copies = append(copies, exclusion{whole, finished})
		default:
			copies = append(copies, exclusion{span: span{whole.start + int64(startOfLast(line, n)), whole.end}})
		}
	}
	return copies, e
}

// takeEcho reports whether a line that ends at an offset is the echo of an entered one, and records that.
func (e echoes) takeEcho(shown string, end int64) bool {
	for i, line := range e.lines {
		if end > line.offset && line.isEcho(shown, line.text) {
			e.lines[i].echoed = true
			if i+1 < len(e.lines) {
				e.lines[i+1].isSure = true
			}
			return true
		}
	}
	return false
}

// copyAtEnd returns the length of the longest entered line that ends shown, after something else.
func (e echoes) copyAtEnd(shown string) (n int) {
	for _, line := range e.lines {
		if !line.wasRead && len(line.text) < len(shown) && strings.HasSuffix(shown, line.text) {
			n = max(n, len(line.text))
		}
	}
	return n
}

// copyUnderWay returns the length of the longest start of an entered line that ends shown, which is unfinished.
func (e echoes) copyUnderWay(shown string) (longest int) {
	for _, line := range e.lines {
		if line.isEcho(shown, "") {
			return len(shown)
		}
		for n := min(len(line.text), len(shown)); n > longest; n-- {
			isSecond := !line.wasRead && n >= minPartialCopy && n < len(shown) && strings.HasSuffix(shown, line.text[:n])
			if isSecond || line.isEcho(shown, line.text[:n]) {
				longest = n
			}
		}
	}
	return longest
}

// startOfLast returns where the last n bytes of line that are not blanks begin.
func startOfLast(line []byte, n int) int {
	for n > 0 {
		char, size := utf8.DecodeLastRune(line)
		line = line[:len(line)-size]
		if !unicode.IsSpace(char) {
			n -= size
		}
	}
	return len(line)
}

// after returns the echoes once a read has taken a text, and whether anything
// but copies came in it after the last line was entered.
func (e echoes) after(taken unreadText) (left echoes, answered bool) {
	if len(e.lines) == 0 {
		return e, false
	}
	first := slices.MinFunc(e.lines, func(a, b enteredLine) int { return cmp.Compare(a.offset, b.offset) }).offset
	start := max(first-maxLead, taken.start())
	text := taken.bytes(span{start, min(start+matchPiece, taken.end())})
	copies, left := e.find(text, start)
	for _, c := range copies {
		clear(text[c.start-start : c.end-start])
	}
	news := text[min(e.lines[len(e.lines)-1].offset-start, int64(len(text))):]
	left.lines = slices.Clone(left.lines)
	for i := range left.lines {
		left.lines[i].offset = 0
	}
	return left, !isBlank(news) || taken.end() > start+matchPiece
}
