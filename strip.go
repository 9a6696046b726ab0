package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file turns bytes into text: the cleaner, and its first two stages, the
// decoder and the parser. The third stage, the screen, is in strip_screen.go.

// cleanOptions say what a cleaner does to its bytes. The zero value only decodes.
type cleanOptions struct {
	untouched  bool                   // pass the bytes on as they are; they are decoded only to count them
	strip      bool                   // remove escape sequences, and resolve redraws
	terminal   bool                   // the bytes come from a pseudo-terminal, not a pipe
	stopping   func() bool            // reports whether the program is being stopped; may be nil
	answer     func(string)           // takes the terminal's replies to queries; must not block
	cursorKeys func(application bool) // told which form of the cursor keys the program wants; may be nil
	secrets    *secrets               // to mask; nil for none
	oem        codePage               // decodes lines that are not UTF-8; nil outside Windows
}

// A cleaner turns a program's bytes into the text that a person would have
// seen: decoder → parser → screen → masker. What comes out never depends on how
// the bytes were split across writes, and its memory is bounded.
//
// No stage returns an error, so a next writer that can fail must handle that
// itself. A cleaner is not safe for concurrent use.
type cleaner struct {
	io.Writer // the first stage in use
	decoder   *decoder
	screen    *screen
	// shown is screen, unless stripping is off on a terminal, which another cleaner then follows.
	shown   *screen
	maskers []*masker // one for each writer; none if there are no secrets
}

// newCleaner returns a cleaner that writes to one or two writers. The first gets each
// line once, in its final form. The second is for live output: it gets each line at its
// newline, and once more if the line is redrawn. Call end when the stream ends, or the
// text that is still held back is lost.
func newCleaner(how cleanOptions, writers ...io.Writer) *cleaner {
	c := new(cleaner)
	for i, next := range writers {
		if how.secrets != nil {
			c.maskers = append(c.maskers, &masker{secrets: how.secrets, next: next})
			writers[i] = c.maskers[i]
		}
	}
	// A stage that is left out stays empty, and so has nothing to report.
	c.screen = newScreen(how, writers)
	c.shown = c.screen
	c.decoder = &decoder{next: io.MultiWriter(writers...), oem: how.oem}
	c.Writer = c.decoder
	switch {
	case how.strip:
		c.decoder.next = &parser{screen: c.screen}
		return c
	case how.untouched:
		c.Writer = io.MultiWriter(c.decoder.next, c.decoder)
		c.decoder.next = io.Discard
		c.decoder.isCounting = true
	}
	if how.answer != nil { // a second cleaner answers the program's queries
		second := newCleaner(cleanOptions{strip: true, terminal: true, answer: how.answer, cursorKeys: how.cursorKeys}, io.Discard)
		c.Writer = io.MultiWriter(c.Writer, second)
		c.shown = second.screen
	}
	return c
}

// A preview is the text that a cleaner holds back from its first writer.
type preview struct {
	held []byte // what flush would pass on now
	// blanks is how far a terminal's cursor is beyond the end of an unfinished last
	// line. Windows sends a prompt's last space as such a move.
	blanks int
	// startsAnew is set if the text since the last flush does not continue the
	// unfinished line with which that flush ended, as when the line was redrawn.
	startsAnew bool
}

// A rowFilter says which rows of the alternate screen a preview shows.
type rowFilter int

const (
	allRows rowFilter = iota
	newRows           // those written since markAlternate; the others are blank
)

// preview returns what the cleaner holds back, and changes nothing that flush passes on.
func (c *cleaner) preview(rows rowFilter) preview {
	c.decoder.decodePartialLine()
	p := c.screen.preview(c.screen.printers[0], rows)
	if c.maskers != nil {
		p.held = c.maskers[0].preview(p.held)
	}
	return p
}

// maskedNames returns the variables whose values have been masked so far. A name may be repeated.
func (c *cleaner) maskedNames() (names []string) {
	for _, m := range c.maskers {
		names = append(names, m.names...)
	}
	return names
}

// selection returns nil unless a terminal's alternate screen is shown.
func (c *cleaner) selection() *selection {
	// A highlight on part of a secret would show that part, so a row that has one is left out.
	return c.screen.selection(func(row []byte) bool {
		return c.maskers != nil && c.maskers[0].secrets.mask(string(row)) != string(row)
	})
}

