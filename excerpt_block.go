package main

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strings"
)

// This file divides a log into blocks, so that a failure is shown whole or not at all. A block is
// one failure: its name, its message, its values and its places in the project's code.
//
//	--- FAIL: TestTotal          the name; a line such as this one is called a heading
//	    cart_test.go:19: bad sum the message, which here also gives the place
//	        got 4, want 5        values
//
// excerpt_order.go decides which blocks are shown first.

const (
	// maxUnrelated is how many lines in a row that seem unrelated to a failure end its block.
	maxUnrelated = 4
	// maxContinuation is how many lines after a name or a message are taken to continue it.
	maxContinuation = 4
)

// A lineRole says what a line can do in a block.
type lineRole uint8

const (
	unrelatedRole    lineRole = iota // it belongs to a block only if related lines follow
	fillerRole                       // it has no letter, as a blank line or a rule
	caretRole                        // it points at the source code in the line above
	detailRole                       // it continues a block: it is indented, or has a location
	valueRole                        // it gives an expected or an actual value, a line of a diff, or a cause
	sourceRole                       // it is source code
	markedSourceRole                 // it is source code that a tool has marked with >
	reportRole                       // it is a test's own message: "    cart_test.go:19: bad sum"
	tracebackRole                    // it starts a stack trace whose message comes last
	messageRole                      // it reports a failure
	headingRole                      // it names a failed test, or is a title between rules
	announcementRole                 // it names a test that is starting
	boundaryRole                     // it ends any block: a pass, or a count of results
)

var (
	// headingPattern matches a failure line that names a test.
	headingPattern = lazyPattern(
		`^\s*(--- FAIL|not ok |\d+\) |[✗✘✖✕×●❌] |\[-\] |FAIL\b|FAILED )`,
		`^\s*(\[ +FAILED +\]|Failed \S+ \[|ERROR: \w+ \()`,
		`\sFAILED\b.{0,12}\n|<<< (FAILURE|ERROR)`,
	)
	// titlePattern matches a title between two rules.
	titlePattern = lazyPattern(`^(_+|[-=⎯]{3,}) .*\pL.* [-_=⎯]+\n`)
	// reportPattern matches an indented line that starts with a location.
	reportPattern = lazyPattern(`^ +[\w./-]+\.\w+:\d+:\s`)
	// placePattern matches a location. Group 1 is its file.
	placePattern = lazyPattern(`([^\s("'\[]+[./]\w+)(:|\(|"?,? line |: line )\d+`)
)

// roleOf returns the role of a line. The line's other fields must be set.
func roleOf(text []byte, line *scoredLine) lineRole {
	// TAP writes # before the details of a failure, and pytest writes E.
	body := bytes.TrimLeft(bytes.TrimPrefix(text, []byte("E  ")), " \t#")
	isFailure := line.class == failureLine
	switch {
	case !line.startsLine:
		return fillerRole
	case startsWith(bytes.TrimLeft(body, "|~ "), "^"):
		return caretRole
	case startsWith(text, "_", "---", "===", "⎯") && titlePattern().Match(text):
		return headingRole
	case isFailure && !line.isCount && headingPattern().Match(text):
		return headingRole
	case startsWith(body, "=== ", "[ RUN "):
		return announcementRole
	case startsWith(body, "+", "-") && !startsWith(body, "--", "+++") && !isFailure:
		return valueRole
	case !hasLetter(text):
		return fillerRole
	case line.hasLocation && line.indent > 0 && reportPattern().Match(text):
		return reportRole
	case line.class == passLine && (line.indent <= 2 || passPattern().Match(bytes.TrimRight(text, "\n"))),
		line.isCount && line.indent <= 2 && !line.hasLocation && !line.isSource:
		return boundaryRole
	case startsWith(body, "Caused by"):
		return valueRole
	case startsWith(body, "Traceback "):
		return tracebackRole
	case isFailure:
		return messageRole
	case startsWith(body, "> ", "=> "):
		return markedSourceRole
	case line.isSource:
		return sourceRole
	case line.class == hintLine && !line.hasLocation, startsWith(body, "left:", "right:"):
		return valueRole
	case len(body) < len(text), line.hasLocation, includes(text, " = "):
		return detailRole
	}
	return unrelatedRole
}

