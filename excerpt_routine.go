package main

import (
	"bytes"
	"slices"
)

// This file finds the routine lines: lines such as passing tests, build progress and repeats, which
// a brief reply omits when there are many of them.

var (
	// passPattern matches a line that reports a passing test. If the line ends with the test's
	// name, the match stops before the name.
	passPattern = lazyPrefixPattern(
		`\s*(--- PASS: |[✓✔√] |\[\+\] .* [\d.]+m?s\b|ok \d+ |PASS(: \D| \[))`,
		`\s*(\[ +OK \] |Passed \S+ \[|(\[\w+\] \[ *\d+%\] )?PASSED \S+::)`,
		`\S+::.* PASSED( +\[ *\d+%\])?$|(\S+ )?\.+ +\[ *\d+%\]$|test.* \.\.\. ok$`,
		` *\d+/\d+ Test +#\d+: \S+ \.+ +Passed | +test\S+:\s+\.: \([\d.]+\)$`,
		`\S+:\d+:\w+:PASS$|\S+#test.* = [\d.]+ s = \.$|\S+ > .* PASSED$|Test Case '.*' passed `,
	)
	// announcementPattern matches a line that only says that a test is starting.
	announcementPattern = lazyPattern(`^\s*(=== (RUN|PAUSE|CONT|NAME) |\[ RUN +\] |# Subtest: |Start +\d+: )`)
	// progressPattern matches the start of a line that announces a step of a build or an install.
	progressPattern = lazyPrefixPattern(
		`(\s|\[INFO\] |#\d+ |go: |=+> |-- |\[ *\d+(%|/\d+)\] )*(`+
			`(?i:compil|build|link|check|generat|download|fetch|resolv|collect|select|prepar|unpack|extract|inflat|`+
			`(un)?install|process|copy|creat|remov|list)ing:? |Setting up |Downloaded |Built target |正在)`,
		`\[ *\d+(%|/\d+)\] |Get:\d+ |Requirement already satisfied`,
	)
	// echoPattern matches lines in which a number is never a result: a command that a build has
	// echoed, a file that was downloaded, copied or removed, and a line that only gives a test's
	// duration.
	echoPattern = lazyPrefixPattern(
		`(libtool: (compile|link|install)|\S*sh \S*libtool |`+
			`(\S*[/-])?(gcc|g\+\+|cc|c\+\+|clang\S*) +-|mv -f |depbase=)`,
		` +[A-Z]{2,6} +\S+\.\w*[oa]$|make\[\d+\]: (Entering|Leaving|Nothing)|npm http (cache|fetch \w+ [23])`,
		`(removed( directory)?|已删除(目录)?) '.*'$|'.*' -> '.*'$|TSFILE: `,
		` +(---|\.\.\.|type: 'test'|duration_ms: [\d.]+)$`,
	)
	// namedNumberPattern matches a number with a name, which may be a result even in the line of a
	// passing test: loss=0.31, "size: 12" or "(12 tests)".
	namedNumberPattern = lazyPattern(`[\s,(][\pL_]\w*(=|: +)-?\.?\d`, `\(\d+ tests?\b`)
	// resultNumberPattern matches a number that may be a result in a progress line, but not in a
	// test's name: 0.93, "412 rows" or "order 7: total 12".
	resultNumberPattern = lazyPattern(`\s-?\d+(\.\d+%?|%)(,|$)`, `\s\d+ [a-z]{3,}s\b`, `:.*\s-?\d+$`)
	// warningDetailPattern matches the lines that compilers print after a warning, such as quoted
	// source code and notes.
	warningDetailPattern = lazyPattern(`^\s*(\d* *[|│]|--> |= |\^|\.\.\.|(\S+ )?(note|help): |$)`, `^ {10}`)
)

const (
	// minRoutineLines is how many lines of one kind a text must have for them to be routine.
	minRoutineLines = 8
	// maxRepeats is how many times the same warning or skip is shown. It also limits the number of
	// places at which a compiler's message is shown.
	maxRepeats = 20
)

