package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

// This file chooses what a reply shows of a text that is too long.

const (
	// minCutShare is the least in which a marker leaves room for text.
	minCutShare = 128
	// lineReach is how far a cut moves to fall between lines.
	lineReach = 1024
)

// An excerpt is what is shown of a text that is too long.
type excerpt struct {
	head, tail  []byte
	marked      bool // there is room to say what is omitted
	omitted     int64
	first, last int64 // the lines that are omitted, whole or in part
	midLine     bool  // the tail starts within a line
}

func (e excerpt) String() string {
	return string(e.head) + e.marker() + string(e.tail)
}

func (e excerpt) marker() string {
	if !e.marked {
		return ""
	}
	marker := fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", e.omitted, e.first, e.last)
	if len(e.head) > 0 && e.head[len(e.head)-1] != '\n' {
		return "\n" + marker
	}
	return marker
}

// longestMarker returns the most bytes that a marker for this text can take.
func longestMarker(whole *spool) int {
	return len(excerpt{marked: true, omitted: whole.size, first: whole.newlines + 1, last: whole.newlines + 1}.marker()) + len("\n")
}

// cutByPosition returns an excerpt of at most share bytes, which is less than there is.
func cutByPosition(whole *spool, share int) excerpt {
	if share < minCutShare {
		return newExcerpt(whole, whole.beginning(share), 0)
	}
	room := share - longestMarker(whole)
	return newExcerpt(whole, firstLines(whole.beginning(room), room/3), room-room/3)
}

// newExcerpt returns head, and up to tailRoom bytes of the end.
func newExcerpt(whole *spool, head []byte, tailRoom int) excerpt {
	end := whole.bytes(span{max(0, whole.size-int64(tailRoom)-1), whole.size})
	e := excerpt{head: head, tail: lastLines(end, min(tailRoom, len(end)-1)), marked: tailRoom > 0}
	e.midLine = end[len(end)-len(e.tail)-1] != '\n'
	e.omitted = whole.size - int64(len(head)+len(e.tail))
	e.first, e.last = countNewlines(head)+1, whole.newlines-countNewlines(e.tail)
	if e.midLine {
		e.last++
	}
	return e
}

// firstLines returns at most n bytes of text, which end a line if one ends nearby.
func firstLines(text []byte, n int) []byte {
	text = clip(text, n)
	if end := lineStart(text); end > 0 && len(text)-end <= min(n/2, lineReach) {
		return text[:end]
	}
	return text
}

// lastLines returns at most the last n bytes of text, which has more. They
// start a line if one starts nearby.
func lastLines(text []byte, n int) []byte {
	start := len(text) - n
	if i := bytes.IndexByte(text[start-1:start+min(n/2, lineReach)], '\n'); i >= 0 {
		return text[start+i:]
	}
	for i := 1; i < utf8.UTFMax && start < len(text) && !utf8.RuneStart(text[start]); i++ {
		start++
	}
	return text[start:]
}

// explainCut saves the whole text, and tells a result what the excerpt lacks. It
// returns the file's path, or "" if there is none.
func explainCut(res *result, whole *spool, e excerpt, name string) string {
	res.Truncated = true
	finder := failureFinder{line: e.first - 1}
	io.Copy(writerFunc(finder.scan), whole.reader(span{int64(lineStart(e.head)), whole.size}))
	finder.end()
	for _, f := range finder.found {
		if f.line <= e.last {
			res.note("Omitted from %s, line %d: %s", name, f.line, f.text)
		}
	}
	path, saved, err := whole.save()
	switch {
	case path == "":
		res.note("The whole %s could not be saved (%v); redirect the output to a file to keep it.", name, err)
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.", saved, name, err)
	}
	return path
}

const (
	// maxFailures is how many omitted lines are quoted: the first are the causes.
	maxFailures = 5
	// maxExamined is how much of a line is searched for a sign of failure.
	maxExamined = 4 << 10
)

type failure struct {
	line int64
	text string
}

// A failureFinder keeps the first distinct lines that report a failure.
type failureFinder struct {
	line    int64 // how many have ended
	partial []byte
	found   []failure
}

func (f *failureFinder) scan(text []byte) {
	if len(f.found) == maxFailures {
		return
	}
	for first := true; ; first = false {
		line, rest, ended := bytes.Cut(text, []byte{'\n'})
		f.partial = append(f.partial, line[:min(len(line), maxExamined-len(f.partial))]...)
		if !ended {
			return
		}
		f.end()
		if text = rest; first && !mayReportFailure(text) {
			f.line, text = f.line+countNewlines(text), text[lineStart(text):]
		}
	}
}

// end examines the line so far.
func (f *failureFinder) end() {
	f.line++
	if line := withoutLabel(f.partial); reportsFailure(line) {
		f.add(failure{f.line, quote(bytes.TrimSpace(line))})
	}
	f.partial = f.partial[:0]
}

func (f *failureFinder) add(next failure) {
	if len(f.found) < maxFailures && !slices.ContainsFunc(f.found, func(had failure) bool { return had.text == next.text }) {
		f.found = append(f.found, next)
	}
}

// mayReportFailure is a quick test of many lines, which reportsFailure implies.
func mayReportFailure(text []byte) bool {
	return slices.ContainsFunc([]string{"FAIL", "panic:", "Traceback", "rror", "RROR", "fatal", "Fatal", "FATAL"},
		func(sign string) bool { return bytes.Contains(text, []byte(sign)) })
}

// reportsFailure knows only strong signs, since a quoted "0 errors" or
// "-Werror" would push the real error out of the notes.
func reportsFailure(line []byte) bool {
	if startsWithError(line) {
		return true
	}
	for i, b := range line {
		startsWord := i == 0 || !isWordByte(line[i-1])
		switch rest := line[i:]; {
		case b == 'F' && startsWord && hasWordPrefix(rest, "FAIL", "FAILED", "FAILURE", "FAILURES"),
			b == 'T' && startsWord && hasWordPrefix(rest, "Traceback"),
			b == 'p' && startsWord && bytes.HasPrefix(rest, []byte("panic:")),
			b == ':' && endsWithPlace(line[:i]) && startsWithError(bytes.TrimLeft(rest[1:], " \t")):
			return true
		}
	}
	return false
}

func startsWithError(text []byte) bool {
	return hasWordPrefix(text, "error", "Error", "ERROR", "fatal", "Fatal", "FATAL")
}

// endsWithPlace reports whether text ends as file:line or file:line:column does.
func endsWithPlace(text []byte) bool {
	file := bytes.TrimRight(text, "0123456789")
	return len(file) < len(text) && len(file) > 1 && file[len(file)-1] == ':'
}

// hasWordPrefix reports whether text starts with one of the words, and not with
// a longer word or a file's name such as error.c.
func hasWordPrefix(text []byte, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		rest, ok := bytes.CutPrefix(text, []byte(word))
		if ok && len(rest) > 1 && (rest[0] == '.' || rest[0] == '-' || rest[0] == '/') {
			rest = rest[1:]
		}
		return ok && (len(rest) == 0 || !isWordByte(rest[0]))
	})
}

func isWordByte(b byte) bool {
	return 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9' || b == '_'
}
