package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file applies control characters and escape sequences to a screen. It also defines the extra
// state that a screen has on a pseudo-terminal, such as the alternate screen.

// The size of a pseudo-terminal: wide enough for most tables, and small enough
// to return whole with every read.
const (
	terminalColumns = 120
	terminalRows    = 40
)

// A terminal is the state that a screen has only on a pseudo-terminal. On such a screen the
// cursor's column may equal terminalColumns, which means that the next character will wrap.
type terminal struct {
	top, bottom int  // the scroll region, both rows included
	wraps       bool // auto-wrap mode: text continues on the next row at the right edge
	inserting   bool // insert mode: new text moves the rest of the row to the right
	reversing   bool // new text is in reverse video; tracked only on the alternate screen
	charsets
	normalPage *page // the normal screen, saved while the alternate screen is shown; otherwise nil
	// savedCharsets is saved with the cursor, and normalCharsets on entering the alternate screen.
	savedCharsets, normalCharsets charsets

	*terminalInput
}

// setVideo applies the colour code seq. Of all text attributes, only reverse video is tracked:
// menus swap the foreground and background colours to show the selected item.
func (t *terminal) setVideo(seq *sequence) {
	const (
		reset      = 0
		reverse    = 7
		notReverse = 27

		// These are followed by 5 and a palette index, or by 2 and the red, green and blue values.
		foreground = 38
		background = 48
		underline  = 58
	)
	params := seq.params[:min(seq.last+1, maxParams)]
	for i := 0; i < len(params); i++ {
		switch params[i] {
		case reset, notReverse:
			t.reversing = false
		case reverse:
			t.reversing = true
		case foreground, background, underline:
			if i+1 < len(params) && params[i+1] == 2 {
				i += 2
			}
			i += 2
		}
	}
}

// A selection is the cursor position and the highlighted text on the alternate screen. Together
// they show what a full-screen program has selected.
type selection struct {
	row, column int      // the cursor's position, counted from 1
	reversed    []string // the text in reverse video, for each of the highlighted rows nearest to the cursor
}

// maxReversedRows is the largest number of highlighted rows in a selection. It is enough for a
// title, a menu's selected item and a status line.
const maxReversedRows = 3

// selection returns the current selection, or nil if the alternate screen is not shown. It leaves
// out the rows that have a secret, since quoting a highlighted part of a secret would reveal that part.
func (c *cleaner) selection() *selection {
	s := c.screen
	if !s.onAlternate() {
		return nil
	}
	var rows []int
	for y, r := range s.rows {
		isHighlighted := r.reversed != nil && !isBlank(r.reversed.text)
		if isHighlighted && c.masker.secrets.mask(string(r.text)) == string(r.text) {
			rows = append(rows, y)
		}
	}
	for len(rows) > maxReversedRows { // drop the row that is farthest from the cursor
		if s.y-rows[0] > rows[len(rows)-1]-s.y {
			rows = rows[1:]
		} else {
			rows = rows[:len(rows)-1]
		}
	}
	found := &selection{row: s.y + 1, column: min(s.x+1, terminalColumns)}
	for _, y := range rows {
		found.reversed = append(found.reversed, oneLine(string(s.rows[y].reversed.text)))
	}
	return found
}

// charsets records which of a terminal's two character sets is in use, and whether each set shows
// letters as line-drawing characters.
type charsets struct {
	lineDrawing [2]bool // for the character sets G0 and G1
	inUse       byte    // 0 for G0, and 1 for G1
}

// newTerminal returns a terminal in its reset state, and calls input.cursorKeys with the initial mode.
func newTerminal(input *terminalInput) *terminal {
	const applicationKeys = false // a terminal starts with the ordinary cursor keys
	input.cursorKeys(applicationKeys)
	return &terminal{bottom: terminalRows - 1, wraps: true, terminalInput: input}
}

// onAlternate reports whether the alternate screen is shown. A pipe has none.
func (s *screen) onAlternate() bool {
	return s.tty != nil && s.tty.normalPage != nil
}

// enterAlternate saves the normal page and switches to a blank alternate screen, as full-screen
// programs request. It does nothing if the alternate screen is already shown.
func (s *screen) enterAlternate() {
	if s.onAlternate() {
		return
	}
	normal := s.page
	s.tty.normalPage = &normal
	s.tty.normalCharsets = s.tty.charsets
	s.rows = s.blankPage()
}

