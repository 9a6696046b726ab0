package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"
)

// This file cuts a text that is too long down to an excerpt: unchanged pieces of
// it, in order, with an exact marker at every gap. It takes pieces by their
// position, or by the worth that run_cause.go gives them.

const (
	// minExcerpt is the smallest share in which a marker leaves room for text.
	minExcerpt = 128
	// maxSegment is the length above which a line is judged, and may be shown, in parts.
	maxSegment = 512

	// bridgeGap is the longest gap in a failure's excerpt that is filled if there is room, to spare the reader a marker.
	bridgeGap = 150

	// Of a run of identical lines, shownRepeats are shown, if that saves minRunBytes.
	shownRepeats = 3
	minRunBytes  = 256
)

// A style is how the pieces of an excerpt are chosen.
type style int

const (
	byPosition     style = iota // its two ends, and the blocks of any failures between them
	byCause                     // what explains a failure, with all the context that may help
	byCauseBriefly              // the same, with only the context that is likely to
	byVerdict                   // what sums up a log, and its warnings
)

// floor is the worth below which a line is left out even if there is room.
func (s style) floor() float32 {
	if s == byCause {
		return 0.04
	}
	return 0.2
}

// An excerpter cuts one text. It reads the text once, and can then cut it to any size.
type excerpter struct {
	text       *spool
	style      style
	markerSize int64       // the most bytes that one marker can take
	candidates []candidate // the best first
	sawAll     bool        // every failure in the text is among the candidates
}

// A candidate is a segment that is worth showing.
type candidate struct {
	span
	isFailure bool // see ratedLine.isFailure
}

// newExcerpter rates a text for a style. Once ctx has ended, it passes over the
// middle of a huge text.
func newExcerpter(ctx context.Context, text *spool, how style) *excerpter {
	lastLine := text.newlines + 1
	e := &excerpter{text: text, style: how, markerSize: int64(len("\n" + gapMarker(text.size, lastLine, lastLine)))}
	if how == byPosition && looksLikeDocument(text) {
		return e
	}
	var parts []span
	parts, e.sawAll = survey(ctx, text, how)
	if len(parts) == 0 {
		return e
	}
	lines := rate(text, parts)
	switch how {
	case byPosition:
		lines.weighForBlocks()
	case byVerdict:
		lines.weighForVerdict()
	default:
		lines.weighForCause()
	}
	lines = slices.DeleteFunc(lines, func(line ratedLine) bool { return line.worth < how.floor() })
	slices.SortStableFunc(lines, func(a, b ratedLine) int { return cmp.Compare(b.worth, a.worth) })
	for _, line := range lines {
		e.candidates = append(e.candidates, candidate{line.span, line.isFailure()})
	}
	return e
}

// foundFailure reports whether the text has a line that states a failure.
func (e *excerpter) foundFailure() bool {
	return slices.ContainsFunc(e.candidates, func(p candidate) bool { return p.isFailure })
}

func gapMarker(bytes, firstLine, lastLine int64) string {
	return fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", bytes, firstLine, lastLine)
}

// A sampling is how much of a huge text is rated, which bounds the time and the
// memory: its end, and the lines around some earlier signs.
type sampling struct {
	end    reach
	before int64 // how many bytes in all
}

var (
	fullSampling = sampling{end: reach{lines: 30_000, bytes: 3 << 19}, before: 1 << 20}
	// hurriedSampling is for a result that has had to wait for others, and has less than ratingTime left.
	hurriedSampling = sampling{end: reach{lines: 1_000, bytes: 64 << 10}, before: 64 << 10}

	sampleBefore = reach{lines: 30, bytes: 2 << 10}
	sampleAfter  = reach{lines: 60, bytes: 6 << 10}
)

const (
	ratingTime = 300 * time.Millisecond
	// minSampled is the least that is sampled after any sign, and that a new one costs.
	minSampled = 512
	// alwaysSearched is how many bytes are searched for signs however late it is, since that is quick.
	alwaysSearched = 1 << 20
)

// A reach is a distance in a text, which ends at the nearer of its two limits.
type reach struct {
	lines int
	bytes int64
}

