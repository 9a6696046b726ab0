package main

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"math"
	"slices"
)

// This file scores the lines of a text that does not fit, so that the lines that explain a failure
// are shown first. Each line gets a score for its own words. Scores then spread to the neighbouring
// lines, so that a failure is shown with its context. The method rank lists the steps.
//
// A line is called noise if it is unlikely to explain anything: a pass, a skip, a repeated warning,
// the continuation of a long line, or a line whose words are nearly all common in the text.

// These are the scores that a line gets by itself, before scores spread.
const (
	failureScore  = 1
	mentionScore  = 0.5
	hintScore     = 0.25
	locationScore = 0.25 // added if the line names a location in a file
	newWordScore  = 0.06 // added if the line's words are new to the text
	outlierScore  = 0.9  // for the most unusual line in a list of similar lines
	endScore      = 0.7  // for the last line of the text or of a step, where tools print a summary

	// priorityScore is the base score of each distinct failure. Every line of context scores lower.
	priorityScore = 2
	// minScore is the score below which a line is omitted even if there is room.
	minScore = 0.05
)

// A score is multiplied by one of these factors each time it spreads to the next line. Explanations
// usually follow a failure, so a score decays more slowly downwards than upwards.
const (
	decayDown      = 0.94
	decayInBlock   = 0.97 // into an indented or blank line, a location, a hint or a stack trace
	decayUp        = 0.85
	decayUpFromEnd = 0.93 // upwards from the end, through a summary
	decayNoise     = 0.7  // into noise, in either direction
	decayOverNoise = 0.6  // upwards from the end, across a whole run of noise
	decayLibrary   = 0.8  // from one library frame to the next
)

// In some lines only a fraction of a score counts.
const (
	hintFraction    = 0.4 // the fraction of its score that a hint or a plain line spreads
	noiseFraction   = 0.5 // the fraction of a neighbour's score that noise receives
	libraryFraction = 0.2 // the smallest fraction of its score that a library frame keeps
)

const (
	// A word is common after commonCount uses. A line is noise if nearly all its words are common.
	commonCount = 20
	// A line can be an outlier only among at least minUniform similar lines. At most maxOutliers
	// outliers are promoted.
	minUniform  = 16
	maxOutliers = 5
	// maxLocationDistance is how many lines away from a failure its location may be.
	maxLocationDistance = 3
	// maxValueDistance is how many lines below a failure its expected and actual values may be.
	maxValueDistance = 10
	// maxSummaryDistance is how many lines at the end are searched for a count of results.
	maxSummaryDistance = 12
)

// These constants limit the time and the memory spent on a huge text. Only two parts of the text
// are scored: its tail, and the context around each distinct failure before the tail.
const (
	maxTailBytes    = 3 << 19 // bytes in the tail
	maxTailLines    = 30_000  // lines in the tail
	maxContextBytes = 1 << 20 // bytes of context for all failures together
	contextBefore   = 2 << 10 // bytes of context before one failure
	contextAfter    = 6 << 10 // bytes of context after one failure
	// maxClassifiedBytes is how many bytes of lines are classified in the search for failures.
	maxClassifiedBytes = 24 << 20
)

// timestampBytes are the bytes that can appear in a timestamp at the start of a line.
const timestampBytes = "[]0123456789:.,/-TZ"

// A ranking lists the lines of a text that are candidates for an excerpt.
type ranking struct {
	summaryLines []span // lines near the end that count results, such as "3 failed"
	firstFailure []span // the first failure and its context, the highest score first
	best         []span // all lines with at least minScore, the highest score first
	failures     []span // each distinct failure, once for each of its locations

	reportsFailure bool // the text has a failure, and is not a document
	isDocument     bool // the text is source code, a diff or a manual page, and is best cut by position
	incomplete     bool // the search for failures stopped at a limit
}

