package main

import (
	"bytes"
	"io"
)

// printBatch is how much text is gathered for one write to the next stage.
const printBatch = 16 << 10

// showing is how much of a row the reader has had.
type showing uint8

const (
	notShown   showing = iota
	shownOpen          // without its newline, so more can follow on
	shownWhole         // and can only come again whole
)

// A printer turns rows into text for a reader, who gets nothing twice: of a row
// that grew comes the new part, and a row that was rewritten comes again.
type printer struct {
	next  io.Writer // nil for a trial, which only gathers and marks no row as shown
	batch []byte
	joint *row // if the text so far ends within a line, the row that may carry it on
}

// row prints what is new in r. Its line goes on in the row next, which is r
// itself if it is unfinished; with nil the line ends here.
func (p *printer) row(r, next *row) {
	text := r.visible()
	news, silent := text, false
	switch r.shown {
	case shownOpen:
		if rest, grew := bytes.CutPrefix(text, r.shownText); grew && !r.redrawn {
			news = rest
		} else if bytes.Equal(trimBlanks(text), trimBlanks(r.shownText)) {
			news = nil
		}
	case shownWhole:
		silent = len(text) == 0 || bytes.Equal(trimBlanks(text), trimBlanks(r.shownText))
	}
	if p.joint != nil && (p.joint != r || silent || r.frozen && len(news) > 0) {
		p.endLine()
	}
	if silent {
		return
	}
	p.write(news)
	if next == nil {
		p.endLine()
	} else if len(news) > 0 || p.joint != nil {
		p.joint = next
	}
}

// show prints a row that stays on the screen, and remembers what it said.
func (p *printer) show(r, next *row) {
	p.row(r, next)
	if p.next == nil || r.shown == shownWhole && len(r.visible()) == 0 {
		return
	}
	r.shown, r.shownText, r.redrawn = shownWhole, append(r.shownText[:0], r.visible()...), false
	if next == r {
		r.shown = shownOpen
	}
}

func (p *printer) endLine() {
	p.batch, p.joint = append(p.batch, '\n'), nil
}

func (p *printer) write(text []byte) {
	if p.next != nil && len(p.batch)+len(text) > printBatch {
		p.send()
		if len(text) > printBatch {
			p.next.Write(text)
			return
		}
	}
	p.batch = append(p.batch, text...)
}

func (p *printer) send() {
	if len(p.batch) > 0 {
		p.next.Write(p.batch)
		p.batch = p.batch[:0]
	}
}

// used returns how many rows count as text: blank ones at the end do only if a
// line feed made them, and the cursor has not gone back over them.
func (g *page) used() int {
	for y := len(g.rows) - 1; y >= 0; y-- {
		if r := g.rows[y]; len(r.visible()) > 0 || r.frozen || r.ended && y < g.y {
			return y + 1
		}
	}
	return 0
}

// continuation returns the row into which row y wrapped, or nil.
func (g *page) continuation(y int) *row {
	if g.rows[y].wrapped && y+1 < len(g.rows) {
		return g.rows[y+1]
	}
	return nil
}

// print shows what is new on the page.
func (g *page) print(p *printer) {
	used := g.used()
	for y, r := range g.rows[:used] {
		next := g.continuation(y)
		if next == nil && y == used-1 && y >= g.y && !r.ended {
			next = r
		}
		p.show(r, next)
	}
}

// announce prints the line that the cursor is ending, and any above it that the
// cursor left without a newline, unless the reader has had them.
func (s *screen) announce() {
	if s.onAlternate() {
		return
	}
	first := s.y + 1
	for first > 0 && s.rows[first-1].shown != shownWhole {
		first--
	}
	for y := first; y <= s.y; y++ {
		s.out.show(s.rows[y], s.continuation(y))
	}
}

// report prints all that is new, and then the alternate screen whole: a part of
// an editor's or a menu's screen would make no sense.
func (s *screen) report(p *printer) {
	if !s.onAlternate() {
		s.page.print(p)
		return
	}
	s.tty.normal.print(p)
	if p.joint != nil {
		p.endLine()
	}
	var text []byte
	for _, r := range s.rows {
		text = append(append(text, trimBlanks(r.text)...), '\n')
	}
	if text = bytes.TrimRight(text, "\n"); len(text) > 0 {
		p.write(text)
		p.endLine()
	}
}

func (s *screen) pending() []byte {
	trial := printer{joint: s.out.joint}
	s.report(&trial)
	return trial.batch
}

func (s *screen) flush() {
	s.report(&s.out)
	s.out.send()
	s.out.joint = nil // the reader's next text starts afresh
}
