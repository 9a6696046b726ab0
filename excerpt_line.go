package main

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// This file classifies the lines of a log. It decides whether a line reports a failure, a warning
// or a pass, and whether it is a stack frame or source code.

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
	hasExtension := includes(text[max(0, len(text)-longestExtension):], ".")
	return hasExtension && endsWith(text, ":", "(") || endsWith(text, " line ")
}

// symbolClass returns the class of the symbol or Chinese word that rest starts with.
func symbolClass(before, rest []byte) lineClass {
	if rest[0] < 0xc0 { // not the first byte of a multi-byte character
		// Test runners number their failures, as in "  2) adds".
		isNumbered := rest[0] == ')' && len(before) > 0 && isDigit(before[len(before)-1]) &&
			len(bytes.TrimLeft(before, " 0123456789")) == 0
		switch {
		case isNumbered && startsWith(rest, ") "), len(before) == 0 && startsWith(rest, "! "):
			return failureLine
		case startsWith(rest, "[-] ") && isBlank(before):
			return failureLine
		case startsWith(rest, "[+] ") && isBlank(before):
			return passLine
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
	case "level": // some JSON loggers give the levels error and fatal as numbers
		if startsWith(w.after, `":50,`, `":60,`) {
			return failureLine
		}
	case "no":
		if endsWith(w.before, ": ") && startsWith(w.after, " such ") {
			return minorFailureLine
		}
	case "get", "post", "put", "patch", "delete": // a request in a server's log, if the word is in capitals
		if w.text[1] < 'a' && includes(w.after, " 50") && serverErrorPattern().Match(w.after) {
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
		if standsOut && !isOrdinal && !startsWith(w.after, ", but", " with err", `":`) {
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
	opensLine := w.isFirst && !isTitle && !startsWith(w.after, `":`)
	isJSONValue := endsWith(w.before, `":"`, `": "`) && startsWith(w.after, `"`)
	isLevel := isJSONValue || endsWith(w.before, "level=") // in a structured log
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
	onlyGivesPlace := isBlank(w.after) && endsWith(w.before, ": ") && isDigit(w.before[max(0, len(w.before)-3)])
	switch {
	case endsWith(w.text, "Error", "Exception", "Failure") && isReported && !onlyGivesPlace: // as "a.py:3: KeyError" does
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
// does not, as in "FAIL", "error:" and "KeyError".
func (w word) isEmphatic() bool {
	isType := endsWith(w.text[1:], "Error", "Exception", "Failure")
	return w.text[len(w.text)-1] < 'a' || isType || w.isLabel() && endsWith(w.text, "rror", "xception")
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
	return opensBlock || isStatement && !includes(code, "rror: ")
}

// isFrame reports whether a line is a frame of a stack trace.
func isFrame(line []byte, info lineInfo) bool {
	if info.hasLocation && info.class != failureLine && includes(line, ":in ") {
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
	isCall := info.hasLocation && endsWith(text, ")\n") && !includes(text, " ") // Cart.add(Cart.java:9)
	return isNumbered || isCall || info.hasLocation && (line[0] == '\t' || startsWith(text, `File "`, "from ", "❯ "))
}

// libraryMarkers are parts of the paths and package names in which installed libraries usually are.
var libraryMarkers = []string{
	"/usr/lib", "/usr/local/lib", "/usr/local/go/", "/usr/include/",
	"-packages", "/lib/python", `\Lib\`, `File "<`, "<frozen ", "node_modules", "node:", "/gems/", "/vendor/", "/pkg/mod/",
	"/rustc/", "/.cargo/", "/sysdeps/", ".so.", ".so+", ".so)",
	"at java", "java.base/", "at jdk.", "at sun.", "junit.", "org.gradle.",
	"org.springframework.", "org.apache.maven.", "com.google.", "at System.", "at Microsoft.",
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
		isNumber := len(field) > 0 && len(bytes.TrimLeft(field, digits)) == 0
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
