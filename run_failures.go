package main

import (
	"bytes"
	"slices"
)

const (
	// maxFailures is how many omitted lines are quoted: the first are the causes.
	maxFailures = 5
	// maxQuote is the most bytes that a note quotes of a line.
	maxQuote = 240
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

// quote returns text, or its start and an ellipsis.
func quote(text []byte) string {
	if len(text) <= maxQuote {
		return string(text)
	}
	return string(clip(text, maxQuote)) + "…"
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