// survey returns the parts of a text that are worth rating, and whether they
// hold every distinct sign.
func survey(ctx context.Context, text *spool, how style) (parts []span, sawAll bool) {
	sample := fullSampling
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && time.Until(deadline) < ratingTime {
		sample = hurriedSampling
	}
	available := text.available()
	if last := &available[len(available)-1]; how != byPosition {
		end := span{reachBack(text, *last, sample.end), last.end}
		parts = append(parts, end)
		last.end = end.start
	}
	sought := strongSign
	table := newStems(strongStems)
	if how == byVerdict {
		sought = warningSign
		table = newStems(strongStems + "," + warningStems)
	}
	shapes := map[uint32]bool{}
	sampled := int64(0) // where the last of those parts ends
	for _, part := range available {
		for at, line := range linesWithStems(ctx, text, part, table) {
			line = withoutLabel(line)
			if at < sampled-minSampled || readLine(line).sign < sought || shapes[shapeOf(line, nil)] {
				continue
			}
			if sample.before <= 0 {
				return joinSpans(parts, 0), false
			}
			shapes[shapeOf(line, nil)] = true
			start := max(sampled, reachBack(text, span{part.start, at}, sampleBefore))
			sampled = max(sampled, reachOn(text, span{at, part.end}, sampleAfter))
			parts = append(parts, span{start, sampled})
			sample.before -= max(sampled-start, minSampled)
		}
	}
	searchedAll := ctx.Err() == nil || available[0].size() <= alwaysSearched
	return joinSpans(parts, 0), searchedAll && len(available) == 1
}

// linesWithStems yields the lines of a part that have a stem, each with its
// offset. Once ctx has ended it stops, though not before alwaysSearched.
func linesWithStems(ctx context.Context, text *spool, part span, table *stems) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		buffer := make([]byte, min(part.size(), spoolChunk))
		for at := part.start; at < part.end; {
			n, _ := text.ReadAt(buffer[:min(part.end-at, spoolChunk)], at)
			chunk := buffer[:cmp.Or(lineStart(buffer[:n]), wholeCharacters(buffer[:n]), n)]
			if at+int64(n) == part.end {
				chunk = buffer[:n]
			}
			for from := 0; ; {
				stem := table.index(chunk[from:])
				if stem < 0 {
					break
				}
				start := from + lineStart(chunk[from:from+stem])
				line, _, _ := bytes.Cut(chunk[start:], []byte{'\n'})
				if !yield(at+int64(start), line) {
					return
				}
				from = min(start+len(line)+1, len(chunk))
			}
			at += int64(len(chunk))
			if n == 0 || ctx.Err() != nil && at-part.start > alwaysSearched {
				return
			}
		}
	}
}

// reachBack returns the offset in a part that lies a reach before its end.
func reachBack(text *spool, part span, r reach) int64 {
	near := text.bytes(span{max(part.start, part.end-r.bytes), part.end})
	if int64(len(near)) < part.size() {
		near = lastLines(near, len(near)-1)
	}
	start := len(near)
	for n := 0; n <= r.lines && start >= 0; n++ {
		start = bytes.LastIndexByte(near[:start], '\n')
	}
	return part.end - int64(len(near)-(start+1))
}

// reachOn returns the offset in a part that lies a reach after its start.
func reachOn(text *spool, part span, r reach) int64 {
	end := part.start
	for s := range segments(text, part) {
		if r.lines == 0 || s.end-part.start > r.bytes {
			break
		}
		end = s.end
		r.lines--
	}
	return end
}

// A segment is a line with its newline, or a part of a line that is over maxSegment.
type segment struct {
	span
	startsLine bool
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
			s.span = span{s.end, s.end + int64(len(line))}
			if !yield(s, line) {
				return
			}
			s.startsLine = line[len(line)-1] == '\n'
		}
	}
}

// An excerpt is what is shown of a text.
type excerpt struct {
	text           string
	hiddenFailures int  // the distinct failures that had no room; 0 if it was cut by position
	mayHideMore    bool // there may be more of those than were counted
	hidesRepeats   bool // it shows only the start of a run of identical lines
}

