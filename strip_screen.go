package main

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"slices"
)

// This file defines the screen, the cleaner's third stage, which holds the rows that a program can
// still redraw. It also defines the printer, which writes out each row once the row is final or a
// reader asks for it.

const (
	// pipeRows is the number of rows at the end of a pipe's output that can still be rewritten. It
	// is more than any progress display draws.
	pipeRows = 128
	// maxNewRows limits the rows that one sequence can add to a pipe's screen to the height of a
	// terminal.
	maxNewRows = terminalRows
	// maxGap limits the blank cells that one sequence can add to a row.
	maxGap = 1000
)

// A page is a list of rows and a cursor, which is at column x of rows[y].
type page struct {
	rows []*row
	x, y int
}

func (g *page) cursorRow() *row {
	return g.rows[g.y]
}

// A screen holds the rows that a program can still change, and prints each row when it scrolls out
// of the cursor's reach.
//
// On a pipe, the screen has no right edge and grows to pipeRows rows. On a pseudo-terminal, it has
// a fixed size and keeps extra state in tty.
type screen struct {
	page
	tty     *terminal // nil on a pipe
	printer *printer
	spare   []*row // discarded rows, for reuse

	live     bool        // see cleanOptions
	stopping func() bool // see cleanOptions

	// saved is the position that saveCursor recorded.
	saved struct {
		x, y int // on a pipe, y moves with its row, and is negative once the row has left the screen
		set  bool
	}
	previous       lastAction
	columnBeforeCR int  // the cursor's column before the last CR
	streaming      bool // the cursor is at the end of a tooLong row, so text is printed directly
	wantsAlternate bool // on a pipe, the program believes that it has the alternate screen
	jumpedDown     bool // on a pipe, there was an absolute move to a row other than the first
	hasShownText   bool // see screenState
	sawCRLF        bool // see decodeStats
}

// lastAction records the few actions that change the meaning of the next one.
type lastAction uint8

const (
	didOther lastAction = iota
	didBackspace
	didReturn // a carriage return
	didHome   // an absolute move to the top left corner
)

// newScreen returns an empty screen that prints to next.
func newScreen(options cleanOptions, next io.Writer) *screen {
	s := &screen{printer: &printer{next: next}, live: options.live, stopping: options.stopping}
	if options.terminal != nil {
		s.tty = newTerminal(options.terminal)
	}
	s.rows = s.blankPage()
	return s
}

// blankPage returns the rows of an empty screen: one row on a pipe, and terminalRows on a terminal.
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

// blankRow returns an empty row. It reuses a discarded row if it can.
func (s *screen) blankRow() *row {
	n := len(s.spare) - 1
	if n < 0 {
		return new(row)
	}
	r := s.spare[n]
	s.spare = s.spare[:n]
	return r
}

// discard empties rows that have left the screen, and keeps them for reuse.
func (s *screen) discard(rows ...*row) {
	for _, r := range rows {
		if s.printer.openRow == r {
			s.printer.endLine()
		}
		r.reset()
		s.spare = append(s.spare, r)
	}
}

// write puts text on the screen at the cursor. Tabs and newlines move the cursor; any other byte is
// stored as text.
func (s *screen) write(text []byte) {
	if len(text) == 0 {
		return
	}
	if s.previous == didBackspace {
		s.overstrike(text)
	} else if s.previous == didReturn && !s.cursorRow().overwritten {
		s.sawCRLF = s.sawCRLF || text[0] == '\n'
		s.keepCRAsData(text[0])
	}
	s.previous = didOther
	for isFirstLine := true; ; isFirstLine = false {
		end := bytes.IndexByte(text, '\n')
		if end < 0 {
			s.put(text)
			return
		}
		r := s.cursorRow()
		atEmptyPipeRow := s.tty == nil && s.x == 0 && len(r.text) == 0 && !r.tooLong
		if atEmptyPipeRow && end <= maxRowBytes {
			r.text = append(r.text, text[:end]...) // a whole line: no need to measure it
		} else {
			s.put(text[:end])
		}
		addsRow := s.tty == nil && s.y == len(s.rows)-1
		s.lineFeed()
		text = text[end+1:]
		if isFirstLine && addsRow {
			text = s.passThrough(text)
		}
	}
}

