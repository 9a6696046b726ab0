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

// This file implements waiting for a job's unread output to match the pattern in the argument
// until, or to pause. After write_job has sent input, only the program's answer to that input
// can end the wait. The second half of the file separates the answer from earlier output, and
// from the copies of the input that a terminal shows.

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

// A dialogue is a command together with the input that has been sent to it. It is safe for concurrent use.
type dialogue struct {
	*execution

	// echoLock guards the fields below. It is also held while the output is read,
	// because a read changes the offsets that echoes refers to.
	echoLock  sync.Mutex
	echoes    echoes
	lastInput string // the most recent input, abridged
}

// snapshot returns the unread text, and the entered lines whose echoes may be in that text.
func (d *dialogue) snapshot(rows rowFilter) (snapshot, echoes) {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	return d.output.snapshot(rows), d.echoes
}

// markInput records input that is about to be sent, and returns a snapshot of the output before the input.
func (d *dialogue) markInput(input string, echo echoMode) snapshot {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	before := d.output.markInput()
	if echo != noEcho && !before.onAlternate {
		d.echoes = d.echoes.withInput(input, before.cursorRow, echo, before.texts[stdout].end())
	}
	d.lastInput = cmp.Or(dropMiddle(input), d.lastInput)
	return before
}

// markIfReadAtOnce waits briefly for the program to read a line that was just typed and that the
// terminal echoes. If the program does, the line was not typed ahead and will not be shown a second time.
func (d *dialogue) markIfReadAtOnce() {
	const retries = 10
	const interval = 3 * time.Millisecond
	for n := 0; d.hasUnreadInput(); n++ {
		if n == retries {
			return
		}
		time.Sleep(interval)
	}
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	d.echoes = d.echoes.withLastRead()
}

