package main

import (
	"bytes"
	"math"
	"math/bits"
	"slices"
	"unicode"
	"unicode/utf8"
)

// This file defines a row of the screen, and edits its text by column. It also measures how many
// cells a character fills.

// maxRowBytes is the size of the longest row that can be rewritten. It bounds both the memory of a
// screen and the cost of one edit.
const maxRowBytes = 16 << 10

// A row is one line of a screen. It is kept as the bytes that were written, not
// as cells, so text that is never overwritten comes out exactly as it went in.
type row struct {
	text []byte

	// offset and column are the row's position: text[:offset] fills column cells. The position
	// stays at the last edit, so that the next edit need not count cells from the start of the row.
	offset, column int

	overwritten bool // some text was replaced or erased
	ended       bool // the cursor left the row by a line feed
	wrapped     bool // the line continues in the next row
	tooLong     bool // the row outgrew maxRowBytes, and its text up to then has been printed
	old         bool // nothing was written to the row since markAlternateRowsOld
	number      int  // on a pipe, the row number (from 1) that an absolute move gave the row; otherwise 0

	// reversed is a copy of the row in which only the cells in reverse video have their text. It is
	// nil until the row has such a cell, which it can only on the alternate screen.
	reversed *row

	shown shownRow // what has been printed of the row
}

// markEdit records that the text from an offset on was replaced or erased.
func (r *row) markEdit(offset int) {
	r.overwritten = true
	if offset < len(r.shown.text) {
		r.shown.redrawn = true
	}
}

// setPosition records that text[:offset] fills column cells.
func (r *row) setPosition(offset, column int) {
	r.offset = offset
	r.column = column
}

// reset empties the row, keeping its memory.
func (r *row) reset() {
	*r = row{text: r.text[:0], shown: shownRow{text: r.shown.text[:0]}}
}

// visible returns the text to print for the row. An overwritten row loses its trailing blanks,
// unless its line continues in the next row.
func (r *row) visible() []byte {
	if r.overwritten && !r.wrapped {
		return trimBlanks(r.text)
	}
	return r.text
}

// trimBlanks returns text without the spaces and tabs at its end.
func trimBlanks(text []byte) []byte {
	return bytes.TrimRight(text, " \t")
}

// seek moves the row's position to column x. If a character spans x, it stops at the start of that
// character; if the row is shorter than x, it stops at the end. It reports whether the new position
// is the end of the row.
func (r *row) seek(x int) (atEnd bool) {
	if x != r.column || r.offset < len(r.text) { // usually the position is already right
		r.seekByCounting(x)
	}
	return r.offset == len(r.text)
}

// seekByCounting is the slow part of seek. It counts cells from the row's current position, or from
// the row's start.
func (r *row) seekByCounting(x int) {
	if x < r.column/2 { // the start is nearer
		r.setPosition(0, 0)
	}
	for r.column > x {
		char, size := utf8.DecodeLastRune(r.text[:r.offset])
		if char == '\t' { // a tab's width depends on the text before it, so count from the start
			r.setPosition(0, 0)
			break
		}
		r.setPosition(r.offset-size, r.column-cellWidth(char))
	}
	n, column := fit(r.text[r.offset:], r.column, x)
	r.setPosition(r.offset+n, column)
}

// split ensures that a character starts at column x, and returns the offset of that column. A wide
// character or a tab that spans x is replaced by spaces. A row that ends before x is padded with
// spaces.
func (r *row) split(x int) int {
	atEnd := r.seek(x)
	if r.column == x {
		return r.offset
	}
	size := 0 // the size in bytes of the character that spans x
	end := x  // the column up to which spaces are needed
	if !atEnd {
		_, size = utf8.DecodeRune(r.text[r.offset:])
		_, end = fit(r.text[r.offset:r.offset+size], r.column, math.MaxInt)
	}
	r.text = slices.Replace(r.text, r.offset, r.offset+size, spaces(end-r.column)...)
	r.seek(x)
	return r.offset
}

// write puts text at column x and returns the column after it. text may contain a tab only if it is
// written at the end of the row.
func (r *row) write(x int, text []byte) int {
	r.old = false
	start := r.split(x)
	_, end := fit(text, x, math.MaxInt)
	if !r.seek(end) {
		r.split(end)
	}
	if r.offset > start {
		r.markEdit(start)
	}
	r.text = slices.Replace(r.text, start, r.offset, text...)
	r.setPosition(start+len(text), end)
	return end
}

// maxFrameBytes is the size of the longest text that redraw accepts. It is well below maxRowBytes,
// so that a row near that limit always takes the ordinary path, through write.
const maxFrameBytes = maxRowBytes / 2

