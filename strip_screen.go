package main

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"slices"
)

// This file holds the rows that a program can still redraw, and prints each one
// once it is final or a reader asks for it.

const (
	// pipeRows is how many of a pipe's last rows can be rewritten: more than
	// any progress display draws.
	pipeRows = 128
	// maxNewRows clamps the rows that one sequence can add to a pipe's screen: as
	// many as a terminal has.
	maxNewRows = terminalRows
	// maxGap clamps the blank cells that one sequence can add to a row.
	maxGap = 1000
)

// A page is rows and a cursor.
type page struct {
	rows []*row
	x, y int
}

// A screen holds the rows that a program can still change, and passes each on
// to its reader when it scrolls out of reach.
//
// Behind a pipe it has no width and grows to pipeRows. Behind a pseudo-terminal
// it has a fixed size, and the extra state in tty.
type screen struct {
	page
	tty      *terminal  // nil on a pipe
	printers []*printer // the first prints final text, and the second, if there is one, live text
	spare    []*row     // discarded rows, for reuse

	stopping func() bool

	saved struct {
		x, y int // on a pipe y follows the text, and is negative once that has gone
		set  bool
	}
	previous       lastAction
	returnedFrom   int  // the column that the last CR left
	streaming      bool // the cursor is at the end of a tooLong row, so text is printed directly
	wantsAlternate bool // on a pipe, the program believes that it has the alternate screen
	jumpedDown     bool // on a pipe, there was an absolute move to a row other than the first
	hasShownText   bool // on a terminal: see cleaner.hasShownText
	sawCRLF        bool // see decodeStats
}

// lastAction records the few actions that change the meaning of the next one.
type lastAction uint8

const (
	didOther lastAction = iota
	didBackspace
	didReturn
	didHome
)

// newScreen returns an empty screen that prints to writers, as newCleaner describes.
func newScreen(how cleanOptions, writers []io.Writer) *screen {
	s := &screen{stopping: how.stopping}
	for i, next := range writers {
		s.printers = append(s.printers, &printer{next: next, index: i})
	}
	if how.terminal {
		s.tty = newTerminal(how.answer, how.cursorKeys)
	}
	s.rows = s.blankPage()
	return s
}

func (s *screen) isStopping() bool {
	return s.stopping != nil && s.stopping()
}

// blankPage returns the rows of an empty screen: one on a pipe, and all of a terminal's.
func (s *screen) blankPage() []*row {
	if s.tty == nil {
		return s.blankRows(1)
	}
	return s.blankRows(terminalRows)
}

func (s *screen) blankRows(n int) []*row {
	rows := make([]*row, n)
	for i := range rows {
		rows[i] = s.blankRow()
	}
	return rows
}

// blankRow returns an empty row, a discarded one if there is any.
func (s *screen) blankRow() *row {
	n := len(s.spare) - 1
	if n < 0 {
		return new(row)
	}
	r := s.spare[n]
	s.spare = s.spare[:n]
	return r
}

// discard keeps rows that have left the screen for reuse.
func (s *screen) discard(rows ...*row) {
	for _, r := range rows {
		for _, p := range s.printers {
			if p.openRow == r {
				p.endLine()
			}
		}
		r.reset()
		s.spare = append(s.spare, r)
	}
}

// write shows text, which may hold tabs and newlines but no other control.
func (s *screen) write(text []byte) {
	if len(text) == 0 {
		return
	}
	if s.previous == didBackspace {
		s.overstrike(text)
	} else if s.previous == didReturn && !s.rows[s.y].overwritten {
		s.sawCRLF = s.sawCRLF || text[0] == '\n'
		s.keepReturnInRecord(text[0])
	}
	s.previous = didOther
	for first := true; ; first = false {
		end := bytes.IndexByte(text, '\n')
		if end < 0 {
			s.put(text)
			return
		}
		r := s.rows[s.y]
		atEmptyPipeRow := s.tty == nil && s.x == 0 && len(r.text) == 0 && !r.tooLong
		if atEmptyPipeRow && end <= maxRowBytes {
			r.text = append(r.text, text[:end]...) // a whole line: no need to measure it
		} else {
			s.put(text[:end])
		}
		grows := s.tty == nil && s.y == len(s.rows)-1
		s.lineFeed()
		text = text[end+1:]
		if first && grows {
			text = s.passThrough(text)
		}
	}
}

