package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file cuts a text that is too long down to an excerpt: unchanged pieces of
// it, in order, with an exact marker at every gap. It chooses pieces by their
// position; the rules that find the cause of a failure are in run_cause.go.

const (
	// minExcerpt is the smallest share in which a marker leaves room for text.
	minExcerpt = 128
	// lineReach is how far a cut moves in order to fall between lines.
	lineReach = 1024
	// maxSegment is the length above which a line is judged, and may be shown, in parts.
	maxSegment = 1024

	// After a failure, the beginning and the end are sure of no more than this, or
	// of one whole line.
	maxFirstPiece, maxLastPiece = 200, 400

	// Of a run of identical lines, shownRepeats are shown, if that saves minRunBytes.
	shownRepeats = 3
	minRunBytes  = 256
	// maxRuns is how many runs are remembered at each end of the text.
	maxRuns = 256

	// Only a sample of a huge text is rated, which bounds the time and the memory:
	// its last lastSegments, and up to as many more around earlier strong signs.
	lastSegments = 20_000
	// These are how far the sample reaches from a strong sign.
	segmentsBefore, segmentsAfter = 30, 60
)

// An excerpter cuts one text. It reads the text once, and can then cut it to any size.
type excerpter struct {
	text    *spool
	failed  bool
	marker  int64     // the most bytes that one marker can take
	repeats []span    // the parts of runs of identical lines that are not shown
	sample  []segment // rated, in order
	strong  int       // the lines with a strong sign of failure, in all the text
}

// newExcerpter surveys a text. failed says that its command failed.
func newExcerpter(text *spool, failed bool) *excerpter {
	e := &excerpter{text: text, failed: failed, marker: int64(len("\n" + marker(text.size, text.newlines+1, text.newlines+1)))}
	e.sample = rateSegments(text, e.survey(), failed)
	return e
}

func marker(bytes, firstLine, lastLine int64) string {
	return fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", bytes, firstLine, lastLine)
}

// survey reads all of the text. It counts the strong signs and finds the runs,
// and returns the parts that are worth rating.
func (e *excerpter) survey() (parts []span) {
	budget, ring := lastSegments/8, segmentsBefore+1 // after success only a few blocks are shown
	if e.failed {
		budget, ring = lastSegments, lastSegments
	}
	var (
		starts   = make([]int64, ring) // of the latest segments
		n, reach int                   // segments so far; up to which one the sample goes on
		kinds    = map[uint64]bool{}   // of the strong signs in the sample
		previous []byte
		repeated int
		run      span
		strong   strongCounter
	)
	for _, part := range e.text.available() {
		n, reach = 0, 0
		for s, text := range segments(e.text, part) {
			starts[n%ring] = s.start
			if n++; s.startsLine && bytes.Equal(text, previous) && text[len(text)-1] == '\n' {
				if repeated++; repeated == shownRepeats {
					run.start = s.start
				}
				if repeated >= shownRepeats {
					run.end = s.end
					if s.end == e.text.size { // the last line is always shown
						run.end = s.start
					}
				}
			} else {
				e.addRun(run)
				previous, repeated, run = append(previous[:0], text...), 0, span{}
			}
			if strong.add(s, text) {
				if kind := shapeOf(text, nil); budget > 0 && !kinds[kind] {
					budget -= min(n+segmentsAfter-reach, segmentsBefore+segmentsAfter)
					kinds[kind], reach = true, n+segmentsAfter
					parts = append(parts, span{starts[max(0, n-1-segmentsBefore)%ring], s.end})
				}
			}
			if n <= reach {
				parts[len(parts)-1].end = s.end
			}
		}
		e.addRun(run)
		previous, run = nil, span{}
		if e.failed && n > 0 {
			parts = append(parts, span{starts[max(0, n-ring)%ring], part.end})
		}
	}
	e.strong = strong.lines
	return joinSpans(parts, 0)
}

// A strongCounter counts the lines that have a strong sign in any of their segments.
type strongCounter struct {
	lines   int
	counted bool // the current line is among them
}

// add takes the next segment, and reports whether it has a strong sign.
func (c *strongCounter) add(s segment, text []byte) bool {
	c.counted = c.counted && !s.startsLine
	strong := isStrong(text)
	if strong && !c.counted {
		c.lines, c.counted = c.lines+1, true
	}
	return strong
}