// redraw is a fast path of write at column 0, for the next frame of a progress bar. It accepts only
// ASCII text that covers the whole row. For any other text it does nothing and reports false.
func (r *row) redraw(text []byte) bool {
	// The row's width is known only if its position is at its end.
	coversRow := len(r.text) > 0 && r.offset >= len(r.text) && r.column <= len(text)
	if !coversRow || len(text) > maxFrameBytes {
		return false
	}
	if asciiLength(r.text[:1]) == 0 { // the row may start with a combining mark, which write would keep
		return false
	}
	if asciiLength(text) < len(text) {
		return false
	}
	r.text = append(r.text[:0], text...)
	r.setPosition(len(text), len(text))
	r.markEdit(0)
	return true
}

// eraseFrom erases from column x to the end.
func (r *row) eraseFrom(x int) {
	if r.reversed != nil {
		r.reversed.eraseFrom(x)
	}
	switch {
	case x == 0 && len(r.text) > 0:
		r.text = r.text[:0]
		r.setPosition(0, 0)
	case !r.seek(x):
		end := r.split(x)
		r.text = r.text[:end]
	default:
		return
	}
	r.wrapped = false
	r.markEdit(len(r.text))
}

// erase blanks n cells from column x.
func (r *row) erase(x, n int) {
	if r.reversed != nil {
		r.reversed.erase(x, n)
	}
	if r.seek(x + n) {
		r.eraseFrom(x)
	} else {
		r.write(x, spaces(n))
	}
}

// shift deletes remove cells at column x, and then inserts insert blank cells there. The rest of
// the row moves left or right.
func (r *row) shift(x, remove, insert int) {
	if r.reversed != nil {
		r.reversed.shift(x, remove, insert)
	}
	if r.seek(x + remove) {
		if remove > 0 {
			r.eraseFrom(x)
		}
		return
	}
	// The text that moves must keep its width, but a tab's width depends on its column.
	if includes(r.text, "\t") {
		r.text = expandTabs(r.text)
		r.setPosition(0, 0)
	}
	start := r.split(x)
	end := r.split(x + remove)
	r.text = slices.Replace(r.text, start, end, spaces(insert)...)
	r.setPosition(start, x)
	r.markEdit(start)
}

// characterBefore returns the character that covers column x-1, and its column.
func (r *row) characterBefore(x int) (char []byte, column int) {
	if x == 0 || r.seek(x-1) {
		return nil, x
	}
	_, size := utf8.DecodeRune(r.text[r.offset:])
	return r.text[r.offset : r.offset+size], r.column
}

// nextPiece returns a prefix of text that is sure to fit in the row, and that ends before the first
// tab. Near maxRowBytes the prefix is a single character, so that the limit is reached at the same
// character however the input was split.
func (r *row) nextPiece(text []byte) []byte {
	const slack = 2 * terminalColumns // for the spaces that split adds
	_, firstSize := utf8.DecodeRune(text)
	text = clip(text, max(firstSize, maxRowBytes-slack-len(r.text)))
	if tab := bytes.IndexByte(text, '\t'); tab >= 0 {
		return text[:tab]
	}
	return text
}

// expandTabs returns a copy of a row's text in which each tab is replaced by spaces up to the next
// tab stop.
func expandTabs(text []byte) []byte {
	var out []byte
	for column := 0; ; {
		before, after, found := bytes.Cut(text, []byte{'\t'})
		out = append(out, before...)
		if !found {
			return out
		}
		_, column = fit(before, column, math.MaxInt)
		out = append(out, spaces(nextTab(column)-column)...)
		column = nextTab(column)
		text = after
	}
}

func spaces(n int) []byte {
	return bytes.Repeat([]byte{' '}, n)
}

// fit measures how much of text fits between column and the column limit. It returns the number of
// bytes that fit, including any combining marks on the last character, and the column after them.
func fit(text []byte, column, limit int) (n, end int) {
	for n < len(text) {
		if b := text[n]; ' ' <= b && b < utf8.RuneSelf {
			if column >= limit {
				break
			}
			narrow := asciiLength(text[n : n+min(len(text)-n, limit-column)])
			n += narrow
			column += narrow
			continue
		}
		char, size := utf8.DecodeRune(text[n:])
		next := column + cellWidth(char)
		if char == '\t' {
			next = nextTab(column)
		}
		if next > limit {
			break
		}
		n += size
		column = next
	}
	return n, column
}

