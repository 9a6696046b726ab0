package main

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"math"
	"slices"
)

// This file ranks the lines of a text that does not fit. Whole failures come first: see
// excerpt_block.go. The room that they leave goes to context, which is chosen by score. Each line
// gets a score for its own words, and scores then spread to the neighbouring lines. That also finds
// a cause that has no keyword. The method rank lists the steps.
//
// A line is called noise if it is unlikely to explain anything: a pass, a skip, a repeated warning,
// the continuation of a long line, or a line whose words are nearly all common in the text.

// These are the scores that a line gets by itself, before scores spread.
const (
	failureScore = 1
	mentionScore = 0.5
	hintScore    = 0.25
	newWordScore = 0.06 // added if the line's words are new to the text
	oddScore     = 0.9  // for the oddest line in a uniform list
	endScore     = 0.7  // for the last line of the text or of a step, where tools print a summary

	// minScore is the score below which a line is omitted even if there is room.
	minScore = 0.05
)

// A score is multiplied by one of these factors each time it spreads to the next line. Explanations
// usually follow a failure, so a score decays more slowly downwards than upwards.
const (
	decayDown      = 0.94
	decayInBlock   = 0.97 // into an indented or blank line, a location or a value
	decayUp        = 0.85
	decayUpFromEnd = 0.93 // upwards from the end, through a summary
	decayNoise     = 0.7  // into noise, in either direction
	decayOverNoise = 0.6  // upwards from the end, across a whole run of noise
)

// In some lines only a fraction of a score counts.
const (
	hintFraction  = 0.4 // the fraction of its score that a hint or a plain line spreads
	noiseFraction = 0.5 // the fraction of a neighbour's score that noise receives
)

const (
	// A word is common after commonCount uses. A line is noise if nearly all its words are common.
	commonCount = 20
	// maxSummaryDistance is how many lines at the end are searched for a count of results.
	maxSummaryDistance = 12
)

// timestampBytes are the bytes that can appear in a timestamp at the start of a line.
const timestampBytes = "[]0123456789:.,/-TZ"

// A ranking lists the lines of a text that are candidates for an excerpt.
type ranking struct {
	counts []span // the closing count of results, such as "3 failed"
	failureOrder
	odd     []span // the odd lines in a uniform list, the oddest first
	context []span // all lines with at least minScore, the highest score first

	reportsFailure bool // the text has a failure, and is not a document
	isDocument     bool // the text is source code, a diff or a manual page, and is best cut by position
	incomplete     bool // the search for failures stopped at a limit
}

// A scoredLine is a line, or a part of a long line, with its score and the facts that the score
// depends on.
type scoredLine struct {
	span
	lineInfo
	hash      uint32 // lineHash mixed with the class; equal for repeats of the same message
	exactHash uint32 // a hash of all its bytes after any timestamp
	role      lineRole
	indent    int // -1 if it is blank
	parent    int // the index of the line that it is indented under, or -1

	score       float32
	spreadScore float32 // the score that the line spreads to its neighbours

	startsLine  bool // false for the continuation of a long line
	isNoise     bool // see the comment at the top of this file
	isDistinct  bool // no earlier line has its hash
	isFrame     bool // it is a frame of a stack trace
	inLibrary   bool // its frame or location is outside the project's own files
	isUnderPass bool // it starts with PASS, or is indented under such a line, so it reports no failure
	mayNameTest bool // it announces a test, or is a comment that may do so
	isSource    bool // it is source code
	isCount     bool // it counts results, as in "3 passed"
	isExit      bool // it gives an exit code other than 0
}

// scoredLines are the lines of some parts of a text, in order.
type scoredLines []*scoredLine

// rank ranks the lines of the text, and caches the result. If the command did not fail, only
// definite failures and the lines around them count.
func (e *excerpter) rank(how ending) *ranking {
	how = min(how, interrupted) // failed is ranked the same as interrupted
	if e.ranked[how] != nil {
		return e.ranked[how]
	}
	r := &ranking{}
	e.ranked[how] = r
	searched := span{0, e.size}
	if how != noFailure {
		searched.end = e.tailStart()
	}
	var parts []span
	parts, r.incomplete = e.aroundFailures(searched)
	lines := e.score(joinSpans(append(parts, span{searched.end, e.size}), 0))
	var failures []span
	endsInFailure := false
	for _, line := range lines {
		if line.isDefiniteFailure() {
			failures = append(failures, line.span)
			isNearEnd := e.size-line.end < minGap
			endsInFailure = endsInFailure || isNearEnd && isLetter(e.trimLabel(readSpan(e.text, line.span))[0])
		}
	}
	isDocument := e.isDocument() && !endsInFailure
	r.reportsFailure = len(failures) > 0 && !isDocument
	if isDocument && (how == noFailure || len(failures) == 0) {
		r.isDocument = true
		if len(failures) == 1 { // a text's only error is shown, whatever surrounds it
			r.groups = failures
		}
		return r
	}
	if how != noFailure || r.reportsFailure {
		r.counts = lines.closingCount()
	}
	r.odd = e.findOddLines(e.windows(0))
	if how == noFailure {
		lines.keepOnlyFailures()
		lines.spread()
	} else {
		lines.promote(r.odd)
		lines.spread()
		lines.spreadFromEnd()
	}
	r.failureOrder = e.orderFailures(findBlocks(lines), lines)
	r.context = lines.byScore()
	return r
}