// take reads the command's new output. It also returns the entered lines whose echoes may be in that output.
func (d *dialogue) take(rows rowFilter) (*reading, echoes) {
	d.echoLock.Lock()
	defer d.echoLock.Unlock()
	r := d.read(rows)
	r.commands = append(r.commands, d.lastInput)
	before := d.echoes
	var hasAnswer bool
	d.echoes, hasAnswer = before.afterRead(r.snapshot.texts[stdout])
	if hasAnswer && !d.hasUnreadInput() {
		d.echoes.lines = nil // the program has read every entered line, so no more copies will come
	}
	return r, before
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

// An exclusion is a part of the output that is not an answer, such as an old prompt or an echo.
// A match that lies wholly inside an exclusion does not count.
type exclusion struct {
	span
	// wholeLines is set if the span consists of whole lines. A match that only
	// begins in such a span does not count either, unless it begins at the last newline.
	wholeLines bool
}

type exclusions []exclusion

// allow reports whether match counts. If it does not, resume is the offset at which to continue the search.
func (all exclusions) allow(match span) (resume int64, counts bool) {
	for _, e := range all {
		switch {
		case e.wholeLines && e.start <= match.start && match.start < e.end-1:
			return e.end - 1, false
		case e.start <= match.start && match.end <= e.end && e.size() > 0:
			return match.start + 1, false
		}
	}
	return 0, true
}

// earlierText returns the parts of now that were already in then, an earlier snapshot of the same text.
// The rows that were held back in then may have been redrawn since, so they are compared line by line.
func earlierText(then, now unreadText) (parts exclusions) {
	// Find the start of the line that was unfinished. It may be in the kept text, or in text that was already read.
	start := max(then.size-maxReturnedLine, now.start())
	start += int64(lastLineStart(now.bytes(span{start, then.size})))
	parts = exclusions{{span: span{now.start(), start}, wholeLines: true}}
	old := slices.Concat(now.bytes(span{start, then.size}), then.held)
	current := now.bytes(span{start, start + 2*int64(len(old))})
	for oldLine := range bytes.Lines(old) {
		if !bytes.HasPrefix(current, oldLine) { // the cursor may have moved back
			oldLine = bytes.TrimRight(oldLine, " ")
		}
		if bytes.HasPrefix(current, oldLine) {
			parts = append(parts, exclusion{span{start, start + int64(len(oldLine))}, endsWith(oldLine, "\n")})
		} else if len(parts) == 1 { // the start of the first line was already kept, so it cannot have changed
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
	// maxEnteredLines and maxPrompts are how many of the latest entered lines and prompts are remembered.
	maxEnteredLines = 1024
	maxPrompts      = 8
	// minPartialCopy is how many of an entered line's first bytes must be at the end of an unfinished
	// output line for them to count as a partial copy. Fewer bytes could be part of a prompt.
	minPartialCopy = 4
)

// An echoes value records the lines that were entered on a terminal and may still appear in the
// output. A line appears once as it is typed: that is its echo. If the program was busy at the time,
// it may show a second copy after its next prompt. Typing "ls" into a busy shell gives:
//
//	ls      (the echo)
//	$ ls    (the second copy)
//
// A value is never modified once it is shared, so snapshots can keep it. Its strings
// have all white space removed, because line editors add and remove spaces.
type echoes struct {
	lines   []enteredLine
	prompts []string // the text of the cursor's row each time that input was typed
}

// An enteredLine is one line of input that was typed on a terminal.
type enteredLine struct {
	text     string
	prompt   string // the text of the cursor's row when the line was typed
	offset   int64  // its echo ends after this offset in the unread text
	willEcho bool   // it is certain to be echoed, so any text may precede the echo on its row
	isEdited bool   // keys such as Tab may have changed its text, so its echo is recognized by the prompt
	wasRead  bool   // the program read it at once, so there will be no second copy
	echoed   bool   // its echo has been found
}

// isEcho reports whether the output line shown is the echo of l. copied is the text that shown
// must end with: all of l.text for a finished line, or a prefix of l.text for an unfinished line.
func (l enteredLine) isEcho(shown, copied string) bool {
	before, isCopy := strings.CutSuffix(shown, copied)
	isCopy = isCopy && copied != "" && (l.willEcho || before == "" || before == l.prompt)
	isEditedCopy := l.isEdited && shown != l.prompt && strings.HasPrefix(shown, l.prompt)
	return !l.echoed && (isCopy || isEditedCopy)
}

// withLastRead returns a copy of e in which the last line is marked as read, if it was typed at a prompt.
func (e echoes) withLastRead() echoes {
	if last := len(e.lines) - 1; last >= 0 && e.lines[last].prompt != "" {
		e.lines = slices.Clone(e.lines)
		e.lines[last].wasRead = true
	}
	return e
}

// withInput returns a copy of e with the lines of input added. cursorRow is the text of the
// cursor's row, which is taken as the prompt. end is the offset at which the unread text ends.
func (e echoes) withInput(input, cursorRow string, mode echoMode, end int64) echoes {
	prompt := withoutBlanks([]byte(cursorRow))
	if prompt != "" && !slices.Contains(e.prompts, prompt) {
		e.prompts = append(slices.Clone(e.prompts[max(0, len(e.prompts)+1-maxPrompts):]), prompt)
	}
	// e.lines needs no copy, since appending does not change the elements that earlier snapshots see.
	for line := range strings.Lines(strings.ReplaceAll(input, "\r", "\n")) {
		line, wasEntered := strings.CutSuffix(line, "\n")
		// The effect of a key such as Tab or Backspace is unknown. But the line must
		// end with the text that was typed after the last such key.
		key := strings.LastIndexFunc(line, unicode.IsControl)
		line = line[key+1:]
		if key >= 0 && strings.HasPrefix(line, "[") { // the rest of a cursor key's escape sequence
			line = line[min(2, len(line)):]
		}
		entered := enteredLine{text: withoutBlanks([]byte(line)), prompt: prompt, offset: end}
		entered.willEcho = mode == terminalEcho || key >= 0
		entered.isEdited = key >= 0 && prompt != ""
		if wasEntered && (entered.text != "" || entered.isEdited) {
			e.lines = append(e.lines, entered)
		}
	}
	e.lines = e.lines[max(0, len(e.lines)-maxEnteredLines):]
	return e
}

func withoutBlanks(text []byte) string {
	return string(bytes.Join(bytes.Fields(text), nil))
}

// find returns the copies of entered lines in text, which starts at offset in the stream.
// It also returns a copy of e in which the echoes that it found are marked.
//
// The whole line of an echo is excluded. Any other line that ends with an entered line is ambiguous.
// It may be a second copy after an unknown prompt, or an answer, such as "Hello Ada" for the input
// "Ada". So only its end is excluded, unless a known prompt precedes that end. If the entered
// line appears again on a line of its own after its echo, it is an answer, as from cat.
func (e echoes) find(text []byte, offset int64) (copies exclusions, after echoes) {
	if len(e.lines) == 0 {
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
		n := e.copyAtEnd(shown) // how many bytes at the end of shown are a copy of input
		if !finished {
			n = e.partialCopyAtEnd(shown)
		} else if e.markEcho(shown, whole.end) {
			n = len(shown)
		}
		// Other output may precede a prompt on its line. But a prompt of one byte must
		// stand alone, or ">" would also match the "=>" that begins an answer.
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

// markEcho reports whether the output line shown, which ends at offset end, is the echo
// of an entered line. If so, it marks that line as echoed, in place.
func (e echoes) markEcho(shown string, end int64) bool {
	for i, line := range e.lines {
		if end > line.offset && line.isEcho(shown, line.text) {
			e.lines[i].echoed = true
			if i+1 < len(e.lines) {
				e.lines[i+1].willEcho = true
			}
			return true
		}
	}
	return false
}

// copyAtEnd returns the length of the longest entered line that is a suffix of shown, or 0. It ignores
// a line that is all of shown, and a line that the program read at once.
func (e echoes) copyAtEnd(shown string) (n int) {
	for _, line := range e.lines {
		if !line.wasRead && len(line.text) < len(shown) && strings.HasSuffix(shown, line.text) {
			n = max(n, len(line.text))
		}
	}
	return n
}

// partialCopyAtEnd is like copyAtEnd for an unfinished output line, in which a copy may be incomplete.
// It returns how many bytes at the end of shown are the start of an echo or of a second copy.
func (e echoes) partialCopyAtEnd(shown string) (longest int) {
	for _, line := range e.lines {
		if line.isEcho(shown, "") {
			return len(shown)
		}
		for n := min(len(line.text), len(shown)); n > longest; n-- {
			prefix := line.text[:n]
			isSecondCopy := !line.wasRead && n >= minPartialCopy && n < len(shown) && strings.HasSuffix(shown, prefix)
			if isSecondCopy || line.isEcho(shown, prefix) {
				longest = n
			}
		}
	}
	return longest
}

// startOfLast returns the offset in line at which its last n bytes begin, not counting white space.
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

// afterRead returns e as it applies to the output that follows taken, the text that a read has returned.
// answered reports whether taken has anything other than copies of input after the last entered line.
func (e echoes) afterRead(taken unreadText) (left echoes, answered bool) {
	if len(e.lines) == 0 {
		return e, false
	}
	first := slices.MinFunc(e.lines, func(a, b enteredLine) int { return cmp.Compare(a.offset, b.offset) })
	start := max(first.offset-maxReturnedLine, taken.start())
	text := taken.bytes(span{start, min(start+matchPiece, taken.end())})
	copies, left := e.find(text, start)
	for _, c := range copies {
		clear(text[c.start-start : c.end-start])
	}
	afterInput := text[min(e.lines[len(e.lines)-1].offset-start, int64(len(text))):]
	for i := range left.lines { // find has copied them
		left.lines[i].offset = 0
	}
	return left, !isBlank(afterInput) || taken.end() > start+matchPiece
}