// keepCRAsData undoes the last CR and shows it as ␍, if it was data and not the start of a redraw.
// next is the byte after the CR. The CR counts as data if next is a field separator, as when sed
// adds a column to a CRLF file. The exception is a row that starts with the same separator, which
// is being redrawn.
func (s *screen) keepCRAsData(next byte) {
	r := s.cursorRow()
	isSeparator := next == ',' || next == ';' || next == ':' || next == '\t'
	if isSeparator && s.tty == nil && len(r.text) > 0 && r.text[0] != next && r.seek(s.columnBeforeCR) {
		s.x = s.columnBeforeCR
		s.put([]byte("␍"))
	}
}

// passThrough is the fast path for many plain lines. Only the last pipeRows rows can ever be
// redrawn, so it prints the earlier lines without making rows of them, and returns the rest of
// text. The cursor must be at the start of a new last row.
func (s *screen) passThrough(text []byte) []byte {
	if countNewlines(text) < pipeRows {
		return text
	}
	if s.live && len(s.preview(allRows).held) > 0 {
		return text // live output must get each redrawn row at the point where it scrolls out
	}
	end := len(text)
	for range pipeRows {
		end = bytes.LastIndexByte(text[:end], '\n')
	}
	s.scrollOut(s.y)
	s.saved.y = -1
	s.printer.write(text[:end+1])
	return text[end+1:]
}

// overstrike handles bold wide characters from man, which writes the character, one backspace, and
// the character again. The backspace moves back over only one of the character's two cells, so
// overstrike moves the cursor to the first cell.
func (s *screen) overstrike(text []byte) {
	char, column := s.cursorRow().characterBefore(s.x + 1)
	if column == s.x-1 && char[0] != '\t' && bytes.HasPrefix(text, char) {
		s.x = column
	}
}

// put is write for text that has no newline.
func (s *screen) put(text []byte) {
	if s.tty != nil {
		s.putWrapping(text)
		return
	}
	if s.x == 0 && s.cursorRow().redraw(text) {
		s.x = len(text)
		return
	}
	for len(text) > 0 && !s.streaming {
		r := s.cursorRow()
		piece := text
		if r.seek(s.x) {
			if r.split(s.x)+len(text) > maxRowBytes {
				s.printLongRow()
				break
			}
		} else {
			piece = r.nextPiece(text)
		}
		if len(piece) == 0 { // a tab, which moves over text without erasing it
			s.x = nextTab(s.x)
			text = text[1:]
			continue
		}
		s.x = r.write(s.x, piece)
		text = text[len(piece):]
		if len(r.text) > maxRowBytes {
			s.printLongRow()
		}
	}
	// Any text that is left belongs to a row that is too long to keep, so print it directly.
	if len(text) > 0 {
		s.printer.write(text)
		s.printer.openRow = s.cursorRow()
	}
}

// printLongRow prints everything up to the end of the cursor's row, which has outgrown maxRowBytes
// and can no longer be redrawn. Further text is printed directly after the row until the cursor
// moves. Text after such a move starts a new line.
func (s *screen) printLongRow() {
	s.scrollOut(s.y)
	r := s.rows[0]
	r.overwritten = false // keep trailing blanks, since the line continues
	if r.shown.state == shownWhole {
		r.shown.state = notShown // the row is about to change, so it must be printed again
	}
	if r.tooLong {
		s.printer.endOpenLine()
	}
	s.printer.printRow(r, r)
	s.printer.openRow = r
	r.reset()
	r.tooLong = true
	s.x = 0
	s.streaming = true
}

