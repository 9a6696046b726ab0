package main

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"math"
	"slices"
	"strings"
)

// This file scores the lines of a text that does not fit, so that the lines which
// explain a failure are shown first.

// The score that a line has by itself.
const (
	failureScore  = 1
	mentionScore  = 0.5
	hintScore     = 0.25
	locationScore = 0.25 // added if it names a place
	newWordScore  = 0.06 // added if its words are new to the text
	outlierScore  = 0.9  // it is the oddest line of a uniform list
	endScore      = 0.7  // it is at the end of the text or of a step, where tools sum up

	// priorityScore is added to each distinct failure. The score of any context is lower.
	priorityScore = 2
	// minScore is the score below which a line is left out even if there is room.
	minScore = 0.05
)

// A line passes on a fraction of its score to the next line, so that a failure comes
// with its block. Explanations mostly follow a failure, so a score fades more slowly downwards.
const (
	decayDown      = 0.94
	decayInBlock   = 0.97 // into an indented or blank line, a place, a hint or a stack
	decayUp        = 0.85
	decayUpFromEnd = 0.93 // a summary is read from the end backwards
	decayNoise     = 0.7  // into noise, in either direction
	decayOverNoise = 0.6  // from the end, across a whole run of noise
	decayLibrary   = 0.8  // from one library frame to the next
)

// In some lines only a fraction of a score counts.
const (
	hintFraction    = 0.4 // of what a hint or a plain line passes on
	noiseFraction   = 0.5 // of what noise receives
	libraryFraction = 0.2 // at least, in a library frame
)

const (
	// A word is common after commonCount uses. A line is noise if nearly all its words are common.
	commonCount = 20
	// A line is odd among at least minUniform others. Only the maxOutliers oddest lines count.
	minUniform  = 16
	maxOutliers = 5
	// maxLocationDistance is how many lines from a failure its place may be.
	maxLocationDistance = 3
	// maxValueDistance is how many lines below a failure its expected and actual values may be.
	maxValueDistance = 10
	// maxSummaryDistance is how many of the last lines may hold the closing count.
	maxSummaryDistance = 12
)

// These bound the time and the memory for a huge text. Its end is scored, and so
// are the lines around the distinct failures before that.
const (
	maxTailBytes    = 3 << 19 // bytes at the end
	maxTailLines    = 30_000  // lines at the end
	maxContextBytes = 1 << 20 // bytes around the earlier failures
	contextBefore   = 2 << 10 // bytes before one such failure
	contextAfter    = 6 << 10 // and after it
	// maxClassifiedBytes is how many bytes of lines are classified in the search for those failures.
	maxClassifiedBytes = 24 << 20
)

// timestampBytes are those with which a line's date and time are written.
const timestampBytes = "[]0123456789:.,/-TZ"

// A ranking lists the lines that are worth showing of a text.
type ranking struct {
	summaryLines []span // counts of results at the end
	firstFailure []span // the lines of the first failure's block
	best         []span // by falling score
	failures     []span // each distinct failure, once for each of its places

	reportsFailure bool // the text has a failure, and is not a document
	isDocument     bool // it is source code, a diff or a manual page, and is best cut by position
	incomplete     bool // a bound ended the search for failures
}

// A scoredLine is a line, or a part of a long line, with all that the rules know of it.
type scoredLine struct {
	span
	lineInfo
	hash   uint32    // lineHash, which is the same for lines that say the same
	exact  uint32    // a hash of all its bytes after any timestamp
	traits [3]uint32 // see featuresOf
	indent int       // -1 if it is blank

	score  float32
	source float32 // the score that it passes on to its neighbours

	startsLine bool
	isNoise    bool
	isDistinct bool // no earlier line has its hash
	isFrame    bool
	inLibrary  bool
	isSource   bool
	isValue    bool // it may give an expected or an actual value
	isCount    bool
	isExit     bool
}

// scoredLines are the lines of some parts of a text, in order.
type scoredLines []scoredLine

// rank scores the text's lines. If the command did not fail, only the blocks around failures get a score.
func (e *excerpter) rank(how ending) *ranking {
	how = min(how, interrupted)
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
	// quotedPattern matches a line that seems to come from a file: code, or what grep or diff shows.
	quotedPattern = lazyPattern(`^[^\s\d\[:][^\s:]*(:\d+:|\.\w+-\d+-)`, `^< `, `[;{}]\n`)
	// manualPattern matches the title of a manual page, such as LS(1).
	manualPattern = lazyPattern(`^[-\w.]+\(\d\w*\) `)
)

// isDocument reports whether the text is source code, a diff or a manual page,
// whose words report nothing. It looks at samples from all over the text.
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
		line = e.trimMargin(line)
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
	return quoted*5 > total && quoted > reports || manualPattern().Match(readSpan(e.text, span{0, longLine}))
}