func (e *excerpter) addRun(run span) {
	if run.size() < minRunBytes {
		return
	}
	if len(e.repeats) == 2*maxRuns {
		e.repeats = slices.Delete(e.repeats, maxRuns, maxRuns+1)
	}
	e.repeats = append(e.repeats, run)
}

// A segment is a line with its newline, or a part of a line that is over maxSegment.
type segment struct {
	span
	startsLine bool
	worth      float32 // how much it is worth showing: see rateSegments
}

// segments yields those of a part of a text, each with its bytes, which are
// valid until the next.
func segments(text *spool, part span) iter.Seq2[segment, []byte] {
	return func(yield func(segment, []byte) bool) {
		lines := bufio.NewScanner(text.reader(part))
		lines.Buffer(make([]byte, min(part.size()+1, spoolChunk)), spoolChunk)
		lines.Split(func(data []byte, atEnd bool) (int, []byte, error) {
			n := bytes.IndexByte(data[:min(len(data), maxSegment)], '\n') + 1
			if n == 0 && (len(data) > maxSegment || atEnd) {
				n = len(clip(data, maxSegment))
			}
			if n == 0 {
				return 0, nil, nil
			}
			return n, data[:n], nil
		})
		s := segment{span: span{part.start, part.start}, startsLine: text.startsLine(part.start)}
		for lines.Scan() {
			line := lines.Bytes()
			if s.span = (span{s.end, s.end + int64(len(line))}); !yield(s, line) {
				return
			}
			s.startsLine = line[len(line)-1] == '\n'
		}
	}
}

// An excerpt is what is shown of a text.
type excerpt struct {
	text         string
	hiddenStrong int  // after a failure, the lines with a strong sign that it lacks
	hidesRepeats bool // it shows only the start of a run of identical lines
}

// cut returns an excerpt of at most share bytes, which is at least minExcerpt
// and less than the text has. It starts with the text's first printed bytes,
// which a stream has already sent; those are at most a third of share. byCause,
// which needs a command that failed, chooses by worth and not by position.
func (e *excerpter) cut(share int, printed int64, byCause bool) excerpt {
	room := int64(share) - e.marker
	if byCause {
		// The first and the last piece are small, and the rest must earn its place.
		head, tail := min(room/8, maxFirstPiece), min(room/4, maxLastPiece)
		if line := int64(bytes.IndexByte(e.text.beginning(maxSegment), '\n') + 1); line <= room/3 {
			head = max(head, line)
		}
		if last := e.sample[len(e.sample)-1]; last.startsLine && last.size() <= room/2 {
			tail = max(tail, last.size())
		}
		ends := e.ends(head, min(tail, room-printed), printed)
		return e.render(append(ends, e.best(ends, int64(share)-e.cost(ends))...))
	}
	// The text may be data, or has no sign to go by, so it is shown by position. Blocks from the middle get
	// up to a quarter of the share, and the two ends get all that those leave.
	ends := e.ends(room/4, room/2, printed)
	blocks := e.best(ends, min(int64(share/4), int64(share)-e.cost(ends)))
	if blocks != nil {
		room -= e.cost(blocks) + e.marker
	}
	return e.render(append(e.ends(room/3, room-max(room/3, printed), printed), blocks...))
}

// cost returns the most bytes that pieces can take, with the markers between them.
func (e *excerpter) cost(pieces []span) int64 {
	total := -e.marker
	for _, p := range pieces {
		total += p.size() + e.marker
	}
	return total
}

// ends returns the text's beginning in head bytes, or its first printed bytes if
// that is more, and its end in tail bytes. Repeats are stepped over, at the
// price of a marker.
func (e *excerpter) ends(head, tail, printed int64) (pieces []span) {
	parts := e.text.available()
	start := int64(0)
	for _, run := range e.repeats {
		if run.start = max(run.start, printed); run.size() > e.marker && run.end < parts[0].end && run.start-start+e.marker < head {
			pieces, head, start = append(pieces, span{start, run.start}), head-(run.start-start)-e.marker, run.end
		}
	}
	// The room that is left beyond a run may be too little for a whole line.
	if end := max(e.pieceEnd(span{start, min(start+head, parts[0].end)}), printed); start == 0 || head >= maxSegment || e.text.startsLine(end) {
		pieces = append(pieces, span{start, end})
	}

	end, first := e.text.size, parts[len(parts)-1].start
	for _, run := range slices.Backward(e.repeats) {
		if run.start > first && end-run.end+e.marker < tail {
			pieces, tail, end = append(pieces, span{run.end, end}), tail-(end-run.end)-e.marker, run.start
		}
	}
	if start := e.pieceStart(span{max(first, end-tail, 1), end}); end == e.text.size || tail >= maxSegment || e.text.startsLine(start) {
		pieces = append(pieces, span{start, end})
	}
	return pieces
}

