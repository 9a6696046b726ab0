package main

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// This file has the rules that find the cause of a failure in a long text. They
// give each line a worth, from 0 to about 1, and run_excerpt.go shows the best.
// The rules look only at the signs and shapes of text that any tool may print.

// What a line is worth by itself.
const (
	strongWorth = 1    // it states a failure: "error:", "FAIL", "KeyError:"
	fairWorth   = 0.5  // it mentions one: "the build failed"
	weakWorth   = 0.25 // it has words that explain one: "expected", "not found"
	placeWorth  = 0.25 // added if it names a place, such as file.c:12
	novelWorth  = 0.06 // added if its words are new to the log, for causes that have no sign
	endWorth    = 0.8  // the end of the text, where tools sum up
	// minWorth is the floor. A line below it is left out even if there is room.
	minWorth = 0.05
)

// A line is noise if the log has said much the same many times: if its shape
// came noiseShapes times before, or nearly all its words noiseWords times.
const noiseShapes, noiseWords = 8, 40

// The share of its worth that a line passes on to the next one, so that a
// failure comes with its block. Explanations mostly follow a failure, so worth
// fades more slowly downwards.
const (
	fadeDown      = 0.9
	fadeDownBlock = 0.97 // into an indented line, a stack frame or a blank line
	fadeUp        = 0.75
	fadeUpFromEnd = 0.93 // a summary is read from the end backwards
	fadeNoise     = 0.7  // into noise, in either direction
)

// A ratedLine is what the rules know of one segment.
type ratedLine struct {
	sign
	shape  uint64
	kind   uint64 // its first word, which tells one sort of failure from another
	indent int    // -1 if it is blank
	noise  bool
	source float32 // the worth that spreads from it
}

// rateSegments returns the segments of parts of a text, each with its worth.
// Unless the command failed, only strong signs and their blocks have any.
func rateSegments(text *spool, parts []span, failed bool) []segment {
	sample, lines := rateAlone(text, parts)
	if len(sample) == 0 {
		return nil
	}
	discountRepeats(sample, lines)
	for i := range sample {
		s, line := &sample[i], &lines[i]
		// Later lines count up to twice as much: a command stops soon after its cause.
		s.worth *= 0.5 + 0.5*float32(s.start)/float32(text.size)
		if !failed && line.strength != strongSign {
			s.worth = 0
		}
		if line.source = s.worth; line.strength < fairSign {
			line.source *= 0.6 // a hint needs less context than a failure
		}
	}
	spreadWorth(sample, lines, failed)
	return sample
}

// rateAlone rates each segment by its own signs, and by how new its words are.
func rateAlone(text *spool, parts []span) (sample []segment, lines []ratedLine) {
	if len(parts) == 0 {
		return nil, nil
	}
	wordCounts := make([]uint16, 1<<17) // by hash, so that its size is fixed
	for _, part := range parts {
		for s, content := range segments(text, part) {
			content = withoutLabel(content)
			line := ratedLine{sign: signOf(content), indent: indentOf(content)}
			var words, stale, novelty float32
			line.shape = shapeOf(content, func(word uint64) {
				count := &wordCounts[word>>47]
				if *count = min(*count+1, math.MaxUint16-1); *count > noiseWords {
					stale++
				}
				words, novelty = words+1, novelty+float32(1/math.Cbrt(float64(*count)))
				line.kind = cmp.Or(line.kind, word)
			})
			novelty /= max(words, 1)
			line.noise = line.strength == goodSign || stale > 0.8*words
			if line.strength != goodSign { // a pass or a warning counts against all else
				s.worth = [...]float32{weakSign: weakWorth, fairSign: fairWorth, strongSign: strongWorth}[line.strength]
				if line.place {
					s.worth += placeWorth
				}
				s.worth = s.worth*(1+novelty)/2 + novelWorth*novelty
			}
			sample, lines = append(sample, s), append(lines, line)
		}
	}
	return sample, lines
}