// A screenState is what a screen shows beside its text.
type screenState struct {
	cursorRow     string // the text of the cursor's row, such as a prompt
	onAlternate   bool   // a full-screen program is using a terminal's alternate screen
	hasShownText  bool   // a terminal has shown something other than blanks
	wantsTerminal bool   // a program on a pipe is drawing a full screen
}

func (c *cleaner) screenState() screenState {
	s := c.screen
	return screenState{
		cursorRow:     string(c.shown.rows[c.shown.y].text),
		onAlternate:   s.onAlternate(),
		hasShownText:  c.shown.hasShownText,
		wantsTerminal: s.wantsAlternate || s.jumpedDown && s.rows[s.y].number > 0,
	}
}

// markAlternate marks all that is on the alternate screen now as old.
func (c *cleaner) markAlternate() {
	for _, r := range c.screen.rows {
		r.old = c.screen.onAlternate()
	}
}

// flush passes on all the text that is new, an unfinished line included. More
// may be written afterwards, and that text comes again only if it is redrawn.
func (c *cleaner) flush() {
	c.decoder.decodePartialLine()
	c.screen.flush()
	for _, m := range c.maskers {
		m.flush()
	}
}

// end is flush for a stream that has ended.
func (c *cleaner) end() {
	c.decoder.end()
	c.screen.flush()
	for _, m := range c.maskers {
		if c.screen.isStopping() {
			m.maskHeld()
		}
		m.end()
	}
}

// decodeStats counts what a reader of the cleaned text should be told about.
type decodeStats struct {
	bytes     int64
	nuls      int64
	undecoded int64 // bytes shown as \xe9
	garbage   int64 // other invalid bytes: those passed on untouched, or decoded by a code page beside a NUL
	crlf      bool  // a line that was not redrawn ended in CRLF
}

// binary reports whether the bytes were data rather than text.
func (o decodeStats) binary() bool {
	const percent = 30 // more than `find -print0` has, less than an executable
	return o.nuls > 0 && (o.nuls+o.undecoded+o.garbage)*100 > o.bytes*percent
}

// takeStats returns the counts since it was last called.
func (c *cleaner) takeStats() decodeStats {
	seen := c.decoder.stats
	seen.crlf = c.screen.sawCRLF
	c.decoder.stats = decodeStats{}
	c.screen.sawCRLF = false
	return seen
}

// decode returns a whole text as UTF-8, by the rules for a command's output. oem may be nil.
func decode(text string, oem codePage) string {
	var decoded strings.Builder
	d := decoder{next: &decoded, oem: oem}
	d.decode([]byte(text), inputComplete)
	return decoded.String()
}

// A codePage converts a line to UTF-8, or reports that it is not in that page.
type codePage func(line []byte) (text []byte, ok bool)

// An encoding is how a stream spells its characters. The first bytes decide it.
type encoding uint8

const (
	encodingUnknown encoding = iota // a byte-order mark may still come
	encodingUTF8
	encodingUTF16
)

// An inputState says whether the bytes in hand are all of a stream, or of a line.
type inputState bool

const (
	inputUnfinished inputState = true // more may follow, so an incomplete last character must wait
	inputComplete   inputState = false
)

// A decoder passes on valid UTF-8, in whole characters.
type decoder struct {
	next       io.Writer
	oem        codePage
	encoding   encoding
	doubleByte bool   // a line was in a code page with two-byte characters, such as GBK
	partial    []byte // the end of the input, which cannot be decoded until more has come
	isCounting bool   // its text is not used, and only its stats are
	scratch    []byte
	stats      decodeStats
}

// Write decodes p, and keeps its end for later if that cannot be decoded yet. It never fails.
func (d *decoder) Write(p []byte) (int, error) {
	rest := p
	if len(d.partial) > 0 {
		d.partial = append(d.partial, p...)
		rest = d.partial
	}
	d.partial = append(d.partial[:0], d.decode(rest, inputUnfinished)...)
	return len(p), nil
}

// end decodes the partial input, since nothing more will come to complete it.
func (d *decoder) end() {
	d.partial = d.decode(d.partial, inputComplete)
}

// decodePartialLine chooses between UTF-8 and the code page for a line that has
// no newline yet. A reader needs such a line now, since it may be a prompt.
func (d *decoder) decodePartialLine() {
	if d.oem != nil && d.encoding == encodingUTF8 {
		used := d.line(d.partial, inputUnfinished)
		d.partial = d.partial[used:]
	}
}

