package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sort"
)

// This file chooses which pieces of a long text to show. The pieces form an excerpt, in which a
// marker line stands for each gap. The choice depends only on the text and the options, so the work
// is limited by counts of bytes and lines, and never by time.
//
// excerpt_line.go classifies single lines, and finds the routine lines, such as passing tests and
// build progress. excerpt_rank.go scores the lines against each other.

// These are the size limits of a brief reply.
const (
	briefWholeSize = 8 << 10  // a text up to this size is shown whole; a failure report is cut to this size
	briefMaxSize   = 24 << 10 // the largest brief reply; no known client damages a reply of this size
	briefCutSize   = 16 << 10 // a text that does not fit in briefMaxSize is cut to this size
)

const (
	// minExcerpt is the smallest limit that leaves room for text beside a gap marker.
	minExcerpt = 128
	// minGap is the size up to which text is shown rather than replaced with a gap marker, because
	// the gap would save too little.
	minGap = 150
	// longLine is the length above which a line may be shown in part.
	longLine = 512
	// shownDuplicates is how many lines are shown from a run of identical lines.
	shownDuplicates = 3
	// maxCutShift is how many bytes a cut may move in order to fall between lines.
	maxCutShift = 1024
	// scanWindow is how many bytes at each end of a huge text are searched for lines to omit.
	scanWindow = 4 << 20
	// chunkSize is how many bytes of a text are read at once.
	chunkSize = 64 << 10
)

// An ending says how the command that wrote a text ended.
type ending int

const (
	noFailure   ending = iota // it succeeded, is still running, or was stopped on request
	interrupted               // it was stopped by a timeout, or by a signal to shellproxy
	failed                    // it failed by itself
)

// excerptOptions say how to cut a text.
type excerptOptions struct {
	// limit is the maximum number of bytes to show, including markers. It must be at minimal
	// minExcerpt, or 0 to use the size limits of a brief reply.
	limit  int64
	ending ending
	// keepRoutine makes a brief reply keep the routine lines, because the text is data that the
	// caller asked to read.
	keepRoutine bool
	// printed is the length of the prefix of the text that has already been shown. It must be at
	// most a third of limit.
	printed int64
}

// An excerpt says which pieces of a text to show, and describes what was omitted.
type excerpt struct {
	pieces []span // in order; they always include the beginning and the end of the text

	onlyRoutine     bool // every omitted line is routine
	omittedFailures int  // the number of distinct failures that did not fit
	omittedRepeats  int  // the number of repeated warnings and skips that were omitted
	incomplete      bool // not all of the text was searched for failures
}

// An excerpter makes excerpts of one text. It caches its rankings, so that a second cut with a
// different limit is fast.
type excerpter struct {
	text        *io.SectionReader
	labelLength int              // the length of the label that starts each line, which classification ignores
	markerSize  int64            // the maximum size of one gap marker, in bytes
	ranked      [failed]*ranking // the cache, indexed by ending; failed shares the entry of interrupted
}

// gapMarker returns the line that is shown in place of omitted text.
func gapMarker(size, firstLine, lastLine int64) string {
	return fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", size, firstLine, lastLine)
}

// cut chooses the pieces to show. A text that fits is one piece.
func (e *excerpter) cut(o excerptOptions) (shown excerpt) {
	defer func() {
		// The code below parses arbitrary command output. A bug in it must not lose the
		// command's result, so after a panic, show just the beginning and the end.
		if recover() != nil {
			room := cmp.Or(o.limit, briefCutSize) - e.markerSize
			shown = excerpt{pieces: e.headAndTail([]span{e.whole()}, room/3, room-room/3), incomplete: true}
		}
		cutBetweenCharacters(e.text, shown.pieces)
	}()
	if o.limit == 0 && o.keepRoutine {
		o = excerptOptions{limit: briefMaxSize}
	}
	switch {
	case e.text.Size() <= cmp.Or(o.limit, briefWholeSize):
		return excerpt{pieces: []span{e.whole()}}
	case o.limit == 0:
		return e.cutForBrief(o)
	}
	return e.cutToLimit(o, nil)
}

