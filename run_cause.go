package main

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// This file weighs the lines of a long text against each other, to find the
// cause of a failure or the verdict of a log. Each line gets a worth, and
// run_excerpt.go shows the best. run_sign.go says what a line reports by itself.

// What a line is worth by itself.
const (
	strongWorth = 1    // it has a strong sign
	fairWorth   = 0.5  // it has a fair sign
	weakWorth   = 0.25 // it has a weak sign
	placeWorth  = 0.25 // added if it names a place
	novelWorth  = 0.06 // added if its words are new to the text
	oddWorth    = 0.9  // it is the oddest line of a uniform list
	endWorth    = 0.7  // the end of the text or of a step, where tools sum up

	// These are added to lines that must come before all context, whose worth stays below 2.
	failureRank = 2 // a distinct failure or warning, and its place
	closingRank = 4 // a count of results at the end
)

// The share of its worth that a line passes on to the next one, so that a
// failure comes with its block. Explanations mostly follow a failure, so worth
// fades more slowly downwards.
const (
	fadeDown      = 0.9
	fadeDownBlock = 0.97 // into an indented or blank line, a place or a weak sign
	fadeUp        = 0.75
	fadeUpFromEnd = 0.93 // a summary is read from the end backwards
	fadeNoise     = 0.7  // into noise, in either direction
	fadeLibrary   = 0.8  // from one library frame to the next, in a deep stack
	fadeOverRun   = 0.6  // from the end, across a whole run of noise
)

// The share of a worth that counts, in some lines.
const (
	hintShare    = 0.4 // of what a line with no more than a weak sign passes on
	noiseShare   = 0.5 // of what noise receives
	libraryShare = 0.2 // the least, in a library frame
)

const (
	// A stack is deep if it has more than shallowStack frames.
	shallowStack = 10
	// A line is noise if the text has said much the same many times: if it repeats a shape
	// that comes over noiseShapes times, or nearly all its words came noiseWords times before.
	noiseShapes = 8
	noiseWords  = 20
	// A line is odd among at least minUniform others. Only the maxOdd oddest count.
	minUniform = 16
	maxOdd     = 5
	// placeReach is how many lines from a failure its place may be.
	placeReach = 3
	// closingLines is how many of the last lines may hold the closing count.
	closingLines = 12
)

// A ratedLine is what the rules know of one segment.
type ratedLine struct {
	segment
	reading
	shape  uint32    // of its words: lines with the same shape say the same
	traits [3]uint32 // see traitsOf
	name   uint32    // of its longest field, which may be a test's name
	worth  float32
	source float32 // the worth that spreads from it
	indent int16   // -1 if it is blank

	isNoise    bool
	isFrame    bool
	isSource   bool
	inLibrary  bool // it is part of a library's frame
	isTally    bool // see isTally
	isExit     bool // see reportsExit
	isDistinct bool // no earlier line has its shape
}

// A rating is some parts of a text, line by line and in order.
type rating []ratedLine

// rate reads parts of a text, and gives each line the worth that it has by itself.
func rate(text *spool, parts []span) rating {
	var lines rating
	var hunk diffHunk
	wordCounts := make([]uint16, 1<<17) // by hash, so that its size is fixed
	for _, part := range parts {
		for s, content := range segments(text, part) {
			content = withoutLabel(content)
			line := ratedLine{segment: s, reading: readLine(content), indent: int16(indentOf(content))}
			if s.startsLine && hunk.holds(content) {
				line.sign = noSign
			}
			line.isFrame = isFrame(content, line.reading)
			line.inLibrary = line.isFrame && isInLibrary(content)
			line.isTally = isTally(content)
			line.isSource = isSource(content)
			line.isExit = reportsExit(content) && !line.isSource
			line.traits, line.name = traitsOf(content)
			line.weighWords(content, wordCounts)
			lines = append(lines, line)
		}
	}
	lines.excusePasses()
	lines.discountRepeats()
	return lines
}

