package main

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// This file says what each control and sequence does to a screen, and has the
// extra state of a screen behind a pseudo-terminal.

// The size of a pseudo-terminal: wide enough for most tables, and small enough
// to return whole with every read.
const (
	terminalColumns = 120
	terminalRows    = 40
)

// A terminal is the state that a screen has only behind a pseudo-terminal. The
// cursor's column may then be terminalColumns: the next character will wrap.
type terminal struct {
	top, bottom int // the scroll region, both rows included
	wraps       bool
	inserting   bool
	video       video // followed only on the alternate screen
	charsets
	normal *page // put aside while the alternate screen is shown
	// The character sets are saved with the cursor, and on entering the alternate screen.
	savedCharsets, normalCharsets charsets

	answer     func(string) // see cleanOptions
	cursorKeys func(bool)
}

// A video is how text stands out, as far as we follow that.
type video uint8

const (
	normalVideo video = iota
	reverseVideo
)

// after returns the video that a colour code leaves.
func (v video) after(seq *sequence) video {
	const (
		reset, reverse, notReverse = 0, 7, 27
		// These are followed by 5 and a colour's number, or by 2 and its three parts.
		foreground, background, underline = 38, 48, 58
	)
	params := seq.params[:min(seq.last+1, len(seq.params))]
	for i := 0; i < len(params); i++ {
		switch params[i] {
		case reset, notReverse:
			v = normalVideo
		case reverse:
			v = reverseVideo
		case foreground, background, underline:
			if i+1 < len(params) && params[i+1] == 2 {
				i += 2
			}
			i += 2
		}
	}
	return v
}

// A selection is where a person would look on the alternate screen.
type selection struct {
	row, column int      // of the cursor, from 1
	reversed    []string // the text in reverse video, of the rows nearest to the cursor
}

// maxReversedRows is enough for a title, a menu's choice and a status line.
const maxReversedRows = 3

// selection returns nil unless the alternate screen is shown. It quotes no row that isPrivate.
func (s *screen) selection(isPrivate func(row []byte) bool) *selection {
	if !s.onAlternate() {
		return nil
	}
	var rows []int
	for y, r := range s.rows {
		if r.reversedText() != "" && !isPrivate(r.text) {
			rows = append(rows, y)
		}
	}
	for len(rows) > maxReversedRows {
		if s.y-rows[0] > rows[len(rows)-1]-s.y {
			rows = rows[1:]
		} else {
			rows = rows[:len(rows)-1]
		}
	}
	found := &selection{row: s.y + 1, column: min(s.x+1, terminalColumns)}
	for _, y := range rows {
		found.reversed = append(found.reversed, s.rows[y].reversedText())
	}
	return found
}

// charsets says whether letters are letters, or draw lines.
type charsets struct {
	lineDrawing [2]bool // for the character sets G0 and G1
	shifted     bool    // G1 is in use
}

// drawsLines reports whether the character set in use is the one that draws lines.
func (c charsets) drawsLines() bool {
	if c.shifted {
		return c.lineDrawing[1]
	}
	return c.lineDrawing[0]
}

// newTerminal returns a terminal as it is after a reset, and tells cursorKeys so.
// Either function may be nil.
func newTerminal(answer func(string), cursorKeys func(bool)) *terminal {
	if answer == nil {
		answer = func(string) {}
	}
	if cursorKeys == nil {
		cursorKeys = func(bool) {}
	}
	const applicationKeys = false // a terminal starts with the ordinary cursor keys
	cursorKeys(applicationKeys)
	return &terminal{bottom: terminalRows - 1, wraps: true, answer: answer, cursorKeys: cursorKeys}
}

// onAlternate reports whether the alternate screen is shown. A pipe has none.
func (s *screen) onAlternate() bool {
	return s.tty != nil && s.tty.normal != nil
}

// enterAlternate puts the normal page aside and shows a blank one, as a
// full-screen program asks. It does nothing if that has been done already.
func (s *screen) enterAlternate() {
	if s.onAlternate() {
		return
	}
	normal := s.page
	s.tty.normal = &normal
	s.tty.normalCharsets = s.tty.charsets
	s.rows = s.blankPage()
}

// leaveAlternate brings the normal page back, if it was put aside. The text of
// the alternate screen is dropped, unless the program is being stopped.
func (s *screen) leaveAlternate() {
	if !s.onAlternate() {
		return
	}
	for _, p := range s.printers {
		if s.isStopping() { // the program is leaving because we stop it; this screen was its output
			s.printNew(p)
		}
	}
	s.discard(s.rows...)
	s.page = *s.tty.normal
	s.tty.charsets = s.tty.normalCharsets
	s.tty.normal = nil
	s.tty.video = normalVideo
}

