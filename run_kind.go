package main

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// This file tells what kind of text an output is: something that was asked for,
// a document, or the log of some work. To take data for a log is far worse than
// the reverse, so what is in doubt is data.

// readingWords name programs and subcommands that print what their caller wants to read.
var readingWords = strings.Fields(`cat tac nl bat sed awk head tail less more grep egrep fgrep rg ag jq yq cut sort uniq
	diff show log logs blame man journalctl dmesg type findstr get-content gc select-string sls select-object`)

// readsOnPurpose reports whether a command's last pipeline has a reading word.
// Output that the caller has asked to read is never taken for a log or a failure.
func readsOnPurpose(command string) bool {
	// A separator within quotes may be an argument's or a nested script's, so both readings count.
	for _, text := range []string{command, withoutQuoted(command)} {
		text = strings.TrimRight(strings.ReplaceAll(text, "&&", ";"), "; \t\r\n")
		pipeline := text[strings.LastIndexAny(text, ";\n")+1:]
		isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("|&<(){}`'\"", r) }
		words := strings.FieldsFunc(pipeline, isSeparator)
		for i, word := range words {
			if i > 0 && (words[i-1] == "tee" || strings.HasSuffix(words[i-1], ">")) {
				continue // a file that is written, which is often called log
			}
			word = strings.TrimPrefix(word, `\`)
			if i == 0 || strings.Contains(word, "bin/") {
				word = word[strings.LastIndexByte(word, '/')+1:]
			}
			if slices.Contains(readingWords, strings.TrimSuffix(strings.ToLower(word), ".exe")) {
				return true
			}
		}
	}
	return false
}

// withoutQuoted returns a command with a blank in place of each quoted or escaped part.
func withoutQuoted(command string) string {
	return regexp.MustCompile(`(?s)\\.|'[^']*'|"(\\.|[^"\\])*"`).ReplaceAllString(command, " ")
}

// A makeup counts the sorts of lines in a text, blank ones aside.
type makeup struct {
	lines    int
	progress int // see progressPattern
	likely   int // see likelyProgressPattern
	quoted   int // source code, a diff, or what a search has found
	warning  int // a warning, or indented under one
}

func (m *makeup) countProgress(line []byte) {
	if progressPattern().Match(line) {
		m.progress++
	} else if likelyProgressPattern().Match(line) {
		m.likely++
	}
}

// makeupOf looks at a sample from all over a text. countOther gets each line that is neither quoted nor a warning.
func makeupOf(text *spool, countOther func(*makeup, []byte)) (m makeup) {
	const windows, windowSize = 16, 4 << 10
	step := text.size / windows
	var hunk diffHunk
	for n := range int64(windows) {
		inWarning := false
		for s, line := range segments(text, span{n * step, n*step + min(step, windowSize)}) {
			line = withoutLabel(line)
			inHunk := s.startsLine && hunk.holds(line)
			if !s.startsLine || isBlank(line) {
				continue
			}
			found := readLine(line).sign
			continues := inWarning && (line[0] <= ' ' || isSource(line))
			inWarning = found == warningSign || found == strongSign || continues
			m.lines++
			switch {
			case inWarning && !inHunk:
				m.warning++
			case inHunk, isQuoted(line):
				m.quoted++
			default:
				countOther(&m, line)
			}
		}
	}
	return m
}

// looksLikeDocument reports whether a text is source code, a diff or a manual
// page, whose words report nothing.
func looksLikeDocument(text *spool) bool {
	m := makeupOf(text, func(*makeup, []byte) {})
	title, _, _ := bytes.Cut(text.beginning(maxSegment), []byte{' '})
	isManual := regexp.MustCompile(`^[-\w.]+\(\d\w*\)$`).Match(title) // as in LS(1)
	return isManual || m.quoted*5 > m.lines && m.quoted > m.warning
}

// looksLikeLog reports whether a text is the progress of a build, a test run or
// an install. Its warnings aside, three lines in ten must tell of progress, or
// one if it ends with a verdict.
func looksLikeLog(text *spool) bool {
	m := makeupOf(text, (*makeup).countProgress)
	inTen := 3
	if endsWithVerdict(text) {
		inTen = 1
		m.progress += m.likely
	}
	return m.progress*10 > inTen*(m.lines-m.warning) && m.progress > 2*m.quoted && m.progress >= 3
}

func endsWithVerdict(text *spool) bool {
	parts := text.available()
	last := parts[len(parts)-1]
	for _, line := range segments(text, span{reachBack(text, last, reach{closingLines, 4 << 10}), last.end}) {
		if isTally(line) || readLine(line).sign == passSign && !bytes.ContainsAny(line, `,"`) {
			return true
		}
	}
	return false
}

// foundPattern matches the start of a line from grep: a file's name and a line's number.
var foundPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[^\s\d\[:][^\s:]*(:\d+:|\.\w+-\d+-)`)
})

// isQuoted reports whether a line seems to come from a file: as source code, or
// as diff and grep show it.
func isQuoted(line []byte) bool {
	isFound := foundPattern().Match(line)
	return isFound || isSource(line) || startsWith(line, "< ") || endsWith(line, ";\n", "{\n", "}\n")
}

// progressPattern matches the ways in which a step of a build, a test run or an
// install is announced, and which data hardly has.
var progressPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(strings.Join([]string{
		// A pass.
		`^[\s\d:\[|│-]*(ok|OK|PASS|✓|✔|√)[\s:]| PASSED\b|\.\.\. *(ok|Passed)\b|^\s*Successfully `,
		// What is being done, after any level, time or program's name: "Compiling a", "go: downloading b".
		`^(\s|=+>|--|[-\d:.,TZ]{8,}\s|\[[^\]]*\]|\[|#\d+ |INFO|DEBUG|LOG|[a-z]+: )*` +
			`((?i:compil|build|link|check|configur|generat|download|fetch|resolv|collect|select|prepar|unpack|extract|inflat|` +
			`(un)?install|process|copy|creat|remov|add|writ|read|load|pars|list|updat)ing:? |Setting up |` +
			`(Download|Install|Compil|Generat|[Rr]emov)ed |正在|已(删除|安装|下载|复制|创建))`,
		// A count or a name of steps: "[ 42%]", "[3/40]", "Step 3/9".
		`\[ *\d+(%|/\d+)\]|^Step \d+/\d+|^Get:\d+ |^=== RUN|^\[ RUN |^> Task `,
		// A command that a build has echoed.
		`^(\++ )?(\S*[/-])?(gcc|g\+\+|cc|c\+\+|clang\S*|libtool:|make\[\d+\]:|mkdir|install|cp|rm) `,
		`^ +[A-Z]{2,5} +\S+\.\w*o\s*$|^'.*' -> '`,
	}, "|"))
})

// likelyProgressPattern matches lines that tell of progress only in a text that
// ends with a verdict: any word in -ing, or how long a step took.
var likelyProgressPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\W*[A-Z][a-z]{2,}ing |[ (]\d+(\.\d+)? ?(ms|s)\)|\(\d+\.\d{3,}\)| \d+ms \(| \d+\.\d+ (s|sec)\s`)
})