// weighWords sets the line's shape and worth, and adds its words to counts.
func (l *ratedLine) weighWords(content []byte, counts []uint16) {
	var words, stale, novelty float32
	l.shape = shapeOf(content, func(word uint32) {
		count := &counts[word>>15]
		*count = min(*count+1, math.MaxUint16-1)
		if *count > noiseWords {
			stale++
		}
		words++
		if *count == 1 {
			novelty++ // as below, but quicker
		} else {
			novelty += 1 / float32(math.Cbrt(float64(*count)))
		}
	})
	novelty /= max(words, 1)
	l.isNoise = stale > 0.8*words
	l.worth = [strongSign + 1]float32{weakSign: weakWorth, fairSign: fairWorth, strongSign: strongWorth}[l.sign]
	if l.hasPlace {
		l.worth += placeWorth
	}
	l.worth = l.worth*(1+novelty)/2 + novelWorth*novelty
}

const hashPrime = 0x9e3779b1

// shapeOf returns a hash of a line's words, and passes that of each to each, if
// it is not nil. Digits are left out, and so are words that look like an id, since
// counts, times and ids differ between lines that say the same.
func shapeOf(line []byte, each func(word uint32)) (shape uint32) {
	for i := 0; i < len(line); i++ {
		var word uint32
		numbers := 0 // runs of digits
		isHexadecimal := true
		for start := i; i < len(line); i++ {
			b := line[i]
			if isLetter(b) || b >= utf8.RuneSelf {
				word = (word ^ uint32(b)) * hashPrime
				isHexadecimal = isHexadecimal && (b|0x20 <= 'f' || b == 'x')
			} else if !isDigit(b) {
				break
			} else if i == start || !isDigit(line[i-1]) {
				numbers++
			}
		}
		if isID := numbers > 1 || numbers == 1 && isHexadecimal; word != 0 && !isID {
			shape = (shape ^ word) * hashPrime
			if each != nil {
				each(word)
			}
		}
	}
	return shape
}

// traitsOf returns hashes of what the lines of a list have in common, in any
// language: the first plain word, the last field, and the pattern of the fields.
// It also returns a hash of the longest field.
func traitsOf(line []byte) (traits [3]uint32, name uint32) {
	const opening, ending, pattern = 0, 1, 2
	var longest []byte
	var previous byte
	for field := range bytes.FieldsSeq(line) {
		shape := shapeOf(field, nil)
		class := byte('w')
		switch {
		case shape == 0:
			class = '0'
		case slices.ContainsFunc(field, func(b byte) bool { return b == '/' || b == '\\' || b == '.' }):
			class = '/'
		case traits[opening] == 0:
			traits[opening] = shape
		}
		traits[ending] = shape
		if class != previous {
			traits[pattern] = (traits[pattern] ^ uint32(class)) * hashPrime
		}
		previous = class
		if len(field) > len(longest) {
			longest = field
		}
	}
	for _, b := range longest {
		name = (name ^ uint32(b)) * hashPrime
	}
	return traits, name
}

// A diffHunk follows the hunks of a unified diff, whose lines only quote a file.
type diffHunk struct {
	left int // of its lines, counting one that both files have twice
}

// holds takes the next line, and reports whether it belongs to a hunk.
func (h *diffHunk) holds(line []byte) bool {
	switch {
	case startsWith(line, "@@ -"):
		var start, before, after int
		fmt.Sscanf(string(line), "@@ -%d,%d +%d,%d", &start, &before, &start, &after)
		h.left = before + after
	case h.left > 0 && startsWith(line, "+", "-"):
		h.left--
	case h.left > 0 && line[0] <= ' ':
		h.left -= 2
	default:
		h.left = 0
		return false
	}
	return true
}

// follows reports whether line i comes directly after the line before it in the rating.
func (lines rating) follows(i int) bool {
	return i > 0 && i < len(lines) && lines[i-1].end == lines[i].start
}

// inStack reports whether line i is a frame, or leads to one, as a function's name does.
func (lines rating) inStack(i int) bool {
	return lines[i].isFrame || lines.follows(i+1) && lines[i+1].isFrame
}