// byScore returns the lines that have at least minScore, the highest score first.
func (lines scoredLines) byScore() (best []span) {
	highestFirst := func(a, b *scoredLine) int { return cmp.Compare(b.score, a.score) }
	for _, line := range slices.SortedStableFunc(slices.Values(lines), highestFirst) {
		if line.score >= minScore {
			best = append(best, line.span)
		}
	}
	return best
}

var (
	// quotedPattern matches a line that seems to be quoted from a file: source code, or the output
	// of grep or diff.
	quotedPattern = lazyPattern(`^[^\s\d\[:][^\s:=]*(:\d+:|\.\w+-\d+-)`, `^< `, `[;{}]\n`)
	// manualPattern matches the title of a manual page, such as LS(1).
	manualPattern = lazyPattern(`^[-\w.]+\(\d\w*\) `)
)

// isDocument reports whether the text is source code, a diff or a manual page. In such a text, a
// word such as "error" does not report a failure. isDocument examines samples from all over the
// text.
func (e *excerpter) isDocument() bool {
	const samples, sampleSize = 16, 4 << 10
	step := e.size / samples
	var parts []span
	for n := range int64(samples) {
		parts = append(parts, span{n * step, n*step + min(step, sampleSize)})
	}
	var total, quoted, reports int
	var inHunk, inReport bool
	for _, line := range e.lines(joinSpans(parts, 0), longLine) {
		line = e.trimLabel(line)
		inHunk = startsWith(line, "@@ -") || inHunk && startsWith(line, "+", "-", " ", "\n")
		if isBlank(line) {
			continue
		}
		inReport = classify(line).class >= warningLine || inReport && (line[0] <= ' ' || isSource(line))
		total++
		switch {
		case inReport && !inHunk:
			reports++
		case startsWith(line, `{"`): // a record in a structured log
		case inHunk, isSource(line), quotedPattern().Match(line):
			quoted++
		}
	}
	looksQuoted := quoted*5 > total && quoted > reports
	return looksQuoted || manualPattern().Match(readSpan(e.text, span{0, longLine}))
}

// score reads the lines in parts, and gives each line its own score, before any score spreads.
func (e *excerpter) score(parts []span) (lines scoredLines) {
	counts := new(wordCounts)
	listed := listedFailures{}
	startsLine := true
	for s, text := range e.lines(parts, longLine) {
		line := &scoredLine{span: s, startsLine: startsLine}
		startsLine = endsWith(text, "\n")
		if line.startsLine {
			text = unwrapTestEvent(e.trimLabel(text))
		}
		line.lineInfo = classifyExactly(text)
		line.indent = indentOf(text)
		line.exactHash = crc32.ChecksumIEEE(bytes.TrimLeft(text, timestampBytes))
		line.isFrame = isFrame(text, line.lineInfo)
		line.inLibrary = (line.isFrame || line.hasLocation) && includes(text, libraryMarkers...)
		line.isSource = isSource(text)
		line.parent = lines.parentOf(line)
		line.isUnderPass = startsWith(text, "PASS ", " PASS ", "--- PASS") ||
			line.parent >= 0 && lines[line.parent].isUnderPass
		line.isCount = isCount(text)
		line.isExit = reportsExit(text) && !line.isSource
		line.role = roleOf(text, line)
		if listed.isTitle(text) {
			line.role = headingRole
			line.class = failureLine
		}
		line.mayNameTest = line.role == announcementRole || startsWith(text, "# ")
		line.scoreWords(text, counts)
		lines = append(lines, line)
	}
	lines.demoteRepeats()
	return lines
}

// parentOf returns the index of the line that the next line is indented under, or -1.
func (lines scoredLines) parentOf(next *scoredLine) int {
	i := len(lines) - 1
	if i < 0 || lines[i].end != next.start {
		return -1
	}
	for next.indent >= 0 && next.startsLine && i >= 0 && (lines[i].indent >= next.indent || lines[i].role == fillerRole) {
		i = lines[i].parent
	}
	return i
}

// scoreWords sets the line's hash and score, and adds its words to counts.
func (l *scoredLine) scoreWords(text []byte, counts *wordCounts) {
	var words, common, novelty float32
	l.hash = lineHash(text, func(word uint32) {
		count := counts.add(word)
		if count > commonCount {
			common++
		}
		words++
		novelty += 1 / float32(math.Cbrt(float64(count)))
	})
	l.hash = mixHash(l.hash, uint32(l.class))
	novelty /= max(words, 1)
	l.isNoise = common > 0.8*words
	l.score = [...]float32{
		hintLine:         hintScore,
		mentionLine:      mentionScore,
		minorFailureLine: mentionScore,
		failureLine:      failureScore,
	}[l.class]
	l.score = l.score*(1+novelty)/2 + newWordScore*novelty
}