// discountRepeats lowers the worth of lines that are like earlier ones, so that
// the room goes to each distinct failure and not to one that recurs.
func discountRepeats(sample []segment, lines []ratedLine) {
	type tally struct{ total, seen int32 }
	shapes, kinds := map[uint64]tally{}, map[uint64]tally{}
	count := func(tallies map[uint64]tally, key uint64, total, seen int32) tally {
		t := tally{tallies[key].total + total, tallies[key].seen + seen}
		tallies[key] = t
		return t
	}
	for _, line := range lines {
		if count(shapes, line.shape, 1, 0); line.strength == strongSign {
			count(kinds, line.kind, 1, 0)
		}
	}
	for i := range lines {
		s, line := &sample[i], &lines[i]
		shape := count(shapes, line.shape, 0, 1)
		if shape.seen > 1 && shape.seen == shape.total {
			s.worth /= 2 // the last of its shape is the latest state of things
		} else {
			s.worth /= float32(shape.seen)
		}
		line.noise = (line.noise || shape.seen > noiseShapes) && line.strength != strongSign && line.indent >= 0
		if line.strength == strongSign {
			// Of many failures of a kind, the first and last few get their blocks
			// before those in the middle get a line.
			kind := count(kinds, line.kind, 0, 1)
			s.worth /= float32(math.Cbrt(float64(min(kind.seen, kind.total+1-kind.seen))))
		}
		if !s.startsLine { // the rest of a long line, which must not crowd out other lines
			line.noise = true
		}
		if line.noise {
			s.worth /= 10
		}
	}
}

// spreadWorth gives each segment the most that reaches it from a neighbour.
func spreadWorth(sample []segment, lines []ratedLine, failed bool) {
	apart := func(i int) bool { return i == 0 || i == len(sample) || sample[i-1].end != sample[i].start }
	var carried, fromEnd float32
	heading := -1 // the last line that is not indented
	for i, line := range lines {
		switch {
		case apart(i):
			carried, heading = 0, -1
		case line.noise:
			carried *= fadeNoise
		case line.indent != 0 || line.place:
			carried *= fadeDownBlock
		default:
			carried *= fadeDown
		}
		carried = max(carried, line.source)
		sample[i].worth = max(sample[i].worth, carried)
		if line.indent == 0 {
			heading = i
		} else if line.strength == strongSign && heading >= 0 { // it may name the file or the suite
			sample[heading].worth = max(sample[heading].worth, line.source/2)
		}
	}
	if failed {
		fromEnd = endWorth
	}
	carried = 0
	for i, line := range slices.Backward(lines) {
		switch {
		case i+1 == len(lines):
		case apart(i + 1):
			carried, fromEnd = 0, 0
		case line.noise:
			carried, fromEnd = carried*fadeNoise, fromEnd*fadeNoise
		default:
			carried, fromEnd = carried*fadeUp, fromEnd*fadeUpFromEnd
		}
		carried = max(carried, line.source)
		if sample[i].worth = max(sample[i].worth, carried, fromEnd); line.noise {
			sample[i].worth *= fadeNoise
		}
	}
}

// indentOf returns how many blanks a line starts with, or -1 if it has nothing else.
func indentOf(line []byte) int {
	return slices.IndexFunc(line, func(b byte) bool { return b > ' ' })
}

// shapeOf returns a hash of a line's words, and passes that of each to each, if
// it is not nil. Words with a digit are left out, since counts, times and ids
// differ between lines that say the same.
func shapeOf(line []byte, each func(word uint64)) (shape uint64) {
	const prime = 0x9e3779b97f4a7c15
	var word uint64
	var hasDigit bool
	for i := 0; i <= len(line); i++ {
		switch {
		case i < len(line) && (isLetter(line[i]) || line[i] >= utf8.RuneSelf):
			word = (word ^ uint64(line[i])) * prime
		case i < len(line) && isDigit(line[i]):
			hasDigit = true
		default:
			if word != 0 && !hasDigit {
				if shape = (shape ^ word) * prime; each != nil {
					each(word)
				}
			}
			word, hasDigit = 0, false
		}
	}
	return shape
}