// leaveAlternate restores the normal page, if the alternate screen is shown. The text of the
// alternate screen is dropped, unless the program is being stopped.
func (s *screen) leaveAlternate() {
	if !s.onAlternate() {
		return
	}
	if s.stopping != nil && s.stopping() { // the program is leaving because we stop it; this screen was its output
		s.printNew(s.printer)
	}
	s.discard(s.rows...)
	s.page = *s.tty.normalPage
	s.tty.charsets = s.tty.normalCharsets
	s.tty.normalPage = nil
	s.tty.reversing = false
}

// putWrapping is put for a terminal, where text wraps at the right edge.
func (s *screen) putWrapping(text []byte) {
	t := s.tty
	s.hasShownText = s.hasShownText || !isBlank(text)
	if t.lineDrawing[t.inUse] {
		text = drawLines(text)
	}
	for len(text) > 0 {
		r := s.cursorRow()
		if len(r.text) > maxRowBytes { // full of combining marks, which fill no cells
			s.wrap()
			if s.cursorRow() == r {
				r.eraseFrom(0)
			}
			continue
		}
		piece := r.nextPiece(clip(text, terminalColumns*utf8.UTFMax))
		n, end := fit(piece, s.x, terminalColumns)
		switch {
		case len(piece) == 0:
			s.tab()
			text = text[1:]
		case n > 0:
			if t.inserting && end > s.x {
				s.insertCells(end - s.x)
			}
			if t.reversing {
				if r.reversed == nil {
					r.reversed = new(row)
				}
				r.reversed.write(s.x, piece[:n])
			} else if r.reversed != nil {
				r.reversed.erase(s.x, end-s.x)
			}
			s.x = r.write(s.x, piece[:n])
			text = text[n:]
		case t.wraps:
			s.wrap()
		default: // auto-wrap is off, so overwrite the end of the row
			s.x--
		}
	}
}

// tab moves to the next tab stop. At the end of a row it is also kept as a tab
// in the text.
func (s *screen) tab() {
	r := s.cursorRow()
	stop := nextTab(s.x)
	if stop < terminalColumns && r.seek(s.x) {
		r.write(s.x, []byte{'\t'})
	}
	s.x = max(s.x, min(stop, terminalColumns-1))
}

// wrap continues the cursor's line at the start of the next row.
func (s *screen) wrap() {
	s.cursorRow().wrapped = true
	s.x = 0
	s.index()
}

// index moves the cursor down one row, or scrolls if the cursor is at the bottom of the scroll
// region. DEC terminals call this function Index (IND).
func (s *screen) index() {
	if s.y == s.tty.bottom {
		s.scrollUp(1)
	}
	s.moveDown(1)
}

// scrollUp scrolls the scroll region up n rows. Rows that leave by the top of the normal screen are
// printed, just as a real terminal keeps them in its scrollback.
func (s *screen) scrollUp(n int) {
	t := s.tty
	for range min(n, t.bottom+1-t.top) {
		if t.top == 0 && !s.onAlternate() {
			s.printer.printRow(s.rows[0], s.continuation(0))
		}
		s.shiftRegion(t.top, -1)
	}
}

// shiftRegion moves the rows from first to the bottom of the scroll region down n rows, or up if n
// is negative. Rows that are pushed out are lost, and blank rows fill the gap.
func (s *screen) shiftRegion(first, n int) {
	if first < s.tty.top || first > s.tty.bottom {
		return
	}
	rows := s.rows[first : s.tty.bottom+1]
	if n > 0 { // shifting down is shifting up with the rows in reverse order
		slices.Reverse(rows)
		defer slices.Reverse(rows)
	}
	n = min(max(n, -n), len(rows))
	s.discard(rows[:n]...)
	kept := copy(rows, rows[n:])
	copy(rows[kept:], s.blankRows(n))
}

// drawLines converts text from the DEC special graphics set to UTF-8. For example, lqk becomes ┌─┐.
func drawLines(text []byte) []byte {
	graphics := []rune(" ◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·") // for '_' to '~'
	return bytes.Map(func(char rune) rune {
		if '_' <= char && char <= '~' {
			return graphics[char-'_']
		}
		return char
	}, text)
}