// follows reports whether line i comes directly after line i-1 in the text.
func (lines scoredLines) follows(i int) bool {
	return i > 0 && i < len(lines) && lines[i-1].end == lines[i].start
}

// demoteRepeats lowers the score of lines that repeat an earlier message, so that the room goes to
// distinct failures and not to a failure that recurs. It also makes the final decision on which
// lines are noise.
func (lines scoredLines) demoteRepeats() {
	seen := map[uint32]int{}
	for _, line := range lines {
		seen[line.hash]++
		nth := seen[line.hash]
		line.isDistinct = nth == 1
		line.score /= float32(math.Sqrt(float64(nth)))
		switch {
		case line.class == passLine, line.class == skipLine, line.class == warningLine:
			line.isNoise = line.class != warningLine || !line.isDistinct
			line.score = 0
		case line.needsContext(), line.role == valueRole && line.indent > 0, line.indent < 0, line.isFrame:
			line.isNoise = false
		case line.isNoise, !line.startsLine: // a long line must not crowd out others
			line.isNoise = true
			line.score /= 10
		}
	}
}

// isDefiniteFailure reports whether the line certainly reports a failure. An indented line must be
// emphatic to count, because most indented lines are prose or a test's own log.
func (l *scoredLine) isDefiniteFailure() bool {
	return l.class == failureLine && (l.indent <= 1 || l.isEmphatic)
}

// keepOnlyFailures sets the score of every line to 0, except for definite failures and unindented
// minor failures. It is used when the command did not fail.
func (lines scoredLines) keepOnlyFailures() {
	for _, line := range lines {
		if !line.isDefiniteFailure() && (line.class != minorFailureLine || line.indent > 0) {
			line.class = min(line.class, warningLine)
			line.score = 0
		}
	}
}

// promote raises the scores of the odd lines, which may be the cause of a failure.
func (lines scoredLines) promote(odd []span) {
	for _, line := range lines {
		rank := slices.IndexFunc(odd, func(s span) bool { return s.start == line.start })
		if rank >= 0 && line.class < passLine {
			line.score = max(line.score, oddScore/float32(rank+1))
			line.isNoise = false
		}
	}
}

// closingCount returns the last few counts of failures, and the other counts that are near the last
// of them or near the end of the text. Some tools list the failures after counting them.
func (lines scoredLines) closingCount() (counts []span) {
	const maxFailureCounts = 4
	addBefore := func(end int) {
		for _, line := range slices.Backward(lines[max(0, end-maxSummaryDistance):end]) {
			if line.isCount {
				counts = append(counts, line.span)
			}
		}
	}
	addBefore(len(lines))
	found := 0
	for i, line := range slices.Backward(lines) {
		countsFailures := line.role == boundaryRole && (line.class == mentionLine || line.class == failureLine)
		if countsFailures && found < maxFailureCounts {
			if found == 0 {
				addBefore(i)
			}
			counts = append(counts, line.span)
			found++
		}
	}
	return counts
}

// spread carries scores down through the lines and then up, with a decay at each line. Each line
// keeps the highest score that reaches it.
func (lines scoredLines) spread() {
	var carried float32
	carry := func(line *scoredLine, isAdjacent bool, decay float32) {
		switch {
		case !isAdjacent:
			carried = 0
		case line.isFrame, !line.startsLine:
		case line.isNoise:
			carried *= decayNoise
		default:
			carried *= decay
		}
		carried = max(carried, line.spreadScore)
		line.receive(carried)
	}
	for i, line := range lines {
		// Later lines count up to twice as much, because a command stops soon after the cause of its failure.
		line.score *= 0.5 + 0.5*float32(line.start)/float32(lines[len(lines)-1].end)
		line.spreadScore = line.score
		if line.class < mentionLine {
			line.spreadScore *= hintFraction
		}
		if line.role == detailRole || line.role == valueRole || line.indent < 0 {
			carry(line, lines.follows(i), decayInBlock)
		} else {
			carry(line, lines.follows(i), decayDown)
		}
	}
	for i, line := range slices.Backward(lines) {
		carry(line, lines.follows(i+1), decayUp)
	}
}

// receive raises the line's score to a score that has spread from a neighbour. A pass receives
// nothing, because it explains nothing, unless it also counts results.
func (l *scoredLine) receive(score float32) {
	if l.isNoise {
		score *= noiseFraction
	}
	if l.class != passLine || l.isCount {
		l.score = max(l.score, score)
	}
}

// spreadFromEnd spreads endScore upwards from the end of the text, and from each line that gives a
// step's exit code. It skips over runs of noise, such as the clean-up that follows a cause with no
// keyword.
func (lines scoredLines) spreadFromEnd() {
	carried := float32(endScore)
	for i, line := range slices.Backward(lines) {
		if line.isExit && line.isDistinct {
			carried = max(carried, endScore)
		}
		switch {
		case !line.isNoise:
			line.receive(carried)
			carried *= decayUpFromEnd
		case i+1 == len(lines) || !lines[i+1].isNoise:
			line.receive(carried)
			carried *= decayOverNoise
		}
		if !lines.follows(i) {
			carried = 0
		}
	}
}
