package main

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"
)

// This file classifies the lines of a log. It decides whether a line reports a failure, a warning
// or a pass, and whether it is a stack frame or source code. It also finds the routine lines: lines
// such as passing tests and build progress, which a brief reply omits when there are many of them.

// A lineClass says what a line reports. If a line has words of two classes, the class that is later
// in this list wins. However, the first word of class passLine or later normally decides: see
// classify.
type lineClass uint8

const (
	plainLine        lineClass = iota
	hintLine                   // it has a word that may explain a failure: "expected", "not found"
	mentionLine                // it mentions a failure: "the build failed"
	minorFailureLine           // one operation failed, perhaps of many: "cp: cannot stat", "GET /a 500"
	passLine                   // it reports a success, even if it also mentions a failure
	skipLine                   // it reports a skipped test, even if it also mentions a failure
	warningLine                // it reports a warning, even if it also mentions a failure
	failureLine                // it reports a failure: "error:", "FAIL", "KeyError:"
)

// A lineInfo describes one line, without regard to the lines around it.
type lineInfo struct {
	class       lineClass
	isEmphatic  bool // the failure is marked by a symbol, or by a word for which word.isEmphatic is true
	hasLocation bool // the line names a location in a file, such as file.c:12
}

// needsContext reports whether the line must be found and scored with the lines around it, however
// long the text is.
func (info lineInfo) needsContext() bool {
	return info.class == failureLine || info.class == minorFailureLine
}

// classify describes one line, which must not be empty. The first pass, skip, warning or failure in
// the line decides its class, so "warning: error: x" is a warning. There are two exceptions. FAIL
// and SKIP can override an earlier word, because they follow a test's name, which may contain any
// word. An emphatic failure overrides a pass that does not start the line, as in "GET /a OK, then
// error: x".
func classify(line []byte) (info lineInfo) {
	sawWord := false
	startsWithPass := false // if true, the rest of the line is a test's name
	for i := 0; i < len(line); {
		start := i
		class := plainLine
		isEmphatic := true
		isFirst := !sawWord
		switch {
		case isLetter(line[i]):
			for i < len(line) && isLetter(line[i]) {
				i++
			}
			w := word{before: line[:start], text: line[start:i], after: line[i:], isFirst: isFirst}
			class = w.class()
			isEmphatic = class == failureLine && w.isEmphatic()
			sawWord = true
			if i+1 < len(line) && isDigit(line[i+1]) && precedesLineNumber(line[:i+1]) {
				info.hasLocation = true
			}
		case line[i] == escape: // the text still has colour codes if strip_ansi is off
			i += max(1, colourLength(line[i:]))
		default:
			i++
			if line[start] > '9' || !sawWord {
				class = symbolClass(line[:start], line[start:])
			}
		}
		if class <= info.class {
			continue
		}
		failsAfterPass := info.class == passLine && !startsWithPass && class == failureLine && isEmphatic
		if info.class < passLine || failsAfterPass || startsWith(line[start:], "FAIL", "SKIP") {
			startsWithPass = isFirst
			info.class = class
			info.isEmphatic = isEmphatic
		}
	}
	if info.class != plainLine && info.class != passLine && isSource(line) {
		info.class = plainLine
	}
	return info
}

// precedesLineNumber reports whether a number that follows text would be a line number, as it would
// after "file.c:", "file.ts(" and " line ".
func precedesLineNumber(text []byte) bool {
	const longestExtension = 8
	hasExtension := bytes.IndexByte(text[max(0, len(text)-longestExtension):], '.') >= 0
	return hasExtension && endsWith(text, ":", "(") || endsWith(text, " line ")
}