// A scoredLine is a line, or a part of a long line, with its score and the facts that the score
// depends on.
type scoredLine struct {
	span
	lineInfo
	hash      uint32    // lineHash mixed with the class; equal for repeats of the same message
	exactHash uint32    // a hash of all its bytes after any timestamp
	features  [3]uint32 // see featuresOf
	indent    int       // -1 if it is blank

	score       float32
	spreadScore float32 // the score that the line spreads to its neighbours

	startsLine bool // false for the continuation of a long line
	isNoise    bool // see the comment at the top of this file
	isDistinct bool // no earlier line has its hash
	isFrame    bool // it is a frame of a stack trace
	inLibrary  bool // its frame or location is outside the project's own files
	isSource   bool // it is source code
	isValue    bool // it may give an expected or an actual value
	isCount    bool // it counts results, as in "3 passed"
	isExit     bool // it gives an exit code other than 0
}

// scoredLines are the lines of some parts of a text, in order.
type scoredLines []scoredLine

// rank scores the lines of the text, and caches the result. If the command did not fail, only
// failures and the lines around them get a score.
func (e *excerpter) rank(how ending) *ranking {
	how = min(how, interrupted) // failed is ranked the same as interrupted
	if e.ranked[how] != nil {
		return e.ranked[how]
	}
	r := &ranking{isDocument: e.isDocument()}
	e.ranked[how] = r
	if r.isDocument && how == noFailure {
		return r
	}
	searched := e.whole()
	if how != noFailure {
		searched.end = e.tailStart()
	}
	var parts []span
	parts, r.incomplete = e.aroundFailures(searched)
	lines := e.score(joinSpans(append(parts, span{searched.end, e.text.Size()}), 0))
	if len(lines) == 0 {
		return r
	}
	if how == noFailure {
		lines.keepOnlyFailures()
		lines.spread()
	} else {
		lines.promoteOutliers()
		lines.spread()
		lines.spreadFromEnd()
	}
	lines.demoteLibraryFrames()
	r.firstFailure = lines.firstFailure()
	r.failures = lines.promoteFailures()
	hasFailure := slices.ContainsFunc(lines, scoredLine.isDefiniteFailure)
	r.reportsFailure = hasFailure && !r.isDocument
	r.isDocument = r.isDocument && !hasFailure
	for _, line := range lines[max(0, len(lines)-maxSummaryDistance):] {
		if line.isCount {
			r.summaryLines = append(r.summaryLines, line.span)
		}
	}
	r.best = lines.byScore()
	return r
}

// byScore returns the lines that have at least minScore, the highest score first.
func (lines scoredLines) byScore() (best []span) {
	lines = slices.DeleteFunc(slices.Clone(lines), func(line scoredLine) bool { return line.score < minScore })
	slices.SortStableFunc(lines, func(a, b scoredLine) int { return cmp.Compare(b.score, a.score) })
	for _, line := range lines {
		best = append(best, line.span)
	}
	return best
}

var (
	// quotedPattern matches a line that seems to be quoted from a file: source code, or the output
	// of grep or diff.
	quotedPattern = lazyPattern(`^[^\s\d\[:][^\s:]*(:\d+:|\.\w+-\d+-)`, `^< `, `[;{}]\n`)
	// manualPattern matches the title of a manual page, such as LS(1).
	manualPattern = lazyPattern(`^[-\w.]+\(\d\w*\) `)
)

// isDocument reports whether the text is source code, a diff or a manual page. In such a text, a
// word such as "error" does not report a failure. isDocument examines samples from all over the
// text.
func (e *excerpter) isDocument() bool {
	const samples, sampleSize = 16, 4 << 10
	step := e.text.Size() / samples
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
		case inHunk, isSource(line), quotedPattern().Match(line):
			quoted++
		}
	}
	looksQuoted := quoted*5 > total && quoted > reports
	return looksQuoted || manualPattern().Match(readSpan(e.text, span{0, longLine}))
}

