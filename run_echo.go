package main

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file tells a command's answer to some input from the output that was there
// before, and from the copies of that input which a terminal shows.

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

// An echoMode is whether what is typed will appear in the output.
type echoMode int

const (
	noEcho       echoMode = iota // a pipe, or a terminal that hides a password
	terminalEcho                 // the terminal shows each line as it is typed
	programEcho                  // the program gets each key, and may show the line itself
)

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
func (e echoes) with(input string, cursorRow []byte, mode echoMode, end int64) echoes {
	prompt := withoutBlanks(cursorRow)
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