// symbolClass returns the class of the symbol or Chinese word that rest starts with.
func symbolClass(before, rest []byte) lineClass {
	if rest[0] < 0xc0 { // not the first byte of a multi-byte character
		// Test runners number their failures, as in "  2) adds".
		isNumbered := rest[0] == ')' && len(before) > 0 && isDigit(before[len(before)-1]) &&
			len(bytes.TrimLeft(before, " 0123456789")) == 0
		if isNumbered && startsWith(rest, ") ") || len(before) == 0 && startsWith(rest, "! ") {
			return failureLine
		}
		return plainLine
	}
	switch {
	case startsWith(rest, "✗", "✘", "✖", "✕", "❌", "错误", "失败", "异常"):
		return failureLine
	case startsWith(rest, "× ", "● ") && isBlank(before):
		return failureLine
	case startsWith(rest, "✓", "✔", "√"):
		return passLine
	case startsWith(rest, "⚠", "警告"):
		return warningLine
	}
	return plainLine
}

// A word is a run of ASCII letters in a line, together with the text before and after it.
type word struct {
	before, text, after []byte
	isFirst             bool // no word comes before it
}

// class returns the class that the word gives to its line.
func (w word) class() lineClass {
	found := w.keywordClass()
	if found != plainLine && w.isPartOfName() {
		return plainLine
	}
	return found
}

// A wordBuffer holds a word in lower case. It is longer than any keyword, so a truncated word never
// matches a keyword.
type wordBuffer [16]byte

// lower stores as much of text as fits in the buffer, in lower case, and returns the stored bytes.
// It does not allocate.
func (buffer *wordBuffer) lower(text []byte) []byte {
	lower := buffer[:min(len(text), len(buffer))]
	for i := range lower {
		lower[i] = text[i] | 0x20
	}
	return lower
}

// keywordClass returns the class that the word gives to its line, assuming that the word is not
// part of a name.
func (w word) keywordClass() lineClass {
	var buffer wordBuffer
	switch string(buffer.lower(w.text)) {
	case "error", "errors", "err", "fail", "fails", "failed", "failure", "failures", "failing",
		"fatal", "panic", "exception", "critical", "abort", "aborted":
		return w.failureClass()
	case "traceback": // in lower case it is mostly prose, or the name of a test
		if w.text[0] == 'T' || w.isLabel() {
			return failureLine
		}
		return hintLine
	case "panicked", "segmentation", "segfault":
		return failureLine
	case "e": // pytest starts each line of a failed assertion with E
		if len(w.before) == 0 && w.text[0] == 'E' && startsWith(w.after, "  ") {
			return failureLine
		}
	case "no":
		if endsWith(w.before, ": ") && startsWith(w.after, " such ") {
			return minorFailureLine
		}
	case "get", "post", "put", "patch", "delete": // a request in a server's log, if the word is in capitals
		if w.text[1] < 'a' && bytes.Contains(w.after, []byte(" 50")) && serverErrorPattern().Match(w.after) {
			return minorFailureLine
		}
	case "cannot", "denied":
		followsProgram := endsWith(w.before, ": ") && bytes.Count(w.before, []byte{' '}) == 1
		if followsProgram || endsWith(w.before, ": Permission ") {
			return minorFailureLine
		}
		return hintLine
	case "not", "undefined":
		isUnknownCommand := endsWith(w.before, ": ", ": command ") && startsWith(w.after, " found")
		isUndefinedName := !w.isFirst && startsWith(w.after, " reference", ": ")
		isFailedTest := w.isFirst && startsWith(w.after, " ok")
		if isUnknownCommand || isUndefinedName || isFailedTest {
			return failureLine
		}
		return hintLine
	case "expected", "unexpected", "actual", "received", "got", "want", "wanted", "can", "could", "couldn",
		"unable", "missing", "invalid", "incomplete", "undeclared", "unknown", "unresolved", "refused",
		"illegal", "mismatch", "conflict", "assert", "assertion", "timeout", "timed", "killed", "crashed", "caused",
		"exited", "required":
		return hintLine
	case "warning", "warnings", "warn", "deprecated", "deprecation":
		if w.isFirst || w.isLabel() {
			return warningLine
		}
	case "skipped", "skip":
		if w.isFirst || w.isLabel() {
			return skipLine
		}
	case "ok", "pass", "passed", "success", "successful", "successfully", "finished":
		standsOut := w.isFirst || w.text[1] < 'a' || isBlank(w.after)
		isOrdinal := string(w.text) == "Pass" && len(w.after) > 1 && isDigit(w.after[1]) // as in "Pass 2"
		if standsOut && !isOrdinal && !startsWith(w.after, ", but", " with err") {
			return passLine
		}
	default:
		return w.typeNameClass()
	}
	return plainLine
}

