package main

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// This file has small text functions that are used throughout the program.

// indentOf returns the number of blank bytes at the start of line, or -1 if the whole line is
// blank.
func indentOf(line []byte) int {
	return slices.IndexFunc(line, func(b byte) bool { return b > ' ' })
}

// isBlank reports whether text has only spaces and the ASCII control characters below space, such
// as tab and newline.
func isBlank(text []byte) bool {
	return indentOf(text) < 0
}

// startsWith reports whether text starts with any of the prefixes.
func startsWith(text []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}

// endsWith reports whether text ends with any of the suffixes.
func endsWith(text []byte, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if len(text) >= len(suffix) && string(text[len(text)-len(suffix):]) == suffix {
			return true
		}
	}
	return false
}

// includes reports whether text contains any of the parts.
func includes(text []byte, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return bytes.Contains(text, []byte(part)) })
}

func isLetter(b byte) bool { return (b|0x20)-'a' < 26 }
func isDigit(b byte) bool  { return b-'0' < 10 }

// hasLetter reports whether text has a letter of any script.
func hasLetter(text []byte) bool {
	return bytes.ContainsFunc(text, unicode.IsLetter)
}

// completeUTF8Length returns the length of p without an incomplete last character.
func completeUTF8Length(p []byte) int {
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				return i
			}
			break
		}
	}
	return len(p)
}

// clip returns at most the first n bytes of text, without splitting a UTF-8 character.
func clip(text []byte, n int) []byte {
	if len(text) <= n {
		return text
	}
	return text[:completeUTF8Length(text[:n])]
}

func countNewlines(text []byte) int64 {
	return int64(bytes.Count(text, []byte{'\n'}))
}

// lastLineStart returns the offset after the last newline in text, or 0 if there is no newline.
func lastLineStart(text []byte) int {
	return bytes.LastIndexByte(text, '\n') + 1
}

// maxQuote is the largest number of bytes of a line, a command or a path that a message quotes.
const maxQuote = 240

// shorten returns text if it fits in size bytes. Otherwise it clips text to size bytes and adds an
// ellipsis.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return string(clip([]byte(text[:size+1]), size)) + "…"
}

// A writerFunc adapts a function to an io.Writer that never fails.
type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// oneLine returns the words of text, separated by single spaces.
func oneLine(text string) string {
	return strings.Join(strings.Fields(text), " ")
}

// dropMiddle returns a version of text that is small enough to keep in memory. The middle of a long
// text is replaced by a newline.
func dropMiddle(text string) string {
	const kept = 16 << 10 // bytes at each end
	if len(text) <= 2*kept {
		return text
	}
	return text[:kept] + "\n" + text[len(text)-kept:]
}

// lazyPattern returns a function that returns a regular expression matching any of the
// alternatives. The expression is compiled on first use, so that a run that does not need it starts
// sooner.
func lazyPattern(alternatives ...string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(strings.Join(alternatives, "|")) })
}

// lazyPrefixPattern is like lazyPattern, but each alternative matches only at the start of the
// text. That is much faster than a ^ in each alternative.
func lazyPrefixPattern(alternatives ...string) func() *regexp.Regexp {
	return lazyPattern(`^(?:` + strings.Join(alternatives, "|") + `)`)
}