// moveTo puts the cursor as near to column x of row y as the screen allows.
func (s *screen) moveTo(x, y int) {
	s.streaming = false
	s.y = max(0, min(y, len(s.rows)-1))
	if s.tty != nil {
		x = min(x, terminalColumns-1)
	} else if r := s.cursorRow(); x > maxGap && r.seek(x) {
		x = max(maxGap, r.column)
	}
	s.x = max(0, x)
}

// moveToColumn is moveTo within the cursor's row.
func (s *screen) moveToColumn(x int) {
	s.moveTo(x, s.y)
}

// lineFeed ends the cursor's row and moves down. On a pipe it also goes to the first column.
func (s *screen) lineFeed() {
	r := s.cursorRow()
	r.ended = true
	r.wrapped = false
	if s.live && !s.onAlternate() {
		s.printLive()
	}
	if s.tty != nil {
		s.index()
		return
	}
	s.x = 0 // in a terminal, the driver would have added a CR
	s.moveDown(1)
}

// moveDown moves the cursor down n rows. On a terminal it stops at the bottom of the scroll region,
// and on a pipe it adds the rows that it needs.
func (s *screen) moveDown(n int) {
	y := min(s.y+n, len(s.rows)-1+maxNewRows)
	if s.tty != nil && s.y <= s.tty.bottom {
		y = min(y, s.tty.bottom)
	}
	for s.tty == nil && len(s.rows) <= y {
		s.rows = append(s.rows, s.blankRow())
	}
	s.moveTo(s.x, y)
	s.scrollOut(len(s.rows) - pipeRows) // a terminal never has so many
}

// moveUp moves the cursor up n rows. On a terminal it stops at the top of the scroll region.
func (s *screen) moveUp(n int) {
	if s.tty != nil && s.y >= s.tty.top {
		n = min(n, s.y-s.tty.top)
	}
	s.moveTo(s.x, s.y-n)
}

// moveAbsolute moves the cursor to an absolute position. On a pipe, row numbers refer to no real
// screen, so a move to a different row starts a new line and overwrites nothing.
func (s *screen) moveAbsolute(x, y int) {
	if s.tty != nil {
		s.moveTo(x, y)
		return
	}
	if number := y + 1; s.cursorRow().number != number {
		s.moveToNewLine()
		s.cursorRow().number = number
		s.jumpedDown = s.jumpedDown || y > 0
	}
	s.moveToColumn(x)
}

// moveToNewLine puts the cursor at the start of the row below all the text.
func (s *screen) moveToNewLine() {
	s.moveTo(0, s.usedRows()-1)
	if s.usedRows() > 0 {
		s.lineFeed()
	}
}

// restoreCursor returns to the position that saveCursor recorded, if any. If that row has left a
// pipe's screen, it starts a new line instead.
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

// scrollOut prints and removes the first n rows of a pipe's screen. They must be above the cursor.
func (s *screen) scrollOut(n int) {
	if n <= 0 {
		return
	}
	for _, r := range s.rows[:n] {
		s.printer.printRow(r, nil)
		s.discard(r)
	}
	s.rows = slices.Delete(s.rows, 0, n)
	s.y -= n
	s.saved.y = max(s.saved.y-n, -1)
}

// clear empties the screen. Unless the alternate screen is shown, it first prints the text, so that
// the text is not lost.
func (s *screen) clear() {
	if !s.onAlternate() {
		s.page.print(s.printer)
		s.printer.endOpenLine()
	}
	s.discard(s.rows...)
	s.rows = s.blankPage()
	if s.tty == nil {
		s.saved.y = -1
		s.moveTo(0, 0)
	}
}

// eraseRows blanks the rows from first up to end, without removing them.
func (s *screen) eraseRows(first, end int) {
	for y := first; y < end; y++ {
		s.eraseToEnd(0, y)
		s.rows[y].ended = false
	}
}

// eraseRestOfRow erases from the cursor to the end of its row. It is the parser's fast path for ESC
// [ K.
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