// cut returns an excerpt of at most share bytes, which is at least minExcerpt
// and less than the text has. It starts with the text's first printed bytes,
// which a stream has already sent; those are at most a third of share.
func (e *excerpter) cut(share int, printed int64) excerpt {
	if e.style == byPosition {
		return e.cutByPosition(int64(share), printed)
	}
	room := int64(share) - e.markerSize
	parts := e.text.available()
	// The first line and the last are always there. The rest must earn its place.
	head := span{0, max(printed, e.pieceEnd(span{0, min(e.firstLineSize(), room/3)}))}
	tail := span{reachBack(e.text, parts[len(parts)-1], reach{1, maxSegment}), e.text.size}
	if tail.size() > room/2 || tail.size() == 0 {
		tail.start = e.pieceStart(span{tail.end - min(room/2, maxSegment), tail.end})
	}
	pieces, left := e.best([]span{head, tail}, int64(share))
	if bridged := joinSpans(slices.Clone(pieces), bridgeGap); e.style != byVerdict && e.cost(bridged) <= int64(share) {
		pieces = bridged
	}
	shown := excerpt{text: e.render(pieces), mayHideMore: !e.sawAll}
	for _, p := range left {
		if p.isFailure && !covers(pieces, p.span) {
			shown.hiddenFailures++
		}
	}
	return shown
}

// firstLineSize returns the size of the text up to the end of its first segment that is not blank.
func (e *excerpter) firstLineSize() int64 {
	start := e.text.beginning(maxSegment)
	blanks := max(0, indentOf(start))
	line, _, _ := bytes.Cut(start[blanks:], []byte{'\n'})
	return int64(min(blanks+len(line)+1, len(start)))
}

// cutByPosition is for text that may be data. Blocks from the middle get up to a
// quarter of the share, and the two ends get all that those leave.
func (e *excerpter) cutByPosition(share, printed int64) excerpt {
	room := share - e.markerSize
	ends, _ := e.ends(room/4, room/2, printed)
	pieces, _ := e.best(ends, min(share, e.cost(ends)+share/4))
	room -= e.cost(pieces) - e.cost(ends)
	ends, hidesRepeats := e.ends(room/3, room-max(room/3, printed), printed)
	if wider := joinSpans(append(ends, pieces...), e.markerSize); e.cost(wider) <= share {
		pieces = wider
	}
	return excerpt{text: e.render(pieces), hidesRepeats: hidesRepeats}
}

// cost returns the most bytes that pieces can take, with the markers between them.
func (e *excerpter) cost(pieces []span) int64 {
	total := -e.markerSize
	for _, p := range pieces {
		total += p.size() + e.markerSize
	}
	return total
}

// ends returns the text's beginning in head bytes, or its first printed bytes if
// that is more, and its end in tail bytes. Each steps over a long run of
// identical lines, at the price of a marker.
func (e *excerpter) ends(head, tail, printed int64) (pieces []span, hidesRepeats bool) {
	parts := e.text.available()
	first, last := parts[0], parts[len(parts)-1]
	start := int64(0)
	for {
		run := e.firstRun(span{start, min(start+head, first.end)}, first)
		run.start = max(run.start, printed)
		spent := run.start - start + e.markerSize
		if run.size() < minRunBytes || spent >= head || run.end >= first.end {
			break
		}
		pieces = append(pieces, span{start, run.start})
		head -= spent
		start = run.end
	}
	// The room that is left beyond a run may be too little for a whole line.
	end := max(e.pieceEnd(span{start, min(start+head, first.end)}), printed)
	if start == 0 || head >= lineReach || e.text.startsLine(end) {
		pieces = append(pieces, span{start, end})
	}
	hidesRepeats = start > 0

	for end = last.end; ; {
		run := e.lastRun(span{max(last.start, end-tail), end}, last)
		spent := end - run.end + e.markerSize
		if run.size() < minRunBytes || spent >= tail || run.start <= last.start {
			break
		}
		pieces = append(pieces, span{run.end, end})
		tail -= spent
		end = run.start
	}
	start = e.pieceStart(span{max(last.start, end-tail, 1), end})
	if end == last.end || tail >= lineReach || e.text.startsLine(start) {
		pieces = append(pieces, span{start, end})
	}
	return joinSpans(pieces, e.markerSize), hidesRepeats || end < last.end
}

// firstRun returns the first of runsIn, or an empty span.
func (e *excerpter) firstRun(window, within span) span {
	for run := range e.runsIn(window, within) {
		return run
	}
	return span{}
}

// lastRun returns the last of runsIn, or an empty span.
func (e *excerpter) lastRun(window, within span) (last span) {
	for last = range e.runsIn(window, within) {
	}
	return last
}