// putWrapping is put for a screen with a width.
func (s *screen) putWrapping(text []byte) {
	t := s.tty
	s.hasShownText = s.hasShownText || !isBlank(text)
	if t.drawsLines() {
		text = drawLines(text)
	}
	for len(text) > 0 {
		r := s.rows[s.y]
		if len(r.text) > maxRowBytes { // full of combining marks, which fill no cells
			s.wrap()
			if s.rows[s.y] == r {
				r.eraseFrom(0)
			}
			continue
		}
		piece := r.piece(clip(text, terminalColumns*utf8.UTFMax))
		n, end := fit(piece, s.x, terminalColumns)
		switch {
		case len(piece) == 0:
			s.tab()
			text = text[1:]
		case n > 0:
			if t.inserting && end > s.x {
				s.insertCells(end - s.x)
			}
			r.setVideo(s.x, end, t.video)
			s.x = r.write(s.x, piece[:n])
			text = text[n:]
		case t.wraps:
			s.wrap()
		default:
			s.x--
		}
	}
}

// tab moves to the next tab stop. At the end of a row it is also kept as a tab
// in the text.
func (s *screen) tab() {
	r := s.rows[s.y]
	stop := nextTab(s.x)
	if stop < terminalColumns && r.seek(s.x) {
		r.write(s.x, []byte{'\t'})
	}
	s.x = max(s.x, min(stop, terminalColumns-1))
}

// wrap continues the cursor's line at the start of the next row.
func (s *screen) wrap() {
	s.rows[s.y].wrapped = true
	s.x = 0
	s.index()
}

// index moves down one row, and scrolls at the bottom of the region.
func (s *screen) index() {
	if s.y == s.tty.bottom {
		s.scrollUp(1)
		s.moveTo(s.x, s.y)
	} else {
		s.moveTo(s.x, s.y+1)
	}
}

// moveWithinRegion moves down n rows, or up, and stops at the region's edge.
func (s *screen) moveWithinRegion(n int) {
	y := s.y + n
	if s.y >= s.tty.top {
		y = max(y, s.tty.top)
	}
	if s.y <= s.tty.bottom {
		y = min(y, s.tty.bottom)
	}
	s.moveTo(s.x, y)
}

// scrollUp scrolls the region. What leaves by the screen's top is history.
func (s *screen) scrollUp(n int) {
	t := s.tty
	for range min(n, t.bottom+1-t.top) {
		if t.top == 0 && !s.onAlternate() {
			s.printFinal(s.rows[0], s.continuation(0))
		}
		s.shiftRegion(t.top, -1)
	}
}

// shiftRegion moves the region's rows from first on down by n, or up. Those that
// are pushed out are lost, and blank ones fill the gap.
func (s *screen) shiftRegion(first, n int) {
	if first < s.tty.top || first > s.tty.bottom {
		return
	}
	rows := s.rows[first : s.tty.bottom+1]
	if n > 0 {
		slices.Reverse(rows)
		defer slices.Reverse(rows)
	}
	n = min(max(n, -n), len(rows))
	s.discard(rows[:n]...)
	kept := copy(rows, rows[n:])
	for i := kept; i < len(rows); i++ {
		rows[i] = s.blankRow()
	}
}

// drawLines reads text in the DEC special graphics set.
func drawLines(text []byte) []byte {
	graphics := []rune(" ◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·") // for '_' to '~'
	var out []byte
	for _, b := range text {
		if '_' <= b && b <= '~' {
			out = utf8.AppendRune(out, graphics[b-'_'])
		} else {
			out = append(out, b)
		}
	}
	return out
}

// control applies a control character. Here, in escape and in csi, a function
// that is not listed (colours, titles, most modes) changes no text, and vanishes.
func (s *screen) control(b byte) {
	switch b {
	case bell, deleteByte:
	case shiftOut, shiftIn:
		if s.tty != nil {
			s.tty.shifted = b == shiftOut
		}
	case '\r':
		if s.previous != didReturn {
			s.returnedFrom = s.x
		}
		s.moveTo(0, s.y)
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

// moveLeft moves the cursor n columns to the left, and stops at the first.
func (s *screen) moveLeft(n int) {
	s.moveTo(s.x, s.y) // back onto the screen, if the last column was written
	s.moveTo(s.x-n, s.y)
}

// escape applies an escape sequence that is neither a control sequence nor a string,
// such as ESC 7.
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
		s.moveTo(x, s.y)
	case 'E': // next line
		s.lineFeed()
		s.moveTo(0, s.y)
	case 'M': // reverse index
		if s.tty != nil && s.y == s.tty.top {
			s.shiftRegion(s.y, 1)
		} else {
			s.moveUp(1)
		}
	case 'c': // reset
		if s.tty != nil {
			s.leaveAlternate()
			s.tty = newTerminal(s.tty.answer, s.tty.cursorKeys)
		}
		s.clear()
		s.moveTo(0, 0)
	}
}