// pieceEnd returns where a piece that may fill room ends: after a line, if one
// ends nearby, and otherwise between characters.
func (e *excerpter) pieceEnd(room span) int64 {
	from := max(room.start, room.end-lineReach)
	near := e.text.bytes(span{from, room.end})
	return from + int64(cmp.Or(lineStart(near), wholeCharacters(near)))
}

// pieceStart is pieceEnd for a piece that reaches back from the end of room.
func (e *excerpter) pieceStart(room span) int64 {
	near := e.text.bytes(span{room.start - 1, min(room.end, room.start+lineReach)})
	return room.start - 1 + int64(len(near)-len(lastLines(near, len(near)-1)))
}

// best returns the worthiest segments outside taken that fit in room, markers included.
func (e *excerpter) best(taken []span, room int64) (blocks []span) {
	var order []int
	for i, s := range e.sample {
		if s.worth >= minWorth && !slices.ContainsFunc(taken, func(t span) bool { return t.start <= s.start && s.end <= t.end }) {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(e.sample[b].worth, e.sample[a].worth) })
	shown := make([]bool, len(e.sample))
	for _, i := range order {
		// A segment splits a gap in two, and so costs a marker, unless it extends a block.
		s := e.sample[i]
		cost := s.size() + e.marker
		if i > 0 && shown[i-1] && e.sample[i-1].end == s.start {
			cost -= e.marker
		}
		if i+1 < len(shown) && shown[i+1] && e.sample[i+1].start == s.end {
			cost -= e.marker
		}
		if cost <= room {
			room, shown[i], blocks = room-cost, true, append(blocks, s.span)
		}
	}
	return joinSpans(blocks, 0)
}

// joinSpans sorts spans, drops the empty ones, and joins those that are at most gap apart.
func joinSpans(spans []span, gap int64) (joined []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.start <= joined[last].end+gap {
			joined[last].end = max(joined[last].end, s.end)
		} else if s.size() > 0 {
			joined = append(joined, s)
		}
	}
	return joined
}

// render writes pieces with a marker in each gap. A gap that is no longer than
// its marker could be is shown instead.
func (e *excerpter) render(pieces []span) excerpt {
	pieces = joinSpans(pieces, e.marker)
	var text strings.Builder
	text.Grow(int(e.cost(pieces)))
	var result excerpt
	lines := lineCounter{text: e.text}
	for i, p := range pieces {
		if i > 0 {
			gap := span{pieces[i-1].end, p.start}
			if !e.text.startsLine(gap.start) {
				text.WriteByte('\n')
			}
			text.WriteString(marker(gap.size(), lines.at(gap.start), lines.at(gap.end-1)))
			result.hidesRepeats = result.hidesRepeats || slices.ContainsFunc(e.repeats, func(run span) bool { return run.start == gap.start || run.end == gap.end })
		}
		e.text.writeTo(&text, p)
	}
	if result.text = text.String(); e.failed {
		result.hiddenStrong = e.strong - e.countStrong(pieces)
	}
	return result
}

func (e *excerpter) countStrong(pieces []span) int {
	var strong strongCounter
	for _, p := range pieces {
		strong.counted = false
		for s, text := range segments(e.text, p) {
			strong.add(s, text)
		}
	}
	return strong.lines
}

// A lineCounter finds the line numbers of offsets, which must not decrease.
type lineCounter struct {
	text             *spool
	offset, newlines int64
}

func (c *lineCounter) at(offset int64) int64 {
	count := func(part span) (n int64) {
		io.Copy(writerFunc(func(p []byte) { n += countNewlines(p) }), c.text.reader(part))
		return n
	}
	if lost := c.text.lost(); c.offset <= lost.start && offset > lost.start {
		c.newlines = c.text.newlines - count(span{offset, c.text.size})
	} else {
		c.newlines += count(span{c.offset, offset})
	}
	c.offset = offset
	return c.newlines + 1
}

// lastLines returns at most the last n bytes of text, which has more. They start
// a line if one starts nearby.
func lastLines(text []byte, n int) []byte {
	start := len(text) - n
	if i := bytes.IndexByte(text[start-1:min(start+lineReach, len(text)-1)], '\n'); i >= 0 {
		return text[start+i:]
	}
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}