// keepReturnInRecord undoes a CR that turns out to be data, and shows it as a symbol.
// That is so if a separator follows it, as when sed adds a column to a CRLF file.
// A row that starts with the same separator is being redrawn.
func (s *screen) keepReturnInRecord(next byte) {
	r := s.rows[s.y]
	isSeparator := next == ',' || next == ';' || next == ':' || next == '\t'
	if isSeparator && s.tty == nil && len(r.text) > 0 && r.text[0] != next && r.seek(s.returnedFrom) {
		s.x = s.returnedFrom
		s.put([]byte("␍"))
	}
}

// ignoresCRLF reports whether a CRLF now does no more than a newline: the screen
// is behind a pipe, and has already noted one.
func (s *screen) ignoresCRLF() bool {
	return s.tty == nil && s.sawCRLF
}

// passThrough is the fast path for many plain lines. All but the last pipeRows
// of them could never be redrawn, so it prints those without making rows of
// them, and returns the rest. The cursor must be at the start of a new last row.
func (s *screen) passThrough(text []byte) []byte {
	if len(text) < pipeRows || bytes.Count(text, []byte{'\n'}) < pipeRows {
		return text
	}
	if len(s.printers) > 1 && len(s.preview(s.printers[1], allRows).held) > 0 {
		return text // redrawn rows must come out between these lines, each in its turn
	}
	end := len(text)
	for range pipeRows {
		end = bytes.LastIndexByte(text[:end], '\n')
	}
	s.scrollOut(s.y)
	s.saved.y = -1
	for _, p := range s.printers {
		p.write(text[:end+1])
	}
	return text[end+1:]
}

// overstrike handles bold wide characters from man, which writes the character,
// one backspace, and the character again. One backspace goes back only half of
// it, so the cursor is moved to its first cell.
func (s *screen) overstrike(text []byte) {
	char, column := s.rows[s.y].characterBefore(s.x + 1)
	if column == s.x-1 && char[0] != '\t' && bytes.HasPrefix(text, char) {
		s.x = column
	}
}

// put shows text that has no newline.
func (s *screen) put(text []byte) {
	if s.tty != nil {
		s.putWrapping(text)
		return
	}
	if s.x == 0 && s.rows[s.y].redraw(text) {
		s.x = len(text)
		return
	}
	for len(text) > 0 && !s.streaming {
		r := s.rows[s.y]
		piece := text
		if r.seek(s.x) {
			if r.split(s.x)+len(text) > maxRowBytes {
				s.passLongRow()
				break
			}
		} else {
			piece = r.piece(text)
		}
		if len(piece) == 0 { // a tab, which moves over text without erasing it
			s.x = nextTab(s.x)
			text = text[1:]
			continue
		}
		s.x = r.write(s.x, piece)
		text = text[len(piece):]
		if len(r.text) > maxRowBytes {
			s.passLongRow()
		}
	}
	for _, p := range s.printers {
		if len(text) > 0 {
			p.write(text)
			p.openRow = s.rows[s.y]
		}
	}
}

// passLongRow prints everything up to the end of the cursor's row, which has
// outgrown maxRowBytes and can no longer be redrawn. Further text is printed
// directly after it, until the cursor moves; then text starts a new line.
func (s *screen) passLongRow() {
	s.scrollOut(s.y)
	r := s.rows[0]
	r.overwritten = false // blanks at this end are not the line's last
	for _, p := range s.printers {
		if r.shown[p.index].state == shownWhole {
			r.shown[p.index].state = notShown // it is about to differ
		}
		if r.tooLong {
			p.endOpenLine()
		}
		p.row(r, r)
		p.openRow = r
	}
	r.reset()
	r.tooLong = true
	s.x = 0
	s.streaming = true
}