// score reads the lines in parts, and gives each line its own score, before any score spreads.
func (e *excerpter) score(parts []span) (lines scoredLines) {
	wordCounts := make([]uint16, 1<<17) // indexed by the top bits of a word's hash, so that the size is fixed
	totals := map[uint32]int{}
	startsLine := true
	for s, text := range e.lines(parts, longLine) {
		if startsLine {
			text = e.trimLabel(text)
		}
		line := scoredLine{span: s, lineInfo: classify(text), indent: indentOf(text), startsLine: startsLine}
		line.exactHash = crc32.ChecksumIEEE(bytes.TrimLeft(text, timestampBytes))
		line.features = featuresOf(text)
		line.isFrame = isFrame(text, line.lineInfo)
		line.inLibrary = (line.isFrame || line.hasLocation) && isLibraryFrame(text)
		line.isSource = isSource(text)
		line.isValue = line.indent > 0 && (line.class == hintLine || startsWith(text[line.indent:], "+ ", "- "))
		line.isCount = isCount(text)
		line.isExit = reportsExit(text) && !line.isSource
		line.scoreWords(text, wordCounts)
		lines = append(lines, line)
		totals[line.hash]++
		startsLine = endsWith(text, "\n")
	}
	lines.demoteRepeats(totals)
	return lines
}