// excusePasses makes a pass of what a passing test has printed: the lines
// that are indented under a PASS, or that lie between a test's name and its pass.
func (lines rating) excusePasses() {
	heading := -1 // the last line that is not indented
	for i := range lines {
		line := &lines[i]
		switch {
		case !lines.follows(i):
			heading = -1
		case heading < 0:
		case line.sign == passSign && line.name == lines[heading].name && lines[heading].sign != strongSign:
			for between := heading; between < i; between++ {
				lines[between].sign = passSign
			}
		case line.indent > 1 && lines[heading].wording == wordingOf([]byte("PASS")) && lines[heading].sign == passSign:
			line.sign = passSign
		}
		if line.indent == 0 || line.indent == 1 {
			heading = i
		}
	}
}

// discountRepeats lowers the worth of lines that are like earlier ones, so that
// the room goes to each distinct failure and not to one that recurs.
func (lines rating) discountRepeats() {
	shapes := counter{}
	kinds := counter{}
	for i := range lines {
		line := &lines[i]
		// The same words about another file are another failure.
		if line.sign == strongSign && !line.hasPlace && lines.follows(i+1) && lines[i+1].hasPlace {
			line.shape = (line.shape ^ lines[i+1].shape) * hashPrime
		}
		shapes.expect(line.shape)
		if line.sign == strongSign {
			kinds.expect(line.traits[0])
		}
	}
	for i := range lines {
		line := &lines[i]
		shape := shapes.see(line.shape)
		line.isDistinct = shape.seen == 1
		isPlain := line.sign == noSign && !line.hasPlace
		isOneOfMany := shape.seen > noiseShapes || shape.total > noiseShapes && !line.isDistinct && isPlain
		if shape.seen > 1 && shape.seen == shape.total {
			line.worth /= 2 // the last of its shape is the latest state of things
		} else {
			line.worth /= float32(shape.seen)
		}
		switch {
		case line.sign == passSign, line.sign == skipSign, line.sign == warningSign:
			line.isNoise = line.sign != warningSign || !line.isDistinct
			line.worth = 0
		case line.sign == strongSign:
			// Of many failures of a kind, the first and last few get their blocks first.
			kind := kinds.see(line.traits[0])
			line.worth /= float32(math.Cbrt(float64(min(kind.seen, kind.total+1-kind.seen))))
			line.isNoise = false
		case line.indent < 0, lines.inStack(i):
			line.isNoise = false
		case line.isNoise, isOneOfMany, !line.startsLine: // a long line must not crowd out others
			line.isNoise = true
			line.worth /= 10
		}
	}
}

// A counter counts hashes in two passes, so that each is known as the nth of so many.
type counter map[uint32]count

type count struct{ total, seen int32 }

func (c counter) expect(hash uint32) {
	c[hash] = count{total: c[hash].total + 1}
}

func (c counter) see(hash uint32) count {
	n := c[hash]
	n.seen++
	c[hash] = n
	return n
}

// isFailure reports whether the line states a failure that no earlier line has.
func (l ratedLine) isFailure() bool {
	return l.sign == strongSign && l.isDistinct
}

// weighForCause sets the worths for a command that has failed.
func (lines rating) weighForCause() {
	lines.promoteOdd()
	lines.spread()
	lines.spreadFromEnd()
	lines.thinStacks()
	lines.rankFirst(ratedLine.isFailure)
	lines.rankClosingCount()
}

// doubtQuietSigns is for a command that did not fail. An indented line then
// counts as a failure only if it is loud, since it is most often prose or a test's own log.
func (lines rating) doubtQuietSigns() {
	for i, line := range lines {
		if line.sign == strongSign && line.indent > 1 && !line.isLoud {
			lines[i].sign = fairSign
		}
	}
}

// weighForBlocks gives worth only to failures and their blocks.
func (lines rating) weighForBlocks() {
	lines.doubtQuietSigns()
	for i := range lines {
		if lines[i].sign != strongSign {
			lines[i].worth = 0
		}
	}
	lines.spread()
	lines.thinStacks()
	lines.rankFirst(ratedLine.isFailure)
}