// cutForBrief makes the excerpt for a brief reply. It omits routine and duplicate lines, and
// chooses among the remaining lines only if they do not fit.
func (e *excerpter) cutForBrief(o excerptOptions) excerpt {
	o.limit = briefCutSize
	routine, repeats := e.findRoutine(e.windows(o.limit))
	duplicates, _ := e.findDuplicatesAndLongLines(e.windows(o.limit))
	shown := excerpt{pieces: e.without(slices.Concat(routine, duplicates), o), onlyRoutine: true}
	size := e.cost(shown.pieces)
	isLongFailure := size > briefWholeSize && o.ending == failed && e.rank(failed).reportsFailure
	if isLongFailure {
		o.limit = briefWholeSize
	}
	if size > briefMaxSize || isLongFailure {
		shown = e.cutToLimit(o, routine)
	}
	shown.omittedRepeats = countOmitted(repeats, shown.pieces)
	return shown
}

// cutToLimit cuts a text that does not fit in o.limit. If there is a failure to explain, it chooses
// lines by their score. Otherwise it omits the spans in routine, and cuts the rest by position.
func (e *excerpter) cutToLimit(o excerptOptions, routine []span) excerpt {
	ranked := e.rank(o.ending)
	if o.ending == noFailure || ranked.isDocument {
		return excerpt{pieces: e.cutByPosition(o, routine, ranked.best), incomplete: ranked.incomplete}
	}
	pieces := e.addWhileFits(e.firstAndLast(o), ranked.summaryLines, o.limit)
	pieces = e.addWhileFits(pieces, ranked.firstFailure, min(o.limit, e.cost(pieces)+o.limit/3))
	pieces = e.addWhileFits(pieces, ranked.best, o.limit)
	if joined := joinSpans(pieces, minGap); e.cost(joined) <= o.limit {
		pieces = joined
	}
	return excerpt{
		pieces:          pieces,
		omittedFailures: countOmitted(ranked.failures, pieces),
		incomplete:      ranked.incomplete,
	}
}

// cutByPosition cuts a text that may be data rather than a log. The lines around failures, which
// are in failureLines, get up to a quarter of the limit. The beginning of the text gets a third of
// the remaining room, and the end gets two thirds.
func (e *excerpter) cutByPosition(o excerptOptions, routine, failureLines []span) []span {
	windows := e.windows(o.limit)
	duplicates, long := e.findDuplicatesAndLongLines(windows)
	omitted := slices.Concat(routine, duplicates, e.complement(windows))
	// withLineLimit returns the pieces that remain if each long line is shortened to lineSize bytes.
	withLineLimit := func(lineSize int) []span {
		return e.without(slices.Concat(omitted, e.middles(long, int64(lineSize))), o)
	}
	// First try to omit only the middles of long lines. If that is enough, find the largest line size that fits.
	if e.cost(withLineLimit(longLine)) <= o.limit {
		tooLong := sort.Search(int(o.limit), func(extra int) bool {
			return e.cost(withLineLimit(longLine+extra)) > o.limit
		})
		return withLineLimit(longLine + tooLong - 1)
	}
	// Otherwise take a minimal head and tail, add the failures, and widen the head and tail into the room that is left.
	kept := withLineLimit(max(int(o.limit)/4, longLine))
	room := o.limit - e.markerSize
	minimal := e.headAndTail(kept, max(room/4, o.printed), room/2)
	pieces := e.addWhileFits(minimal, failureLines, min(o.limit, e.cost(minimal)+o.limit/4))
	room -= e.cost(pieces) - e.cost(minimal)
	head := max(room/3, o.printed)
	wider := joinSpans(append(e.headAndTail(kept, head, room-head), pieces...), e.markerSize)
	if e.cost(wider) <= o.limit {
		return wider
	}
	return pieces
}

// whole returns the span of the entire text.
func (e *excerpter) whole() span {
	return span{0, e.text.Size()}
}

// windows returns the parts of the text that are searched for lines to omit: the whole text, or
// both ends of a huge text.
func (e *excerpter) windows(limit int64) []span {
	size := max(limit, scanWindow)
	if e.text.Size() <= 2*size {
		return []span{e.whole()}
	}
	return e.headAndTail([]span{e.whole()}, size, size)
}