// insertRows inserts n blank rows at the cursor.
func (s *screen) insertRows(n int) {
	s.moveToColumn(0)
	if s.tty != nil {
		s.shiftRegion(s.y, n)
		return
	}
	end := max(s.usedRows(), s.y+1)
	s.discard(s.rows[end:]...)
	n = min(n, maxNewRows, pipeRows-(end-s.y)) // the cursor's row must not scroll out
	s.rows = slices.Insert(s.rows[:end], s.y, s.blankRows(n)...)
	s.scrollOut(len(s.rows) - pipeRows)
}

// deleteRows removes n rows from the cursor down.
func (s *screen) deleteRows(n int) {
	s.moveToColumn(0)
	if s.tty != nil {
		s.shiftRegion(s.y, -n)
		return
	}
	end := min(s.y+n, len(s.rows))
	s.discard(s.rows[s.y:end]...)
	s.rows = append(slices.Delete(s.rows, s.y, end), s.blankRow())
}

// insertCells inserts n blank cells at the cursor.
func (s *screen) insertCells(n int) {
	r := s.cursorRow()
	r.shift(s.x, 0, min(n, maxGap))
	if s.tty != nil {
		r.eraseFrom(terminalColumns)
	} else if len(r.text) > maxRowBytes {
		s.printLongRow()
	}
}

// repeat writes the character before the cursor n more times.
func (s *screen) repeat(n int) {
	char, _ := s.cursorRow().characterBefore(s.x)
	s.put(bytes.Repeat(char, min(n, maxGap)))
}

// printBatch is the number of bytes that a printer buffers for one write to the next stage.
const printBatch = 16 << 10

// A shownState says how much of a row has been printed.
type shownState uint8

const (
	notShown   shownState = iota
	shownOpen             // printed without its newline, so more of the row can follow
	shownWhole            // printed with its newline, so after a change the whole row is printed again
)

// A shownRow records what has been printed of a row.
type shownRow struct {
	state   shownState
	text    []byte // the row's text at that time
	redrawn bool   // some of that text has since been replaced or erased
}

// A printer turns rows into text, and never prints an unchanged row twice. If a row has grown, it
// prints only the new part. If a row was rewritten, it prints the whole row again.
type printer struct {
	next    io.Writer // nil for a preview, which only fills batch and marks no row as shown
	batch   []byte    // printed text that has not been sent to next yet
	filter  rowFilter // which rows of the alternate screen to print
	openRow *row      // if the printed text ends within a line, the row that may continue that line

	flushedRow     *row // openRow as it was at the last flush, until more is printed
	startedNewLine bool // see preview.startsNewLine
}

// noteContinuation sets startedNewLine for the first text after a flush. It is called before text is
// printed. continued is the row whose line that text continues, or nil if the text starts a line.
func (p *printer) noteContinuation(continued *row) {
	if p.flushedRow != nil {
		p.startedNewLine = continued != p.flushedRow
		p.flushedRow = nil
	}
}

// printRow prints the part of r that has not been printed yet. next is the row in which the line
// continues: r itself if the row is unfinished, the following row if it wrapped, or nil if the line
// ends.
func (p *printer) printRow(r, next *row) {
	text := r.visible()
	unprinted := text
	alreadyPrinted := false // the row was printed with its newline, and has nothing new
	shown := &r.shown
	switch shown.state {
	case shownOpen:
		if rest, grew := bytes.CutPrefix(text, shown.text); grew && !shown.redrawn {
			unprinted = rest
		} else if bytes.Equal(trimBlanks(text), trimBlanks(shown.text)) {
			unprinted = nil
		}
	case shownWhole:
		alreadyPrinted = len(text) == 0 || bytes.Equal(trimBlanks(text), trimBlanks(shown.text))
	}
	followsLongLine := r.tooLong && len(unprinted) > 0
	continuesOpenLine := p.openRow == r && !alreadyPrinted && !followsLongLine
	if !continuesOpenLine {
		p.endOpenLine()
	}
	if alreadyPrinted {
		return
	}
	reprintsWholeRow := shown.state == shownOpen && len(shown.text) > 0 && len(unprinted) == len(text)
	if len(unprinted) > 0 && reprintsWholeRow {
		p.noteContinuation(nil)
	} else if len(unprinted) > 0 || next == nil {
		p.noteContinuation(r)
	}
	p.write(unprinted)
	if next == nil {
		p.endLine()
	} else if len(unprinted) > 0 || p.openRow != nil {
		p.openRow = next
	}
}

