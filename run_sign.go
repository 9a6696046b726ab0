package main

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
)

// This file reads one line by itself: whether it reports a failure, a warning or
// a pass, and whether it is a stack frame or source code. run_cause.go weighs
// the lines against each other.

// A sign is what a line reports. Of two signs in a line the later one in this
// list wins, except that the first pass, warning or strong sign decides.
type sign uint8

const (
	noSign      sign = iota
	weakSign         // it has a word that explains a failure: "expected", "not found"
	fairSign         // it mentions a failure: "the build failed"
	passSign         // it is a pass, whatever failure it mentions
	skipSign         // it is a skip, whatever failure it mentions
	warningSign      // it is a warning, whatever failure it mentions
	strongSign       // it states a failure: "error:", "FAIL", "KeyError:"
)

// A reading is what a line's own text says.
type reading struct {
	sign    sign
	wording byte // a hash of the word that gave the sign
	// isLoud is set if a strong sign is written as tools write it, and prose does
	// not: as a symbol, in capitals, or as "error:".
	isLoud   bool
	hasPlace bool // it names a place in a file, such as file.c:12
}

// readLine finds the sign of a line. "warning: error: x" is a warning. But FAIL
// and SKIP always count, since they follow the name of a test, which may be anything.
func readLine(line []byte) (r reading) {
	sawWord := false
	passLeads := false // the line opens with a pass, so the rest is a test's name
	for i := 0; i < len(line); {
		start := i
		found := noSign
		isLoud := true
		hadWord := sawWord
		switch {
		case isLetter(line[i]):
			for i < len(line) && isLetter(line[i]) {
				i++
			}
			w := word{before: line[:start], text: line[start:i], after: line[i:], isFirst: !sawWord}
			found = w.sign()
			isLoud = found == strongSign && w.isLoud()
			sawWord = true
			if i+1 < len(line) && isDigit(line[i+1]) && endsWithPlace(line[:i+1]) {
				r.hasPlace = true
			}
		case line[i] == escape: // colours are still there if stripping is off
			i += max(1, colourLength(line[i:]))
		default:
			i++
			if line[start] > '9' || !sawWord {
				found = symbolSign(line[:start], line[start:])
			}
		}
		overrides := r.sign < passSign || found >= skipSign && startsWith(line[start:], "FAIL", "SKIP") ||
			r.sign == passSign && !passLeads && found == strongSign && isLoud
		if found > r.sign && overrides {
			passLeads = !hadWord
			r.sign = found
			r.isLoud = isLoud
			r.wording = wordingOf(line[start:i])
		}
	}
	if r.sign != noSign && r.sign != passSign && isSource(line) {
		r.sign = noSign
	}
	return r
}

func wordingOf(word []byte) byte {
	return word[0] + byte(len(word))
}

// endsWithPlace reports whether a number after text would be a line's number, as
// in "file.c:", "file.ts(" and "line ".
func endsWithPlace(text []byte) bool {
	const longestExtension = 8
	hasExtension := bytes.IndexByte(text[max(0, len(text)-longestExtension):], '.') >= 0
	return hasExtension && endsWith(text, ":", "(") || endsWith(text, " line ")
}

// symbolSign returns the sign that rest starts with, when that is not a letter.
func symbolSign(before, rest []byte) sign {
	if rest[0] < 0xc0 {
		// Test runners number their failures, as in "  2) adds".
		isNumbered := rest[0] == ')' && len(before) > 0 && isDigit(before[len(before)-1]) &&
			len(bytes.TrimLeft(before, " 0123456789")) == 0
		if isNumbered && startsWith(rest, ") ") || len(before) == 0 && startsWith(rest, "! ") {
			return strongSign
		}
		return noSign
	}
	switch {
	case startsWith(rest, "✗", "✘", "✖", "✕", "❌", "错误", "失败", "异常"):
		return strongSign
	case startsWith(rest, "× ", "● ") && isBlank(before):
		return strongSign
	case startsWith(rest, "✓", "✔", "√"):
		return passSign
	case startsWith(rest, "⚠", "警告"):
		return warningSign
	}
	return noSign
}