// unwrapTestEvent returns the line that an event of go test -json carries, or a blank line if it
// carries none. It returns any other line unchanged. The event may have been cut short.
func unwrapTestEvent(line []byte) []byte {
	if !startsWith(line, `{"Time":"`) || !testEventPattern().Match(line) {
		return line
	}
	_, output, _ := bytes.Cut(line, []byte(`,"Output":"`))
	output, _, _ = bytes.Cut(output, []byte(`\n"`))
	return []byte(eventEscapes.Replace(string(output)) + "\n")
}

var (
	// testEventPattern matches the start of an event of go test -json.
	testEventPattern = lazyPattern(`^\{"Time":"[^"]+","Action":"(start|run|pause|cont|output|pass|fail|skip)","Package":`)
	eventEscapes     = strings.NewReplacer(`\t`, "\t", `\"`, `"`, `\\`, `\`)
)

// listedFailures holds the names that AVA has listed as failed. It later gives each report a title
// that is only the test's name.
type listedFailures map[string]bool

// isTitle reports whether a line is a listed name. If the line lists a name, it is added.
func (listed listedFailures) isTitle(line []byte) bool {
	line = bytes.TrimSpace(line)
	if name, ok := bytes.CutPrefix(line, []byte("✘ [fail]: ")); ok {
		// A message may follow the name, so the name can end at any space.
		for end := len(name); end > 0; end = bytes.LastIndexByte(name[:end], ' ') {
			listed[string(name[:end])] = true
		}
	}
	return listed[string(line)]
}

// A block is one failure. Its fields are indexes of lines.
type block struct {
	names      []int // the lines that name its test or its file; they may be outside the block
	start, end int   // the block's own lines, which exclude end
	message    int   // the first line that reports a failure, or -1
	isTest     bool  // a heading names it, or it has a name and a stack trace
}

// A blockFinder reads lines in order, and collects their blocks.
type blockFinder struct {
	lines  scoredLines
	blocks []block

	isOpen    bool // the last block may take more lines
	unrelated int  // how many unrelated lines have come since the last line of that block
	unnamed   int  // blocks[unnamed:] have no heading, and may get it from below
}

// findBlocks returns the blocks in lines, in order.
func findBlocks(lines scoredLines) []block {
	f := &blockFinder{lines: lines}
	for i, line := range lines {
		if !lines.follows(i) || line.role == boundaryRole {
			f.isOpen = false
			f.unnamed = len(f.blocks)
		}
		switch {
		case line.role == fillerRole, line.isUnderPass:
		case line.role == headingRole:
			f.nameReports(i)
			f.start(i)
		case f.isOpen && f.continuesBlock(line):
			f.extend(i)
		case line.role >= reportRole && line.role <= messageRole:
			f.start(i)
		default:
			f.isOpen = false
		}
	}
	// Drop a title with no failure under it, and what a passing test has logged.
	return slices.DeleteFunc(f.blocks, func(b block) bool {
		isFailure := func(i int) bool { return i >= 0 && lines[i].class == failureLine }
		return !slices.ContainsFunc(b.names, isFailure) && !isFailure(b.message)
	})
}

func (f *blockFinder) last() *block {
	return &f.blocks[len(f.blocks)-1]
}

// start starts a block at line i. The block is named by its heading, by the line that it is
// indented under (a test, or the file that a linter has checked), and by an announcement just above.
func (f *blockFinder) start(i int) {
	b := block{start: i, message: -1}
	line := f.lines[i]
	if line.role == headingRole {
		b.names = append(b.names, i)
	}
	if line.parent >= 0 && (line.role != headingRole || f.lines[line.parent].role == headingRole) {
		b.names = append(b.names, line.parent)
	}
	b.isTest = len(b.names) > 0 && f.lines[b.names[0]].role == headingRole
	if f.lines.follows(i) && f.lines[i-1].mayNameTest && (line.hasLocation || line.role == headingRole) {
		b.names = append(b.names, i-1)
		b.isTest = b.isTest || line.role != reportRole // a passing test may log such a line too
	}
	f.blocks = append(f.blocks, b)
	f.isOpen = true
	f.extend(i)
}

// extend makes line i the last line of the open block.
func (f *blockFinder) extend(i int) {
	b := f.last()
	role := f.lines[i].role
	if b.message < 0 && (role == messageRole || role == reportRole) {
		b.message = i
	}
	b.isTest = b.isTest || len(b.names) > 0 && f.lines[i].isFrame
	f.unrelated++
	if role != unrelatedRole {
		f.unrelated = 0
	}
	// The line after a name, a message or a value belongs to the block, whatever it looks like.
	if role != unrelatedRole || f.lines[i-1].role >= valueRole {
		b.end = i + 1
	}
}

// nameReports makes the heading at line i the name of the reports above it, since some runners
// give a test's result after its output.
func (f *blockFinder) nameReports(i int) {
	for n := f.unnamed; n < len(f.blocks) && f.lines[i].class == failureLine; n++ {
		if b := &f.blocks[n]; f.lines[b.start].role == reportRole && !b.isTest {
			b.names = append(b.names, i)
			b.isTest = true
		}
	}
	f.unnamed = len(f.blocks)
}

// continuesBlock reports whether a line belongs to the open block.
func (f *blockFinder) continuesBlock(line *scoredLine) bool {
	b := f.last()
	first := f.lines[b.start]
	isUnderHeading := first.role == headingRole
	isDeeper := line.indent > first.indent
	switch {
	case line.role == announcementRole:
		return false
	case line.role == reportRole:
		return b.message < 0
	case line.role == tracebackRole:
		return isUnderHeading
	case line.role == messageRole:
		isFromCompiler := line.hasLocation && line.indent == 0
		return b.message < 0 || isDeeper || isUnderHeading && !isFromCompiler
	case line.class == warningLine && !isUnderHeading:
		return false
	case line.indent < first.indent && !isUnderHeading:
		return line.role == valueRole || line.role == markedSourceRole
	}
	return line.role != unrelatedRole || f.unrelated+1 < maxUnrelated
}

// A failure is a block, with its lines in order of importance.
type failure struct {
	block
	head    []span // its name and its message
	body    []span // its other lines, except for library frames
	details []span // the start of body: its places, its values, and the project's other frames
	place   int    // the line with the location that is nearest to the message, or -1
}

// An importance says how soon a line of a block is shown.
type importance int

const (
	givesPlace    importance = iota // the first or the last location in the project's own code
	continuesHead                   // it follows the name or the message, or is the source code at fault
	givesValue
	givesFrame
	isContext
)

// failureOf sorts the lines of a block by their importance, and then by their distance from the message.
func (lines scoredLines) failureOf(b block) failure {
	f := failure{block: b, place: -1}
	body := lines.bodyOf(b)
	if f.message < 0 {
		f.message = b.start
		if n := slices.IndexFunc(body, func(i int) bool { return !lines[i].hasLocation }); n >= 0 {
			f.message = body[n]
		}
	}
	distance := func(i int) int { return max(i-f.message, f.message-i) }
	slices.SortStableFunc(body, func(a, b int) int { return distance(a) - distance(b) })
	farthest := -1
	for _, i := range slices.Backward(body) {
		if lines[i].hasLocation && lines[i].role != sourceRole {
			f.place = i
			if farthest < 0 {
				farthest = i
			}
		}
	}
	importanceOf := func(i int) importance {
		line := lines[i]
		isSourceOfFrame := i == f.place+1 && i < f.message // a frame above the message is followed by its source
		followsHead := i > f.message && distance(i) <= maxContinuation || i-b.start < maxContinuation && b.isTest
		continuesValue := line.role == unrelatedRole && lines[i-1].role == valueRole ||
			line.parent >= 0 && lines[line.parent].role == valueRole
		switch {
		case i == f.place, i == farthest, isSourceOfFrame:
			return givesPlace
		case line.isFrame:
			return givesFrame
		case followsHead, line.role == markedSourceRole, lines.follows(i+1) && lines[i+1].role == caretRole:
			return continuesHead
		case line.role == valueRole, line.role == messageRole, continuesValue:
			return givesValue
		}
		return isContext
	}
	slices.SortStableFunc(body, func(a, b int) int { return cmp.Compare(importanceOf(a), importanceOf(b)) })
	for _, i := range append(b.names, f.message) {
		f.head = append(f.head, lines[i].span)
	}
	for _, i := range body {
		f.body = append(f.body, lines[i].span)
		if importanceOf(i) < isContext {
			f.details = f.body
		}
	}
	return f
}

// bodyOf returns the lines of a block, without its heading, lines with no letter and library frames.
func (lines scoredLines) bodyOf(b block) (body []int) {
	libraryIndent := math.MaxInt // a deeper line is the source code of the library frame above it
	for i := b.start; i < b.end; i++ {
		switch line := lines[i]; {
		case line.inLibrary && i != b.message:
			libraryIndent = line.indent
		case line.role == headingRole, line.role == fillerRole:
		case line.indent <= libraryIndent || line.hasLocation || i == b.message:
			libraryIndent = math.MaxInt
			body = append(body, i)
		}
	}
	return body
}