// moveTo puts the cursor as near to a place as the screen allows.
func (s *screen) moveTo(x, y int) {
	s.streaming = false
	s.y = max(0, min(y, len(s.rows)-1))
	if s.tty != nil {
		x = min(x, terminalColumns-1)
	} else if r := s.rows[s.y]; x > maxGap && r.seek(x) {
		x = max(maxGap, r.column)
	}
	s.x = max(0, x)
}

// lineFeed ends the cursor's row and moves down. On a pipe it also goes to the first column.
func (s *screen) lineFeed() {
	r := s.rows[s.y]
	r.ended = true
	r.wrapped = false
	if len(s.printers) > 1 {
		s.printLive(s.printers[1])
	}
	if s.tty != nil {
		s.index()
		return
	}
	s.x = 0 // in a terminal, the driver would have added a CR
	s.moveDown(1)
}

// moveDown moves the cursor down, and on a pipe adds the rows that it needs.
func (s *screen) moveDown(n int) {
	if s.tty != nil {
		s.moveWithinRegion(n)
		return
	}
	y := min(s.y+n, len(s.rows)-1+maxNewRows)
	for len(s.rows) <= y {
		s.rows = append(s.rows, s.blankRow())
	}
	s.moveTo(s.x, y)
	s.scrollOut(len(s.rows) - pipeRows)
}

// moveUp moves the cursor up n rows, or as far as it can go.
func (s *screen) moveUp(n int) {
	if s.tty != nil {
		s.moveWithinRegion(-n)
	} else {
		s.moveTo(s.x, s.y-n)
	}
}

// jump moves to an absolute position. A pipe has no screen for that to refer to,
// so there a move to another row starts a new line, and overwrites nothing.
func (s *screen) jump(x, y int) {
	if s.tty != nil {
		s.moveTo(x, y)
		return
	}
	if number := y + 1; s.rows[s.y].number != number {
		s.moveToNewLine()
		s.rows[s.y].number = number
		s.jumpedDown = s.jumpedDown || y > 0
	}
	s.moveTo(x, s.y)
}

// moveToNewLine puts the cursor at the start of the row below all the text.
func (s *screen) moveToNewLine() {
	s.moveTo(0, s.used()-1)
	if s.used() > 0 {
		s.lineFeed()
	}
}

// restoreCursor goes back to the place that saveCursor noted, if any. If that row
// has left a pipe's screen, it starts a new line instead.
func (s *screen) restoreCursor() {
	if s.tty != nil {
		s.tty.charsets = s.tty.savedCharsets
	}
	switch {
	case !s.saved.set:
	case s.saved.y < 0:
		s.moveToNewLine()
	default:
		s.moveTo(s.saved.x, s.saved.y)
	}
}

// scrollOut passes on a pipe's first n rows, which are above the cursor.
func (s *screen) scrollOut(n int) {
	if n <= 0 {
		return
	}
	for _, r := range s.rows[:n] {
		s.printFinal(r, nil)
		s.discard(r)
	}
	s.rows = slices.Delete(s.rows, 0, n)
	s.y -= n
	s.saved.y = max(s.saved.y-n, -1)
}

// printFinal prints a row that is leaving the screen. next is as in printer.row.
func (s *screen) printFinal(r, next *row) {
	for _, p := range s.printers {
		p.row(r, next)
	}
}

// clear prints what is on the screen, so that it is not lost, and empties it.
func (s *screen) clear() {
	for _, p := range s.printers {
		if !s.onAlternate() {
			s.page.print(p)
			p.endOpenLine()
		}
	}
	s.discard(s.rows...)
	s.rows = s.blankPage()
	if s.tty == nil {
		s.saved.y = -1
		s.moveTo(0, 0)
	}
}

// eraseRows blanks the rows from first up to end, where they stand.
func (s *screen) eraseRows(first, end int) {
	for y := first; y < end; y++ {
		s.eraseToEnd(0, y)
		s.rows[y].ended = false
	}
}

// eraseRestOfRow does what ESC [ K does.
func (s *screen) eraseRestOfRow() {
	s.previous = didOther
	s.eraseToEnd(s.x, s.y)
}