// decode passes on what it can of p, and returns the rest. The stream's first
// bytes choose its encoding: UTF-16 after a little-endian byte-order mark, and
// otherwise UTF-8.
func (d *decoder) decode(p []byte, stream inputState) []byte {
	if d.encoding == encodingUnknown {
		const mark = "\xff\xfe"
		mayBeHalfAMark := stream == inputUnfinished && string(p) == mark[:1]
		if len(p) == 0 || mayBeHalfAMark {
			return p
		}
		d.encoding = encodingUTF8
		if rest, ok := bytes.CutPrefix(p, []byte(mark)); ok {
			d.encoding = encodingUTF16
			p = rest
		}
	}
	switch {
	case d.encoding == encodingUTF16:
		return d.fromUTF16(p, stream)
	case d.oem != nil:
		return d.byLine(p, stream)
	}
	n := len(p)
	if stream == inputUnfinished {
		n = wholeCharacters(p)
	}
	d.fromUTF8(p[:n])
	return p[n:]
}

// fromUTF8 passes on all of p, with each invalid byte written as an escape such as \xe9.
func (d *decoder) fromUTF8(p []byte) {
	d.count(p)
	if utf8.Valid(p) {
		d.next.Write(p)
		return
	}
	text := d.scratch[:0]
	for len(p) > 0 {
		char, size := utf8.DecodeRune(p)
		if char == utf8.RuneError && size == 1 {
			text = d.appendEscaped(text, p[:1])
		} else {
			text = append(text, p[:size]...)
		}
		p = p[size:]
	}
	d.scratch = text
	d.next.Write(text)
}

// fromUTF16 passes on little-endian UTF-16 as UTF-8. It returns an incomplete last
// character if the stream is unfinished. A lone surrogate, or an odd byte at the
// stream's end, is escaped.
func (d *decoder) fromUTF16(p []byte, stream inputState) []byte {
	text := d.scratch[:0]
	for len(p) >= 2 {
		char := rune(binary.LittleEndian.Uint16(p))
		size := 2
		if utf16.IsSurrogate(char) && len(p) < 4 && stream == inputUnfinished {
			break // the other half of the pair may come
		}
		if len(p) >= 4 {
			if pair := utf16.DecodeRune(char, rune(binary.LittleEndian.Uint16(p[2:]))); pair != utf8.RuneError {
				char = pair
				size = 4
			}
		}
		if utf16.IsSurrogate(char) {
			text = d.appendEscaped(text, p[:size])
		} else {
			text = utf8.AppendRune(text, char)
		}
		p = p[size:]
	}
	if stream == inputComplete {
		text = d.appendEscaped(text, p)
		p = nil
	}
	d.scratch = text
	d.count(text)
	d.next.Write(text)
	return p
}

// byLine decodes a stream that may mix UTF-8 with the code page. ASCII is the
// same in both, so only the rest of a line, from its first other byte, waits.
func (d *decoder) byLine(p []byte, stream inputState) []byte {
	for {
		n := slices.IndexFunc(p, func(b byte) bool { return b >= utf8.RuneSelf })
		if n < 0 {
			d.fromUTF8(p)
			return nil
		}
		d.fromUTF8(p[:n])
		p = p[n:]
		line := p[:min(len(p), maxRowBytes)]
		var used int
		switch end := bytes.IndexAny(line, "\r\n"); {
		case end >= 0:
			used = d.line(line[:end], inputComplete)
		case len(line) == maxRowBytes: // too long to hold back
			used = d.line(line, inputUnfinished)
		case stream == inputComplete:
			used = d.line(line, inputComplete)
		default:
			return p
		}
		p = p[used:]
	}
}

// line decodes p as one encoding and returns how much it used: all of it, less
// an incomplete last character if the line is unfinished.
func (d *decoder) line(p []byte, state inputState) int {
	n := len(p)
	if state == inputUnfinished {
		n = wholeCharacters(p)
	}
	// Some text in a double-byte page is also valid UTF-8, as 目录 is in GBK. It then
	// reads as two-byte characters only, while Chinese in UTF-8 has three bytes.
	const threeByteLead = 0xe0 // the lowest byte that starts a three-byte character
	looksDoubleByte := d.doubleByte && n > 0 && slices.Max(p) < threeByteLead
	if looksDoubleByte || !utf8.Valid(p[:n]) {
		text, ok := d.oem(p)
		if !ok && state == inputUnfinished {
			p = p[:len(p)-1] // perhaps the first half of a double-byte character
			text, ok = d.oem(p)
		}
		if ok {
			d.doubleByte = d.doubleByte || utf8.RuneCount(text) < len(p)
			if nuls := d.count(p); nuls > 0 {
				d.stats.garbage += int64(len(p) - len(bytes.ToValidUTF8(p, nil)))
			}
			d.next.Write(text)
			return len(p)
		}
	}
	d.fromUTF8(p[:n])
	return n
}

