package main

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

// This file separates a program's answer to some input from its earlier output, and from the copies
// of the input that a terminal shows. serve_until.go waits for that answer.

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