// serverErrorPattern matches the text after the method of an HTTP request whose status is 500 to
// 509.
var serverErrorPattern = lazyPattern(`^ \S+( \S*\D\S*)* 50\d(\s|$)`)

// failureClass returns the class of a word such as "error".
func (w word) failureClass() lineClass {
	if w.isZeroCount() {
		return plainLine
	}
	isLowerCase := w.text[0] >= 'a'
	// An indented line such as "error handling" is the title of a group of tests.
	isTitle := isLowerCase && len(w.before) > 0 && isBlank(w.before) || endsWith(w.before, "## ")
	opensLine := w.isFirst && !isTitle
	isLevel := endsWith(w.before, "level=", `level":"`) // the level field in a structured log
	followsLocation := endsWith(w.before, ": ") && (string(w.text) == "error" || isBlank(w.after))
	followsBracket := string(w.text) == "Error" && endsWith(w.before, "] ") // as in "make: *** [all] Error 1"
	if opensLine || isLevel || followsLocation || followsBracket || w.isLabel() {
		return failureLine
	}
	return mentionLine
}

// isZeroCount reports whether the word comes with a count of zero, as in "0 failed", "FAIL: 0" and
// "ERROR SUMMARY: 0 errors".
func (w word) isZeroCount() bool {
	if endsWith(w.before, " 0 ", "(0 ", " no ", "No ") || string(w.before) == "0 " {
		return true
	}
	rest := w.after
	if label, value, found := bytes.Cut(rest, []byte(": ")); found && len(label) <= len(" SUMMARY") {
		rest = value
	}
	rest, isZero := bytes.CutPrefix(bytes.TrimLeft(rest, " =\t"), []byte("0"))
	return isZero && (isBlank(rest) || startsWith(rest, ",", ";", ")", "  ", " err", " fail"))
}

// typeNameClass returns the class of a word such as KeyError or UserWarning, unless it names a test.
func (w word) typeNameClass() lineClass {
	if len(w.text) <= len("Error") || startsWith(w.text, "Test", "test") {
		return plainLine
	}
	isReported := startsWith(w.after, ":") || isBlank(w.after) || startsWith(w.after, ")") && isBlank(w.after[1:])
	switch {
	case endsWith(w.text, "Error", "Exception") && isReported:
		return failureLine
	case endsWith(w.text, "Error", "Exception"):
		return hintLine
	case endsWith(w.text, "Warning") && isReported:
		return warningLine
	}
	return plainLine
}

// isLabel reports whether the word stands out as the label of its line: in
// capitals, before a colon, in brackets, or in a column of its own.
func (w word) isLabel() bool {
	inCapitals := w.text[len(w.text)-1] < 'a'
	inColumn := endsWith(w.before, "  ") && startsWith(w.after, "  ")
	inBrackets := endsWith(w.before, " (") && startsWith(w.after, ")\n")
	return inCapitals || inColumn || inBrackets || startsWith(w.after, ":", "):", "[", "]", "!")
}

// isEmphatic reports whether the word is written in a way that tools use for failures and prose
// does not, as in "FAIL" and "error:".
func (w word) isEmphatic() bool {
	return w.text[len(w.text)-1] < 'a' || w.isLabel() && endsWith(w.text, "rror", "xception")
}