// count adds p to the stats, and returns how many NULs it has.
func (d *decoder) count(p []byte) (nuls int) {
	nuls = bytes.Count(p, []byte{0})
	d.stats.bytes += int64(len(p))
	d.stats.nuls += int64(nuls)
	return nuls
}

// appendEscaped appends each invalid byte to text in the form \xe9, and counts it as undecoded.
func (d *decoder) appendEscaped(text, invalid []byte) []byte {
	const hexadecimal = digits + "abcdef"
	for _, b := range invalid {
		text = append(text, '\\', 'x', hexadecimal[b>>4], hexadecimal[b&15])
	}
	if d.isCounting {
		d.stats.garbage += int64(len(invalid))
	} else {
		d.stats.undecoded += int64(len(invalid))
	}
	return text
}

// The ASCII controls that the parser and the screen act on by name.
const (
	bell       = 0x07
	shiftOut   = 0x0e
	shiftIn    = 0x0f
	cancelByte = 0x18
	substitute = 0x1a
	escape     = 0x1b
	deleteByte = 0x7f
)

// A parserState says what the parser is in the middle of, which may span writes.
type parserState uint8

const (
	inText   parserState = iota
	inEscape             // after ESC
	inCSI                // after ESC [
	inString             // in OSC, DCS, SOS, PM or APC, until BEL or ST
)

// maxSequenceParam clamps a parameter, so that it cannot overflow. No larger count or column is of use in a row.
const maxSequenceParam = maxRowBytes

// A sequence is a parsed escape or control sequence. Its size is fixed however
// long the input was: no function that we act on needs more parameters.
type sequence struct {
	params       [8]int // 0 where one is left out
	last         int    // index of the parameter being read
	private      byte   // '?' in ESC [ ? 25 h
	intermediate byte   // '(' in ESC ( B
	final        byte
}

// A parser splits whole UTF-8 characters into text and ECMA-48 control
// functions, and applies both to a screen.
type parser struct {
	screen *screen
	state  parserState
	seq    sequence
	text   []byte // a buffer that joins the runs of text between colour codes
}

// eraseToEnd comes with each frame of a progress bar, so it has a fast path.
const eraseToEnd = "\x1b[K"

// Write applies b to the screen, and sends on what the screen printed as a result. A
// sequence may be split across writes. It never fails.
func (p *parser) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		if p.state == inText {
			rest = p.readText(rest)
			if len(rest) >= len(eraseToEnd) && string(rest[:len(eraseToEnd)]) == eraseToEnd {
				p.screen.eraseRestOfRow()
				rest = rest[len(eraseToEnd):]
			} else if len(rest) > 0 {
				p.control(rest[0])
				rest = rest[1:]
			}
		} else if p.readSequence(rest[0]) {
			rest = rest[1:]
		}
	}
	for _, printer := range p.screen.printers {
		printer.send()
	}
	return len(b), nil
}

// readText shows the text that b starts with, and returns the rest. It steps
// over colour codes, and over the CR of a pipe's CRLF once the screen has noted
// one. Those change nothing, and so the screen gets many lines at once.
func (p *parser) readText(b []byte) []byte {
	if p.screen.onAlternate() { // where reverse video shows what is selected
		n := textLength(b)
		p.screen.write(b[:n])
		return b[n:]
	}
	text := p.text[:0]
	for {
		n := textLength(b)
		skip := colourLength(b[n:])
		if skip == 0 && startsWithCRLF(b[n:]) && p.screen.ignoresCRLF() {
			skip = 1
		}
		if skip == 0 && len(text) == 0 {
			p.screen.write(b[:n])
			return b[n:]
		}
		text = append(text, b[:n]...)
		b = b[n+skip:]
		if skip == 0 {
			p.text = text
			p.screen.write(text)
			return b
		}
		text, b = appendUncoloured(text, b)
	}
}

