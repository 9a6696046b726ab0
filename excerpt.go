package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"sort"
	"unicode/utf8"
)

// This file chooses which pieces of a long text to show. The choice depends only
// on the text and the options, so its work is bounded by counts and never by time.
// excerpt_line.go classifies single lines, and excerpt_rank.go scores them.

// The sizes of a brief reply.
const (
	briefSmall = 8 << 10  // any text comes whole up to this size, and a failure is cut to it
	briefLarge = 24 << 10 // the most that comes otherwise; no known client spoils a reply of this size
	briefCut   = 16 << 10 // what is left of a text that does not fit in briefLarge
)

const (
	// minExcerpt is the smallest limit in which a gap's marker leaves room for text.
	minExcerpt = 128
	// minGap is the smallest number of bytes for which a gap is better than the text.
	minGap = 150
	// longLine is the length above which a line may be shown in part.
	longLine = 512
	// shownDuplicates is how many lines of a run of identical lines are shown.
	shownDuplicates = 3
	// scanWindow is how much of each end of a huge text is searched for lines to leave out.
	scanWindow = 4 << 20
	// chunkSize is how much of a text is read at once.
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
	// limit is the most bytes to show, markers included. It is at least minExcerpt,
	// or 0 for the sizes of a brief reply.
	limit  int64
	ending ending
	// keepRoutine makes a brief reply treat the text as data that the caller asked to read.
	keepRoutine bool
	// printed is the length of a beginning that has already been shown. It is at most a third of limit.
	printed int64
}

// An excerpt is the choice of what to show.
type excerpt struct {
	pieces []span // in order, always with the beginning and the end of the text

	onlyRoutine     bool // every line that was left out is routine
	omittedFailures int  // distinct failures that had no room
	omittedRepeats  int  // repeats of a warning or a skip that were left out
	incomplete      bool // the text was too long to search all of it
}

// An excerpter cuts one text. It remembers what it has found, so that a second
// cut with another limit is quick.
type excerpter struct {
	text    *io.SectionReader
	margin  int              // how many bytes at the start of each line are ignored when it is classified
	gapCost int64            // the most bytes that one gap's marker can take
	ranked  [failed]*ranking // by ending; interrupted stands for failed too
}

// gapMarker returns the line that stands in a gap.
func gapMarker(size, firstLine, lastLine int64) string {
	return fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", size, firstLine, lastLine)
}

// cut chooses the pieces to show. A text that fits is one piece.
func (e *excerpter) cut(o excerptOptions) (shown excerpt) {
	defer func() {
		// The rules parse whatever a command writes, and a bug in them must not lose the result.
		if recover() != nil {
			room := cmp.Or(o.limit, briefCut) - e.gapCost
			shown = excerpt{pieces: e.headAndTail([]span{e.whole()}, room/3, room-room/3), incomplete: true}
		}
		cutBetweenCharacters(e.text, shown.pieces)
	}()
	if o.limit == 0 && o.keepRoutine {
		o = excerptOptions{limit: briefLarge}
	}
	switch {
	case e.text.Size() <= cmp.Or(o.limit, briefSmall):
		return excerpt{pieces: []span{e.whole()}}
	case o.limit == 0:
		return e.cutForBrief(o)
	}
	return e.cutToLimit(o, nil)
}

// cutForBrief leaves out the routine lines, and chooses among the others only if they do not fit.
func (e *excerpter) cutForBrief(o excerptOptions) excerpt {
	o.limit = briefCut
	routine, repeats := e.findRoutine(e.windows(o.limit))
	copies, _ := e.findDuplicatesAndLongLines(e.windows(o.limit))
	shown := excerpt{pieces: e.without(slices.Concat(routine, copies), o), onlyRoutine: true}
	size := e.cost(shown.pieces)
	if size > briefSmall && o.ending == failed && e.rank(failed).reportsFailure {
		o.limit = briefSmall
	}
	if size > briefLarge || o.limit == briefSmall {
		shown = e.cutToLimit(o, routine)
	}
	shown.omittedRepeats = countOmitted(repeats, shown.pieces)
	return shown
}

// cutToLimit cuts a text that does not fit in o.limit. Unless there is a failure
// to explain, it leaves out the spans in routine first.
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
	return excerpt{pieces: pieces, omittedFailures: countOmitted(ranked.failures, pieces), incomplete: ranked.incomplete}
}