// control applies a control character. A character that has no effect on a screen is kept as text,
// except for BEL and DEL, which are dropped.
func (s *screen) control(b byte) {
	switch b {
	case bell, deleteByte:
	case shiftOut, shiftIn:
		if s.tty != nil {
			s.tty.inUse = 0
			if b == shiftOut {
				s.tty.inUse = 1
			}
		}
	case '\r':
		if s.previous != didReturn {
			s.columnBeforeCR = s.x
		}
		s.moveToColumn(0)
		s.previous = didReturn
	case '\b':
		s.moveLeft(1)
		s.previous = didBackspace
	case 0:
		s.write([]byte("␀")) // a real NUL breaks some clients
	default:
		s.write([]byte{b}) // it may separate data
	}
}

// moveLeft moves the cursor n columns to the left, and stops at the first column.
func (s *screen) moveLeft(n int) {
	s.moveToColumn(s.x) // back onto the screen, if the last column was written
	s.moveToColumn(s.x - n)
}

// escape applies an escape sequence that is neither a control sequence nor a string, such as ESC 7.
// A sequence that is not listed changes no text, and is dropped.
func (s *screen) escape(seq *sequence) {
	s.previous = didOther
	if seq.intermediate != 0 {
		if s.tty != nil && (seq.intermediate == '(' || seq.intermediate == ')') {
			s.tty.lineDrawing[seq.intermediate-'('] = seq.final == '0'
		}
		return
	}
	switch seq.final {
	case '7':
		s.saveCursor()
	case '8':
		s.restoreCursor()
	case 'D': // index
		x := s.x
		s.lineFeed()
		s.moveToColumn(x)
	case 'E': // next line
		s.lineFeed()
		s.moveToColumn(0)
	case 'M': // reverse index
		if s.tty != nil && s.y == s.tty.top {
			s.shiftRegion(s.y, 1)
		} else {
			s.moveUp(1)
		}
	case 'c': // reset
		if s.tty != nil {
			s.leaveAlternate()
			s.tty = newTerminal(s.tty.terminalInput)
		}
		s.clear()
		s.moveTo(0, 0)
	}
}

// saveCursor records the cursor's position, and a terminal's character sets, for restoreCursor.
func (s *screen) saveCursor() {
	s.saved.x = s.x
	s.saved.y = s.y
	s.saved.set = true
	if s.tty != nil {
		s.tty.savedCharsets = s.tty.charsets
	}
}

// csi applies a control sequence: ESC [, parameters, and a final byte that names the function. A
// function that is not listed, such as most modes, changes no text, and is dropped.
func (s *screen) csi(seq *sequence) {
	if seq.final == 'm' {
		if s.onAlternate() && seq.private == 0 && seq.intermediate == 0 {
			s.tty.setVideo(seq)
		}
		return // leave s.previous unchanged, to agree with the parser's fast path, which skips colour codes
	}
	previous := s.previous
	s.previous = didOther
	if s.tty != nil {
		s.terminalCSI(seq)
	} else if seq.private == '?' && (seq.final == 'h' || seq.final == 'l') && isAlternateMode(seq.params[0]) {
		s.wantsAlternate = seq.final == 'h'
	}
	if seq.private != 0 || seq.intermediate != 0 {
		return
	}
	r := s.cursorRow()
	mode := seq.params[0]
	n := max(seq.params[0], 1) // as a count or a position, the parameter is 1 if left out
	switch seq.final {
	case 'A':
		s.moveUp(n)
	case 'B', 'e':
		s.moveDown(n)
	case 'C', 'a': // right
		s.moveToColumn(s.x + n)
	case 'D':
		s.moveLeft(n)
	case 'E': // to the start of a row below
		s.x = 0
		s.moveDown(n)
	case 'F': // to the start of a row above
		s.x = 0
		s.moveUp(n)
	case 'G', '`': // to a column
		s.moveToColumn(n - 1)
	case 'I': // forward by tab stops
		s.moveToColumn((s.x/tabWidth + n) * tabWidth)
	case 'Z': // back by tab stops
		s.moveToColumn(nextTab(s.x-1) - n*tabWidth)
	case 'H', 'f': // to a row and a column
		s.moveAbsolute(max(seq.params[1], 1)-1, n-1)
		if s.x == 0 && s.y == 0 {
			s.previous = didHome
		}
	case 'd': // to a row
		s.moveAbsolute(s.x, n-1)
	case 's':
		s.saveCursor()
	case 'u':
		s.restoreCursor()
	case 'J':
		s.eraseInDisplay(mode, previous)
	case 'K':
		s.eraseInLine(mode)
	case 'X': // erase cells
		r.erase(s.x, n)
	case 'P': // delete cells
		r.shift(s.x, n, 0)
	case '@':
		s.insertCells(n)
	case 'L':
		s.insertRows(n)
	case 'M':
		s.deleteRows(n)
	case 'b':
		s.repeat(n)
	}
}