func startsWithCRLF(b []byte) bool {
	return len(b) >= 2 && b[0] == '\r' && b[1] == '\n'
}

// appendUncoloured appends the start of b to text without its colour codes, and
// stops at any other control or near the end of b. The runs between codes are
// short, so it copies eight bytes at a time and then steps back to the code.
func appendUncoloured(text, b []byte) (longer, rest []byte) {
	to := len(text)
	from := 0
	text = slices.Grow(text, len(b))[:to+len(b)]
	for from+8 <= len(b) {
		word := binary.LittleEndian.Uint64(b[from:])
		binary.LittleEndian.PutUint64(text[to:], word)
		found := controlsIn(word)
		if found == 0 {
			to += 8
			from += 8
			continue
		}
		n := bits.TrailingZeros64(found) / 8
		skip := colourLength(b[from+n:])
		to += n
		from += n + skip
		if skip == 0 {
			break
		}
	}
	return text[:to], b[from:]
}

// Each byte of a word, for testing eight at a time.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// controlsIn returns the high bit of each byte that is a control other than tab or newline.
func controlsIn(word uint64) uint64 {
	// Adding one wraps DEL round to 0, and makes tab and newline differ in their lowest bit alone.
	next := (word&^highBits + eachByte) &^ highBits
	controls := ^((next + 0x5f*eachByte) | word) & highBits
	others := ((next | eachByte) ^ (('\n' + 1) * eachByte)) + 0x7f*eachByte
	return controls & others
}

// textLength returns how many bytes come before a control other than tab or newline.
func textLength(b []byte) int {
	n := 0
	for ; n+8 <= len(b); n += 8 {
		if found := controlsIn(binary.LittleEndian.Uint64(b[n:])); found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(b) && isTextByte(b[n]) {
		n++
	}
	return n
}

// isTextByte reports whether b is a tab, a newline, or no control at all.
func isTextByte(b byte) bool {
	return b >= ' ' && b != deleteByte || b == '\t' || b == '\n'
}

// colourLength returns the length of the whole colour code that b starts with, or 0.
func colourLength(b []byte) int {
	if len(b) < 3 || b[0] != escape || b[1] != '[' {
		return 0
	}
	for i := 2; i < len(b); i++ {
		if b[i] == 'm' {
			return i + 1
		}
		if b[i]-'0' > ';'-'0' { // not a digit, a colon or a semicolon
			break
		}
	}
	return 0
}

// control begins a new sequence at ESC, and gives any other control to the screen.
func (p *parser) control(b byte) {
	if b == escape {
		p.state = inEscape
		p.seq = sequence{}
	} else {
		p.screen.control(b)
	}
}

// readSequence takes the next byte of a sequence. It returns false if the byte
// broke the sequence off and is text: a newline always does, so that a damaged
// sequence cannot swallow the next line.
func (p *parser) readSequence(b byte) bool {
	isString := p.state == inString
	switch {
	case b == '\n' || b >= utf8.RuneSelf && !isString:
		if isString {
			p.screen.moveTo(0, p.screen.y) // a terminal's CR was lost in the string
		}
		p.state = inText
		return false
	case b == escape: // also the first byte of ST
		p.control(b)
	case b == cancelByte, b == substitute, b == bell && isString:
		p.state = inText
	case isString: // its contents are dropped
	case b < ' ' || b == deleteByte:
		p.control(b)
	case b < '0':
		p.seq.intermediate = b
	case p.state == inEscape:
		p.endEscape(b)
	case b <= '9':
		if i := p.seq.last; i < len(p.seq.params) {
			p.seq.params[i] = min(p.seq.params[i]*10+int(b-'0'), maxSequenceParam)
		}
	case b <= ';': // a colon or a semicolon begins the next parameter
		p.seq.last = min(p.seq.last+1, len(p.seq.params))
	case b <= '?':
		p.seq.private = b
	default:
		p.state = inText
		p.seq.final = b
		p.screen.csi(&p.seq)
	}
	return true
}

// endEscape takes the final byte of an escape sequence. That either opens a control
// sequence or a string, or completes a function, which goes to the screen.
func (p *parser) endEscape(b byte) {
	p.state = inText
	p.seq.final = b
	if p.seq.intermediate == 0 {
		switch b {
		case '[':
			p.state = inCSI
		case ']', 'P', 'X', '^', '_':
			p.state = inString
		}
	}
	if p.state == inText {
		p.screen.escape(&p.seq)
	}
}