// A strength is how surely a line speaks of a failure.
type strength uint8

const (
	noSign strength = iota
	weakSign
	fairSign
	goodSign // it is a pass or a warning, whatever failure it mentions
	strongSign
)

// A sign is what a line's own text says.
type sign struct {
	strength strength
	place    bool // it names a place in a file
}

// signOf returns the strongest sign in a line. Between a good and a strong sign
// the first decides, so "warning: error: x" is a warning. But FAIL always
// counts, since it follows the name of a test, which may be anything.
func signOf(line []byte) (s sign) {
	line = withoutLabel(line)
	for i, isFirst := 0, true; i < len(line); {
		start, found := i, noSign
		if isLetter(line[i]) {
			for i < len(line) && isLetter(line[i]) {
				i++
			}
			found, isFirst = wordSign(line[:start], line[start:i], line[i:], isFirst), false
			s.place = s.place || i+1 < len(line) && isDigit(line[i+1]) && endsWithPlace(line[:i+1])
		} else if i++; line[start] == escape { // colours are still there if stripping is off
			i = max(i, start+colourLength(line[start:]))
		} else if line[start] > '9' || isFirst {
			found = symbolSign(line[:start], line[start:])
		}
		if s.strength < goodSign || found == strongSign && startsWith(line[start:], "FAIL") {
			s.strength = max(s.strength, found)
		}
	}
	return s
}

// isStrong reports whether signOf would find a strong sign in a line. It is asked
// of every line of a huge text, so it first looks for three bytes that one has.
func isStrong(line []byte) bool {
	stems, window := strongStems(), uint32(0)
	for _, b := range line {
		if window = window<<8 | uint32(b); stems[stemHash(window)] {
			return signOf(line).strength == strongSign
		}
	}
	return false
}

var strongStems = sync.OnceValue(func() *[1 << 16]bool {
	stems := new([1 << 16]bool)
	for stem := range strings.SplitSeq("err,fai,fat,pan,exc,cri,abo,tra,seg,not,und,e  , ! ,0) ,1) ,2) ,3) ,4) ,5) ,6) ,7) ,8) ,9) ,✗,✘,✖,✕,❌,错,失,异,× ,●", ",") {
		stems[stemHash(uint32(stem[0])<<16|uint32(stem[1])<<8|uint32(stem[2]))] = true
	}
	return stems
})

// stemHash hashes the last three bytes of window, ignoring their case.
func stemHash(window uint32) uint16 {
	return uint16((window&0xffffff | 0x202020) * 0x9e3779b1 >> 16)
}

// endsWithPlace reports whether a number after text would be a line's number, as
// in "file.c:", "file.ts(" and "line ".
func endsWithPlace(text []byte) bool {
	last := text[len(text)-1]
	return (last == ':' || last == '(') && bytes.IndexByte(text[max(0, len(text)-8):], '.') >= 0 || endsWith(text, " line ")
}

// symbolSign returns the sign that rest starts with, when that is not a letter.
func symbolSign(before, rest []byte) strength {
	switch {
	case rest[0] >= 0xc0 && startsWith(rest, "✗", "✘", "✖", "✕", "❌", "错误", "失败", "异常"),
		rest[0] >= 0xc0 && indentOf(before) < 0 && startsWith(rest, "× ", "● "),
		len(before) == 0 && startsWith(rest, "! "),
		startsWith(rest, ") ") && len(before) > 0 && isDigit(before[len(before)-1]) && len(bytes.TrimLeft(before, " 0123456789")) == 0: // test runners number their failures
		return strongSign
	case rest[0] >= 0xc0 && startsWith(rest, "✓", "✔", "√", "警告"):
		return goodSign
	}
	return noSign
}