// scoreWords sets the line's hash and score, and adds its words to counts.
func (l *scoredLine) scoreWords(text []byte, counts []uint16) {
	var words, common, novelty float32
	l.hash = lineHash(text, func(word uint32) {
		count := &counts[word>>15]
		*count = min(*count+1, math.MaxUint16-1)
		if *count > commonCount {
			common++
		}
		words++
		novelty += 1 / float32(math.Cbrt(float64(*count)))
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
	if l.hasLocation {
		l.score += locationScore
	}
	l.score = l.score*(1+novelty)/2 + newWordScore*novelty
}

// featuresOf returns hashes of three features that the lines of a list tend to share, in any
// language: the first plain word, the last field, and the pattern of words, numbers and paths.
func featuresOf(line []byte) (features [3]uint32) {
	const firstWord, lastField, pattern = 0, 1, 2
	var previous uint32
	for field := range bytes.FieldsSeq(line) {
		hash := lineHash(field, nil)
		kind := uint32('w')
		switch {
		case hash == 0:
			kind = '0'
		case bytes.ContainsAny(field, `/\.`):
			kind = '/'
		case features[firstWord] == 0:
			features[firstWord] = hash
		}
		features[lastField] = hash
		if kind != previous {
			features[pattern] = mixHash(features[pattern], kind)
		}
		previous = kind
	}
	return features
}

// follows reports whether line i comes directly after line i-1 in the text.
func (lines scoredLines) follows(i int) bool {
	return i > 0 && i < len(lines) && lines[i-1].end == lines[i].start
}

// inStack reports whether line i is part of a stack trace: either a frame, or a line directly
// before a frame, such as a function's name.
func (lines scoredLines) inStack(i int) bool {
	return lines[i].isFrame || lines.follows(i+1) && lines[i+1].isFrame
}

// demoteRepeats lowers the score of lines that repeat an earlier message, so that the room goes to
// distinct failures and not to a failure that recurs. It also makes the final decision on which
// lines are noise. totals holds the number of lines with each hash.
func (lines scoredLines) demoteRepeats(totals map[uint32]int) {
	seen := map[uint32]int{}
	for i := range lines {
		line := &lines[i]
		seen[line.hash]++
		nth := seen[line.hash]
		line.isDistinct = nth == 1
		if nth > 1 && nth == totals[line.hash] {
			nth = 2 // favour the last repeat, because it shows the latest state
		}
		line.score /= float32(math.Sqrt(float64(nth)))
		switch {
		case line.class == passLine, line.class == skipLine, line.class == warningLine:
			line.isNoise = line.class != warningLine || !line.isDistinct
			line.score = 0
		case line.needsContext(), line.isValue, line.indent < 0, lines.inStack(i):
			line.isNoise = false
		case line.isNoise, !line.startsLine: // a long line must not crowd out others
			line.isNoise = true
			line.score /= 10
		}
	}
}

// isDefiniteFailure reports whether the line certainly reports a failure. An indented line must be
// emphatic to count, because most indented lines are prose or a test's own log.
func (l scoredLine) isDefiniteFailure() bool {
	return l.class == failureLine && (l.indent <= 1 || l.isEmphatic)
}

// keepOnlyFailures sets the score of every line to 0, except for definite failures and unindented
// minor failures. It is used when the command did not fail.
func (lines scoredLines) keepOnlyFailures() {
	for i, line := range lines {
		if !line.isDefiniteFailure() && (line.class != minorFailureLine || line.indent > 0) {
			lines[i].class = min(line.class, warningLine)
			lines[i].score = 0
		}
	}
}

// promoteOutliers raises the score of lines that may be the cause of a failure although they have
// no keyword. An outlier is a line in which a feature has a rare value, among many lines in which
// that feature has a common value.
func (lines scoredLines) promoteOutliers() {
	similarNearby := make([]int, len(lines)) // for each rare line, a weighted count of the common lines around it
	for feature := range lines[0].features {
		counts := map[uint32]int{}
		for _, line := range lines {
			counts[line.features[feature]]++
		}
		isCommon := func(i int) bool { return counts[lines[i].features[feature]] > minRoutineLines }
		before := 0
		for i := 0; i < len(lines); {
			start := i
			for i < len(lines) && !isCommon(i) {
				i++
			}
			end := i
			for i < len(lines) && isCommon(i) {
				i++
			}
			after := i - end
			// Up to three adjacent rare lines count as outliers together, such as a message and its hint.
			for rare := start; rare < end && end-start <= 3 && before > 0; rare++ {
				similarNearby[rare] = max(similarNearby[rare], min(before+after, 4*min(before, after)+minUniform))
			}
			before = after
		}
	}
	var outliers []int
	for i, line := range lines {
		isEligible := line.isDistinct && line.indent >= 0 && line.class < passLine && line.startsLine
		if isEligible && similarNearby[i] >= minUniform {
			outliers = append(outliers, i)
		}
	}
	strength := func(i int) float64 { return math.Sqrt(float64(similarNearby[i])) * float64(lines[i].score) }
	slices.SortStableFunc(outliers, func(a, b int) int { return cmp.Compare(strength(b), strength(a)) })
	for rank, i := range outliers[:min(len(outliers), maxOutliers)] {
		lines[i].score = max(lines[i].score, outlierScore/float32(rank+1))
		lines[i].isNoise = false
	}
}

// spread carries scores down through the lines and then up, with a decay at each line. Each line
// keeps the highest score that reaches it.
func (lines scoredLines) spread() {
	var carried float32
	lastFailure := -maxValueDistance - 1
	for i := range lines {
		line := &lines[i]
		// Later lines count up to twice as much, because a command stops soon after the cause of its failure.
		line.score *= 0.5 + 0.5*float32(line.start)/float32(lines[len(lines)-1].end)
		line.spreadScore = line.score
		if line.class < mentionLine {
			line.spreadScore *= hintFraction
		}
		switch {
		case !lines.follows(i):
			carried = 0
		case line.isFrame, !line.startsLine:
		case line.isNoise:
			carried *= decayNoise
		case line.indent != 0 && !line.isSource, line.hasLocation, line.class == hintLine, lines.inStack(i):
			carried *= decayInBlock
		default:
			carried *= decayDown
		}
		carried = max(carried, line.spreadScore)
		line.receive(carried)
		if line.class == failureLine {
			lastFailure = i
		} else if line.isValue && i-lastFailure <= maxValueDistance {
			line.receive(lines[lastFailure].score)
		}
	}
	for i := len(lines) - 1; i >= 0; i-- {
		line := &lines[i]
		switch {
		case !lines.follows(i + 1):
			carried = 0
		case line.inLibrary, !line.startsLine:
		case line.isNoise:
			carried *= decayNoise
		case lines.inStack(i):
			carried *= decayInBlock
		default:
			carried *= decayUp
		}
		carried = max(carried, line.spreadScore)
		line.receive(carried)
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
	for i := len(lines) - 1; i >= 0; i-- {
		if lines[i].isExit && lines[i].isDistinct {
			carried = max(carried, endScore)
		}
		switch {
		case !lines[i].isNoise:
			lines[i].receive(carried)
			carried *= decayUpFromEnd
		case i+1 == len(lines) || !lines[i+1].isNoise:
			lines[i].receive(carried)
			carried *= decayOverNoise
		}
		if !lines.follows(i) {
			carried = 0
		}
	}
}

// demoteLibraryFrames lowers the scores in a run of library frames, more for each further frame.
func (lines scoredLines) demoteLibraryFrames() {
	const linesPerFrame = 3 // the location, the source line and a row of carets
	fraction := float32(1)
	lastFrame := -linesPerFrame
	for i, line := range lines {
		switch {
		case line.inLibrary:
			fraction = max(fraction*decayLibrary, libraryFraction)
			lastFrame = i
		case line.isFrame, line.hasLocation, line.class == failureLine, i-lastFrame >= linesPerFrame:
			fraction = 1
		}
		lines[i].score *= fraction
	}
}

// firstFailure returns the first definite failure and the lines around it, the highest score first.
// It returns nil if there is no such failure.
func (lines scoredLines) firstFailure() []span {
	const linesBefore, linesAfter = 8, 100
	first := slices.IndexFunc(lines, scoredLine.isDefiniteFailure)
	if first < 0 {
		return nil
	}
	block := slices.Clone(lines[max(0, first-linesBefore):min(len(lines), first+linesAfter)])
	for i := range block {
		block[i].score = 0
	}
	block[min(first, linesBefore)].score = mentionScore
	block.spread()
	block.demoteLibraryFrames()
	return block.byScore()
}

// promoteFailures raises each distinct failure above all context, together with its heading and the
// line that names its location. It returns the distinct failures. The same message at another
// location is a distinct failure, but only the first maxRepeats locations of a message are
// promoted.
func (lines scoredLines) promoteFailures() (failures []span) {
	seen := map[uint32]bool{}
	locations := map[uint32]int{}
	heading := 0 // the last line that is not indented
	for i, line := range lines {
		if line.indent == 0 || !lines.follows(i) {
			heading = i
		}
		if line.class != failureLine {
			continue
		}
		group := [...]int{i, lines.locationOf(i), heading}
		var identity uint32
		for _, member := range group {
			identity = mixHash(identity, lines[member].exactHash)
		}
		if seen[identity] {
			continue
		}
		seen[identity] = true
		failures = append(failures, line.span)
		locations[line.hash]++
		if locations[line.hash] > maxRepeats {
			continue
		}
		for _, member := range group {
			lines[member].score = max(lines[member].score, priorityScore+min(line.spreadScore, 1))
		}
	}
	return failures
}

// locationOf returns the index of the nearest line that names a location for line i, outside any
// library. It returns i if line i has its own location, or if there is no such line.
func (lines scoredLines) locationOf(i int) int {
	for distance := 1; distance <= maxLocationDistance && !lines[i].hasLocation; distance++ {
		for _, near := range [2]int{i + distance, i - distance} {
			exists := near >= 0 && near < len(lines)
			if exists && lines[near].hasLocation && lines[near].class < passLine && !lines[near].inLibrary {
				return near
			}
		}
	}
	return i
}