// A word is a run of ASCII letters, with the rest of its line.
type word struct {
	before, text, after []byte
	isFirst             bool // no word comes before it
}

// sign returns what the word says, where it stands.
func (w word) sign() sign {
	found := w.meaning()
	if found != noSign && w.isPartOfName() {
		return noSign
	}
	return found
}

// A wordBuffer is longer than any word that we know.
type wordBuffer [16]byte

// lower returns the start of a word in lower case, without allocating.
func (buffer *wordBuffer) lower(text []byte) []byte {
	lower := buffer[:min(len(text), len(buffer))]
	for i := range lower {
		lower[i] = text[i] | 0x20
	}
	return lower
}

// meaning returns what the word says, unless it is part of a name.
func (w word) meaning() sign {
	var buffer wordBuffer
	switch string(buffer.lower(w.text)) {
	case "error", "errors", "err", "fail", "fails", "failed", "failure", "failures", "failing",
		"fatal", "panic", "exception", "critical", "abort", "aborted":
		return w.failureSign()
	case "traceback": // in lower case it is mostly prose, or the name of a test
		if w.text[0] == 'T' || w.isLabel() {
			return strongSign
		}
		return weakSign
	case "panicked", "segmentation", "segfault":
		return strongSign
	case "e": // as the first column of an assertion's lines
		if len(w.before) == 0 && w.text[0] == 'E' && startsWith(w.after, "  ") {
			return strongSign
		}
	case "no":
		if endsWith(w.before, ": ") && startsWith(w.after, " such ") {
			return fairSign
		}
	case "not", "undefined":
		isUnknownCommand := endsWith(w.before, ": ", ": command ") && startsWith(w.after, " found")
		if isUnknownCommand || startsWith(w.after, " reference", ": ") && !w.isFirst || w.isFirst && startsWith(w.after, " ok") {
			return strongSign
		}
		return weakSign
	case "expected", "unexpected", "actual", "received", "got", "want", "wanted", "cannot", "can", "could", "couldn",
		"unable", "missing", "invalid", "incomplete", "undeclared", "unknown", "unresolved", "denied", "refused",
		"illegal", "mismatch", "conflict", "assert", "assertion", "timeout", "timed", "killed", "crashed", "caused",
		"exited", "required":
		return weakSign
	case "warning", "warnings", "warn", "deprecated", "deprecation":
		if w.isFirst || w.isLabel() || w.followsProgram() {
			return warningSign
		}
	case "skipped", "skip":
		if w.isFirst || w.isLabel() {
			return skipSign
		}
	case "ok", "pass", "passed", "success", "successful", "successfully", "finished":
		standsOut := w.isFirst || w.text[1] < 'a' || isBlank(w.after)
		isOrdinal := string(w.text) == "Pass" && len(w.after) > 1 && isDigit(w.after[1]) // as in "Pass 2"
		if standsOut && !isOrdinal && !startsWith(w.after, ", but", " with err") {
			return passSign
		}
	default:
		return w.classNameSign()
	}
	return noSign
}

// failureSign is the sign of a word such as "error".
func (w word) failureSign() sign {
	if w.isCountOfNone() {
		return noSign
	}
	isLowerCase := w.text[0] >= 'a'
	// An indented "error handling" is the title of some tests.
	isTitle := isLowerCase && len(w.before) > 0 && isBlank(w.before) || endsWith(w.before, "## ")
	opensLine := w.isFirst && !isTitle
	isLevel := endsWith(w.before, "level=", `level":"`) // of a line in a structured log
	followsPlace := endsWith(w.before, ": ") && (string(w.text) == "error" || isBlank(w.after))
	isMarked := string(w.text) == "error" && w.followsProgram() || string(w.text) == "Error" && endsWith(w.before, "] ")
	if opensLine || isLevel || followsPlace || isMarked || w.isLabel() {
		return strongSign
	}
	return fairSign
}