// eraseToEnd erases row y from column x.
func (s *screen) eraseToEnd(x, y int) {
	if x == 0 && s.tty != nil && len(s.rows[y].text) > 0 {
		s.rows[y].ended = false // what is written here next may be a prompt
	}
	s.rows[y].eraseFrom(x)
	if x == 0 && y > 0 {
		s.rows[y-1].wrapped = false
	}
}

// insertRows opens n blank rows at the cursor.
func (s *screen) insertRows(n int) {
	s.moveTo(0, s.y)
	if s.tty != nil {
		s.shiftRegion(s.y, n)
		return
	}
	end := max(s.used(), s.y+1)
	s.discard(s.rows[end:]...)
	n = min(n, maxNewRows, pipeRows-(end-s.y)) // the cursor must stay within reach
	s.rows = slices.Insert(s.rows[:end], s.y, s.blankRows(n)...)
	s.scrollOut(len(s.rows) - pipeRows)
}

// deleteRows removes n rows from the cursor down.
func (s *screen) deleteRows(n int) {
	s.moveTo(0, s.y)
	if s.tty != nil {
		s.shiftRegion(s.y, -n)
		return
	}
	end := min(s.y+n, len(s.rows))
	s.discard(s.rows[s.y:end]...)
	s.rows = append(slices.Delete(s.rows, s.y, end), s.blankRow())
}

// insertCells opens n blank cells at the cursor.
func (s *screen) insertCells(n int) {
	r := s.rows[s.y]
	r.shift(s.x, 0, min(n, maxGap))
	if s.tty != nil {
		r.eraseFrom(terminalColumns)
	} else if len(r.text) > maxRowBytes {
		s.passLongRow()
	}
}

// repeat writes the character before the cursor n more times.
func (s *screen) repeat(n int) {
	char, _ := s.rows[s.y].characterBefore(s.x)
	s.put(bytes.Repeat(char, min(n, maxGap)))
}

// printBatch is how much text is gathered for one write to the next stage.
const printBatch = 16 << 10

// shownState is how much of a row the reader has had.
type shownState uint8

const (
	notShown   shownState = iota
	shownOpen             // without its newline, so more of it can follow
	shownWhole            // with its newline, so a change means printing all of it again
)

// A shownRow records what one printer has printed of a row.
type shownRow struct {
	state   shownState
	text    []byte // the row's text at that time
	redrawn bool   // some of that text has since been replaced or erased
}

// A printer turns rows into text, and gives its reader nothing twice. Of a row
// that grew it prints the new part; a row that was rewritten it prints again,
// whole.
type printer struct {
	next    io.Writer // nil for a preview, which only fills batch and marks no row as shown
	index   int       // of its record in row.shown
	batch   []byte
	rows    rowFilter
	openRow *row // if the printed text ends within a line, the row that may continue that line

	flushedRow  *row // openRow as it was at the last flush, until more is printed
	startedAnew bool // see preview.startsAnew
}

// begin is called before any text is printed. continued is the row whose line that text continues, or nil.
func (p *printer) begin(continued *row) {
	if p.flushedRow != nil {
		p.startedAnew = continued != p.flushedRow
		p.flushedRow = nil
	}
}

// row prints what is new in r. Its line goes on in the row next, which is r
// itself if it is unfinished; with nil the line ends here.
func (p *printer) row(r, next *row) {
	text := r.visible()
	news := text    // the part that the reader has not had
	silent := false // the reader has had the row and its newline, and needs no more
	shown := &r.shown[p.index]
	switch shown.state {
	case shownOpen:
		if rest, grew := bytes.CutPrefix(text, shown.text); grew && !shown.redrawn {
			news = rest
		} else if bytes.Equal(trimBlanks(text), trimBlanks(shown.text)) {
			news = nil
		}
	case shownWhole:
		silent = len(text) == 0 || bytes.Equal(trimBlanks(text), trimBlanks(shown.text))
	}
	followsLongLine := r.tooLong && len(news) > 0
	continuesOpenLine := p.openRow == r && !silent && !followsLongLine
	if !continuesOpenLine {
		p.endOpenLine()
	}
	if silent {
		return
	}
	comesAgainWhole := shown.state == shownOpen && len(shown.text) > 0 && len(news) == len(text)
	if len(news) > 0 && comesAgainWhole {
		p.begin(nil)
	} else if len(news) > 0 || next == nil {
		p.begin(r)
	}
	p.write(news)
	if next == nil {
		p.endLine()
	} else if len(news) > 0 || p.openRow != nil {
		p.openRow = next
	}
}