// asciiLength returns the length of the longest prefix of text whose bytes are all in the range
// from space to DEL.
func asciiLength(text []byte) int {
	for n := 0; ; n += 8 {
		word := firstEight(text[n:])
		// Subtracting a space from a smaller byte sets that byte's high bit. The borrow can corrupt
		// only later bytes, so the first byte that is flagged is always right.
		if others := ((word - ' '*eachByte) | word) & highBits; others != 0 {
			return n + bits.TrailingZeros64(others)/8
		}
	}
}

const tabWidth = 8

// nextTab returns the first tab stop after column.
func nextTab(column int) int {
	return column - column%tabWidth + tabWidth
}

// cellWidth returns how many cells a character fills.
func cellWidth(char rune) int {
	switch {
	case char < ' ':
		return 0
	case char < 0x300, 0x2500 <= char && char <= 0x25fc: // Latin; box drawing and blocks
		return 1
	case 0x4e00 <= char && char <= 0x9fff: // Han
		return 2
	case unicode.In(char, unicode.Mn, unicode.Me, unicode.Cf): // combining marks and format characters
		return 0
	case 0x1160 <= char && char <= 0x11ff: // Hangul vowels and final consonants, which join the letter before
		return 0
	}
	passed, _ := slices.BinarySearch(wideBounds, char+1)
	return 1 + passed%2 // a character is in a range if an odd number of bounds are at or below it
}

// wideBounds lists the ranges of Unicode 14's East Asian Wide and Fullwidth characters, in order. Each
// range is two numbers: its first character, and the character after its last. Ranges that are
// separated only by combining marks or unassigned code points are merged.
var wideBounds = []rune{
	0x1100, 0x1160, 0x231a, 0x231c, 0x2329, 0x232b, 0x23e9, 0x23ed, 0x23f0, 0x23f1,
	0x23f3, 0x23f4, 0x25fd, 0x25ff, 0x2614, 0x2616, 0x2648, 0x2654, 0x267f, 0x2680,
	0x2693, 0x2694, 0x26a1, 0x26a2, 0x26aa, 0x26ac, 0x26bd, 0x26bf, 0x26c4, 0x26c6,
	0x26ce, 0x26cf, 0x26d4, 0x26d5, 0x26ea, 0x26eb, 0x26f2, 0x26f4, 0x26f5, 0x26f6,
	0x26fa, 0x26fb, 0x26fd, 0x26fe, 0x2705, 0x2706, 0x270a, 0x270c, 0x2728, 0x2729,
	0x274c, 0x274d, 0x274e, 0x274f, 0x2753, 0x2756, 0x2757, 0x2758, 0x2795, 0x2798,
	0x27b0, 0x27b1, 0x27bf, 0x27c0, 0x2b1b, 0x2b1d, 0x2b50, 0x2b51, 0x2b55, 0x2b56,
	0x2e80, 0x303f, 0x3041, 0x3248, 0x3250, 0x4dc0, 0x4e00, 0xa4c7, 0xa960, 0xa97d,
	0xac00, 0xd7a4, 0xf900, 0xfada, 0xfe10, 0xfe6c, 0xff01, 0xff61, 0xffe0, 0xffe7,
	0x16fe0, 0x1b2fc, 0x1f004, 0x1f005, 0x1f0cf, 0x1f0d0, 0x1f18e, 0x1f18f, 0x1f191, 0x1f19b,
	0x1f200, 0x1f321, 0x1f32d, 0x1f336, 0x1f337, 0x1f37d, 0x1f37e, 0x1f394, 0x1f3a0, 0x1f3cb,
	0x1f3cf, 0x1f3d4, 0x1f3e0, 0x1f3f1, 0x1f3f4, 0x1f3f5, 0x1f3f8, 0x1f43f, 0x1f440, 0x1f441,
	0x1f442, 0x1f4fd, 0x1f4ff, 0x1f53e, 0x1f54b, 0x1f54f, 0x1f550, 0x1f568, 0x1f57a, 0x1f57b,
	0x1f595, 0x1f597, 0x1f5a4, 0x1f5a5, 0x1f5fb, 0x1f650, 0x1f680, 0x1f6c6, 0x1f6cc, 0x1f6cd,
	0x1f6d0, 0x1f6d3, 0x1f6d5, 0x1f6e0, 0x1f6eb, 0x1f6ed, 0x1f6f4, 0x1f6fd, 0x1f7e0, 0x1f7f1,
	0x1f90c, 0x1f93b, 0x1f93c, 0x1f946, 0x1f947, 0x1fa00, 0x1fa70, 0x1fb00, 0x20000, 0x3fffe,
}
