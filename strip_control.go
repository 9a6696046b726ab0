package main

import "fmt"

// This file says what each control and sequence does to a screen. One that is
// not listed (colours, titles, most modes) changes no text, and vanishes.

func (s *screen) control(b byte) {
	switch b {
	case bell, rubout:
	case shiftOut, shiftIn:
		if s.tty != nil {
			s.tty.shifted = b == shiftOut
		}
	case '\r':
		s.sawReturn = true
		s.moveTo(0, s.y)
		s.previous = didOther
	case '\b':
		s.moveLeft(1)
		s.previous = didBackspace
	case 0:
		s.write([]byte("␀")) // a real NUL breaks some clients
	default:
		s.write([]byte{b}) // it may separate data
	}
}

func (s *screen) moveLeft(n int) {
	s.moveTo(s.x, s.y) // back onto the screen, if the last column was written
	s.moveTo(s.x-n, s.y)
}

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
			s.useAlternate(false)
			s.tty = newTerminal(s.tty.answer)
		}
		s.clear()
		s.moveTo(0, 0)
	}
}

func (s *screen) saveCursor() {
	s.saved.x, s.saved.y, s.saved.set = s.x, s.y, true
}

func (s *screen) csi(seq *sequence) {
	if seq.final == 'm' {
		return // as when the parser steps over it: not even previous changes
	}
	previous := s.previous
	s.previous = didOther
	if s.tty != nil {
		s.terminalCSI(seq)
	}
	if seq.private != 0 || seq.intermediate != 0 {
		return
	}
	r, mode, n := s.rows[s.y], seq.params[0], max(seq.params[0], 1)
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
		s.eraseInDisplay(mode, previous == didHome)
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

func (s *screen) eraseInDisplay(mode int, justHomed bool) {
	switch {
	case mode == eraseAll, mode == eraseAfter && justHomed && s.tty != nil: // the two ways to clear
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

// terminalCSI does the functions that need a screen of a fixed size.
func (s *screen) terminalCSI(seq *sequence) {
	if seq.intermediate != 0 {
		return
	}
	t, first, n := s.tty, seq.params[0], max(seq.params[0], 1)
	type function struct{ private, final byte }
	switch (function{seq.private, seq.final}) {
	case function{0, 'r'}:
		bottom := min(seq.params[1], terminalRows)
		if bottom == 0 {
			bottom = terminalRows
		}
		if n < bottom {
			t.top, t.bottom = n-1, bottom-1
			s.moveTo(0, 0)
		}
	case function{0, 'S'}:
		s.scrollUp(n)
	case function{0, 'T'}:
		s.shiftRegion(t.top, n)
	case function{0, 'h'}, function{0, 'l'}:
		if first == 4 {
			t.inserting = seq.final == 'h'
		}
	case function{'?', 'h'}, function{'?', 'l'}:
		for _, mode := range seq.params {
			s.setMode(mode, seq.final == 'h')
		}
	case function{0, 'n'}:
		if first == 5 {
			t.answer("\x1b[0n") // in working order
		} else if first == 6 {
			t.answer(fmt.Sprintf("\x1b[%d;%dR", s.y+1, min(s.x+1, terminalColumns)))
		}
	case function{0, 'c'}:
		if first == 0 {
			t.answer("\x1b[?1;2c") // a VT100
		}
	case function{'>', 'c'}:
		if first == 0 && seq.last == 0 { // not the echo of our own answer
			t.answer("\x1b[>0;0;0c") // of no version, so that nothing more is asked of it
		}
	}
}

func (s *screen) setMode(mode int, on bool) {
	switch mode {
	case 7:
		s.tty.wraps = on
	case 47, 1047, 1049:
		s.useAlternate(on)
	}
}