// wordSign returns the sign of one word, given the text on both sides of it.
func wordSign(before, word, after []byte, isFirst bool) strength {
	var buffer [12]byte // as long as the longest word below
	lower := buffer[:min(len(word), len(buffer))]
	for i := range lower {
		lower[i] = word[i] | 0x20
	}
	found := noSign
	switch string(lower) {
	case "error", "errors", "err", "fail", "fails", "failed", "failure", "failures", "failing", "fatal", "panic", "exception", "critical", "abort", "aborted":
		found = fairSign
		if endsWith(before, " 0 ") || string(before) == "0 " || startsWith(after, ": 0") {
			return noSign // a count of none
		}
		isLevel := endsWith(before, "level=", `level":"`) // of a line in a structured log
		if isFirst || isLevel || isLabel(before, word, after) || endsWith(before, ": ") && string(lower) == "error" {
			found = strongSign
		}
	case "traceback": // in lower case it is mostly prose, or the name of a test
		if found = weakSign; word[0] == 'T' || isLabel(before, word, after) {
			found = strongSign
		}
	case "panicked", "segmentation", "segfault":
		found = strongSign
	case "e": // as the first column of an assertion's lines
		if len(before) == 0 && word[0] == 'E' && startsWith(after, "  ") {
			found = strongSign
		}
	case "not", "undefined":
		unknownCommand := endsWith(before, ": ", ": command ") && startsWith(after, " found") // a script goes on after it
		if found = weakSign; unknownCommand || startsWith(after, " reference") || isFirst && startsWith(after, " ok") {
			found = strongSign
		}
	case "expected", "unexpected", "actual", "received", "got", "want", "wanted", "cannot", "can", "could", "couldn", "unable",
		"missing", "invalid", "incomplete", "undeclared", "unknown", "unresolved", "denied", "refused", "illegal", "mismatch", "conflict",
		"assert", "assertion", "timeout", "timed", "killed", "crashed", "caused", "exited", "required":
		found = weakSign
	case "warning", "warnings", "warn", "deprecated", "deprecation", "debug", "skipped", "skip":
		if isFirst || isLabel(before, word, after) {
			found = goodSign
		}
	case "ok", "pass", "passed", "success", "successful", "successfully":
		if (isFirst || word[1] < 'a' || indentOf(after) < 0) && !startsWith(after, ", but") {
			found = goodSign
		}
	default: // the name of an exception, as in KeyError: or (IOException), but not that of its test
		if len(word) > 5 && endsWith(word, "Error", "Exception") && !startsWith(word, "Test", "test") {
			if len(after) == 0 || startsWith(after, ":", ")", "\n") {
				return strongSign
			}
			found = weakSign
		}
	}
	if found != noSign && isPartOfName(before, after) {
		return noSign
	}
	return found
}

// isLabel reports whether a word stands out as the label of its line: in capitals,
// before a colon or a bracket, or in a column of its own.
func isLabel(before, word, after []byte) bool {
	return word[len(word)-1] < 'a' || startsWith(after, ":", "):", "[", "]", "!") || endsWith(before, "  ") && startsWith(after, "  ")
}

// isPartOfName reports whether the word between before and after belongs to a
// path, a flag or an identifier, as in error.c, -Werror=x and test_failure.
func isPartOfName(before, after []byte) bool {
	return endsWith(before, "/", "\\", "_", "-", ".", "=", "::") && !endsWith(before, "..", "--", "==", "level=") || startsWith(after, "::") ||
		len(after) > 1 && startsWith(after, "/", "_", "-", ".", "=") && (isLetter(after[1]) || isDigit(after[1]))
}

func startsWith(text []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return len(text) >= len(p) && string(text[:len(p)]) == p })
}

func endsWith(text []byte, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(s string) bool { return len(text) >= len(s) && string(text[len(text)-len(s):]) == s })
}

func isLetter(b byte) bool { return (b|0x20)-'a' < 26 }
func isDigit(b byte) bool  { return b-'0' < 10 }