// weighForVerdict gives worth only to what sums up a log, and to its distinct warnings.
func (lines rating) weighForVerdict() {
	const lastLines, few = 3, 12
	lines.doubtQuietSigns()
	type phrase struct {
		wording byte
		isTally bool
	}
	uses := map[phrase]int{}
	for _, line := range lines {
		uses[phrase{line.wording, line.isTally}]++
	}
	for i := range lines {
		line := &lines[i]
		used := uses[phrase{line.wording, line.isTally}]
		switch {
		case used > few:
			line.worth = 0
		case (line.sign == passSign || line.isTally) && line.indent <= 1:
			line.worth = closingRank // among many passes, those that are worded otherwise sum up the rest
		case line.sign == skipSign:
			line.worth = weakWorth
		default:
			line.worth = 0
		}
		// Of the warnings, the rarest sort comes first.
		line.source = 1 / float32(used)
	}
	lines.rankFirst(func(line ratedLine) bool { return line.isDistinct && line.sign >= warningSign })
	lines.rankClosingCount()
	for i, left := len(lines)-1, lastLines; i >= 0 && left > 0; i-- {
		lines[i].worth = closingRank
		if lines[i].indent >= 0 {
			left--
		}
	}
}

// promoteOdd finds causes that have no sign that we know. Such a line has a rare
// trait, amid many lines in which that trait is common.
func (lines rating) promoteOdd() {
	uniformAround := make([]int32, len(lines))
	commonTraits := make([]int8, len(lines))
	for trait := range lines[0].traits {
		counts := counter{}
		for _, line := range lines {
			counts.expect(line.traits[trait])
		}
		isCommon := func(i int) bool { return counts[lines[i].traits[trait]].total > noiseShapes }
		// Up to three rare lines together are one oddity, such as a message and its hint.
		before := 0
		for i := 0; i < len(lines); {
			start := i
			for i < len(lines) && !isCommon(i) {
				i++
			}
			end := i
			for i < len(lines) && isCommon(i) {
				commonTraits[i]++
				i++
			}
			after := i - end
			if end-start <= 3 && before > 0 {
				for odd := start; odd < end; odd++ {
					uniformAround[odd] = max(uniformAround[odd], int32(min(before+after, 4*min(before, after)+minUniform)))
				}
			}
			before = after
		}
	}
	var odd []int
	for i, line := range lines {
		if int(commonTraits[i]) == len(line.traits) && line.indent == 0 && line.sign == noSign && !line.hasPlace {
			lines[i].isNoise = true // it is one of the list
		}
		if uniformAround[i] >= minUniform && line.isDistinct && line.indent >= 0 && line.sign < passSign && line.startsLine {
			odd = append(odd, i)
		}
	}
	oddness := func(i int) float32 { return float32(math.Sqrt(float64(uniformAround[i]))) * lines[i].worth }
	slices.SortStableFunc(odd, func(a, b int) int { return cmp.Compare(oddness(b), oddness(a)) })
	for rank, i := range odd[:min(len(odd), maxOdd)] {
		lines[i].worth = max(lines[i].worth, oddWorth/float32(rank+1))
		lines[i].isNoise = false
	}
}