// isPartOfName reports whether the word belongs to a path, a flag or an identifier, as in error.c,
// -Werror=x and test_failure. It returns false for the qualified name of an exception, such as
// java.io.IOException.
func (w word) isPartOfName() bool {
	if len(w.text) > len("Exception") && endsWith(w.before, ".") || endsWith(w.text[1:], "Error", "Exception") {
		return startsWith(w.after, "::", ".") || len(w.before) > 0 && isDigit(w.before[len(w.before)-1])
	}
	joinsBefore := endsWith(w.before, "/", "\\", "_", "-", ".", "=", "::") &&
		!endsWith(w.before, "..", "--", "==", "level=")
	joinsAfter := len(w.after) > 1 && startsWith(w.after, "/", "_", "-", ".", "=", "@") &&
		(isLetter(w.after[1]) || isDigit(w.after[1]))
	return joinsBefore || joinsAfter || startsWith(w.after, "::")
}

// isSource reports whether a line is source code, which tools often quote around a failure.
// Keywords in such a line do not report anything. Two slashes count as a comment only before a
// space, because Bazel's targets also start with two slashes.
func isSource(line []byte) bool {
	code := bytes.TrimRight(bytes.TrimLeft(line, " \t>"), " \t\r\n")
	if rest := bytes.TrimLeft(code, "0123456789 "); len(rest) < len(code) && startsWith(rest, "|", "│") {
		return true // a line number and a bar, as in "12 | x = 1"
	}
	if startsWith(code, "except ", "except:", "raise ", "throw ", "catch ", "} ", "return ", "def ", "func ", "fn ",
		"class ", "import ", "const ", "let ", "var ", "self.", "this.", "// ", "/*", "#include", "#define", "#if") {
		return true
	}
	opensBlock := startsWith(code, "if ", "elif ", "for ", "while ", "with ") && endsWith(code, ":", "{", ")")
	isStatement := line[0] <= ' ' && endsWith(code, ");", ") {", "),", `")`)
	return opensBlock || isStatement && !bytes.Contains(code, []byte("rror: "))
}

// isFrame reports whether a line is a frame of a stack trace.
func isFrame(line []byte, info lineInfo) bool {
	if info.hasLocation && info.class != failureLine && bytes.Contains(line, []byte(":in ")) {
		return true
	}
	text := bytes.TrimLeft(line, " \t│|")
	if len(text) == len(line) && !startsWith(text, "#") || info.class == failureLine {
		return false
	}
	if startsWith(text, "at ") {
		return info.hasLocation || bytes.ContainsAny(text, "(/")
	}
	isNumbered := len(text) > 1 && text[0] == '#' && isDigit(text[1])
	return isNumbered || info.hasLocation && (line[0] == '\t' || startsWith(text, `File "`, "from ", "❯ "))
}