// cutByPosition is for text that may be data. The blocks around failures get up to
// a quarter of the limit. The beginning gets a third of the rest, and the end two thirds.
func (e *excerpter) cutByPosition(o excerptOptions, routine, blocks []span) []span {
	windows := e.windows(o.limit)
	copies, long := e.findDuplicatesAndLongLines(windows)
	omitted := slices.Concat(routine, copies, e.complement(windows))
	keeping := func(lineSize int) []span {
		return e.without(slices.Concat(omitted, e.middles(long, int64(lineSize))), o)
	}
	// Long lines give up their middles first. If that is enough, they keep as much as there is room for.
	if e.cost(keeping(longLine)) <= o.limit {
		tooLong := sort.Search(int(o.limit), func(extra int) bool { return e.cost(keeping(longLine+extra)) > o.limit })
		return keeping(longLine + tooLong - 1)
	}
	kept := keeping(max(int(o.limit)/4, longLine))
	room := o.limit - e.gapCost
	least := e.headAndTail(kept, max(room/4, o.printed), room/2)
	pieces := e.addWhileFits(least, blocks, min(o.limit, e.cost(least)+o.limit/4))
	room -= e.cost(pieces) - e.cost(least)
	head := max(room/3, o.printed)
	if wider := joinSpans(append(e.headAndTail(kept, head, room-head), pieces...), e.gapCost); e.cost(wider) <= o.limit {
		return wider
	}
	return pieces
}

func (e *excerpter) whole() span {
	return span{0, e.text.Size()}
}

// windows returns the parts of the text that are searched for lines to leave out.
func (e *excerpter) windows(limit int64) []span {
	size := max(limit, scanWindow)
	if e.text.Size() <= 2*size {
		return []span{e.whole()}
	}
	return e.headAndTail([]span{e.whole()}, size, size)
}

// findDuplicatesAndLongLines returns each run of identical lines without its first few, and each long line.
func (e *excerpter) findDuplicatesAndLongLines(parts []span) (copies, long []span) {
	var previous []byte
	var run span
	endRun := func() {
		if run.size() > minGap {
			copies = append(copies, run)
		}
	}
	for line, text := range e.lines(parts, chunkSize) {
		switch last := len(long) - 1; {
		case last >= 0 && long[last].end == line.start && !endsWith(previous, "\n"):
			long[last].end = line.end // the line was longer than a chunk
		case len(text) > longLine:
			long = append(long, line)
		}
		if !bytes.Equal(text, previous) || !endsWith(text, "\n") {
			endRun()
			run.start = line.start + shownDuplicates*line.size()
			previous = append(previous[:0], text...)
		}
		run.end = line.end
	}
	endRun()
	return copies, long
}

// middles returns what to leave out of long lines, so that each keeps at most size bytes.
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

// without returns the text without the omitted spans, except for its first and
// last lines and for gaps that would save little.
func (e *excerpter) without(omitted []span, o excerptOptions) []span {
	return joinSpans(append(e.complement(omitted), e.firstAndLast(o)...), minGap)
}

// firstAndLast returns the pieces that every excerpt has: the first line that is not blank, and the last line.
func (e *excerpter) firstAndLast(o excerptOptions) []span {
	room := o.limit - e.gapCost
	start := readSpan(e.text, span{0, min(longLine, room/3)})
	blanks := max(0, indentOf(start))
	firstLine, _, _ := bytes.Cut(start[blanks:], []byte{'\n'})
	head := max(o.printed, int64(min(blanks+len(firstLine)+1, len(start))))
	end := readSpan(e.text, span{e.text.Size() - min(longLine, room/2, room-head), e.text.Size()})
	tail := int64(len(end) - lineStart(end[:len(end)-1]))
	return []span{{0, head}, {e.text.Size() - tail, e.text.Size()}}
}

// headAndTail returns as much of kept as fits in head bytes from its beginning, and in
// tail bytes from its end. It cuts between lines where a line ends nearby.
func (e *excerpter) headAndTail(kept []span, head, tail int64) (pieces []span) {
	for i, part := range kept {
		if part.size() > head {
			part.end = lineEndNear(e.text, span{part.start, part.start + max(head, 0)})
		}
		if i == 0 || head >= maxCutShift || startsLine(e.text, part.end) {
			pieces = append(pieces, part)
		}
		head -= kept[i].size() + e.gapCost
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
		tail -= kept[i].size() + e.gapCost
		if tail <= 0 {
			break
		}
	}
	return joinSpans(pieces, e.gapCost)
}