// A routineInfo describes a line for findRoutine. The line is routine if the text has many lines of
// the same kind.
type routineInfo struct {
	kind     uint32 // a hash of what lines of this kind have in common; 0 if the line is never routine
	lastWord uint32 // a hash of the line's last word, if that word may be a result; otherwise 0
	class    lineClass
}

// classifyExactly is like classify, but it also knows that the words in the name of a passing or
// a starting test report nothing. It is too slow for every line of a huge text.
func classifyExactly(line []byte) lineInfo {
	info := classify(line)
	if info.class == plainLine || info.class == passLine || info.class == skipLine {
		return info
	}
	line = bytes.TrimRight(line, " \r\n")
	switch {
	case passPattern().Match(line):
		info.class = passLine
	case announcementPattern().Match(line):
		info.class = plainLine
	}
	return info
}

// routineInfoOf returns the routineInfo of a line.
func routineInfoOf(line []byte) routineInfo {
	found := routineInfo{class: classifyExactly(line).class}
	line = bytes.TrimRight(line, " \r\n")
	switch found.class {
	case hintLine, mentionLine, minorFailureLine, failureLine:
		return found
	case skipLine, warningLine:
		// Ignore names, locations and quoted words, which differ between repeats of the same message.
		words := slices.DeleteFunc(bytes.Fields(line), isName)
		found.kind = mixHash(lineHash(bytes.Join(words, []byte{' '}), nil), uint32(found.class))
		return found
	}
	const echo, pass, progress = 1, 2, 3 // kinds, or seeds for their hashes
	prefix := passPattern().Find(line)
	switch {
	case announcementPattern().Match(line), echoPattern().Match(line):
		return routineInfo{kind: echo}
	case prefix != nil:
		found = routineInfo{kind: pass, class: passLine}
	default:
		prefix = progressPattern().Find(line)
		found = routineInfo{kind: mixHash(lineHash(prefix, nil), progress)}
		if last := line[bytes.LastIndexAny(line, " \t")+1:]; !bytes.ContainsAny(last, "/'") {
			found.lastWord = lineHash(last, nil)
		}
	}
	rest := line[max(0, len(prefix)-1):]
	hasResult := found.class != passLine && (isCount(rest) || resultNumberPattern().Match(rest))
	if prefix == nil || hasResult || namedNumberPattern().Match(rest) {
		return routineInfo{}
	}
	return found
}

// isName reports whether a field is something other than an ordinary word. Examples of names are
// TestTotal, a.c:12 and 'total'.
func isName(field []byte) bool {
	return !isLetter(field[0]) || len(bytes.TrimLeft(bytes.TrimRight(field[1:], ".,:"), lowerLetters)) > 0
}

// routineLines is the result of findRoutine.
type routineLines struct {
	lines      []span // runs of routine lines, some of which may be empty
	repeats    []span // the first line of each repeated warning or skip in lines
	incomplete bool   // a bound kept some lines from being examined
}

// A routineCensus counts the lines of each kind in a text.
type routineCensus struct {
	cache      map[uint32]routineInfo // keyed by shapeHash, because matching the patterns is slow
	counts     map[routineInfo]int    // the number of lines with each kind and last word
	totals     map[uint32]int         // the number of lines of each kind
	maxCounts  map[uint32]int         // for each kind, the count of its most frequent last word
	incomplete bool                   // some lines are not in cache
}

// takeCensus counts the lines in parts.
func (e *excerpter) takeCensus(parts []span) routineCensus {
	c := routineCensus{
		cache:     map[uint32]routineInfo{},
		counts:    map[routineInfo]int{},
		totals:    map[uint32]int{},
		maxCounts: map[uint32]int{},
	}
	for _, text := range e.lines(parts, chunkSize) {
		text = clip(e.trimLabel(text), longLine)
		shape := shapeHash(text)
		info, known := c.cache[shape]
		switch {
		case known:
		case len(c.cache) < e.bounds.matchedLines:
			info = routineInfoOf(text)
			c.cache[shape] = info
		default:
			c.incomplete = true
		}
		if info.kind != 0 {
			c.counts[info]++
		}
	}
	for info, count := range c.counts {
		c.totals[info.kind] += count
		c.maxCounts[info.kind] = max(c.maxCounts[info.kind], count)
	}
	return c
}