// tailStart returns where the end of the text begins, in which every line is scored.
func (e *excerpter) tailStart() int64 {
	end := readSpan(e.text, span{max(0, e.text.Size()-maxTailBytes), e.text.Size()})
	start := len(end)
	for n := 0; n <= maxTailLines && start > 0; n++ {
		start = max(0, bytes.LastIndexByte(end[:start], '\n'))
	}
	if start == 0 && int64(len(end)) == e.text.Size() {
		return 0
	}
	return lineStartNear(e.text, span{e.text.Size() - int64(len(end)-start), e.text.Size()})
}

// aroundFailures returns the surroundings of each distinct failure in a part of the text.
func (e *excerpter) aroundFailures(part span) (parts []span, incomplete bool) {
	filter := newFailureFilter()
	repeats := map[uint32]int{}
	var searched, found, lastEnd int64
	for offset, chunk := range e.chunks(part) {
		for from := filter.firstLine(chunk, 0); from < len(chunk); {
			line, _, _ := bytes.Cut(chunk[from:], []byte{'\n'})
			start := offset + int64(from)
			from = filter.firstLine(chunk, from+len(line)+1)
			searched += int64(max(len(line), minGap/2))
			if searched > maxClassifiedBytes || found > maxContextBytes {
				return parts, true
			}
			if len(line) == 0 || !classify(e.trimMargin(line)).needsContext() {
				continue
			}
			hash := lineHash(line, nil)
			repeats[hash]++
			if repeats[hash] > maxRepeats {
				continue
			}
			around := span{max(lastEnd, start-contextBefore), lineEndNear(e.text, span{start, min(start+contextAfter, part.end)})}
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

// A failureFilter finds the lines that may state a failure, far more quickly than
// classify can. It looks for three bytes of each keyword, in either letter case. Each
// of these fragments has a bit, which is set in column n of the row for its nth byte.
type failureFilter [256][3]uint64

// failureFragments has up to 64 fragments. None may be part of a common word.
const failureFragments = "err,fai,fat,pan,exc,cri,abo,ceb,seg,ot ,ot:,ned,nno,uch,eni, 50,e  ,\n! , ! ," +
	"0) ,1) ,2) ,3) ,4) ,5) ,6) ,7) ,8) ,9) ,✗,✘,✖,✕,❌,错,失,异,× ,●"

func newFailureFilter() *failureFilter {
	filter := new(failureFilter)
	for bit, fragment := range strings.Split(failureFragments, ",") {
		for column, b := range []byte(fragment) {
			filter[b][column] |= 1 << bit
			if isLetter(b) {
				filter[b^0x20][column] |= 1 << bit
			}
		}
	}
	return filter
}

// firstLine returns the start of the first line in text[from:] that has a fragment, or the length of text.
func (filter *failureFilter) firstLine(text []byte, from int) int {
	// These have a bit for each fragment whose first byte, or first two bytes, have just matched.
	oneByte := filter['\n'][0]
	var twoBytes uint64
	for i := from; i < len(text); i++ {
		columns := &filter[text[i]]
		if twoBytes&columns[2] != 0 {
			return from + lineStart(text[from:i])
		}
		twoBytes = oneByte & columns[1]
		oneByte = columns[0]
	}
	return len(text)
}

// score reads parts of the text, and gives each line the score that it has by itself.
func (e *excerpter) score(parts []span) (lines scoredLines) {
	wordCounts := make([]uint16, 1<<17) // by hash, so that the size is fixed
	totals := map[uint32]int{}
	startsLine := true
	for s, text := range e.lines(parts, longLine) {
		if startsLine {
			text = e.trimMargin(text)
		}
		line := scoredLine{span: s, lineInfo: classify(text), indent: indentOf(text), startsLine: startsLine}
		line.exact = crc32.ChecksumIEEE(bytes.TrimLeft(text, timestampBytes))
		line.traits = featuresOf(text)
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
	l.score = [...]float32{hintLine: hintScore, mentionLine: mentionScore, minorFailureLine: mentionScore, failureLine: failureScore}[l.class]
	if l.hasLocation {
		l.score += locationScore
	}
	l.score = l.score*(1+novelty)/2 + newWordScore*novelty
}

// featuresOf returns hashes of what the lines of a list have in common, in any
// language: the first plain word, the last field, and the pattern of the fields.
func featuresOf(line []byte) (traits [3]uint32) {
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
		case traits[firstWord] == 0:
			traits[firstWord] = hash
		}
		traits[lastField] = hash
		if kind != previous {
			traits[pattern] = mixHash(traits[pattern], kind)
		}
		previous = kind
	}
	return traits
}

// follows reports whether line i comes directly after line i-1 in the text.
func (lines scoredLines) follows(i int) bool {
	return i > 0 && i < len(lines) && lines[i-1].end == lines[i].start
}

// inStack reports whether line i is a frame, or is followed by one, as a function's name is.
func (lines scoredLines) inStack(i int) bool {
	return lines[i].isFrame || lines.follows(i+1) && lines[i+1].isFrame
}

// demoteRepeats lowers the score of lines that are like earlier ones, so that the room
// goes to each distinct failure and not to one that recurs. totals counts the lines by hash.
func (lines scoredLines) demoteRepeats(totals map[uint32]int) {
	seen := map[uint32]int{}
	for i := range lines {
		line := &lines[i]
		seen[line.hash]++
		nth := seen[line.hash]
		line.isDistinct = nth == 1
		if nth > 1 && nth == totals[line.hash] {
			nth = 2 // the last of its kind is the latest state of things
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

// isDefiniteFailure reports whether the line states a failure beyond doubt. An indented
// line must be emphatic, since it is most often prose or a test's own log.
func (l scoredLine) isDefiniteFailure() bool {
	return l.class == failureLine && (l.indent <= 1 || l.isEmphatic)
}

// keepOnlyFailures is for a command that did not fail. It takes the score from all lines but failures and complaints.
func (lines scoredLines) keepOnlyFailures() {
	for i, line := range lines {
		if !line.isDefiniteFailure() && (line.class != minorFailureLine || line.indent > 0) {
			lines[i].class = min(line.class, warningLine)
			lines[i].score = 0
		}
	}
}

// promoteOutliers finds causes that have no keyword. Such a line has a rare trait,
// amid many lines in which that trait is common.
func (lines scoredLines) promoteOutliers() {
	uniformAround := make([]int, len(lines))
	for trait := range lines[0].traits {
		counts := map[uint32]int{}
		for _, line := range lines {
			counts[line.traits[trait]]++
		}
		isCommon := func(i int) bool { return counts[lines[i].traits[trait]] > minRoutineLines }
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
			// Up to three rare lines together are one oddity, such as a message and its hint.
			for odd := start; odd < end && end-start <= 3 && before > 0; odd++ {
				uniformAround[odd] = max(uniformAround[odd], min(before+after, 4*min(before, after)+minUniform))
			}
			before = after
		}
	}
	var odd []int
	for i, line := range lines {
		if uniformAround[i] >= minUniform && line.isDistinct && line.indent >= 0 && line.class < passLine && line.startsLine {
			odd = append(odd, i)
		}
	}
	oddness := func(i int) float64 { return math.Sqrt(float64(uniformAround[i])) * float64(lines[i].score) }
	slices.SortStableFunc(odd, func(a, b int) int { return cmp.Compare(oddness(b), oddness(a)) })
	for rank, i := range odd[:min(len(odd), maxOutliers)] {
		lines[i].score = max(lines[i].score, outlierScore/float32(rank+1))
		lines[i].isNoise = false
	}
}

// spread gives each line the highest score that reaches it from a neighbour.
func (lines scoredLines) spread() {
	var carried float32
	lastFailure := -maxValueDistance - 1
	for i := range lines {
		line := &lines[i]
		// Later lines count up to twice as much: a command stops soon after its cause.
		line.score *= 0.5 + 0.5*float32(line.start)/float32(lines[len(lines)-1].end)
		line.source = line.score
		if line.class < mentionLine {
			line.source *= hintFraction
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
		carried = max(carried, line.source)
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
		carried = max(carried, line.source)
		line.receive(carried)
	}
}

// receive raises the line's score to what a neighbour has passed on. A pass
// takes nothing, since it explains nothing.
func (l *scoredLine) receive(score float32) {
	if l.isNoise {
		score *= noiseFraction
	}
	if l.class != passLine || l.isCount {
		l.score = max(l.score, score)
	}
}

// spreadFromEnd scores the last new lines before the end of the text, or before a step's
// exit code. It steps over runs of noise, such as the clean-up that follows a silent cause.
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

// demoteLibraryFrames lowers the score of each further frame in a run of libraries' frames.
func (lines scoredLines) demoteLibraryFrames() {
	const linesPerFrame = 3 // its place, its source and a row of carets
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

// firstFailure returns the lines of the first failure's block, the highest score first.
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

// promoteFailures puts each distinct failure before all context, with the line that
// names its place and with its heading. It returns those failures. The same message
// at another place is distinct, but only maxRepeats places are promoted.
func (lines scoredLines) promoteFailures() (failures []span) {
	seen := map[uint32]bool{}
	places := map[uint32]int{}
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
			identity = mixHash(identity, lines[member].exact)
		}
		if seen[identity] {
			continue
		}
		seen[identity] = true
		failures = append(failures, line.span)
		places[line.hash]++
		if places[line.hash] > maxRepeats {
			continue
		}
		for _, member := range group {
			lines[member].score = max(lines[member].score, priorityScore+min(line.source, 1))
		}
	}
	return failures
}

// locationOf returns the nearest line that names the place of line i, or else i.
func (lines scoredLines) locationOf(i int) int {
	for distance := 1; distance <= maxLocationDistance && !lines[i].hasLocation; distance++ {
		for _, near := range [2]int{i + distance, i - distance} {
			if near >= 0 && near < len(lines) && lines[near].hasLocation && lines[near].class < passLine && !lines[near].inLibrary {
				return near
			}
		}
	}
	return i
}