// spread gives each line the most that reaches it from a neighbour.
func (lines rating) spread() {
	for i := range lines {
		line := &lines[i]
		// Later lines count up to twice as much: a command stops soon after its cause.
		line.worth *= 0.5 + 0.5*float32(line.start)/float32(lines[len(lines)-1].end)
		line.source = line.worth
		if line.sign < fairSign {
			line.source *= hintShare // a hint needs less context than a failure
		}
	}
	var carried float32
	heading := -1 // the last line that is not indented
	for i := range lines {
		line := &lines[i]
		switch {
		case !lines.follows(i):
			carried = 0
			heading = -1
		case line.isFrame, !line.startsLine:
		case line.isNoise:
			carried *= fadeNoise
		case line.indent != 0 && !line.isSource, line.hasPlace, line.sign == weakSign, lines.inStack(i):
			carried *= fadeDownBlock
		default:
			carried *= fadeDown
		}
		carried = max(carried, line.source)
		line.receive(carried)
		if line.indent == 0 {
			heading = i
		} else if line.sign == strongSign && heading >= 0 { // it may name the file or the suite
			lines[heading].worth = max(lines[heading].worth, line.source/2)
		}
	}
	for i := len(lines) - 1; i >= 0; i-- {
		line := &lines[i]
		switch {
		case !lines.follows(i + 1):
			carried = 0
		case line.inLibrary, !line.startsLine:
		case line.isNoise:
			carried *= fadeNoise
		case lines.inStack(i):
			carried *= fadeDownBlock
		default:
			carried *= fadeUp
		}
		carried = max(carried, line.source)
		line.receive(carried)
	}
}

// receive raises the line's worth to what a neighbour has passed on. A pass
// takes none: it explains nothing.
func (l *ratedLine) receive(worth float32) {
	switch {
	case l.sign == passSign && !l.isTally:
	case l.isNoise:
		l.worth = max(l.worth, worth*noiseShare)
	default:
		l.worth = max(l.worth, worth)
	}
}

// spreadFromEnd gives worth to the last things that were new before the end, or
// before a step's exit code. It steps over runs of noise, such as the clean-up that follows a silent cause.
func (lines rating) spreadFromEnd() {
	carried := float32(endWorth)
	for i := len(lines) - 1; i >= 0; i-- {
		if lines[i].isExit && lines[i].isDistinct {
			carried = max(carried, endWorth)
		}
		switch {
		case !lines[i].isNoise:
			lines[i].receive(carried)
			carried *= fadeUpFromEnd
		case i+1 == len(lines) || !lines[i+1].isNoise:
			lines[i].receive(carried)
			carried *= fadeOverRun
		}
		if !lines.follows(i) {
			carried = 0
		}
	}
}

// thinStacks lowers the worth of libraries' frames in the middle of a deep stack.
func (lines rating) thinStacks() {
	const linesOfAFrame = 3 // its place, its source and a row of carets
	var frames []int
	for i := range lines {
		isLast := i == len(lines)-1
		if lines[i].isFrame {
			frames = append(frames, i)
		}
		if len(frames) == 0 || !isLast && lines[i].indent >= 0 && i-frames[len(frames)-1] < linesOfAFrame {
			continue
		}
		share := float32(1)
		for n := 0; len(frames) > shallowStack && n < len(frames)-1; n++ {
			if !lines[frames[n]].inLibrary {
				share = 1
				continue
			}
			for j := frames[n]; j < frames[n+1]; j++ {
				lines[j].worth *= share
			}
			share = max(share*fadeLibrary, libraryShare)
		}
		frames = frames[:0]
	}
}

// rankFirst puts the lines that matter before all context, each with its place.
func (lines rating) rankFirst(matters func(ratedLine) bool) {
	for i, line := range lines {
		if !matters(line) {
			continue
		}
		rank := failureRank + min(line.source, 1)
		lines[i].worth = max(line.worth, rank)
		if place := lines.placeOf(i); place >= 0 {
			lines[place].worth = max(lines[place].worth, rank)
		}
	}
}

// placeOf returns the nearest line that names the place of line i, or -1.
func (lines rating) placeOf(i int) int {
	if lines[i].hasPlace {
		return -1
	}
	for distance := 1; distance <= placeReach; distance++ {
		for _, near := range [2]int{i + distance, i - distance} {
			if near >= 0 && near < len(lines) && lines[near].hasPlace && lines[near].sign < passSign && !lines[near].inLibrary {
				return near
			}
		}
	}
	return -1
}

func (lines rating) rankClosingCount() {
	for i := max(0, len(lines)-closingLines); i < len(lines); i++ {
		if lines[i].isTally {
			lines[i].worth = closingRank
		}
	}
}
