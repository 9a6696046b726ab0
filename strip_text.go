package main

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// This file has the small functions on text that every family uses.

// indentOf returns how many blanks a line starts with, or -1 if it has nothing else.
func indentOf(line []byte) int {
	return slices.IndexFunc(line, func(b byte) bool { return b > ' ' })
}

// isBlank reports whether text has nothing but spaces and the controls below them.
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

func isLetter(b byte) bool { return (b|0x20)-'a' < 26 }
func isDigit(b byte) bool  { return b-'0' < 10 }

// wholeCharacters returns the length of p without an incomplete last character.
func wholeCharacters(p []byte) int {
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

// clip returns at most the first n bytes of text, ending between characters.
func clip(text []byte, n int) []byte {
	if len(text) <= n {
		return text
	}
	return text[:wholeCharacters(text[:n])]
}

func countNewlines(text []byte) int64 {
	return int64(bytes.Count(text, []byte{'\n'}))
}

// lineStart returns where the last, unfinished line of text begins.
func lineStart(text []byte) int {
	return bytes.LastIndexByte(text, '\n') + 1
}

// maxQuote is the most bytes of a line, a command or a path that we quote.
const maxQuote = 240

// shorten returns text, or its first size bytes and an ellipsis.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return string(clip([]byte(text[:size+1]), size)) + "…"
}

// A writerFunc is an io.Writer that cannot fail.
type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// oneLine returns text with one space between its words.
func oneLine(text string) string {
	return strings.Join(strings.Fields(text), " ")
}

// abridge returns a copy of text that is small enough to keep: a long text loses its middle.
func abridge(text string) string {
	const kept = 16 << 10 // of each end
	if len(text) <= 2*kept {
		return text
	}
	return text[:kept] + "\n" + text[len(text)-kept:]
}

// lazyPattern returns a regular expression that matches any of the alternatives.
// It is compiled at its first use, so that a quick command does not pay for it.
func lazyPattern(alternatives ...string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(strings.Join(alternatives, "|")) })
}