// libraryMarkers are parts of the paths and package names in which installed libraries usually are.
var libraryMarkers = []string{
	"/usr/lib", "/usr/local/lib", "/usr/local/go/", "/usr/include/",
	"-packages", "/lib/python", `\Lib\`, "<frozen ", "node_modules", "node:", "/gems/", "/vendor/", "/pkg/mod/",
	"/rustc/", "/.cargo/", "/sysdeps/", ".so.", ".so+", ".so)",
	"at java", "at jdk.", "at sun.", "junit.", "org.gradle.",
	"org.springframework.", "org.apache.maven.", "com.google.", "at System.", "at Microsoft.",
}

// isLibraryFrame reports whether a frame is outside the project's own files.
func isLibraryFrame(frame []byte) bool {
	return slices.ContainsFunc(libraryMarkers, func(s string) bool { return bytes.Contains(frame, []byte(s)) })
}

// reportsExit reports whether a line gives an exit code other than 0, as in "exit status 1" or
// "Exited with code 2".
func reportsExit(line []byte) bool {
	_, rest, found := bytes.Cut(line, []byte("xit"))
	for _, filler := range []string{"ed", " with", " exit", " code", " status", ":", " "} {
		rest = bytes.TrimPrefix(rest, []byte(filler))
	}
	return found && len(rest) > 0 && isDigit(rest[0]) && rest[0] != '0'
}

// isCount reports whether a line counts results, as in "3 passed" or "tests: 12".
func isCount(line []byte) bool {
	const longestCount = 200
	if len(line) > longestCount {
		return false
	}
	var afterNumber, afterNoun bool
	for field := range bytes.FieldsSeq(line) {
		field = bytes.TrimFunc(field, unicode.IsPunct)
		isNumber := len(field) > 0 && !slices.ContainsFunc(field, func(b byte) bool { return !isDigit(b) })
		isNoun := false
		var buffer wordBuffer
		switch string(buffer.lower(field)) {
		case "pass", "passed", "passing", "fail", "failed", "failing", "failures", "skipped",
			"tests", "examples", "errors", "warnings", "problems", "packages", "upgraded", "vulnerabilities":
			isNoun = true
		}
		if isNoun && afterNumber || isNumber && afterNoun {
			return true
		}
		afterNumber = isNumber
		afterNoun = isNoun
	}
	return false
}

// mixHash returns the result of adding value to hash.
func mixHash(hash, value uint32) uint32 {
	hash = (hash ^ value) * 0x9e3779b1
	return hash ^ hash>>15
}

// lineHash returns a hash of the words in line. If visit is not nil, it is called with the hash of
// each word. Digits and words that look like an ID are ignored, because counts, times and IDs
// differ between lines that are otherwise the same message.
func lineHash(line []byte, visit func(word uint32)) (hash uint32) {
	for i := 0; i < len(line); i++ {
		var word uint32
		numbers := 0 // runs of digits
		isHexadecimal := true
		for start := i; i < len(line); i++ {
			b := line[i]
			if isLetter(b) || b >= utf8.RuneSelf {
				word = mixHash(word, uint32(b))
				isHexadecimal = isHexadecimal && (b|0x20 <= 'f' || b == 'x')
			} else if !isDigit(b) {
				break
			} else if i == start || !isDigit(line[i-1]) {
				numbers++
			}
		}
		isID := numbers > 1 || numbers == 1 && isHexadecimal
		if word != 0 && !isID {
			hash = mixHash(hash, word)
			if visit != nil {
				visit(word)
			}
		}
	}
	return hash
}

var (
	// passPattern matches a line that reports a passing test. If the line ends with the test's
	// name, the match stops before the name.
	passPattern = lazyPattern(
		`^\s*(--- PASS: |[✓✔√] |ok \d+ |PASS: |\[ +OK \] |Passed \S+ \[|(\[\w+\] \[ *\d+%\] )?PASSED \S+::)`,
		`^\S+::.* PASSED( +\[ *\d+%\])?$|^(\S+ )?\.+ +\[ *\d+%\]$|^test.* \.\.\. ok$`,
		`^ *\d+/\d+ Test +#\d+: \S+ \.+ +Passed |^ +test\S+:\s+\.: \([\d.]+\)$`,
	)
	// progressPattern matches the start of a line that announces a step of a build or an install.
	progressPattern = lazyPattern(
		`^(\s|\[INFO\] |#\d+ |go: |=+> |-- |\[ *\d+(%|/\d+)\] )*(`+
			`(?i:compil|build|link|check|generat|download|fetch|resolv|collect|select|prepar|unpack|extract|inflat|`+
			`(un)?install|process|copy|creat|remov|list)ing:? |Setting up |Downloaded |Built target |正在)`,
		`^\[ *\d+(%|/\d+)\] |^Get:\d+ |^Requirement already satisfied`,
	)
	// echoPattern matches lines in which a number is never a result: a command that a build has
	// echoed, a file that was downloaded, copied or removed, and a line that only announces a test
	// or gives its duration.
	echoPattern = lazyPattern(
		`^(libtool: (compile|link|install)|\S*sh \S*libtool |`+
			`(\S*[/-])?(gcc|g\+\+|cc|c\+\+|clang\S*) +-|mv -f |depbase=)`,
		`^ +[A-Z]{2,6} +\S+\.\w*[oa]$|^make\[\d+\]: (Entering|Leaving|Nothing)|^npm http (cache|fetch \w+ [23])`,
		`^\s*(=== (RUN|PAUSE|CONT|NAME) |\[ RUN +\] |# Subtest: |Start +\d+: )`,
		`^(removed( directory)?|已删除(目录)?) '.*'$|^'.*' -> '.*'$|^TSFILE: `,
		`^ +(---|\.\.\.|type: 'test'|duration_ms: [\d.]+)$`,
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
	// locations at which the same failure gets priority.
	maxRepeats = 20
	// maxMatchedLines and maxRoutineLines limit the work on a huge text: how many distinct lines
	// are matched against the patterns, and how many routine lines are recorded.
	maxMatchedLines = 40_000
	maxRoutineLines = 200_000
)

// A routineInfo describes a line for findRoutine. The line is routine if the text has many lines of
// the same kind.
type routineInfo struct {
	kind     uint32 // a hash of what lines of this kind have in common; 0 if the line is never routine
	lastWord uint32 // a hash of the line's last word, if that word may be a result; otherwise 0
	class    lineClass
}

// routineInfoOf returns the routineInfo of a line.
func routineInfoOf(line []byte) routineInfo {
	found := routineInfo{class: classify(line).class}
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
	case echoPattern().Match(line):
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

// findRoutine returns the routine lines in parts. repeats holds the first line of each repeated
// warning or skip that is included in routine.
func (e *excerpter) findRoutine(parts []span) (routine, repeats []span) {
	type candidate struct {
		span
		routineInfo
	}
	var candidates []candidate
	cache := map[uint32]routineInfo{} // keyed by shapeHash, because matching the patterns is slow
	counts := map[routineInfo]int{}   // the number of lines with each kind and last word
	totals := map[uint32]int{}        // the number of lines of each kind
	maxCounts := map[uint32]int{}     // for each kind, the count of its most frequent last word
	inWarning := false                // the previous line belongs to a warning that is omitted
	for line, text := range e.lines(parts, chunkSize) {
		text = clip(e.trimLabel(text), longLine)
		if inWarning && warningDetailPattern().Match(text) && classify(text).class < passLine {
			routine[len(routine)-1].end = line.end
			continue
		}
		if len(cache) > maxMatchedLines || len(candidates)+len(routine) > maxRoutineLines {
			break
		}
		shape := shapeHash(text)
		info, known := cache[shape]
		if !known {
			info = routineInfoOf(text)
			cache[shape] = info
		}
		inWarning = false
		totals[info.kind]++
		switch {
		case info.kind == 0:
		case info.class < skipLine:
			counts[info]++
			maxCounts[info.kind] = max(maxCounts[info.kind], counts[info])
			candidates = append(candidates, candidate{line, info})
		case totals[info.kind] > maxRepeats:
			routine = append(routine, line)
			repeats = append(repeats, line)
			inWarning = info.class == warningLine
		}
	}
	for i, c := range candidates {
		// If many lines end with the same word, a different last word is a result, such as "DOWN" among "up".
		hasRareLastWord := maxCounts[c.kind]*3 > totals[c.kind] && counts[c.routineInfo] < maxCounts[c.kind]
		// Keep the last line of a run, because it names the step or the test that printed what follows.
		endsRun := i+1 == len(candidates) || candidates[i+1].start > c.end+1
		isHeading := endsRun && c.class != passLine && c.size() < minGap
		if totals[c.kind] >= minRoutineLines && !hasRareLastWord && !isHeading {
			routine = append(routine, c.span)
		}
	}
	return joinSpans(routine, 1), repeats // a gap of 1 includes the empty lines between routine lines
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