// show prints a row that stays on the screen, and remembers what it said.
func (p *printer) show(r, next *row) {
	p.row(r, next)
	shown := &r.shown[p.index]
	if p.next == nil || shown.state == shownWhole && len(r.visible()) == 0 {
		return
	}
	*shown = shownRow{state: shownWhole, text: append(shown.text[:0], r.visible()...)}
	if next == r {
		shown.state = shownOpen
	}
}

// endOpenLine ends the printed text's last line, if that is unfinished.
func (p *printer) endOpenLine() {
	if p.openRow != nil {
		p.endLine()
	}
}

// endLine prints a newline, after which no row can continue the line.
func (p *printer) endLine() {
	p.batch = append(p.batch, '\n')
	p.openRow = nil
}

// write adds text to the batch, which it sends first if text would not fit. Text
// larger than a batch is passed on directly. A preview only gathers.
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

// send passes the batch on to the next writer. It must not be called on a preview.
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
		r := g.rows[y]
		hasText := len(r.visible()) > 0 || r.tooLong
		if hasText || r.ended && y < g.y {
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
		unfinished := y == used-1 && y >= g.y && !r.ended
		if next == nil && unfinished {
			next = r
		}
		p.show(r, next)
	}
}

// printLive prints the line that the cursor is ending, for live output. Rows
// above it that were left without a newline, and so not printed yet, come first.
func (s *screen) printLive(p *printer) {
	if s.onAlternate() {
		return
	}
	first := s.y + 1
	for first > 0 && s.rows[first-1].shown[p.index].state != shownWhole {
		first--
	}
	for y := first; y <= s.y; y++ {
		p.show(s.rows[y], s.continuation(y))
	}
}

// printNew prints all that the reader has not had. The alternate screen is
// printed whole every time, since a part of an editor or a menu would make no
// sense.
func (s *screen) printNew(p *printer) {
	if !s.onAlternate() {
		s.page.print(p)
		return
	}
	s.tty.normal.print(p)
	p.endOpenLine()
	var text []byte
	for y, r := range s.rows {
		if !r.old || p.rows == allRows {
			text = append(text, trimBlanks(r.text)...)
			if y == s.y && p.next == nil { // see preview.blanks
				text = append(text, spaces(s.blanksAfter(trimBlanks(r.text)))...)
			}
		}
		text = append(text, '\n')
	}
	text = bytes.TrimRight(text, "\n")
	if len(text) > 0 {
		p.begin(nil)
		p.write(text)
		p.endLine()
	}
}

// preview returns what flush would print through a printer, without marking it as shown.
func (s *screen) preview(real *printer, rows rowFilter) preview {
	trial := *real
	trial.next = nil
	trial.batch = nil
	trial.rows = rows
	s.printNew(&trial)
	held := preview{held: trial.batch, startsAnew: trial.startedAnew}
	if r := s.rows[s.y]; s.tty != nil && !s.onAlternate() && s.y == s.used()-1 && !r.ended {
		held.blanks = s.blanksAfter(r.visible())
	}
	return held
}

// blanksAfter returns how many cells lie between the text of the cursor's row, if it has any, and the cursor.
func (s *screen) blanksAfter(text []byte) int {
	if len(text) == 0 {
		return 0
	}
	_, width := fit(text, 0, math.MaxInt)
	return max(0, s.x-width)
}

// flush prints all that is new. The reader's next text starts afresh.
func (s *screen) flush() {
	for _, p := range s.printers {
		s.printNew(p)
		p.send()
		p.flushedRow = cmp.Or(p.openRow, p.flushedRow)
		p.openRow = nil
		p.startedAnew = false
	}
}
