package main

import (
	"slices"
	"unicode/utf8"
)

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
	lineDrawing [2]bool // for the character sets G0 and G1
	shifted     bool    // G1 is in use
	normal      *page   // put aside while the alternate screen is shown
	answer      func(string)
}

func newTerminal(answer func(string)) *terminal {
	if answer == nil {
		answer = func(string) {}
	}
	return &terminal{bottom: terminalRows - 1, wraps: true, answer: answer}
}

func (s *screen) onAlternate() bool {
	return s.tty != nil && s.tty.normal != nil
}

func (s *screen) useAlternate(on bool) {
	switch {
	case on == s.onAlternate():
	case on:
		normal := s.page
		s.tty.normal, s.rows = &normal, s.blankPage()
	default:
		if s.stopping != nil && s.stopping() {
			s.report(&s.out) // it tidies up because of us, and this was its output so far
		}
		s.discard(s.rows...)
		s.page, s.tty.normal = *s.tty.normal, nil
	}
}

// putWrapping is put for a screen with a width.
func (s *screen) putWrapping(text []byte) {
	t := s.tty
	if t.shifted && t.lineDrawing[1] || !t.shifted && t.lineDrawing[0] {
		text = drawLines(text)
	}
	for len(text) > 0 {
		r := s.rows[s.y]
		if len(r.text) > maxRowBytes { // of marks, which fill no cells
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
			s.x, text = r.write(s.x, piece[:n]), text[n:]
		case t.wraps:
			s.wrap()
		default:
			s.x--
		}
	}
}

// tab stays a tab in the text if it reaches a stop, and moves over nothing.
func (s *screen) tab() {
	r, stop := s.rows[s.y], nextTab(s.x)
	if stop < terminalColumns && r.seek(s.x) {
		r.write(s.x, []byte{'\t'})
	}
	s.x = max(s.x, min(stop, terminalColumns-1))
}

func (s *screen) wrap() {
	s.rows[s.y].wrapped, s.x = true, 0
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
			s.out.row(s.rows[0], s.continuation(0))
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
	for i := copy(rows, rows[n:]); i < len(rows); i++ {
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