// runsIn yields what need not be shown of each long run of identical lines that
// is seen in a window: all but its first few lines, and the text's last line.
func (e *excerpter) runsIn(window, within span) iter.Seq[span] {
	return func(yield func(span) bool) {
		var previous []byte
		var run span
		for s, line := range segments(e.text, window) {
			isRepeat := s.startsLine && bytes.Equal(line, previous) && endsWith(line, "\n")
			previous = append(previous[:0], line...)
			if !isRepeat || s.end <= run.end {
				continue
			}
			run = e.wholeRun(s.span, line, within)
			hidden := span{run.start + shownRepeats*s.size(), min(run.end, e.text.size-s.size())}
			if run.end < e.text.size {
				hidden.end = run.end
			}
			if hidden.size() >= minRunBytes && hidden.start < window.end && !yield(hidden) {
				return
			}
		}
	}
}

// wholeRun widens a line's span over all its copies on both sides. A run can be
// huge, so it compares many copies at a time.
func (e *excerpter) wholeRun(run span, line []byte, within span) span {
	const mostAtOnce = 8 << 10
	most := max(1, mostAtOnce/len(line))
	all := bytes.Repeat(line, most)
	buffer := make([]byte, len(all))
	repeats := func(part span) bool {
		if part.start < within.start || part.end > within.end || !e.text.startsLine(part.start) {
			return false
		}
		n, _ := e.text.ReadAt(buffer[:part.size()], part.start)
		return bytes.Equal(buffer[:n], all[:part.size()])
	}
	for count := 1; count > 0; {
		size := int64(count * len(line))
		switch {
		case repeats(span{run.end, run.end + size}):
			run.end += size
		case repeats(span{run.start - size, run.start}):
			run.start -= size
		default:
			count /= 2
			continue
		}
		count = min(2*count, most)
	}
	return run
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

// best adds candidates to pieces, the best first, until one does not fit in share. So
// a larger share never shows less. It also returns the candidates that are left.
func (e *excerpter) best(pieces []span, share int64) (more []span, left []candidate) {
	more = joinSpans(slices.Clone(pieces), e.markerSize)
	cost := e.cost(more)
	for i, p := range e.candidates {
		// The candidate joins the pieces from first up to end, since a marker would be longer than the gap.
		first := firstReaching(more, p.start-e.markerSize)
		joined := p.span
		end := first
		for ; end < len(more) && more[end].start <= p.end+e.markerSize; end++ {
			joined = span{min(joined.start, more[end].start), max(joined.end, more[end].end)}
		}
		cost += joined.size() - e.cost(more[first:end])
		if cost > share {
			return more, e.candidates[i:]
		}
		more = slices.Replace(more, first, end, joined)
	}
	return more, nil
}

// firstReaching returns the index of the first of pieces, which are in order, that ends at an offset or beyond.
func firstReaching(pieces []span, offset int64) int {
	return sort.Search(len(pieces), func(i int) bool { return pieces[i].end >= offset })
}

// covers reports whether one of pieces holds all of a part.
func covers(pieces []span, part span) bool {
	i := firstReaching(pieces, part.end)
	return i < len(pieces) && pieces[i].start <= part.start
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

// render writes pieces, which are in order and apart, with a marker in each gap.
func (e *excerpter) render(pieces []span) string {
	var text strings.Builder
	text.Grow(int(e.cost(pieces)))
	lines := lineCounter{text: e.text, buffer: make([]byte, min(e.text.size, spoolChunk))}
	for i, p := range pieces {
		if i > 0 {
			gap := span{pieces[i-1].end, p.start}
			if !e.text.startsLine(gap.start) {
				text.WriteByte('\n')
			}
			text.WriteString(gapMarker(gap.size(), lines.at(gap.start), lines.at(gap.end-1)))
		}
		e.text.writeTo(&text, p)
	}
	return text.String()
}

// A lineCounter finds the line numbers of offsets, which must not decrease.
type lineCounter struct {
	text             *spool
	buffer           []byte
	offset, newlines int64
}

func (c *lineCounter) at(offset int64) int64 {
	count := func(part span) (n int64) {
		io.CopyBuffer(writerFunc(func(p []byte) { n += countNewlines(p) }), c.text.reader(part), c.buffer)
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
