package main

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// This file finds the parts of a huge text that are worth scoring: its tail, and the lines around
// each failure before the tail.

// These are how many bytes are scored on each side of a failure that comes before the tail.
const (
	contextBefore = 2 << 10
	contextAfter  = 6 << 10
)

// tailStart returns the offset at which the tail of the text begins. Every line in the tail is
// scored.
func (e *excerpter) tailStart() int64 {
	end := readSpan(e.text, span{max(0, e.size-e.bounds.tailBytes), e.size})
	start := len(end)
	for n := 0; n <= e.bounds.tailLines && start > 0; n++ {
		start = max(0, bytes.LastIndexByte(end[:start], '\n'))
	}
	if start == 0 && int64(len(end)) == e.size {
		return 0
	}
	return lineStartNear(e.text, span{e.size - int64(len(end)-start), e.size})
}

// aroundFailures returns the context around each failure in a part of the text, or after
// maxRepeats like ones, just its line. incomplete reports whether the search stopped at a limit.
func (e *excerpter) aroundFailures(part span) (parts []span, incomplete bool) {
	filter := newFailureFilter(e.labelLength)
	repeats := map[uint32]int{}
	var classified, found, lastEnd int64
	for offset, chunk := range e.chunks(part) {
		for from := filter.firstLine(chunk, 0); from < len(chunk); {
			line, rest, _ := bytes.Cut(chunk[from:], []byte{'\n'})
			start := offset + int64(from)
			from = filter.firstLine(chunk, from+len(line)+1)
			classified += int64(max(len(line), minGap/2))
			if classified > e.bounds.classifiedBytes || found > e.bounds.contextBytes {
				return parts, true
			}
			hash := lineHash(line, nil)
			if next, _, _ := bytes.Cut(rest, []byte{'\n'}); indentOf(next) > 0 {
				hash += lineHash(next, nil) // tests with like names may have different messages
			}
			if len(line) == 0 || repeats[hash] > maxOrderedAlike || !classify(e.trimLabel(line)).needsContext() {
				continue
			}
			repeats[hash]++
			end := lineEndNear(e.text, span{start, min(start+contextAfter, part.end)})
			around := span{max(lastEnd, start-contextBefore), end}
			if repeats[hash] > maxRepeats {
				around = span{max(lastEnd, start), min(end, start+int64(len(line))+1)}
			}
			if around.start > lastEnd {
				around.start = lineStartNear(e.text, around)
			}
			parts = append(parts, around)
			found += around.size()
			lastEnd = max(lastEnd, around.end)
		}
	}
	return parts, false
}

// A failureFilter finds the lines that may report a failure, much faster than classify can. It
// searches for a three-byte fragment of each keyword, in either letter case. Each fragment is
// assigned one bit. That bit is set in bits[b][n] if byte n of the fragment is b.
type failureFilter struct {
	bits        [256][3]uint64
	labelLength int // see excerpter
}

// failureFragments lists the fragments, separated by commas. There can be at most 64.
const failureFragments = "err,fai,fat,pan,exc,cri,abo,ceb,seg,ot ,ot:,ned,nno,no ,eni, 50,e  ,\n! , ! ," +
	`l":,` + "0) ,1) ,2) ,3) ,4) ,5) ,6) ,7) ,8) ,9) ,[-],✗,✘,✖,✕,❌,错,失,异,× ,●"

func newFailureFilter(labelLength int) *failureFilter {
	filter := &failureFilter{labelLength: labelLength}
	for bit, fragment := range strings.Split(failureFragments, ",") {
		for column, b := range []byte(fragment) {
			filter.bits[b][column] |= 1 << bit
			if isLetter(b) {
				filter.bits[b^0x20][column] |= 1 << bit
			}
		}
	}
	return filter
}

// firstLine returns the offset of the first line in text[from:] that may report a failure,
// or len(text) if there is none.
func (filter *failureFilter) firstLine(text []byte, from int) int {
	// oneByte has the bit of each fragment whose first byte has just matched.
	// twoBytes has the bit of each fragment whose first two bytes have just matched.
	oneByte := filter.bits['\n'][0]
	var twoBytes uint64
	for i := from; i < len(text); i++ {
		columns := &filter.bits[text[i]]
		if twoBytes&columns[2] != 0 && filter.mayReportFailure(text, max(0, i-2)) {
			return from + lastLineStart(text[from:i])
		}
		twoBytes = oneByte & columns[1]
		oneByte = columns[0]
	}
	return len(text)
}

// mayReportFailure reports whether the word or symbol at text[at] could make its line a failure. It
// is false for the words in "is not used" and "err_count", which a huge text may have in every line.
func (filter *failureFilter) mayReportFailure(text []byte, at int) bool {
	start, end := at, at
	for start > max(0, at-longLine) && isLetter(text[start-1]) {
		start--
	}
	for end < min(len(text), at+longLine) && isLetter(text[end]) {
		end++
	}
	before := text[max(0, start-longLine):start]
	before = before[min(len(before), lastLineStart(before)+filter.labelLength):]
	after := text[end:min(len(text), end+longLine)]
	after = after[:cmp.Or(bytes.IndexByte(after, '\n')+1, len(after))]
	w := word{before: before, text: text[start:end], after: after, isFirst: !slices.ContainsFunc(before, isLetter)}
	hasColour := slices.Contains(before, escape) // a colour code ends in a letter, which is no part of the word
	return end == at || hasColour || lineInfo{class: w.keywordClass()}.needsContext() && !w.isPartOfName()
}