// addWhileFits adds candidates to pieces in their order, until a candidate does not fit in limit.
func (e *excerpter) addWhileFits(pieces, candidates []span, limit int64) []span {
	pieces = joinSpans(pieces, e.gapCost)
	cost := e.cost(pieces)
	for _, joined := range candidates {
		// The candidate is joined to pieces[first:end], since markers would be longer than the gaps.
		first := searchByEnd(pieces, joined.start-e.gapCost)
		end := first
		for ; end < len(pieces) && pieces[end].start <= joined.end+e.gapCost; end++ {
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

// cost returns the most bytes that pieces can take, with the markers between them.
func (e *excerpter) cost(pieces []span) int64 {
	total := -e.gapCost
	for _, piece := range pieces {
		total += piece.size() + e.gapCost
	}
	return total
}

// chunks yields a part of the text in large chunks, each with its offset. A chunk
// ends with a line if it can, and is valid until the next one.
func (e *excerpter) chunks(part span) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		buffer := make([]byte, min(part.size(), chunkSize))
		for offset := part.start; offset < part.end; {
			n, _ := e.text.ReadAt(buffer[:min(part.end-offset, chunkSize)], offset)
			if offset+int64(n) < part.end {
				n = cmp.Or(lineStart(buffer[:n]), wholeCharacters(buffer[:n]))
			}
			if n == 0 || !yield(offset, buffer[:n]) {
				return
			}
			offset += int64(n)
		}
	}
}

// lines yields the lines in parts, each with its newline. A line of more than longest bytes comes in several spans.
func (e *excerpter) lines(parts []span, longest int) iter.Seq2[span, []byte] {
	return func(yield func(span, []byte) bool) {
		for _, part := range parts {
			for offset, chunk := range e.chunks(part) {
				for len(chunk) > 0 {
					n := bytes.IndexByte(chunk[:min(len(chunk), longest)], '\n') + 1
					if n == 0 {
						n = len(clip(chunk, longest))
					}
					if !yield(span{offset, offset + int64(n)}, chunk[:n]) {
						return
					}
					offset += int64(n)
					chunk = chunk[n:]
				}
			}
		}
	}
}

// trimMargin returns a line without the margin. It is never empty.
func (e *excerpter) trimMargin(line []byte) []byte {
	return line[min(e.margin, len(line)-1):]
}

// A span is the bytes of a text from start up to end.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// joinSpans returns spans in order and without the empty ones. It joins spans that are at most gap bytes apart.
func joinSpans(spans []span, gap int64) (joined []span) {
	byStart := func(a, b span) int { return cmp.Compare(a.start, b.start) }
	for _, s := range slices.SortedFunc(slices.Values(spans), byStart) {
		switch last := len(joined) - 1; {
		case s.size() <= 0:
		case last >= 0 && s.start <= joined[last].end+gap:
			joined[last].end = max(joined[last].end, s.end)
		default:
			joined = append(joined, s)
		}
	}
	return joined
}

// searchByEnd returns the index of the first piece that ends at offset or later. The pieces must be in order.
func searchByEnd(pieces []span, offset int64) int {
	return sort.Search(len(pieces), func(i int) bool { return pieces[i].end >= offset })
}

// countOmitted returns how many of the lines are not wholly inside a piece.
func countOmitted(lines, pieces []span) (n int) {
	for _, line := range lines {
		if i := searchByEnd(pieces, line.end); i == len(pieces) || pieces[i].start > line.start {
			n++
		}
	}
	return n
}

// readSpan returns a copy of as much of a span as can be read.
func readSpan(text io.ReaderAt, s span) []byte {
	data := make([]byte, s.size())
	n, _ := text.ReadAt(data, s.start)
	return data[:n]
}

func startsLine(text io.ReaderAt, offset int64) bool {
	return offset == 0 || string(readSpan(text, span{offset - 1, offset})) == "\n"
}

// lineEndNear returns the last end of a line in room, if there is one near the end of room. Otherwise it returns room.end.
func lineEndNear(text io.ReaderAt, room span) int64 {
	from := max(room.start, room.end-maxCutShift)
	near := readSpan(text, span{from, room.end})
	return from + int64(cmp.Or(lineStart(near), len(near)))
}

// lineStartNear returns the first start of a line in room, if there is one near the start of room. Otherwise it returns room.start.
func lineStartNear(text io.ReaderAt, room span) int64 {
	near := readSpan(text, span{room.start - 1, min(room.end-1, room.start+maxCutShift)})
	return room.start + int64(max(0, bytes.IndexByte(near, '\n')))
}

// cutBetweenCharacters widens each gap between pieces so that it divides no character.
func cutBetweenCharacters(text io.ReaderAt, pieces []span) {
	for i := 1; i < len(pieces); i++ {
		before := readSpan(text, span{max(pieces[i-1].start, pieces[i-1].end-utf8.UTFMax), pieces[i-1].end})
		pieces[i-1].end -= int64(len(before) - wholeCharacters(before))
		after := readSpan(text, span{pieces[i].start, min(pieces[i].start+utf8.UTFMax, pieces[i].end)})
		pieces[i].start += int64(max(0, slices.IndexFunc(after, utf8.RuneStart)))
	}
}

// maxCutShift is how far a cut moves in order to fall between lines.
const maxCutShift = 1024