// isCountOfNone reports whether the word is counted at zero, as in "0 failed",
// "FAIL:  0" and "ERROR SUMMARY: 0 errors".
func (w word) isCountOfNone() bool {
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

// classNameSign is the sign of a word such as KeyError or UserWarning, unless it names a test.
func (w word) classNameSign() sign {
	if len(w.text) <= len("Error") || startsWith(w.text, "Test", "test") {
		return noSign
	}
	isReported := startsWith(w.after, ":") || isBlank(w.after) || startsWith(w.after, ")") && isBlank(w.after[1:])
	switch {
	case endsWith(w.text, "Error", "Exception") && isReported:
		return strongSign
	case endsWith(w.text, "Error", "Exception"):
		return weakSign
	case endsWith(w.text, "Warning") && isReported:
		return warningSign
	}
	return noSign
}

// followsProgram reports whether the word is its line's second, after what may be a program's name, as in "npm warn".
func (w word) followsProgram() bool {
	name, found := bytes.CutSuffix(w.before, []byte{' '})
	isName := len(name) >= 3 && len(name) <= 4 && !slices.ContainsFunc(name, func(b byte) bool { return b-'a' >= 26 })
	return found && isName && !startsWith(name, "th", "any", "som", "with")
}

// isLabel reports whether the word stands out as the label of its line: in
// capitals, before a colon or a bracket, or in a column of its own.
func (w word) isLabel() bool {
	inCapitals := w.text[len(w.text)-1] < 'a'
	inColumn := endsWith(w.before, "  ") && startsWith(w.after, "  ")
	return inCapitals || inColumn || startsWith(w.after, ":", "):", "[", "]", "!")
}

func (w word) isLoud() bool {
	return w.text[len(w.text)-1] < 'a' || w.isLabel() && endsWith(w.text, "rror", "xception")
}

// isPartOfName reports whether the word belongs to a path, a flag or an
// identifier, as in error.c, -Werror=x and test_failure. The full name of an
// exception, such as java.io.IOException, is not that.
func (w word) isPartOfName() bool {
	if len(w.text) > len("Exception") && endsWith(w.before, ".") || endsWith(w.text[1:], "Error", "Exception") {
		return startsWith(w.after, "::", ".")
	}
	joinsBefore := endsWith(w.before, "/", "\\", "_", "-", ".", "=", "::") &&
		!endsWith(w.before, "..", "--", "==", "level=")
	joinsAfter := len(w.after) > 1 && startsWith(w.after, "/", "_", "-", ".", "=", "@") &&
		(isLetter(w.after[1]) || isDigit(w.after[1]))
	return joinsBefore || joinsAfter || startsWith(w.after, "::")
}

// isSource reports whether a line is source code, as tools echo it around a
// failure. The words in it report nothing.
func isSource(line []byte) bool {
	code := bytes.TrimRight(bytes.TrimLeft(line, " \t>"), " \t\r\n")
	if rest := bytes.TrimLeft(code, "0123456789 "); len(rest) < len(code) && startsWith(rest, "|", "│") {
		return true // after a line's number
	}
	if startsWith(code, "except ", "except:", "raise ", "throw ", "catch ", "} ", "return ", "def ", "func ", "fn ",
		"class ", "import ", "const ", "let ", "var ", "self.", "this.", "//", "/*", "#include", "#define", "#if") {
		return true
	}
	opensBlock := startsWith(code, "if ", "elif ", "for ", "while ", "with ") && endsWith(code, ":", "{", ")")
	isStatement := line[0] <= ' ' && endsWith(code, ");", ") {", "),", `")`)
	return opensBlock || isStatement && !bytes.Contains(code, []byte("rror: "))
}

// isFrame reports whether a line is a frame of a stack trace.
func isFrame(line []byte, r reading) bool {
	if r.hasPlace && r.sign != strongSign && bytes.Contains(line, []byte(":in ")) {
		return true
	}
	text := bytes.TrimLeft(line, " \t│|")
	if len(text) == len(line) && !startsWith(text, "#") || r.sign == strongSign {
		return false
	}
	if startsWith(text, "at ") {
		return r.hasPlace || bytes.ContainsAny(text, "(/")
	}
	isNumbered := len(text) > 1 && text[0] == '#' && isDigit(text[1])
	return isNumbered || r.hasPlace && (line[0] == '\t' || startsWith(text, `File "`, "from ", "❯ "))
}

// libraryMarks are the folders and packages in which installed code usually is.
var libraryMarks = []string{
	"/usr/lib", "/usr/local/lib", "/usr/local/go/", "/usr/include/",
	"-packages", "/lib/python", `\Lib\`, "<frozen ", "node_modules", "node:", "/gems/", "/vendor/", "/pkg/mod/",
	"/rustc/", "/.cargo/", "/sysdeps/", ".so.", ".so+", ".so)",
	"at java", "at jdk.", "at sun.", "junit.", "org.gradle.",
	"org.springframework.", "org.apache.maven.", "com.google.", "at System.", "at Microsoft.",
}

// isInLibrary reports whether a frame is outside the project's own files.
func isInLibrary(frame []byte) bool {
	return slices.ContainsFunc(libraryMarks, func(mark string) bool { return bytes.Contains(frame, []byte(mark)) })
}

// reportsExit reports whether a line gives an exit code other than 0.
func reportsExit(line []byte) bool {
	_, rest, found := bytes.Cut(line, []byte("xit"))
	for _, filler := range []string{"ed", " with", " exit", " code", " status", ":", " "} {
		rest = bytes.TrimPrefix(rest, []byte(filler))
	}
	return found && len(rest) > 0 && isDigit(rest[0]) && rest[0] != '0'
}

// isTally reports whether a line counts results, as in "3 passed" or "tests: 12".
func isTally(line []byte) bool {
	const longestTally = 200
	if len(line) > longestTally {
		return false
	}
	afterCount, afterNoun := false, false
	for field := range bytes.FieldsSeq(line) {
		field = bytes.TrimFunc(field, unicode.IsPunct)
		isCount := len(field) > 0 && !slices.ContainsFunc(field, func(b byte) bool { return !isDigit(b) })
		isNoun := false
		var buffer wordBuffer
		switch string(buffer.lower(field)) {
		case "pass", "passed", "passing", "fail", "failed", "failing", "failures", "skipped",
			"tests", "examples", "errors", "warnings", "problems", "packages", "upgraded", "vulnerabilities":
			isNoun = true
		}
		if isNoun && afterCount || isCount && afterNoun {
			return true
		}
		afterCount = isCount
		afterNoun = isNoun
	}
	return false
}

// stems are three bytes from each of some signs. Each stem has a bit, which is
// set for its first byte in the first column, and so on, in either letter case.
type stems [256][3]uint64

const (
	strongStems = "err,fai,fat,pan,exc,cri,abo,ceb,seg,ot ,ot:,ned,e  ,\n! , ! ," +
		"0) ,1) ,2) ,3) ,4) ,5) ,6) ,7) ,8) ,9) ,✗,✘,✖,✕,❌,错,失,异,× ,●"
	warningStems = "war,dep,⚠,警"
)

// newStems returns the table for up to 64 stems, which are separated by commas.
func newStems(list string) *stems {
	table := new(stems)
	for bit, stem := range strings.Split(list, ",") {
		for column, b := range []byte(stem) {
			table[b][column] |= 1 << bit
			if isLetter(b) {
				table[b^0x20][column] |= 1 << bit
			}
		}
	}
	return table
}

// index returns that of a byte in the first line of text that may have one of the
// signs, or -1. It is far quicker than readLine, which therefore sees few of a
// huge text's lines.
func (table *stems) index(text []byte) int {
	if startsWith(text, "! ") { // no stem can say that this is the start of a line
		return 0
	}
	var oneByte, twoBytes uint64 // the stems that have matched so far
	for i, b := range text {
		columns := &table[b]
		if twoBytes&columns[2] != 0 {
			return i
		}
		twoBytes = oneByte & columns[1]
		oneByte = columns[0]
	}
	return -1
}
