package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sort"
)

// This file chooses which pieces of a long text to show. The pieces form an excerpt, in which a
// marker line stands for each gap. The choice depends only on the text and the options, so the work
// is limited by counts of bytes and lines, and never by time.
//
// A brief reply first omits the routine lines: see excerpt_routine.go. If the rest does not fit,
// the text is ranked: see excerpt_rank.go.

// sizes are the size limits of an excerpt, in bytes and including markers. None may be below
// minExcerpt.
type sizes struct {
	whole   int64 // a text up to this size is shown whole
	most    int64 // a text up to this size without its routine lines is shown with no other gap
	cut     int64 // any longer text is cut to this size
	failure int64 // takes the place of most and cut if the text reports the command's own failure
}

// briefSizes are the default sizes of a brief reply. No known client damages a reply of 24 KiB.
var briefSizes = sizes{whole: 8 << 10, most: 24 << 10, cut: 16 << 10, failure: 8 << 10}

// oneSize returns the sizes for a limit that takes the place of all four.
func oneSize(limit int64) sizes {
	return sizes{whole: limit, most: limit, cut: limit, failure: limit}
}

// less returns s with n bytes taken from each size.
func (s sizes) less(n int64) sizes {
	return sizes{whole: s.whole - n, most: s.most - n, cut: s.cut - n, failure: s.failure - n}
}

const (
	// minExcerpt is the smallest limit that leaves room for text beside a gap marker.
	minExcerpt = 128
	// minGap is the size up to which text is shown rather than replaced with a gap marker, because
	// the gap would save too little.
	minGap = 150
	// nearGap is the size up to which a gap between two chosen lines is filled at once.
	nearGap = 90
	// longLine is the length above which a line may be shown in part.
	longLine = 512
	// shownDuplicates is how many lines are shown from a run of identical lines.
	shownDuplicates = 3
	// maxCutShift is how many bytes a cut may move in order to fall between lines.
	maxCutShift = 1024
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
	sizes
	ending      ending
	omitRoutine bool
	// printed is the length of the prefix of the text that has already been shown. It must be at
	// most a third of the smallest size.
	printed int64
}

// An excerpt says which pieces of a text to show, and describes what was omitted.
type excerpt struct {
	pieces []span // in order; they always include the beginning and the end of the text

	onlyRoutine     bool // every omitted line is routine
	omitsFailures   bool // some failures did not fit
	omittedFailures int  // how many did not fit, or 0 if that is not known for sure
	omittedRepeats  int  // how many repeated warnings and skips were omitted, or 0 if that is not known
	incomplete      bool // not all of the text was searched
}

// workBounds limit the time and the memory that are spent on a huge text.
type workBounds struct {
	window          int64 // how many bytes at each end are searched for routine lines and odd lines
	matchedLines    int   // how many distinct lines are matched against the patterns of routine lines
	tailBytes       int64 // how many bytes at the end are scored, whatever they contain
	tailLines       int   // how many lines those may be
	classifiedBytes int64 // how many bytes of lines with a failure's keyword are classified
	contextBytes    int64 // how many bytes are scored around the failures before the tail
}

// usualBounds keep the work on any text to about a second. Tests use lower bounds.
var usualBounds = workBounds{
	window:          4 << 20,
	matchedLines:    40_000,
	tailBytes:       3 << 19,
	tailLines:       30_000,
	classifiedBytes: 24 << 20,
	contextBytes:    1 << 20,
}

// An excerpter makes excerpts of one text. It caches its rankings, so that a second cut with a
// different limit is fast.
type excerpter struct {
	text        io.ReaderAt
	size        int64
	bounds      workBounds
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
			room := o.cut - e.markerSize
			shown = excerpt{pieces: e.headAndTail(e.whole(), room/3, room-room/3), incomplete: true}
		}
		cutBetweenCharacters(e.text, shown.pieces)
	}()
	switch {
	case e.size <= o.whole:
		return excerpt{pieces: e.whole()}
	case o.omitRoutine:
		return e.cutWithoutRoutine(o)
	}
	return e.choose(o, nil)
}

// cutWithoutRoutine omits routine and duplicate lines, and chooses among the remaining lines only
// if they do not fit.
func (e *excerpter) cutWithoutRoutine(o excerptOptions) excerpt {
	windows := e.windows(o.most)
	routine := e.findRoutine(windows)
	duplicates, _ := e.findDuplicatesAndLongLines(windows)
	shown := excerpt{pieces: e.without(slices.Concat(routine.lines, duplicates), o), onlyRoutine: true}
	size := e.cost(shown.pieces)
	isLongFailure := size > o.failure && o.ending == failed && e.rank(failed).reportsFailure
	if !isLongFailure {
		o.failure = o.cut
	}
	if size > o.most || isLongFailure {
		shown = e.choose(o, routine.lines)
		shown.incomplete = shown.incomplete || routine.incomplete
	}
	if shown.onlyRoutine && !routine.incomplete { // otherwise some of the first copies may be omitted too
		shown.omittedRepeats = countOmitted(routine.repeats, shown.pieces)
	}
	return shown
}

// choose cuts a text that does not fit. If there is a failure to explain, it chooses by rank.
// Otherwise it omits the spans in routine, and cuts the rest by position.
func (e *excerpter) choose(o excerptOptions, routine []span) excerpt {
	ranked := e.rank(o.ending)
	shown := excerpt{incomplete: ranked.incomplete}
	if o.ending == noFailure || ranked.isDocument {
		shown.pieces = e.cutByPosition(o, routine, ranked)
		return shown
	}
	shown.pieces = e.cutByRank(o, ranked, o.failure)
	if o.failure < o.cut && countOmitted(ranked.unlikeTests, shown.pieces) > 0 {
		shown.pieces = e.cutByRank(o, ranked, o.cut)
	}
	omitted := countOmitted(ranked.starts, shown.pieces)
	shown.omitsFailures = omitted > 0
	if ranked.isCountable && !ranked.incomplete {
		shown.omittedFailures = omitted
	}
	return shown
}