// The modes of Erase in Line (ESC [ K) and Erase in Display (ESC [ J), relative to the cursor.
const (
	eraseAfter = iota
	eraseBefore
	eraseAll
)

// eraseInLine erases the cursor's row after the cursor, before it, or entirely, as mode says. The
// cursor does not move.
func (s *screen) eraseInLine(mode int) {
	switch mode {
	case eraseAfter:
		s.eraseToEnd(s.x, s.y)
	case eraseBefore:
		s.cursorRow().erase(0, s.x+1)
	case eraseAll:
		s.eraseToEnd(0, s.y)
	}
}

// eraseInDisplay erases the screen after the cursor, before it, or entirely, as mode says. Erasing
// the entire screen goes through clear, so that the text is not lost. previous is the action just
// before this sequence.
func (s *screen) eraseInDisplay(mode int, previous lastAction) {
	erasesFromHome := mode == eraseAfter && previous == didHome && s.tty != nil
	switch {
	case mode == eraseAll, erasesFromHome: // the two ways to clear
		s.clear()
	case mode == eraseAfter:
		s.eraseInLine(mode)
		s.cursorRow().ended = false
		s.eraseRows(s.y+1, len(s.rows))
	case mode == eraseBefore && s.tty != nil:
		s.eraseInLine(mode)
		s.eraseRows(0, s.y)
	}
}

// The parameters of the modes and the queries that a terminal acts on.
const (
	ansiInsertMode = 4 // ESC [ 4 h

	decCursorKeys = 1 // ESC [ ? 1 h
	decAutoWrap   = 7
	// Programs ask for the alternate screen by three numbers, which are treated alike.
	decAlternate        = 47
	decAlternateCleared = 1047
	decAlternateSaved   = 1049

	queryDeviceStatus   = 5 // ESC [ 5 n
	queryCursorPosition = 6
)

// terminalCSI applies the control sequences that work only on a terminal: scrolling, modes and
// queries.
func (s *screen) terminalCSI(seq *sequence) {
	t := s.tty
	first := seq.params[0]
	n := max(first, 1)
	// The name of ESC [ ? 25 h is "?h". A sequence with an intermediate byte matches no case.
	switch strings.TrimLeft(string([]byte{seq.intermediate, seq.private, seq.final}), "\x00") {
	case "r": // set the scroll region
		bottom := min(cmp.Or(seq.params[1], terminalRows), terminalRows)
		if n < bottom {
			t.top = n - 1
			t.bottom = bottom - 1
			s.moveTo(0, 0)
		}
	case "S": // scroll up
		s.scrollUp(n)
	case "T": // scroll down
		s.shiftRegion(t.top, n)
	case "h", "l": // set or reset an ANSI mode
		if first == ansiInsertMode {
			t.inserting = seq.final == 'h'
		}
	case "?h", "?l": // set or reset DEC private modes
		for _, mode := range seq.params[:maxParams] {
			s.setMode(mode, seq.final == 'h')
		}
	case "n": // status query
		if first == queryDeviceStatus {
			t.answer("\x1b[0n") // in working order
		} else if first == queryCursorPosition {
			t.answer(fmt.Sprintf("\x1b[%d;%dR", s.y+1, min(s.x+1, terminalColumns)))
		}
	case "c": // query for the terminal's type
		if first == 0 {
			t.answer("\x1b[?1;2c") // a VT100
		}
	case ">c": // query for the terminal's version
		if first == 0 && seq.last == 0 { // not the echo of our own answer
			t.answer("\x1b[>0;0;0c") // version 0, so that the program asks nothing more
		}
	}
}

// setMode turns one of DEC's private modes on or off. The screen must be a terminal's.
func (s *screen) setMode(mode int, on bool) {
	switch {
	case mode == decCursorKeys:
		s.tty.cursorKeys(on)
	case mode == decAutoWrap:
		s.tty.wraps = on
	case isAlternateMode(mode):
		if on {
			s.enterAlternate()
		} else {
			s.leaveAlternate()
		}
	}
}

func isAlternateMode(mode int) bool {
	return mode == decAlternate || mode == decAlternateCleared || mode == decAlternateSaved
}