// printAndRecord prints a row that stays on the screen, and records its text in row.shown so that
// the text is not repeated. next has the same meaning as for printRow.
func (p *printer) printAndRecord(r, next *row) {
	p.printRow(r, next)
	shown := &r.shown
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

// write adds text to the batch. If text would not fit, it sends the batch first, and text that is
// larger than a batch is passed on directly. A preview never sends, so its batch has no limit.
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

// usedRows returns the number of rows that count as output. A blank row at the end counts only if a
// line feed ended it and the cursor is still below it.
func (g *page) usedRows() int {
	for y, r := range slices.Backward(g.rows) {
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

// print prints the text on the page that p has not printed yet.
func (g *page) print(p *printer) {
	used := g.usedRows()
	for y, r := range g.rows[:used] {
		next := g.continuation(y)
		unfinished := y == used-1 && y >= g.y && !r.ended
		if next == nil && unfinished {
			next = r
		}
		p.printAndRecord(r, next)
	}
}

// printLive prints the line that the cursor is ending, for live output. Rows
// above it that were left without a newline, and so not printed yet, come first.
func (s *screen) printLive() {
	first := s.y + 1
	for first > 0 && s.rows[first-1].shown.state != shownWhole {
		first--
	}
	for y := first; y <= s.y; y++ {
		s.printer.printAndRecord(s.rows[y], s.continuation(y))
	}
}

// printNew prints all the text that p has not printed yet. The alternate screen is printed whole
// every time, since a part of an editor or a menu would make no sense.
func (s *screen) printNew(p *printer) {
	if !s.onAlternate() {
		s.page.print(p)
		return
	}
	s.tty.normalPage.print(p)
	p.endOpenLine()
	var text []byte
	for y, r := range s.rows {
		if !r.old || p.filter == allRows {
			text = append(text, trimBlanks(r.text)...)
			if y == s.y && p.next == nil { // a preview includes the blanks up to the cursor; see preview.blanks
				text = append(text, spaces(s.blanksAfter(trimBlanks(r.text)))...)
			}
		}
		text = append(text, '\n')
	}
	text = bytes.TrimRight(text, "\n")
	if len(text) > 0 {
		p.noteContinuation(nil)
		p.write(text)
		p.endLine()
	}
}

// preview returns what flush would print, without marking any row as shown.
func (s *screen) preview(rows rowFilter) preview {
	trial := *s.printer
	trial.next = nil
	trial.batch = nil
	trial.filter = rows
	s.printNew(&trial)
	held := preview{held: trial.batch, startsNewLine: trial.startedNewLine}
	r := s.cursorRow()
	isOnUnfinishedLine := s.tty != nil && !s.onAlternate() && s.y == s.usedRows()-1 && !r.ended
	if isOnUnfinishedLine {
		held.blanks = s.blanksAfter(r.visible())
	}
	return held
}

// blanksAfter returns the number of cells between the end of text, which is the text of the
// cursor's row, and the cursor. It returns 0 if text is empty.
func (s *screen) blanksAfter(text []byte) int {
	if len(text) == 0 {
		return 0
	}
	_, width := fit(text, 0, math.MaxInt)
	return max(0, s.x-width)
}

// flush prints and sends all new text, including an unfinished line. If the next text does not
// continue that line, no newline is printed to end it, since the next text goes to a separate read.
func (s *screen) flush() {
	p := s.printer
	s.printNew(p)
	p.send()
	p.flushedRow = cmp.Or(p.openRow, p.flushedRow)
	p.openRow = nil
	p.startedNewLine = false
}