// middles returns the spans to omit from the long lines, so that each line keeps at most size
// bytes: a third from its start and two thirds from its end.
func (e *excerpter) middles(long []span, size int64) (middles []span) {
	for _, line := range long {
		if line.size() > size {
			middles = append(middles, span{line.start + size/3, line.end - size*2/3})
		}
	}
	return middles
}

// complement returns the parts of the text that spans do not cover.
func (e *excerpter) complement(spans []span) []span {
	rest := []span{e.whole()}
	for _, s := range joinSpans(spans, 0) {
		rest[len(rest)-1].end = s.start
		rest = append(rest, span{s.end, e.text.Size()})
	}
	return joinSpans(rest, 0)
}

// without returns the pieces that remain when the omitted spans are removed from the text. It
// always keeps the first and last lines, and makes no gap of minGap bytes or less.
func (e *excerpter) without(omitted []span, o excerptOptions) []span {
	return joinSpans(append(e.complement(omitted), e.firstAndLast(o)...), minGap)
}

// firstAndLast returns the two pieces that every excerpt has: the text through its first non-blank
// line, and the last line. Either piece is shortened if it is too long.
func (e *excerpter) firstAndLast(o excerptOptions) []span {
	room := o.limit - e.markerSize
	start := readSpan(e.text, span{0, min(longLine, room/3)})
	blanks := max(0, indentOf(start))
	firstLine, _, _ := bytes.Cut(start[blanks:], []byte{'\n'})
	head := max(o.printed, int64(min(blanks+len(firstLine)+1, len(start))))
	end := readSpan(e.text, span{e.text.Size() - min(longLine, room/2, room-head), e.text.Size()})
	tail := int64(len(end) - lastLineStart(end[:len(end)-1]))
	return []span{{0, head}, {e.text.Size() - tail, e.text.Size()}}
}

// headAndTail returns as much of the beginning of kept as fits in head bytes, and as much of the
// end of kept as fits in tail bytes. It cuts between lines if a line ends nearby. When little room
// is left, it drops a span rather than show a fragment of a line, except for the first and last
// spans.
func (e *excerpter) headAndTail(kept []span, head, tail int64) (pieces []span) {
	for i, part := range kept {
		if part.size() > head {
			part.end = lineEndNear(e.text, span{part.start, part.start + max(head, 0)})
		}
		if i == 0 || head >= maxCutShift || startsLine(e.text, part.end) {
			pieces = append(pieces, part)
		}
		head -= kept[i].size() + e.markerSize
		if head <= 0 {
			break
		}
	}
	for i, part := range slices.Backward(kept) {
		if part.size() > tail {
			part.start = lineStartNear(e.text, span{part.end - max(tail, 0), part.end})
		}
		if i == len(kept)-1 || tail >= maxCutShift || startsLine(e.text, part.start) {
			pieces = append(pieces, part)
		}
		tail -= kept[i].size() + e.markerSize
		if tail <= 0 {
			break
		}
	}
	return joinSpans(pieces, e.markerSize)
}

// addWhileFits adds the candidates to pieces in order, and stops at the first candidate that would
// make the cost exceed limit.
func (e *excerpter) addWhileFits(pieces, candidates []span, limit int64) []span {
	pieces = joinSpans(pieces, e.markerSize)
	cost := e.cost(pieces)
	for _, joined := range candidates {
		// Join the candidate with the nearby pieces[first:end], because markers would be longer than the gaps.
		first := searchByEnd(pieces, joined.start-e.markerSize)
		end := first
		for ; end < len(pieces) && pieces[end].start <= joined.end+e.markerSize; end++ {
			joined = span{min(joined.start, pieces[end].start), max(joined.end, pieces[end].end)}
		}
		cost += joined.size() - e.cost(pieces[first:end])
		if cost > limit {
			break
		}
		pieces = slices.Replace(pieces, first, end, joined)
	}
	return pieces
}

// cost returns the maximum size of pieces in bytes, including the gap markers between them.
func (e *excerpter) cost(pieces []span) int64 {
	total := -e.markerSize
	for _, piece := range pieces {
		total += piece.size() + e.markerSize
	}
	return total
}