// isRoutine reports whether the text has many lines like a line of progress or a pass. If many of
// them end with the same word, a different last word is a result, such as "DOWN" among "up".
func (c routineCensus) isRoutine(info routineInfo) bool {
	total := c.totals[info.kind]
	most := c.maxCounts[info.kind]
	hasRareLastWord := most*3 > total && c.counts[info] < most
	return total >= minRoutineLines && !hasRareLastWord
}

// findRoutine returns the routine lines in parts.
func (e *excerpter) findRoutine(parts []span) routineLines {
	census := e.takeCensus(parts)
	found := routineLines{incomplete: census.incomplete || len(parts) > 1}
	seen := map[uint32]int{} // how many warnings and skips of each kind have come
	inWarning := false       // the previous line belongs to a warning that is omitted
	var run span             // the latest routine lines
	// kept is how much of the end of run is shown if the run ends there. The last line of progress
	// names the step or the test that printed what follows.
	var kept int64
	endRun := func() {
		found.lines = append(found.lines, span{run.start, run.end - kept})
	}
	for line, text := range e.lines(parts, chunkSize) {
		text = clip(e.trimLabel(text), longLine)
		info := census.cache[shapeHash(text)]
		var keptOfLine int64
		switch {
		case inWarning && info.class < passLine && warningDetailPattern().Match(text):
		case info.kind != 0 && info.class >= skipLine:
			seen[info.kind]++
			inWarning = seen[info.kind] > maxRepeats && info.class == warningLine
			if seen[info.kind] <= maxRepeats {
				continue
			}
			found.repeats = append(found.repeats, line)
		case info.kind != 0 && census.isRoutine(info):
			inWarning = false
			if info.class != passLine && line.size() < minGap {
				keptOfLine = line.size()
			}
		default:
			inWarning = false
			continue
		}
		if line.start > run.end+1 { // an empty line does not end a run
			endRun()
			run.start = line.start
		}
		run.end = line.end
		kept = keptOfLine
	}
	endRun()
	return found
}

// shapeHash returns a hash of line that ignores the value of each number. It keeps what
// routineInfoOf depends on: whether a number starts with 0, and the first digit of a number that
// follows a space, which may be an HTTP status.
func shapeHash(line []byte) (hash uint32) {
	for i, b := range line {
		switch {
		case !isDigit(b), i > 0 && line[i-1] == ' ':
			hash = mixHash(hash, uint32(b))
		case i == 0 || !isDigit(line[i-1]):
			hash = mixHash(hash, uint32(min(b, '1')))
		}
	}
	return hash
}

// findDuplicatesAndLongLines returns each run of identical lines in parts, without the first
// shownDuplicates lines of the run. It also returns each line that is longer than longLine.
func (e *excerpter) findDuplicatesAndLongLines(parts []span) (duplicates, long []span) {
	var previous []byte
	var run span
	endRun := func() {
		if run.size() > minGap {
			duplicates = append(duplicates, run)
		}
	}
	for line, text := range e.lines(parts, chunkSize) {
		switch last := len(long) - 1; {
		case last >= 0 && long[last].end == line.start && !endsWith(previous, "\n"):
			long[last].end = line.end // the line was longer than a chunk
		case len(text) > longLine:
			long = append(long, line)
		}
		if !bytes.Equal(text, previous) || !endsWith(text, "\n") || line.start != run.end {
			endRun()
			run.start = line.start + shownDuplicates*line.size()
			previous = append(previous[:0], text...)
		}
		run.end = line.end
	}
	endRun()
	return duplicates, long
}
