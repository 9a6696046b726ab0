package main

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file finds the odd lines in a uniform list, such as four sick pods among 700, or an error
// in a language whose keywords we do not know. A line is odd if it has a plain word that is rare
// in the text, while the lines around it have none.

const (
	// minUniform is how many ordinary lines must surround an odd line.
	minUniform = 16
	// A word is rare if it is in at most one of rareShare lines, and is used at most maxRareCount times.
	rareShare    = 32
	maxRareCount = 32
	// maxOddLines is how many odd lines are shown, and how many can be adjacent.
	maxOddLines = 8
)

// wordCounts counts words by their hash, in a fixed amount of memory.
type wordCounts [1 << 17]uint16

// of returns the count of a word, which it may share with other words.
func (counts *wordCounts) of(word uint32) *uint16 {
	return &counts[word>>15]
}

// add counts one use of a word, and returns its new count.
func (counts *wordCounts) add(word uint32) int {
	count := counts.of(word)
	*count = min(*count+1, math.MaxUint16-1)
	return int(*count)
}

// visitPlainWords calls visit with the hash of each plain word in line. Names and numbers, such as
// web-7f9c, src/a.c and 12ms, are not plain words, since they differ in every line of a list.
func visitPlainWords(line []byte, visit func(word uint32)) {
	var word uint32
	isPlain := true
	for i, b := range line {
		isLast := i+1 == len(line) || line[i+1] <= ' '
		switch {
		case isLetter(b), b >= utf8.RuneSelf:
			word = mixHash(word, uint32(b))
		case b <= ' ', strings.IndexByte(`,"=|`, b) >= 0, b == ':' && isPlain, isLast && !isDigit(b):
			if isPlain && word != 0 {
				visit(word)
			}
			word = 0
			isPlain = true
		default:
			isPlain = false
		}
	}
}

// An oddRun is a few adjacent lines that have rare words.
type oddRun struct {
	lines         []span
	rarity        float64 // the sum of 1/count over their rare words, but at most 1 for a line
	before, after int     // how many ordinary lines are on each side
}

// uniformity says how uniform the list around the run is. A run at the edge of a list counts less.
func (r oddRun) uniformity() int {
	return min(r.before+r.after, 4*min(r.before, r.after)+minUniform)
}

func (r oddRun) strength() float64 {
	return math.Sqrt(float64(r.uniformity())) * r.rarity / float64(len(r.lines))
}

// findOddLines returns the odd lines in parts, the oddest first.
func (e *excerpter) findOddLines(parts []span) (odd []span) {
	counts := new(wordCounts)
	total := 0
	for _, text := range e.lines(parts, chunkSize) {
		visitPlainWords(e.trimLabel(text), func(word uint32) { counts.add(word) })
		total++
	}
	rare := uint16(min(total/rareShare, maxRareCount))
	var best []oddRun
	var run oddRun
	endRun := func() {
		if len(run.lines) > 0 && len(run.lines) <= maxOddLines && run.uniformity() >= minUniform {
			best = append(best, run)
			slices.SortStableFunc(best, func(a, b oddRun) int { return cmp.Compare(b.strength(), a.strength()) })
			best = best[:min(len(best), maxOddLines)]
		}
		run = oddRun{before: run.after}
	}
	for line, text := range e.lines(parts, chunkSize) {
		var rarity float64
		visitPlainWords(e.trimLabel(text), func(word uint32) {
			if count := *counts.of(word); count <= rare {
				rarity += 1 / float64(count)
			}
		})
		switch {
		case string(text) == "\n":
		case rarity == 0, len(text) > longLine, isSource(text):
			run.after++
		default:
			if run.after > 0 {
				endRun()
			}
			if len(run.lines) <= maxOddLines {
				run.lines = append(run.lines, line)
			}
			run.rarity += min(rarity, 1)
		}
	}
	endRun()
	for _, run := range best {
		odd = append(odd, run.lines...)
	}
	return odd[:min(len(odd), maxOddLines)]
}
