package main

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"
)

// maxRowBytes is the longest row that can be rewritten. It bounds both the
// memory of a screen and the cost of one edit.
const maxRowBytes = 16 << 10

// A row is one line of a screen. It is kept as the bytes that were written, not
// as cells, so text that is never overwritten comes out exactly as it went in.
type row struct {
	text []byte

	// The place of the last edit, so that the next need not count from the
	// start: text[:offset] fills column cells.
	offset, column int

	overwritten bool // some text was replaced or erased
	ended       bool // a line feed left it
	wrapped     bool // its line goes on in the next row
	frozen      bool // it grew too long, and what it held then has been passed on
	number      int  // on a pipe, what an absolute move called it

	shown     showing // how much of it the reader has had,
	shownText []byte  // and what it said then
	redrawn   bool    // some of that has since been replaced or erased
}

// markEdit records that the text from an offset on was replaced or erased.
func (r *row) markEdit(offset int) {
	r.overwritten, r.redrawn = true, r.redrawn || offset < len(r.shownText)
}

// reset empties the row, keeping its memory.
func (r *row) reset() {
	*r = row{text: r.text[:0], shownText: r.shownText[:0]}
}

// visible returns the text as it is reported.
func (r *row) visible() []byte {
	if r.overwritten && !r.wrapped {
		return trimBlanks(r.text)
	}
	return r.text
}

func trimBlanks(text []byte) []byte {
	return bytes.TrimRight(text, " \t")
}

// seek moves the row's place to column x, or to the start of the character that
// covers it, or to the row's end. It reports whether that is the end.
func (r *row) seek(x int) (atEnd bool) {
	if x != r.column || r.offset < len(r.text) { // most often it is there already
		r.travel(x)
	}
	return r.offset == len(r.text)
}

func (r *row) travel(x int) {
	if x < r.column/2 {
		r.offset, r.column = 0, 0
	}
	for r.column > x {
		char, size := utf8.DecodeLastRune(r.text[:r.offset])
		if char == '\t' { // it has no width when read backwards
			r.offset, r.column = 0, 0
			break
		}
		r.offset, r.column = r.offset-size, r.column-cellWidth(char)
	}
	if r.offset < len(r.text) {
		n, column := fit(r.text[r.offset:], r.column, x)
		r.offset, r.column = r.offset+n, column
	}
}

// split makes a character start at column x and returns its offset. A wide
// character or a tab that lies across x becomes spaces, as does a gap before x.
func (r *row) split(x int) int {
	atEnd := r.seek(x)
	if r.column == x {
		return r.offset
	}
	size, end := 0, x
	if !atEnd {
		_, size = utf8.DecodeRune(r.text[r.offset:])
		_, end = fit(r.text[r.offset:r.offset+size], r.column, math.MaxInt)
	}
	r.text = slices.Replace(r.text, r.offset, r.offset+size, spaces(end-r.column)...)
	r.seek(x)
	return r.offset
}

// write puts text at column x and returns the column after it. Only text that
// goes at the row's end may hold a tab.
func (r *row) write(x int, text []byte) int {
	start := r.split(x)
	_, end := fit(text, x, math.MaxInt)
	if !r.seek(end) {
		r.split(end)
	}
	if r.offset > start {
		r.markEdit(start)
	}
	if r.offset == len(r.text) {
		r.text = append(r.text[:start], text...)
	} else {
		r.text = slices.Replace(r.text, start, r.offset, text...)
	}
	r.offset, r.column = start+len(text), end
	return end
}

// redraw is a fast write at column 0 for a progress bar's next frame: ASCII that
// covers the whole row. It reports false, and does nothing, for any other text.
func (r *row) redraw(text []byte) bool {
	if len(r.text) == 0 || r.offset < len(r.text) || r.column > len(text) || len(text) > maxRowBytes/2 ||
		asciiLength(r.text[:1]) == 0 || asciiLength(text) < len(text) {
		return false
	}
	r.text = append(r.text[:0], text...)
	r.offset, r.column = len(text), len(text)
	r.markEdit(0)
	return true
}

// eraseFrom erases from column x to the end.
func (r *row) eraseFrom(x int) {
	switch {
	case x == 0 && len(r.text) > 0:
		r.text, r.offset, r.column = r.text[:0], 0, 0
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
	if r.seek(x + n) {
		r.eraseFrom(x)
	} else {
		r.write(x, spaces(n))
	}
}

// shift deletes remove cells at column x and inserts insert blank ones.
func (r *row) shift(x, remove, insert int) {
	if r.seek(x + remove) {
		if remove > 0 {
			r.eraseFrom(x)
		}
		return
	}
	// What moves must keep its width, and a tab would not.
	if bytes.IndexByte(r.text, '\t') >= 0 {
		r.text, r.offset, r.column = expandTabs(r.text), 0, 0
	}
	start := r.split(x)
	end := r.split(x + remove)
	r.text = slices.Replace(r.text, start, end, spaces(insert)...)
	r.offset, r.column = start, x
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

// piece returns the start of text, without a tab, that surely fits in the row;
// near the limit, that is one character. So the limit is met at the same
// character however the text was split.
func (r *row) piece(text []byte) []byte {
	const slack = 2 * terminalColumns // for the spaces that split adds
	_, first := utf8.DecodeRune(text)
	text = clip(text, max(first, maxRowBytes-slack-len(r.text)))
	if tab := bytes.IndexByte(text, '\t'); tab >= 0 {
		return text[:tab]
	}
	return text
}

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
		column, text = nextTab(column), after
	}
}

func spaces(n int) []byte {
	return bytes.Repeat([]byte{' '}, n)
}