// saveCursor notes the cursor's place, and a terminal's character sets, for restoreCursor.
func (s *screen) saveCursor() {
	s.saved.x = s.x
	s.saved.y = s.y
	s.saved.set = true
	if s.tty != nil {
		s.tty.savedCharsets = s.tty.charsets
	}
}

// csi applies a control sequence: ESC [, parameters, and a final byte that names the function.
func (s *screen) csi(seq *sequence) {
	if seq.final == 'm' {
		if s.onAlternate() && seq.private == 0 && seq.intermediate == 0 {
			s.tty.video = s.tty.video.after(seq)
		}
		return // a colour changes no text, and not even previous, as on the parser's fast path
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
	r := s.rows[s.y]
	mode := seq.params[0]
	n := max(seq.params[0], 1) // as a count or a position, the parameter is 1 if left out
	switch seq.final {
	case 'A':
		s.moveUp(n)
	case 'B', 'e':
		s.moveDown(n)
	case 'C', 'a':
		s.moveTo(s.x+n, s.y)
	case 'D':
		s.moveLeft(n)
	case 'E':
		s.x = 0
		s.moveDown(n)
	case 'F':
		s.x = 0
		s.moveUp(n)
	case 'G', '`':
		s.moveTo(n-1, s.y)
	case 'I': // forward by tab stops
		s.moveTo((s.x/tabWidth+n)*tabWidth, s.y)
	case 'Z': // back by tab stops
		s.moveTo(nextTab(s.x-1)-n*tabWidth, s.y)
	case 'H', 'f':
		s.jump(max(seq.params[1], 1)-1, n-1)
		if s.x == 0 && s.y == 0 {
			s.previous = didHome
		}
	case 'd':
		s.jump(s.x, n-1)
	case 's':
		s.saveCursor()
	case 'u':
		s.restoreCursor()
	case 'J':
		s.eraseInDisplay(mode, previous)
	case 'K':
		s.eraseInLine(mode)
	case 'X':
		r.erase(s.x, n)
	case 'P':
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

// The parameter of erase in line and erase in display.
const (
	eraseAfter = iota
	eraseBefore
	eraseAll
)

// eraseInLine erases the cursor's row from the cursor on, up to the cursor, or
// whole. The cursor stays where it is.
func (s *screen) eraseInLine(mode int) {
	switch mode {
	case eraseAfter:
		s.eraseToEnd(s.x, s.y)
	case eraseBefore:
		s.rows[s.y].erase(0, s.x+1)
	case eraseAll:
		s.eraseToEnd(0, s.y)
	}
}

// eraseInDisplay erases the screen from the cursor on, up to the cursor, or whole. A
// screen that is erased whole goes through clear, so that its text is not lost.
// previous is the action just before this one.
func (s *screen) eraseInDisplay(mode int, previous lastAction) {
	erasesFromHome := mode == eraseAfter && previous == didHome && s.tty != nil
	switch {
	case mode == eraseAll, erasesFromHome: // the two ways to clear
		s.clear()
	case mode == eraseAfter:
		s.eraseInLine(mode)
		s.rows[s.y].ended = false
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

// terminalCSI does the functions that need a screen of a fixed size.
func (s *screen) terminalCSI(seq *sequence) {
	if seq.intermediate != 0 {
		return
	}
	t := s.tty
	first := seq.params[0]
	n := max(first, 1)
	type function struct{ private, final byte }
	switch (function{seq.private, seq.final}) {
	case function{0, 'r'}:
		bottom := min(seq.params[1], terminalRows)
		if bottom == 0 {
			bottom = terminalRows
		}
		if n < bottom {
			t.top = n - 1
			t.bottom = bottom - 1
			s.moveTo(0, 0)
		}
	case function{0, 'S'}:
		s.scrollUp(n)
	case function{0, 'T'}:
		s.shiftRegion(t.top, n)
	case function{0, 'h'}, function{0, 'l'}:
		if first == ansiInsertMode {
			t.inserting = seq.final == 'h'
		}
	case function{'?', 'h'}, function{'?', 'l'}:
		on := seq.final == 'h'
		for _, mode := range seq.params {
			s.setMode(mode, on)
		}
	case function{0, 'n'}:
		if first == queryDeviceStatus {
			t.answer("\x1b[0n") // in working order
		} else if first == queryCursorPosition {
			t.answer(fmt.Sprintf("\x1b[%d;%dR", s.y+1, min(s.x+1, terminalColumns)))
		}
	case function{0, 'c'}:
		if first == 0 {
			t.answer("\x1b[?1;2c") // a VT100
		}
	case function{'>', 'c'}:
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