// cutByRank cuts a text that explains a failure. Failures that are unlike each other may fill
// limit, and everything else gets what they leave of o.failure.
func (e *excerpter) cutByRank(o excerptOptions, ranked *ranking, limit int64) []span {
	pieces := e.firstAndLast(o)
	add := func(candidates []span, most int64) { pieces = e.addWhileFits(pieces, candidates, most) }
	add(ranked.counts, o.failure/2)
	add(ranked.groups, limit)
	add(ranked.rest, min(limit, e.cost(pieces)+o.failure/4))
	add(ranked.unlike, limit)
	add(ranked.alike, o.failure*3/4)
	add(ranked.names, min(o.failure, e.cost(pieces)+o.failure/8))
	add(ranked.context, o.failure)
	return e.withoutScraps(pieces, limit)
}

// withoutScraps drops the pieces that have no letter, such as a lone rule or bracket. It then fills
// the small gaps, if limit allows.
func (e *excerpter) withoutScraps(pieces []span, limit int64) []span {
	pieces = slices.DeleteFunc(pieces, func(p span) bool {
		isInner := p.start > 0 && p.end < e.size
		return isInner && !hasLetter(readSpan(e.text, p))
	})
	if joined := joinSpans(pieces, minGap); e.cost(joined) <= limit {
		return joined
	}
	return pieces
}

// cutByPosition cuts a text that may be data rather than a log. Failures and odd lines get a
// quarter of the room. The beginning of the text gets a third of the remaining room, and the end
// gets two thirds.
func (e *excerpter) cutByPosition(o excerptOptions, routine []span, ranked *ranking) []span {
	limit := o.cut
	windows := e.windows(limit)
	duplicates, long := e.findDuplicatesAndLongLines(windows)
	omitted := slices.Concat(routine, duplicates, e.complement(windows))
	// withLineLimit returns the pieces that remain if each long line is shortened to lineSize bytes.
	withLineLimit := func(lineSize int) []span {
		return e.without(slices.Concat(omitted, e.middles(long, int64(lineSize))), o)
	}
	// withNotable adds failures and odd lines to pieces, up to a total cost of most.
	withNotable := func(pieces []span, most int64) []span {
		for _, lines := range [][]span{
			ranked.counts, ranked.groups, ranked.odd, ranked.rest, ranked.unlike, ranked.alike, ranked.names, ranked.context,
		} {
			pieces = e.addWhileFits(pieces, lines, most)
		}
		return pieces
	}
	// First try to omit only the middles of long lines. If that is enough, find the largest line size that fits.
	if shortest := withLineLimit(longLine); e.cost(shortest) <= limit {
		if len(windows) > 1 { // the text between the windows is omitted, and may have a failure
			shortest = withNotable(shortest, limit)
		}
		withLonger := func(extra int) []span { return joinSpans(append(withLineLimit(longLine+extra), shortest...), 0) }
		tooLong := sort.Search(int(limit), func(extra int) bool { return e.cost(withLonger(extra)) > limit })
		return withLonger(tooLong - 1)
	}
	// Otherwise take a minimal head and tail, add what is notable, and widen the head and tail into the room that is left.
	kept := withLineLimit(max(int(limit)/4, longLine))
	room := limit - e.markerSize
	minimal := e.headAndTail(kept, max(room/4, o.printed), room/2)
	pieces := withNotable(minimal, min(limit, e.cost(minimal)+limit/4))
	room -= e.cost(pieces) - e.cost(minimal)
	head := max(room/3, o.printed)
	wider := joinSpans(append(e.headAndTail(kept, head, room-head), pieces...), e.markerSize)
	if e.cost(wider) <= limit {
		return wider
	}
	return pieces
}

// whole returns the entire text as one piece.
func (e *excerpter) whole() []span {
	return []span{{0, e.size}}
}

// windows returns the parts of the text that are searched for routine lines and odd lines: the
// whole text, or both ends of a huge text.
func (e *excerpter) windows(limit int64) []span {
	size := max(limit, e.bounds.window)
	if e.size <= 2*size {
		return e.whole()
	}
	return e.headAndTail(e.whole(), size, size)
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
	rest := e.whole()
	for _, s := range joinSpans(spans, 0) {
		rest[len(rest)-1].end = s.start
		rest = append(rest, span{s.end, e.size})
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
	room := o.failure - e.markerSize
	start := readSpan(e.text, span{0, min(longLine, room/3)})
	blanks := max(0, indentOf(start))
	firstLine, _, _ := bytes.Cut(start[blanks:], []byte{'\n'})
	head := max(o.printed, int64(min(blanks+len(firstLine)+1, len(start))))
	end := readSpan(e.text, span{e.size - min(longLine, room/2, room-head), e.size})
	tail := int64(len(end) - lastLineStart(end[:len(end)-1]))
	return []span{{0, head}, {e.size - tail, e.size}}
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
		// Join the candidate with the nearby pieces[first:end], because a marker would save too little.
		first := searchByEnd(pieces, joined.start-nearGap)
		end := first
		for ; end < len(pieces) && pieces[end].start <= joined.end+nearGap; end++ {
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
